"""Starts a tree's first process inside its container, and learns why if that fails."""

import _socket
import errno
import os
import select
from collections.abc import Callable

from ..common.protocol.tasks import LaunchStep
from ..common.records import Record, decode, encode
from ..common.text import printable
from . import linux
from .containment import Container

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

NOT_EXECUTABLE, NOT_FOUND = 126, 127

_ALIVE = b"."
_BIRTH_PATIENCE_MS = 1000  # longer only in a cgroup that is frozen
_REPORT_BYTES = 1 << 16
_LONGEST_DETAIL = 6000


class LaunchFailure(Record):
    step: str
    detail: str
    exit_code: int | None = None


class OpenedOutput(Record):
    """A regular file that the task writes to, and how long it was at the start."""

    path: bytes
    size: int


class Reporter:
    """The child's line to the shepherd. It closes on exec, so the job can say nothing on it."""

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def tell(self, record: Record) -> None:
        os.write(self.fd, encode(record))

    def fail(self, step: str, detail: str, exit_code: int | None = None) -> "NoReturn":
        detail = printable(detail[:_LONGEST_DETAIL])
        self.tell(LaunchFailure(step=step, detail=detail, exit_code=exit_code))
        os._exit(1)

    def wait_for_release(self) -> None:
        if not os.read(self.fd, 1):
            os._exit(1)


Program = Callable[[Reporter], None]


class FirstProcess:
    """Forks at once, or raises OSError. `program` runs in the child, contained, and must exec."""

    def __init__(self, container: Container, program: Program) -> None:
        self.failure: LaunchFailure | None = None
        self.outputs: list[OpenedOutput] = []
        if not self._fork(container, program, inside=True):
            self._fork(container, program, inside=False)
        self.line.setblocking(False)

    def _fork(self, container: Container, program: Program, *, inside: bool) -> bool:
        self.line, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        try:
            pid = container.fork_inside() if inside else os.fork()
            if pid == 0:
                self.line.close()
                linux.exit_after(lambda: _begin(container, program, theirs.fileno(), inside))
        except OSError:
            self.line.close()
            raise
        finally:
            theirs.close()
        if pid is not None and inside and self._died_at_birth():
            os.waitpid(pid, 0)
            pid = None
        if pid is None:
            self.line.close()
            return False
        self.pid = pid
        return True

    def _died_at_birth(self) -> bool:
        # Some kernels kill a child of clone3 if cgroup.kill was ever used on its parent's cgroup.
        poll = select.poll()
        poll.register(self.line, select.POLLIN)
        return bool(poll.poll(_BIRTH_PATIENCE_MS)) and not self.line.recv(1)

    def release(self) -> None:
        """Ends the child's `wait_for_release`."""
        try:
            self.line.send(_ALIVE, _socket.MSG_NOSIGNAL)
        except ConnectionError:
            pass

    def read_reports(self) -> bool:
        """Returns whether the child has called exec, or died."""
        while True:
            try:
                data = self.line.recv(_REPORT_BYTES)
            except BlockingIOError:
                return False
            except ConnectionResetError:  # it left our release unread; its reports still follow
                continue
            if not data:
                return True
            report = None if data == _ALIVE else decode(data)
            if isinstance(report, LaunchFailure):
                self.failure = report
            elif isinstance(report, OpenedOutput):
                self.outputs.append(report)


def _begin(container: Container, program: Program, line: int, forked_inside: bool) -> None:
    reporter = Reporter(line)
    os.write(line, _ALIVE)
    try:
        container.join(forked_inside=forked_inside)
    except OSError as error:
        reporter.fail(
            LaunchStep.HOST,
            f"can't join the cgroup {error.filename}: {error.strerror}; "
            "it was removed, or this user may not move processes into it",
        )
    try:
        program(reporter)
    except Exception as error:  # or it would pass for the job's own exit status
        reporter.fail(LaunchStep.HOST, f"can't prepare the task: {error}")


def execute(
    reporter: Reporter, name: bytes, argv: list[bytes], environment: dict[bytes, bytes]
) -> "NoReturn":
    """Find and run a program as a shell does. Python's own search imports a module."""
    folders = environment.get(b"PATH", b"/usr/local/bin:/usr/bin:/bin").split(b":")
    paths = [name] if b"/" in name else [(folder or b".") + b"/" + name for folder in folders]
    problem, status = "command not found; check its spelling and PATH", NOT_FOUND
    for path in paths:
        if not os.access(path, os.F_OK) and b"/" not in name:
            continue
        try:
            _execute_file(path, argv, environment)
        except OSError as error:
            problem, status = _explain(path, error)
        except ValueError as error:
            problem, status = f"{error}; correct its arguments or environment", NOT_EXECUTABLE
    reporter.fail(LaunchStep.PROGRAM, f"can't run {os.fsdecode(name)}: {problem}", status)


def _execute_file(path: bytes, argv: list[bytes], environment: dict[bytes, bytes]) -> None:
    try:
        os.execve(path, argv, environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC or b"\0" in _first_bytes(path):
            raise
    os.execve(b"/bin/sh", [b"sh", path, *argv[1:]], environment)  # a script with no "#!" line


def _first_bytes(path: bytes) -> bytes:
    with open(path, "rb") as file:
        return file.read(128)


def _explain(path: bytes, error: OSError) -> tuple[str, int]:
    if error.errno == errno.ENOENT:
        if os.access(path, os.F_OK):
            return "its interpreter is missing; check its #! line and line endings", NOT_FOUND
        return f"{error.strerror}; check the path", NOT_FOUND
    remedies = {
        errno.EACCES: "; check that it is a file that this user may execute",
        errno.E2BIG: "; shorten its arguments or environment",
    }
    return f"{error.strerror}{remedies.get(error.errno or 0, '')}", NOT_EXECUTABLE
