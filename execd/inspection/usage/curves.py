"""Each run's usage over time, in a fixed space and for a fixed share of one core."""

import threading
import time
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise

from ....common.containment import Container
from ....common.daemon.loop import Loop
from ....common.ids import RunId
from ....common.protocol.tasks import UsageCurve
from ....common.protocol.user_execd import RunView, UsageSample
from ....common.records import Record
from ...host.spool import Spool
from .counts import cpu_time, memory_held

MOST_SAMPLES = 64
MOST_STEPS = 32

_SHORTEST_PAUSE = 2.0
_SHARE_OF_A_CORE = 0.0005  # the pause grows with the cost of a round, to stay under this
_IDLE_CORES = 0.01
_FIELDS = 3  # time, CPU time, memory
_SAMPLES_FOR_A_CURVE = 3
_SAVE_SECONDS = 600.0
_SAVES_PER_ROUND = 32


class SavedHistory(Record):
    """In the spool, for the next execd."""

    samples: list[float]
    step: float
    memory_time: float


class History:
    """Spans the run's whole life: when it is full, every other sample is merged into the next."""

    __slots__ = ("_busy_at", "_memory", "_memory_time", "_rate", "_samples", "_step", "saved_at")

    def __init__(self) -> None:
        self._samples = array("d")
        self._step = _SHORTEST_PAUSE
        self._rate: float | None = None
        self._busy_at = 0.0
        self._memory = 0.0
        self._memory_time = 0.0  # byte-seconds, since the first sample
        self.saved_at = time.monotonic()

    @classmethod
    def restored(cls, saved: SavedHistory | None, now: float) -> "History":
        """Empty if the times do not lead up to now, as after a reboot."""
        history = cls()
        times = [*saved.samples[::_FIELDS], now] if saved else []
        is_rising = all(earlier < later for earlier, later in pairwise(times))
        if saved and saved.samples and len(saved.samples) % _FIELDS == 0 and is_rising:
            history._samples, history._step = array("d", saved.samples), saved.step
            history._memory, history._memory_time = saved.samples[-1], saved.memory_time
            history._busy_at = now
        return history

    def saved(self) -> SavedHistory:
        samples = self._samples.tolist()
        return SavedHistory(samples=samples, step=self._step, memory_time=self._memory_time)

    def memory_unless_it_ran(self, cpu: float) -> float | None:
        """A run that has not run has allocated nothing, which spares a walk of its processes."""
        return self._memory if self._samples and cpu == self._samples[-2] else None

    def add(self, now: float, cpu: float, memory: float) -> None:
        samples, before, self._memory = self._samples, self._memory, memory
        if samples:
            self._memory_time += (before + memory) / 2 * (now - samples[-3])
            cpu = max(cpu, samples[-2])  # with no cgroup, a walk can miss an exiting process
            self._rate = (cpu - samples[-2]) / (now - samples[-3])
        if self._rate is None or self._rate >= _IDLE_CORES:
            self._busy_at = now
        if len(samples) > _FIELDS and samples[-3] - samples[-6] < self._step:
            memory = max(memory, samples[-1])
            del samples[-_FIELDS:]
        elif len(samples) == MOST_SAMPLES * _FIELDS:
            self._thin()
        self._samples.extend((now, cpu, memory))

    def _thin(self) -> None:
        rows = self._rows()
        self._samples = array("d", rows[0])
        for at in range(1, len(rows), 2):
            pair = rows[at : at + 2]
            self._samples.extend((*pair[-1][:2], max(row[2] for row in pair)))
        self._step = 2 * (rows[-1][0] - rows[0][0]) / MOST_SAMPLES

    def _rows(self) -> list[list[float]]:
        flat = self._samples.tolist()
        return [flat[at : at + _FIELDS] for at in range(0, len(flat), _FIELDS)]

    def curve(self) -> UsageCurve | None:
        if len(self._samples) < _SAMPLES_FOR_A_CURVE * _FIELDS:
            return None
        times, cpu, memory = (self._samples[field::_FIELDS] for field in range(_FIELDS))
        seconds, steps = times[-1] - times[0], min(MOST_STEPS, len(times) - 1)
        edges = [times[0] + seconds * step / steps for step in range(steps)] + [times[-1]]

        def cpu_by(moment: float) -> float:
            at = max(1, bisect_left(times, moment))
            part = (moment - times[at - 1]) / (times[at] - times[at - 1])
            return cpu[at - 1] + part * (cpu[at] - cpu[at - 1])

        def most_between(start: float, end: float) -> float:
            """A sample holds the most since the one before."""
            first = bisect_right(times, start) if start > times[0] else 0
            return max(memory[first : bisect_left(times, end) + 1])

        spans = list(pairwise(edges))
        return UsageCurve(
            seconds=seconds,
            cpu=[round(100 * (cpu_by(end) - cpu_by(at)) / (end - at)) for at, end in spans],
            memory=[int(most_between(*span)) >> 10 for span in spans],
            mean_memory=round(self._memory_time / seconds),
            most_on_a_host=int(max(memory)),
        )

    def annotate(self, view: RunView, now: float, with_samples: bool) -> RunView:
        if self._rate is not None:
            view = view.replace(cpu_rate=self._rate, idle_for=self._samples[-3] - self._busy_at)
        if with_samples:
            samples = [
                UsageSample(ago=now - at, cpu_time=cpu, memory=int(memory))
                for at, cpu, memory in self._rows()
            ]
            view = view.replace(history=samples)
        return view


