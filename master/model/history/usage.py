"""What one finished run asked for and used, and its division among periods."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ....common.protocol.user_master import AccountingRecord
from ....common.units import parse_number, parse_size
from ..resources import MEMORY_REQUESTS, full_names


class Sums(NamedTuple):
    """Amounts times seconds. They travel as a list, so add only at the end."""

    runs: float = 0.0
    slots: float = 0.0
    cpu: float = 0.0
    memory_asked: float = 0.0
    memory_used: float = 0.0
    memory_used_of_asked: float = 0.0  # by the runs that asked for any
    gpus: float = 0.0
    gpus_measured: float = 0.0
    gpus_busy: float = 0.0


class HeldAmounts(NamedTuple):
    """On all of a run's hosts."""

    slots: float
    memory: float
    gpus: float


def holdings(record: AccountingRecord) -> HeldAmounts:
    if amounts := record.amounts:
        return HeldAmounts(*(amounts.get(name, 0.0) for name in ("slots", "memory", "gpu")))
    slots = record.hosts.values()
    if not record.resources:
        return HeldAmounts(sum(slots), 0.0, 0.0)
    # Release 0.1.0 stored only the request.
    asked = full_names(record.resources)
    for_a_host = max(_size(asked[name]) if name in asked else 0 for name in _FOR_A_HOST)
    for_a_slot = _size(asked["h_vmem"]) if "h_vmem" in asked and "h_rss" not in asked else 0
    memory = sum(max(for_a_host, for_a_slot * count) for count in slots)
    return HeldAmounts(sum(slots), memory, (parse_number(asked.get("gpu", "")) or 0) * len(slots))


_FOR_A_HOST = ("h_rss", *MEMORY_REQUESTS)


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError:  # INFINITY, or a site's resource of another kind
        return 0


def span_of(record: AccountingRecord) -> tuple[float, float]:
    """When it began, and how long it ran. A host's clock is believed only within the master's."""
    result = record.result
    if not result.wall_time:  # it never began, or its host or shepherd was lost
        began = next((it.at for it in record.timeline if it.text.startswith("running on")), None)
        if began is None or result.failed_step or began > record.ended_at:
            return record.ended_at, 0.0
        return began, record.ended_at - began
    began = min(max(result.started_at, record.submitted_at), record.ended_at - result.wall_time)
    return began, result.wall_time


def sums_of(record: AccountingRecord, seconds: float) -> Sums:
    usage, held = record.result.usage, holdings(record)
    memory = usage.memory_seconds(seconds, len(record.hosts))
    return Sums(
        1.0,
        held.slots * seconds,
        usage.user_time + usage.system_time,
        held.memory * seconds,
        memory,
        memory if held.memory else 0.0,
        held.gpus * seconds,
        usage.gpus.time if usage.gpus else 0.0,
        usage.gpus.busy_time if usage.gpus else 0.0,
    )


def by_period(
    record: AccountingRecord, edges: Sequence[float]
) -> Iterator[tuple[int, Sequence[float]]]:
    """Each period gets its part of the run's time. The run is counted in the first."""
    began, seconds = span_of(record)
    sums, ended = sums_of(record, seconds), began + seconds
    period = bisect_right(edges, began) - 1
    if 0 <= period < len(edges) - 1 and ended <= edges[period + 1]:
        yield period, sums
        return
    period, runs = max(period, 0), 1.0
    while period < len(edges) - 1 and edges[period] < ended:
        part = (min(ended, edges[period + 1]) - max(began, edges[period])) / seconds
        yield period, [runs, *(amount * part for amount in sums[1:])]
        period, runs = period + 1, 0.0
