"""Tears a run's boundary down without blocking the loop."""

import os
import subprocess
from collections import deque
from collections.abc import Callable
from functools import partial

from ....common import log
from ....common.bootstrap import python_command
from ....common.daemon.loop import Loop
from ....common.ids import RunId
from ....common.linux.syscalls import pidfd_open
from ...boundary.step import Boundary
from ..io_thread import IoThread

_TIMEOUT_SECONDS = 5.0
_REMOVERS_AT_ONCE = 4
_REMOVER = f"{__package__}.remove_tree"


class BoundaryRemover:
    """A folder that is not empty goes to a child process, since a job can make that very slow."""

    def __init__(self, loop: Loop, io_thread: IoThread, boundary: Boundary) -> None:
        self._loop = loop
        self._io_thread = io_thread
        self._boundary = boundary
        self._waiting: deque[tuple[str, Callable[[], None]]] = deque()
        self._running = 0

    def remove(self, run: RunId, done: Callable[[], None]) -> None:
        """The run waits for this, but not for long: the removal goes on behind the next job."""
        if not self._boundary.outlasts_container:
            done()
            return
        filled: list[str] = []
        untold = [done]

        def finish() -> None:
            if untold:
                untold.pop()()

        def emptied(folder: str) -> None:
            filled.remove(folder)
            if not filled:
                finish()

        def torn_down(error: OSError | None) -> None:
            if error:
                log.error("cannot tear down a job's boundary", job=run.label, problem=error)
            if not filled:
                finish()
            self._waiting.extend((folder, partial(emptied, folder)) for folder in filled)
            self._start_more()

        self._io_thread.add(lambda: filled.extend(self._boundary.tear_down(run)), torn_down)
        self._loop.call_later(_TIMEOUT_SECONDS, finish)

    def _start_more(self) -> None:
        while self._waiting and self._running < _REMOVERS_AT_ONCE:
            path, done = self._waiting.popleft()
            try:
                self._start(path, done)
            except OSError as error:
                log.error("cannot remove a scratch folder", path=path, problem=error)
                done()

    def _start(self, path: str, done: Callable[[], None]) -> None:
        child = subprocess.Popen(
            [*python_command(_REMOVER), path],
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # without execd's priority
        )
        pidfd = pidfd_open(child.pid)
        self._running += 1

        def finish() -> None:
            if child.poll() is None:
                return
            self._loop.unwatch(pidfd)
            os.close(pidfd)
            self._running -= 1
            done()
            self._start_more()

        self._loop.watch(pidfd, finish)
