"""Hands a job's variables to a login.

pam_exec cannot set a variable, and pam_env reads only a file of a fixed name. So logins take
turns at that file. Its first variable names the login that it was written for, and the last step
checks that this is the one that arrived.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ...common.errors import UserError
from ...common.ids import RunId
from ...common.linux.files import read_file, write_all
from ...common.linux.procfs import start_time
from ...common.protocol.logins import LoginRun

_TICKET = b"NOSTRAY_LOGIN"
_USUAL_PATH = b"/usr/local/bin:/usr/bin:/bin"
_LONGEST_TURN_SECONDS = 20.0
_POLL_SECONDS = 0.01
_LONGEST_LINE = 1000
# pam_env gives these a meaning, and after a newline a job's name could set LD_PRELOAD for root.
_UNSAFE = frozenset([*range(32), *b"#\\\"'\x7f"])


def path_beside(socket: str) -> str:
    return os.path.join(os.path.dirname(socket), "login.env")


def leave(path: str, sshd: int, run: LoginRun, seconds: float) -> None:
    ticket = f"{sshd}:{start_time(sshd)}:{run.run}".encode()
    text = file_text({_TICKET: ticket, **run.variables}, os.environb.get(b"PATH", _USUAL_PATH))
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with _locked(path) as fd:
            if not _is_taken(path):
                os.ftruncate(fd, 0)
                write_all(fd, text)
                return
        time.sleep(_POLL_SECONDS)
    raise UserError("too many logins at once; try again")


def file_text(variables: dict[bytes, bytes], search_path: bytes) -> bytes:
    whole = variables | {b"PATH": variables[b"PATH"] + b":" + search_path}
    lines = [name + b"=" + value for name, value in whole.items()]
    safe = [line for line in lines if len(line) < _LONGEST_LINE and _UNSAFE.isdisjoint(line)]
    return b"\n".join([*safe, b""])


def collect(path: str, sshd: int) -> RunId | None:
    """Ends this login's turn. Returns the run whose variables it got, if it got its own."""
    own = f"{sshd}:{start_time(sshd)}:".encode()
    if _ticket_in(path).startswith(own):
        with _locked(path) as fd:
            if _ticket_in(path).startswith(own):
                os.ftruncate(fd, 0)
    arrived = os.environb.get(_TICKET, b"")
    return RunId(arrived.removeprefix(own).decode()) if arrived.startswith(own) else None


@contextmanager
def _locked(path: str) -> Iterator[int]:
    """No user can open the file, so none can hold its lock."""
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        if os.fstat(fd).st_uid != 0:
            raise UserError(f"{path} is not root's; tell an administrator")
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield fd
    finally:
        os.close(fd)


def _ticket_in(path: str) -> bytes:
    return read_file(path).partition(b"\n")[0].removeprefix(_TICKET + b"=")


def _is_taken(path: str) -> bool:
    pid, _, rest = _ticket_in(path).decode(errors="replace").partition(":")
    is_alive = pid.isdigit() and rest.startswith(f"{start_time(int(pid))}:")
    return is_alive and abs(time.time() - os.stat(path).st_mtime) < _LONGEST_TURN_SECONDS
