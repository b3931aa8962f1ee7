"""Work in slices, and users who take turns at it.

Whatever costs more as a request or a job grows adds steps to `State.work`. A step is about a
microsecond, but is counted and not timed, so that the same events give the same turns.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

SLICE = 25_000


class Turns(Generic[K, V]):
    """A line of items for each user, and a line of the users."""

    def __init__(self) -> None:
        self._lines: OrderedDict[int, OrderedDict[K, V]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._lines)

    def __iter__(self) -> Iterator[V]:
        return (item for line in self._lines.values() for item in line.values())

    def count(self, uid: int) -> int:
        return len(self._lines.get(uid, ()))

    def add(self, uid: int, key: K, item: V) -> None:
        self._lines.setdefault(uid, OrderedDict())[key] = item

    def remove(self, uid: int, key: K) -> V | None:
        if uid not in self._lines:
            return None
        item = self._lines[uid].pop(key, None)
        if not self._lines[uid]:
            del self._lines[uid]
        return item

    def next(self) -> V:
        """The first item of the first user, who goes to the back. The item stays."""
        uid, line = next(iter(self._lines.items()))
        self._lines.move_to_end(uid)
        return next(iter(line.values()))
