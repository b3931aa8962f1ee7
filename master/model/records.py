"""Jobs, runs and hosts. The records here are also the database's format: only add to them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, dataclass_transform

from ...common.ids import Name, RunId
from ...common.protocol.autopsy import AutopsyResult
from ...common.protocol.execd_shepherd import TimeLimits
from ...common.protocol.jobs import TaskRange, User
from ...common.protocol.master_execd import HostFacts, HostLoad, Phase
from ...common.protocol.tasks import ProcessNote, TaskResult, Usage
from ...common.protocol.user_master import Control, Moment, Outcome, Problem
from ...common.records import Record
from .job_class import JobClass
from .tasksets import NO_TASKS, TaskSet


class Now(NamedTuple):
    monotonic: float  # for every timeout
    wall: float  # for what people read, and for `qsub -a`


class RefusedError(Exception):
    """A request that is answered with a Failure."""

    def __init__(self, problem: str, text: str) -> None:
        super().__init__(text)
        self.problem = problem


def refuse_bad(check: Callable[[list[str]], None], patterns: list[str]) -> None:
    """`check` is one of those in patterns.py."""
    try:
        check(patterns)
    except ValueError as error:
        raise RefusedError(Problem.INVALID, str(error)) from None


@dataclass_transform(kw_only_default=True)
class MutableRecord(Record):
    """A record that the core changes in place, which mypy must be told on each subclass.

    Default lists and dicts are shared, so replace them instead of changing them.
    """


class ClusterRecord(MutableRecord):  # type: ignore[misc]
    cluster: Name
    last_job: int = 0
    last_run: int = 0
    last_event: int = 0
    halted: str = ""  # how the database was found to be a restored one
    restored_at: int = 0  # runs numbered up to this began before the last `nostray restore`
    expired_mark: int = 0  # the highest number sent to any host whose record has expired
    whole_needs_from: int = 0  # earlier jobs were stored without their limits and project
    disabled_queues: list[str] = []


class JobRules(Record):
    """The part that decides when it runs, and what follows a run."""

    array: TaskRange | None = None
    max_running: int | None = None
    after_jobs: list[int] = []
    after_names: list[str] = []  # its owner's earlier jobs of these names; see name_waits.py
    after_tasks: list[int] = []
    not_before: float | None = None
    rerunnable: bool | None = None
    interactive: bool = False
    notify: bool = False
    mail: str = ""  # the letters of -m
    set_by_manager: list[str] = []  # fields of its spec that its owner may no longer change


PLAIN_RULES = JobRules()
_PLAIN = TaskRange(first=1, last=1)
_ONLY_TASK = TaskSet.span(0, 1)


class Retries(NamedTuple):
    """How often in a row a task has gone back to the queue."""

    tries: int = 0
    send_backs: int = 0


@dataclass(slots=True, eq=False)
class Job:
    """All that memory holds of a job. Its spec stays on disk."""

    id: int
    name: str
    owner: User
    submit_host: str
    submitted_at: float
    priority: int
    session: str
    job_class: JobClass
    rules: JobRules
    unfinished: TaskSet  # waiting or running
    held: TaskSet = NO_TASKS
    failed: TaskSet = NO_TASKS  # in Eqw
    restarted: TaskSet = NO_TASKS
    holds: tuple[TaskSet, ...] | None = None  # None if all are the owner's; see holds.py
    # What follows is worked out again at each start.
    kib: int = 0  # the size of its stored spec
    waiting: TaskSet = NO_TASKS
    runs: "dict[RunId, Run] | None" = None
    unmet_dependencies: int = 0  # unfinished `after_jobs`; one each for names and a start time
    queued: bool = False
    paused: TaskSet = NO_TASKS  # waiting before their next try
    ruled_out: TaskSet = NO_TASKS  # known not to be able to start; see task_waits.py
    retries: dict[int, Retries] | None = None  # by array index

    def index_at(self, position: int) -> int:
        array = self.rules.array
        return array.first + position * array.step if array else 0

    def only(self, index: int) -> TaskSet:
        if not (array := self.rules.array):
            return _ONLY_TASK
        position = (index - array.first) // array.step
        return TaskSet((position, position + 1))

    def positions(self, wanted: TaskRange) -> TaskSet:
        """Its tasks among `wanted`, finished or not. A plain job answers to index 1."""
        array = self.rules.array or _PLAIN
        start = max(0, -((array.first - wanted.first) // array.step))
        stop = (min(wanted.last, array.last) - array.first) // array.step + 1
        # Those for which array.first + position * array.step is wanted.first, modulo wanted.step.
        common, offset = math.gcd(array.step, wanted.step), wanted.first - array.first
        if offset % common:
            return NO_TASKS
        if (period := wanted.step // common) == 1:
            return TaskSet.span(start, stop)
        first = offset // common * pow(array.step // common, -1, period)
        return TaskSet.of(range(start + (first - start) % period, stop, period))

    @property
    def edge_count(self) -> int:
        """What a change to it costs grows with this."""
        sets = self.unfinished, self.held, self.failed, self.restarted, *(self.holds or ())
        return sum([len(it.edges) for it in sets])

    def ranges(self, tasks: TaskSet) -> list[TaskRange]:
        if not (array := self.rules.array):
            return []
        first, step = array.first, array.step
        return [
            TaskRange(first=first + start * step, last=first + (stop - 1) * step, step=step)
            for start, stop in tasks.spans()
        ]


@dataclass(slots=True)
class Holdings:
    """What one user's unfinished jobs take up at the master."""

    jobs: int = 0
    kib: int = 0
    dependencies: int = 0

    def count(self, job: Job, sign: int) -> None:
        rules = job.rules
        self.jobs += sign
        self.kib += sign * job.kib
        if rules is not PLAIN_RULES:
            count = len(rules.after_jobs) + len(rules.after_names) + len(rules.after_tasks)
            self.dependencies += sign * count


