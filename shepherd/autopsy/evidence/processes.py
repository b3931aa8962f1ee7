"""Lists a tree's processes and threads from /proc, and watches them for a moment."""

import os
import stat
import time

from ....common.linux import procfs
from ....common.linux.files import read_file
from ....common.text import printable
from .. import access
from ..memory import Memory, Reader
from ..model import Descriptor, Mapping, Process, SystemCall, Thread

MOST_PROCESSES = 2000
MOST_THREADS = 1000  # of one process

_LOOKS, _BETWEEN_LOOKS = 5, 0.04
_PROOF_OF_WORK = 0.025  # CPU time, which /proc counts in steps of 0.01
_LONGEST_FOR_PROOF, _BETWEEN_FURTHER_LOOKS = 1.0, 0.007
_FORKED_WITHOUT_EXEC = 0x40
_INTERRUPT_AND_QUIT = 0b110
_RANK_VARIABLES = (b"OMPI_COMM_WORLD_RANK", b"PMI_RANK", b"PMIX_RANK", b"PALS_RANKID", b"RANK")

# The calls that can block: by name, the number on x86-64 and that of the kernel's generic table.
_CALLS = {
    "read": ((0, 17, 19, 45, 47, 299), (63, 65, 67, 207, 212, 243)),
    "write": ((1, 18, 20, 40, 44, 46, 307), (64, 66, 68, 71, 206, 211, 269)),
    "open": ((2,), ()),
    "openat": ((257,), (56,)),
    "poll": ((7,), ()),
    "ppoll": ((271,), (73,)),
    "select": ((23, 270), (72,)),
    "epoll": ((232, 281), (22,)),
    "epoll2": ((441,), (441,)),
    "pause": ((34, 130), (133,)),
    "sigwait": ((128,), (137,)),
    "nanosleep": ((35,), (101,)),
    "clock_nanosleep": ((230,), (115,)),
    "connect": ((42,), (203,)),
    "accept": ((43, 288), (202, 242)),
    "wait4": ((61,), (260,)),
    "waitid": ((247,), (95,)),
    "semop": ((65, 220), (192, 193)),
    "fcntl": ((72,), (25,)),
    "flock": ((73,), (32,)),
    "futex": ((202,), (98,)),
    "restart": ((219,), (128,)),
}
_TABLE = {"x86_64": 0, "aarch64": 1, "riscv64": 1}.get(os.uname().machine)
_CALL_NAMES = {
    number: name
    for name, numbers in _CALLS.items()
    for number in (() if _TABLE is None else numbers[_TABLE])
}


def list_processes(pids: list[int], first_pid: int, reaper: int) -> list[Process]:
    """Only what the kernel itself says, so it is safe to read with any privileges."""
    found = {each.pid: each for each in map(_process, pids[:MOST_PROCESSES]) if each}
    ignored = {pid: int(_status(pid, pid).get(b"SigIgn", b"0"), 16) for pid in found}
    tree = list(found.values())
    for process in tree:
        process.tree = tree
        process.orphan = process.parent == reaper and process.pid != first_pid
        if parent := found.get(process.parent):
            parent.children.append(process)
            # A script's shell makes what it starts with & ignore these two signals.
            added = ignored[process.pid] & ~ignored[parent.pid]
            both = ignored[process.pid] & _INTERRUPT_AND_QUIT == _INTERRUPT_AND_QUIT
            process.in_background = both and bool(added & _INTERRUPT_AND_QUIT)
    return tree


def _process(pid: int) -> Process | None:
    text = read_file(f"/proc/{pid}/stat")
    threads = procfs.threads_of(pid)[:MOST_THREADS]
    if not text or not threads:
        return None
    now, note, fields = procfs.Stat(text), procfs.note(pid), text.rpartition(b")")[2].split()
    name = printable(now.name)
    process = Process(pid, now.parent, name, note.command if note else name)
    process.forked = bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)
    if now.dead:
        signal, code = int(fields[49]) & 0x7F, int(fields[49]) >> 8
        process.ending = f"was killed by signal {signal}" if signal else f"has exited with {code}"
    process.threads = [
        Thread(process, each.pid, printable(each.name), state=each.state) for each in threads
    ]
    if process.living_threads:
        process.descriptors = descriptors_with_modes(folder_of(process))
    return process


def folder_of(process: Process) -> str:
    """Once the main thread has ended, the process's own folder shows no files and no memory."""
    return f"/proc/{process.pid}/task/{(process.living_threads or process.threads)[0].id}"


def descriptors_with_modes(folder: str, wanted: set[str] | None = None) -> dict[int, Descriptor]:
    found = {}
    for fd, link in procfs.descriptors_in(folder).items():
        if (wanted is None or link in wanted) and (mode := procfs.open_mode(folder, fd)):
            found[fd] = Descriptor(link, bool(mode & stat.S_IRUSR), bool(mode & stat.S_IWUSR))
    return found


