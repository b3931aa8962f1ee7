"""Controls over any number of jobs: durable, in slices, and for each job in the order asked."""

import functools
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile

from ....common.ids import RunId
from ....common.protocol.jobs import TaskRange, User
from ....common.protocol.tasks import LONGEST_GRACE
from ....common.protocol.user_master import Action, Control, Controlled, Effect, Outcome, Problem
from ...model.matching.patterns import (
    JobNames,
    check_name_patterns,
    check_patterns,
    job_id,
    matches_any,
)
from ...model.records import Job, Operation, OperationStep, RefusedError, refuse_bad
from ...model.state import State
from ...model.tasksets import NO_TASKS, TaskSet
from ...model.work import SLICE, Turns
from .job_control import ACTIONS, Target, act, tasks_of

_JOBS_PER_SLICE = 1000
_STEPS_PER_JOB = SLICE // _JOBS_PER_SLICE
_RUNS_PER_SLICE = 1000
_LOOKED_AT_PER_SLICE = 10_000
_RANGES = 20_000  # in one answer
_MAX_EDGES = 100_000  # of one array; each gap makes two
_OUTCOMES = 1000  # beyond one for each selector
_MAX_SELECTORS = 5000
_MAX_STEPPED_TASKS = 20_000  # each may leave a gap in its array, and gaps cost memory and time
_MAX_PATTERNS = 100
_OPERATIONS_PER_USER = 200
_LAST_SIGNAL = 64
_ON_RUNS = (Action.DELETE, Action.SUSPEND, Action.RESUME, Action.RESCHEDULE)


class _Progress:
    """How far an Operation has come."""

    def __init__(
        self, state: State, operation: Operation, steps: list[OperationStep] | None = None
    ) -> None:
        """`steps` is None for one that is not stored yet."""
        self.operation = operation
        self.key = operation.user.uid, operation.control.id
        self.by_id: dict[int, list[int]] = {}
        self.by_name: dict[str, list[int]] = {}
        for index, selector in enumerate(operation.control.selectors):
            if (id := job_id(selector.job)) is None:
                self.by_name.setdefault(selector.job, []).append(index)
            else:
                self.by_id.setdefault(id, []).append(index)
        self.names_owner = functools.cache(functools.partial(matches_any, operation.control.users))
        self.names_host = functools.cache(
            functools.partial(state.settings.names_host, operation.control.hosts)
        )
        self.names = JobNames(self.by_name)
        self.only_ids = bool(self.by_id) and not self.by_name
        self.cursor, self.omitted = (steps[-1].cursor, steps[-1].omitted) if steps else (0, 0)
        # Dictionaries for their order: what is new since the last step is at the end.
        self.early = {id: None for step in steps or () for id in step.early}
        self.matched = {index: None for step in steps or () for index in step.matched}
        self.outcomes = [outcome for step in steps or () for outcome in step.outcomes]
        self.ranges = sum(len(outcome.tasks) for outcome in self.outcomes)
        self._stored = None if steps is None else self._extent()
        self._candidates: list[int] | None = None
        self.slices_runs = operation.control.action in _ON_RUNS and not operation.control.dry_run
        self.runs_done: dict[int, set[RunId]] = {}  # of each job that is partly done
        for runs in (outcome.runs for outcome in self.outcomes if outcome.runs):
            if (job := runs[0].job) > self.cursor and job not in self.early:
                self.runs_done.setdefault(job, set()).update(runs)

    def next_jobs(self, state: State) -> list[int]:
        if self._candidates is None:
            self._candidates = sorted(self.by_id if self.only_ids else state.jobs)
        start = bisect_right(self._candidates, self.cursor)
        stop = bisect_right(self._candidates, self.operation.last_job)
        return self._candidates[start : min(stop, start + _LOOKED_AT_PER_SLICE)]

    def may_act_on(self, job: Job) -> bool:
        return self.operation.manager or self.operation.user.uid == job.owner.uid

    def has_yet_to_reach(self, job: Job) -> bool:
        is_ahead = self.cursor < job.id <= self.operation.last_job
        return is_ahead and job.id not in self.early and self.may_act_on(job)

    def next_slice(self, target: Target, done: set[RunId]) -> Target:
        operation = self.operation
        runs = [run for run in target.runs if run.id not in done]
        if operation.last_run is not None:
            runs = [run for run in runs if run.id.number <= operation.last_run]
        if done and operation.control.action != Action.DELETE:
            target = target._replace(tasks=NO_TASKS)  # the first slice told of those that wait
        if self.slices_runs and len(runs) > _RUNS_PER_SLICE:
            runs = runs[:_RUNS_PER_SLICE]
            self.runs_done[target.job.id] = done.union(run.id for run in runs)
        return target._replace(runs=runs)

    def unstored(self) -> Iterator[Operation | OperationStep]:
        if self._stored is None:
            yield self.operation
        before, self._stored = self._stored or (0, 0, 0, 0), self._extent()
        if before != self._stored:
            _, early, matched, outcomes = before
            yield OperationStep(
                cursor=self.cursor,
                omitted=self.omitted,
                early=list(islice(reversed(self.early), len(self.early) - early)),
                matched=list(islice(reversed(self.matched), len(self.matched) - matched)),
                outcomes=self.outcomes[outcomes:],
            )

    def _extent(self) -> tuple[int, int, int, int]:
        return self.cursor, len(self.early), len(self.matched), len(self.outcomes)