class Share(MutableRecord):  # type: ignore[misc]
    """An allocation: what a run holds on one host, and what that host has said of it."""

    epoch: str
    slots: int
    amounts: dict[str, float]  # counted against the host until the whole run is over
    phase: str = ""  # empty until the host first speaks of it
    abandoned: bool = False  # the host is lost, and the run waits for its lease to expire
    usage: Usage | None = None
    autopsy: str = ""
    findings: list[AutopsyResult] = []
    stuck: list[ProcessNote] = []
    idle: bool = False
    silent: bool = False
    gpus_idle: bool = False

    @property
    def gone(self) -> bool:
        return self.phase == Phase.GONE


class Cause(Record):
    """Why a run began to end."""

    reason: str
    detail: str = ""
    host: str = ""  # where it happened; empty if the master decided


class Run(MutableRecord):  # type: ignore[misc]
    id: RunId
    queue: Name
    shares: dict[str, Share]  # by host, the head first
    placed_at: float
    started: bool  # the head host has been told that it may start the master task
    timeline: list[Moment]
    parallel_environment: str = ""
    pooled: dict[str, float] = {}  # counted against the cluster's totals
    lease: float | None = None  # its length; only a run that holds one is ever rescheduled
    restarted: bool = False
    warn_only: bool = False
    ends_by: float | None = None  # wall time, by its time limits
    cost: float = 0.0  # what fair share charges for it, in slots
    revision: int = 0
    suspended: bool = False
    suspended_by_manager: bool = False
    clock_runs: bool = False  # though it is suspended
    hang_warnings: int = 0
    hanging: bool = False  # the present episode has had its warning
    cause: Cause | None = None
    unharmed: bool = False  # the master task cannot have started: back to the queue
    sent_back: bool = False  # by a host that could not start it
    verdict: int = 0  # of a prolog if `unharmed`, else of an epilog
    unconfirmed: bool = False  # a lost host may still run its tasks, so it must not run again
    deleted: bool = False
    requeued: bool = False  # by qmod -rj
    resources: dict[str, str] | None = None  # its own, once qalter has changed the job's
    time_limits: TimeLimits | None = None  # a manager's
    takes_time_limits: bool = False  # its shepherd is of a release that does
    signal: int = 9
    grace: float = 0.0
    result: TaskResult | None = None

    @property
    def head(self) -> str:
        return next(iter(self.shares))


class HostRecord(MutableRecord):  # type: ignore[misc]
    name: Name
    seen_at: float  # wall time, to the hour
    facts: HostFacts
    key: str = ""
    boot_id: str = ""
    spool_id: str = ""
    generation: int = 0
    drained: str | None = None  # why
    lost: str | None = None
    offline: str | None = None
    removed: bool = False  # it is drained, and is forgotten when its key has gone
    queue_disabled: dict[str, bool] = {}  # where its instance differs from the queue as a whole
    dropped: list[RunId] = []  # ended without its word; it is cleaning until these are gone


@dataclass(slots=True, eq=False)
class Host:
    record: HostRecord
    highest_sent: int  # stored: no mark of its can be higher, unless the database was restored
    heard_at: float  # its last report, or else the master's start
    route: bytes | None = None
    challenger: bytes | None = None  # another execd with its name, waiting for a verdict
    silent: bool = True
    silent_for: float = 0.0  # towards `lost_after`
    resting_until: float = 0.0
    sent_at: float = 0.0
    interval: float = 0.0
    mark: int = 0
    sick: str = ""
    load: HostLoad = field(default_factory=HostLoad)
    capacity: dict[str, float] = field(default_factory=dict)
    used: dict[str, float] = field(default_factory=dict)
    runs: dict[RunId, Run] = field(default_factory=dict)  # in order of number
    name: Name = field(init=False)

    def __post_init__(self) -> None:
        self.name = self.record.name

    @property
    def epoch(self) -> str:
        return f"{self.record.boot_id}/{self.record.spool_id}"

    @property
    def condition(self) -> tuple[str, str]:
        """Its state as `qhost` and `nostray hosts` name it, and the reason."""
        record = self.record
        if record.lost is not None:
            return "lost", record.lost
        if self.silent and record.offline is not None:
            return "offline", record.offline
        if self.silent:
            return "silent", "its execd is not reporting"
        if record.dropped:
            return "cleaning", f"not yet confirmed gone: {' '.join(record.dropped[:8])}"
        if self.sick:
            return "sick", self.sick
        return ("up", "") if record.drained is None else ("drained", record.drained)


class Operation(Record):
    """A Control, from when it is accepted until its answer is stored."""

    user: User
    host: str
    manager: bool
    control: Control
    last_job: int  # later jobs are not its business
    last_run: int | None = None  # nor later runs, which may begin between its slices
    for_owners: bool = False  # a manager's hold that each job's owner may lift


class OperationStep(Record):
    """What one turn added to an Operation. Storing all of it again would be quadratic."""

    cursor: int  # every job up to this has been dealt with
    omitted: int  # so far
    early: list[int]  # jobs dealt with ahead of their turn
    matched: list[int]  # positions of selectors that found a job
    outcomes: list[Outcome]
