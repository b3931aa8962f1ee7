"""Turns each thread's system call into its edge of the graph."""

import os
import select
import struct
import time
from collections.abc import Callable

from ....common.text import printable
from ....common.units import format_duration
from ..model import Kind, Process, Thread, Wait
from .channels import Channels, watched_by_epoll
from .locks import wait_on_futex

_MOST_POLLED = 4096
_MOST_NAMED = 3
_SOON = 60.0
_BY_PID, _BY_PIDFD = 1, 3  # waitid's first argument
_TIMEOUT_ARGUMENT = {"nanosleep": 0, "clock_nanosleep": 2, "ppoll": 2, "futex": 3, "select": 4}
_WAITING_LOCK_COMMANDS = (7, 38)  # F_SETLKW, F_OFD_SETLKW


def explain_waits(tree: list[Process], channels: Channels) -> None:
    for process in tree:
        for thread in process.threads:
            thread.wait = _by_state(thread) or _by_call(thread, channels) or _by_kernel(thread)
            thread.ends_soon = _seconds_to_timeout(thread) <= _SOON


def _seconds_to_timeout(thread: Thread) -> float:
    if not thread.call:
        return float("inf")
    name, arguments = thread.call.name, thread.call.arguments
    if name in ("poll", "epoll"):
        milliseconds = _signed(arguments[2 if name == "poll" else 3])
        return milliseconds / 1000 if milliseconds >= 0 else float("inf")
    address = arguments[_TIMEOUT_ARGUMENT[name]] if name in _TIMEOUT_ARGUMENT else 0
    if not address or not (words := thread.process.memory.words(address, 1)):
        return float("inf")
    if name == "futex" and arguments[1] & 0x7F:  # all but a plain wait take a point in time
        return words[0] - (time.time() if arguments[1] & 0x100 else time.monotonic())
    if name == "clock_nanosleep" and arguments[1] & 1:
        return words[0] - (time.monotonic() if arguments[0] else time.time())
    return words[0]


def _by_state(thread: Thread) -> Wait | None:
    process = thread.process
    if thread.state == "R":
        return Wait(Kind.RUNNING, "spinning or computing")
    if thread.state in "Tt":
        return Wait(Kind.STOPPED, "stopped by a signal or a debugger, and was never continued")
    if thread.state in "ZX" and thread is process.main and (others := process.living_threads):
        text = "past the end of its main thread, and kept alive"
        return Wait(Kind.THREAD, text, "by", others, needs_all=True)
    if thread.state in "ZX":
        return Wait(Kind.ENDED, "over")
    if thread.state == "D" and not thread.woke:
        if thread.wait_channel in ("kernel_clone", "wait_for_vfork_done"):
            return for_children(process.living_children)
        where = f", in {thread.wait_channel}" if thread.wait_channel else ""
        return Wait(Kind.KERNEL, f"blocked inside the kernel{where}")
    return None


def _by_call(thread: Thread, channels: Channels) -> Wait | None:
    if not thread.call or thread.call.name not in _BY_CALL:
        return None
    return _BY_CALL[thread.call.name](thread, thread.call.arguments, channels)


def _by_kernel(thread: Thread) -> Wait:
    """The name of the kernel's function is all there is of a process that may not be traced."""
    name = thread.wait_channel
    if name == "do_wait" and (wait := for_children(thread.process.living_children)):
        return wait
    if "nanosleep" in name:
        return Wait(Kind.SLEEP, "sleeping")
    return Wait(Kind.UNKNOWN, f"waiting in the kernel's {name}" if name else "waiting")


def for_children(children: list[Process]) -> Wait | None:
    awaited = [child for child in children if not child.in_background] or children
    link = "its child" if len(awaited) == 1 else "its children, such as"
    on = [child.main for child in awaited]
    return Wait(Kind.CHILD, "waiting for", link, on) if on else None


def child_known_as(process: Process, pid: int) -> list[Process]:
    return [child for child in process.living_children if child.main.inner_id == pid]


def _signed(argument: int) -> int:
    return (argument & 0xFFFFFFFF ^ 1 << 31) - (1 << 31)


def _wait4(thread: Thread, arguments: list[int], _: Channels) -> Wait | None:
    process, pid = thread.process, _signed(arguments[0])
    return for_children(child_known_as(process, pid) if pid > 0 else process.living_children)


def _waitid(thread: Thread, arguments: list[int], channels: Channels) -> Wait | None:
    if arguments[0] == _BY_PIDFD:
        return channels.wait_on(thread.process, arguments[1], writing=False)
    return _wait4(thread, [arguments[1] if arguments[0] == _BY_PID else -1], channels)


def _transfer(writing: bool) -> Callable[[Thread, list[int], Channels], Wait | None]:
    def explain(thread: Thread, arguments: list[int], channels: Channels) -> Wait | None:
        return channels.wait_on(thread.process, _signed(arguments[0]), writing)

    return explain


def _open(thread: Thread, arguments: list[int], _: Channels) -> Wait | None:
    if thread.wait_channel not in ("wait_for_partner", "fifo_open"):
        return None
    path = printable(thread.process.memory.text(arguments[0]))
    missing = "reading" if arguments[1] & os.O_ACCMODE == os.O_WRONLY else "writing"
    return Wait(Kind.FIFO, f"waiting to open the FIFO {path}, which nobody has open for {missing}")


