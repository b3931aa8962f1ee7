"""Starts waiting jobs in their turn, and later ones where that delays none of the first.

docs/scheduling.md states the policy. A pass goes down the pending queue until nothing more can fit.
"""

import heapq
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from itertools import islice
from typing import NamedTuple

from ..model.job_class import JobClass, PlacementChoice
from ..model.records import Job
from ..model.state import State
from ..model.user_limits import Quota
from ..model.work import SLICE
from .pending_queue import BEFORE_ALL, Column, PendingQueue, Row, Turn
from .placement import FreeResources, Hold, Placement, can_run, choices_of, fit
from .quotas import Allowance, allowances, first_stop
from .reservations import Reservation, reserve

_STEPS_PER_TURN = 8000  # a step is about the cost of looking at one host
_STEPS_PER_TRY = 8
_STEPS_PER_START = 32
_RESERVATIONS = 8
# Jobs that fail though their shape fits: how many a pass tries in all, and in one cell.
_QUICK_PASS, _THOROUGH_PASS = (16, 4), (1000, 64)
_THOROUGH_EVERY = 5.0
_OVERDUE_EVERY = 60.0
# Hosts and runs that a reservation is chosen from; fewer while jobs start in crowds.
_SAMPLE, _HURRIED_SAMPLE, _CROWD = 2048, 128, 16
# A reservation serves one more pass for each so many steps that it cost, for a second at most.
_STEPS_PER_REUSE = 256


class _Reserved(NamedTuple):
    reservation: Reservation
    cluster: object  # equal while no run has started or ended, and no host has changed
    last_pass: int
    expiry: float


class _Outcome(Enum):
    STARTED = auto()
    WAITS = auto()
    LEFT = auto()  # the queue


class _Pass:
    def __init__(self, state: State, columns: set[Column], is_thorough: bool) -> None:
        self.open = set(columns)  # those in which a job may yet fit
        self.after = BEFORE_ALL
        self.is_thorough = is_thorough
        self.tries, self.tries_in_cell = _THOROUGH_PASS if is_thorough else _QUICK_PASS
        self.failed: set[tuple[JobClass, object]] = set()  # with the owner, or else the column
        self.has_started = False
        self.available = FreeResources(state)
        self.kinds: set[str] = set()  # of which a job has been passed over
        self.passed_over: list[Job] = []  # the first of each kind, until its reservation is made
        self.reservations: list[Reservation] = []
        self.quota_holds: list[tuple[Reservation, Hold]] = []
        self.kept_quotas: set[tuple[str, Quota, str]] = set()  # for overdue jobs, by owner


