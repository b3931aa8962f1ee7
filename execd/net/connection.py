"""A Channel that is served by the event loop."""

import _socket
from collections.abc import Callable

from ...common.channel import Channel
from ...common.daemon.descriptors import Descriptors
from ...common.records import FormatError, Record, encode

# Above this, stream data is dropped rather than queued; the stream's ends send it again.
_CONGESTED_BYTES = 4 << 20


class Connection:
    """`closed` is called once, when the other end goes away or breaks the framing."""

    def __init__(
        self,
        loop: Descriptors,
        connected: _socket.socket,
        received: Callable[[list[bytes]], None],
        closed: Callable[[], None],
    ) -> None:
        self._loop = loop
        self._received = received
        self._closed = closed
        self.channel = Channel(connected)
        self.is_open = True
        self._watch()

    @property
    def congested(self) -> bool:
        return self.channel.unsent_bytes > _CONGESTED_BYTES

    def send(self, record: Record) -> None:
        self.send_encoded(encode(record))

    def send_encoded(self, data: bytes) -> None:
        if self.is_open:
            self.channel.send_encoded(data)
            if self.channel.unsent_bytes:
                self._watch()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._loop.unwatch(self.channel.fileno())
            self.channel.close()
            self._closed()

    def _watch(self) -> None:
        writable = self._flush if self.channel.unsent_bytes else None
        self._loop.watch(self.channel.fileno(), self.read, writable)

    def _flush(self) -> None:
        self.channel.flush()
        self._watch()

    def read(self) -> None:
        try:
            frames = self.channel.receive_encoded()
        except FormatError:
            frames = None
        if frames is None:
            self.close()
        else:
            self._received(frames)
