"""The most that any of a job's runs used, and the request that would have fitted them all."""

import math
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field

from ....common.protocol.tasks import Reason
from ....common.protocol.user_master import AccountingRecord
from ....common.units import parse_duration, parse_size
from ....master.model.history.usage import holdings
from ....master.model.resources import MEMORY_REQUESTS, full_names
from ...endings import Ending
from ...gridengine.shared.formats import clock_time

_MARGIN = 1.25
_AFTER_A_KILL = 2  # what it needed is unknown
_AT_A_LIMIT = 0.9
_SPARE_CORE = 0.2  # a helper thread does not need a slot
_MIB = 1 << 20
_LEAST_MEMORY = 64 * _MIB
_RLIMITS_FOR_A_SLOT = ("s_vmem", "h_data", "s_data")


@dataclass
class Peaks:
    """Over the runs that began. Its size does not grow with their number."""

    record: AccountingRecord  # the latest: it stands for the request
    runs: int = 0
    succeeded: int = 0
    wall_time: float = 0.0
    cpu_time: float = 0.0
    cores: float = 0.0
    memory: int = 0  # on one host
    fewest_slots: float = math.inf  # on one host
    most_hosts: int = 0
    gpu_memory: int = 0
    endings: set[str] = field(default_factory=set)

    def add(self, record: AccountingRecord) -> None:
        result, usage = record.result, record.result.usage
        curve, cpu_time = usage.curve, usage.user_time + usage.system_time
        self.record = record
        self.runs += 1
        self.succeeded += Ending(result).succeeded
        self.endings.add(result.reason)
        self.wall_time = max(self.wall_time, result.wall_time)
        self.cpu_time = max(self.cpu_time, cpu_time)
        busiest = max(curve.cpu, default=0) / 100 if curve else 0.0
        self.cores = max(self.cores, busiest, cpu_time / max(result.wall_time, 1.0))
        # The peak is that of one task, and a parallel job may have several on a host.
        on_a_host = curve.most_on_a_host if curve and record.parallel_environment else 0
        self.memory = max(self.memory, usage.peak_memory or 0, on_a_host)
        self.fewest_slots = min([self.fewest_slots, *record.hosts.values()])
        self.most_hosts = max(self.most_hosts, len(record.hosts))
        self.gpu_memory = max(self.gpu_memory, usage.gpus.peak_memory if usage.gpus else 0)

    @property
    def slots(self) -> int:
        return max(1, sum(self.record.hosts.values()))

    @property
    def written(self) -> dict[str, str]:
        return full_names(self.record.default_resources) | full_names(self.record.resources)

    def asked(self, name: str, parse: Callable[[str], float]) -> float:
        try:
            return parse(self.written.get(name, "0"))
        except ValueError:  # INFINITY
            return 0.0


@dataclass
class FittingRequest:
    environment: str
    slots: int
    resources: dict[str, str]
    notes: list[str]

    @property
    def line(self) -> str:
        parallel = ["-pe", self.environment, str(self.slots)] if self.environment else []
        listed = ",".join(f"{name}={text}" for name, text in self.resources.items())
        return shlex.join([*parallel, *(["-l", listed] if listed else [])])


def fit(peaks: Peaks, may_resize: bool) -> FittingRequest:
    """`may_resize`: its parallel environment, if it has one, takes any number of slots."""
    record, slots = peaks.record, peaks.slots
    if may_resize and peaks.most_hosts == 1:
        needed = max(1, math.ceil(peaks.cores - _SPARE_CORE))
        slots = needed if peaks.succeeded else max(needed, slots)
    request = FittingRequest(record.parallel_environment, slots, {}, [])
    if not request.environment and (slots > 1 or "slots" in peaks.written):
        request.resources["slots"] = str(slots)
    if slots > peaks.slots:
        request.notes.append("It kept more cores busy than it had slots.")
    _fit_times(peaks, request)
    _fit_memory(peaks, request)
    if gpus := holdings(record).gpus:
        request.resources["gpu"] = str(round(gpus / len(record.hosts)))
    if not peaks.succeeded:
        request.notes.append("No run succeeded, so nothing is lowered: a whole run may need more.")
    elif peaks.succeeded < peaks.runs:
        request.notes.append("The runs that failed may need more than they used.")
    return request


