"""The one rule for how a tree is stopped: which signal comes first, and when SIGKILL follows.

execd and the shepherd both apply it, each on its own clock, and each keeps the deadline. The
earliest wins, so an order can be repeated at no cost, and can hurry an end but never put it off.
"""

from ..protocol.execd_shepherd import Stop
from ..protocol.tasks import NO_WARNING, Reason, Watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..protocol.master_execd import Kill

SIGKILL, SIGUSR2, SIGTERM = 9, 12, 15
NEVER = float("inf")
KILL_NOW = Stop(reason=Reason.JOB_GONE)  # to follow another Stop; every release takes it for "now"

_AUTOPSY_SECONDS = 30.0


def decide_stop(
    order: Stop,
    watch: Watch,
    now: float,
    earlier: float = NEVER,
    *,
    examined: bool = False,
    usual_grace: float | None = None,
) -> tuple[int, float]:
    """The first signal, and the deadline. `earlier` is the deadline that the tree already has.

    `examined` is for the shepherd that met a limit or a hang, once it has taken the autopsy.
    With a `usual_grace`, a plain stop begins with SIGTERM.
    """
    # To a run's other tasks, a time limit is news of an end whose warning is already over.
    warns = order.reason == Reason.DELETED or (order.reason == Reason.TIME_LIMIT and examined)
    if order.reason == Reason.HUNG and not examined:
        first, grace = SIGKILL, _AUTOPSY_SECONDS
    elif order.signal != SIGKILL:
        first, grace = order.signal, order.grace if order.signal != NO_WARNING else 0.0
    elif usual_grace is not None and order.reason != Reason.SHEPHERD_LOST:
        first, grace = SIGTERM, usual_grace
    elif watch.notify and warns:
        first, grace = SIGUSR2, watch.notify_delay
    else:
        first, grace = SIGKILL, 0.0
    return first, min(earlier, now + grace)


def as_decided(order: Stop, first: int, grace: float) -> Stop:
    """For a shepherd. Those of release 0.1 take a repeated SIGKILL for "now", but no other."""
    return order.replace(signal=first, grace=0.0 if first == SIGKILL else max(grace, 0.0))


def stop_of(kill: "Kill") -> Stop:
    return Stop(reason=kill.reason, detail=kill.detail, signal=kill.signal, grace=kill.grace)
