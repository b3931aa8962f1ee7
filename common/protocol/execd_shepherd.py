"""Between execd and a shepherd. A shepherd may be older than the execd that adopts it."""

from ..ids import Name, RunId
from ..records import Record
from .autopsy import AutopsyResult
from .jobs import Terminal, User
from .tasks import Limits, MemoryShare, ProcessNote, TaskResult, Watch


class ContainerRef(Record):
    """Names a container to another process: the back end, and a folder in each hierarchy."""

    backend: str
    folders: dict[str, str] = {}  # by v1 controller, or "unified"
    delegated: bool = False  # the root is ours to enable controllers in
    depth: int = 0  # levels beneath the root: a host is 1, a run 2, a task 3


class OutputFile(Record):
    """Opened for appending, as the owner. `~/` and `$HOME` are expanded at that point."""

    path: bytes  # relative to the task's directory; empty is that directory
    default_name: bytes = b""  # used inside `path`, if that is a folder
    shared: bool = False  # under a rule for hangs: other tasks may write to it too


class ShellStartup(Record):
    """What the task's first process reads before its script or command, if it is a shell."""

    shell_words: int = 1  # how many words of argv are the interpreter and its options
    login: bool = False  # the login files; an -l among those words asks for the same
    modules: bool = False  # failing that, the host's module system
    path: bytes = b""  # the part of PATH that stays ahead of what login files add
    quiet: bool = False  # stdout is a client's data, so login files print on stderr


class Launch(Record):
    """All that a shepherd needs to run one task."""

    run: RunId
    task: Name
    owner: User
    container: ContainerRef  # the task's own, already made by execd
    # Created exclusively before anything starts, so its absence proves that nothing did.
    # The encoded TaskResult is written into it when the tree is empty.
    result_path: str

    argv: list[bytes]  # argv[0] is looked up on the task's PATH; empty is the owner's shell
    login: bool = False  # show the program a leading "-"
    startup: ShellStartup | None = None
    environment: dict[bytes, bytes] = {}  # HOME, USER, LOGNAME and SHELL are added to it
    directory: bytes | None = None  # None is the owner's home

    relay: bool = False  # the streams go to a qrsh client, and not to files
    relay_stdin: bool = True
    terminal: Terminal | None = None
    stdin: bytes = b"/dev/null"
    stdout: OutputFile = OutputFile(path=b"/dev/null")
    stderr: OutputFile | None = None  # None shares stdout

    private_shm: str = ""  # a folder that this task sees as /dev/shm
    private_ipc: str = ""  # the link to its run's IPC namespace
    oom_score_adj: int = 0
    memory_share: MemoryShare | None = None  # to explain a kill when the host runs out
    limits: Limits = Limits()  # the container's part is already set on the run's container
    watch: Watch = Watch()
    shared_watch: bool = False  # one of a parallel run's tasks: report idleness, never act on it
    leftover_grace: float = 2.0
    keeps_leftovers: bool = False  # what outlives the first process runs on, until a Stop
    lease_until: float | None = None  # CLOCK_BOOTTIME
    memo: bytes = b""  # execd's own, echoed in every TaskState


# From execd


class Stop(Record):
    """End the tree, and then exit without waiting for a qrsh client.

    Sent to a shepherd whose tree is already empty, it only ends that wait.
    """

    reason: str  # "hung" takes an autopsy first
    detail: str = ""
    signal: int = 9  # any other is sent first, and SIGKILL follows after `grace`
    grace: float = 0.0


class Suspend(Record):
    suspended: bool
    clock_runs: bool = False  # the time suspended counts against the time limits


class TimeLimits(Record):
    """In place of those of its Watch, and counted from the same start."""

    timeout: float | None = None
    soft_timeout: float | None = None

    def over(self, watch: Watch) -> Watch:
        return watch.replace(timeout=self.timeout, soft_timeout=self.soft_timeout)


class RenewLease(Record):
    until: float


class Examine(Record):
    """Take an autopsy, and leave the tree running."""

    detail: str = ""


class Detach(Record):
    """The client of a task that keeps its leftovers has its exit status, and has gone."""


class ResultTaken(Record):
    """Frees a shepherd that could not write its result, and so had to stay."""


# From the shepherd


class TaskState(Record):
    """Sent first on each connection, and again whenever it changes."""

    shepherd_pid: int
    owner_uid: int
    memo: bytes = b""
    pid: int = 0  # the task's first process, once there is one
    suspended: bool = False
    idle: bool = False
    silent: bool = False
    gpus_idle: bool = False
    autopsy: str = ""  # of a hang that was only warned about
    findings: AutopsyResult | None = None  # of the latest autopsy
    stuck: list[ProcessNote] = []  # what SIGKILL has not ended, some seconds on
    provisional: TaskResult | None = None  # the result, were the tree empty now
    exited: bool = False  # the first process has ended; leftovers may remain
    result: TaskResult | None = None
