"""Notices traffic on a tree's sockets. /proc leaves out send(2) and recv(2)."""

import os
import select

from ....common.linux import syscalls
from ....common.linux.files import read_link
from ....common.linux.sock_diag import Socket
from .snapshot import ProcessSnapshot, sockets_among


class Arrivals:
    """Hears of what arrives on sockets that keep no count, without reading any of it.

    A socket stays in an epoll set for as long as anybody holds it, so we close our copy at once,
    and the job's own close still ends the connection. An edge is dropped if the socket is not
    ready when we look, as when the job has read the data, so writability is asked for too.
    """

    def __init__(self) -> None:
        self._epoll: select.epoll | None = None
        self._heard: dict[int, bool] = {}  # by inode; false where the kernel refused

    def any_since(self, views: dict[int, ProcessSnapshot], left_out: set[int], woke: bool) -> bool:
        arrived = self._drain()
        known, self._heard = self._heard, {}
        for view in views.values():
            for inode, fd in sockets_among(view.descriptors).items():
                if inode not in left_out and inode not in self._heard:
                    heard = known[inode] if inode in known else self._listen(view.pid, fd, inode)
                    self._heard[inode] = heard
        if not self._heard.keys() <= known.keys():
            self._drain()  # a socket is reported as it is added
        return arrived or (woke and not all(self._heard.values()))

    def _drain(self) -> bool:
        return bool(self._epoll and self._epoll.poll(0, len(self._heard) + 1))

    def _listen(self, pid: int, fd: int, inode: int) -> bool:
        try:
            self._epoll = self._epoll or select.epoll()
            _add_to(self._epoll, pid, fd, inode)
        except OSError:
            return False
        return True


def _add_to(epoll: select.epoll, pid: int, fd: int, inode: int) -> None:
    """If the job closes it meanwhile, our close is the last, and waits out its SO_LINGER."""
    copy = syscalls.copy_descriptor(pid, fd)
    try:
        if read_link(f"/proc/self/fd/{copy}") == f"socket:[{inode}]":
            epoll.register(copy, select.EPOLLIN | select.EPOLLOUT | select.EPOLLET)
    except FileExistsError:
        pass
    finally:
        os.close(copy)


class TcpBytes:
    def __init__(self) -> None:
        self._counts: dict[int, int] | None = None

    def since(self, sockets: dict[int, Socket]) -> int:
        before, self._counts = self._counts, {n: each.transferred for n, each in sockets.items()}
        if before is None:
            return 0
        return sum(count - before.get(inode, 0) for inode, count in self._counts.items())
