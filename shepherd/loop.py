"""A shepherd's wait loop. With no timer set, it sleeps until a descriptor is ready."""

import select
import time
from collections.abc import Callable

Callback = Callable[[], None]

_LONGEST_WAIT = 86400.0  # poll counts milliseconds in 32 bits


class EventLoop:
    def __init__(self) -> None:
        self._poll = select.poll()
        self._watchers: dict[int, Callback] = {}
        self._timers: dict[Callback, tuple[float, float]] = {}  # the latest time, and the earliest

    def watch(self, fd: int, callback: Callback, events: int = select.POLLIN) -> None:
        self._watchers[fd] = callback
        self._poll.register(fd, events)

    def unwatch(self, fd: int) -> None:
        if self._watchers.pop(fd, None):
            self._poll.unregister(fd)

    def after(self, delay: float, callback: Callback) -> None:
        """Replaces any timer for the same callback."""
        due = time.monotonic() + delay
        self._timers[callback] = due, due

    def within(self, delay: float, callback: Callback) -> None:
        """Or after half of it, if we are awake anyway: waking costs more than a sample does."""
        now = time.monotonic()
        self._timers[callback] = now + delay, now + delay / 2

    def cancel(self, *callbacks: Callback) -> None:
        for callback in callbacks:
            self._timers.pop(callback, None)

    def turn(self) -> None:
        wait = None
        if self._timers:
            due = min(self._timers.values())[0]
            wait = 1000 * min(max(0, due - time.monotonic()), _LONGEST_WAIT)
        # A callback may close another's descriptor or cancel its timer, so each is looked up late.
        for fd, _ in self._poll.poll(wait):
            if fd in self._watchers:
                self._watchers[fd]()
        self.run_timers(time.monotonic())

    def run_timers(self, now: float) -> None:
        for callback in list(self._timers):
            if callback in self._timers and self._timers[callback][1] <= now:
                del self._timers[callback]
                callback()
