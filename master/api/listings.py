"""Answers about unfinished jobs and about the cluster, in pages of bounded cost."""

import heapq
from functools import cache, partial
from itertools import chain, islice

from ...common.ids import Name
from ...common.protocol.jobs import JobSpec, User
from ...common.protocol.user_master import (
    Cluster,
    DescribeCluster,
    DescribeJobs,
    HostRow,
    JobDetail,
    JobDetails,
    JobList,
    JobRow,
    ListJobs,
    ListQuotas,
    ParallelEnvironmentRow,
    QueueRow,
    QuotaList,
    QuotaRow,
    TaskError,
)
from ...common.records import decode_as, encode
from ..core.autopsies import autopsies_of
from ..db.accounting import read_cursor
from ..db.damage import DAMAGED_JOB
from ..db.store import Store
from ..model.config import MasterSettings
from ..model.dependencies.holds import hold_letters
from ..model.host_index import is_disabled
from ..model.job_class import queue_key
from ..model.matching.patterns import (
    check_patterns,
    check_queue_patterns,
    hosts_in_queue,
    is_literal,
    matches_any,
)
from ..model.records import Job, Run, refuse_bad
from ..model.state import State
from ..model.tasksets import NO_TASKS, TaskSet
from ..model.work import SLICE
from ..scheduling.pending_reasons import why_waiting
from ..scheduling.scheduler import Scheduler
from .configuration import public_settings
from .finished import finished_jobs
from .names import MAX_PATTERNS, check_count, jobs_after

_ROWS_PER_PAGE = 1000
_STEPS_PER_PAGE = SLICE
_STEPS_PER_ROW = 20
_STEPS_PER_DETAIL = 50
_STEPS_PER_REASON = 400
_EDGES_PER_PAGE = 4000
_PAST_ALL_TASKS = 1 << 32
_BYTES_PER_PAGE = 1 << 20  # with one more job, still within a message's limit of values
_HOSTS_PER_PAGE = 500
_ERRORS_SHOWN = 100
_AUTOPSIES_SHOWN = 16
_RUNS_SHOWN = 5000
_PREDECESSORS_SHOWN = 1000
_MAX_IDS = 20_000
_UNLIMITED_SLOTS = 99999  # what Grid Engine sites write


def list_jobs(store: Store, state: State, user: User, request: ListJobs) -> JobList:
    """The cursor is the last run and job that were listed, and how far the next job was."""
    check_count(request.users + request.queues, MAX_PATTERNS, "patterns")
    check_count(request.jobs, _MAX_IDS, "jobs")
    refuse_bad(check_patterns, request.users)
    refuse_bad(check_queue_patterns, request.queues)
    state.work += 4 * sum(map(len, request.users + request.queues)) + len(request.jobs) // 4
    names_owner = cache(partial(matches_any, request.users))
    if request.finished:
        return finished_jobs(state, names_owner if request.users else user.name.__eq__)
    queues = _QueueFilter(request.queues, state.settings)
    after_run, after_job, position = read_cursor(request.cursor, 3)
    until = state.work + _STEPS_PER_PAGE

    def wanted(job: Job) -> bool:
        state.work += 1
        if request.session:
            return job.session == request.session and job.owner.uid == user.uid
        if request.users:
            return names_owner(job.owner.name)
        return job.owner.uid == user.uid

    rows = []
    if not after_job and not position:
        chosen = []
        for count, run in enumerate(_runs_after(state, after_run, set(request.jobs)), 1):
            if wanted(state.jobs[run.id.job]) and queues.has(run):
                chosen.append(run)
                until -= _steps_for(run)
            if count == _ROWS_PER_PAGE or state.work > until:
                return JobList(rows=running_rows(state, chosen), next=f"{run.id.number}:0:0")
        rows, after_run = running_rows(state, chosen), state.cluster.last_run
        until = state.work + _STEPS_PER_PAGE
    page = _job_ids(store, request, user, after_job)
    for job in (state.jobs[id] for id in page if id in state.jobs):
        if wanted(job):
            start = position if job.id == after_job + 1 else 0
            if queues.could_have(job):
                rows += waiting_rows(state, job, start, stop := _horizon(state, job, start))
                if stop is not None:
                    return JobList(rows=rows, next=f"{after_run}:{job.id - 1}:{stop}")
            # A job that started between two pages would be on neither, and be taken for finished.
            late = [run for run in (job.runs or {}).values() if run.id.number > after_run]
            rows += running_rows(state, [run for run in late if queues.has(run)])
        if state.work > until:
            return JobList(rows=rows, next=f"{after_run}:{job.id}:0")
    more = len(page) == _ROWS_PER_PAGE
    return JobList(rows=rows, next=f"{after_run}:{page[-1]}:0" if more else "")


