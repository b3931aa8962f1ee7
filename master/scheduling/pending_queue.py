"""The jobs that may start, and the order in which they are tried.

It is a table with a row for each user and a column for each shape of job. A quota rules out part of
a row, and a shortage whole columns, so neither costs more with more jobs.
"""

import heapq
from array import array
from bisect import bisect_left, bisect_right, insort
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import count, islice
from operator import attrgetter

from ..model.job_class import JobClass, PlacementChoice, Shape
from ..model.records import Job
from ..model.state import State, id_in, rank_of
from .shapes import least_needs, shape_of

# A long backlog, all of it a day old, must not shut out the others again. So while its owner holds
# their share, a job is overdue only when it has been their next for that long.
_OVERDUE_AFTER = 86400.0
_IDLE_FOR = 3600.0
_STEPS_PER_CLASS = 40
_REFILED_SINGLY = 16
_COLUMNS_PER_ROW = 512  # so that one user's jobs, however varied, make a pass only so much longer

# A manager's priority, negated; 0 if overdue, else 1; when it fell due, or the usage; a number.
Turn = tuple[int, int, float, int]
BEFORE_ALL: Turn = (-(1 << 32), 0, 0.0, 0)
_turn_of = attrgetter("turn")


@dataclass(slots=True, eq=False)
class Column:
    """Jobs of one shape, whose owners may use the same queues."""

    shape: Shape
    denied: frozenset[str]
    least: JobClass
    family: "set[Column]"
    number: int
    rows: int = 0

    @property
    def least_choices(self) -> list[PlacementChoice]:
        return [it for it in self.least.choices if it.queue not in self.denied]


@dataclass(slots=True, eq=False)
class Row:
    """One user's jobs; or those that a manager gave one priority; or one job that is overdue."""

    user: str
    turn: Turn
    cells: dict[Column, list[int]] = field(default_factory=dict)  # heaps of ranks
    by_rank: list[Column] = field(default_factory=list)  # the cells, by their first ranks
    firsts: "array[int]" = field(default_factory=lambda: array("q"))  # those, to search quickly
    open: set[Column] = field(default_factory=set)  # those that no quota is known to stop
    entries: int = 0
    deleted: int = 0  # of those
    # For each kind: the rank and array position of the next job, and since when it has been that.
    nexts: dict[str, tuple[int, int, float]] = field(default_factory=dict)
    overdue: "list[Row]" = field(default_factory=list)
    only_below_share: bool = False
    overflow: list[int] = field(default_factory=list)  # a heap of ranks that wait for a cell

    @property
    def is_overdue(self) -> bool:
        return self.turn[1] == 0

    def head_of(self, column: Column) -> tuple[int, int, Column]:
        return self.cells[column][0], column.number, column

    def refile(self, columns: Collection[Column]) -> None:
        """Call when these cells have other first ranks, or none."""
        by_rank, firsts, cells = self.by_rank, self.firsts, self.cells
        if len(columns) > _REFILED_SINGLY:
            by_rank[:] = sorted(filter(cells.get, cells), key=self.head_of)
            firsts[:] = array("q", [cells[it][0] for it in by_rank])
            return
        for column in columns:
            del by_rank[at := by_rank.index(column)], firsts[at]
        for column in filter(cells.get, columns):
            by_rank.insert(at := bisect_right(firsts, cells[column][0]), column)
            firsts.insert(at, cells[column][0])

    def add_cell(self, column: Column, rank: int) -> None:
        self.cells[column] = [rank]
        self.by_rank.insert(at := bisect_right(self.firsts, rank), column)
        self.firsts.insert(at, rank)
        self.open.add(column)
        self.entries += 1
        column.rows += 1


