"""Judges what each host admits, starts, kills and reports."""

from collections import defaultdict

from nostray.common.protocol.master_execd import Phase, Report, Roster, RunStatus
from nostray.common.protocol.tasks import ERROR_STATE, RUN_AGAIN, Reason
from nostray.execd.core.model import MASTER_TASK, PE_START, PROLOG, guest_kind, is_slave

from .facts import Facts, require

_REACTION_SECONDS = 1.0
_MOST_SEND_BACKS = 5


class HostChecks(Facts):
    def __init__(self, world):
        super().__init__(world)
        self._attempts = defaultdict(list)  # the runs that began, by job and task
        self._doomed_trees = set()
        self._sent_back = defaultdict(set)  # the runs, by job and task

    def task_doomed(self, tree, grace):
        """Whatever state its shepherd is in, an execd that stays at work must see to it."""
        execd, time = tree.machine.execd, self._world.time
        asked_at = time.now
        self._doomed_trees.add(tree)

        def check():
            excused = not execd.alive or execd.stopped or execd.running_since > asked_at
            require(excused or not tree.at_work, "a kill is enforced", tree, "outlived its grace")

        time.after(grace + 2 * _REACTION_SECONDS, check)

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


def _takes_slot(task):
    return is_slave(task) and not guest_kind(task)