class Operations:
    def __init__(
        self, state: State, saved: Iterable[tuple[Operation, list[OperationStep]]]
    ) -> None:
        self._state = state
        self._queue: dict[tuple[int, str], _Progress] = {}  # in the order asked
        self._turns: Turns[str, _Progress] = Turns()
        self._moved: dict[_Progress, None] = {}  # since they were last stored
        self._kept_from_starting: dict[int, None] = {}  # jobs, until an operation ends
        for operation, steps in saved:
            self._add(_Progress(state, operation, steps))

    def __len__(self) -> int:
        return len(self._queue)

    def is_running(self, user: User, id: str) -> bool:
        return (user.uid, id) in self._queue

    def begin(self, user: User, host: str, control: Control, for_owners: bool = False) -> None:
        """The answer is among the instructions of this turn or a later one."""
        state = self._state
        _check(control)
        refuse_bad(state.settings.check_host_patterns, control.hosts)
        manager, last_job = state.is_manager(user), state.cluster.last_job
        if set(control.holds) - {"u"} and not manager:
            text = f"{user.name} must be a manager to change operator or system holds; use -h u"
            raise RefusedError(Problem.DENIED, text)
        operation = Operation(
            user=user, host=host, manager=manager, control=control, last_job=last_job
        )
        if control.action != Action.DELETE:
            operation = operation.replace(last_run=state.cluster.last_run)
        progress = _Progress(state, operation.replace(for_owners=True) if for_owners else operation)
        state.work += 4 * len(control.selectors) + progress.names.cost
        # A few named jobs do not wait behind bulk work, if that can be applied to them first.
        until = state.work + 2 * SLICE
        if self._is_small(progress) and all(
            self._clear_way(progress, id, until) for id in progress.by_id
        ):
            for id in progress.by_id:
                self._apply(progress, id)
            self._answer(progress)
        elif self._turns.count(user.uid) >= _OPERATIONS_PER_USER and not manager:
            text = f"{_OPERATIONS_PER_USER} of your bulk operations wait; try again soon"
            raise RefusedError(Problem.OVER_LIMIT, text)
        else:
            self._add(progress)

    def prepare_start(self, job: Job) -> bool:
        """Applies the operations that have yet to reach it, and returns whether it may start now.

        If not, it is enqueued again later.
        """
        if not self._queue:
            return True
        left = self._catch_up(job, None, self._state.work + SLICE)
        # An operation's first slice deals with the tasks that wait.
        if all(job.id in progress.runs_done for progress in left):
            return True
        self._kept_from_starting[job.id] = None
        return False

    def advance(self) -> None:
        """Do one slice of the next user's oldest operation."""
        state, progress = self._state, self._turns.next()
        is_oldest = progress is next(iter(self._queue.values()))
        ids, until = progress.next_jobs(state), state.work + SLICE
        self._moved[progress] = None
        for id in ids:
            if state.work >= until:
                return
            if id not in progress.early:
                if not (is_oldest or self._clear_way(progress, id, until)):
                    return
                self._apply(progress, id)
                if id in progress.runs_done:
                    return
            progress.cursor = id
        if len(ids) < _LOOKED_AT_PER_SLICE:
            del self._queue[progress.key], self._moved[progress]
            self._turns.remove(*progress.key)
            self._answer(progress)
            for job in filter(None, map(state.jobs.get, self._kept_from_starting)):
                state.enqueue(job)
            self._kept_from_starting.clear()

    def store_progress(self) -> None:
        for progress in self._moved:
            self._state.out.operations += [(*progress.key, it) for it in progress.unstored()]
        self._moved.clear()

    def _add(self, progress: _Progress) -> None:
        self._queue[progress.key] = progress
        self._turns.add(*progress.key, progress)
        self._moved[progress] = None

    def _is_small(self, progress: _Progress) -> bool:
        if not progress.only_ids or len(progress.by_id) > _JOBS_PER_SLICE:
            return False
        jobs = [job for id in progress.by_id if (job := self._state.jobs.get(id))]
        if progress.slices_runs and any(len(job.runs or ()) > _RUNS_PER_SLICE for job in jobs):
            return False
        each = len(self._queue) * _STEPS_PER_JOB
        return len(jobs) <= 1 or sum(_weight(job) + each for job in jobs) <= 2 * SLICE

    def _answer(self, progress: _Progress) -> None:
        user, control = progress.operation.user, progress.operation.control
        missing = [
            Outcome(effect=Effect.NOT_FOUND, job=it.job, tasks=[it.tasks] if it.tasks else [])
            for index, it in enumerate(control.selectors)
            if index not in progress.matched
        ]
        answer = Controlled(
            user=user.name,
            host=progress.operation.host,
            outcomes=progress.outcomes + missing,
            omitted=progress.omitted,
        )
        self._state.out.answers.append((user, control.id, answer))
        done = [it.job for it in progress.outcomes if it.effect in (Effect.DONE, Effect.REGISTERED)]
        if done and not control.dry_run:
            jobs = list(dict.fromkeys(done))
            first, count = ",".join(jobs[:8]), len(jobs) + progress.omitted
            self._state.log(control.action, job=first, jobs=count, by=user.name)

    def _clear_way(self, progress: _Progress, id: int, until: int) -> bool:
        """Whether the earlier operations are done with the job, after some work to that end."""
        job = self._state.jobs.get(id)
        return not (job and progress.may_act_on(job) and self._catch_up(job, progress, until))

    def _catch_up(self, job: Job, before: _Progress | None, until: int) -> list[_Progress]:
        """Applies operations to one job out of turn, until one pauses or the work reaches `until`.

        Returns those that are not done with it.
        """
        state = self._state
        state.work += len(self._queue) // 4
        earlier = takewhile(lambda it: it is not before, self._queue.values())
        due = [it for it in earlier if it.has_yet_to_reach(job)]
        for index, progress in enumerate(due):
            # Noting every job that is not its business would take too much room. But the one at
            # which we stop must be noted, or the next call might get no further.
            if self._apply(progress, job.id) or state.work >= until:
                self._moved[progress] = None
                if job.id in progress.runs_done:
                    return due[index:]
                progress.early[job.id] = None
            if state.work >= until:
                return due[index + 1 :]
        return []

    def _apply(self, progress: _Progress, id: int) -> bool:
        """Whether the job was the operation's business. A pause leaves it in `runs_done`."""
        state, operation = self._state, progress.operation
        done = progress.runs_done.pop(id, set())
        if (job := state.jobs.get(id)) is None:
            return False
        if not (target := _target(state, progress, job)):
            state.work += 2
            return False
        state.work += _weight(job)
        if not progress.may_act_on(job):
            outcomes = [Outcome(effect=Effect.DENIED, job=str(id))]
        elif not target.whole and not operation.manager and _has_too_many_gaps(target):
            why = "its array has too many gaps already; name the whole job, or running tasks"
            outcomes = [Outcome(effect=Effect.DENIED, job=str(id), why=why)]
        else:
            if target.runs or done:
                target = progress.next_slice(target, done)
            outcomes = act(state, operation, target)
        room = _OUTCOMES + len(operation.control.selectors) - len(progress.outcomes)
        for outcome in outcomes:
            failure = outcome.effect not in (Effect.DONE, Effect.ALREADY)
            fits = progress.ranges + len(outcome.tasks) <= _RANGES + len(progress.outcomes)
            if (room > 0 and fits) or outcome.runs or (failure and room > -_OUTCOMES):
                progress.outcomes.append(
                    outcome if fits else outcome.replace(tasks=outcome.tasks[:1])
                )
                progress.ranges += len(progress.outcomes[-1].tasks)
            elif not failure:
                progress.omitted += 1
        return True