class PendingQueue:
    """A job that can no longer start stays in its heap until it comes to the top."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.order: list[Row] = []  # by turn
        self.columns: set[Column] = set()
        self.set_aside: dict[int, Job] = {}  # the hosts that are up could never run these
        self._rows: dict[str, dict[int, Row]] = {}  # by user and priority
        self._columns: dict[tuple[Shape, frozenset[str]], Column] = {}
        self._families: dict[tuple[str, frozenset[str]], set[Column]] = {}
        self._kinds: dict[str, set[Column]] = {}
        self._numbers = count()
        self._weights = 1.0  # of the users who have jobs

    def __len__(self) -> int:
        return sum(row.entries for row in self.order if not row.is_overdue) + len(self.set_aside)

    def take_in(self, steps: int) -> set[Column]:
        """Catch up on the state's changes, for about so many steps. Returns where jobs arrived."""
        state, columns = self._state, set()
        while state.queue_changes and steps > 0:
            job = state.queue_changes.popleft()
            steps -= 1 if job.job_class.shape else _STEPS_PER_CLASS
            was_aside = self.set_aside.pop(job.id, None)
            if job.id in state.jobs:
                columns.update(self._add(job))
            elif not was_aside:
                self._note_deleted(job)
        self.follow_usage()
        return columns

    def follow_usage(self) -> None:
        changed = self._state.fair_share.changed
        while changed:
            for priority, row in self._rows.get(user := changed.pop(), {}).items():
                self._unlist(row)
                row.turn = self.turn_for(user, priority, row.turn[-1])
                insort(self.order, row, key=_turn_of)
                if len(row.open) < len(row.cells):
                    row.open = set(row.cells)

    def turn_for(self, user: str, priority: int, number: int) -> Turn:
        weight = self._state.settings.user_weights.get(user, 1.0)
        return -max(0, priority), 1, self._state.fair_share.standing(user, weight), number

    def weigh_users(self) -> None:
        weights, users = self._state.settings.user_weights, self._state.fair_share.running.keys()
        self._weights = sum(weights.get(user, 1.0) for user in users | self._rows.keys()) or 1.0

    def is_below_share(self, user: str) -> bool:
        """Of what is in use now; or else the user has had nothing at all for a while."""
        state = self._state
        charges = state.fair_share.users.get(user)
        if charges is None or (not charges.runs and charges.at + _IDLE_FOR <= state.now.wall):
            return True
        weight = state.settings.user_weights.get(user, 1.0)
        return charges.rate < state.fair_share.rate * weight / self._weights

    def next_row(self, after: Turn, columns: set[Column]) -> Row | None:
        for row in islice(self.order, bisect_right(self.order, after, key=_turn_of), None):
            if not columns.isdisjoint(row.open):
                return row
        return None

    def first_in(self, row: Row, column: Column) -> Job | None:
        """None if the entry at the top of the cell is stale."""
        state, rank = self._state, row.cells[column][0]
        job = state.jobs.get(id_in(rank))
        if job is None or rank_of(job) != rank:
            return None
        if (job.job_class.shape or shape_of(job.job_class, state.settings)) != column.shape:
            return None
        if state.next_position(job) is None:
            job.queued = False
            return None
        return job

    def pop(self, row: Row, column: Column) -> int:
        """Call `tidy` before anything else reads the row."""
        row.entries -= 1
        return heapq.heappop(row.cells[column])

    def push(self, row: Row, column: Column, rank: int) -> None:
        row.entries += 1
        heapq.heappush(row.cells[column], rank)

    def tidy(self, row: Row, columns: Collection[Column]) -> None:
        row.refile(columns)
        for column in columns:
            if not row.cells[column]:
                del row.cells[column]
                row.open.discard(column)
                self._release(column)
        room = _COLUMNS_PER_ROW - len(row.cells)
        while row.overflow and room > 0:
            row.entries -= 1
            if job := self._state.jobs.get(id_in(heapq.heappop(row.overflow))):
                self._state.queue_changes.append(job)
                room -= 1
        if not row.cells and not row.overflow and self._unlist(row) and not row.is_overdue:
            self._drop_overdue(row)
            del self._rows[row.user][-row.turn[0]]
            if not self._rows[row.user]:
                del self._rows[row.user]

    def promote_next(self, overdue: Row, steps: int) -> int:
        """Call when an overdue job has started. Returns the steps left."""
        row = self._rows[overdue.user][-overdue.turn[0]]
        self._drop_overdue(row)
        return self.promote_overdue(row, steps)

    def promote_overdue(self, row: Row, steps: int) -> int:
        """Put ahead the row's next job of each kind, if it is overdue. Returns the steps left."""
        state, now = self._state, self._state.now.wall
        firsts: dict[str, tuple[int, Column, Job]] = {}
        popped = set()
        for column in row.by_rank:
            cell, kind = row.cells[column], column.shape.kind
            steps -= 1
            if kind in firsts and firsts[kind][0] < cell[0]:
                continue
            while cell and not (job := self.first_in(row, column)):
                self.pop(row, column)
                popped.add(column)
                if (steps := steps - 1) < 0:
                    self.tidy(row, popped)
                    return steps
            if cell and job and (kind not in firsts or cell[0] < firsts[kind][0]):
                firsts[kind] = cell[0], column, job
        before, row.nexts = row.nexts, {}
        self._drop_overdue(row)
        for kind, (rank, column, job) in firsts.items():
            task = rank, state.next_position(job) or 0
            since = before[kind][2] if before.get(kind, ())[:2] == task else now
            row.nexts[kind] = *task, since
            due = max(job.submitted_at, job.rules.not_before or 0) + _OVERDUE_AFTER
            # `since` bounds both, so that the age of one user's backlog cannot starve another.
            for at, soon in ((since - _OVERDUE_AFTER, True), (since + _OVERDUE_AFTER, False)):
                if max(due, at) <= now:
                    turn = row.turn[0], 0, max(due, at), 2 * job.id + (not soon)
                    overdue = Row(row.user, turn, only_below_share=soon)
                    overdue.add_cell(column, rank)
                    row.overdue.append(overdue)
                    insort(self.order, overdue, key=_turn_of)
        self.tidy(row, popped)
        return max(0, steps)

    def first_of_kind(self, job: Job) -> tuple[Row, Job] | None:
        """The first in line of those that compete with this job, itself included."""
        kind = shape_of(job.job_class, self._state.settings).kind
        columns = self._kinds.get(kind, set())
        for row in self.order:
            for column in filter(columns.__contains__, row.by_rank):
                if column in row.open and (first := self.first_in(row, column)):
                    return row, first
        return None

    def _column_key(self, job: Job) -> tuple[Shape, frozenset[str]]:
        state = self._state
        return shape_of(job.job_class, state.settings), state.limits.rights(job).denied

    def _add(self, job: Job) -> list[Column]:
        """Returns its column, unless it must wait for one."""
        state, user, priority = self._state, job.owner.name, max(0, job.priority)
        key = self._column_key(job)
        row = self._rows.get(user, {}).get(priority)
        if row is None:
            row = Row(user, self.turn_for(user, priority, next(self._numbers)))
            self._rows.setdefault(user, {})[priority] = row
            insort(self.order, row, key=_turn_of)
        column = self._columns.get(key)
        if len(row.cells) >= _COLUMNS_PER_ROW and column not in row.cells:
            heapq.heappush(row.overflow, rank_of(job))
            row.entries += 1
            return []
        if column is None:
            least = JobClass(b"", least_needs(job.job_class.needs, state.settings), state.settings)
            family = self._families.setdefault((key[0].family, key[1]), set())
            column = self._columns[key] = Column(*key, least, family, next(self._numbers))
            family.add(column)
            self.columns.add(column)
            self._kinds.setdefault(column.shape.kind, set()).add(column)
        if column not in row.cells:
            row.add_cell(column, rank_of(job))
            return [column]
        row.open.add(column)
        self.push(row, column, rank := rank_of(job))
        if row.cells[column][0] == rank:
            row.refile([column])
        return [column]

    def _note_deleted(self, job: Job) -> None:
        """On a full cluster nothing reads the heaps, and deleted jobs would pile up in them."""
        jobs = self._state.jobs
        if row := self._rows.get(job.owner.name, {}).get(max(0, job.priority)):
            if row.overdue:  # it may have been keeping a quota from the others
                row.open = set(row.cells)
            # A bulk deletion goes by age, and so eats a heap from its top with no long sweep.
            column = self._columns.get(self._column_key(job))
            if column and column in row.cells:
                top = row.cells[column][0]
                if id_in(top) not in jobs:
                    self.pop(row, column)
                    self.tidy(row, {column})
                    return
                if rank_of(job) < top and not row.overflow:  # a pass has taken it out already
                    return
            row.deleted += 1
            if 2 * row.deleted > row.entries:
                heaps = [*row.cells.values(), row.overflow]
                for cell in heaps:
                    cell[:] = sorted(rank for rank in cell if id_in(rank) in jobs)
                row.entries, row.deleted = sum(map(len, heaps)), 0
                self.tidy(row, set(row.cells))

    def _drop_overdue(self, row: Row) -> None:
        while row.overdue:
            overdue = row.overdue.pop()
            for cell in overdue.cells.values():
                cell.clear()
            self.tidy(overdue, set(overdue.cells))

    def _release(self, column: Column) -> None:
        column.rows -= 1
        if not column.rows:
            del self._columns[column.shape, column.denied]
            self.columns.remove(column)
            self._kinds[column.shape.kind].remove(column)
            if not self._kinds[column.shape.kind]:
                del self._kinds[column.shape.kind]
            column.family.remove(column)
            if not column.family:
                del self._families[column.shape.family, column.denied]

    def _unlist(self, row: Row) -> bool:
        at = bisect_left(self.order, row.turn, key=_turn_of)
        if listed := self.order[at : at + 1] == [row]:
            del self.order[at]
        return listed
