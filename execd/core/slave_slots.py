"""How many slave tasks a run may have on one host at a time."""

from ...common.ids import Name
from .model import Run, guest_kind, is_slave

# A task that takes no slot still costs a shepherd, which the job's own limits do not cover.
_GUESTS, _GUESTS_PER_SLOT = 128, 2


def lack_of_room(run: Run, task: Name) -> str:
    """Why that task cannot start; empty if it can. Each kind is counted apart."""
    assert run.dispatch
    kind = guest_kind(task)
    running = sum(is_slave(it.name) and guest_kind(it.name) == kind for it in run.job_tasks())
    if kind:
        slots = run.dispatch.slots_on(run.here)
        if running < _GUESTS + _GUESTS_PER_SLOT * slots:
            return ""
        return (
            f"the job has {running} {kind.rstrip('-')} tasks there, the most that it may; "
            "wait for some to end"
        )
    if running < (slots := run.dispatch.slave_slots):
        return ""
    if slots:
        return (
            f"all {slots} of the job's slots for slave tasks there are in use; wait for a task "
            "to end, or ask for more slots"
        )
    return (
        "the job has no slots for slave tasks there; use a parallel environment "
        "with control_slaves, and ask for more slots"
    )
