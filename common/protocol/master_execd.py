"""Between an execd and the master. Any of these may be lost, repeated or late."""

from ..ids import Name, RunId
from ..records import Record
from .autopsy import AutopsyResult
from .execd_shepherd import TimeLimits
from .jobs import JobSpec, User
from .tasks import Gpu, Limits, ProcessNote, TaskResult, Usage, Watch


class Phase:
    """How far a run has come on one host."""

    PREPARING = "preparing"  # admitted; its prolog runs
    READY = "ready"  # the allocation is live, and takes slave tasks
    RUNNING = "running"  # on the head host only: the master task was launched
    ENDING = "ending"
    GONE = "gone"  # the container is removed; reported until the master says Forget


class Peer(Record):
    """How to reach an execd, and how to recognise it."""

    host: Name
    address: str
    key: str  # CURVE public key, Z85


class Grant(Record):
    peer: Peer
    slots: int


# From execd


class Origin(Record):
    """What a master on a restored database cannot know of a job."""

    owner: User
    name: str
    other_hosts: list[Name] = []  # from the head host only
    slots: int = 0  # on this host; 0 from an execd that says none of what follows
    queue: str = ""
    parallel_environment: str = ""
    project: str = ""
    amounts: dict[str, float] = {}
    pooled: dict[str, float] = {}
    warn_only: bool = False


class RunStatus(Record):
    run: RunId
    phase: str
    # From ENDING on: why. Empty only if this host knows of no such run, and never will.
    reason: str = ""
    detail: str = ""
    sent_back: bool = False  # the host's own fault, before the job's first instruction ran here
    verdict: int = 0  # the epilog's, or with `sent_back` the prolog's; the host is not at fault
    result: TaskResult | None = None  # the master task's, on the head host
    usage: Usage | None = None  # when GONE: of all its tasks here, if that is more than `result`'s
    autopsy: str = ""  # of slave tasks, and of hangs that were only warned about
    findings: list[AutopsyResult] = []  # of a parallel run's tasks, to be made one autopsy
    stuck: list[ProcessNote] = []  # what SIGKILL has not ended
    idle: bool = False  # parallel runs: every task here meets the watchdog's rule
    silent: bool = False
    gpus_idle: bool = False
    head: str = ""  # given by a run's other hosts; a master on a restored database needs it
    needs_dispatch: bool = False  # adopted with no record; send the Dispatch again
    origin: Origin | None = None  # in a Report only


class HostFacts(Record):
    """Host info: what a host has and can enforce, as opposed to its load."""

    slots: int
    address: str  # for other execds
    backend: str = ""
    arch: str = "lx-amd64"
    cpus: int = 0
    cores: int = 0
    sockets: int = 0
    memory: int = 0
    job_memory: int = 0  # what all its jobs may use together; 0 is all of `memory`
    gpus: int = 0
    resources: dict[str, str] = {}  # amounts and values of the site's own resources
    enforces: list[str] = []  # the fields of Limits that this host can enforce
    release: str = ""
    takes_shared_specs: bool = False
    next_master_key: str = ""
    sends_mail: bool = False

    @property
    def is_first_release(self) -> bool:
        return self.release == "0.1.0"


class HostLoad(Record):
    load: float = 0.0
    memory_used: int = 0
    swap: int = 0
    swap_used: int = 0
    gpus: list[Gpu] = []


class Report(Record):
    """All that exists on a host. It is the hello, the heartbeat and the lease request too."""

    cluster: Name
    host: Name
    boot_id: str
    spool_id: str  # random; changes when the spool is lost
    generation: int  # counts the starts of execd on this spool
    sent_at: float  # the host's CLOCK_BOOTTIME
    interval: float  # until the next report
    mark: int  # no run numbered this or lower will be admitted any more
    facts: HostFacts
    load: HostLoad = HostLoad()
    sick: str = ""  # why it takes no work
    runs: list[RunStatus] = []
    replaces: str | None = None  # the last Resync's `known_spool`

    @property
    def epoch(self) -> str:
        """While this stays the same, the host remembers every run that it admitted."""
        return f"{self.boot_id}/{self.spool_id}"


class Request(Record):
    """A user's request, answered by one Reply. Sent again after each reconnection."""

    id: int
    user: User
    body: bytes


