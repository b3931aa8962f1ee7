"""Java's threads, from the JVM's own thread dump: what `jcmd PID Thread.print -l` prints.

It is asked for as jcmd does, through the JVM's attach socket. So a JRE is enough, and no program
that the job could have chosen is run outside the job.
"""

import os
import re
import signal
import socket
import time

from ....common.channel import connect_to_path, peer_credentials
from ....common.linux.files import read_file
from ....common.linux.syscalls import pidfd_open, pidfd_send_signal
from ....common.text import printable
from ..evidence.processes import catches, folder_of
from ..model import FOR_AN_ITEM, CodeOrigin, Frame, Kind, Process, Thread, Wait

_ANSWERS_WITHIN = 3.0
_LONGEST_DUMP = 1 << 24
_MOST_FRAMES = 100
_WORDS_IN_THREAD = 6  # its long fields come first
_HEADING = re.compile(r'"(.*)" #\d+ (?:\[\d+\] )?(daemon )?.* nid=(0x[0-9a-f]+|\d+) ')
_FRAME = re.compile(r"^\tat ([^(\n]+)\((?:[^/)\n]*/)*([^:)\n]*):?(\d{0,9})\)", re.MULTILINE)
_AWAITED = re.compile(
    r"- (?:waiting to (?:re-)?lock(?: in wait\(\))?|parking to wait for) +<(\w+)>"
)
_RUNTIME = ("java.", "javax.", "jdk.", "sun.", "com.sun.")
_LIBRARIES = ("org.junit.", "org.apache.", "org.gradle.", "io.netty.", "scala.", "kotlin")
_FOR_ROOM = "for room in a full queue"
_WITHOUT_HOLDER = [  # by what the program has called
    (r"\w+(Queue|Deque)\.(put|offer|transfer)\w*", Kind.CONDITION, _FOR_ROOM),
    (r"\w+(Queue|Deque)\.(take|poll)\w*", Kind.CONDITION, FOR_AN_ITEM),
    (r"CountDownLatch\.await", Kind.CONDITION, "for a latch to be counted down"),
    (r"CyclicBarrier\.await|Phaser\.\w+", Kind.CONDITION, "at a barrier"),
    (r"Semaphore\.\w+", Kind.CONDITION, "on a semaphore"),
    (r"(CompletableFuture|ForkJoinTask)\.\w+", Kind.CONDITION, "for a future's value"),
    (r".*Lock\.\w*[lL]ock\w*", Kind.MUTEX, "for a lock"),
]


def is_java(process: Process) -> bool:
    return any(mapping.path.endswith("/libjvm.so") for mapping in process.mappings)


def add_threads(process: Process) -> bool:
    try:
        dump = _thread_dump(process).decode(errors="replace")
    except OSError:
        return False
    blocks: dict[Thread, str] = {}
    keep_alive = []
    # A summary of deadlocks follows, which repeats the threads.
    for block in re.split(r'\n(?=")', dump.partition("\nFound one Java-level deadlock")[0]):
        heading = _HEADING.match(block)
        if heading and (thread := process.thread_known_as(int(heading[3], 0))):
            blocks[thread] = block
            thread.name = printable(heading[1])
            thread.frames = [_frame(*found) for found in _FRAME.findall(block)[:_MOST_FRAMES]]
            thread.is_daemon = bool(heading[2])
            thread.pool = "executor" * ("ThreadPoolExecutor.runWorker(" in block)
            keep_alive += [] if heading[2] or thread.name == "DestroyJavaVM" else [thread]
    holders = {lock: thread for thread, block in blocks.items() for lock in _held_in(block)}
    by_address = {
        int(address, 16): thread
        for thread, block in blocks.items()
        for address in re.findall(r" tid=(0x[0-9a-f]+) ", block)[-1:]
    }
    for thread, block in blocks.items():
        awaited = _AWAITED.search(block)
        if thread.name == "DestroyJavaVM" and keep_alive:
            text, link = "past the end of main, and waiting for", "non-daemon"
            thread.wait = process.main.wait = Wait(Kind.THREAD, text, link, keep_alive, True)
        elif awaited and awaited[1] in holders:
            thread.wait = Wait(Kind.MUTEX, "waiting for a lock", "held by", [holders[awaited[1]]])
        elif joined := _joined_by(thread, block, by_address):
            thread.wait = Wait(Kind.THREAD, "waiting to join", "", joined)
        elif runner := _runner_for(thread, block, by_address):
            link = "from its pool's busy worker,"
            thread.wait = Wait(Kind.THREAD, "waiting for a result", link, runner)
        else:
            thread.wait = _wait_of(thread) or thread.wait
    return bool(blocks)


def _frame(function: str, file: str, line: str) -> Frame:
    origin = CodeOrigin.LIBRARY if function.startswith(_LIBRARIES) else CodeOrigin.OWN
    origin = CodeOrigin.RUNTIME if function.startswith(_RUNTIME) else origin
    return Frame(
        printable(".".join(function.split(".")[-2:])), printable(file), int(line or 0), origin
    )


