"""What bounds one process tree, and how it ended."""

from ..records import Record

LONGEST_GRACE = 3600  # seconds from a deletion's first signal to SIGKILL
NO_WARNING = 0  # as a stop's first signal: SIGKILL at once, even for a -notify job
# The exit codes with which a job, a prolog or an epilog gives a verdict on the job.
RUN_AGAIN, ERROR_STATE = VERDICTS = 99, 100


class Reason:
    """Why a task or a job ended. Plain strings, so that a later release can add one."""

    EXIT = "exit"
    SIGNAL = "signal"
    DELETED = "deleted"
    TIME_LIMIT = "time-limit"
    OUT_OF_MEMORY = "out-of-memory"
    HUNG = "hung"
    LAUNCH_FAILED = "launch-failed"
    SHEPHERD_LOST = "shepherd-lost"
    JOB_GONE = "job-gone"
    LEASE_EXPIRED = "lease-expired"
    HOST_LOST = "host-lost"
    RESCHEDULED = "rescheduled"


class LaunchStep:
    """The step at which a launch failed. HOST blames the host; the others blame the job."""

    HOST = "host"
    USER = "user"
    DIRECTORY = "directory"
    STREAMS = "streams"
    LIMITS = "limits"
    PROGRAM = "program"
    HOOK = "hook"  # the parallel environment's start command


class Limits(Record):
    """Totals for one run on one host. None is no limit."""

    memory: int | None = None
    processes: int | None = None
    cpus: float | None = None  # a quota, in cores
    cores: list[int] = []  # binding
    cpu_time: float | None = None  # seconds, for the whole tree
    rlimits: dict[str, list[int]] = {}  # "STACK": [soft, hard]; -1 keeps the inherited value


class Watch(Record):
    """The watchdog's rules, in seconds. None is off."""

    timeout: float | None = None
    soft_timeout: float | None = None  # SIGUSR1, then the end after `notify_delay`
    notify: bool = False  # SIGUSR2 `notify_delay` before a kill, SIGUSR1 before a suspension
    notify_delay: float = 60.0
    idle: float | None = None
    silence: float | None = None
    done_when: bytes | None = None
    linger: float = 10.0
    warn_only: bool = False  # report a hang, and leave it running
    gpu_idle: float | None = None
    gpus: list[str] | None = None  # the tree's, by UUID or number; None is any that it has open

    @property
    def minds_gpus(self) -> bool:
        return (self.idle is not None or self.gpu_idle is not None) and self.gpus != []

    @property
    def needs_output(self) -> bool:
        return self.idle is not None or self.silence is not None or self.done_when is not None


class MemoryShare(Record):
    """A run's part of the memory that all the jobs on its host may use together."""

    size: int
    total: int
    requested: bool = False  # otherwise it follows from the run's slots
    limited: bool = False  # the run has a limit, which is never above its request


class Gpu(Record):
    """One GPU at one moment. None is unknown."""

    name: str  # its number on its host, or what execd's `gpus` calls it
    uuid: str = ""
    vendor: str = ""  # "nvidia" or "amd"
    model: str = ""
    devices: list[int] = []  # the numbers of the device files that are its alone
    held: bool = False  # by a job
    use: float | None = None  # the part of the time that it was working, from 0 to 1
    memory: int | None = None  # in use
    memory_total: int | None = None
    power: float | None = None  # watts


class GpuUsage(Record):
    """Summed over a job's GPUs, for as long as they were sampled."""

    time: float = 0.0  # GPU-seconds
    busy_time: float = 0.0
    energy: float = 0.0  # joules
    peak_memory: int = 0  # of any one GPU

    @classmethod
    def of(cls, gpu: Gpu, seconds: float) -> "GpuUsage":
        return cls(
            time=0.0 if gpu.use is None else seconds,
            busy_time=(gpu.use or 0.0) * seconds,
            energy=(gpu.power or 0.0) * seconds,
            peak_memory=gpu.memory or 0,
        )

    def plus(self, other: "GpuUsage") -> "GpuUsage":
        return GpuUsage(
            time=self.time + other.time,
            busy_time=self.busy_time + other.busy_time,
            energy=self.energy + other.energy,
            peak_memory=max(self.peak_memory, other.peak_memory),
        )