class CancelRequest(Record):
    """The caller went away; stop holding its long poll."""

    id: int


class Answer(Record):
    id: int
    body: bytes


# From the master


class SharedSpec(Record):
    """A large spec. It goes ahead of a Dispatch, and serves later ones while that run lasts."""

    id: Name
    spec: JobSpec


class Dispatch(Record):
    """One host's allocation for a run."""

    run: RunId
    epoch: str  # the host's, when the run was placed; any other refuses it
    owner: User
    spec: JobSpec
    queue: Name
    grants: list[Grant]  # the head host comes first
    submitter: Peer
    start: bool  # no other host to wait for; otherwise a Want starts it
    parallel_environment: str = ""
    slave_slots: int = 0  # slave tasks at once, on this host
    start_command: str = ""  # the parallel environment's, run on the head host
    stop_command: str = ""
    default_shell: str = "/bin/sh"
    login_shell: bool = False
    limits: Limits = Limits()
    watch: Watch = Watch()
    gpus: int = 0
    reserved_memory: int = 0  # bytes, on this host; 0 if the job asked for none
    # What the run holds, here and of the cluster's totals, if that is more than slots. The host
    # only keeps these, for its Origin.
    amounts: dict[str, float] = {}
    pooled: dict[str, float] = {}
    restarted: bool = False
    lease_until: float | None = None  # on the host's CLOCK_BOOTTIME
    spec_id: Name | None = None  # `spec` is a stand-in for this SharedSpec, on the way and on disk

    def origin_on(self, host: str) -> Origin:
        # An earlier master sent no amounts.
        known = {"gpu": self.gpus, "memory": self.limits.memory, "cores": self.spec.bind_cores}
        is_head = self.grants[0].peer.host == host
        given = {
            "other_hosts": [grant.peer.host for grant in self.grants[1:]] if is_head else [],
            "slots": self.slots_on(host),
            "queue": self.queue,
            "parallel_environment": self.parallel_environment,
            "project": self.spec.project,
            "amounts": self.amounts or {name: float(it) for name, it in known.items() if it},
            "pooled": self.pooled,
            "warn_only": self.watch.warn_only,
        }
        origin = Origin(owner=self.owner, name=self.spec.name)
        return origin.replace(**{name: it for name, it in given.items() if it})

    def slots_on(self, host: str) -> int:
        return sum(grant.slots for grant in self.grants if grant.peer.host == host)


class Want(Record):
    """A run that should exist, and in what state. The highest revision stands."""

    run: RunId
    revision: int = 0
    start: bool = False  # every host has its allocation
    suspended: bool = False
    hang_warnings: int = 0  # each increase asks for an autopsy, with no kill
    time_limits: TimeLimits | None = None  # once a manager has changed them
    clock_runs: bool = False  # the time suspended counts against the time limits


class Kill(Record):
    """End a run. It needs no record on the host, and raises the host's mark."""

    run: RunId
    reason: str
    detail: str = ""
    signal: int = 9  # any other is sent first, and SIGKILL follows after `grace`
    grace: float = 0.0
    echo: bool = False  # this host began the end itself, so a grace that it gave there stands


class Forget(Record):
    """The run's GONE status is stored; drop what is left of its record."""

    run: RunId


class Roster(Record):
    """The answer to a Report. It condemns every run numbered up to `as_of` that it omits.

    It raises the host's mark to `as_of`, so missing dispatches are sent again before it.
    """

    cluster: Name
    as_of: int
    wanted: list[Want] = []
    kills: list[Kill] = []
    new_session: bool = False  # the master has forgotten any request that came before
    lease_until: float | None = None  # renews the wanted runs that hold a lease
    managers: list[str] | None = None  # who may always log in to the host
    default_request: str = ""  # the cluster's sge_request


class SendMail(Record):
    job: int
    message: bytes  # with its headers, which name the recipients


class Resync(Record):
    """The master does not know this connection, or has dropped messages for it: report."""

    known_spool: str = ""  # set if the host has had another spool than the one that it reported


class Refusal(Record):
    """The master will not talk to this execd, and says why."""

    text: str


class Reply(Record):
    id: int
    body: bytes


class Question(Record):
    """A user's request for this host, passed on by the master. Answered by one Answer."""

    id: int
    user: User
    is_manager: bool
    body: bytes
