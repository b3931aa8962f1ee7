"""One history: a cluster is drawn from a seed, suffers faults, and must then come to rest."""

import random
from unittest.mock import patch

from nostray.common import log
from nostray.common.protocol.user_master import Action
from nostray.common.records import build
from nostray.execd.core.model import MASTER_TASK
from nostray.execd.core.state_machine import ExecdCore
from nostray.master.model.config import MasterSettings
from nostray.master.service import Master

from .execd import LEASE, REPORT_INTERVAL, Execd
from .faults import Faults
from .machine import Machine
from .master import HeadNode
from .network import Network
from .referee import Referee
from .referee.facts import ViolationError
from .timeline import Timeline
from .users import ADMIN, NOTIFY_DELAY, Users

_SECONDS_OF_FAULTS = 25.0
_SECONDS_TO_CONVERGE = 120.0


class World:
    def __init__(self, seed, execd_core=ExecdCore, master_service=Master, trace=None, faults=()):
        self.execd_core = execd_core
        self.master_service = master_service
        self.random = random.Random(seed)
        self.time = Timeline(trace)
        self._slowness = self.random.choice((0.002, 0.02, 0.2))
        self.network = Network(self)
        self.network.serialise = self.random.random() < 0.05
        names = [f"node{number}" for number in range(1, self.random.randint(2, 3) + 1)]
        self.machines = {name: Machine(self, name) for name in names}
        self.head_node = HeadNode(self, _settings(self.random))
        self.users = Users(self)
        self.referee = Referee(self)
        self.faults = Faults(self, faults)

    def moment(self):
        """How long a message or a wake-up takes."""
        return self._slowness * self.random.random()

    def start_execd(self, machine):
        if machine.execd is None:
            machine.execd = Execd(self, machine)
            self.faults.ambush(machine)

    def play(self):
        """Raises ViolationError, or whatever the product raised."""
        with patch.object(log, "_write", self.time.note):
            self._play()

    def _play(self):
        self.head_node.start()
        for machine in self.machines.values():
            self.start_execd(machine)
        self._scatter(self.users.submit, self.random.randint(3, 9), peak=0)
        self._scatter(self.users.meddle, self.random.randint(1, 8), peak=15)
        self._scatter(self.faults.strike, self.random.choice((3, 8, 20)), peak=8)
        self.time.run_for(_SECONDS_OF_FAULTS)

        self.time.note("world", "the faults stop")
        self.faults.stop()
        self.users.well_behaved = True
        self._await(self._disagreement)
        self.time.note("world", "the admin clears up")
        self._await(self._remains, self._clear_up)
        self.referee.check_accounts()

    def _scatter(self, action, times, peak):
        for _ in range(times):
            self.time.after(self.random.triangular(0, _SECONDS_OF_FAULTS, peak), action)

    def _await(self, problems, meanwhile=lambda: None):
        deadline = self.time.now + _SECONDS_TO_CONVERGE
        while problem := next(problems(), None):
            if self.time.now > deadline:
                raise ViolationError("convergence", problem)
            meanwhile()
            self.time.run_for(REPORT_INTERVAL)

    def _disagreement(self):
        """Where the master's runs and the machines differ, with no help from anybody."""
        state = self.head_node.master.service.core.state
        working = set()
        for machine in self.machines.values():
            for tree in machine.container.trees():
                run = state.runs.get(tree.run)
                if run is None or run.cause or tree.run.job in self.referee.deleted:
                    yield f"{tree} is a stray"
                elif tree.is_job and tree.suspended != run.suspended:
                    yield f"{tree} should have suspended={run.suspended}"
                working.add((tree.run, tree.task))
        for run in state.runs.values():
            if run.cause or not (run.suspended or (run.id, MASTER_TASK) in working):
                yield f"run {run.id} is listed, and does not run"
        for job in sorted(self.referee.deleted & state.jobs.keys()):
            yield f"job {job} was deleted, and is still listed"
        if self.referee.awaiting_restore:
            yield "the master does not carry on from its backup"

    def _clear_up(self):
        state = self.head_node.master.service.core.state
        for job in state.jobs.values():
            plan = self.users.plans.get(job.name)
            needed = {
                Action.DELETE: plan is None or plan.endless,
                Action.RELEASE: job.held,
                Action.CLEAR_ERROR: job.failed,
                Action.RESUME: any(run.suspended for run in (job.runs or {}).values()),
            }
            if action := next(filter(needed.get, needed), None):
                self.users.control(action, job.id, ADMIN)

    def _remains(self):
        for job in self.referee.listed_jobs:
            yield f"job {job} does not finish"
        hosts = self.head_node.master.service.core.state.hosts
        for name, machine in self.machines.items():
            things = {
                "containers": machine.container.inside,
                "shepherds": machine.shepherds,
                "spool folders": machine.spool.folders,
                "runs in execd's memory": machine.execd.core.runs,
            }
            yield from (f"{name} keeps {what}: {list(it)}" for what, it in things.items() if it)
            if name not in hosts or hosts[name].condition[0] != "up":
                yield f"{name} takes no work"
            elif any(hosts[name].used.values()):
                yield f"{name} has slots that were never freed"


def _settings(random):
    environment = {"allocation_rule": random.choice(("$round_robin", "$round_robin", "$fill_up"))}
    if random.random() < 0.25:
        environment |= {"start_command": "start", "stop_command": "stop"}
    settings = {
        "database": "/unused",
        "key_file": "/unused",
        "hosts_dir": "/unused",
        "queues": {"all.q": {"parallel_environments": ["mpi"], "notify_delay": NOTIFY_DELAY}},
        "parallel_environments": {"mpi": environment},
        "reschedule": random.random() < 0.5,
        "lease": LEASE,
        "lost_after": random.choice((None, 4.0)),
    }
    return build(MasterSettings, settings)
