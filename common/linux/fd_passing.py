"""Passes a launch from one process to another: its control socket, and a memfd with its record."""

import _socket
import os
import sys

_INT_BYTES = 4


def send_launch(connection: _socket.socket, listener: int, record: int) -> None:
    rights = b"".join(fd.to_bytes(_INT_BYTES, sys.byteorder) for fd in (listener, record))
    ancillary = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)]
    connection.sendmsg([b"L"], ancillary, _socket.MSG_NOSIGNAL)


def receive_launch(connection: _socket.socket) -> list[int] | None:
    """Both descriptors; none if the limit on descriptors cost one; None at the end."""
    try:
        data, ancillary, _, _ = connection.recvmsg(
            1, _socket.CMSG_SPACE(2 * _INT_BYTES), _socket.MSG_CMSG_CLOEXEC
        )
    except ConnectionError:
        return None
    descriptors = [fd for _, _, rights in ancillary for fd in memoryview(rights).cast("i")]
    if len(descriptors) == 1:
        os.close(descriptors.pop())
    return descriptors if data else None
