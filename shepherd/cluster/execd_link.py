"""A shepherd's connection to whichever execd is running now."""

import _socket
import os
import select
from collections.abc import Callable

from ...common.channel import Channel, peer_credentials
from ...common.records import FormatError, Record, decode
from ..loop import EventLoop


def accept_own_user(listener: _socket.socket) -> _socket.socket | None:
    """One waiting connection, if it is our own user's. Anyone can connect to an abstract name."""
    try:
        fd, _ = listener._accept()  # type: ignore[attr-defined]
    except OSError:
        return None
    connection = _socket.socket(_socket.AF_UNIX, listener.type, 0, fd)
    if peer_credentials(connection)[1] != os.geteuid():
        connection.close()
        return None
    connection.setblocking(False)
    return connection


class ExecdLink:
    def __init__(
        self,
        loop: EventLoop,
        listener: _socket.socket,
        on_connect: Callable[[], None],
        on_message: Callable[[Record], None],
    ) -> None:
        self.channel: Channel | None = None
        self._loop = loop
        self._listener = listener
        self._on_connect = on_connect
        self._on_message = on_message
        listener.setblocking(False)
        loop.watch(listener.fileno(), self._accept)

    def catch_up(self) -> None:
        """Handle all that has arrived, without waiting for the loop."""
        self._accept()
        self._read_all()

    def send(self, record: Record) -> None:
        if self.channel:
            self.channel.send(record)

    def update_interests(self) -> None:
        if self.channel:
            events = select.POLLIN | (select.POLLOUT if self.channel.unsent_bytes else 0)
            self._loop.watch(self.channel.fileno(), self._ready, events)

    def close(self) -> None:
        """The listener goes first, or execd, seeing the connection end, would connect anew."""
        self._listener.close()
        self._disconnect()

    def _accept(self) -> None:
        if connection := accept_own_user(self._listener):
            self._read_all()  # the last words of an execd that has died still count
            self._disconnect()
            self.channel = Channel(connection)
            self._on_connect()

    def _ready(self) -> None:
        if self.channel:
            self.channel.flush()
            self._read()

    def _read_all(self) -> None:
        while self._read():
            pass

    def _read(self) -> bool:
        """Returns whether anything came."""
        if not self.channel:
            return False
        unread = self.channel.unread_bytes
        try:
            frames = self.channel.receive_encoded()
        except FormatError:
            frames = None
        if frames is None:
            self._disconnect()
            return False
        progressed = bool(frames) or self.channel.unread_bytes != unread
        for frame in frames:
            try:
                message = decode(frame)
            except FormatError:  # from a later release
                continue
            self._on_message(message)
        return progressed

    def _disconnect(self) -> None:
        if self.channel:
            self._loop.unwatch(self.channel.fileno())
            self.channel.close()
            self.channel = None
