"""Says why a job waits, or could never run."""

import math
import time
from collections.abc import Iterable
from itertools import islice

from ...common.protocol.jobs import JobSpec
from ...common.text import some_of
from ...common.units import format_size
from ..model.dependencies.holds import held_by_managers
from ..model.host_index import is_disabled, mismatch
from ..model.job_class import EXCLUSIVE, JobClass, PlacementChoice
from ..model.records import Host, Job, Run
from ..model.state import State
from ..model.tasksets import TaskSet
from .limits import enforced_by
from .placement import AllResources, FreeResources, can_run, choices_of, fit
from .quotas import FullQuota, allowances, first_stop
from .reservations import Reservation, end_of, reserve
from .scheduler import Scheduler

_NAMED = 3
_EDGES_EXAMINED = 200
_HOSTS_EXAMINED = 100


def why_refused(state: State, job: Job) -> str:
    """Why the settings do not admit the job, whatever hosts there are. Empty if they do."""
    rights, job_class, user = state.limits.rights(job), job.job_class, job.owner.name
    if not rights.in_project:
        return f"{user} is not among the users of project {job_class.needs.project}"
    choices = choices_of(state, job)
    if choices and not rights.quotas:
        return ""
    stops = [first_stop(it, allowances(state, job, it, unused=True)) for it in choices]
    if None in stops:
        return ""
    reasons = [
        *(
            f"{_quota(state, job, it)}, and the job needs {_amount(state, it.resource, it.needed)}"
            for it in stops
            if it
        ),
        *(
            f"{user} is not among the users of queue {it.queue}"
            for it in job_class.choices
            if it.queue in rights.denied
        ),
        job_class.problem,
    ]
    return "; ".join(islice(dict.fromkeys(filter(None, reasons)), 8)) or "no queue has that name"


def why_never(state: State, job: Job) -> list[str]:
    """Empty if the known hosts could run it, were they all up and idle."""
    if can_run(state, job, only_up=False):
        return []
    if refusal := why_refused(state, job):
        return [refusal]
    return _shortages(state, job, AllResources(state, only_up=False))


def why_waiting(state: State, scheduler: Scheduler, job: Job) -> list[str]:
    if not job.waiting:
        return []
    reasons = _own_reasons(state, job)
    if never := why_never(state, job):
        return reasons + [f"job can never run: {reason}" for reason in never]
    if reasons:
        return reasons
    choices, available = choices_of(state, job), FreeResources(state)
    stops = [first_stop(it, allowances(state, job, it)) for it in choices]
    for stop in filter(None, stops):
        used = _amount(state, stop.resource, stop.quota.limits[stop.resource] - stop.left)
        reasons.append(f"{_quota(state, job, stop)}, and their running jobs hold {used}")
    reasons = list(dict.fromkeys(reasons))
    if None not in stops:
        return reasons
    if not fit(choices, available, lambda choice: allowances(state, job, choice)):
        reasons += _shortages(state, job, available)
    elif holders := [it for it in scheduler.reservations if it.job is not job]:
        kept = f"the free resources are kept for {_jobs([it.job for it in holders])}, ahead of it"
        if (until := min(it.at for it in holders)) < math.inf:
            kept += f"; a job whose h_rt ends by {_time(until)} may use them"
        return [*reasons, kept]
    else:
        return [*reasons, "there is room for it once the jobs ahead of it have been tried"]
    return reasons + _outlook(state, scheduler, job)


def unenforced_limits(state: State, job_class: JobClass, spec: JobSpec) -> list[str]:
    lacking: dict[str, dict[str, None]] = {}
    for choice in job_class.choices:
        queue = choice.settings
        if not (
            spec.resources or spec.bind_cores or queue.default_resources or queue.max_resources
        ):
            continue
        asked = enforced_by(state.settings, state.settings.values(spec.resources, queue))
        if spec.bind_cores:
            asked["core binding"] = "cores"
        for name, limit in asked.items():
            if hosts := state.index.unable_to_enforce(limit, choice.hosts):
                lacking.setdefault(name, {}).update(hosts)
    return [
        f"{name} is not enforced on {_some(hosts)}; `nostray doctor` there says why"
        for name, hosts in lacking.items()
    ]


def _own_reasons(state: State, job: Job) -> list[str]:
    reasons = [state.starts_nothing] if state.starts_nothing else []
    rules = job.rules
    if job.waiting & held_by_managers(job):
        reasons.append("job dropped because of a manager's hold; only a manager can lift it")
    elif job.waiting & job.held:
        reasons.append(f"job dropped because of a hold; `qrls {job.id}` lifts it")
    if job.failed:
        reasons.append(f"job is in error state; `qmod -cj {job.id}` clears it")
    if job.waiting & job.paused:
        reasons.append(
            "job went back to the queue several times in a row, and pauses before its next try"
        )
    first = TaskSet(job.waiting.edges[:_EDGES_EXAMINED])
    if state.waits_for_jobs(job) or any(it.meets(first) for it in state.blocked_tasks(job)):
        reasons.append("job dropped because of job dependencies")
    if rules.not_before is not None and rules.not_before > state.now.wall:
        reasons.append(f"job may not start before {_time(rules.not_before)}")
    if rules.max_running and len(job.runs or ()) >= rules.max_running:
        reasons.append(f"job runs {rules.max_running} tasks, the most that -tc allows")
    return reasons