class Scheduler:
    def __init__(
        self,
        state: State,
        prepare_start: Callable[[Job], bool],
        start_run: Callable[[State, Job, Placement], None],
    ) -> None:
        self._state = state
        self._prepare_start = prepare_start
        self._start_run = start_run
        self.queue = PendingQueue(state)
        self._pass: _Pass | None = None
        self._steps = 0  # left in this turn
        self._reserved: dict[int, _Reserved] = {}  # by job
        self._run_at_pass, self._sample = 0, _SAMPLE
        self._passes = 0
        self._to_review: list[Row] = []
        self._availability = state.availability
        self._be_thorough = False
        self._thorough_at = self._overdue_at = state.now.monotonic

    @property
    def busy(self) -> bool:
        state = self._state
        return state.may_place or bool(self._pass or state.queue_changes or self._to_review)

    def reset(self) -> None:
        """Call when the settings or the users' groups have changed."""
        state = self._state
        self.queue, self._pass, self._to_review = PendingQueue(state), None, []
        self._reserved.clear()
        state.queue_changes.clear()
        state.queue_changes.extend(job for job in state.jobs.values() if job.queued)

    def tick(self) -> None:
        state, queue, now = self._state, self.queue, self._state.now.monotonic
        if self._thorough_at <= now:
            self._thorough_at, self._be_thorough = now + _THOROUGH_EVERY, True
            state.fair_share.advance(state.now.wall)
            queue.weigh_users()
            state.may_place |= bool(queue.order)
        if self._overdue_at <= now and not self._to_review:
            self._overdue_at = now + _OVERDUE_EVERY
            self._to_review = [row for row in queue.order if not row.is_overdue]
        if self._availability != state.availability and not state.queue_changes:
            self._look_again()

    def work(self, until: Turn | None = None) -> None:
        """A bounded amount of placement."""
        state, queue = self._state, self.queue
        if (
            self._availability != state.availability
            and len(queue.set_aside) < _STEPS_PER_TURN // 100
        ):
            self._look_again()
        arrivals = queue.take_in(_STEPS_PER_TURN)
        state.may_place = state.may_place or any(map(self._has_room_for, arrivals))
        if state.queue_changes:
            return
        self._steps = _STEPS_PER_TURN
        while self._to_review and self._steps > 0:
            self._steps = queue.promote_overdue(self._to_review[-1], self._steps)
            if self._steps >= 0:
                state.may_place |= bool(self._to_review.pop().overdue)
        self._steps = _STEPS_PER_TURN
        # Room that has come free since a pass began belongs to the first in line. But a pass that
        # has only failed so far goes on, or on a busy cluster it would never get to the end.
        begun = self._pass
        if until or (state.may_place and (not begun or begun.has_started or begun.is_thorough)):
            self._begin_pass()
        if self._pass and self._walk(self._pass, until) and not until:
            self._end_pass(self._pass)

    def plan_now(self, job: Job) -> Placement | None:
        """Room for a job that will not wait, once those ahead of it have had their turn."""
        self._pass = None
        self.work(until=self._turn_of(job))
        walk = self._pass or _Pass(self._state, set(), False)
        self._pass, self._state.may_place = None, True
        return self._fit(walk, job)

    def is_ahead(self, job: Job) -> bool:
        """Whether a new job's turn would come before that of another user's waiting jobs."""
        return bool(self.queue.order) and self._turn_of(job) < self.queue.order[-1].turn

    def _turn_of(self, job: Job) -> Turn:
        return self.queue.turn_for(job.owner.name, job.priority, 1 << 62)

    @property
    def reservations(self) -> list[Reservation]:
        """Those that the last pass had to make, in order."""
        return [it.reservation for id, it in self._reserved.items() if id in self._state.jobs]

    def _look_again(self) -> None:
        self._availability = self._state.availability
        self._state.queue_changes.extend(self.queue.set_aside.values())
        self.queue.set_aside.clear()

    def _begin_pass(self) -> None:
        state = self._state
        state.may_place, self._pass = False, None
        if state.index.open and self.queue.order:
            self._passes += 1
            started, self._run_at_pass = (
                state.cluster.last_run - self._run_at_pass,
                state.cluster.last_run,
            )
            self._sample = _HURRIED_SAMPLE if started > _CROWD else _SAMPLE
            self._pass = _Pass(state, self.queue.columns, self._be_thorough)
            self._be_thorough = False
        else:
            self._reserved.clear()

    def _end_pass(self, walk: _Pass) -> None:
        self._pass = None
        self._reserved = {it.job.id: self._reserved[it.job.id] for it in walk.reservations}

    def _walk(self, walk: _Pass, until: Turn | None) -> bool:
        """False if the turn ended first."""
        while self._state.index.open and walk.open:
            row = self.queue.next_row(walk.after, walk.open)
            if row is None or (until and row.turn > until):
                break
            if self._steps <= 0:
                return False
            if row.only_below_share and not self.queue.is_below_share(row.user):
                walk.after = row.turn
            else:
                self._serve(walk, row)
        return True

    def _serve(self, walk: _Pass, row: Row) -> None:
        """Try the row's jobs in order, for as long as it is the row's turn."""
        queue, has_lost_turn = self.queue, False
        untried = filter(row.open.__contains__, filter(walk.open.__contains__, row.by_rank))
        heads = [row.head_of(it) for it in islice(untried, 1)]  # with those to be tried again
        self._steps -= 1 + len(row.cells) // 32
        waiting: list[tuple[Column, int]] = []
        tries: dict[Column, int] = {}  # in vain, for each cell whose first entry was popped
        latest = heads[0] if heads else None
        while heads and self._steps > 0:
            _, _, column = head = heapq.heappop(heads)
            if head is latest and (following := next(untried, None)):
                heapq.heappush(heads, latest := row.head_of(following))
            if column not in walk.open or column not in row.open:
                continue
            outcome = self._try(walk, row, column)
            if outcome is not _Outcome.STARTED or not queue.first_in(row, column):
                rank = queue.pop(row, column)
                tries[column] = tries.get(column, 0) + (outcome is _Outcome.WAITS)
                if outcome is _Outcome.WAITS:
                    waiting.append((column, rank))
            if row.cells[column] and tries.get(column, 0) < walk.tries_in_cell:
                heapq.heappush(heads, row.head_of(column))
            if outcome is _Outcome.STARTED:
                queue.follow_usage()
                if row.is_overdue or not self._is_still_next(walk, row):
                    has_lost_turn = True
                    break
        for column, rank in waiting:
            queue.push(row, column, rank)
        queue.tidy(row, tries)
        if has_lost_turn and row.is_overdue:
            self._steps = queue.promote_next(row, max(0, self._steps))
        elif not has_lost_turn and not heads:
            walk.after = row.turn

    def _is_still_next(self, walk: _Pass, row: Row) -> bool:
        state = self._state
        return bool(state.index.open) and self.queue.next_row(walk.after, walk.open) is row

    def _try(self, walk: _Pass, row: Row, column: Column) -> _Outcome:
        state, queue = self._state, self.queue
        if job := queue.first_in(row, column):
            if (job.job_class, column) in walk.failed or (job.job_class, row) in walk.failed:
                return _Outcome.WAITS
            work = state.work
            if not self._prepare_start(job):
                job.queued = False
            if state.work > work:  # during a bulk deletion, that deletes each job that is tried
                job = queue.first_in(row, column) if job.queued else None
            self._steps -= (state.work - work) * _STEPS_PER_TURN // SLICE
        self._steps -= 1
        if not job:
            return _Outcome.LEFT
        self._steps -= _STEPS_PER_TRY
        if placement := self._fit(walk, job):
            self._steps -= _STEPS_PER_START * len(placement.slots) + job.kib
            self._start_run(state, job, placement)
            walk.has_started = True
            # What was kept counted on the runs of the time, and may be less with this one.
            state.may_place |= bool(walk.available.holds)
            return _Outcome.STARTED
        known = job.job_class.verdicts.get(True, (None, False))[0]
        if not can_run(state, job, only_up=True):
            if job.job_class.verdicts[True][0] != known:
                self._steps -= len(state.hosts) // 4
            queue.set_aside[job.id] = job
            return _Outcome.LEFT
        if not (state.limits.rights(job).quotas and self._waits_for_quota(walk, row, column, job)):
            self._pass_over(walk, column, job)
        return _Outcome.WAITS

    def _waits_for_quota(self, walk: _Pass, row: Row, column: Column, job: Job) -> bool:
        choices = choices_of(self._state, job)
        stops = [
            first_stop(it, self._allowances(walk, job, it, in_use_only=True)) for it in choices
        ]
        if None in stops and not self._fit_without_quotas(walk.available, choices):
            return False
        walk.failed.add((job.job_class, row))
        if row.is_overdue:
            walk.kept_quotas |= {(row.user, it.quota, it.resource) for it in stops if it}
        elif None not in stops:
            # Until the owner's use changes. The thorough pass looks for smaller jobs of this shape.
            if all(it and it.left <= 0 for it in stops) and self._has_same_choices(column, choices):
                row.open -= column.family
            elif not walk.is_thorough:
                row.open.discard(column)
        return True

    def _has_same_choices(self, column: Column, choices: list[PlacementChoice]) -> bool:
        """Whether no queue's maximum sets some jobs of the family apart."""
        return not any(it.max_resources for it in self._state.settings.queues.values()) or all(
            name in column.denied or any(it.queue == name for it in choices)
            for name in self._state.settings.queues
        )

    def _pass_over(self, walk: _Pass, column: Column, job: Job) -> None:
        walk.failed.add((job.job_class, column))
        kind = column.shape.kind
        is_first = kind not in walk.kinds and len(walk.kinds) < 4 * _RESERVATIONS
        # A job that needs one slot and nothing else gets the next that frees, with no help.
        if is_first and not all(map(_is_trivial, job.job_class.choices)):
            walk.kinds.add(kind)
            walk.passed_over.append(job)
        if self._fit_without_quotas(walk.available, column.least_choices):
            walk.tries -= 1
            if walk.tries < 0:
                walk.open.discard(column)
        else:
            size = column.shape.size
            walk.open -= {it for it in column.family if it.shape.size & size == size}

    def _has_room_for(self, column: Column) -> bool:
        return column.rows > 0 and self._fit_without_quotas(
            FreeResources(self._state), column.least_choices
        )

    def _fit_without_quotas(self, available: FreeResources, choices: list[PlacementChoice]) -> bool:
        available.steps, available.smallest = _STEPS_PER_TRY, True
        fits = bool(fit(choices, available))
        available.smallest = False
        self._steps -= available.steps
        return fits

    def _fit(self, walk: _Pass, job: Job) -> Placement | None:
        choices, available = choices_of(self._state, job), walk.available
        has_quotas = self._state.limits.rights(job).quotas
        quotas = partial(self._allowances, walk, job) if has_quotas else None
        available.steps = 0
        placement = fit(choices, available, quotas)
        # Reserving is dear, so it is put off until somebody could take the room.
        if placement and walk.passed_over:
            self._reserve(walk)
            placement = fit(choices, available, quotas)
        self._steps -= available.steps
        return placement

    def _allowances(
        self, walk: _Pass, job: Job, choice: PlacementChoice, in_use_only: bool = False
    ) -> list[Allowance]:
        found, user = allowances(self._state, job, choice), job.owner.name
        for allowance in found if walk.kept_quotas or walk.quota_holds else ():
            quota, left = allowance.quota, allowance.left
            for name in left:
                if (user, quota, name) in walk.kept_quotas:
                    left[name] = 0
            for reservation, hold in () if in_use_only else walk.quota_holds:
                is_own = (
                    reservation.job.owner.name == user and reservation.choice.queue in quota.queues
                )
                if is_own and walk.available.clashes(choice, hold):
                    for name in left:
                        left[name] -= hold.amounts.get(name, 0)
        return found

    def _reservation_for(self, walk: _Pass, job: Job) -> Reservation | None:
        state, now = self._state, self._state.now.monotonic
        earlier = [it.job.id for it in walk.reservations]
        cluster = (
            state.cluster.last_run,
            len(state.runs),
            state.availability,
            earlier,
            job.job_class,
        )
        old = self._reserved.get(job.id)
        if old and now <= old.expiry and (old.cluster == cluster or self._passes <= old.last_pass):
            return old.reservation
        new = reserve(state, job, self._sample, walk.reservations, old.reservation if old else None)
        if new:
            self._steps -= new.steps
            last_pass = self._passes + new.steps // _STEPS_PER_REUSE
            self._reserved[job.id] = _Reserved(new, cluster, last_pass, now + 1)
        return new

    def _reserve(self, walk: _Pass) -> None:
        state = self._state
        for job in walk.passed_over:
            if len(walk.reservations) == _RESERVATIONS or job.id not in state.jobs:
                continue
            if not (reservation := self._reservation_for(walk, job)):
                continue
            walk.reservations.append(reservation)
            for host, hold in reservation.holds(state):
                walk.available.holds.setdefault(host, []).append(hold)
            if state.limits.rights(job).quotas:
                walk.quota_holds.append((reservation, reservation.quota_hold(state)))
        walk.passed_over.clear()


def _is_trivial(choice: PlacementChoice) -> bool:
    more = choice.per_host or choice.pooled_per_job or choice.pooled_per_slot or choice.exclusive
    return choice.least == choice.unit == 1 and len(choice.per_slot) == 2 and not more
