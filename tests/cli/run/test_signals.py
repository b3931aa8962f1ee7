"""What a tree sees when it is signalled, and what its caller sees."""

import os
import signal
import subprocess
import sys

import pytest

from tests.cli.run.runner import NOSTRAY_RUN
from tests.support import wait_until

# Each would publish if it saw a neighbour die before its own signal came.
MANY = """
for n in $(seq 30); do
    (sleep 60; echo >published.$n) &
    sleep 60 | (read -r; echo >published.piped.$n) &
done
echo ready
"""


def published(runner):
    return [path.name for path in runner.folder.glob("published*")]


@pytest.mark.parametrize("ending", ["sigterm", "leftovers", "sigkill"])
def test_a_signal_reaches_the_whole_tree_at_one_instant(runner, ending):
    process = runner.start("--grace=30", "bash", "-c", f"{MANY} read -r", stdin=subprocess.PIPE)
    assert process.stdout.readline() == "ready\n"
    if ending == "leftovers":
        process.stdin.close()
    else:
        process.send_signal(getattr(signal, ending.upper()))
    process.stdout.read()
    names = published(runner)
    # After an exit, the readers of pipes are left to finish.
    assert [name for name in names if ending != "leftovers" or "piped" not in name] == []


def test_a_time_limit_runs_no_next_line(runner):
    assert runner.run("--timeout=1", "bash", "-c", f"{MANY} wait").returncode == 124
    assert published(runner) == []


def test_a_shell_with_job_control_sees_no_stop(runner):
    line = "set -m; trap : TERM; (echo ready; exec sleep 60); echo $?"
    process = runner.start("--grace=30", "bash", "-c", line)
    assert process.stdout.readline() == "ready\n"
    process.terminate()
    assert process.stdout.read() == "143\n"


@pytest.mark.parametrize(
    "shape",
    [
        "exec > >(tee log); {}",
        "exec > >(cat | cat >log) 2>&1; {}",
        "({}) | tee log",
    ],
)
def test_an_exit_trap_keeps_its_log(runner, shape):
    script = "trap 'echo one; sleep 0.3; echo two' EXIT; sleep 60 | sort >half; echo never"
    done = runner.run("--timeout=1", "--grace=30", "bash", "-c", shape.format(script))
    assert done.returncode == 124
    lines = (runner.folder / "log").read_text().split()
    assert [line for line in lines if line != "Terminated"] == ["one", "two"]


def test_a_log_reader_that_never_ends_gets_its_signal_before_the_kill(any_runner):
    line = "exec > >(trap 'echo >asked; exit' TERM; sleep 60 & wait); sleep 60"
    assert any_runner.run("--timeout=1", "--grace=3", "bash", "-c", line).returncode == 124
    assert (any_runner.folder / "asked").exists()


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_with_a_grace_sigterm_ends_the_tree_and_is_no_success(runner, send):
    line = "trap 'echo trapped' TERM; setsid -w sh -c 'echo ready; exec sleep 999'; exit 0"
    process = runner.start("--grace=999", "bash", "-c", line)
    assert process.stdout.readline() == "ready\n"
    send(process.pid, signal.SIGTERM)
    assert (process.communicate(timeout=60)[0], process.returncode) == ("trapped\n", 143)
    assert (runner.report["reason"], runner.report["exit_code"]) == ("signal", 0)


def test_what_ignores_that_sigterm_is_killed_after_the_grace(any_runner):
    process = any_runner.start("--grace=0.3", "sh", "-c", "trap '' TERM; echo ready; sleep 999")
    assert process.stdout.readline() == "ready\n"
    process.terminate()
    assert process.wait(60) == 137


def test_with_no_grace_sigterm_is_the_commands_alone(any_runner):
    line = "trap 'echo trapped' TERM; cat <&0 & echo ready; wait; wait"
    process = any_runner.start("bash", "-c", line, stdin=subprocess.PIPE)
    assert process.stdout.readline() == "ready\n"
    process.terminate()
    assert process.stdout.readline() == "trapped\n"
    assert (process.communicate("alive\n")[0], process.returncode) == ("alive\n", 0)


@pytest.mark.parametrize("prefix", [[], [*NOSTRAY_RUN, "--"]], ids=["bare", "supervised"])
def test_sigint_from_a_program_ends_the_calling_script(tmp_path, prefix):
    source = "import signal; signal.signal(2, signal.SIG_DFL); open('up', 'w'); signal.pause()"
    words = ["bash", "-c", '"$@"; echo next', "-", *prefix, sys.executable, "-ISc", source]
    with subprocess.Popen(words, cwd=tmp_path, stdout=-1, start_new_session=True) as script:
        wait_until((tmp_path / "up").exists, "the command to start")
        os.killpg(script.pid, signal.SIGINT)
        assert (script.stdout.read(), script.wait()) == (b"", -signal.SIGINT)
