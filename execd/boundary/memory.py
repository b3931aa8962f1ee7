"""All runs together stay within execd's `memory`, and the one that takes too much of it ends.

The kernel holds the total, but its victim is one large process, which spares a job of many small
ones or of files in /dev/shm. So execd looks at whole jobs, and acts just before the kernel would.
If it does not, that job's shepherd does; see shepherd/cluster/memory_share.py.
"""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from ...common import log
from ...common.containment import Container
from ...common.containment.memory import explain_shortage
from ...common.containment.sharing import (
    enclosing_memory_limit,
    limit_total_memory,
    unreclaimable_memory,
)
from ...common.daemon.loop import Loop
from ...common.ids import RunId
from ...common.jobs import memory_shares
from ...common.protocol.execd_shepherd import Launch
from ...common.protocol.master_execd import Dispatch, Kill
from ...common.protocol.tasks import MemoryShare, Reason
from ..config import ExecdSettings
from ..core.memory_shares import share_of
from ..core.model import Run
from .step import Step, TaskStart

_MIB = 1 << 20
_CORES = os.cpu_count() or 1
_LONGEST_PAUSE = 1.0
_PAUSE_PER_COST = 20


def default_total(available: int) -> int:
    """Less a reserve for the kernel and the daemons."""
    reserve = min(max(available // 32, 256 * _MIB), 8192 * _MIB, available // 4)
    return (available - reserve) // _MIB * _MIB


class JobMemory(Step):
    def __init__(self, settings: ExecdSettings, container: Container) -> None:
        self.container = container
        self.total = 0
        self.limit_is_set = False
        self._settings = settings

    def try_out(self) -> None:
        machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        available = min(machine, enclosing_memory_limit(self.container) or machine)
        self.total = self._settings.memory or default_total(available)
        if "memory" not in self.container.enforces():
            self.missing = (
                "Jobs are not held to a total of memory: that needs the memory controller."
            )

    def reconfigure(self, settings: ExecdSettings) -> None:
        self._settings = settings

    def check_host(self) -> None:
        """Below what is in use, v1 refuses a limit and v2 kills at random, so that has to wait."""
        self.limit_is_set = False
        if not self.missing and unreclaimable_memory(self.container) < self.total:
            with suppress(OSError):
                limit_total_memory(self.container, self.total)
                self.limit_is_set = True

    def share_of(self, dispatch: Dispatch) -> MemoryShare:
        settings = self._settings
        return share_of(dispatch, settings.host, settings.slots, self.total)

    def fit(self, launch: Launch, start: TaskStart) -> Launch:
        if self.missing or start.is_host_hook:
            return launch
        share = self.share_of(start.allocation.dispatch)
        return launch.replace(memory_share=share, oom_score_adj=memory_shares.oom_score_adj(share))


class ShortageWatch:
    """Page cache keeps a busy host at its limit, so no event of the kernel's tells of a shortage.

    This looks again as soon as the jobs could have taken what was left.
    """

    def __init__(
        self, loop: Loop, memory: JobMemory, runs: Mapping[RunId, Run], end: Callable[[Kill], None]
    ) -> None:
        self._loop = loop
        self._memory = memory
        self._runs = runs
        self._end = end
        self._condemned: set[str] = set()
        self._line = memory.total - memory_shares.margin(memory.total)
        if not memory.missing:
            self._look()

    def _look(self) -> None:
        began, memory = time.thread_time(), self._memory
        if not memory.limit_is_set:
            memory.check_host()
        left = self._line - (unreclaimable_memory(memory.container) if self._runs else 0)
        if left <= 0:
            self._end_the_greediest()
        pause = min(memory_shares.seconds_to_take(left, _CORES), _LONGEST_PAUSE)
        cost = time.thread_time() - began
        self._loop.call_later(max(pause, _PAUSE_PER_COST * cost), self._look)

    def _end_the_greediest(self) -> None:
        memory = self._memory
        self._condemned &= self._runs.keys()  # what these hold is about to be free
        shares: dict[str, MemoryShare] = {
            run.id: memory.share_of(run.dispatch)
            for run in self._runs.values()
            if run.dispatch and not run.gone and run.id not in self._condemned
        }
        held = {run: unreclaimable_memory(memory.container.child(run)) for run in shares}
        # A job that is alone may have every last byte: the kernel cannot choose wrongly.
        if len(held) < 2 or sum(held.values()) < self._line:
            return
        holdings = {run: (held[run], shares[run].size) for run in shares}
        if worst := memory_shares.furthest_beyond(holdings):
            self._condemned.add(worst)
            run, detail = RunId(worst), explain_shortage(shares[worst], held[worst])
            log.warning(detail, job=run.label, run=run)
            self._end(Kill(run=run, reason=Reason.OUT_OF_MEMORY, detail=detail))
