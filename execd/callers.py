"""The local socket: accepts users' commands, and learns from the kernel who each one is."""

import grp
import os
import pwd
import socket
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from ..common import log
from ..common.channel import Channel, bind_to_path, connect_to_path, peer_credentials
from ..common.errors import UserError
from ..common.loop import Loop
from ..common.protocol.jobs import User
from ..common.protocol.requests import Failure, Problem
from ..common.records import MAX_MESSAGE_BYTES
from ..shepherd.processes import start_time
from .connections import Connection

_BACKLOG = 4096
_ACCEPTS_PER_TURN = 64
_NAME_CACHE_SECONDS = 60.0
_BUFFERED_BYTES_PER_USER = 4 * MAX_MESSAGE_BYTES
_LARGE_BUFFER_BYTES = 1 << 16


class Caller:
    """One connection. Whoever holds something on its behalf adds a callback to `on_close`."""

    connection: Connection

    def __init__(self, user: User, pid: int) -> None:
        self.user = user
        self.pid = pid
        self.started = start_time(pid)
        self.on_close: list[Callable[[], None]] = []
        self.request_id: int | None = None  # of its request at the master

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
        self._names: dict[tuple[int, int], User] = {}
        self._names_expire = 0.0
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
        caller = Caller(self._user(uid, gid), pid)
        self._by_uid[uid].add(caller)
        caller.connection = Connection(
            self._loop,
            accepted,
            lambda frames: self._receive(caller, frames),
            lambda: self._forget(caller),
        )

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
        for frame in frames:
            if caller.connection.is_open:
                self._serve(caller, frame)
        if caller.connection.channel.unread_bytes > _LARGE_BUFFER_BYTES:
            channels = (other.connection.channel for other in self._by_uid[caller.user.uid])
            if sum(channel.unread_bytes for channel in channels) > _BUFFERED_BYTES_PER_USER:
                caller.refuse(Problem.OVER_LIMIT, "too many large requests at once; send fewer")
                caller.connection.close()

    def _forget(self, caller: Caller) -> None:
        callers = self._by_uid[caller.user.uid]
        callers.discard(caller)
        if not callers:
            del self._by_uid[caller.user.uid]
        for callback in caller.on_close:
            callback()

    def _user(self, uid: int, gid: int) -> User:
        """Cached, since a directory service can be slow and every command asks."""
        if time.monotonic() > self._names_expire:
            self._names.clear()
            self._names_expire = time.monotonic() + _NAME_CACHE_SECONDS
        if (uid, gid) not in self._names:
            self._names[uid, gid] = look_up_user(uid, gid)
        return self._names[uid, gid]


def look_up_user(uid: int, gid: int) -> User:
    name, group = str(uid), str(gid)
    with suppress(KeyError):
        name = pwd.getpwuid(uid).pw_name
    with suppress(KeyError):
        group = grp.getgrgid(gid).gr_name
    return User(name=name, uid=uid, gid=gid, group=group)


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