def _weight(job: Job) -> int:
    """The most steps that acting on it takes."""
    steps = _STEPS_PER_JOB * (1 + len(job.runs or ())) + job.kib // 2 + len(job.rules.after_jobs)
    return steps + 2 * job.edge_count if job.rules.array else steps


def _has_too_many_gaps(target: Target) -> bool:
    job, tasks = target.job, target.tasks
    return job.edge_count + len(tasks.edges) > _MAX_EDGES and job.waiting.meets(tasks)


def kill_unstored(state: State, user: User, host: str, control: Control) -> int:
    """The part of a deletion that needs no database: ends the runs, and returns how many."""
    _check(control)
    manager, last_job = state.is_manager(user), state.cluster.last_job
    control = control.replace(force=False)
    progress = _Progress(
        state, Operation(user=user, host=host, manager=manager, control=control, last_job=last_job)
    )
    killed = 0
    for id in dict.fromkeys(run.job for run in state.runs):
        target = _target(state, progress, state.jobs[id])
        if target and state.may_control(user, target.job.owner) and not control.dry_run:
            act(state, progress.operation, target._replace(tasks=NO_TASKS))
            killed += len(target.runs)
    return killed


def _target(state: State, progress: _Progress, job: Job) -> Target | None:
    control, own = progress.operation.control, job.owner.uid == progress.operation.user.uid
    if control.users and not progress.names_owner(job.owner.name):
        return None
    # A name or a session means the caller's own, so that a manager's `qdel test` is not a purge.
    in_scope = own or bool(control.users)
    if control.session and not (in_scope and job.session == control.session):
        return None
    tasks, whole = job.unfinished, True
    if control.selectors:
        parts, whole = [], False
        words = progress.names.words_for(job.name) if in_scope else ()
        state.work += progress.names.cost_for(job.name) if in_scope else 0
        named = sorted(index for word in words for index in progress.by_name.get(word, ()))
        for index in progress.by_id.get(job.id, []) + named:
            if wanted := control.selectors[index].tasks:
                parts.append(job.positions(wanted))
                state.work += 2 + len(parts[-1].edges)
            if job.unfinished.meets(parts[-1]) if wanted else job.unfinished:
                progress.matched[index] = None
                whole |= not wanted
        if not whole:
            if not parts:
                return None
            tasks = job.unfinished & TaskSet.union(parts)
    runs = list(job.runs.values()) if job.runs else []
    state.work += len(runs)
    if not whole:
        runs = [run for run in runs if job.only(run.id.array_index).edges[0] in tasks]
    if control.hosts:
        runs = [run for run in runs if any(map(progress.names_host, run.shares))]
        tasks, whole = tasks_of(job, runs), False
    return Target(job, tasks, runs, whole) if tasks or runs else None


