"""A run's life, from its dispatch until every host has confirmed it gone."""

import math

from ...common.ids import RunId
from ...common.protocol.master_execd import Forget, Phase, RunStatus
from ...common.protocol.tasks import LaunchStep, Reason, TaskResult
from ...common.protocol.user_master import Moment
from ..model.history.fair_share import cost_on
from ..model.outbox import OccasionKind
from ..model.records import Cause, Host, Job, Run, Share
from ..model.state import State
from ..scheduling.placement import Placement
from .autopsies import take_autopsy
from .completion import conclude, predates_restore, will_be_rescheduled
from .orders import send_dispatches, send_kills, send_want

PROGRESS = {
    phase: step
    for step, phase in enumerate(
        ("", Phase.PREPARING, Phase.READY, Phase.RUNNING, Phase.ENDING, Phase.GONE)
    )
}
_HOSTS_OWN_KILLS = (Reason.TIME_LIMIT, Reason.LEASE_EXPIRED, Reason.HOST_LOST)
# After these the task is not queued again, whichever host the master hears from first.
_FINAL_ENDINGS = (
    *(Reason.EXIT, Reason.SIGNAL, Reason.DELETED, Reason.TIME_LIMIT),
    *(Reason.OUT_OF_MEMORY, Reason.HUNG, Reason.SHEPHERD_LOST),
)
_LONGEST_TIMELINE = 64
_HANGS = {
    "idle": "every task of the job was idle",
    "silent": "every task of the job was silent",
    "gpus_idle": "all the job's GPUs did no work",
}
_REST_AFTER_SENDING_BACK = 1.0
# Allows for clocks that run at different rates, and for the kill itself.
_LEASE_MARGIN_FACTOR = 1.05
_LEASE_MARGIN_SECONDS = 2.0


def start_run(state: State, job: Job, placement: Placement) -> None:
    position = state.next_position(job)
    assert position is not None
    choice, settings, now = placement.choice, state.settings, state.now.wall
    state.cluster.last_run += 1
    state.out.cluster_changed = True
    shares: dict[str, Share] = {}
    cost = 0.0
    for host, slots in placement.slots.items():
        amounts = choice.on_host(slots, host.capacity["slots"])
        shares[host.name] = Share(epoch=host.epoch, slots=slots, amounts=amounts)
        cost += cost_on(host.capacity, amounts)
    if project := settings.projects.get(job.job_class.needs.project):
        cost /= project.weight
    run = Run(
        id=RunId.of(job.id, job.index_at(position), state.cluster.last_run),
        queue=choice.queue,
        shares=shares,
        placed_at=now,
        started=len(shares) == 1,
        timeline=[Moment(at=now, text="dispatched")],
        cost=cost,
        takes_time_limits=not next(iter(placement.slots)).record.facts.is_first_release,
    )
    # A field that is left alone takes no room in the database.
    if choice.environment:
        run.parallel_environment = choice.environment
    if choice.pooled_per_job or choice.pooled_per_slot:
        run.pooled = choice.from_pool(placement.total)
    if position in job.restarted:
        run.restarted = True
    if choice.warn_only:
        run.warn_only = True
    rerunnable = choice.settings.rerun if job.rules.rerunnable is None else job.rules.rerunnable
    if settings.reschedule and rerunnable and not job.rules.interactive:
        run.lease = float(settings.lease)
    if choice.duration < math.inf:
        run.ends_by = now + choice.duration
    state.fair_share.charge_start(job.owner.name, cost, now)
    state.out.charged.add(job.owner.name)
    state.add_run(job, run)
    state.out.runs[run.id] = run
    state.counters["runs_dispatched"] += 1
    state.waits.add(now - max(job.submitted_at, job.rules.not_before or 0.0))
    state.log("dispatched", job=job.id, run=run.id, host=",".join(shares))
    send_dispatches(state, run, placement.slots, first=True)


def note(state: State, run: Run, text: str) -> None:
    state.out.runs[run.id] = run
    run.timeline[_LONGEST_TIMELINE - 1 :] = [Moment(at=state.now.wall, text=text)]


def on_status(state: State, host: Host, status: RunStatus) -> None:
    run = host.runs.get(status.run)
    if status.phase == Phase.GONE:
        state.send(host, Forget(run=status.run))
        if status.run in host.record.dropped:
            host.record.dropped = [id for id in host.record.dropped if id != status.run]
            state.host_changed(host)
    if run is None or (allocation := run.shares[host.name]).gone:
        return
    # Whatever its phase: a head host that has lost its master task too seems to go backwards.
    if status.needs_dispatch and not run.cause:
        _replace_record(state, run, host, status)
    if status.phase in (Phase.ENDING, Phase.GONE) and not status.reason:
        # The host knows no such run. While it only looks for a container, nothing is learnt.
        if status.phase == Phase.GONE:
            on_absent(state, run, host)
    elif PROGRESS.get(status.phase, -1) >= PROGRESS[allocation.phase]:
        _advance(state, run, host, status)


