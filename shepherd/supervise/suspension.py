"""Suspends and resumes a tree, without ever waiting for it."""

import time
from collections.abc import Callable

from ..loop import EventLoop
from ..tree import Tree

_FIRST_RETRY = 0.001
_TIMEOUT = 5.0


class Suspension:
    def __init__(self, loop: EventLoop, tree: Tree, on_change: Callable[[bool], None]) -> None:
        self.wanted = False
        self._loop = loop
        self._tree = tree
        self._on_change = on_change

    def suspend(self, delay: float) -> None:
        self.wanted = True
        self._began = time.monotonic() + delay
        self._loop.after(delay, self._freeze)

    def resume(self) -> None:
        if self.wanted:
            self.wanted = False
            self._loop.cancel(self._freeze)
            self._tree.thaw()
            self._on_change(False)

    def _freeze(self) -> None:
        waited = time.monotonic() - self._began
        if self._tree.freeze():
            self._on_change(True)
        elif waited < _TIMEOUT:
            self._loop.after(max(_FIRST_RETRY, waited / 2), self._freeze)
        else:  # the v1 freezer can stay in FREEZING for ever; half a job frozen is the worst case
            self.resume()
