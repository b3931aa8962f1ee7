"""Spares a busy host the fork of a shepherd, when one is about to come free.

With no idle core, more shepherds would start short tasks no sooner, and each costs as much as
several tasks. Only new shepherds count, so any number of longer tasks still run at once.
"""

import os

from .files import read_file

_NEW_SECONDS = 0.1
_NEW_PER_CORE = 2


def runnable_threads() -> int:
    """On the whole host, the caller included."""
    fields = read_file("/proc/loadavg").split()
    return int(fields[3].partition(b"/")[0]) if len(fields) > 3 else 0


class Pacing:
    def __init__(self) -> None:
        self._cores = len(os.sched_getaffinity(0))
        self._began: dict[int, float] = {}  # by pid, the oldest first

    def launched(self, pid: int, now: float) -> None:
        self._began.pop(pid, None)
        self._began[pid] = now
        if len(self._began) > _NEW_PER_CORE * self._cores:
            del self._began[next(iter(self._began))]

    def has_enough_new(self, now: float) -> bool:
        full = len(self._began) == _NEW_PER_CORE * self._cores
        return full and now < next(iter(self._began.values())) + _NEW_SECONDS

    def should_wait(self, now: float) -> bool:
        return self.has_enough_new(now) and runnable_threads() > self._cores
