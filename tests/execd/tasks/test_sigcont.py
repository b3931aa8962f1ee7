"""Finding stopped shepherds whose pids execd has not been told."""

import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

from nostray.common.daemon.loop import Loop
from nostray.execd.tasks.sigcont import Waker
from tests.shepherd.host import ShepherdHost, is_stopped, root_of, stop


@pytest.fixture
def host(public_tmp):
    with ShepherdHost(root_of("auto"), public_tmp) as made:
        yield made


def wake_holders_of(host, inodes):
    loop = Loop()
    waker = Waker(loop, host.launcher)
    for inode in inodes:
        waker.wake(SimpleNamespace(inode=inode), None)
    loop.call_later(0.1, loop.stop)  # timers fire in order, so this follows the search
    loop.run(lambda: None)


def test_only_the_holder_of_the_socket_is_continued(host):
    tasks = [host.start(["sleep", "99"]) for _ in range(2)]
    wanted, other = (stop(task.wait_until_started().shepherd_pid) for task in tasks)
    try:
        files = (it.stat() for it in Path(f"/proc/{wanted}/fd").iterdir())
        wake_holders_of(host, [it.st_ino for it in files])
        assert (is_stopped(wanted), is_stopped(other)) == (False, True)
    finally:
        for pid in (wanted, other):
            os.kill(pid, signal.SIGCONT)


def test_those_in_whose_queues_a_launch_may_wait_are_continued(host):
    stopped = [host.stop_an_idle_shepherd(), stop(host.launcher.pid)]
    wake_holders_of(host, [0])
    assert not any(map(is_stopped, stopped))
