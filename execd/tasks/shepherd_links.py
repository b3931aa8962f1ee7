"""execd's connections to its shepherds, whether it launched them or adopted them."""

from collections.abc import Callable
from dataclasses import dataclass

from ...common import log
from ...common.daemon.loop import Loop
from ...common.ids import Name, RunId
from ...common.protocol.autopsy import AutopsyResult, TakeAutopsy
from ...common.protocol.execd_shepherd import Launch, Stop, TaskState
from ...common.protocol.qrsh import StreamData
from ...common.protocol.tasks import TaskResult
from ...common.records import FormatError, Record, decode
from ..core.events import Event, ShepherdClosed, TaskChanged
from ..host.control_sockets import ControlSocket, ControlSockets
from ..host.recovery import read_closed
from ..host.spool import Spool
from ..net.connection import Connection
from .batching import BatchedDescriptors
from .launcher_client import LauncherHandle
from .sigcont import Waker

_RECONNECT_SECONDS = 0.1


@dataclass(slots=True, eq=False)
class _Link:
    control: ControlSocket
    can_wait: bool = False  # no client and no other task depends on its news
    was_asked: bool = False  # for an autopsy
    connection: Connection | None = None
    pid: int | None = None  # as told on the present connection
    result: TaskResult | None = None
    stop: Stop | None = None  # not yet sent, for want of a connection


class Shepherds:
    def __init__(
        self,
        loop: Loop,
        sockets: ControlSockets,
        launcher: LauncherHandle,
        spool: Spool,
        notify: Callable[[Event], None],
        stream_data: Callable[[RunId, Name, bytes], None],
        autopsy: Callable[[RunId, Name, AutopsyResult], None],
    ) -> None:
        self._loop = loop
        self._sockets = sockets
        self.launcher = launcher
        self._waker = Waker(loop, launcher)
        self._spool = spool
        self._notify = notify
        self._stream_data = stream_data
        self._autopsy = autopsy
        self._links: dict[tuple[RunId, Name], _Link] = {}
        self._unheard: set[_Link] = set()
        self._batched = BatchedDescriptors(loop, self._unheard.__len__)
        loop.watch(launcher.fileno(), launcher.handle_ready)

    def __len__(self) -> int:
        return len(self._links)

    def launch(self, launch: Launch) -> None:
        control, listener = self._sockets.bind(launch.run, launch.task)
        link = _Link(control, can_wait=not (launch.relay or launch.shared_watch))
        try:
            self._connect(link)
        except OSError:
            listener.close()
            raise
        self._links[launch.run, launch.task] = link
        self._unheard.add(link)
        self.launcher.launch(listener, launch)

    def adopt(self, control: ControlSocket) -> bool:
        """False if the shepherd has gone meanwhile, or the socket is not ours."""
        run, task = control.run, control.task
        earlier = self._links.get((run, task))
        if earlier and earlier.connection:
            return False
        link = _Link(control)
        try:
            if not self._connect(link):
                return False
        except OSError:
            # Anybody can fill its backlog. It may be ours only if the task is known to have begun.
            if not self._spool.read_result(run, task)[0]:
                return False
            self._loop.call_later(_RECONNECT_SECONDS, lambda: self._reconnect(link))
        self._links[run, task] = link
        return True

    def tell(self, run: RunId, task: Name, message: Record) -> None:
        link = self._links.get((run, task))
        if link and link.connection:
            link.was_asked |= isinstance(message, TakeAutopsy)
            if not (isinstance(message, StreamData) and link.connection.congested):
                link.connection.send(message)
        elif link and isinstance(message, Stop):
            link.stop = message

    def wake(self, run: RunId, task: Name) -> None:
        if link := self._links.get((run, task)):
            self._waker.wake(link.control, link.pid)

    def _connect(self, link: _Link) -> bool:
        connected = link.control.connect()
        if connected is None:
            return False
        link.connection = Connection(
            self._batched if link.can_wait else self._loop,
            connected,
            lambda frames: self._receive(link, frames),
            lambda: self._reconnect(link),
        )
        if link.stop:
            link.connection.send(link.stop)
            link.stop = None
        return True

    def _receive(self, link: _Link, frames: list[bytes]) -> None:
        run, task = link.control.run, link.control.task
        self._unheard.discard(link)
        # With no relay and no question, every frame is a state, and the latest says it all.
        for frame in frames[-1:] if link.can_wait and not link.was_asked else frames:
            try:
                message = decode(frame)
            except FormatError as error:
                log.warning("skipped a shepherd's message", run=run, task=task, problem=error)
                continue
            if isinstance(message, TaskState):
                link.pid, link.result = message.shepherd_pid, message.result
                self._notify(TaskChanged(run, task, message))
            elif isinstance(message, AutopsyResult):
                self._autopsy(run, task, message)
            elif isinstance(message, StreamData):
                self._stream_data(run, task, message.payload)
        if frames and link.result and link.can_wait and link.connection:
            link.connection.read()  # its end is right behind, and need not wait for the next batch

    def _reconnect(self, link: _Link) -> None:
        """A closed connection proves nothing: a guard may still be ending the tree."""
        run, task = link.control.run, link.control.task
        self._unheard.discard(link)
        if self._links.get((run, task)) is not link:
            return
        link.connection = link.pid = None
        try:
            if self._connect(link):
                return
        except OSError:  # out of descriptors, say: unknown is not gone
            self._loop.call_later(_RECONNECT_SECONDS, lambda: self._reconnect(link))
            return
        del self._links[run, task]
        if link.result and self._spool.holds_result(run, task):  # spares decoding it again
            self._notify(ShepherdClosed(run, task, True, link.result))
        else:
            self._notify(read_closed(self._spool, run, task))