def _file_lock(thread: Thread, arguments: list[int], channels: Channels) -> Wait | None:
    assert thread.call
    if thread.call.name == "fcntl" and arguments[1] not in _WAITING_LOCK_COMMANDS:
        return None
    return channels.wait_for_lock(thread.process, _signed(arguments[0]))


def _signal(thread: Thread, _arguments: list[int], _: Channels) -> Wait:
    plain = Wait(Kind.SIGNAL, "waiting for a signal")
    on = [child.main for child in thread.process.living_children if thread is thread.process.main]
    link = "its child" if len(on) == 1 else "its children, such as"
    return Wait(Kind.CHILD, "waiting for", link, on, seen_as=plain) if on else plain


def _poll(thread: Thread, arguments: list[int], channels: Channels) -> Wait:
    assert thread.call
    data = thread.process.memory.read(arguments[0], 8 * min(arguments[1], _MOST_POLLED))
    watched = [(fd, events) for fd, events, _ in struct.iter_unpack("ihh", data[: len(data) & ~7])]
    timed = _signed(arguments[2]) >= 0 if thread.call.name == "poll" else bool(arguments[2])
    return _any_of(thread, watched, channels, timed)


def _select(thread: Thread, arguments: list[int], channels: Channels) -> Wait:
    count, watched = max(0, min(_signed(arguments[0]), _MOST_POLLED)), []
    for address, events in ((arguments[1], select.POLLIN), (arguments[2], select.POLLOUT)):
        bits = int.from_bytes(thread.process.memory.read(address, (count + 7) // 8), "little")
        watched += [(fd, events) for fd in range(count) if bits >> fd & 1]
    return _any_of(thread, watched, channels, timed=bool(arguments[4]))


def _epoll(thread: Thread, arguments: list[int], channels: Channels) -> Wait:
    assert thread.call
    watched = watched_by_epoll(thread.process, arguments[0])[:_MOST_POLLED]
    if thread.call.name == "epoll2":
        return _any_of(thread, watched, channels, timed=bool(arguments[3]))
    milliseconds = _signed(arguments[3])
    wait = _any_of(thread, watched, channels, timed=milliseconds >= 0)
    if wait.kind == Kind.SLEEP and watched:
        wait.text = f"waiting for a timer, due within {format_duration(milliseconds / 1000)}"
    if is_node(thread.process) and wait.kind != Kind.CONDITION:
        wait.text = f"kept alive by its event loop, which is {wait.text}"
    return wait


def is_node(process: Process) -> bool:
    return any(each.path.endswith(("/node", "/nodejs")) for each in process.mappings[:1])


def _any_of(
    thread: Thread, watched: list[tuple[int, int]], channels: Channels, timed: bool
) -> Wait:
    process = thread.process
    found = [
        channels.wait_on(process, fd, writing=not events & select.POLLIN)
        for fd, events in watched
        if events & (select.POLLIN | select.POLLOUT)
    ]
    # An event loop always watches a pipe of its own, to be woken by.
    waits = [wait for wait in found if wait and wait.kind != Kind.CONDITION]
    if not waits:
        plain = Wait(Kind.CONDITION, "waiting for an event from within its own process")
        plain = Wait(Kind.SLEEP, "sleeping") if timed else plain
        if watched and thread is process.main and (wait := for_children(process.living_children)):
            wait.text = "waiting for a timer, or for" if timed else wait.text
            wait.open_ended, wait.seen_as = timed, plain
            return wait
        return plain
    waits.sort(key=lambda wait: bool(wait.on))  # so the last one's link leads to the holders
    texts = list(dict.fromkeys(wait.text for wait in waits))
    if len(texts) > _MOST_NAMED:
        texts[_MOST_NAMED - 1 : -1] = [f"on {len(texts) - _MOST_NAMED} more descriptors"]
    kinds = {wait.kind for wait in waits}
    return Wait(
        kinds.pop() if len(kinds) == 1 else Kind.EVENTS,
        ", and ".join([*(text.removesuffix(",") for text in texts[:-1]), texts[-1]]),
        waits[-1].link,
        list(dict.fromkeys(holder for wait in waits for holder in wait.on)),
        open_ended=any(wait.open_ended or not wait.on for wait in waits),
        to_send=any(wait.to_send for wait in waits),
        channels=frozenset(link for wait in waits for link in wait.channels),
    )


_BY_CALL: dict[str, Callable[[Thread, list[int], Channels], Wait | None]] = {
    "read": _transfer(writing=False),
    "accept": _transfer(writing=False),
    "write": _transfer(writing=True),
    "connect": _transfer(writing=True),
    "open": _open,
    "openat": lambda thread, arguments, channels: _open(thread, arguments[1:], channels),
    "poll": _poll,
    "ppoll": _poll,
    "select": _select,
    "epoll": _epoll,
    "epoll2": _epoll,
    "pause": _signal,
    "sigwait": _signal,
    "nanosleep": lambda *_: Wait(Kind.SLEEP, "sleeping"),
    "clock_nanosleep": lambda *_: Wait(Kind.SLEEP, "sleeping"),
    "wait4": _wait4,
    "waitid": _waitid,
    "semop": lambda *_: Wait(Kind.SEMAPHORE, "waiting for a System V semaphore"),
    "fcntl": _file_lock,
    "flock": _file_lock,
    "futex": lambda thread, arguments, _: wait_on_futex(thread, arguments),
}
