"""What becomes of a task when its run is gone from every host."""

from typing import Any

from ...common.protocol.tasks import ERROR_STATE, RUN_AGAIN, LaunchStep, Reason, TaskResult, Usage
from ...common.protocol.user_master import AccountingRecord, EventKind, Moment, TaskError
from ..model.config import MasterSettings
from ..model.outbox import OccasionKind
from ..model.records import Cause, Job, Run
from ..model.state import State
from . import retries
from .autopsies import final_autopsy

ENDED_ON = "the job ended on"
_OWN_ENDINGS = (Reason.EXIT, Reason.SIGNAL)
_HOST_FAILURES = (Reason.HOST_LOST, Reason.LEASE_EXPIRED)


def will_be_rescheduled(run: Run) -> bool:
    if run.lease is None or run.deleted or run.unharmed or run.cause is None:
        return False
    return run.requeued or run.cause.reason in _HOST_FAILURES


def predates_restore(state: State, run: Run) -> bool:
    return state.cluster.restored_at > 0 and run.id.number <= state.cluster.restored_at


def conclude(state: State, run: Run) -> None:
    job = state.jobs[run.id.job]
    array_task = job.only(run.id.array_index)
    state.remove_run(job, run)
    # After a restore, a task can have two runs, and a job can lack the spec to start another.
    is_old = predates_restore(state, run)
    superseded = is_old and _has_later_run(job, run)
    can_start = not (is_old and job.rules.interactive)
    if run.unharmed and superseded:
        return
    if run.unharmed and not run.deleted and can_start and _send_back(state, job, run):
        return
    result = _with_verdict(run, _result_of(state, run))
    requeued = run.requeued and result.reason == Reason.DELETED and not run.deleted
    if requeued and run.unconfirmed:
        detail = f"{result.detail}, but a lost host may still run it, so it is not run again"
        requeued, result = False, result.replace(reason=Reason.HOST_LOST, detail=detail)
    elif requeued:
        result = result.replace(reason=Reason.RESCHEDULED)
    _account(state, job, run, result)
    if superseded:
        return
    exit_code = result.exit_code if result.reason == Reason.EXIT and not run.unconfirmed else None
    is_unfinished = array_task.edges[0] in job.unfinished
    may_stay = not run.deleted and not job.rules.interactive and is_unfinished
    rescheduled = will_be_rescheduled(run) and result.reason in _HOST_FAILURES
    rescheduled &= job.rules.rerunnable is not False  # `qalter -r n` cannot take a lease back
    in_error = exit_code == ERROR_STATE or _failed_to_launch(run, result)
    text = result.detail if exit_code is None or run.verdict else f"the job exited with {exit_code}"
    if may_stay and (rescheduled or exit_code == RUN_AGAIN or requeued):
        limit = "" if requeued else retries.pause_or_give_up(state, job, run, asked=not rescheduled)
        if not limit:
            job.restarted |= array_task
            state.note_occasion(OccasionKind.AGAIN, job, run, result)
            _wait_again(state, job, run)
            return
        in_error, text = True, f"{limit}; the last time, {text}"
    retries.forget(job, run)
    if may_stay and in_error and not job.session:  # a DRMAA session must be able to finish
        job.failed |= array_task
        state.out.errors.append(
            (job.id, TaskError(task=run.id.array_index, at=state.now.wall, text=text))
        )
        state.announce(EventKind.ERROR, job, array_task, result)
        state.note_occasion(OccasionKind.ERROR, job, run, result)
        _wait_again(state, job, run)
    else:
        state.announce(EventKind.ENDED, job, array_task, result)
        state.note_occasion(OccasionKind.ENDED, job, run, result)
        state.finish_tasks(job, array_task)


def _send_back(state: State, job: Job, run: Run) -> bool:
    """Queue a task that never began. If it is not to be tried again, make that a failed launch."""
    why = run.cause.detail if run.cause else ""
    if run.verdict != ERROR_STATE:
        if not (limit := retries.pause_or_give_up(state, job, run)):
            state.log("back in the queue", job=job.id, run=run.id, host=run.head, why=why)
            state.counters["runs_sent_back"] += 1
            _wait_again(state, job, run)
            return True
        host = (run.cause and run.cause.host) or run.head
        why = f"{limit}; the last time, on {host}: {why}"
    step = LaunchStep.HOOK if run.verdict else LaunchStep.HOST
    run.cause = Cause(reason=Reason.LAUNCH_FAILED, detail=why, host=run.head)
    run.result = TaskResult(reason=Reason.LAUNCH_FAILED, failed_step=step, detail=why)
    return False


def _with_verdict(run: Run, result: TaskResult) -> TaskResult:
    """An epilog's verdict counts as the job's own exit code."""
    if not run.verdict or run.unharmed or run.deleted or result.reason not in _OWN_ENDINGS:
        return result
    own = (
        f"exited with {result.exit_code}"
        if result.signal is None
        else f"got signal {result.signal}"
    )
    detail = f"the epilog exited with {run.verdict}, after the job {own}"
    return result.replace(reason=Reason.EXIT, exit_code=run.verdict, signal=None, detail=detail)


def _has_later_run(job: Job, run: Run) -> bool:
    return any(
        id.array_index == run.id.array_index and id.number > run.id.number for id in job.runs or ()
    )


def _failed_to_launch(run: Run, result: TaskResult) -> bool:
    """Clearing the error runs the task again, so it must be certain that it has not run."""
    on_head = run.cause is not None and run.cause.host == run.head
    return result.reason == Reason.LAUNCH_FAILED and (on_head or not run.started)


