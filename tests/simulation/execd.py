"""The real core, session, recovery and task relay of execd, in a model of the rest."""

import dataclasses
from contextlib import suppress
from types import SimpleNamespace

from nostray.common.protocol.master_execd import HostFacts, Report
from nostray.common.protocol.tasks import Reason, Usage
from nostray.execd.core import events
from nostray.execd.core.lifecycle import LocalHost
from nostray.execd.core.master_session import MasterSession
from nostray.execd.core.status_delay import StatusDelay
from nostray.execd.host.recovery import find_runs, read_closed
from nostray.execd.qrsh.task_relay import TaskRelay

from .machine import DAMAGED, Container
from .shepherd import Shepherd
from .timeline import Daemon

CLUSTER = "simulated"
REPORT_INTERVAL = 2.0
LEASE = 3.5 * REPORT_INTERVAL
_SICK_RETRY = 3.0
_REDIAL = 0.7


class Link(MasterSession):
    """As `MasterLink`, on the simulated network."""

    def __init__(self, execd):
        super().__init__(
            CLUSTER, "master", lambda: execd.machine.clock, execd.later, execd.report, execd.obey
        )
        self.dispatches_per_turn = execd.world.random.choice((1, self.dispatches_per_turn))
        self.connection = None
        self._execd = execd
        self._network = execd.world.network

    def dial(self):
        self.connection = self._network.dial(self._execd)
        if self.connection:
            self.connected()
        else:
            self._execd.later(_REDIAL, self.dial)

    def dropped(self, connection):
        if connection is self.connection:
            self.connection = None
            self.link_failed()
            self._execd.later(_REDIAL * self._execd.world.random.random(), self.dial)

    def ask_again(self):
        """Unlike ZeroMQ, this network loses messages on a connection that stays open."""
        for pending in self._pending.values():
            self.send(pending.request)

    def flush(self):
        if (outbox := self.take_outbox(bool(self.connection))) and self.connection:
            self._execd.step()
            self._execd.world.referee.reported(self._execd.machine, outbox)
            self._network.to_master(self.connection, outbox)


