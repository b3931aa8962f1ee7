"""Whose fault it is when a host's jobs have used up their memory. execd and shepherds agree."""

from ..protocol.tasks import MemoryShare

FIRST_VICTIM = 1000  # the highest oom_score_adj
SHORTEST_PAUSE = 0.01

_BYTES_PER_CORE_SECOND = 2 << 30  # as fast as jobs can take memory


def margin(total: int) -> int:
    """How far below the limit a job is chosen, so that the kernel need not choose a process."""
    return max(total // 64, min(64 << 20, total // 8))


def last_line(total: int) -> int:
    """Where a shepherd acts. execd has had its turn, at the whole margin."""
    return total - margin(total) // 2


def fence(share: MemoryShare, others: int) -> int:
    """A limit that a job meets only beyond its request, and just before the host meets its own."""
    return max(last_line(share.total) - others, share.size + margin(share.total) // 8)


def seconds_to_take(size: int, cores: int) -> float:
    return max(size / (_BYTES_PER_CORE_SECOND * cores), SHORTEST_PAUSE)


def oom_score_adj(share: MemoryShare, mapped: int = 0) -> int:
    """For when the kernel chooses: it kills the process whose size plus adj / 1000 * total is most.

    With this, a process within its job's request scores less than the total, and any process with
    FIRST_VICTIM scores more. Its size includes the files that it has `mapped`, whoever read them.
    """
    if not share.requested:
        return FIRST_VICTIM
    return max(0, FIRST_VICTIM * (share.total - share.size - mapped) // share.total)


def furthest_beyond(holdings: dict[str, tuple[int, int]]) -> str | None:
    """Of runs, each with what it holds and its share."""
    excess = {run: held - share for run, (held, share) in sorted(holdings.items()) if held > share}
    return max(excess, key=excess.__getitem__, default=None)
