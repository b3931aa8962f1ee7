"""Gathers what happened to a tree, and decides which reason explains its end."""

import os
import time

from ...common.containment.memory import explain_shortage, share_now
from ...common.jobs.memory_shares import margin
from ...common.linux.syscalls import signal
from ...common.protocol.execd_shepherd import Stop
from ...common.protocol.tasks import Limits, MemoryShare, Reason, TaskResult, Usage
from ...common.units import format_size
from ..start.spawn import LaunchFailure
from ..tree import Tree
from ..watch.memory import MemoryWatch
from .leftovers import Leftovers


class ResultBuilder:
    def __init__(
        self, tree: Tree, limits: Limits, memory: MemoryWatch, share: MemoryShare | None
    ) -> None:
        self.stop: Stop | None = None  # only one that came before the first process had ended
        self.soft_limit = ""
        self.autopsy = ""
        self._tree = tree
        self._limits = limits
        self._memory = memory
        self._share = share
        self._status: int | None = None

    def begin(self) -> None:
        self._started_at, self._began = time.time(), time.monotonic()
        self._memory.begin(limited=self._limits.memory is not None)

    def first_ended(self, status: int) -> None:
        self._status = status

    def result(self, failure: LaunchFailure | None, leftovers: Leftovers) -> TaskResult:
        if failure and not self.stop:
            return TaskResult(
                reason=Reason.LAUNCH_FAILED,
                failed_step=failure.step,
                detail=failure.detail,
                exit_code=failure.exit_code,
            )
        status, usage = self._status, self._tree.usage()
        usage = usage.replace(peak_memory=self._memory.peak(usage))
        exit_code = os.WEXITSTATUS(status) if status is not None and os.WIFEXITED(status) else None
        number = os.WTERMSIG(status) if status is not None and os.WIFSIGNALED(status) else None
        reason, detail = self._explain(number, usage)
        return TaskResult(
            reason=reason,
            detail=detail,
            exit_code=exit_code,
            signal=number,
            core_dumped=status is not None and os.WCOREDUMP(status),
            started_at=self._started_at,
            wall_time=time.monotonic() - self._began,
            usage=usage,
            leftovers=leftovers.notes,
            more_leftovers=leftovers.unnamed,
            autopsy=self.autopsy,
        )

    def _explain(self, number: int | None, usage: Usage) -> tuple[str, str]:
        memory = self._describe_kill(usage) if self._memory.kills() else ""
        if self.stop:
            if self.stop.reason == Reason.OUT_OF_MEMORY and self.stop.detail:
                return self.stop.reason, self.stop.detail  # the kernel's kill has the same cause
            return self.stop.reason, "; ".join(filter(None, (self.stop.detail, memory)))
        if memory:
            return Reason.OUT_OF_MEMORY, memory
        if self.soft_limit and number == signal.SIGUSR1:
            return Reason.TIME_LIMIT, self.soft_limit
        return (Reason.EXIT if number is None else Reason.SIGNAL), ""

    def _describe_kill(self, usage: Usage) -> str:
        peak = format_size(usage.peak_memory) if usage.peak_memory else "unknown"
        if self._limits.memory is None or not self._memory.reached(self._limits.memory):
            run = self._tree.container.limited.memory_cgroup()
            share = self._share and share_now(self._share, run)
            if share and self._memory.host_reached(share.total - margin(share.total)):
                return explain_shortage(share, usage.peak_memory or 0)
            cause = "the host, or an enclosing job, ran out of memory"
            return f"the kernel killed a process when {cause} (peak {peak})"
        return (
            f"the kernel killed a process for lack of memory "
            f"(limit {format_size(self._limits.memory)}, peak {peak}); raise the limit"
        )
