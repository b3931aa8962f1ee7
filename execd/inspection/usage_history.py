"""Each run's usage over time, in a fixed space and for a fixed share of one core."""

import threading
import time
from array import array
from collections.abc import Callable
from dataclasses import dataclass

from ...common.containment import Container
from ...common.daemon.loop import Loop
from ...common.ids import RunId
from ...common.protocol.user_execd import RunView, UsageSample
from .usage import cpu_time, members, resident_memory

MOST_SAMPLES = 64

_SHORTEST_PAUSE = 2.0
_SHARE_OF_A_CORE = 0.0005  # the pause grows with the cost of a round, to stay under this
_IDLE_CORES = 0.01
_FIELDS = 3  # time, CPU time, memory


class History:
    """Spans the run's whole life: when it is full, every other sample is merged into the next."""

    __slots__ = ("_busy_at", "_memory", "_rate", "_samples", "_step")

    def __init__(self) -> None:
        self._samples = array("d")
        self._step = _SHORTEST_PAUSE
        self._rate: float | None = None
        self._busy_at = 0.0
        self._memory = 0.0

    def memory_unless_it_ran(self, cpu: float) -> float | None:
        """A run that has not run has allocated nothing, which spares a walk of its processes."""
        return self._memory if self._samples and cpu == self._samples[-2] else None

    def add(self, now: float, cpu: float, memory: float) -> None:
        samples, self._memory = self._samples, memory
        if samples:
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

    def __init__(self, loop: Loop, runs: Callable[[], list[SampledRun]]) -> None:
        self._loop = loop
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

    def _begin_round(self) -> None:
        if (self._thread and self._thread.is_alive()) or time.monotonic() < self._next_round:
            return
        began = time.thread_time()
        runs = self._sampled_runs()
        known = self._histories
        self._histories = {each.run: known.get(each.run) or History() for each in runs}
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
                memory = sum(map(resident_memory, members(each.container, each.shepherds)))
            now = time.monotonic()
            with self._lock:
                history.add(now, cpu, memory)
        cost = cost_so_far + time.thread_time()
        self._next_round = time.monotonic() + cost / _SHARE_OF_A_CORE
