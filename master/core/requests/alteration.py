"""What qalter does to a job."""

import math

from ....common.protocol.alteration import Alter, Altered
from ....common.protocol.execd_shepherd import TimeLimits
from ....common.protocol.jobs import JobSpec, User, changed_context
from ....common.protocol.user_master import Problem
from ...model.config import QueueSettings
from ...model.job_class import needs_of
from ...model.matching.patterns import JobNames
from ...model.records import Job, RefusedError, Run
from ...model.resources import full_names
from ...model.state import State
from ...scheduling.pending_reasons import why_never, why_refused
from ..orders import send_want
from ..runs import note
from .submission import Predecessors, check_dependencies, new_job, warnings_for
from .unheeded import unheeded_mail
from .validation import check_holdings_of_bytes, check_spec

_WHILE_RUNNING = {"priority", "rerunnable", "max_running", "mail_events", "mail_to", "context"}
_NEEDS = {"resources", "soft_resources", "queues", "master_queues", "parallel"}
# These touch only the tasks that wait. The others would misdescribe those that run.
_WHILE_SOME_WAIT = {*_WHILE_RUNNING, *_NEEDS, "after_jobs", "after_tasks", "not_before"}
_FOR_MANAGERS = {*_WHILE_SOME_WAIT, "name", "project", "account", "bind_cores", "bind_slots"}
# With these, a manager could run any command as the owner.
_FOR_THE_OWNER = {"words", "shell", "directory", "environment", "stdin", "stdout", "stderr"}
_CHANGEABLE = {*_FOR_MANAGERS, *_FOR_THE_OWNER, "join_streams", "notify"}
_TIME_LIMITS = {"h_rt", "s_rt"}
_RESTRAINTS = {
    "max_running": "-tc",
    "not_before": "-a",
    "after_jobs": "-hold_jid",
    "after_tasks": "-hold_jid_ad",
}
_MOST_DEPENDENCIES_FOLLOWED = 200_000


def alter(
    state: State, user: User, host: str, job: Job, old: JobSpec, request: Alter, after: Predecessors
) -> Altered:
    """Raises RefusedError before it changes anything. `after` is that of `request.changes`."""
    spec = _with_changes(old, request)
    limits = _time_limits_in(state, user, job, old, request)
    if limits:
        spec = spec.replace(resources=full_names(old.resources) | limits)
    changed = {it for it in _CHANGEABLE if getattr(spec, it) != getattr(old, it)}
    _check_allowed(state, user, job, spec, changed - {"resources"} if limits else changed)
    check_spec(state, spec)
    if changed & {"environment", "words", "context"}:
        check_holdings_of_bytes(state, job.owner)
    # A name may stand for other jobs now than it did.
    changed |= {"after_jobs", "after_tasks"} & set(request.changed_fields) if job.waiting else set()
    restraints = _restraints(state, user, job, spec, request, changed)
    draft = new_job(state, job.owner, host, spec, _predecessors(state, job, after, changed))
    if changed & {"after_jobs", "after_tasks"}:
        check_dependencies(state, draft)
    warnings = unheeded_mail(state, job.owner.name, spec) if spec.mail_events else []
    if job.waiting and (needs_of(spec) != job.job_class.key or request.verify):
        never = "; ".join(why_never(state, draft)[:4])
        if refusal := why_refused(state, draft) or (request.verify and never):
            raise RefusedError(Problem.UNSUITABLE, f"no suitable queues: {refusal}")
        warnings = warnings_for(state, draft, spec, never)
    if dropped := full_names(old.resources).keys() - full_names(spec.resources).keys():
        names = ", ".join(sorted(dropped))
        warnings.append(f"-l replaces the whole list, so job {job.id} no longer asks for {names}")

    for run in (job.runs or {}).values() if limits or "resources" in changed else ():
        if run.resources is None:
            run.resources = old.resources
            state.out.runs[run.id] = run
        if limits and not run.cause:
            warnings += _change_time_limits(state, run, limits, user.name)
        state.work += len(run.shares)
    job.name, job.priority, job.job_class = spec.name, spec.priority, draft.job_class
    state.change_rules(
        job, draft.rules.replace(set_by_manager=restraints) if restraints else draft.rules
    )
    state.out.altered.append((job, spec))
    state.log("altered", job=job.id, by=user.name, changed=",".join(sorted(changed)))
    return Altered(
        user=user.name,
        host=host,
        waits_for=[id for id in job.rules.after_jobs if id in state.jobs],
        waits_for_tasks=[id for id in job.rules.after_tasks if id in state.jobs],
        warnings=list(dict.fromkeys(warnings))[:16],
    )


def _with_changes(old: JobSpec, request: Alter) -> JobSpec:
    if unknown := set(request.changed_fields) - _CHANGEABLE:
        text = f"a job's {min(unknown)[:64]} cannot be changed; submit a new one"
        raise RefusedError(Problem.INVALID, text)
    changes = {name: getattr(request.changes, name) for name in request.changed_fields}
    if "words" in changes and old.script is None:
        changes["words"] = old.words[:1] + changes["words"]
    if request.context_changes:
        changes["context"] = changed_context(old.context, request.context_changes)
    return old.replace(**changes)


