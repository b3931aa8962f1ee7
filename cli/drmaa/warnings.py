"""What qsub would warn of. libdrmaa prints each on its host's stderr, once in a session."""

import threading

from ...common.text import printable

_MOST = 100


class Warnings:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: set[str] = set()
        self._unsaid = ""

    def add(self, warnings: list[str]) -> None:
        with self._lock:
            for warning in warnings:
                if warning not in self._known and len(self._known) < _MOST:
                    self._known.add(warning)
                    self._unsaid += f"libdrmaa: warning: {printable(warning)}\n"

    def take(self) -> str:
        with self._lock:
            text, self._unsaid = self._unsaid, ""
        return text
