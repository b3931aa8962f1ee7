"""Finds the processes that are clients of an execd, by their sockets. It asks no daemon."""

import os
import stat

from ...common.channel import CLIENT_BADGE
from ...common.linux.files import read_file, read_link
from ...common.linux.procfs import descriptors_in, open_mode
from ...common.linux.sock_diag import unix_sockets

_EXECD = b"nostray-execd"
_MOST_DESCRIPTORS = 1 << 16
# Only for another user's process, whose sockets we may not see, and which we cannot kill.
_USUAL_NAMES = (b"qrsh", b"qlogin", b"qsub", b"nostray")


def find_clients(names: dict[int, bytes], among: list[int]) -> list[int]:
    """Those that an execd has a connection to, or that had one and would make it again.

    With them, all that their output is piped through, and all that their input comes from.
    """
    wanted = _badges(among)
    daemons = [pid for pid in names if names[pid].startswith(_EXECD)]
    served = {link for pid in daemons for link in _links(pid).values()}
    held = {pid: _links(pid) for pid in among}
    for inode, socket in unix_sockets().items():
        if socket.is_client and _link(socket.peer) in served:
            wanted.add(_link(inode))

    def is_client(pid: int) -> bool:
        if not os.access(f"/proc/{pid}/fd", os.R_OK):
            return names[pid] in _USUAL_NAMES
        return not wanted.isdisjoint(held[pid].values())

    clients = list(filter(is_client, among))
    readers = _along_pipes(clients, held, streams=(1, 2), other_end=stat.S_IRUSR)
    return [*readers, *_along_pipes(clients, held, streams=(0,), other_end=stat.S_IWUSR)]


def _along_pipes(
    first: list[int], held: dict[int, dict[int, str]], streams: tuple[int, ...], other_end: int
) -> set[int]:
    """A process group does not hold a whole pipeline: `timeout` and `setsid` start their own."""
    holders: dict[str, list[tuple[int, int]]] = {}
    for pid, links in held.items():
        for fd, link in links.items():
            if link.startswith("pipe:"):
                holders.setdefault(link, []).append((pid, fd))
    found, waiting = set(first), first.copy()
    while waiting:
        links = held[waiting.pop()]
        for pid, fd in (it for stream in streams for it in holders.pop(links.get(stream, ""), ())):
            if pid not in found and open_mode(f"/proc/{pid}", fd) & other_end:
                found.add(pid)
                waiting.append(pid)
    return found


def _badges(pids: list[int]) -> set[str]:
    """Each network namespace has its own list."""
    one_of_each = {read_link(f"/proc/{pid}/ns/net"): pid for pid in [*pids, os.getpid()]}
    tables = (read_file(f"/proc/{pid}/net/unix") for pid in one_of_each.values())
    rows = (line.split() for table in tables for line in table.splitlines())
    name = CLIENT_BADGE.replace(b"\0", b"@")
    # A socket's name can hold a newline, and so make up a row.
    badges = (row[6] for row in rows if len(row) == 8 and row[7].startswith(name))
    return {_link(int(inode)) for inode in badges if inode.isdigit()}


def _links(pid: int) -> dict[int, str]:
    return descriptors_in(f"/proc/{pid}", _MOST_DESCRIPTORS)


def _link(inode: int) -> str:
    return f"socket:[{inode}]"