@dataclass(slots=True)
class SampledRun:
    """One run, for one round of sampling."""

    run: RunId
    container: Container
    shepherds: list[int]
    cpu_of_ended_tasks: float


class Sampler:
    """Reads in a thread, so a job that makes reading slow or endless delays only the next round."""

    def __init__(self, loop: Loop, spool: Spool, runs: Callable[[], list[SampledRun]]) -> None:
        self._spool = spool
        self._sampled_runs = runs
        self._histories: dict[RunId, History] = {}
        self._lock = threading.Lock()  # never held across a system call
        self._thread: threading.Thread | None = None
        self._next_round = 0.0
        loop.call_every(_SHORTEST_PAUSE, self._begin_round)

    def __len__(self) -> int:
        return len(self._histories)

    def annotate(self, view: RunView, with_samples: bool) -> RunView:
        now = time.monotonic()
        with self._lock:
            history = self._histories.get(view.run)
            return history.annotate(view, now, with_samples) if history else view

    def adopt(self, runs: list[RunId]) -> None:
        """Takes up the histories that the last execd saved."""
        for run in runs:
            saved = self._spool.read(SavedHistory, self._path(run))
            self._histories[run] = History.restored(saved, time.monotonic())

    def curve_of(self, run: RunId) -> UsageCurve | None:
        if not (history := self._histories.get(run)):
            return None
        with self._lock:
            curve = history.curve()
        if curve:
            self._save(run)  # a restart before the master has it would lose it
        return curve

    def save(self) -> None:
        for each in self._sampled_runs():
            if each.run in self._histories:
                self._save(each.run)

    def _save(self, run: RunId) -> None:
        history = self._histories[run]
        history.saved_at = time.monotonic()
        with self._lock:
            saved = history.saved()
        with suppress(OSError):
            self._spool.write(self._path(run), saved)

    def _path(self, run: RunId) -> str:
        return f"{self._spool.run_folder(run)}/usage-history"

    def _begin_round(self) -> None:
        if (self._thread and self._thread.is_alive()) or time.monotonic() < self._next_round:
            return
        began = time.thread_time()
        runs = self._sampled_runs()
        known = self._histories
        self._histories = {each.run: known.get(each.run) or History() for each in runs}
        due_before = time.monotonic() - _SAVE_SECONDS
        due = (run for run, history in self._histories.items() if history.saved_at < due_before)
        for run in islice(due, _SAVES_PER_ROUND):
            self._save(run)
        if runs:
            arguments = runs, time.thread_time() - began
            self._thread = threading.Thread(target=self._sample, args=arguments, daemon=True)
            try:
                self._thread.start()
            except RuntimeError:  # the host is out of processes; a gap in a graph is no harm
                self._thread = None

    def _sample(self, runs: list[SampledRun], cost_so_far: float) -> None:
        for each in runs:
            cpu = cpu_time(each.container, each.shepherds, each.cpu_of_ended_tasks)
            history = self._histories[each.run]
            memory = history.memory_unless_it_ran(cpu)
            if memory is None:
                memory = memory_held(each.container, each.shepherds)
            now = time.monotonic()
            with self._lock:
                history.add(now, cpu, memory)
        cost = cost_so_far + time.thread_time()
        self._next_round = time.monotonic() + cost / _SHARE_OF_A_CORE
