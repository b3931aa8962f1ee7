"""Notices a database that is older than the cluster, and carries on from it when told to."""

from ...common.ids import Name
from ...common.protocol.jobs import JobSpec, TaskRange, User
from ...common.protocol.master_execd import HostFacts, Origin, Phase, Report, Resync, RunStatus
from ...common.protocol.user_master import Moment, Submitted
from ...common.records import encode
from ..model.job_class import needs_of, queue_key
from ..model.outbox import NewJob
from ..model.records import Host, HostRecord, Job, JobRules, Run, Share
from ..model.resources import add_amounts
from ..model.state import State
from ..model.tasksets import NO_TASKS

# Ids handed out after the backup are unknown, and must not be used again.
_JOB_GAP = 1_000_000
_RUN_GAP = 1_000_000_000
_ADOPTED = "adopted"
_ADOPTION = "adopted after a restore"
_UNKNOWN_ORIGIN = Origin(owner=User(name="root", uid=0, gid=0, group="root"), name=_ADOPTED)
_ANY_TASK = TaskRange(first=1, last=(1 << 31) - 1)


def check_mark(state: State, host: Host) -> None:
    cluster = state.cluster
    if host.mark > max(host.highest_sent, cluster.restored_at) and not cluster.halted:
        cluster.halted = (
            f"the database is older than the cluster ({host.name} has seen run number "
            f"{host.mark}, and the database only {host.highest_sent}), so the master starts and "
            "kills nothing; put the right database back, or have a manager run `nostray restore`"
        )
        state.out.cluster_changed = True
        state.warn("halted", host=host.name, why=cluster.halted)


def resume(state: State) -> None:
    """Move the ids ahead. Each host's runs are adopted when it next reports."""
    cluster = state.cluster
    marks = [host.mark for host in state.hosts.values()]
    cluster.last_run = cluster.restored_at = max(cluster.last_run, *marks, 0) + _RUN_GAP
    cluster.last_job += _JOB_GAP
    cluster.last_event += _RUN_GAP
    cluster.halted = ""
    state.out.cluster_changed = True
    state.warn("carrying on from a restored database", next_job=cluster.last_job + 1)
    for run in state.runs.values():
        run.started = True  # it may have been, since the backup
        run.revision += _RUN_GAP  # the hosts may hold later revisions than the database
        state.out.runs[run.id] = run
    for host in state.sessions.values():
        # No work until its runs are adopted: a dispatch would mark it as dealt with.
        host.silent = True
        state.review(host)
        state.send(host, Resync())


def adopt_runs(state: State, host: Host, report: Report) -> None:
    """In a host's first report after a restore, every unknown run is taken to be wanted."""
    if host.highest_sent >= state.cluster.restored_at:
        return
    for status in report.runs:
        known = status.run in host.runs or status.run in host.record.dropped
        if not status.reason and status.phase in (Phase.ENDING, Phase.GONE):
            continue
        # The backup has accounted this one, and only the Forget was lost.
        known |= status.phase == Phase.GONE and status.run.number <= host.highest_sent
        if not known and status.run.number <= state.cluster.restored_at:
            _adopt(state, host, status)
        if status.origin and (run := host.runs.get(status.run)):
            # The run must stay listed until these have reported too.
            for other in (_host_named(state, name) for name in status.origin.other_hosts):
                if other.name not in run.shares and other.highest_sent < state.cluster.restored_at:
                    _add_allocation(state, run, other)
            if status.origin.slots and run.timeline[0].text == _ADOPTION:
                _count_holdings(state, run, host, status.origin)
    _wait_for_strays(state, host)


def _wait_for_strays(state: State, host: Host) -> None:
    """Tasks that could not name their head host are being killed, and may be of these runs."""
    for other in state.hosts.values():
        for id in other.record.dropped if other.record.lost is None else ():
            if (run := host.runs.get(id)) and other.name not in run.shares:
                _add_allocation(state, run, other)


