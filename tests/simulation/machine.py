"""What outlives an execd on its host: the spool, the containers and the process trees."""

import errno
from dataclasses import dataclass, field

from nostray.common.protocol.master_execd import Kill
from nostray.common.protocol.tasks import Reason
from nostray.execd.core.events import Found
from nostray.execd.core.model import MASTER_TASK, Allocation, is_slave

DAMAGED = "damaged"


@dataclass
class RunFolder:
    allocation: Allocation | None = None
    ending: tuple[Kill, bool] | str | None = None
    lease: float | None = None
    results: dict = field(default_factory=dict)  # by task; None is an empty or damaged file


class Spool:
    """Reads as the real one does, for execd's own recovery code."""

    def __init__(self, spool_id):
        self.id = spool_id
        self.generation = 0
        self.mark = 0
        self.full = False
        self.folders = {}

    def make_folder(self, run):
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
        found = Found(run, folder.allocation, lease_until=folder.lease)
        if folder.ending == DAMAGED:
            found.kill = Kill(run=run, reason=Reason.JOB_GONE)
        elif folder.ending:
            found.kill, found.sent_back = folder.ending
        return found, list(folder.results)

    def read_result(self, run, task):
        results = self.folders[run].results if run in self.folders else {}
        return task in results, results.get(task)

    def _need_room(self):
        if self.full:
            raise OSError(errno.ENOSPC, "no space left")


class Container:
    def __init__(self):
        self.inside = {}
        self.tree = None

    def children(self):
        return list(self.inside)

    def child(self, name):
        return self.inside.get(name) or Container()

    def trees(self):
        own = [self.tree] if self.tree and self.tree.alive else []
        return own + [tree for child in self.inside.values() for tree in child.trees()]

    pids = trees

    def kill(self):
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
    def __init__(self, world, name):
        random = world.random
        self.world = world
        self.name = name
        self.slots = random.randint(1, 3)
        self.gpus = ("0", "1")
        self.has_prolog = random.random() < 0.25
        self.has_epilog = random.random() < 0.25
        self.prolog_fails = False
        self.launcher_stopped = False
        self.kill_delay = 0.0
        self.boots = 0
        self.spool = Spool("spool0")
        self.container = Container()
        self.shepherds = {}  # by run and task, for as long as the control socket is open
        self.execd = None
        self._booted_at = -random.uniform(10, 1000)

    @property
    def clock(self):
        return self.world.time.now - self._booted_at

    @property
    def epoch(self):
        return f"boot{self.boots}/{self.spool.id}"

    def lose_power(self):
        for tree in self.container.trees():
            tree.alive = False
        for shepherd in list(self.shepherds.values()):
            shepherd.leave()
        self.container = Container()
        self.boots += 1
        self._booted_at = self.world.time.now

    def holds(self, run):
        return run in self.container.inside or any(key[0] == run for key in self.shepherds)
