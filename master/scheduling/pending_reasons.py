"""Says why a job waits, or could never run."""

import time
from collections.abc import Iterable

from ...common.protocol.jobs import JobSpec
from ..model.job_class import JobClass, PlacementChoice
from ..model.records import Host, Job
from ..model.state import State
from .limits import ENFORCED_BY
from .placement import FreeResources, fit, mismatch, pool_shortage, shortage

_HOSTS_NAMED = 3


def why_never(state: State, job_class: JobClass) -> list[str]:
    """Empty if the known hosts could run it, were they all up and idle."""
    if job_class.verdict[0] != state.layout:
        available = FreeResources(state.pool, idle=True, smallest=True)
        reasons = []
        if not fit(job_class.choices, state.hosts.values(), available):
            reasons = _reasons_for_class(state, job_class, available)
        job_class.verdict = state.layout, reasons
    return job_class.verdict[1]


def why_waiting(state: State, job: Job) -> list[str]:
    if not job.waiting:
        return []
    reasons = [state.halted] if state.halted else []
    rules = job.rules
    if job.waiting & job.held:
        reasons.append(f"job dropped because of a hold; `qrls {job.id}` lifts it")
    if job.failed:
        reasons.append(f"job is in error state; `qmod -cj {job.id}` clears it")
    if any(id in state.jobs for id in rules.after_jobs) or any(
        job.waiting & tasks for tasks in state.blocked_tasks(job)
    ):
        reasons.append("job dropped because of job dependencies")
    if rules.not_before is not None and rules.not_before > state.now.wall:
        when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(rules.not_before))
        reasons.append(f"job may not start before {when}")
    if rules.max_running and len(job.runs or ()) >= rules.max_running:
        reasons.append(f"job runs {rules.max_running} tasks, the most that -tc allows")
    if never := why_never(state, job.job_class):
        reasons += [f"job can never run: {reason}" for reason in never]
    elif not reasons:
        available = FreeResources(state.pool, state.pool_used)
        if fit(job.job_class.choices, state.open_hosts, available):
            return ["the free resources are kept for jobs that are ahead of it"]
        reasons = _reasons_for_class(state, job.job_class, available)
    return reasons


def unenforced_limits(state: State, job_class: JobClass, spec: JobSpec) -> list[str]:
    lacking: dict[str, dict[str, None]] = {}
    for choice in job_class.choices:
        if not (spec.resources or spec.bind_cores or choice.settings.default_resources):
            continue
        amounts = state.settings.values(spec.resources, choice.settings).amounts
        asked = {name: limit for name, limit in ENFORCED_BY.items() if name in amounts}
        if spec.bind_cores:
            asked["core binding"] = "cores"
        for name, limit in asked.items():
            for host in state.hosts.values():
                info = host.record.facts
                if info.slots and limit not in info.enforces and not mismatch(choice, host):
                    lacking.setdefault(name, {})[host.name] = None
    if not lacking:
        return []
    return [
        f"{name} is not enforced on {_some(hosts)}; `nostray doctor` there says why"
        for name, hosts in lacking.items()
    ]


def _reasons_for_class(state: State, job_class: JobClass, available: FreeResources) -> list[str]:
    if not job_class.choices:
        return [job_class.problem or "no queue that it may use has that parallel environment"]
    reasons: dict[str, None] = {}
    for choice in job_class.choices:
        by_reason: dict[str, list[str]] = {}
        for host in state.hosts.values():
            if host.record.facts.slots:
                by_reason.setdefault(_reason_on_host(choice, host, available), []).append(host.name)
        usable = by_reason.pop("", None)
        lines = [f"{_some(hosts)}: {reason}" for reason, hosts in by_reason.items()]
        if short := pool_shortage(choice, available):
            lines = [short]
        elif usable:
            lines.insert(0, f"the hosts cannot give {choice.least} slots by rule {choice.rule}")
        for line in lines or ["no host with slots has reported"]:
            reasons[f"in {choice.queue}, {line}"] = None
    return list(reasons)


def _reason_on_host(choice: PlacementChoice, host: Host, available: FreeResources) -> str:
    condition = "up" if available.idle else host.condition[0]
    unavailable = "" if condition == "up" else f"is {condition}"
    return mismatch(choice, host) or unavailable or shortage(choice, host, available)


def _some(names: Iterable[str]) -> str:
    ordered = sorted(names)
    more = len(ordered) - _HOSTS_NAMED
    return ", ".join(ordered[:_HOSTS_NAMED]) + (f" and {more} more" if more > 0 else "")