def _outlook(state: State, scheduler: Scheduler, job: Job) -> list[str]:
    """Who holds what it waits for, who is ahead of it, and when it should start."""
    own = next((it for it in scheduler.reservations if it.job is job), None)
    plan = own or reserve(state, job, sample=_HOSTS_EXAMINED)
    if plan is None:
        return []
    lines, awaited = _holders(state, plan)
    row, first = scheduler.queue.first_of_kind(job) or (None, job)
    if row and first is not job:
        if row.is_overdue:
            why = "it has waited for more than a day"
        elif first.priority > job.priority and (first.priority > 0 or row.user == job.owner.name):
            why = "it has a higher priority"
        elif row.user == job.owner.name:
            why = "it was submitted earlier"
        else:
            why = f"{row.user} has used no more of the cluster lately"
        lines.append(f"{_jobs([first])} is first in line, because {why}")
    if plan.at == math.inf:
        endless = [state.jobs[run.id.job] for run in awaited if end_of(state, run) == math.inf]
        lines.append(f"its start time is unknown, as no time limit (h_rt) ends {_jobs(endless)}")
    elif first is job:
        lines.append(f"it is next in line, and should start by {_time(plan.at)}")
    else:
        lines.append(f"going by time limits, it should start at {_time(plan.at)} or later")
    return lines


def _holders(state: State, plan: Reservation) -> tuple[list[str], list[Run]]:
    by_resource: dict[str, list[Run]] = {}
    for name, runs in plan.shortages(state):
        by_resource.setdefault(name, []).extend(runs)
    lines = [
        f"it waits for {name}, held by {_jobs([state.jobs[run.id.job] for run in runs])}"
        for name, runs in by_resource.items()
        if runs and not (name.startswith("slots of queue") and "slots" in by_resource)
    ]
    return lines, [run for runs in by_resource.values() for run in runs]


def _shortages(state: State, job: Job, available: FreeResources) -> list[str]:
    reasons: dict[str, None] = {}
    for choice in choices_of(state, job):
        suited = state.index.ever_suited(choice.hosts)
        hosts = suited or (it for it in state.hosts.values() if it.record.facts.slots)
        by_reason: dict[str, list[str]] = {}
        for host in islice(hosts, _HOSTS_EXAMINED):
            by_reason.setdefault(_lack_on(host, job, choice, available), []).append(host.name)
        usable = by_reason.pop("", None)
        lines = [f"{_some(hosts)}: {reason}" for reason, hosts in by_reason.items()]
        if len(suited) > _HOSTS_EXAMINED:
            lines.append(f"{len(suited) - _HOSTS_EXAMINED} other hosts are not shown")
        if short := _lack_in_pool(state, choice, available):
            lines = [short]
        elif usable:
            head = ", with a head host that -masterq names" if choice.head else ""
            within = " within the quotas" if allowances(state, job, choice) else ""
            if choice.most_on_a_host < choice.least:
                within += (
                    f"; the queue's maximum on memory allows {choice.most_on_a_host} on a host"
                )
            lines.insert(
                0, f"the hosts cannot give {choice.least} slots by rule {choice.rule}{head}{within}"
            )
        for line in lines or ["no host with slots has reported"]:
            reasons[f"in {choice.queue}, {line}"] = None
    return list(reasons)


def _lack_in_pool(state: State, choice: PlacementChoice, available: FreeResources) -> str:
    for name, amount in choice.from_pool(choice.least).items():
        if state.pool.get(name, 0) - available.taken(choice, None).get(name, 0) < amount:
            return f"the cluster cannot give {_amount(state, name, amount)}"
    return ""


def _lack_on(host: Host, job: Job, choice: PlacementChoice, available: FreeResources) -> str:
    """What keeps the host from giving the least that would be of use. Empty if nothing does."""
    state, is_idle = available.state, isinstance(available, AllResources)
    if host not in state.index.ever_suited(choice.hosts):
        return mismatch(choice.hosts, host, state.settings)
    if not is_idle and is_disabled(state.cluster, host, choice.queue):
        return "the queue is disabled, until a manager's `qmod -e`"
    if not is_idle and host.condition[0] != "up":
        return f"is {host.condition[0]}"
    for name, amount in choice.at_least.items():
        if host.capacity.get(name, 0) < amount:
            return f"has too little {name}"
    taken = available.taken(choice, host)
    if taken.get(EXCLUSIVE) or (choice.exclusive and taken.get("slots")):
        return "is not empty" if choice.exclusive else "is taken by a job that has it to itself"
    for name, amount in choice.on_host(choice.unit).items():
        if name != EXCLUSIVE and host.capacity.get(name, 0) - taken.get(name, 0) < amount:
            return f"cannot give {_amount(state, name, amount)}"
    for allowance in allowances(state, job, choice, unused=is_idle):
        if allowance.room_on(choice, host) < choice.unit:
            return f"quota {allowance.quota.name} leaves {job.owner.name} too little here"
    return ""


def _quota(state: State, job: Job, stop: FullQuota) -> str:
    limit = _amount(state, stop.resource, stop.quota.limits[stop.resource])
    return f"quota {stop.quota.name} allows {job.owner.name} {limit}"


def _amount(state: State, name: str, amount: float) -> str:
    return f"{format_size(amount) if state.settings.is_size(name) else round(amount)} {name}"


def _time(wall: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(min(wall, 253402300799)))


def _jobs(jobs: list[Job]) -> str:
    names = [f"{job.id} ({job.owner.name})" for job in sorted(set(jobs), key=lambda it: it.id)]
    return f"job {names[0]}" if len(names) == 1 else f"jobs {some_of(names, _NAMED)}"


def _some(names: Iterable[str]) -> str:
    return some_of(sorted(names), _NAMED)
