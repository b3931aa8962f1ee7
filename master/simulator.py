"""Runs a workload through the master's core, on a virtual clock, with hosts that never fail."""

import heapq
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from ..common.ids import Name, RunId
from ..common.protocol.jobs import JobSpec, User
from ..common.protocol.master_execd import HostFacts, Phase, Report, RunStatus
from ..common.protocol.tasks import Reason, TaskResult
from ..common.protocol.user_master import Submit
from .core.requests.submission import Predecessors
from .core.requests.validation import validate
from .core.state_machine import TICK_SECONDS, Core, Saved
from .model.config import MasterSettings
from .model.records import ClusterRecord, Now, RefusedError, Run

_CLUSTER = Name("simulated")
_SUCCESS = TaskResult(reason=Reason.EXIT, exit_code=0)
_LONGEST_STEP = 900.0  # while jobs wait, so that they fall overdue on time


@dataclass(slots=True)
class SimulatedJob:
    id: int | str
    user: User
    spec: JobSpec
    submitted: float
    run_time: float  # unless a time limit ends it first
    started: float | None = None
    ended: float | None = None
    slots: int = 0
    refusal: str = ""


class Simulator:
    def __init__(
        self, settings: MasterSettings, hosts: Mapping[str, HostFacts], start: float
    ) -> None:
        self._clock = self._ticked = start
        self.core = Core(settings, Saved(ClusterRecord(cluster=_CLUSTER)), self._now)
        self._waiting: dict[int, SimulatedJob] = {}
        self._ends: list[tuple[float, int, RunId]] = []  # a heap
        for name, info in hosts.items():
            report = Report(
                cluster=_CLUSTER,
                host=Name(name),
                boot_id="boot",
                spool_id="spool",
                generation=1,
                sent_at=start,
                interval=math.inf,
                mark=0,
                facts=info,
            )
            self.core.report(name.encode(), name, report, self._now)

    @property
    def _now(self) -> Now:
        return Now(self._clock, self._clock)

    def run(
        self, jobs: Iterable[SimulatedJob], after_step: Callable[[int], None] = lambda _: None
    ) -> None:
        """Fills in what became of each job. `after_step` is told how many have been dealt with."""
        coming = sorted(jobs, key=lambda job: job.submitted)[::-1]
        total = len(coming)
        while coming or self._ends:
            self._clock = min(
                coming[-1].submitted if coming else math.inf,
                self._ends[0][0] if self._ends else math.inf,
                self._clock + _LONGEST_STEP if self._waiting and self._ends else math.inf,
            )
            while self._ends and self._ends[0][0] <= self._clock:
                self._finish(heapq.heappop(self._ends)[2])
            while coming and coming[-1].submitted <= self._clock:
                self._submit(coming.pop())
            if self._clock >= self._ticked + TICK_SECONDS:
                self._ticked = self._clock
                self.core.tick(self._now)
            while self.core.busy:
                self.core.work(self._now)
            for run in self.core.take().runs.values():
                if run.id.job in self._waiting:
                    self._start(self._waiting.pop(run.id.job), run)
            after_step(total - len(coming) - len(self._waiting))
        for job in self._waiting.values():
            job.refusal = "it never started"

    def _submit(self, job: SimulatedJob) -> None:
        request = Submit(token=_CLUSTER, spec=job.spec, verify=True)
        try:
            validate(self.core.state, job.user, job.spec)
            answer = self.core.submit(job.user, _CLUSTER, request, Predecessors([], []), self._now)
        except RefusedError as error:
            job.refusal = str(error)
        else:
            self._waiting[answer.job] = job

    def _start(self, job: SimulatedJob, run: Run) -> None:
        job.started, job.slots = self._clock, sum(it.slots for it in run.shares.values())
        job.ended = min(
            self._clock + job.run_time, math.inf if run.ends_by is None else run.ends_by
        )
        heapq.heappush(self._ends, (job.ended, run.id.number, run.id))

    def _finish(self, id: RunId) -> None:
        status = RunStatus(run=id, phase=Phase.GONE, reason=Reason.EXIT, result=_SUCCESS)
        for host in list(self.core.state.runs[id].shares):
            self.core.status(host.encode(), status, self._now)
