"""Makes a job of a submission."""

import sys
from typing import NamedTuple

from ....common.protocol.jobs import JobSpec, User
from ....common.protocol.user_master import Problem, Submit, Submitted
from ....common.records import encode
from ...model.job_class import needs_of
from ...model.outbox import NewJob
from ...model.records import PLAIN_RULES, Holdings, Job, JobRules, RefusedError
from ...model.state import State
from ...model.tasksets import NO_TASKS, TaskSet
from ...scheduling.pending_reasons import unenforced_limits, why_never, why_refused
from ...scheduling.scheduler import Scheduler
from ..runs import start_run
from .unheeded import unheeded_mail, unheeded_resources

_DEPENDENCIES_PER_USER = 1_000_000
_FOLLOWERS_PER_ARRAY = 256  # each is looked at whenever a task of the array ends


class NextInLineError(RefusedError):
    """A job that will not wait found no room, but its turn comes before that of waiting jobs."""


class Predecessors(NamedTuple):
    """The ids that `after_jobs` and `after_tasks` stand for."""

    jobs: list[int]
    tasks: list[int]
    names: tuple[str, ...] = ()  # of `after_jobs`, those that stand for too many to list


def submit(
    state: State, user: User, host: str, request: Submit, after: Predecessors, scheduler: Scheduler
) -> Submitted:
    """The spec must have been validated."""
    spec = request.spec
    job = new_job(state, user, host, spec, after)
    if job.rules is not PLAIN_RULES:
        check_dependencies(state, job)
    if refusal := why_refused(state, job):
        raise RefusedError(Problem.UNSUITABLE, f"no suitable queues: {refusal}")
    if (never := "; ".join(why_never(state, job)[:4])) and request.verify:
        raise RefusedError(Problem.UNSUITABLE, f"no suitable queues: {never}")
    warnings = warnings_for(state, job, spec, never)
    placement = None
    if request.now:
        could_start = not never and not _must_wait(state, job)
        placement = scheduler.plan_now(job) if could_start else None
        if placement is None:
            error = NextInLineError if could_start and scheduler.is_ahead(job) else RefusedError
            raise error(Problem.BUSY, never or "nothing that suits the job is free now")
    answer = Submitted(job=job.id, warnings=warnings, event_cursor=state.cluster.last_event)
    state.cluster.last_job = job.id
    state.out.cluster_changed = True
    state.out.new_jobs.append(NewJob(job, spec, request.token, answer))
    state.add_job(job)
    state.counters["jobs_submitted"] += 1
    state.log("submitted", job=job.id, host=host, owner=user.name, name=job.name)
    if placement:
        start_run(state, job, placement)
    return answer


def warnings_for(state: State, job: Job, spec: JobSpec, never: str) -> list[str]:
    warnings = [f"no host can run this job as it is, so it will wait: {never}"] if never else []
    warnings += unenforced_limits(state, job.job_class, spec)
    warnings += unheeded_resources(state.settings, job.job_class, spec)
    return warnings + unheeded_mail(state, job.owner.name, spec) if spec.mail_events else warnings


def check_dependencies(state: State, job: Job) -> None:
    own = Holdings()
    own.count(job, 1)
    state.work += own.dependencies
    if state.holdings[job.owner.uid].dependencies + own.dependencies > _DEPENDENCIES_PER_USER:
        raise RefusedError(
            Problem.OVER_LIMIT,
            f"the jobs of {job.owner.name} may list {_DEPENDENCIES_PER_USER} predecessors in all; "
            "give the predecessors one name, and use that in -hold_jid",
        )
    for id in job.rules.after_tasks:
        if len(state.task_successors.get(id, ())) >= _FOLLOWERS_PER_ARRAY:
            text = f"{_FOLLOWERS_PER_ARRAY} jobs follow job {id} task by task; use -hold_jid"
            raise RefusedError(Problem.OVER_LIMIT, text)


def _must_wait(state: State, job: Job) -> bool:
    rules = job.rules
    later = (rules.not_before or 0) > state.now.wall
    return bool(job.held or rules.after_jobs or rules.after_names or rules.after_tasks or later)


def new_job(state: State, user: User, host: str, spec: JobSpec, after: Predecessors) -> Job:
    array = spec.array
    tasks = TaskSet.span(0, (array.last - array.first) // array.step + 1 if array else 1)
    return Job(
        id=state.cluster.last_job + 1,
        name=spec.name,
        owner=state.owner_for(encode(user)),
        submit_host=host,
        submitted_at=state.now.wall,
        priority=spec.priority,
        session=sys.intern(spec.session),
        job_class=state.job_class_for(needs_of(spec)),
        rules=_rules(state, spec, after),
        unfinished=tasks,
        held=tasks if spec.hold else NO_TASKS,
    )


def _rules(state: State, spec: JobSpec, after: Predecessors) -> JobRules:
    waits = after.jobs or after.tasks or after.names or spec.not_before is not None
    is_told = spec.notify or spec.mail_events
    if not (waits or spec.array or spec.interactive or is_told or spec.rerunnable is not None):
        return PLAIN_RULES
    after_tasks = sorted({id for id in after.tasks if id in state.jobs})
    for id in after_tasks:
        ours, theirs = spec.array, state.jobs[id].rules.array
        if not ours or not theirs or (ours.first, ours.step) != (theirs.first, theirs.step):
            raise RefusedError(
                Problem.INVALID,
                f"-hold_jid_ad needs arrays with the same first task and step, and job {id} is "
                "not one; use -hold_jid",
            )
    rules = {
        "array": spec.array,
        "max_running": spec.max_running or None,
        "after_jobs": sorted({id for id in after.jobs if id in state.jobs}) or None,
        "after_names": list(after.names) or None,
        "after_tasks": after_tasks or None,
        "not_before": spec.not_before,
        "rerunnable": spec.rerunnable,
        "interactive": spec.interactive or None,
        "notify": spec.notify or None,
        "mail": spec.mail_events or None,
    }
    given = {name: value for name, value in rules.items() if value is not None}
    return PLAIN_RULES.replace(**given) if given else PLAIN_RULES
