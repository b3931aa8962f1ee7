"""An ordinary user's autopsy where, as on Ubuntu, only an ancestor may trace a process."""

import os
import subprocess
from pathlib import Path

import pytest

from nostray.common.linux import procfs
from tests.support import COMMANDS, wait_until

pytestmark = pytest.mark.skipif(os.environ["NOSTRAY_TEST_VM"] != "v2", reason="one boot is enough")

# An emulated machine on a busy host can take the usual limit just to start Python.
PATIENTLY = """import sys
from nostray.cli.main import main
from nostray.shepherd.autopsy import runner
runner.AUTOPSY_SECONDS = 200
sys.exit(main("nostray", sys.argv[1:]))"""
NOSTRAY = [COMMANDS / "python", "-c", PATIENTLY]
AS_NOBODY = {"user": 65534, "group": 65534, "cwd": "/", "text": True}
# A grandchild, which the first process's own permission to be traced would not cover.
SPINNER = """/usr/bin/python3 -ISc '
import zlib; data = bytes(1 << 24)
def spin():
    print("ready", flush=True)
    while True: zlib.compress(data, 9)
spin()' | cat"""


@pytest.fixture(scope="module", autouse=True)
def _restricted():
    setting = Path("/proc/sys/kernel/yama/ptrace_scope")
    before = setting.read_text()
    setting.write_text("1")
    yield
    setting.write_text(before)


def test_the_shepherd_reads_for_its_child():
    command = [*NOSTRAY, "run", "--done-when=ready", "--linger=0.5", "sh", "-c", SPINNER]
    done = subprocess.run(command, capture_output=True, **AS_NOBODY)
    assert done.returncode == 124
    assert "spin (<string>:5), is spinning" in done.stderr, done.stderr
    assert "waiting to read from a pipe" in done.stderr  # from its system call
    assert "could not be read" not in done.stderr


def test_only_root_reads_a_process_by_its_pid_and_a_user_is_told_why():
    program = ["/usr/bin/python3", "-ISc", "def nap(): print(flush=True); input()\nnap()"]
    with subprocess.Popen(program, stdin=-1, stdout=-1, stderr=-3, **AS_NOBODY) as process:
        process.stdout.readline()
        wait_until(lambda: procfs.stat_of(process.pid).state == "S", "it to sleep")
        command = [*NOSTRAY, "autopsy", "--pid", str(process.pid)]
        assert "ptrace_scope is 1; ask as root" in subprocess.check_output(command, **AS_NOBODY)
        assert "in nap (<string>:1)" in subprocess.check_output(command, text=True)


def test_an_ancestor_takes_a_threads_registers():
    program = """
import os, socket, subprocess, threading
from nostray.shepherd.autopsy import access, memory
spinner = subprocess.Popen(["sleep", "300"])
ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
if not os.fork():
    for line in (None, theirs):
        print(len(memory.Reader(line).read(access.SNAPSHOT, spinner.pid, spinner.pid)) > 512)
else:
    theirs.close()
    access.serve(ours, [spinner.pid], os.getuid())
    spinner.terminate()
"""
    command = [COMMANDS / "python", "-c", program]
    assert subprocess.check_output(command, **AS_NOBODY).split() == ["False", "True"]


@pytest.mark.parametrize(("step", "status"), [("print '.'", 0), ("-e 'ready'", 124)])
def test_the_watchdog_reads_the_memory_of_a_tree_that_wakes(step, status):
    loop = f"for (1..120) {{ {step}; select undef, undef, undef, 0.5 }}"
    command = [*NOSTRAY, "run", "--idle=10", "perl", "-e", loop]
    assert subprocess.run(command, capture_output=True, **AS_NOBODY).returncode == status
