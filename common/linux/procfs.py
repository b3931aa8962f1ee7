"""What /proc says about a process, and how to signal one whose pid may be reused."""

import errno
import os
from collections.abc import Callable

from ..protocol.tasks import ProcessNote
from ..text import printable
from .files import list_folder, read_file, read_link
from .syscalls import pidfd_open, pidfd_send_signal

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_KERNEL_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
_LONGEST_COMMAND = 200
_PIDFDS_AT_ONCE = 256


class Stat:
    """The fields of a process's or a thread's `stat` file that we use."""

    def __init__(self, text: bytes) -> None:
        head, _, tail = text.rpartition(b")")
        pid, _, self.name = head.partition(b" (")
        fields = tail.split()
        self.pid = int(pid)
        self.state = fields[0].decode()
        self.parent = int(fields[1])
        self.cpu_time = (int(fields[11]) + int(fields[12])) / _TICKS_PER_SECOND
        self.reaped_cpu_time = (int(fields[13]) + int(fields[14])) / _TICKS_PER_SECOND
        self.thread_count = int(fields[17])
        self.start_time = int(fields[19])

    @property
    def dead(self) -> bool:
        """A process whose main thread has ended shows as a zombie, while its others run on."""
        return self.state in "ZX" and self.thread_count <= 1


def stat_of(pid: int) -> Stat | None:
    text = read_file(f"/proc/{pid}/stat")
    return Stat(text) if text else None


def threads_of(pid: int) -> list[Stat]:
    """The main thread comes first."""
    texts = [read_file(f"/proc/{pid}/task/{tid}/stat") for tid in list_folder(f"/proc/{pid}/task")]
    return [Stat(text) for text in texts if text]


def start_time(pid: int) -> int | None:
    """In ticks since boot. None if the process is gone or a zombie."""
    stat = stat_of(pid)
    return None if stat is None or stat.dead else stat.start_time


def parent_of(pid: int) -> int | None:
    stat = stat_of(pid)
    return None if stat is None else stat.parent


def boot_id() -> str:
    return read_file("/proc/sys/kernel/random/boot_id").decode().strip()


def children_of(pid: int) -> list[int]:
    """Zombies included. Exact only for the caller's own, which nobody else can reap meanwhile."""
    if not _KERNEL_LISTS_CHILDREN:
        everyone = [int(name) for name in list_folder("/proc") if name.isdigit()]
        return [each for each in everyone if parent_of(each) == pid]
    return [
        int(child)
        for tid in list_folder(f"/proc/{pid}/task")
        for child in read_file(f"/proc/{pid}/task/{tid}/children").split()
    ]


def descendants(pid: int) -> list[int]:
    """Parents before their children, zombies included."""
    return with_descendants(children_of(pid))


def with_descendants(pids: list[int]) -> list[int]:
    found, seen = list(pids), set(pids)
    for pid in found:
        fresh = [child for child in children_of(pid) if child not in seen]
        seen.update(fresh)
        found += fresh
    return found


def descriptors_in(folder: str, most: int = 4096) -> dict[int, str]:
    """What each is, as its link names it. `folder` is a process's or a thread's."""
    found: dict[int, str] = {}
    try:
        with os.scandir(f"{folder}/fd") as entries:  # not listdir: a job can have millions
            for entry in entries:
                if len(found) >= most:
                    break
                found[int(entry.name)] = read_link(entry.path)
    except OSError:
        pass
    return found


def open_mode(folder: str, fd: int) -> int:
    """S_IRUSR and S_IWUSR, for how it was opened, which its link's own mode tells. 0 if closed."""
    try:
        return os.lstat(f"{folder}/fd/{fd}").st_mode
    except OSError:
        return 0


def status_in(folder: str) -> dict[bytes, bytes]:
    """The fields of a process's or a thread's `status`. Empty once it is gone."""
    lines = read_file(f"{folder}/status").split(b"\n")
    return dict(line.partition(b":\t")[::2] for line in lines if line)


def user_ids_in(folder: str) -> list[int]:
    """Real, effective, saved and for files, of a process or a thread. Empty once it is gone."""
    return list(map(int, status_in(folder).get(b"Uid", b"").split()))


def wait_channel(pid: int, thread: int) -> str:
    name = read_file(f"/proc/{pid}/task/{thread}/wchan").decode()
    return "" if name == "0" else name


def note(pid: int) -> ProcessNote | None:
    """Describes a process by its most telling thread. None if it is gone or a zombie."""
    threads = threads_of(pid)
    living = [thread for thread in threads if thread.state not in "ZX"]
    if not living:
        return None
    blocked = [thread for thread in living if thread.state == "D"]
    # Reading cmdline takes the process's memory lock, which a blocked thread may hold for ever.
    words = b"" if blocked else read_file(f"/proc/{pid}/task/{living[0].pid}/cmdline")
    command = words.rstrip(b"\0").replace(b"\0", b" ")[:_LONGEST_COMMAND] or threads[0].name
    telling = (blocked or living)[0]
    return ProcessNote(
        pid=pid,
        command=printable(command),
        state=telling.state,
        wait_channel=wait_channel(pid, telling.pid),
    )


def signal_members(pids: list[int], members: Callable[[], list[int]], *numbers: int) -> None:
    """Signal, in order, those of `pids` that `members` still lists once a pidfd has pinned them."""
    # Descriptors must be left for `members`, which finds nobody without them.
    limit = os.sysconf("SC_OPEN_MAX")
    at_once = min(_PIDFDS_AT_ONCE, max(1, limit // 4))
    for start in range(0, len(pids), at_once):
        pinned = _pin(pids[start : start + at_once])
        try:
            for pid in filter(set(members()).__contains__, pinned):
                for number in numbers:
                    _send(pid, pinned[pid], number)
        finally:
            for pidfd in pinned.values():
                if pidfd is not None:
                    os.close(pidfd)


def _pin(pids: list[int]) -> dict[int, int | None]:
    pinned: dict[int, int | None] = {}
    for pid in pids:
        try:
            pinned[pid] = pidfd_open(pid)
        except OSError as error:
            if error.errno in (errno.ENOSYS, errno.EPERM):  # an old kernel, or a seccomp filter
                pinned[pid] = None
    return pinned


def _send(pid: int, pidfd: int | None, number: int) -> None:
    try:
        if pidfd is None:
            os.kill(pid, number)
        else:
            pidfd_send_signal(pidfd, number)
    except (ProcessLookupError, PermissionError):
        pass


def locks_awaited_by(pids: set[int]) -> list[tuple[int, bytes]]:
    """Who took each, and its file's inode. A waiter's line has an arrow and the lock's number."""
    rows = [line.split() for line in read_file("/proc/locks").splitlines()] if pids else []
    numbers = {row[0] for row in rows if row[1] == b"->" and int(row[5]) in pids}
    held = [row for row in rows if row[0] in numbers and row[1] != b"->"]
    return [(int(row[4]), row[5].rpartition(b":")[2]) for row in held]
