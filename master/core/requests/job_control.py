"""What each action of qdel, qhold, qrls and qmod does to one job."""

from collections.abc import Callable
from typing import NamedTuple

from ....common.jobs.stopping import NEVER, SIGKILL, SIGTERM, decide_stop
from ....common.protocol.execd_shepherd import Stop
from ....common.protocol.master_execd import Phase
from ....common.protocol.tasks import NO_WARNING, Reason, Watch
from ....common.protocol.user_master import Action, Control, Effect, EventKind, Outcome
from ...model.config import QueueSettings
from ...model.dependencies.holds import MANAGER, USER, change_holds, held_by_managers
from ...model.outbox import OccasionKind
from ...model.records import Cause, Job, Operation, Run
from ...model.state import State
from ...model.tasksets import TaskSet
from ..orders import send_kills, send_want
from ..runs import drop_allocation, end_run, note

_DEFAULT_GRACE = 5.0


class Target(NamedTuple):
    job: Job
    tasks: TaskSet
    runs: list[Run]  # of those tasks
    whole: bool  # the request named no tasks


def act(state: State, operation: Operation, target: Target) -> list[Outcome]:
    return ACTIONS[operation.control.action](state, operation, target)


def _overrules(operation: Operation, job: Job) -> bool:
    """Whether it is a manager's word on somebody else's job, which the owner cannot undo."""
    return operation.user.uid != job.owner.uid and not operation.for_owners


def _outcome(effect: str, target: Target, tasks: TaskSet) -> Outcome:
    job = target.job
    if job.rules.array is None or (target.whole and tasks == target.tasks):
        return Outcome(effect=effect, job=str(job.id))
    return Outcome(effect=effect, job=str(job.id), tasks=job.ranges(tasks))


def _run_outcomes(job: Job, by_effect: dict[str, list[Run]]) -> list[Outcome]:
    return [
        Outcome(
            effect=effect,
            job=str(job.id),
            tasks=job.ranges(tasks_of(job, runs)),
            runs=[run.id for run in runs],
        )
        for effect, runs in by_effect.items()
    ]


def tasks_of(job: Job, runs: list[Run]) -> TaskSet:
    return TaskSet.of(job.only(run.id.array_index).edges[0] for run in runs)


def _delete(state: State, operation: Operation, target: Target) -> list[Outcome]:
    control, by = operation.control, operation.user.name
    job, outcomes = target.job, []
    if waiting := job.waiting & target.tasks:
        outcomes.append(_outcome(Effect.DONE, target, waiting))
        if not control.dry_run:
            state.announce(EventKind.ENDED, job, waiting, None)
            state.note_occasion(OccasionKind.DELETED, job, deleted=waiting)
            state.finish_tasks(job, waiting)
    if not target.runs:
        return outcomes
    by_effect: dict[str, list[Run]] = {}
    for run in target.runs:
        effect = Effect.ALREADY if run.deleted else Effect.REGISTERED
        by_effect.setdefault(Effect.DONE if control.force else effect, []).append(run)
        if not control.dry_run:
            _delete_run(state, control, by, run)
    return outcomes + _run_outcomes(job, by_effect)


def _asked_for(control: Control) -> tuple[int, float]:
    if control.force or control.signal == SIGKILL or (control.grace == 0 and not control.signal):
        return NO_WARNING, 0.0
    if control.signal is None and control.grace is None:
        return SIGKILL, 0.0
    return control.signal or SIGTERM, _DEFAULT_GRACE if control.grace is None else control.grace


def _delete_run(state: State, control: Control, by: str, run: Run) -> None:
    queue = state.settings.queues.get(run.queue) or QueueSettings()
    watch = Watch(notify=state.jobs[run.id.job].rules.notify, notify_delay=queue.notify_delay)

    def delay(signal: int, grace: float) -> float:
        return decide_stop(Stop(reason=Reason.DELETED, signal=signal, grace=grace), watch, 0)[1]

    # The hosts keep the deadline. One that has heard nothing yet must get the hardest order.
    asked = _asked_for(control)
    if asked[0] == NO_WARNING or delay(*asked) < (
        delay(run.signal, run.grace) if run.deleted else NEVER
    ):
        run.signal, run.grace = asked
    if not run.deleted:
        state.log("deleting", job=run.id.job, run=run.id, host=run.head, by=by)
    run.deleted = True
    state.out.runs[run.id] = run
    if run.cause is None:
        end_run(state, run, Cause(reason=Reason.DELETED, detail=f"deleted by {by}"))
    else:
        send_kills(state, run, run.cause)
    if control.force:
        for name in list(run.shares):
            drop_allocation(state, run, state.hosts[name])


def _hold_or_release(state: State, operation: Operation, target: Target) -> list[Outcome]:
    job, control = target.job, operation.control
    kinds, hold = control.holds or USER, control.action == Action.HOLD
    if hold and _overrules(operation, job):
        kinds = kinds.replace(USER, MANAGER)
    elif not hold and operation.manager and job.holds:
        kinds = kinds.replace(USER, USER + MANAGER)
    if not control.dry_run and change_holds(job, kinds, target.tasks, hold):
        state.job_changed(job)
    if hold or not job.holds or operation.manager:
        return [_outcome(Effect.DONE, target, target.tasks)]
    kept = held_by_managers(job) & target.tasks
    why = "a manager has held it, and only a manager can release it"
    outcomes = [_outcome(Effect.DENIED, target, kept).replace(why=why)] if kept else []
    if freed := target.tasks - kept:
        outcomes.append(_outcome(Effect.DONE, target, freed))
    return outcomes


