"""A tree that wakes is idle only if it repeats itself: it shows nothing that it has not before."""

import os

from ....common.linux import sock_diag
from ....common.protocol.jobs import User
from .aside import Aside
from .folders import Folders
from .pages import Pages
from .rights import with_rights_of
from .snapshot import ProcessSnapshot

READINGS_PER_SPAN = 11
_MOST_PROCESSES = 64  # at one reading; the others' turn comes next
_MOST_FACTS = 1 << 16
_TEXT_BYTES = 1 << 17
_COMMAND_BYTES_READ, _COMMAND_BYTES_KEPT = 1 << 17, 1 << 12
_MOST_NAMES = 64  # each costs a pass over the memory
_READINGS_PER_SEARCH = 5  # for the names of sockets
_READINGS_TO_LEARN = 3  # what a process's memory holds, which pages of it change, and how
_SHORTEST_TEXT = 7  # a pointer can pass for six letters


class Repetition:
    def __init__(self, span: float, owner: User | None) -> None:
        self.listeners: set[int] = set()  # Unix sockets that a waking process knows by name
        self._span = span
        self._owner = owner
        self._due = 0.0
        self._seen: set[int] = set()
        self._texts = bytearray()
        self._is_new = False
        self._commands: dict[int, bytes] = {}
        self._woken: dict[int, None] = {}
        self._pages: dict[int, Pages] = {}
        self._folders = Folders()
        self._aside = Aside()

    def sample(self, views: dict[int, ProcessSnapshot], woken: set[int]) -> None:
        """Notes who has woken, and the commands that have been started."""
        known, self._commands = self._commands, {}
        for pid in views:
            command = known.get(pid) or _command_of(pid)
            self._commands[pid] = command[:_COMMAND_BYTES_KEPT]
            program = os.path.basename(command.partition(b"\0")[0])
            if known and pid not in known and program not in (b"", b"sleep"):
                self._note(command)
        self._woken = {pid: None for pid in (*self._woken, *woken) if pid in views}
        self._pages = {pid: pages for pid, pages in self._pages.items() if pid in views}

    def is_broken(self, views: dict[int, ProcessSnapshot], now: float, *, at_once: bool) -> bool:
        """Since the last call. Readings are dear, so they are spaced out, unless `at_once`."""
        woken = [views[pid] for pid in list(self._woken)[:_MOST_PROCESSES]]
        if woken and (at_once or now >= self._due):
            self._due = now + self._span / READINGS_PER_SPAN
            with_rights_of(self._owner, list(views), lambda: self._read(woken))
        is_new, self._is_new = self._is_new, False
        return is_new

    def _read(self, woken: list[ProcessSnapshot]) -> None:
        changes: dict[bytes, bool] = {}
        # A file system that does not answer us does not answer the tree either.
        self._aside.call(lambda: changes.update(self._folders.changes(woken)), self._span)
        self._is_new |= any(changes.values())
        changed = [] if self._is_new else list(changes)[:_MOST_NAMES]
        listeners = _listeners()
        self._pages |= {it.pid: self._meet(it.pid) for it in woken if it.pid not in self._pages}
        for view in woken:
            del self._woken[view.pid]
            is_due = self._pages[view.pid].readings % _READINGS_PER_SEARCH == 1
            found = self._read_memory(view, [*changed, *(listeners if is_due else ())])
            self._is_new |= not found.isdisjoint(changed)
            self.listeners.update(listeners[name] for name in found & listeners.keys())

    def _meet(self, pid: int) -> Pages:
        for word in self._commands[pid].replace(b"=", b"\0").split(b"\0")[1:]:
            self._folders.mention(pid, word)
        return Pages(pid)

    def _read_memory(self, view: ProcessSnapshot, sought: list[bytes]) -> set[bytes]:
        pages = self._pages[view.pid]
        if pages.readings < _READINGS_TO_LEARN:
            self._note((self._commands[view.pid], pages.readings))
            self._due = 0.0
        reading = pages.read(sought, len(self._pages), has_threads=len(view.threads) > 1)
        for text in reading.written:
            self._note_text(text)
        for text in reading.paths:
            self._folders.mention(view.pid, text)
        self._is_new |= reading.advances
        return reading.found

    def _note_text(self, text: bytes) -> None:
        has_letters = text.lower() != text.upper()  # a bare number may be a count of tries
        if text in self._folders.names:
            self._note(text)
        elif hash(text) in self._seen or len(text) < _SHORTEST_TEXT or not has_letters:
            return
        elif self._is_new or text not in self._texts:  # an allocator leaves pieces of what it frees
            self._note(text)
            self._texts += text + b"\0"
            del self._texts[:-_TEXT_BYTES]

    def _note(self, fact: object) -> None:
        if hash(fact) not in self._seen:
            if len(self._seen) >= _MOST_FACTS:
                self._seen.clear()
            self._seen.add(hash(fact))
            self._is_new = True


def _command_of(pid: int) -> bytes:
    try:
        with open(f"/proc/{pid}/cmdline", "rb", 0) as file:
            return file.read(_COMMAND_BYTES_READ)
    except OSError:
        return b""


def _listeners() -> dict[bytes, int]:
    """By name. A client may take another path, but a bare word like `socket` is in any program."""
    found = {}
    for inode, socket in sock_diag.unix_sockets().items():
        if socket.listening and socket.name and not socket.name.startswith(b"\0nostray"):
            name = os.path.basename(socket.name)
            found[(name if b"." in name else socket.name).strip(b"\0")] = inode
    return dict(list(found.items())[: 4 * _MOST_NAMES])
