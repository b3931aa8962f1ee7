"""How a job's ending reads in DRMAA: a status, and a list of usage figures."""

from array import array
from typing import NamedTuple

from ...common.protocol.tasks import Reason, TaskResult
from ..gridengine.shared.endings import exit_status

# A status is these flags plus an exit code or a signal. libdrmaa/status.c takes it apart.
EXITED, SIGNALED, CORE_DUMPED, ABORTED = 0x100, 0x200, 0x400, 0x800

_APPLICATION_ERROR = 100
_COUNTERS = (
    *("maxrss", "ixrss", "ismrss", "idrss", "isrss", "minflt", "majflt", "nswap", "inblock"),
    *("oublock", "msgsnd", "msgrcv", "nsignals", "nvcsw", "nivcsw"),
)
_FIGURES = (
    *("start_time", "end_time", "exit_status", "signal", "ru_wallclock", "ru_utime", "ru_stime"),
    *("cpu", "mem", "io", "iow", "maxvmem"),
    *(f"ru_{name}" for name in _COUNTERS),
)


class Ending(NamedTuple):
    """Small, since a session may hold very many that nobody has waited for."""

    status: int
    figures: "array[float] | None"  # in the order of _FIGURES

    def usage(self, submitted_at: float | None) -> list[str]:
        if self.figures is None:
            return []
        figures = dict(zip(_FIGURES, self.figures, strict=True))
        figures["submission_time"] = int(submitted_at or figures["start_time"])
        return [f"{name}={value:.4f}" for name, value in figures.items()]


NEVER_RAN = Ending(ABORTED | 1, None)


def ending_of(result: TaskResult | None) -> Ending:
    if result is None:
        return NEVER_RAN
    usage = result.usage
    figures = (
        int(result.started_at),
        int(result.started_at + result.wall_time),
        exit_status(result),
        result.signal or 0,
        result.wall_time,
        usage.user_time,
        usage.system_time,
        usage.user_time + usage.system_time,
        0,
        ((usage.read_bytes or 0) + (usage.written_bytes or 0)) / (1 << 30),
        0,
        usage.peak_memory or 0,
        *(usage.counters.get(name, 0) for name in _COUNTERS),
    )
    return Ending(_status_of(result), array("d", figures))


def _status_of(result: TaskResult) -> int:
    if result.reason == Reason.EXIT and result.exit_code not in (None, _APPLICATION_ERROR):
        return EXITED | exit_status(result) & 0xFF
    killed = (Reason.SIGNAL, Reason.TIME_LIMIT, Reason.OUT_OF_MEMORY, Reason.HUNG)
    if result.reason in killed and result.signal is not None:
        return SIGNALED | result.signal | (CORE_DUMPED if result.core_dumped else 0)
    return ABORTED | (exit_status(result) & 0xFF or 1)
