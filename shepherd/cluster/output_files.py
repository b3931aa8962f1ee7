"""A batch task's output files: those that pass through a pipe, and our lines in its error file.

Nothing in a shared file says who wrote it. So under a rule for hangs, output for a file that other
tasks may write to passes through the watch, which appends it.
"""

import _socket
import os
import resource
import stat
from collections.abc import Callable

from ...common.linux import syscalls
from ...common.linux.fd_passing import receive_descriptors
from ...common.linux.files import write_all
from ...common.protocol.execd_shepherd import Launch
from ...common.protocol.qrsh import STDERR, STDIN, STDOUT
from ...common.protocol.tasks import Reason, TaskResult
from ...common.text import printable
from ..loop import EventLoop
from ..start.child_setup import StartPlan, bounded_rlimit, switch_user
from ..start.stdio import Stdio
from ..supervise.supervisor import Supervisor

_TIMEOUT = 5.0
_OWN_ENDINGS = (Reason.EXIT, Reason.SIGNAL)
_NEEDS_NO_LINE = (*_OWN_ENDINGS, Reason.DELETED, Reason.LAUNCH_FAILED)
_LOST = "it exited with 0, but some of its output could not be written; check the disk and quota"


class BatchOutput:
    def __init__(self, loop: EventLoop, launch: Launch) -> None:
        self._loop = loop
        self._launch = launch
        self._destinations: list[int] = []  # /dev/null until the task has opened its files
        self._timing = self._given_up = False
        self._writer: int | None = None  # the helper that adds the last line; 0 once it has
        self._warner = 0  # the helper that is adding a warning

    def divert(self, stdio: Stdio) -> None:
        """The task opens the files as ever, and sends them along what it then replaces as stdin."""
        launch = self._launch
        for number, output in ((STDOUT, launch.stdout), (STDERR, launch.stderr)):
            if not output or not (output.shared or output.path == b"/dev/null"):
                continue
            source = stdio.divert(number, STDOUT)  # ours is /dev/null
            self._destinations += [stdio.routes[source]] if output.shared else []
        if self._destinations:
            ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
            stdio.streams[STDIN] = theirs.detach()
            stdio.handover = ours.detach(), self._take_files

    def _take_files(self, fd: int) -> None:
        """In the watch's helper."""
        connection = _socket.socket(fileno=fd)
        for destination in self._destinations:
            for file in receive_descriptors(connection, 1) or ():
                os.dup2(file, destination)
                os.close(file)
        connection.close()
        self._become_owner()

    def _become_owner(self) -> None:
        shepherd = os.getppid()
        switch_user(self._launch.owner)
        syscalls.die_with(shepherd)
        if size := self._launch.limits.rlimits.get("FSIZE"):
            resource.setrlimit(resource.RLIMIT_FSIZE, bounded_rlimit(resource.RLIMIT_FSIZE, *size))

    def close(self, supervisor: Supervisor, *, stopped: bool) -> TaskResult | None:
        """Call on each turn once the tree is empty. Gives the result when the files are whole.

        A task that ended by itself waits for a slow file, as it would have in its own writes.
        """
        result, watch = supervisor.state.result, supervisor.output
        assert result
        if not self._timing and (stopped or result.reason not in _OWN_ENDINGS):
            self._timing = True
            self._loop.after(_TIMEOUT, self._give_up)
        copier = watch if self._destinations else None
        if not self._given_up:
            if copier and copier.running:
                return None
            if self._writer is None:
                self._writer = self._start_last_line(supervisor, result)
            if self._writer:
                return None
        self._loop.cancel(self._give_up)
        lost = copier and (copier.lost or copier.failed or copier.running)
        if lost and result.reason == Reason.EXIT and result.exit_code == 0:
            return result.replace(exit_code=1, detail=_LOST)
        return result

    def _give_up(self) -> None:
        self._given_up = True

    def warn(self, supervisor: Supervisor, text: str) -> None:
        """Not under a rule that reads the output, which would take our line for the job's."""
        if self._launch.watch.needs_output or self._warner or not supervisor.first:
            return

        def written() -> None:
            self._warner = 0

        supervisor.first.read_reports()
        self._warner = self._start_line(supervisor, f"is warned: {text}", written)

    def _start_last_line(self, supervisor: Supervisor, result: TaskResult) -> int:
        if result.reason in _NEEDS_NO_LINE:
            return 0
        text = f"ended as {result.reason}: {result.detail}"
        if result.autopsy:
            text += f"; `nostray inspect {self._launch.run.job}` has the autopsy"

        def written() -> None:
            self._writer = 0

        return self._start_line(supervisor, text, written)

    def _start_line(self, supervisor: Supervisor, text: str, written: Callable[[], None]) -> int:
        """Returns the helper that writes it, or 0."""
        launch, first = self._launch, supervisor.first
        if launch.task != "master" or launch.relay or not first:
            return 0
        if found := first.findings:
            path = StartPlan(launch, found.account, found.folders.__contains__).streams[STDERR]
        elif first.outputs:
            path = first.outputs[-1].path
        else:
            return 0
        task = f".{launch.run.array_index}" if launch.run.array_index else ""
        line = f"nostray: job {launch.run.job}{task} {text}"

        def write() -> None:
            self._become_owner()
            try:
                _append_line(path, printable(line).encode())
            except OSError:  # `nostray inspect` has it too
                pass

        try:
            return supervisor.tree.start_helper("nostray-output", write, [], written)
        except OSError:
            return 0


def _append_line(path: bytes, line: bytes) -> None:
    """On a line of its own, and only to a regular file that is still there."""
    if stat.S_ISREG(os.stat(path).st_mode):
        fd = os.open(path, os.O_RDWR | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY)
        last = os.pread(fd, 1, max(0, os.fstat(fd).st_size - 1))
        write_all(fd, (b"" if last in (b"", b"\n") else b"\n") + line + b"\n")
