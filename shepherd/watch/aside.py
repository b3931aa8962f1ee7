"""Makes a call that a job can block, without holding up the shepherd and its time limits."""

import _thread
from collections.abc import Callable

_WAIT_SECONDS = 0.2


class Aside:
    """One call at a time, so a job can strand only one thread."""

    def __init__(self) -> None:
        self._running = _thread.allocate_lock()

    def call(self, function: Callable[[], int]) -> int | None:
        """None if it fails, takes too long, or an earlier call has not returned."""
        results: list[int] = []

        def run() -> None:
            try:
                results.append(function())
            except (OSError, ValueError):  # the latter if we have closed what it uses
                pass
            finally:
                self._running.release()

        if not self._running.acquire(blocking=False):
            return None
        try:
            _thread.start_new_thread(run, ())
        except RuntimeError:
            self._running.release()
        if self._running.acquire(timeout=_WAIT_SECONDS):
            self._running.release()
        return results[0] if results else None
