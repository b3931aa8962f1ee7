"""The real executor, core, session, recovery and task relay of execd, on a model of a host."""

import dataclasses
from contextlib import suppress
from types import SimpleNamespace

from nostray.common.protocol.master_execd import HostFacts, Report
from nostray.common.protocol.qrsh import Visitor
from nostray.execd.config import ExecdSettings
from nostray.execd.core import events
from nostray.execd.core.master_session import MasterSession
from nostray.execd.executor import Executor, describe_host
from nostray.execd.host.recovery import read_closed
from nostray.execd.logins import Logins
from nostray.execd.qrsh.task_relay import TaskRelay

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


class Shepherds:
    """As the real `Shepherds`, with the launcher behind it."""

    def __init__(self, execd):
        self.links = {}
        self._execd = execd
        self._machine = execd.machine

    def launch(self, order):
        self._execd.step()
        self.adopt(Shepherd(self._machine, order))

    def adopt(self, shepherd):
        self.links[shepherd.run, shepherd.task] = shepherd
        return shepherd.connect(self._execd)

    def tell(self, run, task, message):
        self._execd.step()
        if shepherd := self.links.get((run, task)):
            shepherd.tell(message)

    def wake(self, run, task):
        self._execd.step()
        if shepherd := self.links.get((run, task)):
            shepherd.resume()


class Chores(list):
    """As `IoThread`."""

    add = list.append

    def flush(self):
        while self:
            with suppress(OSError):
                self.pop(0)()


class Execd(Daemon):
    """As the real one. It has a chance to die before each effect on its machine."""

    def __init__(self, world, machine):
        super().__init__(world, machine.name)
        self.machine = machine
        self.spool = spool = machine.spool
        spool.generation += 1
        host = describe_host(self._settings(), f"boot{machine.boots}", spool.id)
        self.core = world.execd_core(host, spool.mark)
        if world.time.is_traced:
            _trace(self.core, world.time)
        self.link = Link(self)
        self.shepherds = Shepherds(self)
        self.executor = Executor(
            SimpleNamespace(call_later=self.later),
            self._settings(),
            self.core,
            host_paths=machine,
            shepherds=self.shepherds,
            planner=SimpleNamespace(plan=lambda order, *_: order),
            spool_thread=Chores(),
            scratch_thread=Chores(),
            clock=lambda: machine.clock,
            tell_master=self.link.send,
            tell_client=lambda tell: self.relay.tell_client(tell),
            report_soon=self.link.report_soon,
        )
        self.relay = TaskRelay(self.executor)
        self.logins = Logins(self.executor, planner=None)
        self._info = HostFacts(slots=machine.slots, address=self.name, gpus=len(machine.gpus))
        self._obeyed = []
        self.post(self._recover)

    def _settings(self):
        return ExecdSettings(
            host=self.name,
            cluster=CLUSTER,
            master="unused",
            master_key="unused",
            key_file="unused",
            gpus=list(self.machine.gpus),
            prolog="prolog" * self.machine.has_prolog,
            epilog="epilog" * self.machine.has_epilog,
            sick_retry=_SICK_RETRY,
        )

    def reload(self):
        self.executor.reconfigure(self._settings())

    def die(self):
        super().die()
        self.machine.execd = None
        self.world.network.cut(self.link.connection)
        for shepherd in self.shepherds.links.values():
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
        if isinstance(record, Visitor):
            self.relay.expect(record)
            return
        self._obeyed.append((record, self.machine.clock))
        self.executor.handle(record)

    def end_turn(self):
        if self.link.read_some():
            self.post(lambda: None)
        self.executor.flush()
        obeyed, self._obeyed = self._obeyed, []
        self.world.referee.obeyed(self.machine, obeyed)
        self.link.flush()

    def task_changed(self, shepherd, state):
        self.executor.handle(events.TaskChanged(shepherd.run, shepherd.task, state))

    def shepherd_closed(self, shepherd):
        key = shepherd.run, shepherd.task
        del self.shepherds.links[key]
        self.executor.handle(read_closed(self.spool, *key))

    def _recover(self):
        self.executor.recover()
        self.link.dial()
        self.later(REPORT_INTERVAL, self._tick)

    def _tick(self):
        self.later(REPORT_INTERVAL, self._tick)
        self.executor.sweep()
        self.link.report_soon()
        self.link.ask_again()


def _trace(core, time):
    """Puts the core's events and instructions into the history."""
    handle, name = core.handle, core.host.name

    def traced(event, now):
        time.note(name, "<-", _in_fixed_order(event))
        instructions = handle(event, now)
        for instruction in instructions:
            time.note(name, "  ", instruction)
        return instructions

    core.handle = traced


def _in_fixed_order(event):
    """A set of strings prints differently in each process."""
    if isinstance(event, events.Found):
        return dataclasses.replace(event, shepherds=sorted(event.shepherds))
    return event
