"""One end of a resumable qrsh stream. The client and the shepherd each hold one.

Each end keeps what the other has not acknowledged, at most a window for each stream, and reads
its source no further: that is the back-pressure. The execds between may drop anything.
"""

import fcntl
import os
import select

from ..protocol.qrsh import Ack, Chunk, Sync
from ..records import Record

WINDOW_BYTES = 1 << 20
_CHUNK_BYTES = 1 << 18
_USUAL_PIPE_BYTES = 1 << 16


def widen_pipe(fd: int) -> None:
    """Only for a stream that has filled it, since a user's pipes share an allowance."""
    try:
        if fcntl.fcntl(fd, fcntl.F_GETPIPE_SZ) < _CHUNK_BYTES:
            fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _CHUNK_BYTES)
    except OSError:  # it is no pipe, or that allowance is used up
        pass


class Source:
    """A descriptor that is read and sent. `fd` is None once it has ended."""

    def __init__(self, stream: int, fd: int | None) -> None:
        self.stream = stream
        self.fd = fd
        self.unacknowledged = bytearray()
        self.acknowledged = 0
        self.sent = 0
        self.draining = False  # no writer is left that counts: "nothing to read" is the end
        self._is_bulk = False

    @property
    def wants_to_read(self) -> bool:
        return self.fd is not None and len(self.unacknowledged) < WINDOW_BYTES

    def read(self) -> None:
        assert self.fd is not None
        # A sink of 0.1.0 drops what comes once it holds a window and a usual pipe's worth.
        room = WINDOW_BYTES + _USUAL_PIPE_BYTES - len(self.unacknowledged)
        try:
            data = os.read(self.fd, min(_CHUNK_BYTES, room if self._is_bulk else _USUAL_PIPE_BYTES))
        except BlockingIOError:
            if not self.draining:
                return
            data = b""
        except OSError:  # EIO is how a terminal ends
            data = b""
        self.unacknowledged += data
        if not data:
            self.close()
        elif len(data) >= _USUAL_PIPE_BYTES and not self._is_bulk:
            self._is_bulk = True
            widen_pipe(self.fd)

    def close(self) -> None:
        if self.fd is not None:
            os.close(self.fd)
            self.fd = None

    def acknowledge(self, ack: Ack) -> None:
        done = min(ack.offset - self.acknowledged, len(self.unacknowledged))
        if done > 0:
            del self.unacknowledged[:done]
            self.acknowledged += done
            self.sent = max(self.sent, self.acknowledged)
        if ack.closed:
            self.close()

    def unsent_chunks(self) -> list[Record]:
        chunks: list[Record] = []
        end = self.acknowledged + len(self.unacknowledged)
        while self.sent < end:
            start = self.sent - self.acknowledged
            data = bytes(memoryview(self.unacknowledged)[start : start + _CHUNK_BYTES])
            chunks.append(Chunk(stream=self.stream, offset=self.sent, data=data))
            self.sent += len(data)
        if self.fd is None and self.sent == end:
            chunks.append(Chunk(stream=self.stream, offset=end, data=b""))
            self.sent += 1
        return chunks


class Sink:
    """A descriptor that received bytes are written to. `fd` is None once it is closed."""

    def __init__(self, stream: int, fd: int | None) -> None:
        self.stream = stream
        self.fd = fd
        self.unwritten = bytearray()
        self.received = 0
        self.ended = False
        self.error: OSError | None = None
        self.ack_due = False
        self._is_bulk = False

    @property
    def finished(self) -> bool:
        return self.ended and not self.unwritten

    def accept(self, chunk: Chunk) -> None:
        known = self.received - chunk.offset
        if self.ended or not 0 <= known < (len(chunk.data) or 1):
            return  # a repeat, or beyond a gap that the next Sync will fill
        if len(self.unwritten) > WINDOW_BYTES + _CHUNK_BYTES:
            return  # only a sender that ignores its window gets here
        self.unwritten += chunk.data[known:]
        self.received = chunk.offset + (len(chunk.data) or 1)
        self.ended = not chunk.data
        if len(chunk.data) > _USUAL_PIPE_BYTES and not self._is_bulk and self.fd is not None:
            self._is_bulk = True
            widen_pipe(self.fd)
        self.write()

    def write(self) -> None:
        if self.unwritten:
            try:
                written = len(self.unwritten)
                if self.fd is not None:
                    written = os.write(self.fd, self.unwritten)
            except BlockingIOError:
                return
            except OSError as error:
                self.error = error
                self.close()
            del self.unwritten[:written]
            self.ack_due = True
        if self.finished:
            self.close()

    def close(self) -> None:
        if self.fd is not None:
            os.close(self.fd)
            self.fd = None

    def ack(self) -> Ack:
        self.ack_due = False
        offset = self.received - len(self.unwritten) - self.ended
        return Ack(stream=self.stream, offset=offset, closed=self.fd is None and not self.ended)


class StreamEnd:
    """Owns the descriptors that it is given, by stream number, and closes each when it ends."""

    def __init__(self, sources: dict[int, int | None], sinks: dict[int, int | None]) -> None:
        self.sources = {stream: Source(stream, fd) for stream, fd in sources.items()}
        self.sinks = {stream: Sink(stream, fd) for stream, fd in sinks.items()}

    def interests(self) -> dict[int, int]:
        """Poll events by descriptor. Pass each descriptor that fires to `handle_ready`."""
        events = {}
        for source in self.sources.values():
            if source.fd is not None and source.wants_to_read:
                events[source.fd] = select.POLLIN
        for sink in self.sinks.values():
            if sink.fd is not None and sink.unwritten:
                events[sink.fd] = select.POLLOUT
        return events

    def handle_ready(self, fd: int) -> None:
        for source in self.sources.values():
            if source.fd == fd:
                source.read()
        for sink in self.sinks.values():
            if sink.fd == fd:
                sink.write()

    def drain(self) -> None:
        """End each non-blocking source when it runs dry, even if a stranger holds its pipe."""
        for source in self.sources.values():
            source.draining = True

    def handle(self, message: Record) -> None:
        """Take a Chunk, Ack or Sync from the other end."""
        if isinstance(message, Chunk) and message.stream in self.sinks:
            self.sinks[message.stream].accept(message)
        elif isinstance(message, Ack) and message.stream in self.sources:
            self.sources[message.stream].acknowledge(message)
        elif isinstance(message, Sync):
            for ack in message.acks:
                self.handle(ack)
            for stream, source in self.sources.items():
                received = message.received.get(stream, 0)
                source.sent = max(source.acknowledged, min(source.sent, received))

    def sync(self) -> Sync:
        return Sync(
            received={stream: sink.received for stream, sink in self.sinks.items()},
            acks=[sink.ack() for sink in self.sinks.values()],
        )

    def outgoing(self) -> list[Record]:
        """What is due for the other end. Ask only when the connection has room."""
        messages: list[Record] = [sink.ack() for sink in self.sinks.values() if sink.ack_due]
        for source in self.sources.values():
            while source.draining and source.wants_to_read:
                source.read()
            messages += source.unsent_chunks()
        return messages
