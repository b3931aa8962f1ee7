"""The addresses of a tree's sockets, and which socket is at the far end of each."""

import _socket
import struct
from typing import NamedTuple

from ....common.linux import sock_diag
from ....common.linux.files import read_file, read_link
from ....common.text import printable

_TCP_CONNECTING, _TCP_LISTENING = 2, 10


class Socket(NamedTuple):
    protocol: str
    address: str
    remote: str = ""
    listening: bool = False
    connecting: bool = False
    peer: str = ""  # the far end, as a link in /proc names it, if that is on this host
    accepted: bool = True  # otherwise `peer` is the listening socket, in whose queue it waits


def read_sockets(pids: list[int]) -> dict[str, Socket]:
    """Every socket in the network namespaces of these processes, by its link."""
    found = _unix_sockets()
    for pid in {read_link(f"/proc/{pid}/ns/net"): pid for pid in pids}.values():
        for protocol in ("tcp", "udp"):
            found |= _internet_sockets(pid, protocol)
    return found


def _internet_sockets(pid: int, protocol: str) -> dict[str, Socket]:
    """From /proc, which also shows a container's, and those that are still connecting."""
    rows = [
        (_address(fields[1]), _address(fields[2]), int(fields[3], 16), f"socket:[{fields[9]}]")
        for version in ("", "6")
        for line in read_file(f"/proc/{pid}/net/{protocol}{version}").decode().splitlines()[1:]
        if len(fields := line.split()) > 9
    ]
    by_ends = {(local, remote): link for local, remote, _, link in rows}
    listeners = {local: link for local, _, state, link in rows if state == _TCP_LISTENING}
    found = {}
    for local, remote, state, link in rows:
        peer = by_ends.get((remote, local), "")
        queued = peer == "socket:[0]" and state == 1
        if queued:
            port = remote.rpartition(":")[2]
            places = (remote, f"0.0.0.0:{port}", f"[::]:{port}")
            peer = next((listeners[place] for place in places if place in listeners), "")
        remote = "" if remote.endswith(":0") else remote
        connecting = protocol == "tcp" and state == _TCP_CONNECTING
        found[link] = Socket(
            protocol.upper(), local, remote, not remote, connecting, peer, accepted=not queued
        )
    return found


def _address(text: str) -> str:
    host, port = text.split(":")
    packed = b"".join(struct.pack("I", int(host[at : at + 8], 16)) for at in range(0, len(host), 8))
    packed = packed.removeprefix(bytes(10) + b"\xff\xff")  # IPv4, as an IPv6 socket sees it
    if len(packed) == 4:
        return f"{_socket.inet_ntop(_socket.AF_INET, packed)}:{int(port, 16)}"
    return f"[{_socket.inet_ntop(_socket.AF_INET6, packed)}]:{int(port, 16)}"


def _unix_sockets() -> dict[str, Socket]:
    found, sockets = {}, sock_diag.unix_sockets()
    for inode, socket in sockets.items():
        peer = sockets.get(socket.peer)
        found[f"socket:[{inode}]"] = Socket(
            "Unix",
            _name(socket),
            _name(peer) if peer else "",
            listening=socket.listening,
            peer=f"socket:[{socket.peer}]" if socket.peer else "",
            accepted=not (peer and peer.listening),
        )
    return found


def _name(socket: sock_diag.Socket) -> str:
    return printable(socket.name.rstrip(b"\0").replace(b"\0", b"@"))
