"""Follows a tree's memory: its peak without page cache, and the kernel's kills for lack of it."""

import os
import time
from collections.abc import Callable

from ...common.containment import Container
from ...common.containment.memory import MemoryCgroup
from ...common.protocol.tasks import Usage
from ..loop import EventLoop

_SHORTEST_INTERVAL, _LONGEST_INTERVAL, _LONGEST_WHILE_STILL = 0.1, 2.0, 4.0
_ALARM_STEP, _ALARM_SECONDS = 0.001, 1.0
_TOO_LITTLE_TO_DIVIDE = 4 << 20
_LARGEST_CHARGE = 2 << 20  # a huge page


class MemoryWatch:
    """Where memory is not measured, it never wakes the shepherd."""

    def __init__(self, loop: EventLoop, container: Container, on_kill: Callable[[], None]) -> None:
        self._loop = loop
        self._cgroup = container.limited.memory_cgroup()
        self._on_kill = on_kill
        self._alarm: int | None = None
        self._alarm_wanted = True
        self._began = self._alarmed_at = self._changed_at = time.monotonic()
        self._earlier_kills = self._kills = 0
        self._latest = (0, 0, 0)
        self._most = [0, 0, 0]  # of each figure of MemoryCgroup.use

    def begin(self, *, limited: bool) -> None:
        if not self._cgroup:
            return
        # The hooks that follow a job share its cgroup, and must not be blamed for its kills.
        self._earlier_kills = self._cgroup.kills()
        if self._cgroup.is_measured():
            self._loop.after(_SHORTEST_INTERVAL, self._sample)
            if limited:  # any other task is spared the cost, unless it lasts
                self._set_alarm()

    def close(self) -> None:
        self._loop.cancel(self._sample, self._await_kill)
        if self._alarm is not None:
            self._loop.unwatch(self._alarm)
            os.close(self._alarm)
            self._alarm = None

    def kills(self) -> int:
        if self._cgroup:  # a count falls when the job removes a cgroup of its own
            self._kills = max(self._kills, self._cgroup.kills() - self._earlier_kills)
        return self._kills

    def reached(self, limit: int) -> bool:
        """Whether the run has ever been near its limit. In doubt, it has."""
        return _came_near(self._cgroup, limit)

    def host_reached(self, limit: int) -> bool:
        cgroup = self._cgroup
        return _came_near(cgroup and type(cgroup)(os.path.dirname(cgroup.folder)), limit)

    def peak(self, usage: Usage) -> int | None:
        """The kernel's peak includes cache and samples miss spikes, so the best floor is taken."""
        largest = usage.counters.get("maxrss", 0) * 1024
        with_cache = self._cgroup.peak() if self._cgroup else 0
        if 0 < with_cache < _TOO_LITTLE_TO_DIVIDE:
            return with_cache
        self._measure()
        held, reclaimable, mapped = self._most
        # Cache that came and went between two samples was read or written.
        cache = max(reclaimable, (usage.read_bytes or 0) + (usage.written_bytes or 0))
        one_process = min(largest - mapped, with_cache or largest)
        return max(held, with_cache - cache, one_process, 0) or None

    def _measure(self) -> None:
        if self._cgroup and (use := self._cgroup.use()) != self._latest:
            self._latest, self._changed_at = use, time.monotonic()
            self._most = list(map(max, self._most, use))

    def _sample(self) -> None:
        self._set_alarm()
        self._measure()
        now = time.monotonic()
        self._loop.within(interval(now - self._began, now - self._changed_at), self._sample)
        if self.kills():  # no alarm sounds when the whole machine runs out
            self._on_kill()

    def _set_alarm(self) -> None:
        if self._cgroup and self._alarm_wanted:
            self._alarm_wanted = False
            self._alarm = self._cgroup.open_alarm()
            if self._alarm is not None:
                self._loop.watch(self._alarm, self._alarmed)

    def _alarmed(self) -> None:
        assert self._alarm is not None
        os.eventfd_read(self._alarm)
        self._alarmed_at = time.monotonic()
        self._await_kill()

    def _await_kill(self) -> None:
        """Only the count tells whose process dies: the victim may be a neighbour's."""
        if self.kills():
            self._on_kill()
        elif time.monotonic() - self._alarmed_at < _ALARM_SECONDS:
            self._loop.after(_ALARM_STEP, self._await_kill)


def interval(age: float, still_for: float) -> float:
    """Until the next sample of a tree whose figures have not changed for `still_for` seconds."""
    by_age = min(max(age / 10, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)
    return max(by_age, min(still_for, _LONGEST_WHILE_STILL))


def _came_near(cgroup: MemoryCgroup | None, limit: int) -> bool:
    peak = cgroup.peak() if cgroup else 0
    return not peak or peak >= limit - _LARGEST_CHARGE
