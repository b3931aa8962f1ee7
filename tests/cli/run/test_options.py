import subprocess
import sys
from pathlib import Path

import pytest

from nostray.cli.run.options import HELP, Options
from nostray.common.protocol.tasks import Limits, Watch
from tests.cli.run.runner import NOSTRAY_RUN
from tests.support import COMMANDS, IS_ROOT, require


def test_options_end_at_the_command():
    options = Options(["--timeout", "2h30m", "--memory=1G", "--on-hang=warn", "ls", "--idle", "--"])
    assert options.watch == Watch(timeout=9000.0, warn_only=True)
    assert options.limits == Limits(memory=1 << 30)
    assert options.command == ["ls", "--idle", "--"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--timeout soon", "--timeout: 'soon' is not a duration: write 90"),
        ("--idle 0", "above 0"),
        ("--timeout", "--timeout needs a value"),
        ("--memory 512", "a number with no letter counts bytes"),
        ("--max-procs -1", "not a whole number"),
        ("--cpus nan", "not a number of cores"),
        ("--cores 3-1", "not a list of cores"),
        ("--cores 60000", "core 60000 is not available"),
        ("--done-when (", "not a regular expression"),
        ("--linger 5", "give that too"),
        ("--on-hang shout", "not one of kill, warn"),
        ("--frobnicate", "`nostray run --help` lists them"),
        ("--report /no/such/file", "cannot write the report"),
        ("--cgroup /tmp", "not a cgroup"),
        ("--backend subreaper --memory 1G", "cannot enforce --memory"),
    ],
)
def test_a_bad_option_is_explained_and_starts_nothing(tmp_path, arguments, words):
    command = [*NOSTRAY_RUN, *arguments.split(), "--", "touch", "started"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (125, 1)
    assert words in done.stderr
    assert not (tmp_path / "started").exists()


def test_the_manual_has_every_option():
    manual = (Path(__file__).parents[3] / "docs" / "run.md").read_text()
    options = [line.split()[0] for line in HELP.splitlines() if line.startswith("  --")]
    assert [option for option in options if f"`{option}" not in manual] == []


def test_it_imports_nothing_slow():
    def imports(*arguments):
        command = [sys.executable, "-I", "-X", "importtime", *arguments]
        lines = subprocess.run(command, check=True, capture_output=True, text=True).stderr
        return {line.split()[-1] for line in lines.splitlines()}

    ours = [COMMANDS / "nostray-main", "nostray", "run", "--silence=9", "--done-when=done", "true"]
    loaded = imports(*ours) - imports("-c", "pass")
    assert "msgpack" in loaded
    slow = {"re", "enum", "typing", "json", "socket", "subprocess", "logging", "psutil", "zmq"}
    assert not slow.intersection(loaded)


def test_another_namespaces_proc_is_refused():
    require(IS_ROOT, "needs root")
    command = ["unshare", "--pid", "--fork", *NOSTRAY_RUN, "true"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 125
    assert "another pid namespace" in done.stderr
