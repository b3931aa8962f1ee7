"""Decides when a tree has run out of time, or hangs. Suspended time does not count."""

import os
import time
from collections.abc import Callable

from ...common.protocol.tasks import Watch
from ...common.text import printable
from ...common.units import format_duration
from ..loop import EventLoop
from ..tree import Tree
from .output import OutputWatch
from .tcp_bytes import tcp_bytes

TIMEOUT, SOFT_TIMEOUT, CPU_TIME = "timeout", "soft-timeout", "cpu-time"
IDLE, SILENCE, LINGER = "idle", "silence", "linger"

_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 0.05, 5.0
_IDLE_CPU_SHARE = 0.01
_IDLE_CPU_FLOOR = 0.025  # /proc counts in ticks of 10 ms
_IDLE_BYTES_PER_SECOND = 16
_CORES = os.cpu_count() or 1


def sampling_interval(watch: Watch) -> float:
    spans = [watch.idle, watch.silence, None if watch.done_when is None else watch.linger]
    shortest = min(span for span in spans if span is not None)
    return min(max(shortest / 10, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)


class Watchdog:
    """Calls `on_change(rule, detail)` when a rule comes true, and with None when it ceases."""

    def __init__(
        self,
        loop: EventLoop,
        tree: Tree,
        watch: Watch,
        cpu_limit: float | None,
        on_change: Callable[[str, str | None], None],
    ) -> None:
        self.outputs: list[OutputWatch] = []
        self._loop = loop
        self._tree = tree
        self._watch = watch
        self._cpu_limit = cpu_limit
        self._on_change = on_change
        self._true_rules: set[str] = set()
        self._origin = time.monotonic()
        self._paused_at: float | None = self._origin
        self._progress = 0
        self._output_at = self._active_at = 0.0
        self._cpu_when_active, self._bytes_when_active = 0.0, 0
        self._traffic_when_quiet: int | None = None
        self._done_at: float | None = None

    def pause(self) -> None:
        if self._paused_at is None:
            self._paused_at = time.monotonic()
            self._loop.cancel(self._check_limits, self._sample)

    def resume(self) -> None:
        if self._paused_at is not None:
            self._origin += time.monotonic() - self._paused_at
            self._paused_at = None
            if (self._watch.timeout, self._watch.soft_timeout, self._cpu_limit) != (None,) * 3:
                self._loop.after(0, self._check_limits)
            if self._watch.needs_output:
                self._loop.after(sampling_interval(self._watch), self._sample)

    def _elapsed(self) -> float:
        return time.monotonic() - self._origin

    def _set(self, rule: str, is_true: bool, detail: str) -> None:
        if is_true != (rule in self._true_rules):
            self._true_rules ^= {rule}
            self._on_change(rule, detail if is_true else None)

    def _check_limits(self) -> None:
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
                rest = limit - self._elapsed()
            if rest > 0:
                left.append(rest)
            self._set(rule, rest <= 0, f"the {name} of {format_duration(limit)} was reached")
        if left and self._paused_at is None:
            self._loop.after(min(left), self._check_limits)

    def _sample(self) -> None:
        watch, outputs, now = self._watch, self.outputs, self._elapsed()
        self._loop.after(sampling_interval(watch), self._sample)
        # Read in this order: a helper counts its progress before it stops being busy.
        unsure = any(output.busy or output.failed for output in outputs)
        progress = sum(output.progress for output in outputs)
        if unsure or progress != self._progress:
            self._progress, self._output_at = progress, now
        if self._done_at is None and any(output.done for output in outputs):
            self._done_at = now
        if self._done_at is not None:
            pattern = printable(watch.done_when or b"")
            detail = f"still running {format_duration(watch.linger)} after output matched {pattern}"
            self._set(LINGER, now - self._done_at >= watch.linger, detail)
        if watch.idle is not None:
            self._sample_activity(now, watch.idle)
            detail = f"no output, and next to no CPU or I/O, for {format_duration(watch.idle)}"
            self._set(IDLE, now - max(self._output_at, self._active_at) >= watch.idle, detail)
        if watch.silence is not None:
            detail = f"no output for {format_duration(watch.silence)}"
            self._set(SILENCE, now - self._output_at >= watch.silence, detail)

    def _sample_activity(self, now: float, span: float) -> None:
        """Small amounts add up, so a job that works in rare bursts still counts as active."""
        cpu, transferred = self._tree.cpu_time(self._tree.container), self._tree.transferred_bytes()
        if (
            abs(cpu - self._cpu_when_active) > max(_IDLE_CPU_SHARE * span, _IDLE_CPU_FLOOR)
            or abs(transferred - self._bytes_when_active) > _IDLE_BYTES_PER_SECOND * span
        ):
            self._active_at, self._cpu_when_active, self._bytes_when_active = now, cpu, transferred
            self._traffic_when_quiet = None
            return
        traffic = tcp_bytes(self._tree.members())  # dear, so only a tree that seems quiet is asked
        if self._traffic_when_quiet is None:
            self._traffic_when_quiet = traffic
        elif abs(traffic - self._traffic_when_quiet) > _IDLE_BYTES_PER_SECOND * span:
            self._active_at, self._traffic_when_quiet = now, traffic
