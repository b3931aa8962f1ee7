"""Answers qalter, qresub and `-w v`, which need a job's stored spec or its predecessors' names."""

from collections.abc import Callable

from ...common.protocol.alteration import Alter, Altered, Resubmit, Resubmitted, Verified, Verify
from ...common.protocol.jobs import JobSpec, User
from ...common.protocol.user_master import Problem, Submit, Submitted
from ..core.requests.submission import Predecessors, new_job, warnings_for
from ..core.requests.validation import validate
from ..core.state_machine import Core
from ..db.damage import DAMAGED_JOB
from ..db.store import Store, submit_token
from ..model.records import Job, Now, RefusedError
from ..model.state import State
from ..scheduling.pending_reasons import why_never
from .names import find_predecessors

_STEPS_PER_KIB = 20  # to read a spec, check it and write it


def alter(core: Core, store: Store, user: User, host: str, request: Alter, now: Now) -> Altered:
    job, spec = _find(core.state, store, user, request.job)
    after = find_predecessors(store, core.state, job.owner, request.changes)
    return core.alter(user, host, spec, request, after, now)


def resubmit(
    state: State, store: Store, user: User, request: Resubmit, submit: Callable[[Submit], object]
) -> Resubmitted:
    answer: object = store.first_answer(user.uid, submit_token(request.token))
    if isinstance(answer, Submitted):
        spec = store.spec(answer.job) or JobSpec(name="")  # the copy may be over
    else:
        spec = _copy(state, store, user, request)
        answer = submit(Submit(token=request.token, spec=spec))
    if not isinstance(answer, Submitted):
        raise RefusedError(Problem.INVALID, "that token has been used; ask again")
    brief = JobSpec(name=spec.name, array=spec.array)
    return Resubmitted(job=answer.job, spec=brief, warnings=answer.warnings)


def _copy(state: State, store: Store, user: User, request: Resubmit) -> JobSpec:
    job, spec = _find(state, store, user, request.job)
    if job.owner.uid != user.uid:
        text = f"denied: only {job.owner.name} may copy job {job.id}, with its environment"
        raise RefusedError(Problem.DENIED, text)
    if spec.interactive:
        raise RefusedError(Problem.INVALID, f"job {job.id} is interactive; run qrsh again")
    return spec.replace(hold=request.hold, session="", priority=min(spec.priority, 0))


def verify(state: State, user: User, host: str, request: Verify) -> Verified:
    validate(state, user, request.job)
    job = new_job(state, user, host, request.job, Predecessors([], []))
    return Verified(never=why_never(state, job), warnings=warnings_for(state, job, request.job, ""))


def _find(state: State, store: Store, user: User, id: int) -> tuple[Job, JobSpec]:
    if (job := state.jobs.get(id)) is None:
        raise RefusedError(Problem.NOT_FOUND, f'job "{id}" does not exist')
    if not state.may_control(user, job.owner):
        text = f"denied: job {id} belongs to {job.owner.name}, and {user.name} is not a manager"
        raise RefusedError(Problem.DENIED, text)
    if (spec := store.spec(id)) is None:
        raise RefusedError(Problem.INVALID, DAMAGED_JOB)
    state.work += _STEPS_PER_KIB * job.kib
    return job, spec
