"""What outlives an execd on its host: the spool, the containers and the process trees."""

import errno
from dataclasses import dataclass, field
from types import SimpleNamespace

from nostray.common.protocol.master_execd import Kill
from nostray.common.protocol.tasks import Reason, Usage
from nostray.execd.boundary.host_hooks import HostHooks
from nostray.execd.boundary.step import Boundary
from nostray.execd.core.events import Found
from nostray.execd.core.model import MASTER_TASK, Allocation, is_slave

DAMAGED = "damaged"


@dataclass
class RunFolder:
    allocation: Allocation | None = None
    ending: tuple[Kill, bool, float] | str | None = None
    lease: float | None = None
    stops: dict = field(default_factory=dict)
    results: dict = field(default_factory=dict)  # by task; None is an empty or damaged file


class Spool:
    """As the real one, for the executor and its recovery code."""

    root = "spool"

    def __init__(self, machine, spool_id):
        self._machine = machine
        self.id = spool_id
        self.generation = 0
        self.mark = 0
        self.full = False
        self.folders = {}

    def write_mark(self, mark):
        self._machine.step()
        self.mark = mark

    def write_run(self, allocation, is_head):
        folder = self._make_folder(allocation.dispatch.run)
        self._machine.step()
        folder.allocation = allocation

    def write_lease(self, run, until):
        self._machine.step()
        try:
            self.writable_folder(run).lease = until
        except OSError:
            self._machine.world.referee.excuse(run, Reason.LEASE_EXPIRED)
            raise

    def write_ending(self, kill, sent_back, deadline):
        self._machine.step()
        try:
            self.writable_folder(kill.run).ending = kill, sent_back, deadline
        except OSError:
            self._machine.world.referee.ending_unrecorded(kill.run)
            if kill.run not in self.folders:
                raise
            self.folders[kill.run].ending = DAMAGED

    def write_task_stop(self, run, task, stop, deadline):
        self._machine.step()
        self.writable_folder(run).stops[task] = stop, deadline

    def write_result(self, run, task, result):
        self._make_folder(run).results[task] = result

    def drop_run(self, run):
        if run in self.folders:
            self._machine.step()
            self.folders[run].allocation = None
            self._machine.step()
            del self.folders[run]

    def run_folder(self, run):
        return f"{self.root}/runs/{run}"

    def hook_log(self, run, hook):
        return "/dev/null"

    def _make_folder(self, run):
        self._machine.step()
        self._need_room()
        return self.folders.setdefault(run, RunFolder())

    def writable_folder(self, run):
        self._need_room()
        if run not in self.folders:
            raise OSError(errno.ENOENT, "no such folder")
        return self.folders[run]

    def list_runs(self):
        return list(self.folders)

    def has_run(self, run):
        return run in self.folders

    def read_run(self, run):
        folder = self.folders.get(run) or RunFolder()
        found = Found(run, folder.allocation, lease_until=folder.lease, task_stops=folder.stops)
        if folder.ending == DAMAGED:
            found.kill = Kill(run=run, reason=Reason.JOB_GONE)
        elif folder.ending:
            found.kill, found.sent_back, found.deadline = folder.ending
        return found, list(folder.results)

    def read_result(self, run, task):
        results = self.folders[run].results if run in self.folders else {}
        return task in results, results.get(task)

    def _need_room(self):
        if self.full:
            raise OSError(errno.ENOSPC, "no space left")


