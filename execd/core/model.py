"""What execd knows of the runs on its host."""

from dataclasses import dataclass, field

from ...common.ids import Name, RunId
from ...common.jobs.autopsy import abridged
from ...common.jobs.stopping import NEVER
from ...common.protocol.autopsy import AutopsyResult
from ...common.protocol.execd_shepherd import TaskState
from ...common.protocol.master_execd import Dispatch, Kill, Phase, RunStatus, Want
from ...common.protocol.qrsh import EXEC, LOGIN, SSH, StartTask
from ...common.protocol.tasks import VERDICTS, Limits, ProcessNote, Reason, TaskResult, Usage, Watch
from ...common.records import Record
from . import stages

MASTER_TASK = Name("master")
PROLOG = Name("prolog")
EPILOG = Name("epilog")
PE_START = Name("pe-start")
PE_STOP = Name("pe-stop")
TEARDOWN = (PE_STOP, EPILOG)  # these run once the end has begun, so no Kill is for them
_SLAVE_PREFIX = "slave-"
LONGEST_SLAVE_TOKEN = 24


def slave_name(token: str) -> Name:
    """A client chooses the token; the prefix keeps it off our other names, and the kernel's."""
    return Name(_SLAVE_PREFIX + token)


def is_slave(task: str) -> bool:
    return task.startswith(_SLAVE_PREFIX)


def guest_kind(task: str) -> str:
    """SSH, EXEC or LOGIN for a slave task that takes no slot, and else empty."""
    return next((kind for kind in (SSH, EXEC, LOGIN) if task.startswith(_SLAVE_PREFIX + kind)), "")


class Devices(Record):
    """The GPUs and cores that this host chose for a run."""

    gpus: list[str] = []
    cores: list[int] = []
    gpu_ids: list[str] = []  # of `gpus`: what each is, whatever a reload calls it
    others_denied: bool = False  # it can open no other GPU, and so numbers its own from 0


class Allocation(Record):
    """A run's record in the spool."""

    dispatch: Dispatch
    devices: Devices = Devices()
    # In a record that was made again: tasks whose result files may have gone with the first.
    begun: list[Name] = []
    made_again: bool = False
    no_prolog: bool = False  # the host had none then; one that is added later is not for this run

    @property
    def limits(self) -> Limits:
        limits, cores = self.dispatch.limits, self.devices.cores
        return limits.replace(cores=cores) if cores else limits


def stage_found(allocation: Allocation | None, begun: set[Name]) -> str:
    """How far an earlier execd had taken a run, by the tasks that it had begun."""
    if MASTER_TASK in begun or (allocation is None and begun - {PROLOG, PE_START}):
        return stages.RUNNING
    if PE_START in begun:
        return stages.PE_START
    prolog_due = not begun and not (allocation and allocation.no_prolog)
    return stages.PROLOG if prolog_due or PROLOG in begun else stages.READY


@dataclass(slots=True)
class Task:
    name: Name
    has_shepherd: bool = True  # its control socket is open
    state: TaskState | None = None
    result: TaskResult | None = None  # set only when its tree is empty
    request: StartTask | None = None  # a slave task's, in case it must be launched again
    launches: int = 1
    begun: bool = False  # or may have: its result file went with the run's record
    deadline: float = NEVER  # for SIGKILL, once its shepherd has been told to stop

    @property
    def is_job(self) -> bool:
        """As opposed to a hook."""
        return self.name == MASTER_TASK or is_slave(self.name)

    @property
    def over(self) -> bool:
        return self.result is not None and not self.has_shepherd


