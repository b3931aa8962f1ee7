"""A thread that waits its turn at a disk, as in a long fsync, moves none of its own counters."""

from ....common.linux.files import read_file

_BUSY_MILLISECONDS_A_SECOND = 500


class Disks:
    def __init__(self) -> None:
        self._at = 0.0
        self._counts: dict[bytes, tuple[int, int]] = {}  # requests served, and time at work

    def are_busy(self, now: float) -> bool:
        """Whether any was, since the last call. A dead one has requests too, but serves none."""
        rows = [line.split() for line in read_file("/proc/diskstats").splitlines()]
        before, seconds, self._at = self._counts, now - self._at, now
        self._counts = {row[2]: (int(row[3]) + int(row[7]), int(row[12])) for row in rows}
        return any(
            served > before[name][0]
            and worked - before[name][1] > _BUSY_MILLISECONDS_A_SECOND * seconds
            for name, (served, worked) in self._counts.items()
            if name in before
        )
