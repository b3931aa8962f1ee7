"""A daemon's event loop: descriptors, ZeroMQ sockets, timers and signals, in one thread."""

import heapq
import itertools
import os
import resource
import signal
import time

import zmq

from .descriptors import Callback as Callback
from .descriptors import Descriptors

_MOST_DESCRIPTORS = 1 << 20
_DESCRIPTORS_PER_TURN = 32  # meanwhile our messages go out
_LONGEST_WAIT = 3600.0
_EVENTS, _POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)


def has_input(socket: zmq.Socket[bytes]) -> bool:
    return bool(socket.get(_EVENTS) & _POLLIN)  # type: ignore[operator]


class Loop(Descriptors):
    """Each turn handles what is ready, then calls `end_of_turn`, where a daemon group-commits."""

    def __init__(self) -> None:
        _allow_many_descriptors()
        super().__init__()
        self._sockets: dict[zmq.Socket[bytes], Callback] = {}
        self._stirred: dict[zmq.Socket[bytes], None] = {}  # those that may have input
        self._timers: list[tuple[float, int, Callback]] = []
        self._order = itertools.count()
        self._signals: dict[int, Callback] = {}
        self._running = True
        self.longest_turn = 0.0

    def watch_socket(self, socket: zmq.Socket[bytes], readable: Callback) -> None:
        """Call `stir` after any send on it from outside `readable`."""
        self._sockets[socket] = readable
        self.watch(socket.fileno(), lambda: self.stir(socket))
        self.stir(socket)

    def unwatch_socket(self, socket: zmq.Socket[bytes]) -> None:
        del self._sockets[socket]
        self._stirred.pop(socket, None)
        self.unwatch(socket.fileno())

    def stir(self, socket: zmq.Socket[bytes]) -> None:
        """A socket's descriptor signals only changes, and a send can use such a signal up."""
        self._stirred[socket] = None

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
            self._stirred = dict.fromkeys(filter(has_input, self._stirred))
            ready = self.wait(self._seconds_to_wait(), _DESCRIPTORS_PER_TURN)
            began = time.monotonic()
            self.serve(ready)
            if len(ready) == _DESCRIPTORS_PER_TURN:  # a kill must not queue behind the rest
                self._stirred = dict.fromkeys(self._sockets)
            for socket in list(self._stirred):
                if socket in self._sockets and has_input(socket):
                    self._sockets[socket]()
            while self._timers and self._timers[0][0] <= began:
                heapq.heappop(self._timers)[2]()
            end_of_turn()
            if (took := time.monotonic() - began) > self.longest_turn:
                self.longest_turn = took

    def _seconds_to_wait(self) -> float | None:
        if self._stirred:
            return 0
        if not self._timers:
            return None
        return min(_LONGEST_WAIT, max(0, self._timers[0][0] - time.monotonic()))

    def _handle_signals(self, wakeups: int) -> None:
        for number in set(os.read(wakeups, 512)):
            if number in self._signals:
                self._signals[number]()


def _allow_many_descriptors() -> None:
    """The usual soft limit of 1,024 is for select(); a daemon needs one for each job or host."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft = _MOST_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _MOST_DESCRIPTORS)
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