def _steps_for(run: Run) -> int:
    return _STEPS_PER_ROW + len(run.shares)


def _horizon(state: State, job: Job, start: int) -> int | None:
    """The position at which an array with many gaps goes over to the next page."""
    if job.rules.array is None:
        return None
    sets = [job.waiting, job.held, job.failed, job.restarted, *state.blocked_tasks(job)]
    sets = [it for it in sets if len(it.edges) > 2]
    state.work += len(job.rules.after_tasks)
    stops = (it.horizon(start, _EDGES_PER_PAGE // len(sets)) for it in sets)
    return min((stop for stop in stops if stop is not None), default=None)


def _runs_after(state: State, number: int, jobs: set[int]) -> list[Run]:
    runs = state.runs.values()
    state.work += len(runs) // 8
    later = (run for run in runs if run.id.number > number and (not jobs or run.id.job in jobs))
    return heapq.nsmallest(_ROWS_PER_PAGE, later, key=lambda run: run.id.number)


def _job_ids(store: Store, request: ListJobs, user: User, after: int) -> list[int]:
    if request.jobs:
        return heapq.nsmallest(_ROWS_PER_PAGE, {id for id in request.jobs if id > after})
    users = request.users or [user.name]
    one_owner = len(users) == 1 and is_literal(users[0])
    rows = store.db.execute(
        f"SELECT id FROM jobs WHERE id > :after {'AND owner_name = :owner' if one_owner else ''} "
        f"ORDER BY id LIMIT {_ROWS_PER_PAGE}",
        {"after": after, "owner": users[0]},
    )
    return [id for (id,) in rows]


class _QueueFilter:
    """Matches each queue and each host once, however many jobs are there."""

    def __init__(self, patterns: list[str], settings: MasterSettings) -> None:
        self._hosts = cache(partial(hosts_in_queue, patterns or ["*"]))
        self._names = cache(lambda queue, host: settings.names_host(self._hosts(queue), host))
        self._is_open = not patterns

    def has(self, run: Run) -> bool:
        return self._is_open or any(self._names(run.queue, host) for host in run.shares)

    def could_have(self, job: Job) -> bool:
        return self._is_open or any(self._hosts(it.queue) for it in job.job_class.choices)


def running_rows(state: State, runs: list[Run]) -> list[JobRow]:
    state.work += sum(map(_steps_for, runs))
    runs = sorted(runs, key=lambda run: (run.id.job, run.id.array_index))
    return [_running_row(state, state.jobs[run.id.job], run) for run in runs]


def _running_row(state: State, job: Job, run: Run) -> JobRow:
    array_task, allocations = job.only(run.id.array_index), run.shares
    prefix = "d" if run.deleted else "h" if job.held & array_task else "R" if run.restarted else ""
    environment = run.parallel_environment and state.settings.parallel_environments.get(
        Name(run.parallel_environment)
    )
    return JobRow(
        job=job.id,
        name=job.name,
        owner=job.owner.name,
        state="s" if run.suspended and not run.deleted else f"{prefix}r",
        priority=job.priority,
        submitted_at=job.submitted_at,
        slots=sum(allocation.slots for allocation in allocations.values()),
        tasks=job.ranges(array_task),
        holds=hold_letters(job, array_task),
        project=job.job_class.needs.project,
        run=run.id,
        started_at=run.placed_at,
        queue=run.queue,
        hosts={name: allocation.slots for name, allocation in allocations.items()},
        parallel_environment=run.parallel_environment,
        job_is_first_task=environment.job_is_first_task if environment else True,
        unconfirmed=[
            name for name, allocation in allocations.items() if run.cause and not allocation.gone
        ],
        stuck={
            name: allocation.stuck for name, allocation in allocations.items() if allocation.stuck
        },
    )


def waiting_rows(state: State, job: Job, start: int, stop: int | None) -> list[JobRow]:
    waiting, blocked, failed, restarted = job.waiting, job.held, job.failed, job.restarted
    if job.rules.array:
        window = TaskSet.span(start, _PAST_ALL_TASKS if stop is None else stop)
        waiting, blocked, failed, restarted = (
            it & window for it in (waiting, blocked, failed, restarted)
        )
        sets = [blocked, *(it & window for it in state.blocked_tasks(job))]
        blocked = TaskSet.union(sets)
        state.work += 3 * sum(len(it.edges) for it in (*sets, waiting, failed, restarted))
    state.work += _STEPS_PER_ROW + len(job.name) // 32
    rest = waiting - failed
    waits = "a" if (job.rules.not_before or 0) > state.now.wall else ""
    if state.waits_for_jobs(job):
        blocked, waits = rest, f"{waits}j"
    free = rest - blocked
    by_state = {
        "Rq": free & restarted if restarted else NO_TASKS,
        "qw": free - restarted,
        "hqw": rest - free,
        "Eqw": failed,
    }
    choices, parallel = job.job_class.choices, job.job_class.needs.parallel
    return [
        JobRow(
            job=job.id,
            name=job.name,
            owner=job.owner.name,
            state=letters,
            priority=job.priority,
            submitted_at=job.submitted_at,
            slots=parallel.least if parallel else choices[-1].least if choices else 1,
            tasks=job.ranges(tasks),
            holds=hold_letters(job, tasks),
            waits=waits + "d" * bool(job.rules.after_tasks and letters == "hqw"),
            project=job.job_class.needs.project,
            parallel_environment=parallel.pattern if parallel else "",
        )
        for letters, tasks in by_state.items()
        if tasks
    ]


def describe_jobs(
    store: Store, state: State, scheduler: Scheduler, user: User, request: DescribeJobs
) -> JobDetails:
    (after,) = read_cursor(request.cursor)
    check_count(request.jobs, _MAX_IDS, "jobs")
    ids, horizon = jobs_after(store, state, request.jobs, after)
    details: list[JobDetail] = []
    size, until = 0, state.work + _STEPS_PER_PAGE
    for job in (state.jobs[id] for id in ids):
        state.work += _STEPS_PER_DETAIL + 4 * job.kib
        if details and (state.work > until or size > _BYTES_PER_PAGE):
            return JobDetails(jobs=details, next=str(details[-1].job))
        brief = request.brief and _brief_detail(store, state, job)
        details.append(brief or _detail(store, state, scheduler, user, job))
        size += len(encode(details[-1]))
    return JobDetails(jobs=details, next="" if horizon is None else str(horizon))


def _detail(store: Store, state: State, scheduler: Scheduler, user: User, job: Job) -> JobDetail:
    trusted = state.may_control(user, job.owner)
    stored = store.spec(job.id)
    spec = stored.replace(script=None) if stored else JobSpec(name=job.name)
    damage = [] if stored else [TaskError(task=0, at=state.now.wall, text=DAMAGED_JOB)]
    runs = list(islice((job.runs or {}).values(), _RUNS_SHOWN))
    autopsies = [text for run in runs for text in autopsies_of(run)] if trusted else []
    state.work += job.edge_count
    if job.waiting:
        state.work += _STEPS_PER_REASON + min(len(state.hosts) + len(state.runs), 4000)
    return JobDetail(
        job=job.id,
        owner=job.owner,
        submit_host=job.submit_host,
        submitted_at=job.submitted_at,
        spec=spec if trusted else spec.replace(environment={}, origin={}, session=""),
        rows=running_rows(state, runs) + waiting_rows(state, job, 0, _horizon(state, job, 0)),
        waits_for=_predecessors(state, job),
        errors=damage or _errors(store, job),
        why_waiting=why_waiting(state, scheduler, job),
        autopsies=autopsies[:_AUTOPSIES_SHOWN],
        timelines={run.id: run.timeline for run in runs[:_ERRORS_SHOWN]},
    )


def _brief_detail(store: Store, state: State, job: Job) -> JobDetail:
    spec = store.spec(job.id) or JobSpec(name=job.name)
    return JobDetail(
        job=job.id,
        owner=job.owner,
        submit_host=job.submit_host,
        submitted_at=job.submitted_at,
        spec=spec.replace(script=None, words=[], environment={}, origin={}, session=""),
        rows=[],
        waits_for=_predecessors(state, job),
    )


def _predecessors(state: State, job: Job) -> list[int]:
    rules = job.rules
    ids = chain(state.name_waits.awaited_by(job), rules.after_jobs, rules.after_tasks)
    shown = list(islice(filter(state.jobs.__contains__, ids), _PREDECESSORS_SHOWN))
    state.work += len(rules.after_jobs) // 16 + len(shown) // 4
    return shown


def _errors(store: Store, job: Job) -> list[TaskError]:
    errors: list[TaskError] = []
    for start, stop in islice(job.failed.spans(), _ERRORS_SHOWN):
        rows = store.db.execute(
            "SELECT record FROM task_errors WHERE job = ? AND task BETWEEN ? AND ? LIMIT ?",
            (job.id, job.index_at(start), job.index_at(stop - 1), _ERRORS_SHOWN - len(errors)),
        )
        errors += [decode_as(TaskError, record) for (record,) in rows]
        if len(errors) == _ERRORS_SHOWN:
            break
    return errors


def describe_cluster(state: State, request: DescribeCluster) -> Cluster:
    settings = state.settings
    later = (name for name in state.hosts.keys() | state.keys.keys() if name > request.cursor)
    names = heapq.nsmallest(_HOSTS_PER_PAGE, later)
    state.work += len(state.hosts) // 4 + len(names) * (_STEPS_PER_ROW + len(settings.queues))
    public = public_settings(settings) if request.with_settings and not request.cursor else b""
    state.work += len(public) // 256
    return Cluster(
        settings=public,
        pool_used=state.pool_used if public else {},
        cluster=state.cluster.cluster,
        hosts=[_host_row(state, name, request.with_settings) for name in names],
        queues=[
            QueueRow(name=name, slots=it.slots, parallel_environments=it.parallel_environments)
            for name, it in settings.queues.items()
        ],
        parallel_environments=[
            ParallelEnvironmentRow(
                name=name,
                slots=_UNLIMITED_SLOTS if it.slots is None else it.slots,
                allocation_rule=it.allocation_rule,
                control_slaves=it.control_slaves,
                job_is_first_task=it.job_is_first_task,
                start_command=it.start_command,
                stop_command=it.stop_command,
            )
            for name, it in settings.parallel_environments.items()
        ],
        projects=list(settings.projects),
        managers=sorted({"root", *settings.managers}),
        halted=state.starts_nothing,
        next=names[-1] if len(names) == _HOSTS_PER_PAGE else "",
    )


def _host_row(state: State, name: str, with_amounts: bool) -> HostRow:
    host = state.hosts.get(name)
    if host is None:
        return HostRow(host=name, state="offline", why="its execd has not reported")
    condition, why = host.condition
    return HostRow(
        host=name,
        state=condition,
        why=why,
        facts=host.record.facts,
        load=host.load,
        used={name: it for name, it in host.used.items() if it} if with_amounts else {},
        disabled_queues=[
            it for it in state.settings.queues if is_disabled(state.cluster, host, it)
        ],
        used_slots={
            queue: int(host.used.get(queue_key(queue), 0))
            for queue, settings in state.settings.queues.items()
            if host.record.facts.slots and state.settings.names_host(settings.hosts, name)
        },
    )


def list_quotas(state: State, user: User, request: ListQuotas) -> QuotaList:
    """The cursor is the last user that was listed."""
    check_count(request.users, MAX_PATTERNS, "patterns")
    state.work += 4 * sum(map(len, request.users)) + 8 * len(state.fair_share.running)
    refuse_bad(check_patterns, request.users)
    quotas = state.limits.quotas
    rows: list[QuotaRow] = []
    for name in sorted(it for it in state.fair_share.running if it > request.cursor):
        if matches_any(request.users, name) if request.users else name == user.name:
            rows += [
                QuotaRow(
                    quota=quota.name,
                    user=name,
                    resource=resource,
                    used=used,
                    limit=quota.limits[resource],
                    is_size=state.settings.is_size(resource),
                    queues=[] if "*" in quota.rule.queues else quota.rule.queues,
                    hosts=[] if quota.is_for_all_hosts else quota.rule.hosts,
                    projects=quota.rule.projects or [],
                )
                for quota in quotas
                for resource, used in quota.used.get(name, {}).items()
                if used > 0
            ]
        if len(rows) >= _ROWS_PER_PAGE:
            return QuotaList(rows=rows, next=name)
    return QuotaList(rows=rows)
