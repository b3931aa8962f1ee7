"""What was done to the cluster, and which endings that excuses."""

from collections import defaultdict
from dataclasses import dataclass, field

from nostray.common.protocol.tasks import Reason
from nostray.common.protocol.user_master import (
    Action,
)
from nostray.common.records import decode_as
from nostray.execd.core.model import MASTER_TASK, PE_START, PROLOG
from nostray.master.model.records import Run

from ..users import NOTIFY_DELAY

_LOST_RECORD = (Reason.SHEPHERD_LOST, Reason.JOB_GONE, Reason.LAUNCH_FAILED, Reason.LEASE_EXPIRED)


class ViolationError(AssertionError):
    def __init__(self, guarantee, text):
        super().__init__(f"{guarantee}: {text}")
        self.guarantee = guarantee


def require(condition, guarantee, *what):
    if not condition:
        raise ViolationError(guarantee, " ".join(map(str, what)))


@dataclass
class RunFacts:
    hosts: list[str] = field(default_factory=list)
    listed_at: int = 0  # counted in commits
    adopted_at: int = 0
    unlisted_at: int = 0
    excuses: set[str] = field(default_factory=set)
    admitted: set[str] = field(default_factory=set)  # these five hold host names
    ready: set[str] = field(default_factory=set)
    ended: set[str] = field(default_factory=set)
    given_up: set[str] = field(default_factory=set)
    erased_on: set[str] = field(default_factory=set)
    leases: dict[str, float] = field(default_factory=dict)  # in the world's time
    trees: dict = field(default_factory=dict)  # of the job, by task
    damaged: bool = False
    untraceable: bool = False
    accounted: bool = False
    final: bool = False  # accounted after a qalter -r n
    requeued: bool = False  # accounted as ended by qmod -rj
    before_restore: bool = False


class Facts:
    def __init__(self, world):
        self.runs = defaultdict(RunFacts)
        self.listed_runs = set()
        self.listed_jobs = {}  # their names, by id
        self.deleted = set()  # and the owner was told so
        self.restores = 0
        self.awaiting_restore = False
        self.unadopted = set()  # hosts whose runs the restored database does not know yet
        self._world = world
        self._doomed, self._forced, self._requeued = set(), set(), set()
        self._released = set()  # jobs, in a restore
        self._made_rerunnable, self._made_final = set(), set()  # jobs, by qalter -r
        self._safe_until = {}  # by deleted job
        self._struck = set()  # the hosts that any fault has touched

    def excuse(self, run, *reasons):
        self.runs[run].excuses.update(reasons)

    def struck(self, machine):
        self._struck.add(machine.name)

    def asked(self, action, job, options):
        if action == Action.DELETE:
            self._doomed.add(job)
            plan = self._world.users.plans.get(self.listed_jobs.get(job))
            notify = plan and plan.spec.notify and not options
            due = self._world.time.now + (NOTIFY_DELAY if notify else 0)
            self._safe_until[job] = min(due, self._safe_until.get(job, due))
            if options.get("force"):
                self._forced.add(job)
        elif action == Action.RESCHEDULE:
            self._requeued.add(job)

    def altering(self, job, change):
        if change.get("rerunnable"):
            self._made_rerunnable.add(job)

    def altered(self, job, change):
        if change.get("rerunnable") is False:
            self._made_final.add(job)

    def record_damaged(self, run):
        self.runs[run].damaged = True
        self.excuse(run, *_LOST_RECORD)

    def folder_lost(self, run, machine):
        self.runs[run].erased_on.add(machine.name)

    def record_erased(self, run):
        """With no word of it committed either, a finished run is like one that never arrived."""
        if stored := self._stored(run):
            self.runs[run].untraceable |= not stored.shares[stored.head].phase

    def ending_unrecorded(self, run):
        if self._is_excused(run) or not self.runs[run].trees:
            self.excuse(run, Reason.JOB_GONE)

    def shepherd_killed(self, shepherd):
        if shepherd.task == MASTER_TASK:
            self.excuse(shepherd.run, Reason.SHEPHERD_LOST)
        elif shepherd.task == PE_START:
            self.excuse(shepherd.run, Reason.LAUNCH_FAILED)

    def host_refused(self, shepherd):
        if shepherd.task in (MASTER_TASK, PE_START, PROLOG):
            self.excuse(shepherd.run, Reason.LAUNCH_FAILED)

    def host_lost(self, host, for_good=True):
        """`for_good`: the master may stop waiting for its word."""
        for facts in self.runs.values():
            if host in facts.hosts or host in facts.admitted:
                facts.excuses.add(Reason.HOST_LOST)
                if for_good:
                    facts.given_up.add(host)

    def _stored(self, run):
        query = "SELECT record FROM runs WHERE id = ?"
        row = self._world.head_node.database.execute(query, (run,)).fetchone()
        return row and decode_as(Run, row[0])

    def _is_excused(self, run):
        return bool(self._excuses(run))

    def _excuses(self, run):
        facts = self.runs[run]
        if any(until <= self._world.time.now + 1e-6 for until in facts.leases.values()):
            facts.excuses.add(Reason.LEASE_EXPIRED)
        if run.job in self._doomed:
            facts.excuses.add(Reason.DELETED)
        if run.job in self._requeued:
            facts.excuses.add(Reason.RESCHEDULED)
        return facts.excuses