@dataclass(slots=True)
class Run:
    id: RunId
    dispatch: Dispatch | None  # None: found or killed with no record
    want: Want
    here: str = ""  # this host's name
    stage: str = stages.ADMITTING
    devices: Devices = field(default_factory=Devices)
    devices_known: bool = True  # with no record, only a shepherd can tell
    tasks: dict[Name, Task] = field(default_factory=dict)  # a slave task leaves when it is over
    slave_usage: Usage = field(default_factory=Usage)
    has_record: bool = False  # in the spool; and its container was made
    no_prolog: bool = False  # as its record says
    lease_until: float | None = None
    rebooted: bool = False  # the host, since the dispatch
    record_was_lost: bool = False  # and with it the names of the slave tasks that had ended
    # The tasks that waited for a slave task have long been idle when it ends, and need a new term.
    active_at: float = float("-inf")
    judged_again_at: float = 0.0

    kill: Kill | None = None  # why it is ending
    early_result: TaskResult | None = None  # the master task's, known before its tree was empty
    deadline: float = NEVER  # for SIGKILL
    force_at: float = NEVER  # when to look next for shepherds that have missed their deadline
    sent_back: bool = False
    stuck: list[ProcessNote] = field(default_factory=list)
    autopsy: str = ""
    findings: dict[Name, AutopsyResult] = field(default_factory=dict)  # each task's latest
    reported: RunStatus | None = None

    @property
    def head(self) -> str:
        """Empty while the dispatch is unknown."""
        return self.dispatch.grants[0].peer.host if self.dispatch else ""

    @property
    def watch(self) -> Watch:
        watch = self.dispatch.watch if self.dispatch else Watch()
        return self.want.time_limits.over(watch) if self.want.time_limits else watch

    @property
    def is_only_here(self) -> bool:
        return self.dispatch is not None and len(self.dispatch.grants) == 1

    @property
    def may_hold_any_gpu(self) -> bool:
        """A record that was made again names no GPU until a shepherd of the first one speaks."""
        unnamed = self.dispatch is not None and self.dispatch.gpus > len(self.devices.gpus)
        return not self.devices_known or (unnamed and bool(self.job_tasks()))

    def result_of(self, name: Name) -> TaskResult | None:
        task = self.tasks.get(name)
        return task.result if task else None

    def verdict_of(self, hook: Name) -> int:
        """The hook's exit code if that judges the job, and not the host; otherwise 0."""
        result = self.result_of(hook)
        code = result.exit_code if result and result.reason == Reason.EXIT else None
        return code if code and code in VERDICTS else 0

    def job_tasks(self) -> list[Task]:
        """The master and slave tasks whose trees may still hold processes."""
        return [task for task in self.tasks.values() if task.result is None and task.is_job]

    def step(self, trigger: str) -> bool:
        """Returns whether the trigger counts at the present stage."""
        following = stages.TRANSITIONS[self.stage][trigger]
        self.stage = following or self.stage
        return following is not None

    @property
    def gone(self) -> bool:
        return self.stage == stages.GONE

    @property
    def phase(self) -> str:
        if self.stage == stages.RUNNING and MASTER_TASK not in self.tasks:
            return Phase.READY  # found with slave tasks only, and no record
        return stages.PHASE_OF[self.stage]

    def status(self, now: float) -> RunStatus:
        details = self._ending_details() if self.kill else self._living_details(now)
        if self.head not in ("", self.here):
            details["head"] = self.head
        if self.autopsy:
            details["autopsy"] = self.autopsy
        if self.findings:
            master_first = sorted(self.findings, key=MASTER_TASK.__ne__)
            details["findings"] = abridged([self.findings[name] for name in master_first])
        states = [task.state for task in self.tasks.values() if task.state and not task.result]
        if stuck := self.stuck or [note for state in states for note in state.stuck]:
            details["stuck"] = stuck
        status = RunStatus(run=self.id, phase=self.phase)
        return status.replace(**details) if details else status

    def report_entry(self, now: float) -> RunStatus:
        status = self.reported or self.status(now)
        if self.dispatch is None:
            return status
        return status.replace(origin=self.dispatch.origin_on(self.here))

    def earliest_hangs(self) -> dict[str, float]:
        """For a parallel run: from when this host may call it "idle", "silent" or "gpus_idle"."""
        if not (self.dispatch and self.dispatch.parallel_environment):
            return {}
        watch = self.dispatch.watch
        gpus_idle = watch.gpu_idle if self.dispatch.gpus else None
        spans = {"idle": watch.idle, "silent": watch.silence, "gpus_idle": gpus_idle}
        return {flag: self.active_at + span for flag, span in spans.items() if span is not None}

    def _living_details(self, now: float) -> dict[str, object]:
        if self.dispatch is None:
            return {"needs_dispatch": True}
        # A host with no task counts as idle, which would end a job that is only starting.
        if MASTER_TASK not in self.tasks and self.head == self.here:
            return {}
        return {
            flag: now >= earliest
            and all(task.state and getattr(task.state, flag) for task in self.job_tasks())
            for flag, earliest in self.earliest_hangs().items()
        }

    def _ending_details(self) -> dict[str, object]:
        assert self.kill
        details: dict[str, object] = {"reason": self.kill.reason, "detail": self.kill.detail}
        result = self.result_of(MASTER_TASK) or self.early_result
        start = self.result_of(PE_START)
        if self.sent_back:
            details["sent_back"] = True
        elif result or (start and start.failed_step):
            details["result"] = result or start
        if verdict := self.verdict_of(PROLOG if self.sent_back else EPILOG):
            details["verdict"] = verdict
        if self.gone and vars(self.slave_usage):
            details["usage"] = self.slave_usage.plus(result.usage) if result else self.slave_usage
        return details
