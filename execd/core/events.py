"""What goes into execd's core besides the master's records, and what comes out of it."""

from dataclasses import dataclass, field

from ...common.ids import Name, RunId
from ...common.jobs.stopping import NEVER
from ...common.protocol.execd_shepherd import Stop, TaskState
from ...common.protocol.master_execd import Kill, RunStatus
from ...common.protocol.qrsh import StartTask, TaskOver
from ...common.protocol.tasks import ProcessNote, TaskResult, Usage
from ...common.records import Record
from .model import Allocation


class HostEvent:
    __slots__ = ()


Event = HostEvent | Record


@dataclass(slots=True)
class Found(HostEvent):
    """What an earlier execd left of a run, in the spool, the sockets or the containers."""

    run: RunId
    allocation: Allocation | None = None
    kill: Kill | None = None
    sent_back: bool = False
    deadline: float = NEVER
    task_stops: dict[Name, tuple[Stop, float]] = field(default_factory=dict)  # with deadlines
    lease_until: float | None = None
    shepherds: set[Name] = field(default_factory=set)
    # Tasks that began and have no shepherd now. None: it left no result.
    finished: dict[Name, TaskResult | None] = field(default_factory=dict)


@dataclass(slots=True)
class Admitted(HostEvent):
    run: RunId


@dataclass(slots=True)
class AdmissionFailed(HostEvent):
    run: RunId
    why: str
    hosts_fault: bool = True  # or this job alone is too much for it


@dataclass(slots=True)
class TaskChanged(HostEvent):
    run: RunId
    task: Name
    state: TaskState


@dataclass(slots=True)
class ShepherdClosed(HostEvent):
    """Its control socket is gone, so its result file is final."""

    run: RunId
    task: Name
    began: bool
    result: TaskResult | None


@dataclass(slots=True)
class Removed(HostEvent):
    """A task's container, or with no task the run's, no longer exists."""

    run: RunId
    task: Name | None
    usage: Usage


@dataclass(slots=True)
class Stuck(HostEvent):
    run: RunId
    processes: list[ProcessNote]


@dataclass(slots=True)
class SlaveRequested(HostEvent):
    run: RunId
    task: Name
    request: StartTask


@dataclass(slots=True)
class ClientLeft(HostEvent):
    run: RunId
    task: Name


@dataclass(slots=True)
class KillTask(HostEvent):
    """One slave task, on request. Its run goes on."""

    run: RunId
    task: Name
    stop: Stop


@dataclass(slots=True)
class Wake(HostEvent):
    run: RunId


@dataclass(slots=True)
class HealthChecked(HostEvent):
    problem: str


class Instruction:
    """The core's mark must be on disk before any is carried out."""

    __slots__ = ()


@dataclass(slots=True)
class Admit(Instruction):
    """Make the run's container, scratch folder and record; answer Admitted or AdmissionFailed."""

    allocation: Allocation


@dataclass(slots=True)
class RestoreRecord(Instruction):
    allocation: Allocation


@dataclass(slots=True)
class RecordLease(Instruction):
    run: RunId
    until: float


@dataclass(slots=True)
class RecordEnding(Instruction):
    """Keeps a restarted execd from reviving the run."""

    kill: Kill
    sent_back: bool
    deadline: float


@dataclass(slots=True)
class RecordTaskStop(Instruction):
    run: RunId
    task: Name
    stop: Stop
    deadline: float


@dataclass(slots=True)
class RecordResult(Instruction):
    run: RunId
    task: Name
    result: TaskResult


@dataclass(slots=True)
class LaunchTask(Instruction):
    allocation: Allocation
    task: Name
    request: StartTask | None
    lease_until: float | None


@dataclass(slots=True)
class TellShepherd(Instruction):
    run: RunId
    task: Name
    message: Record


@dataclass(slots=True)
class ContinueShepherd(Instruction):
    """It may have been stopped, by its own job for one."""

    run: RunId
    task: Name


@dataclass(slots=True)
class KillContainer(Instruction):
    run: RunId
    task: Name | None = None


@dataclass(slots=True)
class Remove(Instruction):
    """Kill and remove a container, for as long as that takes; answer Removed."""

    run: RunId
    task: Name | None
    measure: bool = False


@dataclass(slots=True)
class DropRecord(Instruction):
    run: RunId


@dataclass(slots=True)
class TellMaster(Instruction):
    status: RunStatus


@dataclass(slots=True)
class TellClient(Instruction):
    run: RunId
    task: Name
    over: TaskOver


@dataclass(slots=True)
class WakeAt(Instruction):
    run: RunId
    time: float


@dataclass(slots=True)
class HealthChanged(Instruction):
    """Report to the master now. While there is a problem, answer HealthChecked at intervals."""

    problem: str
