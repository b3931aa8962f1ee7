"""Who is at the other end of a descriptor: of a pipe, a FIFO, a socket, a terminal, a file lock."""

import os
import re
import stat
import time
from collections import defaultdict
from collections.abc import Callable

from ....common.linux import procfs
from ....common.linux.files import list_folder, read_file
from ....common.text import printable
from ..model import PEER_WITHIN, WATCHING_FILES, Descriptor, Kind, Process, Wait
from .processes import descriptors_with_modes, folder_of
from .sockets import read_sockets

_SEARCH_SECONDS = 1.0
_TERMINALS = ("/dev/pts/", "/dev/tty", "/dev/console")
_MOST_NAMED = 2

Holds = Callable[[Descriptor], bool]


class Channels:
    def __init__(self, tree: list[Process], outputs: list[str], own_pids: set[int]) -> None:
        """Make it before giving up root, who alone can see which daemon holds a socket."""
        self.prompt = ""
        self._outputs = outputs
        self._holders: dict[str, list[tuple[Process, int]]] = defaultdict(list)
        for process in tree:
            for fd, descriptor in process.descriptors.items():
                self._holders[descriptor.link].append((process, fd))
        has_sockets = any(link.startswith("socket:") for link in self._holders)
        self._sockets = read_sockets([each.pid for each in tree]) if has_sockets else {}
        self._outsiders: dict[str, list[tuple[str, Descriptor]]] = defaultdict(list)
        self._search_outside({process.pid for process in tree} | own_pids)

    def _search_outside(self, known: set[int]) -> None:
        wanted = {link for link in self._holders if link.startswith(("pipe:", "/"))}
        wanted |= {self._sockets[link].peer for link in self._holders if link in self._sockets}
        wanted = {link for link in wanted if link and not link.startswith("/dev/")}
        deadline = time.monotonic() + _SEARCH_SECONDS
        for pid in (int(name) for name in list_folder("/proc") if name.isdigit()):
            if pid not in known and time.monotonic() < deadline:
                for descriptor in descriptors_with_modes(f"/proc/{pid}", wanted).values():
                    self._outsiders[descriptor.link].append((_outsider(pid), descriptor))

    def wait_on(self, process: Process, fd: int, writing: bool) -> Wait | None:
        """None for what a process uses only to wake itself, and for plain files."""
        if not (descriptor := process.descriptors.get(fd)):
            return None
        link = descriptor.link
        if writing and link in self._outputs:
            wait: Wait | None = Wait(Kind.OUTPUT, "waiting to write output that nobody is reading")
        elif link.startswith("socket:"):
            wait = self._on_socket(process, fd, link, writing)
        elif link.startswith(_TERMINALS):
            wait = self._on_terminal(link, writing)
        elif link.startswith("pipe:") or is_fifo(f"{folder_of(process)}/fd/{fd}"):
            wait = self._on_pipe(process, fd, link, writing)
        elif link == "anon_inode:[pidfd]":
            pids = re.findall(rb"^Pid:\s+(\d+)", _details(process, fd), re.MULTILINE)
            on = [child.main for child in process.children if b"%d" % child.pid in pids]
            wait = Wait(Kind.CHILD, "waiting for", "its child", on) if on else None
        elif link == "anon_inode:inotify" and b"inotify wd:" in _details(process, fd):
            wait = Wait(Kind.EVENTS, WATCHING_FILES)
        else:
            wait = None
        if wait:
            wait.channels, wait.to_send = frozenset([link]), writing
        return wait

    def _for_input(self, source: str) -> Wait:
        prompt = f', after the prompt "{self.prompt}"' if self.prompt else ""
        return Wait(Kind.INPUT, f"waiting for input from {source}{prompt}")

    def _on_terminal(self, link: str, writing: bool) -> Wait:
        terminal = f"the terminal {printable(link)}"
        if writing:
            return Wait(Kind.OUTPUT, f"waiting to write to {terminal}, which takes no output")
        return self._for_input(terminal)

    def _on_pipe(self, process: Process, fd: int, link: str, writing: bool) -> Wait:
        kind, what = (Kind.PIPE, "pipe") if link[0] != "/" else (Kind.FIFO, "FIFO")
        name = f" ({printable(link)})" if kind == Kind.FIFO else ""
        holders, outsiders = self._holding(link, lambda end: end.reads if writing else end.writes)
        others = [each for each in holders if each is not process]
        if writing:
            wait = Wait(kind, f"waiting to write to a full {what}{name}", "whose reader is")
        elif fd == 0 and not holders:
            return self._for_input("its standard input")
        else:
            wait = Wait(kind, f"waiting to read from a {what}{name}", "held open by")
        if holders and not others and not outsiders:
            wait.text += " whose other end only its own process holds"
            wait.kind = Kind.CONDITION
            return wait
        return _leading_to(wait, others, outsiders)

    def _on_socket(self, process: Process, fd: int, link: str, writing: bool) -> Wait:
        socket = self._sockets.get(link)
        verb = "waiting to send on" if writing else "waiting to receive on"
        if socket is None:
            return Wait(Kind.SOCKET, f"{verb} a socket")
        if socket.listening:
            return Wait(Kind.CONNECTION, f"listening on {socket.protocol} {socket.address}")
        if socket.connecting:
            return Wait(Kind.SOCKET, f"connecting to {socket.remote}, which does not answer")
        holders, outsiders = self._holding(socket.peer, lambda _: True)
        if fd == 0 and not writing and not holders:
            return self._for_input("its standard input")
        text = f"{verb} a {socket.protocol} socket"
        text += f" connected to {socket.remote}" if socket.remote else ""
        others = [each for each in holders if each is not process]
        if holders and not others:
            kind = Kind.SOCKET if socket.remote else Kind.CONDITION
            text += "" if socket.accepted else ", not yet accepted"
            return Wait(kind, f"{text}, {PEER_WITHIN}")
        link = "whose peer is" if socket.accepted else "not yet accepted by"
        return _leading_to(Wait(Kind.SOCKET, f"{text},", link), others, outsiders)

    def wait_for_lock(self, process: Process, fd: int) -> Wait:
        """/proc/locks names who took a lock, who may be long gone. fdinfo shows who has it."""
        link = process.descriptors[fd].link if fd in process.descriptors else ""
        locked = [each for each, its in self._holders[link] if b"\nlock:" in _details(each, its)]
        others = list(dict.fromkeys(each for each in locked if each is not process))
        wait = Wait(Kind.FILE_LOCK, f"waiting for a lock on {printable(link)},", "held by")
        if locked and not others and len(process.living_threads) == 1:
            return _leading_to(wait, [process], [])
        if locked:
            wait.needs_all = True
            return _leading_to(wait, others, [])
        outsiders = [_outsider(pid) for pid in _takers(process, fd) if procfs.stat_of(pid)]
        openers = self._holding(link, lambda _: True)[1]
        return _leading_to(wait, [], outsiders or (openers if len(openers) == 1 else []))

    def _holding(self, link: str, holds: Holds) -> tuple[list[Process], list[str]]:
        inside = (each for each, fd in self._holders[link] if holds(each.descriptors[fd]))
        outside = (label for label, descriptor in self._outsiders[link] if holds(descriptor))
        return list(dict.fromkeys(inside)), list(dict.fromkeys(outside))


