"""Bytes that have passed over a tree's TCP connections. /proc leaves out send(2) and recv(2)."""

import _socket
import struct

from ...common.linux.files import list_folder, read_link

_MOST_DESCRIPTORS = 4096  # the shepherd reads them itself, and a job can open millions
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_DUMP_REQUEST = 0x301
_INET_DIAG_INFO = 2
_CONNECTED_STATES = 0b1001_0011_0010  # established, both kinds of fin-wait, close-wait, closing
_REPLY_BYTES = 1 << 16
# nlmsghdr and inet_diag_req_v2; nlmsghdr and, at the end of inet_diag_msg, the socket's inode.
_REQUEST = struct.Struct("IHH8xBBBxI48x")
_HEADER = struct.Struct("IH10x")
_INODE = struct.Struct("84xI")
_ATTRIBUTE = struct.Struct("HH")
_ACKED_AND_RECEIVED = struct.Struct("120xQQ")  # in tcp_info


def tcp_bytes(pids: list[int]) -> int:
    """Of the connections that are open now. 0 where the kernel does not tell."""
    inodes = _socket_inodes(pids)
    total = 0
    for family in (_socket.AF_INET, _socket.AF_INET6) if inodes else ():
        try:
            total += sum(_bytes_in(entry) for entry in _connections(family, inodes))
        except (OSError, struct.error):
            pass
    return total


def _socket_inodes(pids: list[int]) -> set[int]:
    paths: list[str] = []
    for pid in pids:
        if len(paths) < _MOST_DESCRIPTORS:
            paths += [f"/proc/{pid}/fd/{fd}" for fd in list_folder(f"/proc/{pid}/fd")]
    links = map(read_link, paths[:_MOST_DESCRIPTORS])
    return {int(link[8:-1]) for link in links if link.startswith("socket:[")}


def _connections(family: int, inodes: set[int]) -> list[bytes]:
    kernel = _socket.socket(_socket.AF_NETLINK, _socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)
    found: list[bytes] = []
    try:
        wanted = (family, _socket.IPPROTO_TCP, 1 << (_INET_DIAG_INFO - 1), _CONNECTED_STATES)
        kernel.send(_REQUEST.pack(_REQUEST.size, _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST, *wanted))
        while True:
            reply, at = kernel.recv(_REPLY_BYTES, _socket.MSG_DONTWAIT), 0
            while at < len(reply):
                size, kind = _HEADER.unpack_from(reply, at)
                if kind != _SOCK_DIAG_BY_FAMILY:  # the end of the list, or an error
                    return found
                if _INODE.unpack_from(reply, at)[0] in inodes:
                    found.append(reply[at + _INODE.size : at + size])
                at += _aligned(size)
    finally:
        kernel.close()


def _bytes_in(attributes: bytes) -> int:
    at = 0
    while at < len(attributes):
        size, kind = _ATTRIBUTE.unpack_from(attributes, at)
        if kind == _INET_DIAG_INFO:
            return sum(_ACKED_AND_RECEIVED.unpack_from(attributes, at + _ATTRIBUTE.size))
        at += _aligned(size)
    return 0


def _aligned(size: int) -> int:
    return max(4, (size + 3) & ~3)
