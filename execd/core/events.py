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

# Events


@dataclass(slots=True)
class Found:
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
class Admitted:
    run: RunId


@dataclass(slots=True)
class AdmissionFailed:
    run: RunId
    why: str
    hosts_fault: bool = True  # or this job alone is too much for it


@dataclass(slots=True)
class TaskChanged:
    run: RunId
    task: Name
    state: TaskState


@dataclass(slots=True)
class ShepherdClosed:
    """Its control socket is gone, so its result file is final."""

    run: RunId
    task: Name
    began: bool
    result: TaskResult | None


@dataclass(slots=True)
class Removed:
    """A task's container, or with no task the run's, no longer exists."""

    run: RunId
    task: Name | None
    usage: Usage


@dataclass(slots=True)
class Stuck:
    run: RunId
    processes: list[ProcessNote]


@dataclass(slots=True)
class SlaveRequested:
    run: RunId
    task: Name
    request: StartTask


@dataclass(slots=True)
class ClientLeft:
    run: RunId
    task: Name


@dataclass(slots=True)
class KillTask:
    """One slave task, on request. Its run goes on."""

    run: RunId
    task: Name
    stop: Stop


@dataclass(slots=True)
class Wake:
    run: RunId


@dataclass(slots=True)
class HealthChecked:
    problem: str


Event = (
    Record
    | Found
    | Admitted
    | AdmissionFailed
    | TaskChanged
    | ShepherdClosed
    | Removed
    | Stuck
    | SlaveRequested
    | ClientLeft
    | KillTask
    | Wake
    | HealthChecked
)


# Instructions. The core's mark must be on disk before any of them is carried out.


@dataclass(slots=True)
class Admit:
    """Make the run's container, scratch folder and record; answer Admitted or AdmissionFailed."""

    allocation: Allocation


@dataclass(slots=True)
class RestoreRecord:
    allocation: Allocation


@dataclass(slots=True)
class RecordLease:
    run: RunId
    until: float


@dataclass(slots=True)
class RecordEnding:
    """Keeps a restarted execd from reviving the run."""

    kill: Kill
    sent_back: bool
    deadline: float


@dataclass(slots=True)
class RecordTaskStop:
    run: RunId
    task: Name
    stop: Stop
    deadline: float


@dataclass(slots=True)
class RecordResult:
    run: RunId
    task: Name
    result: TaskResult


@dataclass(slots=True)
class LaunchTask:
    allocation: Allocation
    task: Name
    request: StartTask | None
    lease_until: float | None


@dataclass(slots=True)
class TellShepherd:
    run: RunId
    task: Name
    message: Record


@dataclass(slots=True)
class ContinueShepherd:
    """It may have been stopped, by its own job for one."""

    run: RunId
    task: Name


@dataclass(slots=True)
class KillContainer:
    run: RunId
    task: Name | None = None


@dataclass(slots=True)
class Remove:
    """Kill and remove a container, for as long as that takes; answer Removed."""

    run: RunId
    task: Name | None
    measure: bool = False


@dataclass(slots=True)
class DropRecord:
    run: RunId


@dataclass(slots=True)
class TellMaster:
    status: RunStatus


@dataclass(slots=True)
class TellClient:
    run: RunId
    task: Name
    over: TaskOver


@dataclass(slots=True)
class WakeAt:
    run: RunId
    time: float


@dataclass(slots=True)
class HealthChanged:
    """Report to the master now. While there is a problem, answer HealthChecked at intervals."""

    problem: str


Instruction = (
    Admit
    | RestoreRecord
    | RecordLease
    | RecordEnding
    | RecordTaskStop
    | RecordResult
    | LaunchTask
    | TellShepherd
    | ContinueShepherd
    | KillContainer
    | Remove
    | DropRecord
    | TellMaster
    | TellClient
    | WakeAt
    | HealthChanged
)
