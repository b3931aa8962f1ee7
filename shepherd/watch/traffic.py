"""Notices traffic on a tree's sockets. /proc leaves out send(2) and recv(2)."""

import os
import select

from ...common.linux import syscalls
from ...common.linux.files import read_file, read_link
from ...common.linux.sock_diag import Socket
from .aside import Aside
from .snapshot import ProcessView, sockets_among

_CONNECTIONS_PER_SECOND = 0.5
_SHARE_OF_WAKINGS = 0.75
_FEWEST_CONNECTIONS = 2


class Arrivals:
    """Hears of what arrives on sockets that keep no count, without reading any of it.

    A socket stays in an epoll set for as long as anybody holds it, so we close our copy at once,
    and the job's own close still ends the connection. An edge is dropped if the socket is not
    ready when we look, as when the job has read the data, so writability is asked for too.
    """

    def __init__(self) -> None:
        self._epoll: select.epoll | None = None
        self._heard: dict[int, bool] = {}  # by inode; false where the kernel refused
        self._aside = Aside()

    def close(self) -> None:
        if self._epoll:
            self._epoll.close()
        self._epoll, self._heard = None, {}

    def any_since(self, views: dict[int, ProcessView], left_out: set[int], woke: bool) -> bool:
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
            epoll = self._epoll = self._epoll or select.epoll()
        except OSError:
            return False
        return bool(self._aside.call(lambda: _add_to(epoll, pid, fd, inode)))


def _add_to(epoll: select.epoll, pid: int, fd: int, inode: int) -> bool:
    """If the job closes it meanwhile, our close is the last, and waits out its SO_LINGER."""
    copy = syscalls.copy_descriptor(pid, fd)
    try:
        if read_link(f"/proc/self/fd/{copy}") == f"socket:[{inode}]":
            epoll.register(copy, select.EPOLLIN | select.EPOLLOUT | select.EPOLLET)
    except FileExistsError:
        pass
    finally:
        os.close(copy)
    return True


class TcpBytes:
    def __init__(self) -> None:
        self._counts: dict[int, int] | None = None

    def reset(self) -> None:
        self._counts = None

    def since(self, sockets: dict[int, Socket]) -> int:
        before, self._counts = self._counts, {n: each.transferred for n, each in sockets.items()}
        if before is None:
            return 0
        return sum(count - before.get(inode, 0) for inode, count in self._counts.items())


class BriefConnections:
    """One that opens and closes between two samples shows only in the host's own count.

    It is taken for the tree's if the count rises nearly whenever the tree wakes, or often.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._total: int | None = None
        self._early = 0
        self.start_again()

    def start_again(self) -> None:
        self._wakings = self._wakings_with_one = self._opened = 0

    def sample(self, woke: bool) -> None:
        before, self._total = self._total, _connections_opened()
        new = 0 if before is None else max(0, self._total - before)
        # A waking shows only once the thread sleeps again, which may be a sample later.
        opened, self._early = new + self._early, 0 if woke else new
        if woke and before is not None:
            self._wakings += 1
            self._wakings_with_one += opened > 0
            self._opened += opened

    def are_the_trees(self, seconds: float) -> bool:
        return self._opened >= max(_CONNECTIONS_PER_SECOND * seconds, _FEWEST_CONNECTIONS) or (
            self._wakings_with_one >= max(_SHARE_OF_WAKINGS * self._wakings, 1)
        )


def _connections_opened() -> int:
    rows = [row.split() for row in read_file("/proc/net/snmp").splitlines() if row[:4] == b"Tcp:"]
    counts = dict(zip(*rows, strict=False)) if len(rows) == 2 else {}
    return int(counts.get(b"ActiveOpens", 0)) - int(counts.get(b"AttemptFails", 0))
