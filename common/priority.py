"""Puts a daemon ahead of the jobs for the CPU, so that a busy host is no slower to kill."""

import os
from contextlib import suppress
from pathlib import Path

_NICE = -15


def ask_for_priority() -> None:
    """Only root gets it. No child inherits it, and a nice value that was given is left alone."""
    with suppress(OSError):
        if os.getpriority(os.PRIO_PROCESS, 0) or os.sched_getscheduler(0) != os.SCHED_OTHER:
            return
        os.sched_setscheduler(0, os.SCHED_OTHER | os.SCHED_RESET_ON_FORK, os.sched_param(0))
        os.setpriority(os.PRIO_PROCESS, 0, _NICE)
        # Where the kernel shares the CPU out by session, a nice value counts only within one.
        if os.getsid(0) == os.getpid():
            Path("/proc/self/autogroup").write_text(str(_NICE))
