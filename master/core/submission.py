"""Makes a job of a submission."""

import sys
from typing import NamedTuple

from ...common.protocol.jobs import JobSpec, User
from ...common.protocol.user_master import Problem, Submit, Submitted
from ...common.records import encode
from ..model.job_class import JobNeeds
from ..model.outbox import NewJob
from ..model.records import PLAIN_RULES, Job, JobRules, RefusedError
from ..model.resources import for_placement
from ..model.state import State
from ..model.tasksets import NO_TASKS, TaskSet
from ..scheduling.pending_reasons import unenforced_limits, why_never
from ..scheduling.scheduler import Scheduler
from .runs import start_run

_NO_NEEDS = encode(JobNeeds())


class Predecessors(NamedTuple):
    """The ids that `after_jobs` and `after_tasks` stand for."""

    jobs: list[int]
    tasks: list[int]


def submit(
    state: State, user: User, host: str, request: Submit, after: Predecessors, scheduler: Scheduler
) -> Submitted:
    """The spec must have been validated."""
    spec = request.spec
    job = _new_job(state, user, host, spec, after)
    warnings = unenforced_limits(state, job.job_class, spec)
    if never := "; ".join(why_never(state, job.job_class)[:4]):
        if request.verify:
            raise RefusedError(Problem.UNSUITABLE, f"no suitable queues: {never}")
        warnings.insert(0, f"no host can run this job as it is, so it will wait: {never}")
    placement = None
    if request.now:
        placement = None if _must_wait(state, job) else scheduler.plan_now(job)
        if placement is None:
            raise RefusedError(Problem.BUSY, never or "nothing that suits the job is free now")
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


def _must_wait(state: State, job: Job) -> bool:
    rules = job.rules
    later = (rules.not_before or 0) > state.now.wall
    return bool(job.held or rules.after_jobs or rules.after_tasks or later)


def _new_job(state: State, user: User, host: str, spec: JobSpec, after: Predecessors) -> Job:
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
        job_class=state.job_class_for(_needs_of(spec)),
        rules=_rules(state, spec, after),
        unfinished=tasks,
        held=tasks if spec.hold else NO_TASKS,
    )


def _needs_of(spec: JobSpec) -> bytes:
    if not (
        spec.queues or spec.resources or spec.soft_resources or spec.parallel or spec.bind_cores
    ):
        return _NO_NEEDS
    needs = {
        "queues": spec.queues,
        "resources": for_placement(spec.resources),
        "soft_resources": for_placement(spec.soft_resources),
        "parallel": spec.parallel,
        "bind_cores": spec.bind_cores,
    }
    return encode(JobNeeds().replace(**{name: it for name, it in needs.items() if it}))


def _rules(state: State, spec: JobSpec, after: Predecessors) -> JobRules:
    waits = after.jobs or after.tasks or spec.not_before is not None
    if not (waits or spec.array or spec.interactive or spec.rerunnable is not None):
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
        "after_tasks": after_tasks or None,
        "not_before": spec.not_before,
        "rerunnable": spec.rerunnable,
        "interactive": spec.interactive or None,
    }
    given = {name: value for name, value in rules.items() if value is not None}
    return PLAIN_RULES.replace(**given) if given else PLAIN_RULES
