"""Puts a daemon ahead of the jobs for the CPU, so that a busy host is no slower to kill."""

import os
from contextlib import suppress
from pathlib import Path

_NICE = -15
_NOT_INHERITED = os.SCHED_OTHER | os.SCHED_RESET_ON_FORK


def ask_for_priority() -> None:
    """Only root gets it. No child inherits it, and a nice value that was given is left alone."""
    with suppress(OSError):
        if os.getpriority(os.PRIO_PROCESS, 0) or os.sched_getscheduler(0) != os.SCHED_OTHER:
            return
        # Each thread has its own, and one of ZeroMQ's receives every kill.
        for thread in map(int, os.listdir("/proc/self/task")):
            os.sched_setscheduler(thread, _NOT_INHERITED, os.sched_param(0))
            os.setpriority(os.PRIO_PROCESS, thread, _NICE)
        # Where the kernel shares the CPU out by session, a nice value counts only within one.
        if os.getsid(0) == os.getpid():
            Path("/proc/self/autogroup").write_text(str(_NICE))
