"""Takes an autopsy in a child, and gives up on it after a bounded time.

The child is a fresh interpreter, so a shepherd holds none of its code. After an upgrade that code
is all of the new release, and speaks to us only in records.
"""

import _socket
import _thread
import os
import select
import time
from collections.abc import Callable

from ...common.bootstrap import python_command
from ...common.channel import Channel
from ...common.linux import syscalls
from ...common.linux.files import write_all
from ...common.protocol.autopsy import AutopsyResult, Subject
from ...common.records import FormatError, encode
from ...common.text import printable
from ..loop import EventLoop
from ..tree import Tree
from . import access

AUTOPSY_SECONDS = 10.0

_MAIN = "nostray.shepherd.autopsy.main"
_KEPT_VARIABLES = ("LD_LIBRARY_PATH", "PATH")


class AutopsyRunner:
    """The child publishes fuller and fuller findings. The last to arrive in time stand."""

    def __init__(
        self,
        loop: EventLoop,
        tree: Tree,
        subject: Subject,
        on_done: Callable[[AutopsyResult], None],
    ) -> None:
        self._loop = loop
        self._tree = tree
        self._subject = subject
        self._on_done = on_done
        self._latest: AutopsyResult | None = None
        self._finished = self._heard_all = False
        ours: list[_socket.socket] = []
        theirs = [syscalls.memfd_create("subject")]
        try:
            write_all(theirs[0], encode(subject))
            os.lseek(theirs[0], 0, os.SEEK_SET)
            for kind in (_socket.SOCK_STREAM, _socket.SOCK_SEQPACKET):
                near, far = _socket.socketpair(_socket.AF_UNIX, kind)
                ours.append(near)
                theirs.append(far.detach())
            self._pid = tree.start_helper(
                "nostray-autopsy", lambda: _become_autopsy(theirs), theirs, self.finish
            )
        except OSError:
            for each in ours:
                each.close()
            raise
        finally:
            for fd in theirs:
                os.close(fd)
        ours[0].setblocking(False)
        self._findings = Channel(ours[0])
        self._access: _socket.socket | None = ours[1]
        loop.watch(self._findings.fileno(), self._hear)
        loop.watch(ours[1].fileno(), self._serve)
        loop.after(AUTOPSY_SECONDS, self.finish)

    def _hear(self) -> None:
        while True:
            before = self._findings.unread_bytes
            try:
                records = self._findings.receive()
            except FormatError:
                records = None
            if records is None:
                self._heard_all = True
                self._loop.unwatch(self._findings.fileno())
                self._loop.after(0, self.finish)
            elif records and isinstance(records[-1], AutopsyResult):
                self._latest = records[-1]
            if not records and self._findings.unread_bytes == before:
                return

    def _serve(self) -> None:
        """Most autopsies never ask, and then we stay a process of one thread."""
        line, self._access = self._access, None
        assert line
        self._loop.unwatch(line.fileno())
        owner = self._subject.owner
        try:
            if line.recv(1, _socket.MSG_PEEK):
                uid = owner.uid if owner else os.getuid()
                _thread.start_new_thread(access.serve, (line, self._subject.pids, uid))
                return
        except (OSError, RuntimeError):
            pass
        line.close()

    def conclude(self, deadline: float) -> None:
        """Lets the child work up what it has copied. Outside the loop: the job's result is next."""
        while not self._heard_all and (left := deadline - time.monotonic()) > 0:
            lines = select.poll()
            for line in filter(None, (self._findings.socket, self._access)):
                lines.register(line.fileno(), select.POLLIN)
            for fd, _ in lines.poll(left * 1000):
                (self._hear if fd == self._findings.fileno() else self._serve)()
        self.finish()

    def finish(self) -> None:
        """Settle for what there is."""
        if self._finished:
            return
        self._finished = True
        self._tree.kill_helper(self._pid)
        self._hear()
        self._loop.cancel(self.finish)
        for line in filter(None, (self._findings.socket, self._access)):
            self._loop.unwatch(line.fileno())
            line.close()
        self._on_done(self._latest or self._without_findings())

    def _without_findings(self) -> AutopsyResult:
        return AutopsyResult(
            text=f"Autopsy: {printable(self._subject.detail)}.\nNothing was read: the autopsy was "
            "cut short, as by the job's end, or nostray or its Python has been removed since the "
            "job started."
        )


def _become_autopsy(descriptors: list[int]) -> None:
    for fd in descriptors:
        os.set_inheritable(fd, True)
    syscalls.point_at_null(0, 1)  # a CI runner waits for every holder of its pipes
    os.chdir("/")
    command = [*python_command(_MAIN), str(AUTOPSY_SECONDS), *map(str, descriptors)]
    environment = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
    try:
        os.execve(command[0], command, environment)
    except OSError:
        pass