def _wait_again(state: State, job: Job, run: Run) -> None:
    array_task = job.only(run.id.array_index)
    if not job.unfinished & array_task:  # a later run, adopted after a restore, has finished it
        state.finish_tasks(job, array_task)
        return
    if predates_restore(state, run):
        job.held |= array_task  # the lost part of the database may have run it again already
    job.waiting |= array_task
    state.job_changed(job, array_task)


def _result_of(state: State, run: Run) -> TaskResult:
    """The master task's result, under the reason of the first cause, with every host's usage."""
    cause, result = run.cause, run.result
    assert cause is not None
    if run.unharmed and run.deleted:
        # But for the deletion it would have run again, so what sent it back is not its ending.
        cause, result = Cause(reason=Reason.DELETED), None
    elif result is None and _head_had_ended(run, cause) and run.deleted:
        cause = Cause(reason=Reason.DELETED)
    if result is None and _head_had_ended(run, cause):
        result = _untold_result(state, run)
    elif result is None:
        result = TaskResult(reason=cause.reason, detail=cause.detail)
        if cause.reason == Reason.DELETED:
            result = result.replace(signal=9)
    elif result.reason == cause.reason:
        result = (
            result.replace(detail=cause.detail) if cause.detail and not result.detail else result
        )
    elif _ended_by_itself(run, result):
        pass
    elif cause.reason == Reason.DELETED:
        result = result.replace(reason=cause.reason, detail=cause.detail, exit_code=None, signal=9)
    else:
        where = f"on {cause.host}: " if cause.host not in ("", run.head) and cause.detail else ""
        result = result.replace(reason=cause.reason, detail=where + cause.detail)
    return result.replace(usage=_usage_of(run, result), autopsy=final_autopsy(run, result.autopsy))


def _head_had_ended(run: Run, cause: Cause) -> bool:
    # A stalled master passes the head's word on, and may later hear only a slave host's echo of it.
    echoed = cause.reason == Reason.JOB_GONE and cause.detail.startswith(f"{ENDED_ON} {run.head}:")
    return echoed or cause.reason in _OWN_ENDINGS


def _untold_result(state: State, run: Run) -> TaskResult:
    if run.unconfirmed or run.shares[run.head].epoch != state.hosts[run.head].epoch:
        detail = f"the job had ended, but {run.head} was lost before it could say how"
        return TaskResult(reason=Reason.HOST_LOST, detail=detail)
    detail = f"the job had ended, but {run.head} has no record of how"
    return TaskResult(reason=Reason.SHEPHERD_LOST, detail=detail)


def _ended_by_itself(run: Run, result: TaskResult) -> bool:
    """Whether the head's own account beats the first cause that the master heard of."""
    cause = run.cause
    assert cause is not None
    if cause.reason in (*_OWN_ENDINGS, Reason.JOB_GONE):  # a slave host's job-gone is an effect
        return True
    if cause.host == run.head and cause.reason == Reason.HOST_LOST:
        # The host came back. A failure may only be the effect of killing the other allocations.
        return result.exit_code == 0 or (len(run.shares) == 1 and result.reason in _OWN_ENDINGS)
    # With other hosts, the master task may have exited because the kill reached them first.
    alone = len(run.shares) == 1 and not cause.host
    return alone and result.reason != Reason.JOB_GONE


def _usage_of(run: Run, result: TaskResult) -> Usage:
    head, *others = run.shares.values()
    usage = head.usage or result.usage
    for allocation in others:
        if allocation.usage:
            usage = usage.plus(allocation.usage)
    return usage


def _account(state: State, job: Job, run: Run, result: TaskResult) -> None:
    state.counters["runs_ended"] += 1
    status = {"exit_code": result.exit_code} if result.signal is None else {"signal": result.signal}
    state.log("ended", job=job.id, run=run.id, host=run.head, reason=result.reason, **status)
    hosts, last = {}, "gone from every host"
    for name, allocation in run.shares.items():
        hosts[name] = allocation.slots
        if run.id in state.hosts[name].record.dropped:
            last = "no longer listed"
    record = AccountingRecord(
        run=run.id,
        name=job.name,
        owner=job.owner,
        queue=run.queue,
        hosts=hosts,
        submitted_at=job.submitted_at,
        ended_at=state.now.wall,
        result=result,
        parallel_environment=run.parallel_environment,
        priority=job.priority,
        timeline=[*run.timeline, Moment(at=state.now.wall, text=last)],
        **_what_it_held(state.settings, run),
    )
    state.out.accounting.append(record)


def _what_it_held(settings: MasterSettings, run: Run) -> dict[str, Any]:
    """The fields that the job's spec cannot give later. Most runs need none."""
    fields: dict[str, Any] = {} if run.resources is None else {"resources": run.resources}
    slots = memory = gpus = granted = 0.0
    for it in run.shares.values():
        slots += it.amounts.get("slots", 0)
        memory += it.amounts.get("memory", 0)
        gpus += it.amounts.get("gpu", 0)
        granted += it.slots
    if memory or gpus or slots != granted:
        fields["amounts"] = {"slots": slots, "memory": memory, "gpu": gpus}
    if (queue := settings.queues.get(run.queue)) and (defaults := settings.defaults(queue)):
        fields["default_resources"] = defaults
    if memory and (names := list(filter(settings.is_memory, settings.resources))):
        fields["site_memory"] = {
            str(name): "slot" if settings.resources[name].per == "slot" else "host"
            for name in names
        }
    return fields
