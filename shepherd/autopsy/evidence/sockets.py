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
    """From /proc, since sock_diag shows only this network namespace, and not a container's."""
    rows, texts = [], {}
    for version in ("", "6"):
        for line in read_file(f"/proc/{pid}/net/{protocol}{version}").decode().splitlines()[1:]:
            if len(fields := line.split()) > 9:
                near, far, inode = _end(fields[1]), _end(fields[2]), int(fields[9])
                ends = sock_diag.end_of(*near), sock_diag.end_of(*far)
                rows.append((inode, int(fields[3], 16), *ends))
                texts[inode] = _text(*near), _text(*far) * bool(far[1])
    peers = sock_diag.peers_among(rows)
    listeners = {inode for inode, state, _, _ in rows if state == _TCP_LISTENING}
    return {
        f"socket:[{inode}]": Socket(
            protocol.upper(),
            *texts[inode],
            listening=not texts[inode][1],
            connecting=protocol == "tcp" and state == _TCP_CONNECTING,
            peer=f"socket:[{peers[inode]}]" if peers.get(inode) else "",
            accepted=peers.get(inode) not in listeners,
        )
        for inode, state, _, _ in rows
    }


def _end(text: str) -> tuple[bytes, int]:
    host, port = text.split(":")
    packed = b"".join(struct.pack("I", int(host[at : at + 8], 16)) for at in range(0, len(host), 8))
    return packed.removeprefix(bytes(10) + b"\xff\xff"), int(port, 16)  # IPv4, as IPv6 sees it


def _text(address: bytes, port: int) -> str:
    if len(address) == 4:
        return f"{_socket.inet_ntop(_socket.AF_INET, address)}:{port}"
    return f"[{_socket.inet_ntop(_socket.AF_INET6, address)}]:{port}"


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