class Container:
    """As a cgroup. It exists while its parent holds it."""

    folder = "cgroup"
    ref = None

    def __init__(self, machine, parent=None, name=None):
        self.inside = {}
        self.tree = None
        self._machine, self._parent, self._name = machine, parent, name

    def children(self):
        return list(self.inside)

    def child(self, name):
        return self.inside.get(name) or Container(self._machine, self, name)

    def exists(self):
        return self._name in self._parent.inside

    def create(self, *_, **__):
        machine = self._machine
        machine.step()
        if self._parent is machine.container:
            machine.world.referee.admitted(machine, machine.execd.core.runs[self._name].dispatch)
        self._parent.inside.setdefault(self._name, self)

    def remove(self, _tasks):
        self._machine.step()
        if not self.trees():
            self._parent.inside.pop(self._name, None)
        return not self.trees()

    def usage(self):
        return Usage()

    def _no_limits_here(self, *_):
        pass

    set_limits = lift_limits = ref_under = _no_limits_here

    def trees(self):
        own = [self.tree] if self.tree and self.tree.alive else []
        return own + [tree for child in self.inside.values() for tree in child.trees()]

    def pids(self):
        return [0 for _ in self.trees()]

    def kill(self):
        self._machine.step()
        for tree in self.trees():
            tree.kill()


class Tree:
    """A task's processes. Some may outlive the first one, and SIGKILL may take its time."""

    def __init__(self, shepherd, outcome, seconds):
        self.shepherd = shepherd
        self.machine = shepherd.machine
        self.run, self.task = shepherd.run, shepherd.task
        self.alive = True
        self.killed = False
        self.suspended = False
        self.own_result = None  # set if the first process ends by itself
        self._outcome = outcome
        self._world = shepherd.machine.world
        if seconds is not None:
            self._world.time.after(seconds, self._exit)

    def __repr__(self):
        return f"task {self.task} of run {self.run} on {self.machine.name}"

    @property
    def is_job(self):
        return self.task == MASTER_TASK or is_slave(self.task)

    @property
    def at_work(self):
        return self.alive and not self.killed and self.own_result is None

    @property
    def is_kept(self):
        """What its first process left behind may run on until the job ends."""
        return self.shepherd.keeps_leftovers and self.alive and not self.killed

    def kill(self):
        if self.alive and not self.killed:
            self._world.referee.killed(self)
            self.killed = True
            self._world.time.after(self._world.moment() + self.machine.kill_delay, self.vanish)

    def vanish(self):
        self.alive = False
        self.shepherd.poke()

    def _exit(self):
        if self.at_work and self.suspended:
            self._world.time.after(1, self._exit)
        elif self.at_work:
            self.own_result = self._outcome
            self._world.referee.exited(self)
            self._world.faults.ambush(self.machine)
            self.alive = self._world.random.random() < 0.4
            self.shepherd.poke()


class Machine:
    """The executor takes it for its `HostPaths`."""

    boundary = Boundary([HostHooks()])

    def __init__(self, world, name):
        random = world.random
        self.world = world
        self.name = name
        self.slots = random.randint(1, 3)
        self.gpus = ("0", "1")
        self.has_prolog = random.random() < 0.25
        self.has_epilog = random.random() < 0.25
        self.has_old_shepherds = random.random() < 0.3
        self.prolog_fails = False
        self.launcher_stopped = False
        self.kill_delay = 0.0
        self.boots = 0
        self.spool = Spool(self, "spool0")
        self.container = Container(self)
        self.shepherds = {}  # by run and task, for as long as the control socket is open
        self.sockets = SimpleNamespace(find=lambda: list(self.shepherds.values()))
        self.execd = None
        self._booted_at = -random.uniform(10, 1000)

    @property
    def clock(self):
        return self.world.time.now - self._booted_at

    @property
    def epoch(self):
        return f"boot{self.boots}/{self.spool.id}"

    def step(self):
        self.execd.step()

    def health_problem(self):
        return "the spool is full" if self.spool.full else ""

    def lose_power(self):
        for tree in self.container.trees():
            tree.alive = False
        for shepherd in list(self.shepherds.values()):
            shepherd.leave()
        self.container = Container(self)
        self.boots += 1
        self._booted_at = self.world.time.now

    def holds(self, run):
        return run in self.container.inside or any(key[0] == run for key in self.shepherds)