def _held_in(block: str) -> set[str]:
    """A monitor that a thread waits on is still listed as locked, though it has let go of it."""
    held = re.findall(r"- (?:locked )?<(\w+)>", block)
    return set(held) - set(re.findall(r"- waiting (?:on|to re-lock in wait\(\)) <(\w+)>", block))


def _joined_by(thread: Thread, block: str, by_address: dict[int, Thread]) -> list[Thread]:
    """`join` waits on the Thread object."""
    found = re.search(r"Thread\.join\(.*\n\t- locked <(0x[0-9a-f]+)>", block)
    return _thread_at(int(found[1], 16), thread.process, by_address) if found else []


def _runner_for(thread: Thread, block: str, by_address: dict[int, Thread]) -> list[Thread]:
    """A field of a FutureTask, in full or compressed as it is for heaps of up to 4 and 32 GiB."""
    found = re.search(r"wait for +<(0x[0-9a-f]+)> \(a [\w.$]*FutureTask\)", block)
    words = thread.process.memory.words(int(found[1], 16), _WORDS_IN_THREAD) if found else []
    halves = [half for word in words for half in (word & 0xFFFFFFFF, word >> 32)]
    addresses = [*words, *halves, *(half << 3 for half in halves)]
    return [it for each in addresses for it in _thread_at(each, thread.process, by_address)][:1]


def _thread_at(address: int, process: Process, by_address: dict[int, Thread]) -> list[Thread]:
    """A field of a Thread object points to the JVM's record of it."""
    words = process.memory.words(address, _WORDS_IN_THREAD)
    return [by_address[word] for word in words if word in by_address][:1]


def _wait_of(thread: Thread) -> Wait | None:
    names = [frame.function for frame in thread.frames]
    own = [at for at, frame in enumerate(thread.frames) if frame.origin != CodeOrigin.RUNTIME]
    inner = names[: own[0]] if own else names
    if "ThreadPoolExecutor.getTask" in inner:
        return Wait(Kind.WORK, "waiting for work, in a pool that has not been shut down")
    if {"FutureTask.get", "ThreadPoolExecutor.awaitTermination"} & set(inner):
        unstarted = "FutureTask.get" in inner  # or its runner would have been found
        return Wait(Kind.RESULT, "waiting for a result", pool="executor", is_unstarted=unstarted)
    if "ProcessImpl.waitFor" in inner and (children := thread.process.living_children):
        return Wait(Kind.CHILD, "waiting for", "its child", [child.main for child in children])
    if "Thread.join" in inner:
        return Wait(Kind.SOME_THREAD, "waiting for a thread to end,")
    if any(name.startswith("Thread.sleep") for name in inner):
        return Wait(Kind.SLEEP, "sleeping")
    if any(name.startswith("ForkJoinPool.awaitWork") for name in inner):
        return Wait(Kind.WORK, "waiting for work")
    if inner and inner[0].startswith(("Unsafe.park", "Object.wait")):
        for pattern, kind, words in _WITHOUT_HOLDER:
            if re.fullmatch(pattern, inner[-1]):
                return Wait(kind, f"waiting {words}", to_send=words == _FOR_ROOM)
        return Wait(Kind.CONDITION, "waiting to be woken")
    return None


def _thread_dump(process: Process) -> bytes:
    deadline = time.monotonic() + _ANSWERS_WITHIN
    folder, pid = f"{folder_of(process)}/root/tmp", process.main.inner_id
    path = f"{folder}/.java_pid{pid}"
    if not os.path.exists(path):
        _start_listener(process, f"{folder}/.attach_pid{pid}", path, deadline)
    with socket.socket(socket.AF_UNIX) as jvm:
        jvm.settimeout(_ANSWERS_WITHIN)
        connect_to_path(jvm, path)
        if peer_credentials(jvm)[0] != process.pid:
            raise PermissionError
        jvm.sendall(b"1\0threaddump\0-l\0\0\0")
        dump = bytearray()
        while len(dump) < _LONGEST_DUMP and time.monotonic() < deadline:
            if not (data := jvm.recv(1 << 16)):
                break
            dump += data
    return bytes(dump)


def _start_listener(process: Process, request: str, path: str, deadline: float) -> None:
    """SIGQUIT means this to a JVM that finds the file, and would kill any other process."""
    options = read_file(f"{folder_of(process)}/cmdline") + read_file(
        f"{folder_of(process)}/environ"
    )
    listens = any(thread.name == "Signal Dispatch" for thread in process.threads)
    if b"+DisableAttachMechanism" in options or not listens:
        raise PermissionError
    pidfd = pidfd_open(process.pid)
    try:
        if not catches(process, signal.SIGQUIT):
            raise PermissionError
        os.close(os.open(request, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        try:
            pidfd_send_signal(pidfd, signal.SIGQUIT)
            while not os.path.exists(path) and time.monotonic() < deadline:
                time.sleep(0.01)
        finally:
            os.unlink(request)
    finally:
        os.close(pidfd)
