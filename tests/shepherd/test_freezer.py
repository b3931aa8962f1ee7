"""A v1 freezer that never gets past FREEZING, since one process sleeps where it cannot freeze."""

import sys
from pathlib import Path

import pytest

from nostray.common.protocol.execd_shepherd import Stop, Suspend
from tests.shepherd.host import ShepherdHost, root_of, shell, user_named
from tests.support import IS_ROOT, require, wait_until

# It has the kernel read a page that a userfaultfd must supply, and nobody does. Only SIGKILL
# ends that sleep.
UNFREEZABLE = """
import ctypes, fcntl, mmap, os, signal, struct
signal.alarm(100)
libc, page = ctypes.CDLL(None), mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE)
span = struct.pack("QQ", ctypes.addressof(ctypes.c_char.from_buffer(page)), mmap.PAGESIZE)
faults = libc.syscall({"x86_64": 323, "aarch64": 282}[os.uname().machine], 0)
fcntl.ioctl(faults, 0xC018AA3F, struct.pack("QQQ", 0xAA, 0, 0))  # UFFDIO_API
fcntl.ioctl(faults, 0xC020AA00, span + struct.pack("QQ", 1, 0))  # UFFDIO_REGISTER
print("asking", os.getpid(), flush=True)
libc.process_vm_readv(os.getpid(), span, 1, span, 1, 0)
"""
TICKING = "for _ in $(seq 2000); do echo >>ticks; sleep 0.05; done"


@pytest.fixture
def task(public_tmp):
    require(IS_ROOT, "needs root")
    with ShepherdHost(root_of("cgroup1"), public_tmp) as host:
        (host.work / "program").write_text(UNFREEZABLE)
        line = f"{sys.executable} -IS program & {TICKING}"
        task = host.start(shell(line), owner=user_named("root"))
        task.wait_for_output("asking")
        asleep = Path(f"/proc/{task.output.split()[1]}/wchan")
        wait_until(lambda: asleep.read_text() == "handle_userfault", "it to wait for the page")
        task.send(Suspend(suspended=True))
        wait_until(lambda: freezer_state(task) == "FREEZING", "the freeze to begin")
        yield task


def freezer_state(task):
    return Path(task.container.folder, "freezer.state").read_text().strip()


def test_a_suspension_is_given_up_and_the_whole_job_runs_on(task):
    wait_until(lambda: freezer_state(task) == "THAWED", "the shepherd to give up")
    ticks = task.host.work / "ticks"
    before = ticks.stat().st_size
    wait_until(lambda: ticks.stat().st_size > before, "the rest of the job to run")
    task.turn(0)
    assert not task.state.suspended
    assert task.result is None


def test_a_deletion_does_not_wait_for_the_freezer(task):
    task.send(Stop(reason="deleted"))
    assert task.wait_for_result().reason == "deleted"
    assert task.container.pids() == []
