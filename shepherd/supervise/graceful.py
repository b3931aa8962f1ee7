"""Gives a tree the signal that begins its grace.

Processes that only keep its log are spared while any other lives, or a trap that prints a line
would die of SIGPIPE.
"""

import os
import time

from ...common.linux import procfs
from ...common.linux.files import read_link
from ..loop import EventLoop
from ..tree import Tree

_POLL = 0.1


class GracefulSignal:
    def __init__(self, loop: EventLoop, tree: Tree, own_stdin: str) -> None:
        self.group_told: int | None = None  # a second signal would cut its traps short
        self._loop = loop
        self._tree = tree
        self._own_stdin = own_stdin
        self._spared: set[int] = set()

    def send(self, number: int, first: int, deadline: float) -> None:
        self._number, self._deadline = number, deadline

        def choose(members: list[int]) -> list[int]:
            self._spared = _log_readers(members, first, self._own_stdin)
            return [pid for pid in members if pid not in self._spared and not self._was_told(pid)]

        self._tree.signal_together(number, choose)
        if self._spared:
            self._loop.after(_POLL, self._await_writers)

    def cancel(self) -> None:
        self._loop.cancel(self._await_writers, self._send_to_spared)

    def _was_told(self, pid: int) -> bool:
        try:
            return self.group_told is not None and os.getpgid(pid) == self.group_told
        except OSError:
            return False

    def _await_writers(self) -> None:
        if self._spared.issuperset(self._tree.members()):
            self._loop.after((self._deadline - time.monotonic()) / 2, self._send_to_spared)
        else:
            self._loop.after(_POLL, self._await_writers)

    def _send_to_spared(self) -> None:
        self._tree.signal_together(self._number)


def _log_readers(members: list[int], first: int, own_stdin: str) -> set[int]:
    """The reader of `exec > >(filter)` is a descendant of the writer.

    In a pipeline it is a sibling, and may be `sort` about to publish half a result, so only `tee`
    counts there.
    """
    stats = {stat.pid: stat for stat in map(procfs.stat_of, members) if stat}
    children: dict[int, list[int]] = {}
    for pid, stat in stats.items():
        children.setdefault(stat.parent if stat.parent in stats else 0, []).append(pid)
    readers: set[int] = set()
    # Each process, with the pipes that its ancestors write their output to.
    unvisited = [(pid, frozenset[str]()) for pid in children.get(0, ())]
    while unvisited:
        pid, outputs = unvisited.pop()
        stdin, *own_outputs = (read_link(f"/proc/{pid}/fd/{number}") for number in range(3))
        is_tee = stats[pid].name == b"tee" and stdin != own_stdin and pid != first
        if is_tee or stdin in outputs or stats[pid].parent in readers:
            readers.add(pid)
        outputs = outputs.union(link for link in own_outputs if link.startswith("pipe:"))
        unvisited += [(child, outputs) for child in children.get(pid, ())]
    return readers
