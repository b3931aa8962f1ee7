"""A set of descriptors, each with what to call when it is ready."""

import select
from collections.abc import Callable

Callback = Callable[[], None]

_WRITABLE, _READABLE = select.EPOLLOUT, select.EPOLLIN


class Descriptors:
    """It has a descriptor of its own, so one set can be watched by another."""

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._callbacks: dict[int, tuple[Callback, Callback | None]] = {}

    def fileno(self) -> int:
        return self._epoll.fileno()

    def watch(self, fd: int, readable: Callback, writable: Callback | None = None) -> None:
        before = self._callbacks.get(fd)
        self._callbacks[fd] = readable, writable
        events = _READABLE | _WRITABLE if writable else _READABLE
        if before is None:
            self._epoll.register(fd, events)
        elif (before[1] is None) != (writable is None):
            self._epoll.modify(fd, events)

    def unwatch(self, fd: int) -> None:
        if self._callbacks.pop(fd, None):
            self._epoll.unregister(fd)

    def wait(self, seconds: float | None, most: int) -> list[tuple[int, int]]:
        """Any that are ready beyond `most` come first the next time."""
        return self._epoll.poll(seconds, most)

    def serve(self, ready: list[tuple[int, int]]) -> None:
        # An earlier callback may have closed a descriptor or reused its number, so callbacks are
        # looked up late, and must tolerate finding nothing to read.
        callbacks = self._callbacks
        for fd, events in ready:
            if events & _WRITABLE and fd in callbacks and (writable := callbacks[fd][1]):
                writable()
            if events != _WRITABLE and fd in callbacks:
                callbacks[fd][0]()
