"""The local socket: accepts users' commands, and learns from the kernel who each one is."""

import os
import socket
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from ...common import log
from ...common.channel import Channel, bind_to_path, connect_to_path, peer_credentials
from ...common.daemon.loop import Loop
from ...common.errors import UserError
from ...common.linux.procfs import start_time
from ...common.protocol.jobs import User
from ...common.protocol.user_master import Failure, Problem
from ...common.records import MAX_REQUEST_BYTES
from ..host.users import UserNames
from .connection import Connection

_BACKLOG = 4096
_ACCEPTS_PER_TURN = 64
_BYTES_PER_USER = 8 * MAX_REQUEST_BYTES
_LARGE_BYTES = 1 << 16
_FRAMING_BYTES = 4


class Caller:
    """One connection. Whoever holds something on its behalf adds a callback to `on_close`."""

    user: User
    connection: Connection

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.started = start_time(pid)
        self.on_close: list[Callable[[], None]] = []
        self.request_id: int | None = None  # of its request at the master
        self.request_bytes = self.unread_bytes = 0
        self.delete_on_disconnect: str | None = None  # the token of the one job that ends with it

    def refuse(self, problem: str, text: str) -> None:
        self.connection.send(Failure(problem=problem, text=text))


class Callers:
    def __init__(
        self, loop: Loop, path: str, per_user: int, serve: Callable[[Caller, bytes], None]
    ) -> None:
        self._loop = loop
        self._serve = serve
        self.per_user = per_user
        self._by_uid: dict[int, set[Caller]] = defaultdict(set)
        self._user_names = UserNames(loop)
        self._listener = _listen(path)
        self._resume()

    def __len__(self) -> int:
        return sum(map(len, self._by_uid.values()))

    def _resume(self) -> None:
        self._loop.watch(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        for _ in range(_ACCEPTS_PER_TURN):
            try:
                accepted, _ = self._listener.accept()
            except BlockingIOError:
                return
            except OSError as error:  # out of descriptors; the socket would stay readable
                log.error("cannot accept a command", problem=error)
                self._loop.unwatch(self._listener.fileno())
                self._loop.call_later(1.0, self._resume)
                return
            accepted.setblocking(False)
            self._greet(accepted)

    def _greet(self, accepted: socket.socket) -> None:
        pid, uid, gid = peer_credentials(accepted)
        if refusal := self._refusal(uid):
            Channel(accepted).send(refusal)
            accepted.close()
            return
        caller = Caller(pid)
        self._by_uid[uid].add(caller)

        def named(user: User) -> None:
            caller.user = user
            caller.connection = Connection(
                self._loop,
                accepted,
                lambda frames: self._receive(caller, frames),
                lambda: self._forget(caller),
            )

        self._user_names.name(uid, gid, named)

    def _refusal(self, uid: int) -> Failure | None:
        if os.geteuid() not in (0, uid):
            return Failure(
                problem=Problem.DENIED,
                text="this execd is not root, so it serves only the user who started it; "
                "start your own cluster with `nostray up`",
            )
        if len(self._by_uid[uid]) >= self.per_user:
            return Failure(
                problem=Problem.OVER_LIMIT,
                text=f"you already have {self.per_user} connections to this host's execd; "
                "wait for some of your commands to end",
            )
        return None

    def _receive(self, caller: Caller, frames: list[bytes]) -> None:
        caller.unread_bytes = caller.connection.channel.unread_bytes
        arriving = [caller.unread_bytes, *map(len, frames)]
        if max(arriving) > _LARGE_BYTES and (excess := self._excess(caller, arriving)):
            caller.refuse(Problem.OVER_LIMIT, excess)
            caller.connection.close()
        for frame in frames:
            if caller.connection.is_open:
                self._serve(caller, frame)

    def _excess(self, caller: Caller, arriving: list[int]) -> str:
        if max(arriving) > MAX_REQUEST_BYTES + _FRAMING_BYTES:
            return f"a request may have {MAX_REQUEST_BYTES} bytes at most; keep data in files"
        held = sum(each.unread_bytes + each.request_bytes for each in self._by_uid[caller.user.uid])
        return "too many large requests at once; send fewer" if held > _BYTES_PER_USER else ""

    def _forget(self, caller: Caller) -> None:
        callers = self._by_uid[caller.user.uid]
        callers.discard(caller)
        if not callers:
            del self._by_uid[caller.user.uid]
        for callback in caller.on_close:
            callback()


def is_served(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            connect_to_path(probe, path)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return True


def _listen(path: str) -> socket.socket:
    if is_served(path):
        raise UserError(f"another execd answers at {path}; stop it, or set another `socket`")
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    # Renamed into place: a missing socket tells a command that no execd is about to return.
    fresh = f"{path}.new"
    try:
        os.makedirs(os.path.dirname(path), 0o755, exist_ok=True)
        with suppress(FileNotFoundError):
            os.unlink(fresh)
        bind_to_path(listener, fresh)
        os.chmod(fresh, 0o666)
        listener.listen(_BACKLOG)
        os.rename(fresh, path)
    except OSError as error:
        raise UserError(
            f"cannot listen at {path}: {error.strerror or error}; set `socket` to a path in a "
            "folder that execd can write to"
        ) from None
    return listener
