"""A shepherd whose tree is proven empty offers itself for the next launch, to save a fork.

It connects to the launcher only then, so a shepherd at work holds nothing of the launcher's, and
the launcher keeps no list: its listener's backlog is the queue of idle shepherds.
"""

import _socket
import os
import select
import time

from ...common.channel import peer_credentials
from ...common.ids import random_name
from ...common.linux import syscalls
from ...common.linux.fd_passing import receive_descriptors, send_descriptors
from ...common.linux.syscalls import signal
from .execd_link import accept_own_user
from .pacing import Pacing

_MOST_IDLE = 128
_WAIT_MS = 1000
_PACING_STEP = 0.005


class ShepherdPool:
    def __init__(self) -> None:
        self._launcher = os.getpid()
        self._pacing = Pacing()
        self._address = f"\0nostray-spares-{random_name()}"
        self._listener = _open_socket()
        self._listener.bind(self._address)
        self._listener.listen(_MOST_IDLE)

    def hand_over(self, descriptors: list[int]) -> bool:
        """In the launcher. Returns whether an idle shepherd has taken the launch."""
        while not self._hand_over_now(descriptors):
            if not self._pacing.should_wait(began := time.monotonic()):
                return False
            select.select([self._listener], [], [], _PACING_STEP)
            self._pacing.waited(time.monotonic() - began)
        return True

    def forked(self, pid: int) -> None:
        self._pacing.launched(pid, time.monotonic())

    def _hand_over_now(self, descriptors: list[int]) -> bool:
        while idle_shepherd := accept_own_user(self._listener):
            try:
                pid = peer_credentials(idle_shepherd)[0]
                _send_and_continue(idle_shepherd, pid, descriptors)
            except OSError:  # it has tired of waiting
                continue
            finally:
                idle_shepherd.close()
            self._pacing.reused(pid, time.monotonic())
            return True
        return False

    def await_launch(self) -> list[int] | None:
        """In a shepherd. Returns the descriptors of its next launch, if one comes soon."""
        syscalls.set_title("nostray-spare")
        # A SIGTERM that was meant for the last task must end us, and not the next task.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        connection = _open_socket()
        try:
            connection.connect(self._address)
            if peer_credentials(connection)[:2] != (self._launcher, os.geteuid()):
                return None
            poll = select.poll()
            poll.register(connection, select.POLLIN)
            poll.poll(_WAIT_MS)
            connection.shutdown(_socket.SHUT_RD)  # now a launch is either here or refused
            return receive_descriptors(connection, 2)
        except OSError:
            return None
        finally:
            connection.close()
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _send_and_continue(idle_shepherd: _socket.socket, pid: int, descriptors: list[int]) -> None:
    """An idle shepherd that someone has stopped keeps its place in the queue."""
    pidfd = syscalls.pidfd_open(pid)
    try:
        send_descriptors(
            idle_shepherd, *descriptors
        )  # which proves that the pid was still the shepherd's
        try:
            syscalls.pidfd_send_signal(pidfd, signal.SIGCONT)
        except OSError:  # the launch has left, and must not be sent again
            pass
    finally:
        os.close(pidfd)


def _open_socket() -> _socket.socket:
    return _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET | _socket.SOCK_NONBLOCK)
