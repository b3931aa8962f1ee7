"""The Unix and TCP sockets of this network namespace, each with the one at its far end."""

import _socket
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Fields = tuple[Any, ...]
    End = tuple[bytes, int]  # an address without its IPv6 wrapping or trailing zeros, and a port

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST = 4, 20, 0x301
_REPLY_BYTES = 1 << 16
_HEADER = struct.Struct("IHH8x")  # nlmsghdr
_ATTRIBUTE = struct.Struct("HH")
_NUMBER = struct.Struct("I")
_LISTENING = 10
_IN_A_QUEUE = (1, 8)  # established, or close-wait if the client has said all it had to

_UNIX_REQUEST = struct.Struct("B3xI4xI8x")
_UNIX_MESSAGE = struct.Struct("2xBxI8x")
_UNIX_NAME, _UNIX_PEER, _UNIX_QUEUE, _UNIX_OWNER = 0, 2, 3, 7
_UNIX_SHOW = 0x01 | 0x04 | 0x08 | 0x40  # those four
_EVERY_STATE = 0xFFFFFFFF

_TCP_REQUEST = struct.Struct("BBBxI48x")
_TCP_MESSAGE = struct.Struct("xB2x2s2s16s16s24xII")
_TCP_INFO = 2
_TCP_STATES = 0b1101_0011_0010  # established, both kinds of fin-wait, close-wait, closing, listen
_ACKED_AND_RECEIVED = struct.Struct("120xQQ")  # in tcp_info
_MAPPED_IPV4 = bytes(10) + b"\xff\xff"


class Socket:
    """`peer` is an inode, or 0 if the far end is closed or on another host.

    Until a connection is accepted, the listening socket stands in as its peer.
    """

    def __init__(self, listening: bool, owner: int | None, name: bytes = b"") -> None:
        self.listening = listening
        self.owner = owner
        self.name = name  # a Unix socket's; one that was accepted has its listener's
        self.peer = 0
        self.is_client = False
        self.transferred = 0  # TCP only


def unix_sockets() -> dict[int, Socket]:
    """By inode. Empty where the kernel does not tell."""
    request = _UNIX_REQUEST.pack(_socket.AF_UNIX, _EVERY_STATE, _UNIX_SHOW)
    found: dict[int, Socket] = {}
    queued: dict[int, int] = {}
    listened_at = set()
    for (state, inode), attributes in _dump(request, _UNIX_MESSAGE):
        owner = _numbers(attributes.get(_UNIX_OWNER, b""))
        name = attributes.get(_UNIX_NAME, b"")
        found[inode] = socket = Socket(state == _LISTENING, owner[0] if owner else None, name)
        socket.peer = sum(_numbers(attributes.get(_UNIX_PEER, b"")))
        if socket.listening:
            listened_at.add(name)
            for client in _numbers(attributes.get(_UNIX_QUEUE, b"")):
                queued[client] = inode
    for inode, socket in found.items():
        socket.peer = socket.peer or queued.get(inode, 0)
        # A listener in another network namespace is not listed, but its name still shows.
        served = socket.peer in found and bool(found[socket.peer].name)
        socket.is_client = served and socket.name not in listened_at
    return found


def tcp_sockets() -> dict[int, Socket]:
    """Likewise, those that are connected or listen."""
    rows, found = [], {}
    for family in (_socket.AF_INET, _socket.AF_INET6):
        request = _TCP_REQUEST.pack(family, _socket.IPPROTO_TCP, 1 << _TCP_INFO - 1, _TCP_STATES)
        for fields, attributes in _dump(request, _TCP_MESSAGE):
            state, port, far_port, host, far_host, owner, inode = fields
            found[inode] = socket = Socket(state == _LISTENING, owner)
            if len(info := attributes.get(_TCP_INFO, b"")) >= _ACKED_AND_RECEIVED.size:
                socket.transferred = sum(_ACKED_AND_RECEIVED.unpack_from(info))
            near = end_of(host, int.from_bytes(port, "big"))
            rows.append((inode, state, near, end_of(far_host, int.from_bytes(far_port, "big"))))
    served = {near[1] for _, state, near, _ in rows if state == _LISTENING}
    peers = peers_among(rows)
    for inode, _, near, _ in rows:
        if inode in peers:
            found[inode].peer, found[inode].is_client = peers[inode], near[1] not in served
    found.pop(0, None)
    return found


def end_of(address: bytes, port: int) -> "End":
    return address.removeprefix(_MAPPED_IPV4).rstrip(b"\0"), port


def peers_among(rows: "list[tuple[int, int, End, End]]") -> dict[int, int]:
    """By inode, from each socket's inode, state, own end and far end.

    A far end has no inode before it is accepted, when its listener stands in, or once it is closed.
    """
    by_ends = {(near, far): (inode, state) for inode, state, near, far in rows}
    listeners = {near: inode for inode, state, near, _ in rows if state == _LISTENING}
    peers = {}
    for inode, state, near, far in rows:
        if state != _LISTENING and (far, near) in by_ends:
            peer, its_state = by_ends[far, near]
            if not peer and its_state in _IN_A_QUEUE:
                peer = listeners.get(far) or listeners.get((b"", far[1]), 0)
            peers[inode] = peer
    return peers


def _numbers(data: bytes) -> list[int]:
    return [number for (number,) in _NUMBER.iter_unpack(data)]


def _dump(request: bytes, message: struct.Struct) -> "list[tuple[Fields, dict[int, bytes]]]":
    entries: list[tuple[Fields, dict[int, bytes]]] = []
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST)
    try:
        kernel = _socket.socket(_socket.AF_NETLINK, _socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)
    except OSError:
        return entries
    try:
        kernel.send(header + request)
        while True:
            reply, at = kernel.recv(_REPLY_BYTES, _socket.MSG_DONTWAIT), 0
            while at < len(reply):
                size, kind, _ = _HEADER.unpack_from(reply, at)
                if kind != _SOCK_DIAG_BY_FAMILY:  # the end of the list, or an error
                    return entries
                body = reply[at + _HEADER.size : at + size]
                entries.append((message.unpack_from(body), _attributes(body[message.size :])))
                at += _aligned(size)
    except (OSError, struct.error):
        return entries
    finally:
        kernel.close()


def _attributes(data: bytes) -> dict[int, bytes]:
    found, at = {}, 0
    while at < len(data):
        size, kind = _ATTRIBUTE.unpack_from(data, at)
        found[kind] = data[at + _ATTRIBUTE.size : at + size]
        at += _aligned(size)
    return found


def _aligned(size: int) -> int:
    return max(4, (size + 3) & ~3)
