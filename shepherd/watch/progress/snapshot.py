"""What /proc shows of the processes of a tree that seems quiet."""

from ....common.linux import procfs
from ....common.linux.files import list_folder, read_counters, read_file

_MOST_THREADS = _MOST_DESCRIPTORS = 4096  # a job can have millions
_NOT_A_DISK = (b"nfs", b"rpc_", b"fuse", b"request_wait_answer", b"kernel_clone", b"fork")


class ThreadSnapshot:
    def __init__(self, pid: int, tid: str) -> None:
        self.pid = pid
        self.folder = folder = f"/proc/{pid}/task/{tid}"
        counts = read_counters(f"{folder}/io")
        self.read, self.reads = counts.get(b"rchar:", 0), counts.get(b"syscr:", 0)
        status = procfs.status_in(folder)
        self.wakes = int(status.get(b"voluntary_ctxt_switches", 0))
        channel, state = read_file(f"{folder}/wchan"), status.get(b"State", b"")[:1]
        self.wants_core = state == b"R"
        self.may_await_disk = state == b"D" and not any(word in channel for word in _NOT_A_DISK)
        self.sleeps = b"nanosleep" in channel
        self.awaits_child = channel == b"do_wait" or b"sigsuspend" in channel
        self.may_await_socket = not (
            self.sleeps or self.awaits_child or b"futex" in channel or b"pipe_" in channel
        )
        self.awaits_lock = b"lock_inode_wait" in channel or b"setlk" in channel
        on_file = self.awaits_lock or b"pipe_" in channel
        call = read_file(f"{folder}/syscall").split() if on_file else []
        self.awaited_fd = int(call[1], 16) if call[1:] else -1


class ProcessSnapshot:
    def __init__(self, pid: int, tids: list[str], descriptors: dict[int, str]) -> None:
        self.pid = pid
        self.descriptors = descriptors
        self.threads = {tid: ThreadSnapshot(pid, tid) for tid in tids}
        # The process's own counts take in its ended threads, and the children that it has reaped.
        counts = read_counters(f"/proc/{pid}/io")
        threads = self.threads.values()
        self.read_by_ended = counts.get(b"rchar:", 0) - sum(each.read for each in threads)
        self.reads_by_ended = counts.get(b"syscr:", 0) - sum(each.reads for each in threads)


def take_snapshot(pids: list[int]) -> dict[int, ProcessSnapshot]:
    views, threads_left, descriptors_left = {}, _MOST_THREADS, _MOST_DESCRIPTORS
    for pid in pids[:_MOST_THREADS]:
        tids = list_folder(f"/proc/{pid}/task")[:threads_left]
        descriptors = procfs.descriptors_in(f"/proc/{pid}", descriptors_left)
        views[pid] = ProcessSnapshot(pid, tids, descriptors)
        threads_left -= len(tids)
        descriptors_left -= len(descriptors)
    return views


def sockets_among(descriptors: dict[int, str]) -> dict[int, int]:
    """Descriptors by inode."""
    return {int(link[8:-1]): fd for fd, link in descriptors.items() if link.startswith("socket:[")}
