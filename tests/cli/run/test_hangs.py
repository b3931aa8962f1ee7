"""Real programs that finish their work and then hang."""

import subprocess
import sys
import time

import pytest

from nostray.shepherd.standalone import OUTPUT_TIMEOUT
from tests.support import wait_until

PROGRAMS = {
    "thread": (
        """
import threading, time
def upload():
    time.sleep(99)
threading.Thread(target=upload, name="uploader").start()
print("5 passed", flush=True)
""",
        ["at the end of its program", '"uploader"', "in upload (job.py:4)"],
    ),
    "pool": (
        """
import multiprocessing, time
def crunch(n):
    time.sleep(99 * n)
pool = multiprocessing.get_context("fork").Pool(2)
pool.map_async(crunch, [0, 1])
print("5 passed", flush=True)
pool.close()
pool.join()
""",
        ["from its pool's busy worker", "in crunch (job.py:4)"],
    ),
    "grandchild": (
        """
import subprocess
print("5 passed", flush=True)
subprocess.run("sleep 99 & echo started", shell=True, capture_output=True)
""",
        ["a pipe held open by", "(sleep 99), whose parent has exited"],
    ),
    "spinner": (
        """
import threading, time
def poll_device():
    end = time.monotonic() + 99
    while time.monotonic() < end: pass
threading.Thread(target=poll_device, name="poller").start()
print("5 passed", flush=True)
""",
        ['"poller"', "in poll_device (job.py:5), is spinning"],
    ),
    "stopped": (
        """
import os, signal
print("5 passed", flush=True)
os.kill(os.getpid(), signal.SIGSTOP)
""",
        ["is stopped by a signal"],
    ),
}


def python(runner, source):
    (runner.folder / "job.py").write_text(source)
    return sys.executable, "job.py"


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_autopsy_names_the_culprit(any_runner, name):
    source, phrases = PROGRAMS[name]
    done = any_runner.run(r"--done-when=\d+ passed", "--linger=0.7", *python(any_runner, source))
    report = any_runner.report
    assert (done.returncode, done.stdout, report["reason"]) == (124, "5 passed\n", "hung")
    assert report["autopsy"] in done.stderr
    assert "  | 5 passed" in report["autopsy"]
    cause = report["autopsy"].splitlines()[1]
    assert [phrase for phrase in phrases if phrase not in cause] == []


def test_a_blocked_program_is_idle(runner):
    done = runner.run("--idle=0.5", *python(runner, PROGRAMS["thread"][0]))
    assert done.returncode == 124
    assert runner.report["wall_time"] >= 0.5
    assert "nostray run: hung: no output, and next to no CPU or I/O, for 0.5s" in done.stderr


def test_a_spinning_program_is_silent_but_not_idle(runner):
    done = runner.run("--idle=0.6", "--silence=1.2", *python(runner, PROGRAMS["spinner"][0]))
    assert (done.returncode, runner.report["detail"]) == (124, "no output for 1.2s")


@pytest.mark.parametrize(
    "step", ["print(flush=True)", "log.write(b'x' * 100)"], ids=["output", "file"]
)
def test_a_slow_job_that_makes_progress_is_left_alone(any_runner, step):
    source = f"import time\nlog = open('log', 'wb', 0)\nfor _ in range(12): {step}; time.sleep(0.2)"
    done = any_runner.run("--idle=1.2", *python(any_runner, source))
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(("chunk", "status"), [(100, 0), (0, 124)], ids=["busy", "quiet"])
def test_traffic_on_a_connection_is_progress(any_runner, chunk, status):
    source = f"""
import socket, time
server = socket.create_server(("127.0.0.1", 0))
client = socket.create_connection(server.getsockname())
for _ in range(15 if {chunk} else 0): client.send(bytes({chunk})); time.sleep(0.2)
time.sleep(0 if {chunk} else 30)  # if it woke, other tests' new connections could pass for its own
"""
    assert any_runner.run("--idle=1.2", *python(any_runner, source)).returncode == status


def test_a_job_that_waits_for_its_reader_is_not_silent(any_runner):
    process = any_runner.start("--silence=0.4", "head", "-c", "5000000", "/dev/zero")
    time.sleep(1.5)
    output, errors = process.communicate(timeout=30)
    assert (process.returncode, len(output), errors) == (0, 5_000_000, "")


def test_a_stalled_reader_does_not_stall_the_time_limit(any_runner):
    process = any_runner.start("--silence=99", "--timeout=0.3", "yes")
    assert process.wait(30) == 124


def test_a_stalled_reader_of_stderr_costs_neither_the_report_nor_the_status(any_runner):
    process = any_runner.start("--timeout=0.3", "yes", stderr=subprocess.STDOUT)
    assert (process.wait(30), any_runner.report["reason"]) == (124, "time-limit")


def test_a_warning_leaves_the_command_running(any_runner):
    process = any_runner.start("--silence=0.2", "--on-hang=warn", "head", "-1", stdin=-1)
    assert process.stderr.readline() == "nostray run: Autopsy: no output for 0.2s.\n"
    assert process.communicate("still here\n", timeout=30)[0] == "still here\n"
    assert (process.returncode, any_runner.report["reason"]) == (0, "exit")


def test_a_last_line_needs_no_newline(any_runner):
    done = any_runner.run("--done-when=^done$", "--linger=0", "sh", "-c", "printf done; sleep 99")
    assert done.returncode == 124


def test_a_pattern_that_backtracks_for_ever_is_dropped(any_runner):
    line = f"echo {'a' * 60}; echo after"
    done = any_runner.run("--done-when=(a+)+b", "sh", "-c", line)
    assert (done.returncode, done.stdout.split()[1]) == (0, "after")
    assert "pattern is ignored" in done.stderr


def test_control_characters_stay_text_in_an_autopsy(any_runner):
    line = r"printf '\033[2Jgone\n'; exec -a $'\033]0;title\a' sleep 99"
    done = any_runner.run("--silence=0.3", "bash", "-c", line)
    assert "\033" not in done.stderr
    assert r"| \x1b[2Jgone" in done.stderr


def test_running_out_of_memory_is_explained(runner):
    runner.require_limit("memory")
    done = runner.run("--memory=64M", sys.executable, "-ISc", "b'x' * (300 << 20)")
    assert (done.returncode, runner.report["reason"]) == (137, "out-of-memory")
    assert "limit 64.0M" in done.stderr
    assert runner.report["limits"] == {"memory": 64 << 20}


@pytest.mark.parametrize("pattern", ["passed|", "[0-9]*", "[[:digit:]]+ passed"])
def test_a_pattern_that_cannot_be_meant_is_refused(any_runner, pattern):
    done = any_runner.run(f"--done-when={pattern}", "true")
    assert done.returncode == 125
    assert done.stderr.startswith("nostray run: --done-when: ")


def test_a_slow_reader_loses_nothing_after_an_out_of_memory_kill(any_runner):
    any_runner.require_limit("memory")
    line = f"head -c 150000 /dev/zero; {sys.executable} -ISc 'b\"x\" * (300 << 20)'"
    process = any_runner.start("--memory=64M", "--silence=99", "sh", "-c", line)
    wait_until(
        lambda: any_runner.report_path.exists() and any_runner.report_path.read_text(), "the end"
    )
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(OUTPUT_TIMEOUT + 1)
    assert (len(process.communicate(timeout=30)[0]), process.returncode) == (150_000, 137)
