"""Whose hold is on which of a job's tasks. `Job.held` is all the kinds together."""

from functools import reduce
from operator import or_

from ..records import Job
from ..tasksets import NO_TASKS, TaskSet

# Grid Engine's user, operator and system holds, and the user hold that a manager has set.
USER, MANAGER, OPERATOR, SYSTEM = KINDS = tuple("umos")


def _holds_of(job: Job, held: TaskSet) -> dict[str, TaskSet]:
    """Of these held tasks, those under each of KINDS."""
    if job.holds is None:
        return dict.fromkeys(KINDS, NO_TASKS) | {USER: held}
    holds = {kind: tasks & held for kind, tasks in zip(KINDS, job.holds, strict=True)}
    holds[USER] |= held - reduce(or_, list(holds.values())[1:])
    return holds


def held_by_managers(job: Job) -> TaskSet:
    return reduce(or_, job.holds[1:]) & job.held if job.holds else NO_TASKS


def change_holds(job: Job, kinds: str, tasks: TaskSet, hold: bool) -> bool:
    """Whether that changed anything."""
    before = job.held, job.holds
    if job.holds is None and kinds == USER:
        job.held = job.held | tasks if hold else job.held - tasks
    else:
        holds = _holds_of(job, job.held)
        for kind in kinds:
            holds[kind] = holds[kind] | tasks if hold else holds[kind] - tasks
        sets = tuple(holds.values())
        job.held, job.holds = reduce(or_, sets), sets if any(sets[1:]) else None
    return (job.held, job.holds) != before


def hold_letters(job: Job, tasks: TaskSet) -> str:
    """Grid Engine's letters for the holds on any of these tasks."""
    if not job.held:
        return ""
    kinds = (kind for kind, held in _holds_of(job, job.held & tasks).items() if held)
    return "".join(dict.fromkeys(USER if kind == MANAGER else kind for kind in kinds))