def _check_allowed(state: State, user: User, job: Job, spec: JobSpec, changed: set[str]) -> None:
    if spec.priority > job.priority and not state.is_manager(user):
        text = f'denied: "{user.name}" must be operator to increase job priority'
        raise RefusedError(Problem.DENIED, text)
    if user.uid not in (job.owner.uid, 0) and changed - _FOR_MANAGERS:
        text = f"denied: only {job.owner.name} may change what job {job.id} runs, reads and writes"
        raise RefusedError(Problem.DENIED, text)
    if job.runs and changed - (_WHILE_SOME_WAIT if job.waiting else _WHILE_RUNNING):
        more = "-l, -q, -pe, -a, -hold_jid, " if job.waiting else ""
        raise RefusedError(
            Problem.INVALID,
            f"job {job.id} has started, so only {more}-p, -r, -tc, -h, its mail and its context "
            "can be changed, and by a manager its time limits, with -l h_rt or s_rt alone",
        )


def _restraints(
    state: State, user: User, job: Job, spec: JobSpec, request: Alter, changed: set[str]
) -> list[str]:
    """The job's `set_by_manager` after this request, which is refused if it would undo one."""
    fields = set(job.rules.set_by_manager)
    if user.uid != job.owner.uid:
        fields |= _RESTRAINTS.keys() & request.changed_fields
    elif (undone := fields & changed) and not state.is_manager(user):
        option = _RESTRAINTS[min(undone)]
        text = (
            f"denied: a manager has set {option} of job {job.id}, and only a manager can change it"
        )
        raise RefusedError(Problem.DENIED, text)
    return sorted(name for name in fields if getattr(spec, name))


def _time_limits_in(
    state: State, user: User, job: Job, old: JobSpec, request: Alter
) -> dict[str, str]:
    """The new limits of its running tasks, if the request is a manager's for that.

    It may repeat the job's other resources, as Grid Engine's users do.
    """
    if not (job.runs and "resources" in request.changed_fields and state.is_manager(user)):
        return {}
    asked, had = full_names(request.changes.resources), full_names(old.resources)
    limits = {name: text for name, text in asked.items() if name in _TIME_LIMITS}
    if any(had.get(name) != text for name, text in asked.items() if name not in limits):
        return {}
    if limits and not all(run.takes_time_limits or run.cause for run in job.runs.values()):
        text = f"job {job.id} was started by nostray 0.1.0, which cannot change a time limit"
        raise RefusedError(Problem.INVALID, text)
    return limits


def _change_time_limits(state: State, run: Run, limits: dict[str, str], by: str) -> list[str]:
    """Returns warnings."""
    queue = state.settings.queues.get(run.queue) or QueueSettings()
    run.resources = full_names(run.resources or {}) | limits
    written = {name: text for name, text in run.resources.items() if name in _TIME_LIMITS}
    amounts = state.settings.values(written, queue).amounts
    run.time_limits = TimeLimits(timeout=amounts.get("h_rt"), soft_timeout=amounts.get("s_rt"))
    hard, soft = (amounts.get(name, math.inf) for name in ("h_rt", "s_rt"))
    duration = min(hard, soft + queue.notify_delay)
    run.ends_by = run.placed_at + duration if duration < math.inf else None
    note(state, run, f"{by} set {', '.join(map('='.join, limits.items()))}")
    send_want(state, run)
    warnings = []
    if state.hosts[run.head].silent:
        warnings.append(f"{run.head} is not reporting; the old limit holds until it does")
    if duration < hard and "s_rt" not in limits:
        warnings.append(f"s_rt ends job {run.id.job} sooner; change that too")
    return warnings


def _predecessors(state: State, job: Job, asked: Predecessors, changed: set[str]) -> Predecessors:
    """Those that the job is to have."""
    rules = job.rules
    after = Predecessors(rules.after_jobs, rules.after_tasks, tuple(rules.after_names))
    if "after_jobs" in changed:
        if asked.names:
            text = f'too many jobs have names like "{asked.names[0]}" for qalter; give their ids'
            raise RefusedError(Problem.OVER_LIMIT, text)
        after = after._replace(jobs=asked.jobs, names=())
    if "after_tasks" in changed:
        after = after._replace(tasks=asked.tasks)
    if changed & {"after_jobs", "after_tasks"}:
        _refuse_cycle(state, job, [*after.jobs, *after.tasks])
    return after


def _refuse_cycle(state: State, job: Job, predecessors: list[int]) -> None:
    if job.id in predecessors:
        text = f'denied: job "{job.id}" may not be its own jobnet predecessor'
        raise RefusedError(Problem.INVALID, text)
    seen, followed = set(predecessors), 0
    ahead = [state.jobs[id] for id in seen if id in state.jobs]
    while ahead and followed < _MOST_DEPENDENCIES_FOLLOWED:
        other = ahead.pop()
        awaited = {*other.rules.after_jobs, *other.rules.after_tasks}
        followed += 1 + len(awaited)
        if job.id in awaited or _awaits_by_name(other, job):
            raise RefusedError(
                Problem.INVALID,
                f"job {job.id} dependency change would generate a dependency cycle with "
                f"job {other.id}",
            )
        ahead += [state.jobs[id] for id in awaited - seen if id in state.jobs]
        seen |= awaited
    state.work += followed
    if ahead:
        text = "those jobs wait for too many others to rule out a cycle; submit a new job instead"
        raise RefusedError(Problem.OVER_LIMIT, text)


def _awaits_by_name(follower: Job, job: Job) -> bool:
    names = follower.rules.after_names
    if not names or follower.owner.uid != job.owner.uid or follower.id < job.id:
        return False
    return bool(JobNames(names, brackets_too=True).stand_for(job.name))
