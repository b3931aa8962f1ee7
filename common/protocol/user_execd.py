"""What an execd answers by itself: asked on its local socket, or through the master's AskHost."""

from ..ids import RunId
from ..records import Record
from .execd_shepherd import Stop
from .master_execd import HostLoad
from .tasks import NO_WARNING, Gpu, GpuUsage, Limits, Reason, Watch


class ViewHost(Record):
    """The runs on a host that match every criterion given. Answered with a HostView."""

    jobs: list[int] = []
    pid: int | None = None  # the run that this process belongs to, or shepherds
    # Or that holds this TCP connection: its own address and port, and then its peer's.
    connection: list[str] = []
    processes: bool = True  # False gives each run's totals only
    history: bool = False


class ProcessView(Record):
    pid: int
    parent: int
    state: str  # the kernel's letter
    command: str  # printable; only the program's name, unless the caller may see more
    cpu_time: float
    memory: int  # resident
    threads: int
    age: float
    wait_channel: str = ""  # in state D


class TaskView(Record):
    name: str  # "master", "slave-TOKEN" or a hook; empty for processes outside every task
    shepherd_pid: int = 0
    processes: list[ProcessView] = []
    process_count: int = 0  # more than are listed, if the list was cut short
    idle: bool = False  # by the watchdog's rules
    silent: bool = False


class UsageSample(Record):
    ago: float
    cpu_time: float  # in all, so far
    memory: int  # the most that was seen since the sample before


class RunView(Record):
    """One host's allocation for a run."""

    run: RunId
    phase: str
    name: str = ""  # this and the owner are empty if the host has lost the run's record
    owner: str = ""
    uid: int | None = None
    suspended: bool = False
    reason: str = ""  # why it is ending
    slots: int = 0
    cgroup: str = ""
    limits: Limits = Limits()
    watch: Watch = Watch()
    gpus: list[str] = []
    gpu_readings: list[Gpu] = []
    gpu_usage: GpuUsage | None = None  # so far
    tasks: list[TaskView] = []
    process_count: int = 0
    cpu_time: float = 0.0
    memory: int = 0  # the sum of its processes' resident memory
    io_bytes: int = 0  # read from storage, and written to it
    cpu_rate: float | None = None  # in cores, between the last two samples
    idle_for: float | None = None  # how long it has used next to no CPU
    history: list[UsageSample] = []
    autopsy: str = ""  # for the owner and managers only


class HostView(Record):
    host: str
    backend: str
    machine: str  # equal for hosts that share their pids, as those of `nostray up` do
    load: HostLoad = HostLoad()
    launcher_pid: int = 0
    execd_answered: bool = True  # False: read from the spool, the cgroups and /proc
    runs: list[RunView] = []


class KillOnHost(Record):
    """End these runs as deleted, with no word from the master. Answered with Done, at once."""

    runs: list[RunId]
    tasks: list[str] = []  # only these slave tasks, and the runs go on
    signal: int = 9
    grace: float = 0.0
    at_once: bool = False  # with no warning for a -notify job

    def stop(self, detail: str) -> Stop:
        first = NO_WARNING if self.at_once else self.signal
        return Stop(reason=Reason.DELETED, detail=detail, signal=first, grace=self.grace)


class FindStrays(Record):
    """Users' processes that belong to no job, and match every criterion. Answered with Strays."""

    uids: list[int] = []  # all but managers get only their own
    pids: list[int] = []
    older_than: float = 0.0
    kill: bool = False
    # The command itself, whose own session is no stray if the host is on its machine.
    caller_machine: str = ""
    caller_pid: int = 0


class Stray(Record):
    user: str
    process: ProcessView


class Strays(Record):
    machine: str
    found: list[Stray]
    left: list[Stray] = []  # after SIGKILL
    omitted: int = 0  # found, beyond the size of one answer


class DescribeExecd(Record):
    """Answered with an ExecdStatus."""


class ExecdStatus(Record):
    host: str
    cluster: str
    release: str
    pid: int
    uptime: float
    rss: int
    longest_pause: float  # of its event loop
    sizes: dict[str, int]  # of each table and queue
    phases: dict[str, int]  # how many runs are in each
    stuck_runs: int
    backend: str
    config: str
    master: str  # its address
    master_problem: str = ""  # empty while it is connected
    sick: str = ""
    guarantees_missing: list[str] = []
    boundary_missing: list[str] = []  # what jobs here can take from one another, and why
    gpus: list[Gpu] = []
    gpu_jobs: dict[str, str] = {}  # the job that has each GPU, by the GPU's name