class UsageCurve(Record):
    """A run's last `seconds`, in equal steps: all of it, unless an execd lost the start."""

    seconds: float
    cpu: list[int]  # the mean of each step, in hundredths of a core
    memory: list[int]  # the most in each step, in KiB
    mean_memory: int  # bytes
    most_on_a_host: int  # bytes

    def plus(self, other: "UsageCurve") -> "UsageCurve":
        """With another host's, on the steps of the longer. A run's hosts end together."""
        long, short = (self, other) if self.seconds >= other.seconds else (other, self)
        return UsageCurve(
            seconds=long.seconds,
            cpu=_overlay(long.cpu, long.seconds, short.cpu, short.seconds),
            memory=_overlay(long.memory, long.seconds, short.memory, short.seconds),
            mean_memory=self.mean_memory + other.mean_memory,
            most_on_a_host=max(self.most_on_a_host, other.most_on_a_host),
        )


def _overlay(steps: list[int], seconds: float, others: list[int], span: float) -> list[int]:
    def other_at(step: int) -> int:
        ago = seconds * (1 - (step + 0.5) / len(steps))
        return others[-1 - int(len(others) * ago / span)] if others and 0 <= ago < span else 0

    return [amount + other_at(step) for step, amount in enumerate(steps)]


class Usage(Record):
    """What a tree consumed. None is unknown."""

    user_time: float = 0.0
    system_time: float = 0.0
    peak_memory: int | None = None
    read_bytes: int | None = None
    written_bytes: int | None = None
    counters: dict[str, int] = {}  # getrusage fields without "ru_": maxrss, minflt, nvcsw, ...
    gpus: GpuUsage | None = None
    curve: UsageCurve | None = None  # of a cluster's run that lasted long enough to be sampled

    def memory_seconds(self, wall_time: float, hosts: int = 1) -> float:
        """Byte-seconds. With no curve, the peak stands in for each host's mean."""
        return wall_time * (
            self.curve.mean_memory if self.curve else (self.peak_memory or 0) * hosts
        )

    def plus(self, other: "Usage") -> "Usage":
        """The usage of both trees. Peaks need not coincide, so the larger one stands."""
        if not vars(self):
            return other
        counters = dict(self.counters)
        for name, count in other.counters.items():
            before = counters.get(name, 0)
            counters[name] = max(before, count) if name == "maxrss" else before + count
        total = Usage(
            user_time=self.user_time + other.user_time,
            system_time=self.system_time + other.system_time,
            peak_memory=max(_known(self.peak_memory, other.peak_memory), default=None),
            read_bytes=_total(self.read_bytes, other.read_bytes),
            written_bytes=_total(self.written_bytes, other.written_bytes),
            counters=counters,
        )
        gpus = self.gpus.plus(other.gpus) if self.gpus and other.gpus else self.gpus or other.gpus
        if self.curve and other.curve:
            total = total.replace(curve=self.curve.plus(other.curve))
        elif curve := self.curve or other.curve:
            total = total.replace(curve=curve)
        return total.replace(gpus=gpus) if gpus else total


def _known(*amounts: int | None) -> list[int]:
    return [amount for amount in amounts if amount is not None]


def _total(*amounts: int | None) -> int | None:
    known = _known(*amounts)
    return sum(known) if known else None


class ProcessNote(Record):
    """A leftover that was killed, or a process that SIGKILL has not ended."""

    pid: int
    command: str
    state: str = ""
    wait_channel: str = ""


class TaskResult(Record):
    """How one tree ended. It is made only when the tree is empty."""

    reason: str
    exit_code: int | None = None
    signal: int | None = None
    core_dumped: bool = False
    failed_step: str = ""  # a LaunchStep, when the reason is launch-failed
    detail: str = ""  # for people: the cause, and the remedy where there is one
    started_at: float = 0.0  # seconds since the epoch; 0 if it never started
    wall_time: float = 0.0  # from a monotonic clock
    usage: Usage = Usage()
    leftovers: list[ProcessNote] = []
    more_leftovers: int = 0  # beyond those that are named
    autopsy: str = ""  # as printed

    @property
    def shell_status(self) -> int:
        """The status that a shell would show: the exit code, or 128 plus the signal."""
        if self.signal is not None:
            return 128 + self.signal
        return 1 if self.exit_code is None else self.exit_code