def _amount(
    peaks: Peaks, asked: float, used: float, was_killed: bool, round_up: Callable[[float], float]
) -> float:
    """Zero if there is nothing to go by."""
    if was_killed:
        return round_up(_AFTER_A_KILL * max(used, asked))
    if not peaks.succeeded:
        return asked if used <= asked or not asked else round_up(_MARGIN * used)
    # What was enough is never raised for the margin's sake: it may be the queue's maximum.
    return min(round_up(_MARGIN * used), asked if asked and used <= asked else math.inf)


def _fit_times(peaks: Peaks, request: FittingRequest) -> None:
    kinds = ("rt", peaks.wall_time, 1, 1), ("cpu", peaks.cpu_time, peaks.slots, request.slots)
    for kind, used, slots_before, slots in kinds:
        soft, hard = (peaks.asked(f"{it}_{kind}", parse_duration) for it in "sh")
        asked = min(filter(None, (soft, hard)), default=0.0) * slots_before
        if kind == "cpu" and not asked:
            continue
        was_killed = Reason.TIME_LIMIT in peaks.endings and 0 < _AT_A_LIMIT * asked <= used
        seconds = _amount(peaks, asked, used, was_killed, _round_time) / slots
        if soft:
            request.resources[f"s_{kind}"] = clock_time(math.ceil(seconds))
        if seconds and (hard or not soft):
            notice = max(0.0, hard - soft) if soft else 0.0
            request.resources[f"h_{kind}"] = clock_time(math.ceil(seconds + notice))
        if was_killed:
            request.notes.append("It ran out of time, so twice its limit is only a guess.")


def _fit_memory(peaks: Peaks, request: FittingRequest) -> None:
    kinds = dict.fromkeys(("h_rss", *MEMORY_REQUESTS), "host") | {"h_vmem": "slot"}
    kinds |= peaks.record.site_memory
    was_killed = Reason.OUT_OF_MEMORY in peaks.endings
    before, after = (
        (peaks.slots, request.slots) if peaks.most_hosts == 1 else (peaks.fewest_slots,) * 2
    )
    named = [name for name in kinds if peaks.asked(name, parse_size)]
    for name in named or ["mem_free"]:
        slots_before, slots = (before, after) if kinds[name] == "slot" else (1, 1)
        asked = peaks.asked(name, parse_size) * slots_before
        size = _amount(peaks, asked, peaks.memory, was_killed, _round_size)
        if size := size if peaks.memory or was_killed else asked:
            request.resources[name] = _size(size / max(1, slots))
    for name in _RLIMITS_FOR_A_SLOT if after < before else ():
        if size := peaks.asked(name, parse_size):
            request.resources[name] = _size(size * before / after)
    if was_killed:
        request.notes.append("It ran out of memory, so twice what it had is only a guess.")


def _round_time(seconds: float) -> float:
    step = 60 if seconds <= 3600 else 900 if seconds <= 86400 else 3600
    return max(1, math.ceil(seconds / step)) * step


def _round_size(size: float) -> float:
    step = max(_LEAST_MEMORY, 1 << max(0, int(size).bit_length() - 4))
    return max(1, math.ceil(size / step)) * step


def _size(size: float) -> str:
    """Exact, so that a request at a queue's maximum stays within it."""
    whole = math.ceil(size)
    units = (("G", 1 << 30), ("M", _MIB), ("g", 10**9), ("m", 10**6))
    exact = (f"{whole // unit}{letter}" for letter, unit in units if whole % unit == 0)
    return next(exact, f"{math.ceil(whole / _MIB)}M")