def watch(tree: list[Process], reader: Reader) -> None:
    """A thread that wakes often may be caught running, so each gets several looks."""
    threads = [thread for process in tree for thread in process.living_threads]
    before = {thread: switches_of(thread) for thread in threads}
    unsettled, used = threads, dict[Thread, float]()
    for _ in range(_LOOKS):
        time.sleep(_BETWEEN_LOOKS)
        unsettled = [thread for thread in unsettled if not _look_at(thread, reader)]
        used = used or {thread: _cpu_time(thread) for thread in unsettled}
    # On a busy host, one that only wakes to sleep again is mostly in state R, waiting for a core.
    deadline = time.monotonic() + _LONGEST_FOR_PROOF
    while unsettled and time.monotonic() < deadline:
        time.sleep(_BETWEEN_FURTHER_LOOKS)
        unsettled = [
            thread
            for thread in unsettled
            if thread.state == "R"
            and _cpu_time(thread) - used[thread] < _PROOF_OF_WORK
            and not _look_at(thread, reader)
        ]
    for thread in threads:
        status = _status(thread.process.pid, thread.id)
        thread.woke = thread.state == "R" or _switches(status) != before[thread]
        thread.inner_id = int(status.get(b"NSpid", b"%d" % thread.id).split()[-1])


def _look_at(thread: Thread, reader: Reader) -> bool:
    """Returns whether it was found asleep."""
    pid = thread.process.pid
    thread.state = _status(pid, thread.id).get(b"State", b"X")[:1].decode()
    if thread.state in "RZX":
        return thread.state != "R"
    thread.wait_channel = procfs.wait_channel(pid, thread.id)
    words = reader.read(access.SYSTEM_CALL, pid, thread.id).split()
    if words == [b"running"]:
        thread.state = "R"
    thread.call = _call_in(words, thread.wait_channel) or thread.call
    return thread.state not in "RD"


def current_call(thread: Thread, reader: Reader) -> SystemCall | None:
    """None if it is running, or gone."""
    words = reader.read(access.SYSTEM_CALL, thread.process.pid, thread.id).split()
    return _call_in(words, thread.wait_channel)


def _call_in(words: list[bytes], wait_channel: str) -> SystemCall | None:
    if len(words) < 3:
        return None
    *arguments, stack_pointer, program_counter = (int(word, 16) for word in words[1:])
    name = _CALL_NAMES.get(int(words[0]), "")
    if name == "restart":  # after a stop, a timed wait goes on with its registers as they were
        name = _restarted_call(wait_channel, arguments)
    return SystemCall(name, arguments, stack_pointer, program_counter)


def _restarted_call(wait_channel: str, arguments: list[int]) -> str:
    """A sleep may show only the kernel's entry, since the scheduler's own functions are skipped."""
    for name in ("futex", "poll"):
        if name in wait_channel:
            return name
    return wait_channel and ("clock_nanosleep" if arguments[0] < 16 else "nanosleep")


def _status(pid: int, thread: int) -> dict[bytes, bytes]:
    return procfs.status_in(f"/proc/{pid}/task/{thread}")


def _cpu_time(thread: Thread) -> float:
    text = read_file(f"/proc/{thread.process.pid}/task/{thread.id}/stat")
    return procfs.Stat(text).cpu_time if text else 0.0


def switches_of(thread: Thread) -> tuple[bytes | None, ...]:
    return _switches(_status(thread.process.pid, thread.id))


def _switches(status: dict[bytes, bytes]) -> tuple[bytes | None, ...]:
    return status.get(b"voluntary_ctxt_switches"), status.get(b"nonvoluntary_ctxt_switches")


def catches(process: Process, signal: int) -> bool:
    return bool(int(_status(process.pid, process.pid).get(b"SigCgt", b"0"), 16) >> signal - 1 & 1)


def users_of(process: Process) -> set[int]:
    return set(map(int, _status(process.pid, process.pid).get(b"Uid", b"").split()))


def has_memory(process: Process) -> bool:
    """Not a kernel thread, nor one that has ended since it was listed."""
    return any(b"VmSize" in _status(process.pid, each.id) for each in process.living_threads)


def has_ended(process: Process) -> bool:
    """Its memory goes first, and that can take seconds."""
    lost_memory = bool(process.mappings) and not has_memory(process)
    return lost_memory or procfs.start_time(process.pid) is None


def open_memory(process: Process, reader: Reader) -> None:
    if not process.living_threads:
        return
    process.memory = Memory(reader.open(access.MEMORY, process.pid, process.living_threads[0].id))
    for line in os.fsdecode(read_file(f"{folder_of(process)}/maps")).split("\n"):
        fields = line.split(maxsplit=5)
        if len(fields) == 6 and fields[5].startswith(("/", "[vdso]")):
            span, modes, offset, device, inode, path = fields
            start, end = (int(each, 16) for each in span.split("-"))
            identity = f"{device} {inode}"
            process.mappings.append(
                Mapping(start, end, int(offset, 16), "x" in modes, identity, path)
            )
    entries = read_file(f"{folder_of(process)}/environ").split(b"\0")
    variables = {name: value for name, _, value in (entry.partition(b"=") for entry in entries)}
    ranks = [variables.get(name, b"") for name in _RANK_VARIABLES]
    process.rank = next((int(rank) for rank in ranks if rank.isdigit() and len(rank) < 9), None)
