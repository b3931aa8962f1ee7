"""The work of the local daemons that a tree waits for, such as a container engine or Gradle."""

import os
import stat
import time

from ....common.linux import procfs
from ....common.linux.files import list_folder, read_counters
from ....common.linux.sock_diag import Socket
from .snapshot import ProcessSnapshot, sockets_among

_SEARCH_SECONDS = 0.5  # of CPU, through every process's descriptors
_SEARCHES_PER_SPAN = 3  # a daemon may call on another at any time
_LONGEST_CHAIN = 3  # an engine, its runtime, and the runtime's helper for one container
_KERNEL_THREADS_PARENT = 2
_BOTH_WAYS = stat.S_IRUSR | stat.S_IWUSR

# By link and the tree's access, or 0 for a lock: whether it is standard input, and whether the tree
# is blocked on it, as on a pipe whose far end is open.
Awaited = dict[tuple[str, int], tuple[bool, bool]]
Opened = dict[int, dict[int, str]]
ByOwner = dict[int | None, list[int]]


class DaemonWork:
    """A daemon's children work for it, and so do the daemons that it is a client of.

    Whoever holds a lock that the tree waits for, or writes what it reads, is a daemon too.
    """

    def __init__(self, span: float) -> None:
        self.unseen = False  # a daemon is out of our sight, as from inside a container
        self._span = span
        self._due = 0.0
        self._awaited: object = None
        self._daemons: list[int] = []
        self._counts: dict[int, tuple[float, int]] = {}

    @property
    def followed(self) -> list[int]:
        return list(self._counts)

    def since(
        self,
        views: dict[int, ProcessSnapshot],
        peers: set[int],
        listeners: set[int],
        sockets: dict[int, Socket],
        now: float,
    ) -> tuple[float, int]:
        """CPU seconds, and bytes of storage.

        `peers` are the far ends of the tree's sockets. It may call on `listeners` between samples.
        """
        files, listeners = _awaited_files(views), listeners & sockets.keys()
        locked_out = {
            pid
            for pid, view in views.items()
            if any(each.awaits_lock for each in view.threads.values())
        }
        takers = {taker for taker, _ in procfs.locks_awaited_by(locked_out) if taker > 0}
        if (peers, listeners, files, takers) != self._awaited or now >= self._due:
            self._due = now + self._span / _SEARCHES_PER_SPAN
            self._awaited, known = (peers, listeners, files, takers), self._workers()
            self._daemons, self.unseen = list(takers), False
            if peers or listeners or files:
                opened, closed_to_us = _descriptors_by_process()
                self._find_holders(files, opened, closed_to_us)
                self._find_daemons(peers, listeners, sockets, opened, closed_to_us)
            self._counts |= {pid: _work_of(pid) for pid in self._workers() - known}
        before, self._counts = self._counts, {pid: _work_of(pid) for pid in self._workers()}
        pairs = [(new, before.get(pid, (0.0, 0))) for pid, new in self._counts.items()]
        cpu = sum(max(0.0, new[0] - old[0]) for new, old in pairs)
        return cpu, sum(max(0, new[1] - old[1]) for new, old in pairs)

    def _workers(self) -> set[int]:
        if not self._daemons:
            return set()
        # Every process descends from the first; and a daemon may have started us.
        workers = procfs.with_descendants([pid for pid in self._daemons if pid != 1])
        return {*workers, *self._daemons} - set(procfs.with_descendants([os.getpid()]))

    def _find_holders(self, files: Awaited, opened: Opened, closed_to_us: ByOwner) -> None:
        starters = _ancestors()
        for (link, mode), (is_inherited, has_far_end) in files.items():
            holders = [
                pid
                for pid, own in opened.items()
                for fd, each in own.items()
                if each == link and (not mode or _access(pid, fd) != mode or mode == _BOTH_WAYS)
            ]
            # Whoever started the tree holds its input open, and may do much else.
            self._daemons += [pid for pid in holders if not (is_inherited and pid in starters)]
            if has_far_end and not holders and link.startswith("/"):
                self._daemons += [pid for pids in closed_to_us.values() for pid in pids]

    def _find_daemons(
        self,
        peers: set[int],
        listeners: set[int],
        sockets: dict[int, Socket],
        opened: Opened,
        closed_to_us: ByOwner,
    ) -> None:
        held = {pid: sockets_among(own) for pid, own in opened.items()}
        # A tree knows the address of its tmux or its ssh agent without ever calling there.
        wanted = peers | listeners.difference(*(held.get(pid, ()) for pid in _ancestors()))
        for _ in range(_LONGEST_CHAIN):
            holders = [pid for pid, own in held.items() if not wanted.isdisjoint(own)]
            for inode in wanted.difference(*(held[pid] for pid in holders)):
                # Only root can tell which of another user's processes holds it, so all count.
                suspects = closed_to_us.get(sockets[inode].owner, [])
                self._daemons += suspects
                self.unseen |= not suspects and inode in peers
            self._daemons += holders
            # A service's standard streams lead to the journal.
            onward = [n for pid in holders if pid != 1 for n, fd in held.pop(pid).items() if fd > 2]
            wanted = far_ends(onward, sockets)


