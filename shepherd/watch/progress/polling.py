"""Tells reading that gets somewhere from a loop that sleeps and looks at the same thing again."""

import fcntl
import os

from ....common.linux.files import read_counters
from .snapshot import ProcessSnapshot, ThreadSnapshot

_LOADING_BYTES_PER_READ = 2048  # the loader reads 832 bytes of each library
_READS_OF_A_SMALL_TOOL = 8  # more than `sleep` makes, and fewer than a network client
_CPU_PER_CHILD = 0.003
_FIONREAD = 0x541B


class Change:
    """What a tree did between two snapshots, with its polling set apart."""

    def __init__(self) -> None:
        self.read = 0
        self.runs = False  # a thread has not rested, though a crowded host may give it no core
        self.polling_cpu = 0.0  # the most that starting its `sleep` commands can have taken
        self.woken: set[int] = set()  # processes
        self.workers: list[ThreadSnapshot] = []  # woke, and may have done more than start a `sleep`


class PollingFilter:
    def __init__(self) -> None:
        self._before: dict[int, ProcessSnapshot] | None = None
        self._bytes_per_read: dict[str, float] = {}
        self._places: dict[int, list[int]] = {}

    def compare(self, views: dict[int, ProcessSnapshot]) -> Change:
        change, before, self._before = Change(), self._before, views
        living = {tid for view in views.values() for tid in view.threads}
        self._bytes_per_read = {t: n for t, n in self._bytes_per_read.items() if t in living}
        self._places = {pid: places for pid, places in self._places.items() if pid in views}
        for pid, view in views.items() if before is not None else ():
            if before and pid in before:
                self._compare_process(before[pid], view, change)
            else:
                threads = view.threads.values()
                change.read += sum(_beyond_loading(each.read, each.reads) for each in threads)
        if not any(thread.sleeps for view in views.values() for thread in view.threads.values()):
            change.polling_cpu = 0.0
        return change

    def _compare_process(self, old: ProcessSnapshot, new: ProcessSnapshot, change: Change) -> None:
        reads_by_ended = new.reads_by_ended - old.reads_by_ended
        change.read += _beyond_loading(new.read_by_ended - old.read_by_ended, reads_by_ended)
        repeated = 0
        for tid in old.threads.keys() & new.threads.keys():
            earlier, thread = old.threads[tid], new.threads[tid]
            wakes = thread.wakes - earlier.wakes
            change.runs |= earlier.wants_core and thread.wants_core and not wakes
            if wakes > 0:
                change.woken.add(new.pid)
                if thread.awaits_child:
                    change.polling_cpu += wakes * _CPU_PER_CHILD
                if not thread.awaits_child or wakes * _READS_OF_A_SMALL_TOOL <= reads_by_ended:
                    change.workers.append(thread)
            read, reads = thread.read - earlier.read, thread.reads - earlier.reads
            if read > 0 and reads > 0:
                same = self._bytes_per_read.get(tid) == read / reads
                self._bytes_per_read[tid] = read / reads
                if same and thread.sleeps:
                    repeated += read
                else:
                    change.read += read
        if repeated and self._has_moved_on(new):
            change.read += repeated

    def _has_moved_on(self, view: ProcessSnapshot) -> bool:
        places = [self._place_in(view.pid, fd, link) for fd, link in view.descriptors.items()]
        moved = self._places.get(view.pid) != places
        self._places[view.pid] = places
        return moved or any(map(_is_stream, view.descriptors.items()))

    def _place_in(self, pid: int, fd: int, link: str) -> int:
        if fd or not link.startswith("pipe:"):
            return read_counters(f"/proc/{pid}/fdinfo/{fd}").get(b"pos:", 0)
        try:
            return _waiting_in_pipe(pid, link)
        except OSError:
            return 0


def _beyond_loading(read: int, reads: int) -> int:
    return max(0, read - _LOADING_BYTES_PER_READ * max(0, reads))


def _is_stream(descriptor: tuple[int, str]) -> bool:
    """One that the program opened itself, and whose reading leaves no trace."""
    fd, link = descriptor
    return fd > 2 and link.startswith(("/dev/", "socket:", "pipe:")) and link != os.devnull


def _waiting_in_pipe(pid: int, link: str) -> int:
    """On its standard input. This takes the pipe's lock, which a splice(2) holds as it waits."""
    pipe = os.open(f"/proc/{pid}/fd/0", os.O_PATH)
    try:  # the job may have swapped the pipe for a device, which must not be opened
        if os.readlink(f"/proc/self/fd/{pipe}") != link:
            return 0
        reader = os.open(f"/proc/self/fd/{pipe}", os.O_RDONLY | os.O_NONBLOCK)
        try:
            return memoryview(fcntl.ioctl(reader, _FIONREAD, bytes(4))).cast("i")[0]
        finally:
            os.close(reader)
    finally:
        os.close(pipe)
