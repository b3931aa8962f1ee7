"""Reads command lines without hanging on any.

The kernel reads one from the process's own memory, under a lock that a process stuck on a dead
file server may hold for ever. So each read is made by a thread that can be left behind.
"""

import threading
from collections import deque

from ...common.text import printable

_LONGEST_BYTES = 1000
_TIMEOUT_SECONDS = 0.25
_MOST_ABANDONED = 4


def command_line(pid: int) -> str:
    """Printable, and empty if there is none to read. This is the call that can hang."""
    try:
        with open(f"/proc/{pid}/cmdline", "rb", buffering=0) as file:
            words = file.read(_LONGEST_BYTES)
    except OSError:
        return ""
    return printable(words.rstrip(b"\0").replace(b"\0", b" "))


def command_lines(pids: list[int]) -> dict[int, str]:
    """Those that could be read in time."""
    waiting = deque(pids)
    found: dict[int, str] = {}

    def read() -> None:
        while True:
            try:
                pid = waiting.popleft()
            except IndexError:
                return
            found[pid] = command_line(pid)

    for _ in range(_MOST_ABANDONED):
        if not waiting:
            break
        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        before = None
        while reader.is_alive() and before != len(waiting):
            before = len(waiting)
            reader.join(_TIMEOUT_SECONDS)
    return dict(found)