def _has_gaps(tasks: TaskRange) -> bool:
    return tasks.step > 1 and tasks.last > tasks.first


def _check(control: Control) -> None:
    def refuse_unless(condition: object, text: str, problem: str = Problem.INVALID) -> None:
        if not condition:
            raise RefusedError(problem, text)

    refuse_unless(control.action in ACTIONS, f"the action must be one of {', '.join(ACTIONS)}")
    refuse_unless(
        control.selectors or control.users or control.hosts or control.session,
        "name the jobs: by id, name, user, host or session",
    )
    refuse_unless(
        len(control.holds) <= 3 and set(control.holds) <= set("uos"),
        "the kinds of hold are u, o and s",
    )
    refuse_unless(
        control.signal is None or 0 < control.signal <= _LAST_SIGNAL,
        f"a signal is a number from 1 to {_LAST_SIGNAL}",
    )
    refuse_unless(
        control.grace is None or 0 <= control.grace <= LONGEST_GRACE,
        f"the grace must be from 0 to {LONGEST_GRACE} seconds",
    )
    stepped = sum(1 for it in control.selectors if it.tasks and _has_gaps(it.tasks))
    names = [it.job for it in control.selectors if job_id(it.job) is None]
    refuse_unless(
        len(control.selectors) <= _MAX_SELECTORS
        and max(stepped, len(names), len(control.users), len(control.hosts)) <= _MAX_PATTERNS
        and all(len(it) <= 1024 for it in [*names, *control.users, *control.hosts, control.id]),
        f"one request takes {_MAX_SELECTORS} ids, and {_MAX_PATTERNS} stepped ranges, names, "
        "users or hosts of up to 1024 characters; split it",
        Problem.OVER_LIMIT,
    )
    refuse_bad(check_name_patterns, names)
    refuse_bad(check_patterns, control.users)
    refuse_bad(check_patterns, control.hosts)
    refuse_unless(
        all(it.tasks is None or it.tasks.step > 0 for it in control.selectors),
        "the step of a task range must be above zero",
    )
    gapped = [it.tasks for it in control.selectors if it.tasks and _has_gaps(it.tasks)]
    refuse_unless(
        sum((tasks.last - tasks.first) // tasks.step + 1 for tasks in gapped) <= _MAX_STEPPED_TASKS,
        f"the stepped ranges of one request may name {_MAX_STEPPED_TASKS} tasks; split it, or "
        "leave out the step",
        Problem.OVER_LIMIT,
    )
