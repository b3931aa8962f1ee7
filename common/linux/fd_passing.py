"""Passes descriptors to another process, such as a launch's control socket and its record."""

import _socket
import os
import sys

_INT_BYTES = 4


def send_descriptors(connection: _socket.socket, *descriptors: int) -> None:
    rights = b"".join(fd.to_bytes(_INT_BYTES, sys.byteorder) for fd in descriptors)
    ancillary = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)]
    connection.sendmsg([b"L"], ancillary, _socket.MSG_NOSIGNAL)


def receive_descriptors(connection: _socket.socket, count: int) -> list[int] | None:
    """All `count`; none if the limit on descriptors cost one; None at the end."""
    try:
        data, ancillary, _, _ = connection.recvmsg(
            1, _socket.CMSG_SPACE(count * _INT_BYTES), _socket.MSG_CMSG_CLOEXEC
        )
    except ConnectionError:
        return None
    descriptors = [fd for _, _, rights in ancillary for fd in memoryview(rights).cast("i")]
    while 0 < len(descriptors) < count:
        os.close(descriptors.pop())
    return descriptors if data else None
