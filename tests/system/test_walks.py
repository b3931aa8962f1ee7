"""The manual's two walks, typed as they stand."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.cluster import Cluster
from tests.support import IS_ROOT, require, wait_until

DOCS = Path(__file__).parents[2] / "docs"
STEP = re.compile(r"^\$ (.*\n(?:> .*\n)*)((?:(?!\$ |```).*\n)*)", re.MULTILINE)
ONLY_LOOKS = ("qstat", "qconf", "nostray logs", "nostray autopsy", "nostray hosts")


def missing_lines(cluster, command, shown):
    """The page shows some lines of the output, with … for what varies."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    output = cluster.start("bash", "-c", command, **options).communicate(timeout=90)[0]
    lines = [" ".join(line.split()) for line in output.splitlines()]
    patterns = [re.escape(" ".join(it.split())).replace("…", ".*") for it in shown.splitlines()]
    patterns = [it.replace(r"\ .*\ ", r"\ (.*\ )?") for it in patterns]
    absent = [it for it in patterns if not any(re.fullmatch(it, line) for line in lines)]
    return (absent, output) if absent or (output and not shown) else None


@pytest.mark.parametrize("page", ["first-hour.md", "first-day.md"])
def test_each_command_prints_what_the_page_shows(page):
    require(IS_ROOT or page == "first-day.md", "needs root, for a memory limit")
    steps = STEP.findall((DOCS / page).read_text())
    assert len(steps) > 10
    with Cluster(hosts=2, slots=4) as cluster:
        for typed, shown in steps:
            step = (cluster, typed.replace("\n> ", "\n"), shown)
            if typed.startswith(ONLY_LOOKS):  # a person is slower than a job's start
                wait_until(lambda step=step: not missing_lines(*step), f"{typed} to show {shown}")
            else:
                assert missing_lines(*step) is None, typed