class Execd(Daemon):
    """As `Executor`, with a chance to die before each effect."""

    def __init__(self, world, machine):
        super().__init__(world, machine.name)
        self.machine = machine
        self.spool = spool = machine.spool
        spool.generation += 1
        host = LocalHost(
            name=machine.name,
            cluster=CLUSTER,
            boot_id=f"boot{machine.boots}",
            spool_id=spool.id,
            gpus=machine.gpus,
            has_prolog=machine.has_prolog,
            has_epilog=machine.has_epilog,
        )
        self.core = world.execd_core(host, spool.mark)
        self.link = Link(self)
        self._statuses = StatusDelay(self.later, self.link.send)
        self.host_paths = SimpleNamespace(spool=spool)
        self.shepherds = SimpleNamespace()
        self.relay = TaskRelay(self)
        self._info = HostFacts(slots=machine.slots, address=self.name, gpus=len(machine.gpus))
        self._instructions = []
        self._obeyed = []
        self._links = {}
        self.post(self._recover)

    def die(self):
        super().die()
        self.machine.execd = None
        self.world.network.cut(self.link.connection)
        for shepherd in self._links.values():
            if not shepherd.forked and self.world.random.random() < 0.5:
                shepherd.leave()  # its launch had not reached the launcher

    def report(self):
        host = self.core.host
        return Report(
            cluster=CLUSTER,
            host=self.name,
            boot_id=host.boot_id,
            spool_id=host.spool_id,
            generation=self.spool.generation,
            sent_at=self.machine.clock,
            interval=REPORT_INTERVAL,
            mark=self.core.mark,
            facts=self._info,
            sick=self.core.sick,
            runs=self.core.statuses(),
        )

    def obey(self, record):
        self._obeyed.append((record, self.machine.clock))
        self.handle(record)

    def handle(self, event):
        self.world.time.note(self.name, "<-", _in_fixed_order(event))
        self._instructions += self.core.handle(event, self.machine.clock)

    def flush(self):
        if self.core.mark != self.spool.mark:
            self.step()
            self.spool.mark = self.core.mark
        while self._instructions:
            batch, self._instructions = self._instructions, []
            for instruction in batch:
                self.step()
                self.world.time.note(self.name, "  ", instruction)
                _ACTIONS[type(instruction)](self, instruction)

    def end_turn(self):
        if self.link.read_some():
            self.post(lambda: None)
        self.flush()
        obeyed, self._obeyed = self._obeyed, []
        self.world.referee.obeyed(self.machine, obeyed)
        self.link.flush()

    def task_changed(self, shepherd, state):
        self.handle(events.TaskChanged(shepherd.run, shepherd.task, state))

    def shepherd_closed(self, shepherd):
        key = shepherd.run, shepherd.task
        del self._links[key]
        self.handle(read_closed(self.spool, *key))

    def _recover(self):
        sockets = SimpleNamespace(find=lambda: list(self.machine.shepherds.values()))
        for found in find_runs(self.spool, sockets, self.machine.container, [], self._adopt):
            self.handle(found)
        self.flush()
        self.link.dial()
        self.later(REPORT_INTERVAL, self._tick)

    def _adopt(self, shepherd):
        self._links[shepherd.run, shepherd.task] = shepherd
        return shepherd.connect(self)

    def _tick(self):
        self.later(REPORT_INTERVAL, self._tick)
        for run in self.machine.container.children():
            if run not in self.core.runs:
                self.handle(events.Found(run))
        self.link.report_soon()
        self.link.ask_again()

    def _admit(self, admit):
        run = admit.allocation.dispatch.run
        self.world.referee.admitted(self.machine, admit.allocation.dispatch)
        self.machine.container.inside.setdefault(run, Container())
        try:
            self.step()
            self._write_record(admit)
        except OSError as error:
            self.handle(events.AdmissionFailed(run, str(error)))
        else:
            self.handle(events.Admitted(run))

    def _write_record(self, order):
        folder = self.spool.make_folder(order.allocation.dispatch.run)
        self.step()
        folder.allocation = order.allocation

    def _restore_record(self, order):
        with suppress(OSError):
            self._write_record(order)

    def _record_lease(self, order):
        try:
            self.spool.writable_folder(order.run).lease = order.until
        except OSError:
            self.world.referee.excuse(order.run, Reason.LEASE_EXPIRED)

    def _record_ending(self, order):
        run = order.kill.run
        try:
            self.spool.writable_folder(run).ending = order.kill, order.sent_back
        except OSError:
            self.world.referee.ending_unrecorded(run)
            if run in self.spool.folders:
                self.spool.folders[run].ending = DAMAGED

    def _record_result(self, order):
        with suppress(OSError):
            self.spool.make_folder(order.run).results[order.task] = order.result

    def _launch(self, order):
        run = order.allocation.dispatch.run
        assert (run, order.task) not in self.machine.shepherds, "a second shepherd for one task"
        self.machine.container.child(run).inside.setdefault(order.task, Container())
        self.step()
        self._adopt(Shepherd(self.machine, order))

    def _tell_shepherd(self, order):
        if shepherd := self._links.get((order.run, order.task)):
            shepherd.tell(order.message)

    def _continue_shepherd(self, order):
        if shepherd := self._links.get((order.run, order.task)):
            shepherd.resume()

    def _kill_container(self, order):
        self.machine.container.child(order.run).kill()

    def _remove(self, order, pause=0.01):
        parent, name = self.machine.container, order.run
        if order.task:
            parent, name = parent.child(order.run), order.task
        if parent.child(name).trees():
            parent.child(name).kill()
            self.later(pause, self._remove, order, min(4 * pause, 1.0))
        else:
            parent.inside.pop(name, None)
            self.handle(events.Removed(order.run, order.task, Usage()))

    def _drop_record(self, order):
        if order.run in self.spool.folders:
            self.spool.folders[order.run].allocation = None
            self.step()
            del self.spool.folders[order.run]

    def _tell_master(self, tell):
        self._statuses.tell(self.core.runs.get(tell.status.run), tell.status)

    def _wake_at(self, order):
        self.later(order.time - self.machine.clock + 0.002, self.handle, events.Wake(order.run))

    def _health_changed(self, change):
        self.link.report_soon()
        if change.problem:
            self.later(_SICK_RETRY, self._check_health)

    def _check_health(self):
        self.handle(events.HealthChecked("the spool is full" if self.spool.full else ""))
        if self.spool.full:
            self.later(_SICK_RETRY, self._check_health)


def _in_fixed_order(event):
    """A set of strings prints differently in each process."""
    if isinstance(event, events.Found):
        return dataclasses.replace(event, shepherds=sorted(event.shepherds))
    return event


_ACTIONS = {
    events.Admit: Execd._admit,
    events.RestoreRecord: Execd._restore_record,
    events.RecordLease: Execd._record_lease,
    events.RecordEnding: Execd._record_ending,
    events.RecordResult: Execd._record_result,
    events.LaunchTask: Execd._launch,
    events.TellShepherd: Execd._tell_shepherd,
    events.ContinueShepherd: Execd._continue_shepherd,
    events.KillContainer: Execd._kill_container,
    events.Remove: Execd._remove,
    events.DropRecord: Execd._drop_record,
    events.TellMaster: Execd._tell_master,
    events.TellClient: lambda execd, tell: execd.tell_client(tell),
    events.WakeAt: Execd._wake_at,
    events.HealthChanged: Execd._health_changed,
}
