"""Shepherds' control sockets: abstract Unix sockets that can be found with no record.

A name is `nostray/HOST/RUN/TASK/NONCE`. Any user can bind any abstract name, so the nonce keeps
ours from being taken first, and a socket counts only if our own user made it.
"""

import _socket
import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...common.channel import peer_credentials
from ...common.ids import Name, RunId

_LISTENING = "00010000"  # __SO_ACCEPTCON, in the Flags column of /proc/net/unix
_BACKLOG = 4096


@dataclass(frozen=True, slots=True)
class ControlSocket:
    run: RunId
    task: Name
    name: str
    inode: int

    def connect(self) -> _socket.socket | None:
        """None if no shepherd of ours holds it. BlockingIOError if its backlog is full."""
        connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK)
        try:
            connection.connect(f"\0{self.name}")
            if peer_credentials(connection)[1] == os.geteuid():
                return connection
        except (ConnectionError, FileNotFoundError):
            pass
        except OSError:
            connection.close()
            raise
        connection.close()
        return None


class ControlSockets:
    def __init__(self, host_name: str) -> None:
        # A digest, since a socket's name holds only 107 bytes.
        self._prefix = f"nostray/{hashlib.sha256(host_name.encode()).hexdigest()[:16]}/"

    def bind(self, run: RunId, task: Name) -> tuple[ControlSocket, _socket.socket]:
        name = f"{self._prefix}{run}/{task}/{os.urandom(4).hex()}"
        listener = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        try:
            listener.bind(f"\0{name}")
            listener.listen(_BACKLOG)
        except OSError:
            listener.close()
            raise
        return ControlSocket(run, task, name, os.fstat(listener.fileno()).st_ino), listener

    def find(self) -> list[ControlSocket]:
        """The kernel lists sockets in pages, and may skip one while others close: read it twice."""
        return sorted(self._read_table() | self._read_table(), key=lambda found: found.name)

    def _read_table(self) -> set[ControlSocket]:
        found = set()
        for line in Path("/proc/net/unix").read_text(errors="replace").split("\n"):
            match line.split():
                case [_, _, _, flags, _, _, inode, path] if flags == _LISTENING and path.startswith(
                    f"@{self._prefix}"
                ):
                    with suppress(ValueError):
                        _, _, run, task, _ = path.split("/")
                        found.add(ControlSocket(RunId(run), Name(task), path[1:], int(inode)))
        return found
