"""Reads a job's memory, of which nothing can be trusted: every read is bounded, and none fails."""

import _socket
import os
import sys

from . import access

_LONGEST_READ = 1 << 20
_LONGEST_TEXT = 512


class Reader:
    """Takes a reading itself if it may, and otherwise asks the shepherd for it."""

    def __init__(self, shepherd: _socket.socket | None) -> None:
        self._shepherd = shepherd

    def open(self, kind: bytes, pid: int, thread: int) -> int | None:
        try:
            return access.open_reading(kind, pid, thread)
        except PermissionError:
            return self._ask(b"%s %d %d" % (kind, pid, thread))
        except (OSError, RuntimeError):
            return None

    def read(self, kind: bytes, pid: int, thread: int) -> bytes:
        fd = self.open(kind, pid, thread)
        if fd is None:
            return b""
        try:
            return os.pread(fd, os.fstat(fd).st_size, 0)
        finally:
            os.close(fd)

    def _ask(self, request: bytes) -> int | None:
        if self._shepherd is None:
            return None
        try:
            self._shepherd.send(request)
            rights = self._shepherd.recvmsg(1, _socket.CMSG_LEN(4))[1]
        except OSError:
            self._shepherd = None
            return None
        return int.from_bytes(rights[0][2][:4], sys.byteorder) if rights else None


class Memory:
    """What cannot be read is empty, or zero."""

    def __init__(self, fd: int | None = None) -> None:
        self._fd = fd

    @property
    def readable(self) -> bool:
        return self._fd is not None

    def read(self, address: int, size: int) -> bytes:
        if self._fd is None or not 0 < address < 1 << 62 or size <= 0:
            return b""
        try:
            return os.pread(self._fd, min(size, _LONGEST_READ), address)
        except OSError:
            return b""

    def number(self, address: int, size: int = 4) -> int:
        return int.from_bytes(self.read(address, size), sys.byteorder, signed=True)

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), sys.byteorder)

    def words(self, address: int, count: int) -> list[int]:
        data = self.read(address, count * 8)
        return memoryview(data[: len(data) & ~7]).cast("Q").tolist()

    def text(self, address: int) -> bytes:
        return self.read(address, _LONGEST_TEXT).partition(b"\0")[0]
