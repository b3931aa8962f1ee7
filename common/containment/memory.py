"""What a memory cgroup says of its use, and of the kernel's kills in it."""

import os
import time

from ..linux.files import read_counters, read_file, read_number, try_write_file, write_file
from ..protocol.tasks import MemoryShare
from ..units import format_size
from .cgroupfs import subfolders

NO_V1_LIMIT = 1 << 62

# Without swap the kernel can take none of these back. Shared memory counts as anonymous.
_UNRECLAIMABLE = (b"active_anon", b"inactive_anon", b"unevictable")
_KERNELS_OWN = (b"kernel_stack", b"pagetables", b"slab_unreclaimable", b"slab_reclaimable")
_NOTE_SPACES = ("trusted", "user")  # the first needs root, and the second Linux 5.7


def explain_shortage(share: MemoryShare, used: int) -> str:
    """Why it was this job that ended."""
    own = f"its {'request' if share.requested else 'share by slots'} of {format_size(share.size)}"
    verdict = "the furthest beyond" if used > share.size else "against"
    return (
        f"the host's jobs ran out of the {format_size(share.total)} of memory that they share, and "
        f"this one held {format_size(used)}, {verdict} {own}; ask for more with -l mem_free"
    )


def share_now(share: MemoryShare, run: "MemoryCgroup | None") -> MemoryShare:
    """A task outlasts the execd that gave it its share, and the next may have another `memory`."""
    total = run.parent().limit() if run else None
    if not total or total == share.total:
        return share
    size = share.size if share.requested else share.size * total // share.total
    return share.replace(size=size, total=total)


def _counter(lines: bytes, name: bytes) -> int:
    """A table of all the lines would be a hundred objects, and cost each shepherd many pages."""
    number = (b"\n" + lines).partition(b"\n%b " % name)[2].partition(b"\n")[0]
    return int(number) if number.isdigit() else 0


def _kernels(stat: bytes) -> int:
    """Linux gives the whole since 5.18."""
    return max(_counter(stat, b"kernel"), sum(_counter(stat, name) for name in _KERNELS_OWN))


