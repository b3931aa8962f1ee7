"""A daemon's event loop: descriptors, ZeroMQ sockets, timers and signals, in one thread."""

import heapq
import itertools
import math
import os
import resource
import select
import signal
import time
from collections.abc import Callable

import zmq

Callback = Callable[[], None]

_MOST_DESCRIPTORS = 1 << 20
_DESCRIPTORS_PER_TURN = 32  # epoll gives the others next; meanwhile our messages go out


class Loop:
    """Each turn handles what is ready, then calls `end_of_turn`, where a daemon group-commits."""

    def __init__(self) -> None:
        _allow_many_descriptors()
        # zmq_poll is linear in what it watches, so it sees all plain descriptors as one.
        self._epoll = select.epoll()
        self._poller = zmq.Poller()
        self._poller.register(self._epoll.fileno(), zmq.POLLIN)
        self._descriptors: dict[int, tuple[Callback, Callback | None]] = {}
        self._sockets: dict[zmq.Socket[bytes], Callback] = {}
        self._timers: list[tuple[float, int, Callback]] = []
        self._order = itertools.count()
        self._signals: dict[int, Callback] = {}
        self._running = True
        self.longest_turn = 0.0

    def watch(self, fd: int, readable: Callback, writable: Callback | None = None) -> None:
        before = self._descriptors.get(fd)
        self._descriptors[fd] = readable, writable
        events = select.EPOLLIN | (select.EPOLLOUT if writable else 0)
        if before is None:
            self._epoll.register(fd, events)
        elif (before[1] is None) != (writable is None):
            self._epoll.modify(fd, events)

    def unwatch(self, fd: int) -> None:
        if self._descriptors.pop(fd, None):
            self._epoll.unregister(fd)

    def watch_socket(self, socket: zmq.Socket[bytes], readable: Callback) -> None:
        self._sockets[socket] = readable
        self._poller.register(socket, zmq.POLLIN)

    def unwatch_socket(self, socket: zmq.Socket[bytes]) -> None:
        del self._sockets[socket]
        self._poller.unregister(socket)

    def call_later(self, delay: float, callback: Callback) -> None:
        heapq.heappush(self._timers, (time.monotonic() + delay, next(self._order), callback))

    def turn_again(self) -> None:
        """Have the next turn begin at once, with or without an event."""
        self.call_later(0, lambda: None)

    def call_every(self, interval: float, callback: Callback) -> None:
        def repeat() -> None:
            self.call_later(interval, repeat)
            callback()

        self.call_later(interval, repeat)

    def on_signal(self, number: int, callback: Callback) -> None:
        if not self._signals:
            wakeups, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
            signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
            self.watch(wakeups, lambda: self._handle_signals(wakeups))
        self._signals[number] = callback
        signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])

    def stop(self) -> None:
        self._running = False

    def run(self, end_of_turn: Callback) -> None:
        end_of_turn()
        while self._running:
            ready = self._poller.poll(self._milliseconds_to_wait())
            began = time.monotonic()
            for source, _ in ready:
                if isinstance(source, int):
                    self._handle_descriptors()
                elif source in self._sockets:
                    self._sockets[source]()
            while self._timers and self._timers[0][0] <= began:
                heapq.heappop(self._timers)[2]()
            end_of_turn()
            self.longest_turn = max(self.longest_turn, time.monotonic() - began)

    def _milliseconds_to_wait(self) -> int | None:
        if not self._timers:
            return None
        return min(3_600_000, max(0, math.ceil((self._timers[0][0] - time.monotonic()) * 1000)))

    def _handle_descriptors(self) -> None:
        # An earlier callback may have closed a descriptor or reused its number, so callbacks are
        # looked up late, and must tolerate finding nothing to read.
        for fd, events in self._epoll.poll(0, _DESCRIPTORS_PER_TURN):
            if events & select.EPOLLOUT:
                _, writable = self._descriptors.get(fd, (None, None))
                if writable:
                    writable()
            if events & ~select.EPOLLOUT and fd in self._descriptors:
                self._descriptors[fd][0]()

    def _handle_signals(self, wakeups: int) -> None:
        for number in set(os.read(wakeups, 512)):
            if number in self._signals:
                self._signals[number]()


def _allow_many_descriptors() -> None:
    """The usual soft limit of 1,024 is for select(); a daemon needs one for each job or host."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft = _MOST_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _MOST_DESCRIPTORS)
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