def _count_holdings(state: State, run: Run, host: Host, origin: Origin) -> None:
    """Until its host has spoken, an adopted allocation is one slot."""
    if any(it.abandoned for it in run.shares.values()):
        return  # it is ending, and taking it out of the tables would forget the wait for its lease
    state.remove_run(state.jobs[run.id.job], run)
    run.queue, run.parallel_environment = Name(origin.queue), origin.parallel_environment
    run.pooled, run.warn_only, run.cost = origin.pooled, origin.warn_only, 0.0
    allocation = run.shares[host.name]
    allocation.slots = origin.slots
    allocation.amounts = dict.fromkeys(("slots", queue_key(run.queue)), origin.slots)
    allocation.amounts |= origin.amounts
    state.add_run(state.jobs[run.id.job], run)


def _adopt(state: State, host: Host, status: RunStatus) -> None:
    run = state.runs.get(status.run)
    if run:
        _add_allocation(state, run, host)
    else:
        head = _host_named(state, status.head or host.name)
        is_over = (
            head.highest_sent >= state.cluster.restored_at or status.run in head.record.dropped
        )
        if is_over or _is_headless(status):
            # Its head host has been dealt with, or cannot be known: these tasks are strays.
            host.record.dropped = [*host.record.dropped, status.run]
            state.host_changed(host)
            return
        _add_task(state, host, status)
        run = Run(
            id=status.run,
            queue=next(iter(state.settings.queues), Name(_ADOPTED)),
            # The head's allocation comes even unreported, so that its absence there ends the run.
            shares={each.name: _allocation_on(each) for each in (head, host)},
            placed_at=state.now.wall,
            started=True,
            timeline=[Moment(at=state.now.wall, text=_ADOPTION)],
            revision=state.cluster.restored_at,
            lease=float(state.settings.lease) if state.settings.reschedule else None,
        )
        state.add_run(state.jobs[run.id.job], run)
    state.out.runs[run.id] = run
    state.warn("adopted", job=run.id.job, run=run.id, host=host.name)


def _is_headless(status: RunStatus) -> bool:
    """Whether the host has neither the run's record nor its master task."""
    return not (status.head or status.origin or status.result or status.phase == Phase.RUNNING)


def _allocation_on(host: Host) -> Share:
    return Share(epoch=host.epoch, slots=1, amounts={"slots": 1}, phase=Phase.PREPARING)


def _add_allocation(state: State, run: Run, host: Host) -> None:
    allocation = run.shares[host.name] = _allocation_on(host)
    host.runs[run.id] = state.out.runs[run.id] = run
    add_amounts(host.used, allocation.amounts)


def _host_named(state: State, name: str) -> Host:
    if name not in state.hosts:  # it joined after the backup
        facts = HostFacts(slots=0, address="")
        record = HostRecord(name=Name(name), seen_at=state.now.wall, facts=facts)
        state.host_changed(state.add_host(record, 0))
    return state.hosts[name]


def _add_task(state: State, host: Host, status: RunStatus) -> None:
    """Make the run's task an unfinished one of its job, which the backup may lack."""
    id, index = status.run.job, status.run.array_index
    job = state.jobs.get(id)
    if job is None:
        origin = status.origin or _UNKNOWN_ORIGIN
        spec = JobSpec(name=origin.name, project=origin.project)
        job = Job(
            id=id,
            name=origin.name,
            owner=state.owner_for(encode(origin.owner)),
            submit_host=host.name,
            submitted_at=state.now.wall,
            priority=0,
            session="",
            job_class=state.job_class_for(needs_of(spec)),
            # With no spec it can never run again, which is what holds for an interactive job.
            rules=JobRules(array=_ANY_TASK if index else None, interactive=True),
            unfinished=NO_TASKS,
        )
        state.add_job(job)
        state.out.new_jobs.append(NewJob(job, spec, f"{_ADOPTED} {status.run}", Submitted(job=id)))
        state.cluster.last_job = max(state.cluster.last_job, id)
        state.out.cluster_changed = True
    job.unfinished |= job.only(index)
    job.held -= job.only(index)
    job.failed -= job.only(index)
    state.out.jobs[id] = job