def _replace_record(state: State, run: Run, host: Host, status: RunStatus) -> None:
    if not predates_restore(state, run):
        send_dispatches(state, run, [host], first=False)
    elif host.name == run.head and status.phase != Phase.RUNNING:
        # The restored database may lack what was sent, and the host can start nothing without it.
        run.unharmed |= run.shares[host.name].phase != Phase.RUNNING
        detail = f"{host.name} has no record of the run, and the database was restored"
        end_run(state, run, Cause(reason=Reason.JOB_GONE, detail=detail))


def on_status_while_stalled(state: State, host: Host, status: RunStatus) -> None:
    """The host keeps its result for later, but the job's other hosts must not wait for that."""
    run = host.runs.get(status.run)
    if run and host.name == run.head and not status.sent_back and status.reason in _FINAL_ENDINGS:
        end_run(state, run, Cause(reason=status.reason, detail=status.detail, host=host.name))


def fail_undispatched(state: State, run: Run, why: str) -> None:
    job = state.jobs[run.id.job]
    state.warn("cannot be started", job=job.id, why=why)
    if not job.session:  # the rest of an array would only fail in the same way
        job.failed |= job.waiting
    run.cause = Cause(reason=Reason.LAUNCH_FAILED, detail=why, host=run.head)
    run.result = TaskResult(reason=Reason.LAUNCH_FAILED, failed_step=LaunchStep.PROGRAM, detail=why)
    for allocation in run.shares.values():
        _settle(state, run, allocation)


def _advance(state: State, run: Run, host: Host, status: RunStatus) -> None:
    allocation = run.shares[host.name]
    if (status.autopsy or status.findings) and take_autopsy(state, run, allocation, status):
        run.hang_warnings += 1
        send_want(state, run)
    if status.phase != allocation.phase:
        state.out.runs[run.id] = run
        if status.phase == Phase.RUNNING != allocation.phase:
            note(state, run, f"running on {host.name}")
        # A short job may be over before its host has said that it runs.
        has_begun = status.phase == Phase.RUNNING or (status.result and status.result.started_at)
        if has_begun and PROGRESS[allocation.phase] < PROGRESS[Phase.RUNNING]:
            state.note_occasion(OccasionKind.BEGAN, state.jobs[run.id.job], run)
        allocation.phase = status.phase
    if status.stuck or allocation.stuck:
        _note_stuck(state, run, host, status)
    if status.result and host.name == run.head:
        run.result = status.result
    if status.phase in (Phase.ENDING, Phase.GONE):
        _on_ending(state, run, host, status)
    elif status.phase == Phase.READY and host.name == run.head and predates_restore(state, run):
        # Its other hosts, or a later run, may be known only to the lost part of the database.
        run.unharmed |= run.cause is None
        detail = "it had not started when the database was restored"
        end_run(state, run, Cause(reason=Reason.JOB_GONE, detail=detail))
    elif run.cause is None:
        _start_if_ready(state, run)
        allocation.idle, allocation.silent = status.idle, status.silent
        allocation.gpus_idle = status.gpus_idle
        if allocation.idle or allocation.silent or allocation.gpus_idle or run.hanging:
            _watch_for_hang(state, run)


def _note_stuck(state: State, run: Run, host: Host, status: RunStatus) -> None:
    allocation = run.shares[host.name]
    if status.stuck and not allocation.stuck:
        note(state, run, f"SIGKILL has not ended {len(status.stuck)} processes on {host.name}")
        state.warn("processes survive SIGKILL", job=run.id.job, run=run.id, host=host.name)
    allocation.stuck = status.stuck


def _start_if_ready(state: State, run: Run) -> None:
    if not run.started and all(
        allocation.phase == Phase.READY for allocation in run.shares.values()
    ):
        run.started = True
        send_want(state, run)


def _watch_for_hang(state: State, run: Run) -> None:
    allocations = run.shares.values()
    # Until the master task runs, no host has a task, and all of them say that they are idle.
    running = run.shares[run.head].phase == Phase.RUNNING
    if not run.parallel_environment or not running or run.suspended:
        return
    flag = next((it for it in _HANGS if all(getattr(each, it) for each in allocations)), None)
    if flag is None:
        if run.hanging:
            run.hanging = False
            state.out.runs[run.id] = run
        return
    if any(state.hosts[name].silent for name in run.shares):
        return  # what that host last said may no longer be true
    detail = f"{_HANGS[flag]} for longer than its limit"
    if not run.warn_only:
        end_run(state, run, Cause(reason=Reason.HUNG, detail=detail))
    elif not run.hanging:
        run.hanging = True
        run.hang_warnings += 1
        note(state, run, detail)
        state.warn("seems to hang", job=run.id.job, run=run.id, host=run.head)
        send_want(state, run)


