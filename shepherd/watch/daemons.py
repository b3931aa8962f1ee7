"""The work of the local daemons that a tree waits for, such as a container engine or Gradle."""

import os
import time

from ...common.linux import procfs
from ...common.linux.files import list_folder, read_counters
from ...common.linux.sock_diag import Socket
from .snapshot import ProcessView, descriptors_of, sockets_among

_SEARCH_SECONDS = 0.5  # the shepherd reads every process's descriptors itself
_LONGEST_CHAIN = 3  # an engine, its runtime, and the runtime's helper for one container
_KERNEL_THREADS_PARENT = 2


class DaemonWork:
    """A daemon's children work for it, and so do the daemons that it is a client of.

    Whoever holds a file lock or a FIFO that the tree waits for counts as a daemon too.
    """

    def __init__(self) -> None:
        self.unseen = False  # a daemon is out of our sight, as from inside a container
        self._awaited: tuple[set[int], set[str], set[int]] | None = None
        self._daemons: list[int] = []
        self._counts: dict[int, tuple[float, int]] | None = None

    def reset(self) -> None:
        self._awaited, self._daemons, self._counts, self.unseen = None, [], None, False

    def since(
        self, views: dict[int, ProcessView], peers: set[int], sockets: dict[int, Socket]
    ) -> tuple[float, int]:
        """CPU seconds, and bytes of storage. `peers` are the far ends of the tree's sockets."""
        files = _awaited_files(views)
        locked_out = {
            pid
            for pid, view in views.items()
            if any(each.awaits_lock for each in view.threads.values())
        }
        takers = {taker for taker, _ in procfs.locks_awaited_by(locked_out) if taker > 0}
        if (peers, files, takers) != self._awaited:
            self.reset()
            self._awaited = peers, files, takers
            self._daemons += takers
            if peers or files:
                self._find_daemons(peers, files, sockets)
        before, self._counts = self._counts, {pid: _work_of(pid) for pid in self._workers()}
        if before is None:
            return 0.0, 0
        pairs = [(now, before.get(pid, (0.0, 0))) for pid, now in self._counts.items()]
        cpu = sum(max(0.0, now[0] - then[0]) for now, then in pairs)
        return cpu, sum(max(0, now[1] - then[1]) for now, then in pairs)

    def _workers(self) -> set[int]:
        if not self._daemons:
            return set()
        # Every process descends from the first; and a daemon may have started us.
        workers = procfs.with_descendants([pid for pid in self._daemons if pid != 1])
        return {*workers, *self._daemons} - set(procfs.with_descendants([os.getpid()]))

    def _find_daemons(self, wanted: set[int], files: set[str], sockets: dict[int, Socket]) -> None:
        opened, closed_to_us = _descriptors_by_process()
        self._daemons += [pid for pid, own in opened.items() if not files.isdisjoint(own.values())]
        held = {pid: sockets_among(own) for pid, own in opened.items()}
        for link in range(_LONGEST_CHAIN):
            holders = [pid for pid, own in held.items() if not wanted.isdisjoint(own)]
            for inode in wanted.difference(*(held[pid] for pid in holders)):
                # Only root can tell which of another user's processes holds it, so all count.
                suspects = closed_to_us.get(sockets[inode].owner, [])
                self._daemons += suspects
                self.unseen |= not suspects and not link
            self._daemons += holders
            # A service's standard streams lead to the journal.
            onward = [n for pid in holders if pid != 1 for n, fd in held.pop(pid).items() if fd > 2]
            wanted = far_ends(onward, sockets)


def far_ends(inodes: list[int], sockets: dict[int, Socket]) -> set[int]:
    """Of those that are clients of something on this host."""
    clients = [sockets[n] for n in inodes if n in sockets and sockets[n].is_client]
    return {client.peer for client in clients if client.peer in sockets}


def _awaited_files(views: dict[int, ProcessView]) -> set[str]:
    """Not the standard streams, nor unnamed pipes, which lead to whoever started the tree."""
    links = {
        view.descriptors.get(thread.awaited_fd, "")
        for view in views.values()
        for thread in view.threads.values()
        if thread.awaited_fd > 2
    }
    return {link for link in links if link.startswith("/")}


def _descriptors_by_process() -> tuple[dict[int, dict[int, str]], dict[int | None, list[int]]]:
    """And by owner, the processes whose descriptors were not read."""
    held: dict[int, dict[int, str]] = {}
    closed_to_us: dict[int | None, list[int]] = {}
    deadline = time.monotonic() + _SEARCH_SECONDS
    for pid in [int(name) for name in list_folder("/proc") if name.isdigit()]:
        descriptors = descriptors_of(pid) if time.monotonic() < deadline else {}
        if any(descriptors.values()):
            held[pid] = descriptors
        elif _KERNEL_THREADS_PARENT not in (pid, procfs.parent_of(pid)):
            try:
                closed_to_us.setdefault(os.stat(f"/proc/{pid}").st_uid, []).append(pid)
            except OSError:
                pass
    return held, closed_to_us


def _work_of(pid: int) -> tuple[float, int]:
    stat, counts = procfs.stat_of(pid), read_counters(f"/proc/{pid}/io")
    stored = counts.get(b"read_bytes:", 0) + counts.get(b"write_bytes:", 0)
    return (stat.cpu_time + stat.reaped_cpu_time if stat else 0.0), stored
