"""How a job's ending reads in DRMAA: a status, and a list of usage figures."""

from array import array
from typing import NamedTuple

from ...common.protocol.tasks import TaskResult
from ..endings import ABORTED, SIGNALED, Ending
from ..gridengine.accounting.fields import COUNTERS, SIZE_COUNTERS

_CORE_DUMPED = 0x400
_COUNTERS = (*SIZE_COUNTERS, *COUNTERS)
_FIGURES = (
    *("start_time", "end_time", "exit_status", "signal", "ru_wallclock", "ru_utime", "ru_stime"),
    *("cpu", "mem", "io", "iow", "maxvmem"),
    *_COUNTERS,
)


class WaitResult(NamedTuple):
    """Small, since a session may hold very many that nobody has waited for."""

    status: int
    figures: "array[float] | None"  # in the order of _FIGURES

    def usage(self, submitted_at: float | None) -> list[str]:
        if self.figures is None:
            return []
        figures = dict(zip(_FIGURES, self.figures, strict=True))
        figures["submission_time"] = int(submitted_at or figures["start_time"])
        return [f"{name}={value:.4f}" for name, value in figures.items()]


NEVER_RAN = WaitResult(ABORTED | 1, None)


def ending_of(result: TaskResult | None) -> WaitResult:
    if result is None:
        return NEVER_RAN
    usage, ending = result.usage, Ending(result)
    figures = (
        int(result.started_at),
        int(result.started_at + result.wall_time),
        ending.status,
        ending.signal or 0,
        result.wall_time,
        usage.user_time,
        usage.system_time,
        usage.user_time + usage.system_time,
        0,
        ((usage.read_bytes or 0) + (usage.written_bytes or 0)) / (1 << 30),
        0,
        usage.peak_memory or 0,
        *(usage.counters.get(name.removeprefix("ru_"), 0) for name in _COUNTERS),
    )
    return WaitResult(_status_of(ending, result), array("d", figures))


def _status_of(ending: Ending, result: TaskResult) -> int:
    """Its kind, plus a signal or an exit code."""
    if ending.drmaa == SIGNALED and ending.signal:
        return SIGNALED | ending.signal | (_CORE_DUMPED if result.core_dumped else 0)
    return ending.drmaa | ending.status & 0xFF