def _on_ending(state: State, run: Run, host: Host, status: RunStatus) -> None:
    allocation, is_head = run.shares[host.name], host.name == run.head
    cause = Cause(reason=status.reason, detail=status.detail, host=host.name)
    hosts_fault = status.sent_back or (
        status.result is not None and status.result.failed_step == LaunchStep.HOST
    )
    if hosts_fault and (is_head or not run.started) and not run.unharmed:
        run.unharmed, run.sent_back = True, not status.verdict
        state.out.runs[run.id] = run
    # Another host's epilog has no say in a job that never began.
    if status.verdict > run.verdict and run.unharmed == status.sent_back:
        run.verdict = status.verdict
        state.out.runs[run.id] = run
    if hosts_fault and not status.verdict:
        # A host that does not know yet that it is sick would swallow the whole queue.
        host.resting_until = state.now.monotonic + _REST_AFTER_SENDING_BACK
        state.review(host)
    if run.cause is None:
        end_run(state, run, cause)
    elif _explains_better(run, run.cause, cause):
        run.cause = cause
        state.out.runs[run.id] = run
    if allocation.gone:
        allocation.usage = status.usage
        _settle(state, run, allocation)


def _explains_better(run: Run, first: Cause, later: Cause) -> bool:
    """mpirun can notice a dead rank, and exit, before that rank's host has said why it died."""
    if first.reason not in (Reason.EXIT, Reason.SIGNAL):
        return False
    failed = run.result is None or run.result.exit_code != 0
    return later.reason == Reason.OUT_OF_MEMORY or (failed and later.reason in _HOSTS_OWN_KILLS)


def end_run(state: State, run: Run, cause: Cause) -> None:
    """The first cause stands."""
    if run.cause is None:
        run.cause = cause
        where = f" on {cause.host}" if cause.host else ""
        note(state, run, f"ending{where}: {cause.reason}")
        if len(run.shares) > 1 or cause.host not in run.shares:
            send_kills(state, run, cause, but=cause.host)


def on_absent(state: State, run: Run, host: Host) -> None:
    """The host does not have this run, and will never admit it."""
    allocation = run.shares[host.name]
    if allocation.epoch != host.epoch:
        if allocation.epoch.rpartition("/")[2] != host.record.spool_id:
            # This may be another machine under the same name, with the first still running.
            abandon(state, run, host, f"{host.name} came back with another spool")
            return
        cause = Cause(reason=Reason.HOST_LOST, detail=f"{host.name} rebooted", host=host.name)
        run.unharmed |= not run.started and run.cause is None
    elif allocation.phase or predates_restore(state, run):
        detail = f"{host.name} has no record of the run"
        cause = Cause(reason=Reason.SHEPHERD_LOST, detail=detail, host=host.name)
        run.unharmed |= not run.started and run.cause is None
    else:
        cause = Cause(reason=Reason.JOB_GONE, detail="the dispatch came late", host=host.name)
        # A slave host that was sent a Kill ahead of its Dispatch says nothing about the cause.
        run.unharmed |= run.cause is None or (host.name == run.head and run.started)
    end_run(state, run, cause)
    _settle(state, run, allocation)


def abandon(state: State, run: Run, host: Host, why: str) -> None:
    """Stop waiting for a host's word. A run that will be run again first waits out its lease."""
    allocation = run.shares[host.name]
    if allocation.gone or allocation.abandoned:
        return
    run.unharmed |= not run.started and run.cause is None
    end_run(state, run, Cause(reason=Reason.HOST_LOST, detail=why, host=host.name))
    if will_be_rescheduled(run):
        allocation.abandoned = True
        state.out.runs[run.id] = run
        await_lease(state, run, host)
    else:
        run.unconfirmed = True
        drop_allocation(state, run, host)


def await_lease(state: State, run: Run, host: Host) -> None:
    # The lease was counted from when a report was sent, which is before it was heard.
    length = (run.lease or 0) * _LEASE_MARGIN_FACTOR + _LEASE_MARGIN_SECONDS
    state.lease_ends[run.id, host.name] = host.heard_at + length


def expire_leases(state: State) -> None:
    for (run_id, name), end in list(state.lease_ends.items()):
        run = state.runs.get(run_id)
        if run and (end <= state.now.monotonic or not will_be_rescheduled(run)):
            del state.lease_ends[run_id, name]
            drop_allocation(state, run, state.hosts[name])


def drop_allocation(state: State, run: Run, host: Host) -> None:
    """Count an allocation as gone without the host's word. The host is cleaned before reuse."""
    allocation = run.shares[host.name]
    if not allocation.gone:
        host.record.dropped = [*host.record.dropped, run.id]
        state.host_changed(host)
        note(state, run, f"gave up waiting for {host.name}")
        _settle(state, run, allocation)


def _settle(state: State, run: Run, allocation: Share) -> None:
    allocation.phase = Phase.GONE
    state.out.runs[run.id] = run
    # From the back, as the head host tends to be first: a wide run's end then costs little.
    if len(run.shares) == 1 or all(other.gone for other in reversed(run.shares.values())):
        conclude(state, run)
