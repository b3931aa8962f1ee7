"""The shepherd of one task in a cluster: it answers to execd, and does without it."""

import _socket
import _thread
import os
import time
from collections.abc import Callable

from ...common.containment import open_container
from ...common.linux import namespaces, syscalls
from ...common.linux.syscalls import signal
from ...common.protocol.autopsy import AutopsyResult, TakeAutopsy
from ...common.protocol.execd_shepherd import (
    Detach,
    Launch,
    RenewLease,
    ResultTaken,
    Stop,
    TaskState,
)
from ...common.protocol.qrsh import STDIN, StreamData
from ...common.protocol.tasks import Reason
from ...common.records import Record, encode
from ..loop import EventLoop
from ..start.child_setup import become_task
from ..start.fast_spawn import QuickStarter
from ..start.stdio import Stdio
from ..supervise.rules import Rules
from ..supervise.supervisor import Supervisor
from . import result_file
from .execd_link import ExecdLink
from .memory_share import ShareWatch
from .output_files import BatchOutput
from .qrsh_stream import Relay

_LEASE_CHECK = 5.0  # the loop's clock stands still while the host sleeps, and a lease's does not


class ClusterTask:
    def __init__(
        self,
        loop: EventLoop,
        listener: _socket.socket,
        launch: Launch,
        starter: QuickStarter,
        *,
        guard: int | None = None,
        claim: Callable[[str], int] = result_file.claim,
    ) -> None:
        """`guard` is a pipe that ends when the guard does."""
        self._launch = launch
        self._starter = starter
        self._loop = loop
        self._execd_link = ExecdLink(self._loop, listener, self._connected, self._handle)
        self._relay = Relay(self._loop) if launch.relay else None
        self._stdio = Stdio()
        self._holds_stdio = True
        self._files = BatchOutput(self._loop, launch)
        self._final: TaskState | None = None
        self._result_fd: int | None = None
        self._visit = namespaces.Visit()
        self._refusal = self._prepare(claim) or self._enter_namespaces()
        container, catch_up = open_container(launch.container), self._execd_link.catch_up
        self._supervisor = Supervisor(
            self._loop, container, self._rules(), before_judging=catch_up, on_gpu_warning=self._warn
        )
        self._share_watch = ShareWatch(self._loop, self._supervisor, launch, self._visit)
        self._sent: TaskState | None = None
        self._early_orders: list[Record] | None = []
        self._lease_until = launch.lease_until
        self._result_stored = self._result_safe = self._stopped = False
        self._guard = guard
        if guard is not None:
            self._loop.watch(guard, self._guard_died)
        self._sigterm = syscalls.open_signals(signal.SIGTERM)
        self._loop.watch(self._sigterm, self._terminated)

    def run(self) -> bool:
        """Returns whether this process is left as it began, with no child and no descriptor."""
        self._start()
        while not self._report():
            self._loop.turn()
        self._execd_link.close()
        self._supervisor.close()
        if (first := self._supervisor.first) and first.findings:
            self._starter.learn(self._launch.owner, first.findings)
        if self._relay:
            self._relay.close()
        os.close(self._sigterm)
        if not self._visit.leave():
            return False
        return not (self._refusal or self._supervisor.tree.has_helpers or _thread._count())

    def _prepare(self, claim: Callable[[str], int]) -> str:
        """Returns why the task cannot start, if it cannot."""
        path = self._launch.result_path
        try:
            self._result_fd = claim(path)
        except OSError as error:
            return f"can't create {path}: {error.strerror}; check this host's spool"
        try:
            if self._relay:
                self._relay.open(self._launch, self._stdio)
            elif self._launch.watch.needs_output:
                self._files.divert(self._stdio)
            self._stdio.give_to(self._launch.owner.uid)
        except OSError as error:
            return f"can't open the task's streams: {error.strerror}; check this host's limits"
        return ""

    def _enter_namespaces(self) -> str:
        if folder := self._launch.private_shm:
            try:
                self._visit.enter(folder, self._launch.private_ipc)
            except OSError as error:
                return (
                    f"can't give the task {folder} as a private /dev/shm, and IPC of its own: "
                    f"{error.strerror}; check this host's limits, or set `private_shm = false`"
                )
        return ""

    def _rules(self) -> Rules:
        launch, stdio = self._launch, self._stdio
        return Rules(
            limits=launch.limits,
            watch=launch.watch,
            grace=launch.leftover_grace,
            keeps_leftovers=launch.keeps_leftovers,
            shared_watch=launch.shared_watch,
            memory_share=launch.memory_share,
            owner=launch.owner,
            stdin=stdio.link_of(STDIN) if STDIN in stdio.streams else "",
            outputs=[stdio.link_of(number) for number in stdio.streams if number != STDIN],
        )

    def _start(self) -> None:
        supervisor, stdio = self._supervisor, self._stdio
        self._execd_link.catch_up()  # a Stop that is already here starts nothing
        self._check_lease()
        if self._refusal:
            supervisor.refuse(self._refusal)
        else:
            supervisor.start(
                lambda reporter: become_task(self._launch, stdio.streams, reporter),
                stdio.routes,
                self._starter.prepare(self._launch, stdio.streams),
                stdio.handover,
            )
        orders, self._early_orders = self._early_orders or [], None
        for order in orders:
            supervisor.handle(order)

    def _let_go_of_stdio(self) -> None:
        """A second start needs the task's ends, but no pipe ends for as long as we hold them."""
        if self._holds_stdio and not (self._stdio.streams and self._supervisor.may_start_again):
            self._holds_stdio = False
            self._stdio.close()

    def _connected(self) -> None:
        self._sent = None
        if self._relay:
            self._relay.client_present = False

    def _handle(self, message: Record) -> None:
        if isinstance(message, StreamData):
            if self._relay:
                self._relay.receive(message.payload)
        elif isinstance(message, Detach):
            self._stopped = True
            if self._relay:
                self._relay.hang_up()
        elif isinstance(message, RenewLease):
            self._lease_until = max(message.until, self._lease_until or 0)
            self._loop.after(0, self._check_lease)
        elif isinstance(message, TakeAutopsy):
            self._supervisor.examine_on_request(message.with_data, self._send_findings)
        elif isinstance(message, ResultTaken):
            self._result_safe |= self._result_stored
        elif isinstance(message, Stop):
            self._stopped = True
            self._share_watch.stopping(message.reason)
            self._supervisor.handle(message)
        elif self._early_orders is not None:
            self._early_orders.append(message)
        else:
            self._supervisor.handle(message)

    def _warn(self, text: str) -> None:
        launch = self._launch
        if launch.shared_watch:
            text = f"on its first host, {text} unless it uses a GPU on any host"
        if not self._relay:
            self._files.warn(self._supervisor, text)
        elif launch.task == "master":
            self._relay.tell(f"nostray: job {launch.run.job} is warned: {text}")

    def _send_findings(self, findings: AutopsyResult) -> None:
        if channel := self._execd_link.channel:
            channel.send(findings)

    def _check_lease(self) -> None:
        if self._lease_until is None:
            return
        left = self._lease_until - time.clock_gettime(time.CLOCK_BOOTTIME)
        if left > 0:
            self._loop.after(min(left, _LEASE_CHECK), self._check_lease)
        else:
            detail = "the lease ran out while this host could not reach the master"
            self._supervisor.stop(Stop(reason=Reason.LEASE_EXPIRED, detail=detail))

    def _guard_died(self) -> None:
        assert self._guard is not None
        self._loop.unwatch(self._guard)
        self._supervisor.stop(Stop(reason=Reason.SHEPHERD_LOST, detail="its keeper was killed"))

    def _terminated(self) -> None:
        syscalls.read_signals(self._sigterm)
        self._handle(
            Stop(
                reason=Reason.SHEPHERD_LOST,
                detail="its shepherd was sent SIGTERM",
                signal=int(signal.SIGTERM),
                grace=self._launch.leftover_grace,
            )
        )

    def _state(self) -> TaskState:
        """The result is held back until the output files are whole, as clients then read them."""
        state = self._supervisor.state
        if state.result and not self._final:
            result = self._files.close(self._supervisor, stopped=self._stopped)
            if result is None:
                return state.replace(result=None)
            self._final = state if result is state.result else state.replace(result=result)
        return self._final or state

    def _report(self) -> bool:
        """Store and send what has changed. Returns whether it is time to leave."""
        self._let_go_of_stdio()
        state, channel = self._state(), self._execd_link.channel
        if state.result and not self._result_stored:
            self._result_stored = True
            fd = self._result_fd
            self._result_safe = fd is not None and result_file.store(fd, state.result)
            self._share_watch.ended(state.result.reason)
        staying = self._share_watch.is_freeing or (self._relay and not self._stopped)
        leaving = self._result_safe and not staying
        # Nothing piles up for an execd that does not read: only the latest state matters.
        if channel and (leaving or not channel.unsent_bytes) and state is not self._sent:
            self._sent = state
            channel.send(state.replace(memo=self._launch.memo))
        if self._relay:
            output = self._supervisor.output
            if state.result and not (output and output.running):
                self._relay.drain()
            if channel and (leaving or not channel.unsent_bytes):
                kept = self._launch.keeps_leftovers and state.exited
                ending = state.result or (state.provisional if kept else None)
                for message in self._relay.outgoing(ending):
                    channel.send(StreamData(payload=encode(message)))
            self._relay.update_interests()
        self._execd_link.update_interests()
        return leaving