class MemoryCgroup:
    """Version 2. If the folder lacks the controller, or is gone, every figure is zero."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def parent(self) -> "MemoryCgroup":
        return type(self)(os.path.dirname(self.folder))

    def children(self) -> list["MemoryCgroup"]:
        return [type(self)(f"{self.folder}/{name}") for name in subfolders(self.folder)]

    def has_siblings(self) -> bool:
        try:
            return os.stat(os.path.dirname(self.folder)).st_nlink > 3
        except OSError:
            return False

    def start_measuring(self) -> None:
        """Also has the kernel kill every process where it would have killed one."""
        try_write_file(f"{self.folder}/memory.oom.group", 1)

    def is_measured(self) -> bool:
        return read_file(f"{self.folder}/memory.oom.group") == b"1\n"

    def peak(self) -> int:
        """With page cache. Linux has kept it since 5.19."""
        return read_number(f"{self.folder}/memory.peak") or 0

    def use(self) -> tuple[int, int, int]:
        """Bytes that processes hold, /dev/shm included; caches and the kernel's; and mapped files.

        The second is not the charge less the first: pages that are being freed are in neither.
        """
        stat = read_file(f"{self.folder}/memory.stat")
        shared = _counter(stat, b"shmem")
        cache = _counter(stat, b"file") - shared + _counter(stat, b"sock") + _kernels(stat)
        return _counter(stat, b"anon") + shared, max(0, cache), _counter(stat, b"file_mapped")

    def held(self) -> tuple[int, int]:
        """Bytes that the kernel cannot take back, and those of its own that may be only caches."""
        stat = read_file(f"{self.folder}/memory.stat")
        slabs = _counter(stat, b"slab_reclaimable")
        held = sum(_counter(stat, name) for name in (*_UNRECLAIMABLE, b"sock"))
        return held + _kernels(stat) - slabs, slabs

    def charged(self) -> int:
        return read_number(f"{self.folder}/memory.current") or 0

    def limit(self) -> int | None:
        return read_number(f"{self.folder}/memory.max")

    def move_limit(self, size: int | None) -> None:
        try_write_file(f"{self.folder}/memory.max", size or "max")

    def leave_note(self, name: str, number: int) -> None:
        """For other processes to read. It goes with the cgroup, and no job can change it."""
        text = b"%f %d" % (time.monotonic(), number)
        for space in _NOTE_SPACES:
            try:
                os.setxattr(self.folder, f"{space}.nostray.{name}", text)
                return
            except OSError:
                pass

    def read_note(self, name: str) -> tuple[float, int] | None:
        """With the time at which it was left."""
        for space in _NOTE_SPACES:
            try:
                when, number = os.getxattr(self.folder, f"{space}.nostray.{name}").split()
                return float(when), int(number)
            except (OSError, ValueError):
                pass
        return None

    def kills(self) -> int:
        """Not those under a limit that the job set on a part of itself: they are its own affair."""
        cgroups = [self]
        for cgroup in cgroups:
            cgroups += [each for each in cgroup.children() if each.limit() is None]
        return sum(cgroup._own_kills() for cgroup in cgroups)

    def open_alarm(self) -> int | None:
        """An eventfd that fires when this cgroup or one above it runs out, if one is needed."""
        return None

    def _own_kills(self) -> int:
        local = read_counters(f"{self.folder}/memory.events.local")  # before 5.2, all were local
        return (local or read_counters(f"{self.folder}/memory.events")).get(b"oom_kill", 0)


class MemoryCgroupV1(MemoryCgroup):
    """For a folder that exists, which is all that measuring takes."""

    def is_measured(self) -> bool:
        return True

    def peak(self) -> int:
        return read_number(f"{self.folder}/memory.max_usage_in_bytes") or 0

    def use(self) -> tuple[int, int, int]:
        stat = read_file(f"{self.folder}/memory.stat")
        shared = _counter(stat, b"total_shmem")
        held = _counter(stat, b"total_rss") + shared
        cache = _counter(stat, b"total_cache") - shared + self._kernels()
        return held, max(0, cache), _counter(stat, b"total_mapped_file")

    def held(self) -> tuple[int, int]:
        """This version does not divide the kernel's memory."""
        stat = read_file(f"{self.folder}/memory.stat")
        return sum(_counter(stat, b"total_" + name) for name in _UNRECLAIMABLE), self._kernels()

    def _kernels(self) -> int:
        return read_number(f"{self.folder}/memory.kmem.usage_in_bytes") or 0

    def open_alarm(self) -> int | None:
        """It fires before the kill is counted, and sometimes with no kill."""
        opened = []
        try:
            opened.append(os.open(f"{self.folder}/memory.oom_control", os.O_RDONLY))
            opened.append(os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK))
            write_file(f"{self.folder}/cgroup.event_control", f"{opened[1]} {opened[0]}")
            return opened.pop()
        except OSError:  # real-time kernels have no such events
            return None
        finally:
            for fd in opened:
                os.close(fd)

    def charged(self) -> int:
        return read_number(f"{self.folder}/memory.usage_in_bytes") or 0

    def limit(self) -> int | None:
        size = read_number(f"{self.folder}/memory.limit_in_bytes") or 0
        return size if size < NO_V1_LIMIT else None

    def move_limit(self, size: int | None) -> None:
        """The limit with swap can never be below that without, so either may have to go first."""
        for name in ("limit_in_bytes", "memsw.limit_in_bytes", "limit_in_bytes"):
            try_write_file(f"{self.folder}/memory.{name}", size or -1)

    def _own_kills(self) -> int:
        return _counter(read_file(f"{self.folder}/memory.oom_control"), b"oom_kill")