def far_ends(inodes: list[int], sockets: dict[int, Socket]) -> set[int]:
    """Of those that are clients of something on this host."""
    clients = [sockets[n] for n in inodes if n in sockets and sockets[n].is_client]
    return {client.peer for client in clients if client.peer in sockets}


def _awaited_files(views: dict[int, ProcessSnapshot]) -> Awaited:
    """Not standard output, whose slow reader the watch of the output knows of.

    A thread that sleeps or polls may be waiting for more in whatever its process reads.
    """
    found: Awaited = {}
    for pid, view in views.items():
        threads = view.threads.values()
        if any(thread.sleeps or thread.may_await_socket for thread in threads):
            for fd, link in view.descriptors.items():
                is_file = link.startswith(("/", "pipe:")) and not link.startswith("/dev/")
                if is_file and _access(pid, fd) == stat.S_IRUSR:
                    found.setdefault((link, stat.S_IRUSR), (not fd, False))
        for thread in threads:
            if (fd := thread.awaited_fd) in view.descriptors and fd not in (1, 2):
                mode = 0 if thread.awaits_lock else _access(pid, fd)
                found[view.descriptors[fd], mode] = not fd, bool(mode)
    links = {link for link, mode in found if mode and link.startswith("pipe:")}
    for pid, view in views.items():  # a pipe within the tree is not worth a search of the host
        for fd, link in view.descriptors.items():
            if link in links:
                found.pop((link, _access(pid, fd) ^ _BOTH_WAYS), None)
    return found


def _access(pid: int, fd: int) -> int:
    """A descriptor's link has the rights that it was opened with."""
    try:
        return os.lstat(f"/proc/{pid}/fd/{fd}").st_mode & _BOTH_WAYS
    except OSError:
        return 0


def _ancestors() -> set[int]:
    found, pid = set(), os.getppid()
    while pid and pid not in found:
        found.add(pid)
        pid = procfs.parent_of(pid) or 0
    return found


def _descriptors_by_process() -> tuple[Opened, ByOwner]:
    """And the processes whose descriptors were not read."""
    held: Opened = {}
    closed_to_us: ByOwner = {}
    deadline = time.thread_time() + _SEARCH_SECONDS
    for pid in [int(name) for name in list_folder("/proc") if name.isdigit()]:
        descriptors = procfs.descriptors_in(f"/proc/{pid}") if time.thread_time() < deadline else {}
        if any(descriptors.values()):
            held[pid] = descriptors
        elif _KERNEL_THREADS_PARENT not in (pid, procfs.parent_of(pid)):
            try:
                closed_to_us.setdefault(os.stat(f"/proc/{pid}").st_uid, []).append(pid)
            except OSError:
                pass
    return held, closed_to_us


def _work_of(pid: int) -> tuple[float, int]:
    times, counts = procfs.stat_of(pid), read_counters(f"/proc/{pid}/io")
    stored = counts.get(b"read_bytes:", 0) + counts.get(b"write_bytes:", 0)
    return (times.cpu_time + times.reaped_cpu_time if times else 0.0), stored
