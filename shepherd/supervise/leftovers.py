"""Asks the processes that outlive a tree's first one to end, and remembers their names."""

import time

from ...common.linux import procfs
from ...common.linux.files import read_link
from ...common.linux.syscalls import signal
from ...common.protocol.tasks import ProcessNote
from ..loop import EventLoop
from ..tree import MOST_NOTES, Tree

_SETTLE_SECONDS = 0.1
_SETTLE_STEP = 0.002


class Leftovers:
    def __init__(self, loop: EventLoop, tree: Tree, own_stdin: str) -> None:
        """`own_stdin` is the task's standard input, as a link in /proc would name it."""
        self.notes: list[ProcessNote] = []
        self.unnamed = 0
        self._loop = loop
        self._tree = tree
        self._own_stdin = own_stdin
        self._signalled: set[int] = set()
        self._spared: set[int] = set()

    def ask_to_end(self, grace: float) -> None:
        self._settled_by = time.monotonic() + min(_SETTLE_SECONDS, grace / 4)
        self._loop.after(_SETTLE_STEP, self._settle)
        self._loop.after(grace / 2, self._ask_spared)

    def cancel(self) -> None:
        self._loop.cancel(self._settle, self._ask_spared)

    def _settle(self) -> None:
        # A child that was forked a moment ago has yet to take its name, its stdin and its handlers.
        members = self._tree.members()
        stats = filter(None, map(procfs.stat_of, members))
        if time.monotonic() < self._settled_by and any(stat.state in "RD" for stat in stats):
            self._loop.after(_SETTLE_STEP, self._settle)
            return
        self._spared = set(filter(self._reads_inner_pipe, members))
        self._ask(self._spared)

    def _reads_inner_pipe(self, pid: int) -> bool:
        """As `tee` does after `cmd > >(tee log)`. Given time, it ends with its output whole."""
        stdin = read_link(f"/proc/{pid}/fd/0")
        return stdin.startswith("pipe:") and stdin != self._own_stdin

    def _ask_spared(self) -> None:
        if self._spared:
            self._ask(set(self._signalled))

    def _ask(self, but: set[int]) -> None:
        def choose(members: list[int]) -> list[int]:
            return [pid for pid in members if pid not in but]

        self.remember(choose(self._tree.members()))  # first, as a frozen process cannot be named
        self._tree.signal_together(signal.SIGTERM, choose)

    def remember(self, pids: list[int]) -> None:
        for pid in pids:
            if pid in self._signalled:
                continue
            self._signalled.add(pid)
            if len(self.notes) >= MOST_NOTES:
                self.unnamed += 1
            elif note := procfs.note(pid):
                self.notes.append(note)
