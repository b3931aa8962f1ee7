"""A model of a shepherd, from the moment that execd binds its control socket."""

from nostray.common.jobs.stopping import NEVER, SIGKILL, decide_stop
from nostray.common.protocol.execd_shepherd import (
    Detach,
    RenewLease,
    ResultTaken,
    Stop,
    Suspend,
    TaskState,
)
from nostray.common.protocol.qrsh import LOGIN, SSH
from nostray.common.protocol.tasks import NO_WARNING, LaunchStep, Reason, TaskResult, Watch
from nostray.common.records import encode
from nostray.execd.core.model import guest_kind, is_slave

from .machine import Tree


class Shepherd:
    def __init__(self, machine, order):
        self.machine = machine
        self.dispatch = order.allocation.dispatch
        self.devices = order.allocation.devices
        self.run, self.task = self.dispatch.run, order.task
        self.keeps_leftovers = guest_kind(self.task) in (SSH, LOGIN)
        self.alive = True
        self.forked = False
        self.stopped = machine.launcher_stopped
        self.running_since = machine.world.time.now
        self.tree = None
        self.result = None
        self._world = machine.world
        self._lease_until = order.lease_until
        self._deadline = NEVER
        self._inbox = []
        self._execd = self._sent = self._stop = self._file = self._provisional = None
        self._told_to_stop = self._result_safe = self._suspended = self._turn_due = False
        self._world.referee.shepherd_made(self)
        machine.shepherds[self.run, self.task] = self
        self._world.faults.ambush(machine)

    def connect(self, execd):
        self._execd, self._sent = execd, None
        self.poke()
        return True

    def tell(self, message):
        self._inbox.append(message)
        self.poke()

    def poke(self):
        if self.alive and not self._turn_due:
            self._turn_due = True
            self._world.time.after(self._world.moment(), self._turn)

    def resume(self):
        if self.stopped:
            self.stopped, self.running_since = False, self._world.time.now
            self.poke()

    def leave(self):
        if self.alive:
            self.alive = False
            del self.machine.shepherds[self.run, self.task]
            self._execd.post(self._execd.shepherd_closed, self)

    def _turn(self):
        self._turn_due = False
        if self.stopped or not self.alive:
            return
        first, self.forked = not self.forked, True
        refusal = self._create_result_file() if first else ""
        inbox, self._inbox = self._inbox, []
        for message in inbox:
            self._handle(message)
        self._check_lease(arm=first)
        if first and not self.result:
            self._start(refusal)
        if self.tree and not self.result:
            self._watch_tree()
        # Apart from the start, so that a death can come between the two.
        self.poke() if first else self._report()

    def _create_result_file(self):
        try:
            folder = self.machine.spool.writable_folder(self.run)
        except OSError as error:
            return str(error)
        if self.task in folder.results:
            return "the result file exists"
        folder.results[self.task], self._file = None, folder
        return ""

    def _start(self, refusal):
        container = self.machine.container.child(self.run).inside.get(self.task)
        if refusal or container is None:
            self._world.referee.host_refused(self)
            failure = {"failed_step": LaunchStep.HOST, "detail": refusal or "no container"}
            self._finish(TaskResult(reason=Reason.LAUNCH_FAILED, **failure))
            return
        outcome, seconds = self._world.users.behaviour_of(self)
        if outcome.failed_step:
            self._world.referee.excuse(self.run, Reason.LAUNCH_FAILED)
            self._finish(outcome)
            return
        self.tree = container.tree = Tree(self, outcome, seconds)
        self._world.referee.started(self.tree)
        self._world.users.start_slaves(self.tree)

    def _handle(self, message):
        if isinstance(message, RenewLease):
            self._lease_until = max(message.until, self._lease_until or 0)
            self._world.time.after(message.until - self.machine.clock + 0.001, self.poke)
        elif isinstance(message, Detach):
            self._world.time.count("user", "ssh left a command running", self.tree)
            self._told_to_stop = True
        elif isinstance(message, ResultTaken):
            self._result_safe |= self.result is not None
        elif isinstance(message, Stop):
            self._told_to_stop = True
            self._end(message)
        elif isinstance(message, Suspend) and not self._stop:
            self._suspended = message.suspended

    def _check_lease(self, arm):
        if self._lease_until is None:
            return
        left = self._lease_until - self.machine.clock
        if left <= 0:
            self._end(Stop(reason=Reason.LEASE_EXPIRED))
        elif arm:
            self._world.time.after(left + 0.001, self.poke)

    def _end(self, stop):
        tree = self.tree
        if self.result:
            return
        if tree is None:
            self._finish(TaskResult(reason=stop.reason, detail=stop.detail))
            return
        now, watch = self.machine.clock, self.dispatch.watch if tree.is_job else Watch()
        first, deadline = decide_stop(stop, watch, now, self._deadline)
        if self._stop and self.machine.has_old_shepherds:  # to them, only SIGKILL hurries: to now
            deadline = now if stop.signal == SIGKILL else self._deadline
        elif not self._stop and first in (SIGKILL, NO_WARNING):
            deadline = now
        self._stop, self._suspended, self._deadline = self._stop or stop, False, deadline
        if deadline <= now:
            tree.kill()
        else:
            self._world.faults.ambush(self.machine)
            self._world.time.after(deadline - now + 0.001, self.poke)

    def _watch_tree(self):
        tree, stop = self.tree, self._stop
        tree.suspended = self._suspended
        if not (tree.at_work or tree.is_kept) or self.machine.clock >= self._deadline:
            tree.kill()
        if tree.alive:
            tells_early = self.keeps_leftovers or self.dispatch.parallel_environment
            if tree.own_result and not stop and tells_early:
                self._provisional = tree.own_result
            return
        if stop and not tree.own_result:
            self._finish(TaskResult(reason=stop.reason, detail=stop.detail, signal=SIGKILL))
        else:
            self._finish(tree.own_result or TaskResult(reason=Reason.SIGNAL, signal=SIGKILL))

    def _finish(self, result):
        self.result, spool = result, self.machine.spool
        self._suspended, self._provisional = False, None
        if self._file and self._file is spool.folders.get(self.run):
            self._file.results[self.task] = result
            self._result_safe = True
        else:
            self._world.referee.excuse(self.run, Reason.SHEPHERD_LOST)

    def _report(self):
        state = self._suspended, self.result is not None, self._provisional is not None
        if state != self._sent:
            self._sent = state
            told = TaskState(
                shepherd_pid=1,
                owner_uid=self.dispatch.owner.uid,
                memo=encode(self.devices),
                pid=int(self.tree is not None),
                suspended=self._suspended,
                exited=self._provisional is not None,
                provisional=self._provisional,
                result=self.result,
            )
            self._execd.post(self._execd.task_changed, self, told)
        # A slave task's shepherd stays until its qrsh has all the output.
        has_client = is_slave(self.task) and guest_kind(self.task) != LOGIN
        if self._result_safe and (self._told_to_stop or not has_client):
            self.leave()
