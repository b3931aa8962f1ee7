"""execd's side of the launcher. Nothing here blocks."""

import _socket
import os
import select
import socket
import subprocess
from collections import deque
from collections.abc import Callable

from ...common import log
from ...common.bootstrap import python_command
from ...common.linux.fd_passing import send_descriptors
from ...common.linux.files import write_all
from ...common.linux.syscalls import memfd_create, pidfd_open
from ...common.protocol.execd_shepherd import Launch
from ...common.records import encode

_LAUNCHER = "nostray.shepherd.cluster.launcher"


class LauncherHandle:
    """A launch that is lost, with the launcher or otherwise, shows as its socket closing."""

    def __init__(self, backend: str, place: Callable[[int], None] | None = None) -> None:
        """`place` is given each new launcher's pid before it has a launch, to move it elsewhere."""
        self._place = place
        self._backend = backend
        self._epoll = select.epoll()
        self._queue: deque[tuple[_socket.socket, bytes]] = deque()
        self._process: subprocess.Popen[bytes] | None = None
        self._awaiting_room = False
        self._spawn()

    @property
    def pid(self) -> int:
        """0 while there is no launcher."""
        return self._process.pid if self._process else 0

    def fileno(self) -> int:
        return self._epoll.fileno()

    def launch(self, listener: _socket.socket, launch: Launch) -> None:
        self._queue.append((listener, encode(launch)))
        self._flush()

    def handle_ready(self) -> None:
        if self._process and (status := self._process.poll()) is not None:
            log.warning("the launcher has died", pid=self._process.pid, status=status)
            self._forget_process()
            if status < 0:  # one that fails by itself would again, so it waits for a launch
                self._try_to_spawn()
        self._flush()

    def close(self) -> None:
        """Shepherds live on."""
        self._drop_queue()
        if self._process:
            self._process.kill()
            self._process.wait()
            self._forget_process()
        self._epoll.close()

    def _spawn(self) -> None:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with ours, theirs:
            process = subprocess.Popen(
                [*python_command(_LAUNCHER), self._backend],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                cwd="/",
                env={"LC_ALL": "C.UTF-8", **_kept_variables()},
                start_new_session=True,
            )
            try:
                if self._place:
                    self._place(process.pid)
                self._pidfd = pidfd_open(process.pid)
            except OSError:
                process.kill()
                process.wait()
                raise
            self._socket = socket.socket(fileno=ours.detach())
        self._socket.setblocking(False)
        self._epoll.register(self._pidfd, select.EPOLLIN)
        self._process = process

    def _try_to_spawn(self) -> None:
        try:
            self._spawn()
        except OSError as error:
            log.error("cannot start the launcher", cause=error)
            self._drop_queue()

    def _forget_process(self) -> None:
        self._await_room(False)
        self._epoll.unregister(self._pidfd)
        os.close(self._pidfd)
        self._socket.close()
        self._process = None

    def _flush(self) -> None:
        if self._queue and not self._process:
            self._try_to_spawn()
        full = False
        while self._queue and not full:
            listener, data = self._queue[0]
            try:
                self._send(listener, data)
            except BlockingIOError:
                full = True
                continue
            except ConnectionError:  # it is dying; its successor takes the queue
                break
            except OSError as error:
                log.error("cannot pass a launch to the launcher", cause=error)
            self._queue.popleft()
            listener.close()
        self._await_room(full)

    def _send(self, listener: _socket.socket, data: bytes) -> None:
        record = memfd_create("launch")
        try:
            write_all(record, data)
            send_descriptors(self._socket, listener.fileno(), record)
        finally:
            os.close(record)

    def _await_room(self, wanted: bool) -> None:
        if wanted and not self._awaiting_room:
            self._epoll.register(self._socket, select.EPOLLOUT)
        elif self._awaiting_room and not wanted:
            self._epoll.unregister(self._socket)
        self._awaiting_room = wanted

    def _drop_queue(self) -> None:
        while self._queue:
            self._queue.popleft()[0].close()


def _kept_variables() -> dict[str, str]:
    """The interpreter may need one to start, and the autopsy finds py-spy by the other."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PATH") if name in os.environ}
