"""Says why a job waits, or could never run."""

import time
from collections.abc import Iterable

from ...common.protocol.jobs import JobSpec
from ..model.job_class import Demand, Option
from ..model.records import Host, Job
from ..model.state import State
from .limits import ENFORCED_BY
from .placement import Supply, fit, mismatch, pool_shortage, shortage

_HOSTS_NAMED = 3


def why_never(state: State, demand: Demand) -> list[str]:
    """Empty if the known hosts could run it, were they all up and idle."""
    if demand.verdict[0] != state.layout:
        supply = Supply(state.pool, idle=True, smallest=True)
        reasons = []
        if not fit(demand.options, state.hosts.values(), supply):
            reasons = _obstacles(state, demand, supply)
        demand.verdict = state.layout, reasons
    return demand.verdict[1]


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
    if never := why_never(state, job.demand):
        reasons += [f"job can never run: {reason}" for reason in never]
    elif not reasons:
        supply = Supply(state.pool, state.pool_used)
        if fit(job.demand.options, state.open_hosts, supply):
            return ["the free resources are kept for jobs that are ahead of it"]
        reasons = _obstacles(state, job.demand, supply)
    return reasons


def unenforced_limits(state: State, demand: Demand, spec: JobSpec) -> list[str]:
    lacking: dict[str, dict[str, None]] = {}
    for option in demand.options:
        if not (spec.resources or spec.bind_cores or option.settings.default_resources):
            continue
        amounts = state.settings.values(spec.resources, option.settings).amounts
        asked = {name: limit for name, limit in ENFORCED_BY.items() if name in amounts}
        if spec.bind_cores:
            asked["core binding"] = "cores"
        for name, limit in asked.items():
            for host in state.hosts.values():
                facts = host.record.facts
                if facts.slots and limit not in facts.enforces and not mismatch(option, host):
                    lacking.setdefault(name, {})[host.name] = None
    if not lacking:
        return []
    return [
        f"{name} is not enforced on {_some(hosts)}; `nostray doctor` there says why"
        for name, hosts in lacking.items()
    ]


def _obstacles(state: State, demand: Demand, supply: Supply) -> list[str]:
    if not demand.options:
        return [demand.problem or "no queue that it may use has that parallel environment"]
    reasons: dict[str, None] = {}
    for option in demand.options:
        by_obstacle: dict[str, list[str]] = {}
        for host in state.hosts.values():
            if host.record.facts.slots:
                by_obstacle.setdefault(_obstacle(option, host, supply), []).append(host.name)
        usable = by_obstacle.pop("", None)
        lines = [f"{_some(hosts)}: {obstacle}" for obstacle, hosts in by_obstacle.items()]
        if short := pool_shortage(option, supply):
            lines = [short]
        elif usable:
            lines.insert(0, f"the hosts cannot give {option.least} slots by rule {option.rule}")
        for line in lines or ["no host with slots has reported"]:
            reasons[f"in {option.queue}, {line}"] = None
    return list(reasons)


def _obstacle(option: Option, host: Host, supply: Supply) -> str:
    condition = "up" if supply.idle else host.condition[0]
    unavailable = "" if condition == "up" else f"is {condition}"
    return mismatch(option, host) or unavailable or shortage(option, host, supply)


def _some(names: Iterable[str]) -> str:
    ordered = sorted(names)
    more = len(ordered) - _HOSTS_NAMED
    return ", ".join(ordered[:_HOSTS_NAMED]) + (f" and {more} more" if more > 0 else "")
