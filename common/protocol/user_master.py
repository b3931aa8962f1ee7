"""What users ask the master through their own execd, and what it answers.

Every request is safe to repeat, and may be answered with a Failure. Long answers come in pages:
while `next` is not empty, ask again with it as `cursor`.
"""

from ..ids import Name, RunId
from ..records import Record
from .jobs import JobSpec, OutputFiles, TaskRange, User
from .master_execd import HostFacts, HostLoad, Peer
from .tasks import ProcessNote, TaskResult


class Problem:
    """The kinds of Failure."""

    UNREACHABLE = "unreachable"  # no answer from the master, or from a host
    INVALID = "invalid"
    DENIED = "denied"
    NOT_FOUND = "not-found"
    UNSUITABLE = "unsuitable"  # `verify` was asked for, and no queue can ever run the job
    BUSY = "busy"  # `now` was asked for, and nothing is free
    OVER_LIMIT = "over-limit"


class Failure(Record):
    problem: str
    text: str  # the cause and the remedy


class Done(Record):
    text: str = ""


class Submit(Record):
    token: Name  # random; a repeat gets the same job
    spec: JobSpec
    now: bool = False
    verify: bool = False
    tethered: bool = False  # execd has the job deleted when the caller dies


class Submitted(Record):
    job: int
    warnings: list[str] = []
    event_cursor: int = 0  # every event of this job comes after it


class Selector(Record):
    """One word of `qdel` and its kin."""

    job: str  # an id, or a name pattern
    tasks: TaskRange | None = None


class Action:
    DELETE = "delete"
    HOLD = "hold"
    RELEASE = "release"
    SUSPEND = "suspend"
    RESUME = "resume"
    CLEAR_ERROR = "clear-error"
    RESCHEDULE = "reschedule"


class Control(Record):
    """Acts on the jobs that match every criterion given. With no criterion it is refused."""

    action: str
    selectors: list[Selector] = []
    users: list[str] = []  # patterns
    hosts: list[str] = []  # runs with an allocation on one of these
    session: str = ""
    token: str = ""  # the job that was submitted with it
    force: bool = False  # delete: do not wait for the hosts; reschedule: rerunnable or not
    signal: int | None = None  # delete: send this first, and SIGKILL after `grace`
    grace: float | None = None
    holds: str = ""  # hold, release: Grid Engine's letters u, o and s; empty is u
    dry_run: bool = False
    id: str = ""  # random; a repeat gets the first outcome


class Effect:
    """What a Control did to one job or range of tasks."""

    DONE = "done"
    REGISTERED = "registered"  # it was running, and its hosts have been told
    ALREADY = "already"
    NOT_APPLICABLE = "not-applicable"  # such as suspending a job that waits
    NOT_FOUND = "not-found"
    DENIED = "denied"


class Outcome(Record):
    effect: str
    job: str  # the id, or the selector that matched nothing
    tasks: list[TaskRange] = []  # empty: the whole job
    runs: list[RunId] = []  # the runs that it touched
    why: str = ""  # of a denial, unless it is that the job is another's
    host: str = ""  # of a run that is rescheduled


class Controlled(Record):
    user: str
    host: str
    outcomes: list[Outcome]
    omitted: int = 0  # successes beyond the size of one answer


class ListJobs(Record):
    """Rows of running tasks first, then of waiting ones and any that started between pages."""

    users: list[str] = []  # patterns; empty is the caller
    jobs: list[int] = []  # empty is all
    queues: list[str] = []  # patterns; a waiting job stays if it could run there
    session: str = ""  # only the caller's jobs of this session
    finished: bool = False  # in place of those: the jobs that ended last, in the state z
    cursor: str = ""


class JobRow(Record):
    job: int
    name: str
    owner: str
    state: str  # Grid Engine's letters: qw hqw Eqw Rq r hr Rr s dr
    priority: int
    submitted_at: float
    slots: int
    tasks: list[TaskRange] = []  # empty outside arrays
    run: RunId | None = None
    started_at: float | None = None
    queue: str = ""
    hosts: dict[str, int] = {}  # slots by host, the head first
    parallel_environment: str = ""
    job_is_first_task: bool = True
    holds: str = ""  # Grid Engine's letters u, o and s, for the holds on any of its tasks
    waits: str = ""  # likewise j, d and a: for a job, an array's tasks, and a start time
    project: str = ""
    unconfirmed: list[str] = []  # while it ends: the hosts that have not confirmed it empty
    stuck: dict[str, list[ProcessNote]] = {}  # by host


class JobList(Record):
    rows: list[JobRow]
    next: str = ""


class DescribeJobs(Record):
    """Unfinished jobs, by id or name pattern."""

    jobs: list[str]
    brief: bool = False  # only what was asked for: no command, environment, rows or reasons
    cursor: str = ""


class TaskError(Record):
    task: int  # 0 outside arrays
    at: float
    text: str


class Moment(Record):
    at: float
    text: str


class JobDetail(Record):
    job: int
    owner: User
    submit_host: str
    submitted_at: float
    spec: JobSpec  # without the script; without the environment, but for its owner and managers
    rows: list[JobRow]
    waits_for: list[int] = []  # the first thousand; of a name that many jobs have, the earliest
    errors: list[TaskError] = []
    why_waiting: list[str] = []
    autopsies: list[str] = []  # of hangs that were only warned about; owner and managers only
    timelines: dict[RunId, list[Moment]] = {}  # of its first hundred runs


