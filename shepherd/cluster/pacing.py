"""Spares a busy host the fork of a shepherd, when one is about to come free.

With no idle core, more shepherds would start short tasks no sooner, and each costs as much as
several tasks. The launcher may wait only as long as reuse has saved, so longer tasks, which free
no shepherd, are not held back.
"""

import os

from ...common.linux.files import read_file

_NEW_SECONDS = 0.1
_FORK_SECONDS = 0.005
_MOST_CREDIT_SECONDS = 0.1


def runnable_threads() -> int:
    """On the whole host, the caller included."""
    fields = read_file("/proc/loadavg").split()
    return int(fields[3].partition(b"/")[0]) if len(fields) > 3 else 0


class Pacing:
    def __init__(self) -> None:
        self._cores = len(os.sched_getaffinity(0))
        self._cores_of_host = os.cpu_count() or self._cores
        self._credit = _MOST_CREDIT_SECONDS
        self._began: dict[int, float] = {}  # by pid, the oldest first

    def launched(self, pid: int, now: float) -> None:
        self._began.pop(pid, None)
        self._began[pid] = now
        if len(self._began) > self._cores:
            del self._began[next(iter(self._began))]

    def reused(self, pid: int, now: float) -> None:
        self.launched(pid, now)
        self._credit = min(self._credit + _FORK_SECONDS, _MOST_CREDIT_SECONDS)

    def waited(self, seconds: float) -> None:
        self._credit = max(0.0, self._credit - seconds)

    def should_wait(self, now: float) -> bool:
        if not self._credit or len(self._began) < self._cores:
            return False
        all_are_new = now < next(iter(self._began.values())) + _NEW_SECONDS
        return all_are_new and runnable_threads() > self._cores_of_host
