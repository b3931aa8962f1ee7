"""Judges what the master commits and sends."""

from nostray.common.ids import RunId
from nostray.common.protocol.master_execd import Dispatch, Kill, Roster
from nostray.common.protocol.tasks import ERROR_STATE, RUN_AGAIN, Reason
from nostray.common.protocol.user_master import (
    AccountingRecord,
    Action,
    Control,
    Restore,
    SetHostState,
)
from nostray.common.records import decode_as
from nostray.execd.core.model import MASTER_TASK
from nostray.master.model.records import Run

from .facts import Facts, require

_JOBS_AND_RUNS = "SELECT id, name, NULL FROM jobs UNION ALL SELECT NULL, NULL, id FROM runs"
_TICK_SLACK = 2.0  # the most silence that one tick of the master counts


class MasterChecks(Facts):
    def __init__(self, world):
        super().__init__(world)
        self._commits = self._last_record = 0
        self._rows = None  # as of the last commit
        self._job_ids = {}  # by name
        self._forgotten = set()  # jobs, in a restore
        self._finished = set()  # job and task
        self._heard_at = {}
        self._declared_lost = set()  # since the last commit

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
        self._rows = None
        self.listed_runs, self.listed_jobs, self._last_record = set(), {}, 0
        for facts in self.runs.values():
            facts.before_restore, facts.accounted, facts.unlisted_at = True, False, 0
            if MASTER_TASK not in facts.trees:
                facts.excuses.add(Reason.JOB_GONE)
        self.committed(database)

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
        rows = database.execute(_JOBS_AND_RUNS).fetchall()
        query = "SELECT id, record FROM accounting WHERE id > ?"
        records = database.execute(query, (self._last_record,)).fetchall()
        if records or rows != self._rows:
            self._rows = rows
            self._tables_changed(database, records)
        else:
            self._excuse_lost_hosts()

    def _tables_changed(self, database, records):
        jobs = {job: name for job, name, run in self._rows if run is None}
        # After a restore, a job that has ended can be adopted again, with no record of its name.
        jobs.update({job: name for name, job in self._job_ids.items() if job in jobs})
        runs = {run for _, _, run in self._rows if run is not None}
        for job in jobs.keys() - self.listed_jobs.keys():
            if job not in self._forgotten:
                first = self._job_ids.setdefault(jobs[job], job)
                require(first == job, "never twice", "one submission made two jobs:", jobs[job])
        for run in sorted(runs - self.listed_runs):
            self._listed(RunId(run), database)
        self._excuse_lost_hosts()
        for number, record in records:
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
        requeued = result.reason == Reason.RESCHEDULED
        facts.requeued |= requeued  # a restored master accounts it again, knowing nothing of that
        stays = result.reason == Reason.EXIT and result.exit_code in (RUN_AGAIN, ERROR_STATE)
        if not requeued and (not stays or facts.given_up):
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
