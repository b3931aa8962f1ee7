"""Whose fault it is when a host's jobs have used up their memory."""

from collections.abc import Iterable
from dataclasses import dataclass

from ...common.ids import RunId
from ...common.protocol.master_execd import Dispatch
from ...common.protocol.tasks import MemoryShare

FIRST_VICTIM = 1000  # the highest oom_score_adj


@dataclass(slots=True)
class Holding:
    run: RunId
    share: MemoryShare
    used: int


def share_of(dispatch: Dispatch, host: str, host_slots: int, total: int) -> MemoryShare:
    """What it asked for, or else its slots' part of the host."""
    if request := dispatch.reserved_memory or dispatch.limits.memory:
        return MemoryShare(size=request, total=total, requested=True)
    slots = dispatch.slots_on(host)
    return MemoryShare(size=total * slots // max(1, slots, host_slots), total=total)


def oom_score_adj(share: MemoryShare) -> int:
    """For when the kernel chooses: it kills the process whose size plus adj / 1000 * total is most.

    With this, a process within its job's request scores less than the total, and any process of
    a job that asked for nothing scores more.
    """
    if not share.requested:
        return FIRST_VICTIM
    return max(0, FIRST_VICTIM * (share.total - share.size) // share.total)


def furthest_beyond(holdings: Iterable[Holding]) -> Holding | None:
    beyond = [each for each in holdings if each.used > each.share.size]
    return max(beyond, key=lambda each: each.used - each.share.size, default=None)
