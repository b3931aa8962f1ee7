"""A TCP connection that opens and closes between two samples shows only in the host's own count."""

import time
from collections.abc import Callable

from ....common.linux import procfs
from ....common.linux.files import read_file
from .snapshot import ThreadSnapshot

_SHORTEST_SLICE, _LONGEST_SLICE, _SLICES = 0.004, 0.01, 1000
_LONGEST_STEP = 0.1  # in a longer one we were frozen, and the tree with us
_MOST_THREADS = 64
_NEARLY_ALL = 0.75


class BriefConnections:
    """If the host opens any as the tree wakes, they are the tree's until a test shows otherwise."""

    def __init__(self) -> None:
        self._total = _connections_opened()
        self._threads: dict[str, ThreadSnapshot] = {}
        self._cleared = False
        self._opened = False

    def sample(self, woken: list[ThreadSnapshot]) -> None:
        before, self._total = self._total, _connections_opened()
        # A waking shows only once the thread sleeps again, which may be a sample later.
        earlier, self._opened = self._opened, self._total > before
        if woken and (earlier or self._opened) and len(self._threads) <= _MOST_THREADS:
            self._threads |= {thread.folder: thread for thread in woken}

    def are_strangers(self) -> bool:
        return self._cleared or not self._threads

    def put_to_test(self, span: float, is_wanted: Callable[[], bool]) -> bool:
        """Follows them and the count in fine slices, for a span. True if that clears them."""
        if len(self._threads) > _MOST_THREADS:
            return False
        pause = min(max(span / _SLICES, _SHORTEST_SLICE), _LONGEST_SLICE)
        tallies = {thread: Tally() for thread in self._threads.values()}
        runs = {thread: _runs_of(thread) for thread in tallies}
        total, now, left = _connections_opened(), time.monotonic(), span
        while left > 0 and is_wanted():
            time.sleep(pause)
            began, now = now, time.monotonic()
            left -= min(now - began, _LONGEST_STEP)
            before, total = total, _connections_opened()
            for thread, tally in tallies.items():
                earlier, runs[thread] = runs[thread], _runs_of(thread)
                tally.add(ran=runs[thread] != earlier, opened=total > before)
        self._cleared = is_wanted() and not any(tally.connects() for tally in tallies.values())
        return self._cleared


class Tally:
    """Whether connections come with one thread's wakings more often than by chance.

    The count and the thread are not read at one instant, so a waking takes in a slice on each side.
    """

    def __init__(self) -> None:
        self._window = [(False, False)] * 2
        self._wakings = self._slices_awake = self._wakings_with_one = 0
        self._slices_asleep = self._opened_asleep = 0
        self._is_awake = self._has_one = False

    def add(self, *, ran: bool, opened: bool) -> None:
        self._window = [*self._window[-2:], (ran, opened)]
        was_awake, self._is_awake = self._is_awake, any(ran for ran, _ in self._window)
        opened = self._window[1][1]
        if self._is_awake:
            self._wakings += not was_awake
            self._slices_awake += 1
            self._wakings_with_one += opened and not self._has_one
        else:
            self._slices_asleep += 1
            self._opened_asleep += opened
        self._has_one = self._is_awake and (opened or self._has_one)

    def connects(self) -> bool:
        if not self._wakings_with_one:
            return False
        share = self._opened_asleep / max(self._slices_asleep, 1)
        by_chance = self._wakings * (1 - (1 - share) ** (self._slices_awake / self._wakings))
        most = min(by_chance + 2 * by_chance**0.5, _NEARLY_ALL * self._wakings)
        return bool(self._wakings_with_one >= most)


def _runs_of(thread: ThreadSnapshot) -> list[bytes]:
    """Changes whenever it runs, or a command that it waits for does."""
    children = procfs.descendants(thread.pid)[:_MOST_THREADS] if thread.awaits_child else []
    folders = [thread.folder, *(f"/proc/{pid}" for pid in children)]
    return [read_file(f"{each}/schedstat") or read_file(f"{each}/status") for each in folders]


def _connections_opened() -> int:
    rows = [row.split() for row in read_file("/proc/net/snmp").splitlines() if row[:4] == b"Tcp:"]
    counts = dict(zip(*rows, strict=False)) if len(rows) == 2 else {}
    return int(counts.get(b"ActiveOpens", 0)) - int(counts.get(b"AttemptFails", 0))