class JobDetails(Record):
    jobs: list[JobDetail]
    next: str = ""


class AccountingRecord(Record):
    """One finished run. `result.usage` is the sum over all its tasks on all its hosts."""

    run: RunId
    name: str
    owner: User
    queue: str
    hosts: dict[str, int]  # slots by host, the head first
    submitted_at: float
    ended_at: float
    result: TaskResult  # its autopsy and leftovers are shown to the owner and managers only
    parallel_environment: str = ""
    project: str = ""
    account: str = "sge"
    priority: int = 0
    resources: dict[str, str] = {}
    timeline: list[Moment] = []
    output: OutputFiles | None = None  # for the owner and managers only
    amounts: dict[str, float] = {}  # its slots, memory and gpu in all, if it held more than `hosts`
    default_resources: dict[str, str] = {}  # the queue's, which `resources` override
    site_memory: dict[str, str] = {}  # the site's own names for memory: per "slot" or "host"


class ReadAccounting(Record):
    job: str = ""  # an id or a name pattern; empty is all
    tasks: TaskRange | None = None
    owner: str = ""
    ended_since: float = 0.0
    cursor: str = ""


class Accounting(Record):
    records: list[AccountingRecord]
    next: str = ""


class EventKind:
    ENDED = "ended"  # for good; `result` is None if it was deleted while it waited
    ERROR = "error"  # it is now in Eqw


class JobEvent(Record):
    kind: str
    job: int
    tasks: list[TaskRange] = []  # empty outside arrays
    result: TaskResult | None = None


class ReadEvents(Record):
    """A long poll: answered when an event follows `cursor`, or no such job is left."""

    cursor: int
    jobs: list[int] = []
    session: str = ""
    wait: bool = True  # False: answer at once, even with no event


class Events(Record):
    events: list[JobEvent]
    cursor: int
    finished: bool  # these are the last: none of the jobs is listed any more
    trimmed: bool = False  # the log no longer reaches back to the cursor that was given


class Locate(Record):
    """From execd, a long poll: where does the caller's interactive job run?"""

    job: int


class Located(Record):
    run: RunId
    head: Peer


class DescribeCluster(Record):
    with_settings: bool = False  # and with the amounts in use
    cursor: str = ""  # pages through the hosts


class HostRow(Record):
    host: str
    state: str  # up, silent, offline, lost, cleaning, sick or drained
    why: str = ""
    facts: HostFacts | None = None  # None until it first reports
    load: HostLoad = HostLoad()
    used_slots: dict[str, int] = {}  # by queue, for each queue that it is in
    disabled_queues: list[str] = []
    used: dict[str, float] = {}  # by resource


class ParallelEnvironmentRow(Record):
    name: str
    slots: int
    allocation_rule: str
    control_slaves: bool
    job_is_first_task: bool
    start_command: str = ""
    stop_command: str = ""


class QueueRow(Record):
    name: str
    slots: int | None = None  # on each host; None is all that the host has
    parallel_environments: list[str] = []


class Cluster(Record):
    cluster: str
    hosts: list[HostRow]
    queues: list[QueueRow]
    parallel_environments: list[ParallelEnvironmentRow]
    projects: list[str] = []
    managers: list[str] = []
    halted: str = ""  # why the master starts and kills nothing
    settings: bytes = b""  # the public part of MasterSettings, encoded; on the first page
    pool_used: dict[str, float] = {}  # of the resources that belong to no host
    next: str = ""


class ListQuotas(Record):
    """What users hold of each quota. Those who hold none of one have no row for it."""

    users: list[str] = []  # patterns; empty is the caller
    cursor: str = ""


class QuotaRow(Record):
    quota: str  # its name, or else its position in master.toml, from 1
    user: str
    resource: str  # slots, gpu, memory, or one of the site's
    used: float
    limit: float
    is_size: bool = False  # the amounts are bytes
    queues: list[str] = []  # what the quota is narrowed to
    hosts: list[str] = []
    projects: list[str] = []


class QuotaList(Record):
    rows: list[QuotaRow]
    next: str = ""


class SetHostState(Record):
    """Managers only. `state` is "drained", "up", "lost" or "removed"."""

    hosts: list[str]
    state: str
    why: str = ""


class SetQueueState(Record):
    """Managers only. Answered with a QueuesChanged."""

    queues: list[str]  # patterns, each QUEUE or QUEUE@HOST
    disabled: bool


class QueuesChanged(Record):
    user: str
    host: str
    outcomes: list[Outcome]  # `job` is the queue instance, or the pattern that matched none


class Restore(Record):
    """Managers only: carry on from a restored database."""

    dry_run: bool = False


class AskHost(Record):
    """Have the master put an encoded request to another host's execd, and return its answer."""

    host: str
    body: bytes


class OfflineHost(Record):
    host: Name
    facts: HostFacts | None = None  # None keeps those on record
    why: str = ""


class Advertise(Record):
    """Managers only: keep these hosts listed as offline. One that is reporting is left alone."""

    hosts: list[OfflineHost]


class DescribeMaster(Record):
    """Answered with a MasterStatus."""


class MasterStatus(Record):
    cluster: str
    release: str
    halted: str = ""
    rss: int = 0
    uptime: float = 0.0
    longest_pause: float = 0.0  # of its event loop, in seconds
    database_bytes: int = 0
    sizes: dict[str, int] = {}  # of each table and queue in memory
    host_states: dict[str, int] = {}
    counters: dict[str, int] = {}  # since it started: reports, requests, runs_ended, ...
