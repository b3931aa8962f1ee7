"""A run's part of the memory that a host's jobs have together."""

from ...common.protocol.master_execd import Dispatch
from ...common.protocol.tasks import MemoryShare


def share_of(dispatch: Dispatch, host: str, host_slots: int, total: int) -> MemoryShare:
    """What it asked for, or else its slots' part of the host."""
    if request := dispatch.reserved_memory or dispatch.limits.memory:
        limited = dispatch.limits.memory is not None
        return MemoryShare(size=request, total=total, requested=True, limited=limited)
    slots = dispatch.slots_on(host)
    return MemoryShare(size=total * slots // max(1, slots, host_slots), total=total)
