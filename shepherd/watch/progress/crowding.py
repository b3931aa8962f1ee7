"""On a crowded host, work shows less in the CPU that a thread gets than in its wait for a core."""

from collections.abc import Iterable
from itertools import islice

from ....common.linux.files import list_folder, read_file

_MOST_THREADS = 4096


class CoreWaits:
    def __init__(self) -> None:
        self._waited: dict[str, float] = {}

    def longest_since(self, pids: Iterable[int]) -> float:
        """Seconds since the last call, of any one thread of these processes."""
        threads = (
            f"/proc/{pid}/task/{tid}" for pid in pids for tid in list_folder(f"/proc/{pid}/task")
        )
        before = self._waited
        self._waited = {it: _waited_by(it) for it in islice(threads, _MOST_THREADS)}
        return max([0.0, *(now - before.get(it, now) for it, now in self._waited.items())])


def _waited_by(thread: str) -> float:
    fields = read_file(f"{thread}/schedstat").split()
    return int(fields[1]) / 1e9 if fields else 0.0