def _leading_to(wait: Wait, holders: list[Process], outsiders: list[str]) -> Wait:
    wait.on = [holder.main for holder in holders]
    wait.open_ended = bool(outsiders)
    if outsiders and not holders:
        wait.text += f" {wait.link} {' and '.join(outsiders[:_MOST_NAMED])}, outside the job"
    wait.text = wait.text if holders else wait.text.removesuffix(",")
    return wait


def _outsider(pid: int) -> str:
    """Only the program's name: the command line may be another user's secret."""
    found = procfs.stat_of(pid)
    return f"process {pid} ({printable(found.name)})" if found else f"process {pid}"


def _details(process: Process, fd: int) -> bytes:
    return read_file(f"{folder_of(process)}/fdinfo/{fd}")


def _takers(process: Process, fd: int) -> list[int]:
    inode = re.findall(rb"^ino:\s+(\d+)", _details(process, fd), re.MULTILINE)
    return [pid for pid, its in procfs.locks_awaited_by({process.pid}) if inode in ([], [its])]


def is_fifo(path: str) -> bool:
    try:
        return stat.S_ISFIFO(os.stat(path).st_mode)
    except OSError:
        return False


def watched_by_epoll(process: Process, fd: int) -> list[tuple[int, int]]:
    """Descriptors, and the events that are awaited on each."""
    pairs = re.findall(rb"^tfd:\s+(\d+) events:\s+(\w+)", _details(process, fd), re.MULTILINE)
    return [(int(target), int(events, 16)) for target, events in pairs]
