"""A command behaves under `nostray run` as it does without."""

import fcntl
import os
import select
import shlex
import signal
import struct
import subprocess
import sys
import termios
import time

import pytest

from nostray.common.linux import procfs
from tests.cli.run.runner import NOSTRAY_RUN
from tests.support import wait_until

BOTH_MODES = pytest.mark.parametrize("watch", [[], ["--silence=99"]], ids=["plain", "watched"])
COUNT_SIGNALS = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1])
print("ready", flush=True)
while signal.sigtimedwait([signal.SIGINT, signal.SIGUSR1], 60).si_signo == signal.SIGINT:
    print("interrupted", flush=True)
"""


@BOTH_MODES
def test_a_clean_run_adds_nothing(runner, watch):
    done = runner.run(*watch, "--", "sh", "-c", "cat; echo err >&2; exit 7", input="in\n")
    assert (done.returncode, done.stdout, done.stderr) == (7, "in\n", "err\n")
    assert (runner.report["reason"], runner.report["status"]) == ("exit", 7)


@pytest.mark.parametrize(
    ("command", "status"),
    [(["sh", "-c", "kill -USR1 $$"], 138), (["no-such-program"], 127), (["/etc/passwd"], 126)],
)
def test_the_status_is_a_shells(any_runner, command, status):
    assert any_runner.run(*command).returncode == status


def test_the_command_inherits_what_it_would_have():
    probe = ["sh", "-c", "ls /proc/$$/fd; env | grep -v -e ^_= -e ^SHLVL= | sort; umask; ulimit -n"]
    signals = ["grep", "-E", "Sig(Blk|Ign)|NSpgid|NSsid", "/proc/self/status"]

    def observe(command):
        line = f"trap '' HUP; umask 027; exec {shlex.join(command)} 7</dev/null <&-"
        environment = {"PATH": "/usr/bin:/bin", "PYTHONPATH": "/nowhere", "ODD": "a\nb=\udcff"}
        return subprocess.run(["bash", "-c", line], env=environment, capture_output=True).stdout

    for command in (probe, signals):
        assert observe([*NOSTRAY_RUN, *command]) == observe(command) != b""


def test_exported_shell_options_reach_the_command():
    options = {"SHELLOPTS": "errexit:pipefail", "BASHOPTS": "extglob"}
    shown = subprocess.check_output([*NOSTRAY_RUN, "printenv", *options], env=os.environ | options)
    assert shown.decode().split() == list(options.values())


def test_streams_with_one_destination_keep_their_order(any_runner):
    line = "for i in $(seq 500); do echo $i; echo $i >&2; done"
    done = any_runner.run("--idle=99", "sh", "-c", line, stderr=subprocess.STDOUT)
    assert done.stdout.split() == [str(n) for n in range(1, 501) for _ in range(2)]


@BOTH_MODES
def test_a_reader_that_leaves_breaks_the_pipe(any_runner, watch):
    process = any_runner.start(*watch, "yes")
    process.stdout.read(10)
    process.stdout.close()
    assert process.wait(30) == 128 + signal.SIGPIPE


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("prefix", ["", "import os; os.setpgid(0, 0)"], ids=["inside", "leader"])
def test_a_signal_arrives_exactly_once(any_runner, send, prefix):
    process = any_runner.start(sys.executable, "-ISc", prefix + COUNT_SIGNALS)
    assert process.stdout.readline() == "ready\n"
    for _ in range(5):
        send(process.pid, signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
        wait_until(lambda: _has_settled(process.pid), "the signal to be dealt with")
    process.send_signal(signal.SIGUSR1)
    assert (process.stdout.read(), process.wait()) == ("", 0)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGABRT, signal.SIGPWR, signal.SIGRTMAX])
def test_an_unusual_signal_is_the_commands_to_handle(any_runner, send, number):
    source = f"""
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [{number:d}])
print(flush=True)
raise SystemExit(7 if signal.sigtimedwait([{number:d}], 10) else 1)
"""
    process = any_runner.start(sys.executable, "-ISc", source)
    process.stdout.readline()
    send(process.pid, number)
    assert process.wait(30) == 7


def _has_settled(pid):
    return all(procfs.note(each).state == "S" for each in [pid, *procfs.descendants(pid)])


class Terminal:
    """An interactive bash on a terminal of its own."""

    def __init__(self):
        self.master, slave = os.openpty()
        self.resize(24, 80)
        self.seen = ""
        self.shell = subprocess.Popen(
            ["setsid", "--ctty", "bash", "--norc", "--noediting", "-i"],
            env={"PATH": os.environ["PATH"], "PS1": "prompt> ", "TMOUT": "60"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
        )
        os.close(slave)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, text):
        os.write(self.master, text.encode())

    def expect(self, text):
        poll = select.poll()
        poll.register(self.master, select.POLLIN)
        while text not in self.seen:
            assert poll.poll(30_000), f"no {text!r} in {self.seen!r}"
            self.seen += os.read(self.master, 4096).decode()
        before, _, self.seen = self.seen.partition(text)
        return before


@pytest.fixture
def terminal():
    made = Terminal()
    made.expect("prompt> ")
    yield made
    os.close(made.master)
    made.shell.wait(30)


@BOTH_MODES
def test_ctrl_z_fg_and_ctrl_c_work(terminal, watch):
    script = "test -t 1 && echo $((6 * 7)); while read line; do echo got-$line; done"
    command = shlex.join([*NOSTRAY_RUN, *watch, "--timeout=2", "sh", "-c", script])
    terminal.type(f"{command}\n")
    terminal.expect("42\r\n")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    time.sleep(2.2)  # which must not count towards the time limit
    terminal.type("fg\nword\n")
    terminal.expect("got-word\r\n")
    terminal.type("\x03")
    terminal.expect("prompt> ")
    terminal.type("echo status-$?\n")
    terminal.expect("status-130")


def test_ctrl_c_ends_a_loop_around_it(terminal):
    command = shlex.join([*NOSTRAY_RUN, "sh", "-c", "echo $((6 * 7)); exec sleep 99"])
    terminal.type(shlex.join(["bash", "-c", f"{command}; echo $((7 * 7))th"]) + "\n")
    terminal.expect("42\r\n")
    terminal.type("\x03")
    assert "49th" not in terminal.expect("prompt> ")


def test_a_watched_terminal_follows_the_window(terminal):
    # A second SIGWINCH follows the copy of the size, and bash drops one that comes inside its trap.
    script = """trap 'due=1' WINCH; due=1
        while [ $SECONDS -lt 60 ]; do [ $due ] && due= && stty size <&1; sleep .05; done"""
    terminal.type(shlex.join([*NOSTRAY_RUN, "--silence=99", "bash", "-c", script]) + "\n")
    terminal.expect("24 80\r\n")
    terminal.resize(50, 132)
    terminal.expect("50 132\r\n")


def test_the_command_can_be_given_another_name(any_runner):
    assert any_runner.run("--argv0=-sh", "cat", "/proc/self/cmdline").stdout.startswith("-sh\0")


@pytest.mark.parametrize("line", ["rm report.json", "seq 9999 >report.json"])
def test_the_report_outlasts_what_the_command_does_to_it(any_runner, line):
    assert any_runner.run("sh", "-c", line).returncode == any_runner.report["status"] == 0


def test_a_report_to_stdout_overwrites_no_output(any_runner):
    log = any_runner.folder / "log"
    with log.open("w") as file:
        print("before", file=file, flush=True)
        any_runner.run("--report=/dev/stdout", "echo", "during", stdout=file)
        print("after", file=file)
    lines = log.read_text().splitlines()
    assert lines[:3] + lines[-2:] == ["before", "during", "{", "}", "after"]


def test_a_report_that_fails_at_the_end_costs_no_explanation(any_runner):
    done = any_runner.run("--report=/dev/full", "sh", "-c", "sleep 99 &")
    assert done.returncode == 125
    assert "ended 1 leftover" in done.stderr
    assert "cannot write the report" in done.stderr


def test_a_full_disk_neither_ends_the_command_nor_passes_for_success(any_runner):
    line = "head -c 1000000 /dev/zero && echo survived >&2"
    with open("/dev/full", "w") as full:
        done = any_runner.run("--silence=99", "sh", "-c", line, stdout=full)
    assert "survived" in done.stderr
    assert done.stderr.count("No space left") == 1
    assert (done.returncode, any_runner.report["status"]) == (125, 125)


def test_a_command_outlives_the_terminal_that_it_writes_to(any_runner):
    master, slave = os.openpty()
    line = "echo ready; read line; head -c 1000000 /dev/zero; exit 7"
    process = any_runner.start("--silence=5", "sh", "-c", line, stdin=-1, stdout=slave)
    os.close(slave)
    os.read(master, 99)
    os.close(master)
    process.communicate("\n", timeout=30)
    assert process.returncode == 7
