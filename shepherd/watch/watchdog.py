"""Decides when a tree has run out of time, or hangs.

Time suspended or frozen does not count, but for the time limits after `count_pauses`.
"""

import os
import time
from collections.abc import Callable

from ...common.linux.files import read_file
from ...common.protocol.execd_shepherd import TimeLimits
from ...common.protocol.jobs import User
from ...common.protocol.tasks import Watch
from ...common.text import printable
from ...common.units import format_duration
from ..loop import EventLoop
from ..tree import Tree
from .output import OutputWatch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .gpus import GpuWatch

TIMEOUT, SOFT_TIMEOUT, CPU_TIME = "timeout", "soft-timeout", "cpu-time"
IDLE, SILENCE, LINGER = "idle", "silence", "linger"
GPU_IDLE, GPU_WARNING, GPU_UNKNOWN = "gpu-idle", "gpu-warning", "gpu-unknown"

_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 0.05, 5.0
_LOOKS_PER_LIMIT, _LONGEST_LOOK_AWAY = 50, 60.0
_USUAL_LATENESS = 0.25
_CORES = os.cpu_count() or 1


def sampling_interval(watch: Watch) -> float:
    linger = None if watch.done_when is None else watch.linger
    spans = [watch.idle, watch.silence, watch.gpu_idle, linger]
    shortest = min(span for span in spans if span is not None)
    return min(max(shortest / 10, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)


def _busy_time() -> float:
    """Ours, on a core or queued for one. It stands still while we are frozen."""
    queued = read_file("/proc/thread-self/schedstat").split()[1:2]
    return time.thread_time() + sum(map(int, queued)) / 1e9


class Watchdog:
    """Calls `on_change(rule, detail)` when a rule comes true, and with None when it ceases."""

    def __init__(
        self,
        loop: EventLoop,
        tree: Tree,
        watch: Watch,
        cpu_limit: float | None,
        on_change: Callable[[str, str | None], None],
        *,
        shared: bool = False,
        owner: User | None = None,
    ) -> None:
        """`shared`: the run's other tasks are watched too, and all are judged together."""
        self.outputs: list[OutputWatch] = []
        self._loop = loop
        self._tree = tree
        self._watch = watch
        self._cpu_limit = cpu_limit
        self._on_change = on_change
        self._true_rules: set[str] = set()
        self._origin = time.monotonic()
        self._paused_at: float | None = self._origin
        self._busy = 0.0
        self._held_up = 0.0  # counts towards limits, but proves no hang
        self._counts_pauses = False
        self._counted = 0.0  # seconds of pauses
        self._counted_at = self._origin
        self._progress = 0
        self._output_at = 0.0
        self._due: dict[Callable[[], None], float] = {}  # on our own clock
        self._gpus = None
        if watch.minds_gpus:
            from .gpus import GpuWatch  # whoever forked us has imported it

            self._gpus = GpuWatch(tree, watch.gpus, sampling_interval(watch))
        self._activity = None
        if watch.idle is not None:
            from .progress.activity import Activity  # likewise

            self._activity = Activity(tree, watch.idle, shared, self._gpus, owner)

    def pause(self) -> None:
        if self._paused_at is None:
            self._paused_at = self._counted_at = time.monotonic()
            self._loop.cancel(self._check_limits, self._sample)
            self._due.clear()
            self._check_limits_in(0)
            if self._activity:
                self._activity.close()
            if self._gpus:
                self._gpus.close()

    def resume(self) -> None:
        if self._paused_at is not None:
            self._count_pause()
            self._origin += time.monotonic() - self._paused_at
            self._paused_at = None
            if (self._watch.timeout, self._watch.soft_timeout, self._cpu_limit) != (None,) * 3:
                self._after(0, self._check_limits)
            if self._watch.needs_output or self._gpus:
                self._after(sampling_interval(self._watch), self._sample)

    def count_pauses(self, counts: bool) -> None:
        if counts != self._counts_pauses:
            self._count_pause()
            self._counts_pauses = counts
            self._check_limits_in(0)

    def _count_pause(self) -> None:
        now = time.monotonic()
        if self._counts_pauses and self._paused_at is not None:
            self._counted += now - self._counted_at
        self._counted_at = now

    def _check_limits_in(self, delay: float) -> None:
        if self._paused_at is None:
            self._after(delay, self._check_limits)
        elif self._counts_pauses:
            self._loop.after(delay, self._check_limits)

    def set_time_limits(self, limits: TimeLimits) -> bool:
        """Returns whether that takes back a soft limit which had been reached."""
        before, self._watch = self._watch, limits.over(self._watch)
        taken_back = SOFT_TIMEOUT in self._true_rules and limits.soft_timeout != before.soft_timeout
        if taken_back:
            self._true_rules.remove(SOFT_TIMEOUT)
        self._check_limits_in(0)
        return taken_back

    def _after(self, delay: float, callback: Callable[[], None]) -> None:
        self._due[callback] = time.monotonic() - self._origin + delay
        self._loop.after(delay, callback)

    def _elapsed(self, woken_for: Callable[[], None]) -> float:
        """Nothing tells us that an enclosing cgroup was frozen, but that we wake late.

        Our own work and a crowded host make us late too, and must not stretch a limit.
        """
        before, self._busy = self._busy, _busy_time()
        late = time.monotonic() - self._origin - min(self._due.values())
        if late > _USUAL_LATENESS:
            held_up = min(late, self._busy - before)
            self._held_up += held_up
            self._origin += late - held_up
            self._due = {callback: due + held_up for callback, due in self._due.items()}
        del self._due[woken_for]
        return time.monotonic() - self._origin

    def _set(self, rule: str, is_true: bool, detail: str) -> None:
        if is_true != (rule in self._true_rules):
            self._true_rules ^= {rule}
            self._on_change(rule, detail if is_true else None)

    def _check_limits(self) -> None:
        self._count_pause()
        if self._paused_at is None:
            now = self._counted + self._elapsed(self._check_limits)
        else:
            now = self._counted + self._paused_at - self._origin
        left = []
        for rule, name, limit in (
            (TIMEOUT, "time limit", self._watch.timeout),
            (SOFT_TIMEOUT, "soft time limit", self._watch.soft_timeout),
            (CPU_TIME, "CPU time limit", self._cpu_limit),
        ):
            if limit is None or rule in self._true_rules:
                continue
            if rule == CPU_TIME:  # it cannot run out sooner than with every core busy
                rest = (limit - self._tree.cpu_time(self._tree.container.limited)) / _CORES
                rest = rest if rest <= 0 else max(rest, _SHORTEST_INTERVAL)
            else:
                look_again = max(limit / _LOOKS_PER_LIMIT, _SHORTEST_INTERVAL)  # to notice a freeze
                rest = min(limit - now, look_again, _LONGEST_LOOK_AWAY)
            if rest > 0:
                left.append(rest)
            self._set(rule, rest <= 0, f"the {name} of {format_duration(limit)} was reached")
        if left:
            self._check_limits_in(min(left))

    def _sample(self) -> None:
        watch, outputs = self._watch, self.outputs
        now = self._elapsed(self._sample) - self._held_up
        self._after(sampling_interval(watch), self._sample)
        # Read in this order: a helper counts its progress before it stops being busy.
        unsure = any(output.busy or output.failed for output in outputs)
        done = any(output.done for output in outputs)
        progress = sum(output.progress for output in outputs)
        if unsure or progress != self._progress:
            self._progress, self._output_at = progress, now
        if done:
            pattern = printable(watch.done_when or b"")
            detail = f"still running {format_duration(watch.linger)} after output matched {pattern}"
            self._set(LINGER, now - self._output_at >= watch.linger, detail)
        if self._gpus and self._paused_at is None:
            self._gpus.sample(now)
            if watch.gpu_idle is not None:
                self._judge_gpus(self._gpus, watch.gpu_idle)
        if self._activity and watch.idle is not None and self._paused_at is None:
            quiet = min(now - self._output_at, self._activity.quiet_for(now))
            detail = f"no output, and next to no CPU or I/O, for {format_duration(watch.idle)}"
            self._set(IDLE, quiet >= watch.idle, detail)
        if watch.silence is not None:
            detail = f"no output for {format_duration(watch.silence)}"
            self._set(SILENCE, now - self._output_at >= watch.silence, detail)

    def _judge_gpus(self, gpus: "GpuWatch", span: float) -> None:
        gpus.start()
        idle = f"its GPUs did no work for {{}}{gpus.describe()}"
        self._set(
            GPU_UNKNOWN, bool(gpus.problem), f"The rule for idle GPUs is off: {gpus.problem}."
        )
        if not self._watch.warn_only:
            warning = (
                f"{idle.format(format_duration(span / 2))}; it ends at {format_duration(span)}"
            )
            self._set(GPU_WARNING, gpus.idle_for >= span / 2, warning)
        self._set(GPU_IDLE, gpus.idle_for >= span, idle.format(format_duration(span)))
