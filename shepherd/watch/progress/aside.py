"""Makes a call that a job can block, without holding up the shepherd and its time limits.

It runs in a thread, not a child, since under Yama only an ancestor may read a process's memory.
"""

import _thread
from collections.abc import Callable


class Aside:
    """One call at a time, so a job can strand only one thread."""

    def __init__(self) -> None:
        self._running = _thread.allocate_lock()

    def call(self, function: Callable[[], object], patience: float) -> None:
        """Returns when it has, or after `patience`. Does nothing while an earlier call lasts."""

        def run() -> None:
            try:
                function()
            except OSError:
                pass
            finally:
                self._running.release()

        if not self._running.acquire(blocking=False):
            return
        try:
            _thread.start_new_thread(run, ())
        except RuntimeError:
            self._running.release()
        if self._running.acquire(timeout=min(patience, _thread.TIMEOUT_MAX)):
            self._running.release()