def _suspend_or_resume(state: State, operation: Operation, target: Target) -> list[Outcome]:
    control, by = operation.control, operation.user.name
    suspended = control.action == Action.SUSPEND
    by_effect: dict[str, list[Run]] = {}
    for run in target.runs:
        effect = Effect.ALREADY if run.suspended == suspended else Effect.DONE
        effect = Effect.NOT_APPLICABLE if run.cause else effect
        if effect == Effect.DONE and run.suspended_by_manager and not operation.manager:
            effect = Effect.DENIED
        clock_runs = suspended and not operation.manager and _has_maximum_time(state, run)
        # A host does not start a suspended run, which would keep its slots with no clock at all.
        if effect == Effect.DONE and clock_runs and run.shares[run.head].phase != Phase.RUNNING:
            effect = Effect.DENIED
        by_effect.setdefault(effect, []).append(run)
        if (
            effect == Effect.ALREADY
            and run.clock_runs
            and operation.manager
            and not control.dry_run
        ):
            run.clock_runs = False
            send_want(state, run)
        if effect in (Effect.DONE, Effect.ALREADY) and not control.dry_run:
            binding = suspended and (run.suspended_by_manager or _overrules(operation, target.job))
            if binding != run.suspended_by_manager:
                run.suspended_by_manager = binding
                state.out.runs[run.id] = run
        if effect == Effect.DONE and not control.dry_run:
            run.suspended, run.clock_runs = suspended, clock_runs
            for allocation in run.shares.values():
                allocation.idle = allocation.silent = allocation.gpus_idle = False
            event = "suspended" if suspended else "resumed"
            note(state, run, f"{event} by {by}")
            state.log(event, job=run.id.job, run=run.id, host=run.head, by=by)
            send_want(state, run)
            if suspended:
                state.note_occasion(OccasionKind.SUSPENDED, target.job, run)
    why = "a manager has suspended it, and only a manager can resume it"
    why = "it is still starting; suspend it once it runs" if suspended else why
    outcomes = [
        it.replace(why=why) if it.effect == Effect.DENIED else it
        for it in _run_outcomes(target.job, by_effect)
    ]
    if waiting := target.job.waiting & target.tasks:
        outcomes.append(_outcome(Effect.NOT_APPLICABLE, target, waiting))
    return outcomes


def _has_maximum_time(state: State, run: Run) -> bool:
    queue = state.settings.queues.get(run.queue)
    if not (queue and queue.max_resources):
        return False
    return not {"h_rt", "s_rt"}.isdisjoint(state.settings.values(queue.max_resources).amounts)


def _clear_error(state: State, operation: Operation, target: Target) -> list[Outcome]:
    job = target.job
    if not (failed := job.failed & target.tasks):
        return [_outcome(Effect.ALREADY, target, target.tasks)]
    if not operation.control.dry_run:
        job.failed -= failed
        state.job_changed(job)
    return [_outcome(Effect.DONE, target, failed)]


def _reschedule(state: State, operation: Operation, target: Target) -> list[Outcome]:
    job, control, by = target.job, operation.control, operation.user.name
    outcomes = []
    for run in target.runs:
        why = _why_not_again(state, operation, job, run)
        effect = Effect.ALREADY if run.cause else Effect.DENIED if why else Effect.REGISTERED
        (outcome,) = _run_outcomes(job, {effect: [run]})
        if effect != Effect.REGISTERED:
            outcomes.append(outcome.replace(why=why))
            continue
        outcomes.append(outcome.replace(host=run.head))
        if not control.dry_run:
            run.requeued = True
            end_run(state, run, Cause(reason=Reason.DELETED, detail=f"rescheduled by {by}"))
    if waiting := job.waiting & target.tasks:
        outcomes.append(_outcome(Effect.NOT_APPLICABLE, target, waiting))
    return outcomes


def _why_not_again(state: State, operation: Operation, job: Job, run: Run) -> str:
    queue = state.settings.queues.get(run.queue) or QueueSettings()
    rerunnable = queue.rerun if job.rules.rerunnable is None else job.rules.rerunnable
    if job.rules.interactive:
        return "is interactive, and cannot be run again"
    if run.suspended_by_manager and not operation.manager:
        return "was suspended by a manager, and only a manager can reschedule it"
    if not (rerunnable or operation.control.force):
        return "is not rerunnable; -f reschedules it all the same"
    return ""


ACTIONS: dict[str, Callable[[State, Operation, Target], list[Outcome]]] = {
    Action.DELETE: _delete,
    Action.HOLD: _hold_or_release,
    Action.RELEASE: _hold_or_release,
    Action.SUSPEND: _suspend_or_resume,
    Action.RESUME: _suspend_or_resume,
    Action.CLEAR_ERROR: _clear_error,
    Action.RESCHEDULE: _reschedule,
}
