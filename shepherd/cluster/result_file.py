"""The file that proves that a task was begun, and then holds its result."""

import os

from ...common.linux.files import write_all
from ...common.protocol.tasks import TaskResult
from ...common.records import encode


def claim(path: str) -> int:
    """One byte claims a block, so that the result fits even if the disk fills up meanwhile."""
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        os.pwrite(fd, b"\0", 0)
    except OSError:
        os.close(fd)
        os.unlink(path)
        raise
    return fd


def store(fd: int, result: TaskResult) -> bool:
    """Closes the file. Returns whether execd will find the result there."""
    try:
        try:
            _write_result(fd, result)
            return os.fstat(fd).st_nlink > 0
        finally:
            os.close(fd)
    except OSError:
        return False


def _write_result(fd: int, result: TaskResult) -> None:
    try:
        write_all(fd, encode(result))
    except OSError:  # without its long parts, it fits in the block that was claimed
        unnamed = len(result.leftovers) + result.more_leftovers
        short = encode(result.replace(autopsy="", leftovers=[], more_leftovers=unnamed))
        os.lseek(fd, 0, os.SEEK_SET)
        write_all(fd, short)
        os.ftruncate(fd, len(short))
