"""Exclusive locks that last as long as a daemon does."""

import errno
import fcntl
import os
from pathlib import Path

from .. import log
from ..errors import UserError
from ..linux.syscalls import pidfd_open


def lock_for_life(path: Path, held_message: str) -> None:
    """Lock a folder that exists, or a file that is made if need be, until this process ends."""
    flags = os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT
    if path.exists() and not os.access(path, os.W_OK):  # as on a read-only disk
        flags = os.O_RDONLY
    fd = os.open(path, flags, 0o600)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        raise UserError(held_message) from None


def write_pid_file(path: Path) -> None:
    """The file stays locked while we live, so a reader can tell a stale pid from ours."""
    fresh = path.with_name(f".{path.name}.new")
    try:
        fd = os.open(fresh, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
        fcntl.flock(fd, fcntl.LOCK_EX)
        os.write(fd, f"{os.getpid()}\n".encode())
        fresh.rename(path)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
            raise
        log.warning("going on without a pid file", path=path, problem=error.strerror)


def open_daemon(pid_file: Path) -> int | None:
    """A pidfd of the daemon that wrote `pid_file`, or None if it has ended."""
    try:
        with pid_file.open() as file:
            pidfd = pidfd_open(int(file.read()))
            try:
                # Tested after the pidfd is open: if the writer still lives, the pid was its own.
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return pidfd
            os.close(pidfd)
    except (OSError, ValueError):
        pass
    return None
