"""A file system that never answers holds what has asked it, but not `nostray up`."""

import re
import subprocess
import sys

import pytest

from nostray.common.config import load_settings
from nostray.execd.config import ExecdSettings
from nostray.execd.host.paths import HostPaths
from nostray.execd.tasks.teardown import end_all_runs
from tests.mute_mount import mute_mount
from tests.support import COMMANDS
from tests.system.jobs import line, until_exists

IMPATIENT_UP = """
import sys
from nostray.cli.main import main
from nostray.cli.up import daemons

daemons._TEARDOWN_SECONDS = 2.0
sys.exit(main("nostray", ["up", *sys.argv[1:]]))
"""
NO_MAIL = '--set=execd.sendmail="/absent/sendmail"'
QSUB = "qsub -cwd -j y -o /dev/null -b y -shell n"
POLL = "until [ -e asked -o $SECONDS -gt 100 ]; do sleep 0.2; done"
# The watchdog looks into the folders that a job's command line mentions.
WATCHED_JOB = line(["-l", "idle=3", "bash", "-c", POLL, "-", "a mount/file"])


@pytest.mark.parametrize("backend", ["auto", "subreaper"])
@pytest.mark.parametrize(
    ("job", "held"),
    [(WATCHED_JOB, "nostray-shepher"), ("cat 'a mount/file'", "cat")],
    ids=["ours", "its own"],
)
def test_up_names_the_process_that_is_held_and_returns(public_tmp, backend, job, held):
    folder = public_tmp / "cluster"
    options = ["--backend", backend, "--dir", folder, NO_MAIL]
    script = f"{QSUB} {job}; {until_exists('asked')}exit 7"
    try:
        with mute_mount(public_tmp) as enter:
            done = subprocess.run(
                [*enter, sys.executable, "-Ic", IMPATIENT_UP, *options, "sh", "-c", script],
                capture_output=True,
                text=True,
                timeout=120,
            )
            assert done.returncode == 7
            assert re.findall(r"SIGKILL has not ended \d+ (\S+)", done.stderr) == [held]
            assert not list(folder.glob("tmp/*"))
    finally:
        if (folder / "node1.toml").exists():
            host = HostPaths(load_settings(ExecdSettings, folder / "node1.toml"))
            assert end_all_runs(host, "the test ended", 30)


def test_a_job_ends_though_a_thread_of_its_shepherd_is_held(public_tmp):
    """Under this back end, the shepherd's guard waits for it."""
    up = [COMMANDS / "nostray", "up", "--backend=subreaper", NO_MAIL, "sh", "-c"]
    script = f"{QSUB} {WATCHED_JOB}; while qstat | grep -q .; do sleep 0.2; done; [ -e asked ]"
    with mute_mount(public_tmp) as enter:
        assert subprocess.run([*enter, *up, script], timeout=120).returncode == 0
