"""Sets of array tasks as ranges, so that an array costs the same whatever its size."""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence


class TaskSet:
    """Immutable. Members are positions in a job's array; a plain job has position 0 only."""

    __slots__ = ("edges",)

    def __init__(self, edges: tuple[int, ...]) -> None:
        self.edges = edges  # start, stop, start, stop, ... rising

    @staticmethod
    def from_edges(edges: tuple[int, ...]) -> "TaskSet":
        # Nearly every set is one of two, and a long queue should not hold copies of them.
        return _SHARED.get(edges) or TaskSet(edges) if edges else NO_TASKS

    @staticmethod
    def span(start: int, stop: int) -> "TaskSet":
        return TaskSet.from_edges((start, stop)) if start < stop else NO_TASKS

    @staticmethod
    def of(positions: Iterable[int]) -> "TaskSet":
        edges: list[int] = []
        for position in sorted(set(positions)):
            if edges and edges[-1] == position:
                edges[-1] += 1
            else:
                edges += (position, position + 1)
        return TaskSet.from_edges(tuple(edges))

    @staticmethod
    def union(sets: Iterable["TaskSet"]) -> "TaskSet":
        edges: list[int] = []
        for start, stop in sorted(span for each in sets for span in each.spans()):
            if edges and start <= edges[-1]:
                edges[-1] = max(edges[-1], stop)
            else:
                edges += (start, stop)
        return TaskSet.from_edges(tuple(edges))

    def meets(self, other: "TaskSet") -> bool:
        """Costs only as much as `other` has spans."""
        return any(
            (at := bisect_right(self.edges, start)) % 2 or at < bisect_left(self.edges, stop)
            for start, stop in other.spans()
        )

    def horizon(self, start: int, edges: int) -> int | None:
        """The position before which it has so many edges, after `start`. None if it has fewer."""
        at = bisect_right(self.edges, start) + edges
        return self.edges[at] if at < len(self.edges) else None

    def spans(self) -> Iterator[tuple[int, int]]:
        return zip(self.edges[::2], self.edges[1::2], strict=True)

    def first_outside(self, others: Sequence["TaskSet"]) -> int | None:
        """The lowest member that is in none of `others`."""
        return self.search_outside(others, sys.maxsize)[0]

    def search_outside(self, others: Sequence["TaskSet"], rounds: int) -> tuple[int | None, bool]:
        """`first_outside` and True; or, once the rounds are used, a bound below it and False."""
        position = 0
        while (index := bisect_right(self.edges, position)) < len(self.edges):
            if (rounds := rounds - 1) < 0:
                return position, False
            position = candidate = position if index % 2 else self.edges[index]
            for other in others:
                if (index := bisect_right(other.edges, position)) % 2:
                    position = other.edges[index]
            if position == candidate:
                return position, True
        return None, True

    def __bool__(self) -> bool:
        return bool(self.edges)

    def __len__(self) -> int:
        return sum(self.edges[1::2]) - sum(self.edges[::2])

    def __contains__(self, position: int) -> bool:
        return bisect_right(self.edges, position) % 2 == 1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TaskSet) and other.edges == self.edges

    def __hash__(self) -> int:
        return hash(self.edges)

    def __or__(self, other: "TaskSet") -> "TaskSet":
        return self._paint(other, inside=True) if self.edges else other

    def __sub__(self, other: "TaskSet") -> "TaskSet":
        if other is self or not self.edges:
            return NO_TASKS
        return self._paint(other, inside=False)

    def __and__(self, other: "TaskSet") -> "TaskSet":
        if other is self:
            return self
        few, many = (self, other) if len(self.edges) <= len(other.edges) else (other, self)
        edges: list[int] = []
        for start, stop in few.spans():
            edges += many._between(start, stop)
        return TaskSet.from_edges(tuple(edges))

    def __repr__(self) -> str:
        return f"TaskSet({self.edges})"

    def _between(self, start: int, stop: int) -> tuple[int, ...]:
        left, right = bisect_right(self.edges, start), bisect_left(self.edges, stop)
        return (start,) * (left % 2) + self.edges[left:right] + (stop,) * (right % 2)

    def _paint(self, other: "TaskSet", inside: bool) -> "TaskSet":
        if not other.edges or not self.edges:
            return self
        if len(other.edges) == 2:  # as for each task that starts or ends
            (start, stop), old = other.edges, self.edges
            left, right = bisect_left(old, start), bisect_right(old, stop)
            new = (start,) * (left % 2 != inside) + (stop,) * (right % 2 != inside)
            return TaskSet.from_edges(old[:left] + new + old[right:])
        edges: list[int] = []
        right = 0
        for start, stop in other.spans():
            left = bisect_left(self.edges, start, right)
            edges += self.edges[right:left]
            right = bisect_right(self.edges, stop, left)
            edges += [start] * (left % 2 != inside) + [stop] * (right % 2 != inside)
        return TaskSet.from_edges((*edges, *self.edges[right:]))


NO_TASKS = TaskSet(())
ALL_TASKS = TaskSet((0, sys.maxsize))
_SHARED: dict[tuple[int, ...], TaskSet] = {(0, 1): TaskSet((0, 1))}
