"""The core's tables, and the small moves that keep them consistent with each other."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from weakref import WeakValueDictionary

from ...common.ids import Name, RunId
from ...common.protocol.jobs import User
from ...common.protocol.master_execd import Peer
from ...common.protocol.tasks import TaskResult
from ...common.protocol.user_master import JobEvent
from ...common.records import Record, decode_as
from .config import MasterSettings
from .dependencies.name_waits import NameWaits
from .dependencies.task_waits import TaskWaits
from .history.fair_share import FairShare
from .history.finished import KEPT, FinishedJob
from .history.waits import WaitHistogram
from .host_index import HostIndex
from .job_class import JobClass, JobNeeds, host_capacity, pool_capacity
from .outbox import LogLine, Occasion, OccasionKind, Outbox, SendDispatch
from .records import PLAIN_RULES, ClusterRecord, Holdings, Host, HostRecord, Job, JobRules, Now, Run
from .resources import add_amounts
from .tasksets import ALL_TASKS, NO_TASKS, TaskSet
from .user_limits import UserLimits

_ID_BITS = 48
_SUCCESSORS_AT_ONCE = 100
HIGHEST_PRIORITY = 1024


def rank_of(job: Job) -> int:
    """Lower goes first: by priority, then by age."""
    return (HIGHEST_PRIORITY - job.priority) << _ID_BITS | job.id


def id_in(rank: int) -> int:
    return rank & ((1 << _ID_BITS) - 1)


class State:
    def __init__(
        self,
        settings: MasterSettings,
        cluster: ClusterRecord,
        charges: Iterable[tuple[str, float, float]],
        now: Now,
    ) -> None:
        self.settings = settings
        self.cluster = cluster
        self.now = now
        self.out = Outbox()
        self.stalled = ""  # why the database cannot be written
        self.short_of_room = ""  # why it is written only to end jobs
        self.counters: Counter[str] = Counter()
        self.work = 0  # in steps; see work.py
        self.waits = WaitHistogram()

        self.jobs: dict[int, Job] = {}
        self.runs: dict[RunId, Run] = {}
        self.finished: deque[FinishedJob] = deque(maxlen=KEPT)
        self.successors: dict[int, set[int]] = {}
        self.task_successors: dict[int, set[int]] = {}
        self.name_waits = NameWaits(self.jobs, self.meet_dependency)
        self.task_waits = TaskWaits(self.jobs, self.enqueue)
        self.met_dependencies: deque[int] = deque()  # successors that are yet to be told
        self.holdings: defaultdict[int, Holdings] = defaultdict(Holdings)  # by uid
        self.start_times: list[tuple[float, int]] = []  # a heap
        self.pause_ends: list[tuple[float, int, int]] = []  # a heap, with job and array index
        self.session_jobs: Counter[tuple[int, str]] = Counter()
        self.lease_ends: dict[tuple[RunId, str], float] = {}  # of abandoned allocations

        self.keys: dict[str, str] = {}  # of the admitted hosts, by name
        self.hosts: dict[str, Host] = {}
        self.sessions: dict[bytes, Host] = {}
        self.layout = 0  # counts the changes to what the hosts could ever offer
        self.availability = 0  # counts those, and the hosts' going up or down
        self.index = HostIndex(self.hosts, settings, cluster)

        self.queue_changes: deque[Job] = deque()  # for the pending queue: able to start, or gone
        self.may_place = False
        self.pool = pool_capacity(settings)
        self.pool_used: dict[str, float] = {}
        self.pooled_runs: dict[RunId, Run] = {}
        self.fair_share = FairShare(charges)
        self.limits = UserLimits(settings)
        self.job_classes: WeakValueDictionary[bytes, JobClass] = WeakValueDictionary()
        self._owners: WeakValueDictionary[bytes, User] = WeakValueDictionary()

    @property
    def halted(self) -> str:
        """Why nothing may be changed."""
        return self.stalled or self.cluster.halted

    @property
    def starts_nothing(self) -> str:
        """Why no job is taken or started."""
        return self.halted or self.short_of_room

    def is_manager(self, user: User) -> bool:
        return user.uid == 0 or user.name in self.settings.managers

    def may_control(self, user: User, owner: User) -> bool:
        return user.uid == owner.uid or self.is_manager(user)

    def configure(self, settings: MasterSettings) -> None:
        self.settings = settings
        self.pool = pool_capacity(settings)
        self.index.configure(settings)
        for job_class in self.job_classes.values():
            job_class.interpret(settings)
        for host in self.hosts.values():
            self.measure(host)
        self.limits = UserLimits(settings)
        for run in self.runs.values() if settings.quotas else ():
            self.limits.add_run(self.jobs[run.id.job], run)
        self.may_place = True

    # Instructions

    def send(self, host: Host, message: Record | SendDispatch) -> None:
        """A host with no session learns the same from the answer to its next report."""
        if host.route is not None:
            self.out.messages.append((host.route, message))

    def log(self, event: str, **details: object) -> None:
        self.out.log.append(LogLine(event, details))

    def warn(self, event: str, **details: object) -> None:
        self.out.log.append(LogLine(event, details, warning=True))

    def announce(self, kind: str, job: Job, tasks: TaskSet, result: TaskResult | None) -> None:
        self.cluster.last_event += 1
        self.out.cluster_changed = True
        # Anybody may wait for a job, so its event holds nothing private.
        public = result
        if result and (result.autopsy or result.leftovers):
            public = result.replace(autopsy="", leftovers=[])
        if public and public.usage.curve:  # accounting has it, and once is enough
            public = public.replace(usage=public.usage.replace(curve=None))
        event = JobEvent(kind=kind, job=job.id, tasks=job.ranges(tasks), result=public)
        self.out.events.append((self.cluster.last_event, job, event))

    def note_occasion(
        self,
        kind: str,
        job: Job,
        run: Run | None = None,
        result: TaskResult | None = None,
        deleted: TaskSet = NO_TASKS,
    ) -> None:
        if job.rules.mail:
            self.out.occasions.append(Occasion(kind, job, run, result, len(deleted)))

    @property
    def has_mailer(self) -> bool:
        return any(host.record.facts.sends_mail for host in self.hosts.values())

    # Jobs

    def job_class_for(self, key: bytes) -> JobClass:
        job_class = self.job_classes.get(key)
        if job_class is None:
            job_class = self.job_classes[key] = JobClass(
                key, decode_as(JobNeeds, key), self.settings
            )
        return job_class

    def owner_for(self, key: bytes) -> User:
        owner = self._owners.get(key)
        if owner is None:
            owner = self._owners[key] = decode_as(User, key)
        return owner

    def add_job(self, job: Job) -> None:
        """Its predecessors must be in `jobs`."""
        self.jobs[job.id] = job
        self.holdings[job.owner.uid].count(job, 1)
        job.waiting = job.unfinished
        if job.session:
            self.session_jobs[job.owner.uid, job.session] += 1
        rules = job.rules
        if rules.after_names:
            self.name_waits.add(job)
            job.unmet_dependencies += 1
        if rules is not PLAIN_RULES:
            self._link(job)
        self.enqueue(job)

    def change_rules(self, job: Job, rules: JobRules) -> None:
        """They may drop `after_names`, but not add any."""
        old, holdings = job.rules, self.holdings[job.owner.uid]
        if old.after_names and not rules.after_names:
            job.unmet_dependencies -= self.name_waits.withdraw(job)
        for before in old.after_jobs:
            if job.id in self.successors.get(before, ()):
                self.successors[before].remove(job.id)
                job.unmet_dependencies -= 1
        for before in old.after_tasks:
            self.task_successors.get(before, set()).discard(job.id)
        if old.not_before is not None and (old.not_before, job.id) in self.start_times:
            self.start_times.remove((old.not_before, job.id))
            heapq.heapify(self.start_times)
            job.unmet_dependencies -= 1
            self.work += len(self.start_times) // 4
        holdings.count(job, -1)
        job.rules = rules
        holdings.count(job, 1)
        self._link(job)
        self.requeue(job)

    def _link(self, job: Job) -> None:
        rules = job.rules
        for before in rules.after_jobs:
            if before in self.jobs:
                self.successors.setdefault(before, set()).add(job.id)
                job.unmet_dependencies += 1
        for before in rules.after_tasks:
            if before in self.jobs:
                self.task_successors.setdefault(before, set()).add(job.id)
        if rules.not_before is not None and rules.not_before > self.now.wall:
            heapq.heappush(self.start_times, (rules.not_before, job.id))
            job.unmet_dependencies += 1

    def set_size(self, job: Job, size: int) -> None:
        """Call when its spec has been stored, with the bytes that it took."""
        kib = -(-size // 1024)
        if job.id in self.jobs:
            self.holdings[job.owner.uid].kib += kib - job.kib
        job.kib = kib

    def waits_for_jobs(self, job: Job) -> bool:
        rules = job.rules
        is_early = (rules.not_before or 0) > self.now.wall
        return bool(rules.after_jobs or rules.after_names) and job.unmet_dependencies > is_early

    def job_changed(self, job: Job, freed: TaskSet = ALL_TASKS) -> None:
        """`freed` has at least those of its tasks that the change may have let start."""
        self.out.jobs[job.id] = job
        self.may_place = True  # it may have been what held back the others
        self.free_tasks(job, freed)

    def free_tasks(self, job: Job, tasks: TaskSet) -> None:
        if job.ruled_out:
            self.task_waits.reconsider(job, tasks)
        self.enqueue(job)

    def finish_tasks(self, job: Job, tasks: TaskSet) -> None:
        job.unfinished -= tasks
        job.waiting -= tasks
        if job.held.edges or job.failed.edges or job.restarted.edges:
            job.held -= tasks
            job.failed -= tasks
            job.restarted -= tasks
        self.out.jobs[job.id] = job
        self.may_place = True
        if job.unfinished.edges:
            self.free_tasks(job, NO_TASKS)
        for after in self.task_successors.get(job.id, ()):
            self.task_waits.reconsider(self.jobs[after], tasks)
            self.task_waits.search_later(self.jobs[after])
        if not job.unfinished.edges and not job.runs:
            self._remove_job(job)

    def blocked_tasks(self, job: Job) -> list[TaskSet]:
        """The unfinished tasks of the arrays that this one follows task by task."""
        return self.task_waits.blocked_tasks(job)

    def next_position(self, job: Job) -> int | None:
        """Which task of this job would start next, if any may."""
        limit = job.rules.max_running
        if (
            job.unmet_dependencies
            or job.held is job.waiting
            or (limit and len(job.runs or ()) >= limit)
        ):
            return None
        if job.rules.after_tasks and job.rules.array:
            return self.task_waits.next_position(job)
        if not (job.held.edges or job.failed.edges or job.paused.edges):
            return job.waiting.edges[0] if job.waiting.edges else None
        return job.waiting.first_outside([job.held, job.failed, job.paused])

    def enqueue(self, job: Job) -> None:
        if not job.queued and self.next_position(job) is not None:
            job.queued = True
            self.queue_changes.append(job)

    def requeue(self, job: Job) -> None:
        """Call after a change of a job's class or priority."""
        job.queued = False
        self.job_changed(job)

    def meet_dependency(self, job_id: int) -> None:
        if job := self.jobs.get(job_id):
            job.unmet_dependencies -= 1
            self.enqueue(job)

    def _remove_job(self, job: Job) -> None:
        del self.jobs[job.id]
        self.finished.append(FinishedJob.of(job))
        self.note_occasion(OccasionKind.OVER, job)
        self.holdings[job.owner.uid].count(job, -1)
        self.name_waits.remove(job)
        if job.session:
            self.session_jobs[job.owner.uid, job.session] -= 1
            if not self.session_jobs[job.owner.uid, job.session]:
                del self.session_jobs[job.owner.uid, job.session]
        for before in job.rules.after_jobs:
            self.successors.get(before, set()).discard(job.id)
        for before in job.rules.after_tasks:
            self.task_successors.get(before, set()).discard(job.id)
        self.task_successors.pop(job.id, None)
        successors = self.successors.pop(job.id, ())
        if len(successors) > _SUCCESSORS_AT_ONCE:
            self.met_dependencies.extend(sorted(successors))
        else:
            for after in successors:
                self.meet_dependency(after)
        if job.queued:
            self.queue_changes.append(job)
        if job.rules.not_before is not None and len(self.start_times) > 2 * len(self.jobs):
            self.start_times = sorted(entry for entry in self.start_times if entry[1] in self.jobs)

    # Runs

    def add_run(self, job: Job, run: Run) -> None:
        job.waiting -= job.only(run.id.array_index)
        if job.runs is None:
            job.runs = {}
        self.runs[run.id] = job.runs[run.id] = run
        if run.pooled:
            add_amounts(self.pool_used, run.pooled)
            self.pooled_runs[run.id] = run
        run.cost = run.cost or float(sum(it.slots for it in run.shares.values()))
        self.fair_share.add_run(job.owner.name, run.cost, self.now.wall)
        self.limits.add_run(job, run)
        for name, allocation in run.shares.items():
            host = self.hosts[name]
            host.runs[run.id] = run
            add_amounts(host.used, allocation.amounts)
            self.review(host)

    def remove_run(self, job: Job, run: Run) -> None:
        del self.runs[run.id]
        del (job.runs or {})[run.id]
        self.out.runs[run.id] = run
        if self.pooled_runs.pop(run.id, None):
            add_amounts(self.pool_used, run.pooled, -1)
        self.fair_share.remove_run(job.owner.name, run.cost, self.now.wall)
        self.out.charged.add(job.owner.name)
        self.limits.remove_run(job, run)
        for name, allocation in run.shares.items():
            host = self.hosts[name]
            del host.runs[run.id]
            self.lease_ends.pop((run.id, name), None)
            add_amounts(host.used, allocation.amounts, -1)
            self.review(host)
        self.may_place = True

    # Hosts

    def add_host(self, record: HostRecord, highest_sent: int) -> Host:
        host = self.hosts[record.name] = Host(record, highest_sent, self.now.monotonic)
        self.measure(host)
        return host

    def measure(self, host: Host) -> None:
        """Call when a host is new, has other host info, or has been taken out of `hosts`."""
        host.capacity = host_capacity(host.record.facts, self.settings)
        self.index.measure(host)
        self.layout += 1
        self.availability += 1
        self.review(host)

    def queue_states_changed(self) -> None:
        self.index.configure(self.settings)
        self.layout += 1
        self.availability += 1
        self.may_place = True

    def host_changed(self, host: Host) -> None:
        self.out.hosts[host.name] = host
        self.may_place = True
        self.review(host)

    def review(self, host: Host) -> None:
        """Call after any change to whether a host can take work."""
        index = self.index
        is_up = host.condition[0] == "up" and self.hosts.get(host.name) is host
        if is_up != (host in index.up):
            self.availability += 1
            index.up ^= {host}
        if index.update(host, is_up and host.resting_until <= self.now.monotonic):
            self.may_place = True

    def peer(self, name: str) -> Peer:
        host = self.hosts.get(name)
        key = self.keys.get(name) or (host.record.key if host else "")
        if host is None:
            return Peer(host=Name(name), address="", key=key)
        return Peer(host=host.name, address=host.record.facts.address, key=key)
