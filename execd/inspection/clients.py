"""Finds the processes that are clients of an execd, by their sockets. It asks no daemon."""

import os

from ...common.channel import CLIENT_BADGE
from ...common.linux.files import read_file, read_link
from ...common.linux.procfs import descriptors_in
from ...common.linux.sock_diag import unix_sockets

_EXECD = b"nostray-execd"
_MOST_DESCRIPTORS = 1 << 16
# Only for another user's process, whose sockets we may not see, and which we cannot kill.
_USUAL_NAMES = (b"qrsh", b"qlogin", b"qsub", b"nostray")


def find_clients(names: dict[int, bytes], among: list[int]) -> list[int]:
    """Those that an execd has a connection to, or that had one and would make it again."""
    wanted = _badges(among)
    served = {link for pid in names if names[pid].startswith(_EXECD) for link in _links(pid)}
    for inode, socket in unix_sockets().items():
        if socket.is_client and _link(socket.peer) in served:
            wanted.add(_link(inode))

    def is_client(pid: int) -> bool:
        if not os.access(f"/proc/{pid}/fd", os.R_OK):
            return names[pid] in _USUAL_NAMES
        return not wanted.isdisjoint(_links(pid))

    return list(filter(is_client, among))


def _badges(pids: list[int]) -> set[str]:
    """Each network namespace has its own list."""
    one_of_each = {read_link(f"/proc/{pid}/ns/net"): pid for pid in [*pids, os.getpid()]}
    tables = (read_file(f"/proc/{pid}/net/unix") for pid in one_of_each.values())
    rows = (line.split() for table in tables for line in table.splitlines())
    name = CLIENT_BADGE.replace(b"\0", b"@")
    # A socket's name can hold a newline, and so make up a row.
    badges = (row[6] for row in rows if len(row) == 8 and row[7].startswith(name))
    return {_link(int(inode)) for inode in badges if inode.isdigit()}


def _links(pid: int) -> list[str]:
    return list(descriptors_in(f"/proc/{pid}", _MOST_DESCRIPTORS).values())


def _link(inode: int) -> str:
    return f"socket:[{inode}]"
