"""The shepherd's end of a qrsh stream: the task's pipes or terminal."""

import fcntl
import os
import select
import termios
from collections.abc import Callable

from ...common.jobs.stream_window import StreamEnd
from ...common.protocol.execd_shepherd import Launch
from ...common.protocol.jobs import Terminal
from ...common.protocol.qrsh import STDERR, STDIN, STDOUT, Exit, Sync
from ...common.protocol.tasks import TaskResult
from ...common.records import FormatError, Record, decode
from ..loop import EventLoop
from ..start.stdio import Stdio

_LARGEST_SIDE = 0xFFFF


class Relay:
    """Starts with every stream ended, which is all that a task that never ran needs."""

    def __init__(self, loop: EventLoop) -> None:
        self.client_present = False
        self._loop = loop
        self._end = StreamEnd({STDOUT: None, STDERR: None}, {STDIN: None})
        self._watched: dict[int, int] = {}
        self._terminal: int | None = None
        self._sync_due = self._exit_due = False

    def open(self, launch: Launch, stdio: Stdio) -> None:
        sources: dict[int, int | None] = {STDOUT: None, STDERR: None}
        sink = None
        if launch.terminal:
            self._terminal, inner = os.openpty()
            self._resize(launch.terminal)
            stdio.streams = dict.fromkeys((STDIN, STDOUT, STDERR), inner)
            sources[STDOUT] = os.dup(self._terminal)
            sink = os.dup(self._terminal) if launch.relay_stdin else None
        else:
            if launch.relay_stdin:
                stdio.streams[STDIN], sink = os.pipe()
            sources[STDOUT], stdio.streams[STDOUT] = os.pipe()
            stdio.streams[STDERR] = stdio.streams[STDOUT]
            if launch.stderr is not None:
                sources[STDERR], stdio.streams[STDERR] = os.pipe()
        if launch.watch.needs_output:
            for stream, source in sources.items():
                if source is not None:
                    sources[stream], stdio.routes[source] = os.pipe()
        for ours in (*sources.values(), sink):
            if ours is not None:
                os.set_blocking(ours, False)
        self._end = StreamEnd(sources, {STDIN: sink})

    def tell(self, line: str) -> None:
        """On the client's terminal or stderr. It does not pass the watch on the task's output."""
        on_terminal = self._terminal is not None
        source = self._end.sources[STDOUT if on_terminal else STDERR]
        if source.wants_to_read:
            source.unacknowledged += (f"\r\n{line}\r\n" if on_terminal else f"{line}\n").encode()

    def hang_up(self) -> None:
        """Whoever still writes gets a broken pipe."""
        self.client_present = False
        for source in self._end.sources.values():
            source.close()
        self._end.sinks[STDIN].close()

    def close(self) -> None:
        self.hang_up()
        if self._terminal is not None:
            os.close(self._terminal)

    def receive(self, payload: bytes) -> None:
        try:
            message = decode(payload)
        except FormatError:  # the client is the user's own process
            return
        self._end.handle(message)
        if isinstance(message, Sync):
            self.client_present = self._sync_due = self._exit_due = True
            if message.terminal:
                self._resize(message.terminal)

    def drain(self) -> None:
        self._end.drain()

    def outgoing(self, result: TaskResult | None) -> list[Record]:
        if not self.client_present:
            return []
        messages = self._end.outgoing()
        if self._sync_due:
            messages.insert(0, self._end.sync())
            self._sync_due = False
        if result and self._exit_due:
            messages.append(Exit(result=result))
            self._exit_due = False
        return messages

    def update_interests(self) -> None:
        wanted = self._end.interests()
        for fd in self._watched.keys() - wanted.keys():
            self._loop.unwatch(fd)
        for fd in wanted.keys() - self._watched.keys():
            self._loop.watch(fd, self._handler(fd), wanted[fd])
        self._watched = wanted

    def _handler(self, fd: int) -> Callable[[], None]:
        def handle() -> None:
            self._end.handle_ready(fd)
            sink = self._end.sinks[STDIN]
            if self._terminal is not None and sink.fd == fd and _has_hung_up(fd):
                # A full terminal that nobody holds is ready for ever, yet takes nothing.
                sink.close()
                sink.write()

        return handle

    def _resize(self, size: Terminal) -> None:
        """The kernel sends SIGWINCH if this changes anything."""
        if self._terminal is not None:
            window = memoryview(bytearray(8)).cast("H")
            for index, side in enumerate((size.rows, size.columns)):
                window[index] = min(max(side, 0), _LARGEST_SIDE)
            fcntl.ioctl(self._terminal, termios.TIOCSWINSZ, bytes(window))


def _has_hung_up(fd: int) -> bool:
    poll = select.poll()
    poll.register(fd, 0)
    return bool(poll.poll(0))
