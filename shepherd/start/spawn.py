"""Starts a tree's first process inside its container, and learns why if that fails."""

import _socket
import errno
import os
import select
from collections.abc import Callable

from ...common.containment import Container
from ...common.linux import syscalls
from ...common.protocol.tasks import LaunchStep
from ...common.records import Record, decode, encode
from ...common.text import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn, Protocol

    class Prepared(Protocol):
        """A start that needs no fork; see fast_spawn.py."""

        @property
        def outputs(self) -> "list[OpenedOutput]": ...
        def start(self, container: Container, line: int, /) -> int | None: ...
        def memory_is_ours_again(self) -> None: ...


NOT_EXECUTABLE, NOT_FOUND = 126, 127

ALIVE = b"."

_GAVE_UP = b"!"
_BIRTH_TIMEOUT_MS = 1000  # longer only in a cgroup that is frozen
_REPORT_BYTES = 1 << 16
_LONGEST_DETAIL = 6000


class LaunchFailure(Record):
    step: str
    detail: str
    exit_code: int | None = None


# Made beforehand, since there may then be no memory to make it with.
_NO_MEMORY = encode(
    LaunchFailure(
        step=LaunchStep.LIMITS,
        detail="can't start within the limits on its memory; raise those that it asked for",
    )
)


class OpenedOutput(Record):
    """A file that the task writes to."""

    path: bytes
    size: int | None  # at the start; None if it is no regular file


class Findings(Record):
    """What the child looked up as the owner, which may serve for their next task."""

    account: dict[bytes, bytes]
    groups: list[int]
    folders: list[bytes]  # output paths that turned out to be folders


class Reporter:
    """The child's line to the shepherd. It closes on exec, so the job can say nothing on it."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.step = LaunchStep.HOST  # what an unforeseen error is put down to

    def tell(self, record: Record) -> None:
        if len(data := encode(record)) <= _REPORT_BYTES:
            self.say(data)

    def say(self, data: bytes) -> None:
        try:
            os.write(self.fd, data)
        except ConnectionError:  # the shepherd has died, so its task must not start
            os._exit(1)

    def fail(self, step: str, detail: str, exit_code: int | None = None) -> "NoReturn":
        detail = printable(detail[:_LONGEST_DETAIL])
        self.tell(LaunchFailure(step=step, detail=detail, exit_code=exit_code))
        os._exit(1)

    def wait_for_release(self) -> None:
        if not os.read(self.fd, 1):
            os._exit(1)


Program = Callable[[Reporter], None]


class FirstProcess:
    """Starts at once, or raises OSError. `program` runs in the child, contained, and must exec."""

    def __init__(self, container: Container, program: Program, quick: "Prepared | None") -> None:
        self.failure: LaunchFailure | None = None
        self.findings: Findings | None = None
        self.outputs: list[OpenedOutput] = []
        self._quick = quick
        self._was_alive = self._gave_up = False
        if quick and self._start(lambda line: quick.start(container, line)):
            self.outputs = quick.outputs
            return
        self._quick = None
        if container.birthplace and self._start(
            lambda line: self._fork(container, program, line, born_inside=True)
        ):
            if not self._died_at_birth():
                return
            os.waitpid(self.pid, 0)
            self.line.close()
        self._start(lambda line: self._fork(container, program, line, born_inside=False))

    def _start(self, start: Callable[[int], int | None]) -> bool:
        self.line, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        self.line.setblocking(False)
        self.pid = 0
        try:
            self.pid = start(theirs.fileno()) or 0
        finally:
            theirs.close()
            if not self.pid:
                self.line.close()
        return bool(self.pid)

    def _fork(
        self, container: Container, program: Program, line: int, *, born_inside: bool
    ) -> int | None:
        if born_inside and container.birthplace:
            try:
                pid = syscalls.fork_into_cgroup(container.birthplace)
            except OSError:  # before Linux 5.7, under seccomp, or for a cause that joining names
                return None
        else:
            pid = os.fork()
        if pid == 0:
            self.line.close()
            syscalls.exit_after(lambda: _begin(container, program, line, born_inside))
        return pid

    def _died_at_birth(self) -> bool:
        # Some kernels kill a child of clone3 if cgroup.kill was ever used on its parent's cgroup.
        poll = select.poll()
        poll.register(self.line, select.POLLIN)
        return bool(poll.poll(_BIRTH_TIMEOUT_MS)) and not self.line.recv(1)

    def needs_ordinary_start(self) -> bool:
        """Once it is reaped: whether it was a quick start that never got as far as the job."""
        self.read_reports()
        return self._quick is not None and (self._gave_up or not self._was_alive)

    def may_need_ordinary_start(self) -> bool:
        return self._quick is not None and (not self.read_reports() or self.needs_ordinary_start())

    def release(self) -> None:
        """Ends the child's `wait_for_release`."""
        try:
            self.line.send(ALIVE, _socket.MSG_NOSIGNAL)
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
                if self._quick:
                    self._quick.memory_is_ours_again()
                return True
            self._was_alive = True
            self._gave_up |= data == _GAVE_UP
            report = None if data in (ALIVE, _GAVE_UP) else decode(data)
            if isinstance(report, LaunchFailure):
                self.failure = report
            elif isinstance(report, OpenedOutput):
                self.outputs.append(report)
            elif isinstance(report, Findings):
                self.findings = report


def _begin(container: Container, program: Program, line: int, born_inside: bool) -> None:
    reporter = Reporter(line)
    reporter.say(ALIVE)
    try:
        container.join(born_inside=born_inside)
    except OSError as error:
        reporter.fail(
            LaunchStep.HOST,
            f"can't join the cgroup {error.filename}: {error.strerror}; "
            "it was removed, or this user may not move processes into it",
        )
    try:
        program(reporter)
    except MemoryError:
        reporter.say(_NO_MEMORY)
        os._exit(1)
    except Exception as error:  # or it would pass for the job's own exit status
        reporter.fail(reporter.step, f"can't prepare the task: {error}")


def candidates(name: bytes, environment: dict[bytes, bytes]) -> list[bytes]:
    if b"/" in name:
        return [name]
    folders = environment.get(b"PATH", b"/usr/local/bin:/usr/bin:/bin").split(b":")
    return [(folder or b".") + b"/" + name for folder in folders]


def execute(
    reporter: Reporter, name: bytes, argv: list[bytes], environment: dict[bytes, bytes]
) -> "NoReturn":
    """Find and run a program as a shell does. Python's own search imports a module."""
    problem, status = "command not found; check its spelling and PATH", NOT_FOUND
    for path in candidates(name, environment):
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
