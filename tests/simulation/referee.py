"""Judges each step against the guarantees.

It knows what really happened on the machines, and what the master has committed. It never asks a
core for its opinion. Whatever ends a job needs an *excuse*: something that was done to that run.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from nostray.common.ids import RunId
from nostray.common.protocol.master_execd import Dispatch, Kill, Phase, Report, Roster, RunStatus
from nostray.common.protocol.tasks import ERROR_STATE, RUN_AGAIN, Reason
from nostray.common.protocol.user_master import (
    AccountingRecord,
    Action,
    Control,
    Restore,
    SetHostState,
)
from nostray.common.records import decode_as
from nostray.execd.core.model import MASTER_TASK, PE_START, PROLOG, guest_kind, is_slave
from nostray.master.model.records import Run

from .users import NOTIFY_DELAY

_LOST_RECORD = (Reason.SHEPHERD_LOST, Reason.JOB_GONE, Reason.LAUNCH_FAILED, Reason.LEASE_EXPIRED)
_REACTION_SECONDS = 1.0
_MOST_SEND_BACKS = 5
_TICK_SLACK = 2.0  # the most silence that one tick of the master counts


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


class Referee:
    def __init__(self, world):
        self.runs = defaultdict(RunFacts)
        self.listed_runs = set()
        self.listed_jobs = {}  # their names, by id
        self.deleted = set()  # and the owner was told so
        self.restores = 0
        self.awaiting_restore = False
        self.unadopted = set()  # hosts whose runs the restored database does not know yet
        self._world = world
        self._commits = self._last_record = 0
        self._job_ids = {}  # by name
        self._doomed, self._forced, self._requeued = set(), set(), set()
        self._released, self._forgotten = set(), set()  # jobs, in a restore
        self._made_rerunnable, self._made_final = set(), set()  # jobs, by qalter -r
        self._finished = set()  # job and task
        self._attempts = defaultdict(list)  # the runs that began, by job and task
        self._doomed_trees = set()
        self._safe_until = {}  # by deleted job
        self._heard_at = {}
        self._sent_back = defaultdict(set)  # the runs, by job and task
        self._struck = set()  # the hosts that any fault has touched
        self._declared_lost = set()  # since the last commit

    # What is done to the cluster

    def excuse(self, run, *reasons):
        self.runs[run].excuses.update(reasons)

    def struck(self, machine):
        self._struck.add(machine.name)

    def task_doomed(self, tree, grace):
        """Whatever state its shepherd is in, an execd that stays at work must see to it."""
        execd, time = tree.machine.execd, self._world.time
        asked_at = time.now
        self._doomed_trees.add(tree)

        def check():
            excused = not execd.alive or execd.stopped or execd.running_since > asked_at
            require(excused or not tree.at_work, "a kill is enforced", tree, "outlived its grace")

        time.after(grace + 2 * _REACTION_SECONDS, check)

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

    def database_replaced(self, database):
        self.restores += 1
        self.awaiting_restore = True
        self.deleted.clear()
        self._released.clear()
        self._made_final.clear()
        self.unadopted = set(self._world.machines)
        kept = {job for (job,) in database.execute("SELECT id FROM jobs")}
        self._forgotten = set(self._job_ids.values()) - kept
        self._job_ids.clear()
        self.listed_runs, self.listed_jobs, self._last_record = set(), {}, 0
        for facts in self.runs.values():
            facts.before_restore, facts.accounted, facts.unlisted_at = True, False, 0
            if MASTER_TASK not in facts.trees:
                facts.excuses.add(Reason.JOB_GONE)
        self.committed(database)

    # What the master does

    def master_started(self):
        self._heard_at = dict.fromkeys(self._world.machines, self._world.time.now)

    def requested(self, body):
        if isinstance(body, SetHostState):
            self._declared_lost.update(body.hosts)
        if isinstance(body, Control) and body.action == Action.RELEASE:
            self._released.add(int(body.selectors[0].job))
        self.awaiting_restore &= not isinstance(body, Restore)

    def ordered(self, machine, records):
        for record in records:
            if isinstance(record, Roster):
                self._heard_at[machine.name] = self._world.time.now
                if record.as_of:
                    self.unadopted.discard(machine.name)
            if isinstance(record, Dispatch):
                require(record.run in self.runs, "never twice", "sent before its commit:", record)
            commands = isinstance(record, Dispatch | Kill) or getattr(record, "as_of", 0)
            require(
                not (commands and self.awaiting_restore),
                "never the wrong process",
                *("a master on a restored database sent", record),
            )

    def acknowledged(self, job):
        known = job in self._job_ids.values() or job in self._forgotten
        require(known, "never twice", "job", job, "was acknowledged before its commit")

    def committed(self, database):
        self._commits += 1
        jobs = dict(database.execute("SELECT id, name FROM jobs"))
        # After a restore, a job that has ended can be adopted again, with no record of its name.
        jobs.update({job: name for name, job in self._job_ids.items() if job in jobs})
        runs = {run for (run,) in database.execute("SELECT id FROM runs")}
        for job in jobs.keys() - self.listed_jobs.keys():
            if job not in self._forgotten:
                first = self._job_ids.setdefault(jobs[job], job)
                require(first == job, "never twice", "one submission made two jobs:", jobs[job])
        for run in sorted(runs - self.listed_runs):
            self._listed(RunId(run), database)
        self._excuse_lost_hosts()
        query = "SELECT id, record FROM accounting WHERE id > ?"
        for number, record in database.execute(query, (self._last_record,)):
            self._last_record = number
            self._accounted(decode_as(AccountingRecord, record))
        for run in sorted(self.listed_runs - runs):
            self._unlisted(RunId(run))
        for job in sorted(self.listed_jobs.keys() - jobs.keys()):
            self._job_unlisted(job)
        self.listed_runs, self.listed_jobs = runs, jobs

    def _listed(self, run, database):
        (record,) = database.execute("SELECT record FROM runs WHERE id = ?", (run,)).fetchone()
        facts = self.runs[run]
        allocations = decode_as(Run, record).shares
        facts.hosts = facts.hosts or list(allocations)
        for host, allocation in allocations.items():
            if allocation.epoch != self._world.machines[host].epoch:  # the master has not heard yet
                facts.excuses.add(Reason.HOST_LOST)
        facts.adopted_at = self._commits if facts.before_restore else 0
        facts.listed_at, facts.unlisted_at = facts.listed_at or self._commits, 0
        late = run.job in self.deleted and not facts.before_restore
        require(not late, "no late task", "run", run, "was placed after its job's deletion")

    def _excuse_lost_hosts(self):
        limit = self._world.head_node.settings.lost_after
        for host, heard_at in self._heard_at.items():
            silence = self._world.time.now - heard_at
            if host in self._declared_lost or (limit and silence >= limit - _TICK_SLACK):
                self.host_lost(host)
        self._declared_lost.clear()

    def _accounted(self, record):
        run, result, facts = record.run, record.result, self.runs[record.run]
        self._world.time.counts[f"ended: {result.reason}"] += 1
        require(not facts.accounted, "never twice", "run", run, "was accounted twice")
        facts.accounted = True
        truth = facts.trees.get(MASTER_TASK) and facts.trees[MASTER_TASK].own_result
        if result.reason == Reason.EXIT:
            true = truth and truth.exit_code == result.exit_code
            require(true, "every ending is explained", "run", run, "ended", truth, "not", result)
        else:
            # A backup's runs may have ended since, and been forgotten by their hosts.
            excused = result.reason in self._excuses(run) or facts.before_restore
            require(excused, "every ending is explained", "run", run, "has no cause for", result)
        facts.final = run.job in self._made_final - self._made_rerunnable
        facts.requeued = result.reason == Reason.RESCHEDULED
        stays = result.reason == Reason.EXIT and result.exit_code in (RUN_AGAIN, ERROR_STATE)
        if not facts.requeued and (not stays or facts.given_up):
            self._finished.add((run.job, run.array_index))

    def _unlisted(self, run):
        facts = self.runs[run]
        facts.unlisted_at = self._commits
        for tree in facts.trees.values():
            cut_short = run.job in self._forced or tree.machine.name in facts.given_up
            require(not tree.alive or cut_short, "listed until gone", tree, "is no longer listed")

    def _job_unlisted(self, job):
        plan = job not in self._forgotten and self._world.users.plans[self.listed_jobs[job]]
        for task in plan.tasks if plan and job not in self._doomed else ():
            done = (job, task) in self._finished
            require(done, "never twice", f"task {task} of job {job} was lost")

    # What a host does

    def admitted(self, machine, dispatch):
        run, facts = dispatch.run, self.runs[dispatch.run]
        if dispatch.lease_until is not None:
            facts.leases[machine.name] = dispatch.lease_until + self._world.time.now - machine.clock
        again = machine.name in facts.admitted or machine.name in facts.ended
        require(not again, "no late task", "run", run, "was revived on", machine.name)
        facts.admitted.add(machine.name)
        for tree in machine.container.trees():
            stray = 0 < self.runs[tree.run].unlisted_at < facts.listed_at
            require(not stray, "listed until gone", "run", run, "was placed beside", tree)

    def obeyed(self, machine, orders):
        name, to_world = machine.name, self._world.time.now - machine.clock
        for order, at in orders:
            if isinstance(order, Roster) and order.lease_until:
                for leases in (self.runs[want.run].leases for want in order.wanted):
                    if at + to_world < leases.get(name, 0) - _REACTION_SECONDS:
                        leases[name] = max(leases[name], order.lease_until + to_world)

    def reported(self, machine, records):
        for record in records:
            blameless = getattr(record, "sick", "") and machine.name not in self._struck
            require(not blameless, "no user can hurt another", machine.name, "is sick:", record)
            for status in record.runs if isinstance(record, Report) else [record]:
                if getattr(status, "sent_back", False):
                    self._note_sent_back(status.run)
                if isinstance(status, RunStatus) and status.phase in (Phase.READY, Phase.RUNNING):
                    self.runs[status.run].ready.add(machine.name)
                if isinstance(status, RunStatus) and status.phase in (Phase.ENDING, Phase.GONE):
                    self.runs[status.run].ended.add(machine.name)
                    lie = status.phase == Phase.GONE and machine.holds(status.run)
                    require(not lie, "a kill needs no record", machine.name, "still has", status)

    def _note_sent_back(self, run):
        runs = self._sent_back[run.job, run.array_index]
        runs.add(run)
        if len(runs) >= _MOST_SEND_BACKS:
            self.excuse(run, Reason.LAUNCH_FAILED)

    def shepherd_made(self, shepherd):
        """Judged a step later, since the executor takes any exception for a failed launch."""
        second = (shepherd.run, shepherd.task) in shepherd.machine.shepherds
        what = "a second shepherd for", shepherd.run, shepherd.task
        self._world.time.after(0, require, not second, "never twice", *what)

    def started(self, tree):
        self._world.time.note(tree.machine.name, "started", tree)
        run, facts = tree.run, self.runs[tree.run]
        if tree.task == PROLOG:
            late = tree.machine.name in facts.ready and not facts.damaged
            require(not late, "no late task", tree, "started after its host was ready")
        if not tree.is_job:
            return
        require(tree.task not in facts.trees, "never twice", tree, "started twice")
        late = tree.machine.name in facts.ended and not self._end_left_no_trace(tree)
        require(not late, "no late task", tree, "started after its end")
        facts.trees[tree.task] = tree
        if kind := guest_kind(tree.task):
            self._world.time.counts[f"{kind.rstrip('-')} tasks started"] += 1
            require("bob" not in tree.task, "no user can hurt another", tree, "is a stranger's")
        self._check_resources(tree)
        attempts = self._attempts[run.job, run.array_index]
        # A restored master cannot know whether a run has started, and lets its owner in.
        if tree.task == MASTER_TASK or not facts.before_restore:
            ready = facts.admitted.issuperset(facts.hosts)
            require(ready, "no late task", tree, "started before every host had its allocation")
        if tree.task == MASTER_TASK:
            self._world.time.counts["runs started"] += 1
            if attempts:
                self._check_rerun(tree, attempts[-1])
            attempts.append(run)
        for other in attempts:
            for rival in self.runs[other].trees.values() if other != run else ():
                # To release a job before every host has reported is the admin's own risk.
                adopted_since = not facts.before_restore and (
                    self.runs[other].adopted_at >= facts.listed_at
                )
                unlisted = self.runs[other].before_restore and other not in self.listed_runs
                unheard_of = unlisted or adopted_since
                apart = not rival.at_work or self._is_beyond_reach(rival)
                apart |= unheard_of and run.job in self._released
                require(apart, "never twice", tree, "overlaps", rival)

    def _end_left_no_trace(self, tree):
        """The host's record of it was destroyed, and the master never got to hear of it."""
        run = self._stored(tree.run)
        allocation = run and run.shares.get(tree.machine.name)
        unheard = allocation and allocation.phase not in (Phase.ENDING, Phase.GONE)
        return unheard and tree.machine.name in self.runs[tree.run].erased_on

    def _stored(self, run):
        query = "SELECT record FROM runs WHERE id = ?"
        row = self._world.head_node.database.execute(query, (run,)).fetchone()
        return row and decode_as(Run, row[0])

    def _check_resources(self, tree):
        shepherd, slaves = tree.shepherd, 0
        for other in tree.machine.container.trees():
            slaves += other.run == tree.run and _takes_slot(other.task)
            if other.is_job and other.run != tree.run:
                shared = set(shepherd.devices.gpus) & set(other.shepherd.devices.gpus)
                require(not shared, "listed until gone", tree, "shares a GPU with", other)
        over = _takes_slot(tree.task) and slaves > shepherd.dispatch.slave_slots
        require(not over, "no late task", tree, "has no slot")

    def _check_rerun(self, tree, earlier):
        facts = self.runs[earlier]
        if facts.before_restore and tree.run.job in self._released:
            return
        if facts.untraceable:
            self._world.time.count("referee", "runs repeated, with every trace erased", earlier)
            return
        result = facts.trees[MASTER_TASK].own_result
        asked = facts.requeued or (result and result.exit_code in (RUN_AGAIN, ERROR_STATE))
        leased = facts.trees[MASTER_TASK].shepherd.dispatch.lease_until is not None
        cut_off = self._excuses(earlier) & {Reason.HOST_LOST, Reason.LEASE_EXPIRED}
        rescheduled = leased and bool(cut_off) and not facts.final
        self._world.time.counts["runs rescheduled"] += rescheduled and not asked
        require(asked or rescheduled, "never twice", tree, "repeats run", earlier)
        counted = facts.accounted or facts.before_restore
        require(counted, "never twice", tree, "follows run", earlier, "which is not accounted")

    def _is_beyond_reach(self, tree):
        """Whether nothing on its host is in a state to enforce its lease."""
        recently = self._world.time.now - _REACTION_SECONDS
        execd = None if self.runs[tree.run].damaged else tree.machine.execd
        return not any(
            guard and guard.alive and not guard.stopped and guard.running_since < recently
            for guard in (tree.shepherd, execd)
        )

    def exited(self, tree):
        self._world.time.note(tree.machine.name, "exited", tree, tree.own_result)
        if tree.task == MASTER_TASK or tree.own_result.reason == Reason.OUT_OF_MEMORY:
            self.excuse(tree.run, tree.own_result.reason)
        elif (tree.task == PE_START and tree.own_result.exit_code) or (
            tree.task == PROLOG and tree.own_result.exit_code == ERROR_STATE
        ):
            self.excuse(tree.run, Reason.LAUNCH_FAILED)

    def killed(self, tree):
        self._world.time.note(tree.machine.name, "killed", tree)
        wanted = tree.is_job and (tree.at_work or tree.is_kept)
        if not (wanted and tree.shepherd.alive) or tree in self._doomed_trees:
            return
        require(self._is_excused(tree.run), "never the wrong process", tree, "was killed")
        leased = tree.shepherd.dispatch.lease_until is not None  # it may run out in a grace
        if self._excuses(tree.run) == {Reason.DELETED} and not (self.restores or leased):
            early = self._world.time.now < self._safe_until[tree.run.job] - 1e-6
            require(not early, "a warned job has its delay", tree, "was killed early")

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

    def check_accounts(self):
        for run, facts in self.runs.items():
            settled = facts.accounted or facts.before_restore or facts.untraceable
            require(
                settled or MASTER_TASK not in facts.trees,
                "never twice",
                "run",
                run,
                "began, and was never accounted",
            )


def _takes_slot(task):
    return is_slave(task) and not guest_kind(task)
