"""The helper process, which libdrmaa starts for each session.

Its stdin is the control socket, which brings the sockets that calls come on. A call is its name
and its arguments, and an answer is a code and the results, all as strings that end in a NUL. Every
signal is blocked: the helper must outlast a host that cleans up after one, and ends with that host.
"""

import os
import resource
import socket
import sys
import threading
import traceback
from contextlib import suppress

from ...common.channel import Channel
from ...common.errors import UserError
from ...common.text import printable
from ..main import take_name
from .calls import Calls
from .errors import Code, DrmaaError
from .session import Session

_PROTOCOL = "2"  # as in libdrmaa/session.c
_AS_PATHS = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()


class Helper:
    """One thread always waits for the next socket, so that a call that blocks delays no other."""

    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._calls: Calls | None = None
        self._lock = threading.Lock()
        self._waiting = 1
        self._kept: set[socket.socket] = set()

    def serve(self) -> None:
        while True:
            try:
                data, descriptors, _, _ = socket.recv_fds(self._control, 1, 1)
            except ConnectionError:  # the host died with some of our stderr unread
                data = b""
            if not data:
                os._exit(0)
            self._leave_the_door()
            for descriptor in descriptors:
                connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, descriptor)
                with connection:
                    self._take_calls(connection)
            with self._lock:
                self._waiting += 1

    def _leave_the_door(self) -> None:
        with self._lock:
            self._waiting -= 1
            if not self._waiting:
                with suppress(RuntimeError):  # with no more threads to be had, calls take turns
                    threading.Thread(target=self.serve, daemon=True).start()
                    self._waiting += 1
            while self._kept and not self._waiting:
                _refuse_further_calls(self._kept.pop())

    def _take_calls(self, connection: socket.socket) -> None:
        channel, is_new = Channel(connection), True
        try:
            while (frames := channel.receive_encoded()) is not None:
                for frame in frames:
                    if is_new:
                        self._keep_or_refuse(connection)
                        is_new = False
                    answer = self._answer(*frame.decode(*_AS_PATHS).split("\0")[:-1])
                    channel.send_encoded("\0".join([*answer, ""]).encode(*_AS_PATHS))
        finally:
            with self._lock:
                self._kept.discard(connection)

    def _keep_or_refuse(self, connection: socket.socket) -> None:
        """No thread may idle on a socket while none waits for the next, which would starve."""
        with self._lock:
            if self._waiting and self._calls:
                self._kept.add(connection)
            else:
                _refuse_further_calls(connection)

    def _answer(self, name: str, *arguments: str) -> list[str]:
        try:
            call = self._init if self._calls is None else getattr(self._calls, name)
            words = call(*arguments) or []
            return [f"{Code.SUCCESS}{self._calls.warnings.take() if self._calls else ''}", *words]
        except DrmaaError as error:
            code, text = error.code, str(error)
        except (UserError, OSError) as error:
            code, text = Code.DRM_COMMUNICATION_FAILURE, str(error)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            code = Code.INTERNAL_ERROR
            text = f"{error!r} at {place.filename}:{place.lineno}; please report this fault"
        # ASCII, since callers decode it, and a buffer's end may cut it anywhere.
        return [str(code), printable(text).encode("ascii", "backslashreplace").decode()]

    def _init(self, protocol: str, *arguments: str) -> list[str]:
        if protocol != _PROTOCOL:
            text = "this libdrmaa.so is of another release of nostray; run `nostray setup` again"
            raise DrmaaError(Code.DRMS_INIT_FAILED, text)
        session = Session(*arguments)
        self._calls = Calls(session)
        return [session.contact]


def _refuse_further_calls(connection: socket.socket) -> None:
    """One that has arrived is still answered. A later one gets EPIPE, and comes on a new socket."""
    connection.shutdown(socket.SHUT_RD)


def main() -> None:
    take_name("nostray-drmaa")
    try:
        control = socket.socket(fileno=os.dup(0))
    except OSError:
        sys.exit("nostray-drmaa: libdrmaa starts this program; it has no use on its own")
    _let_go_of_the_host(control.fileno())
    control.setblocking(True)
    Helper(control).serve()


def _let_go_of_the_host(control: int) -> None:
    """A pipe that stayed open here would never end for its reader."""
    for name in os.listdir("/proc/self/fd"):
        if int(name) > 2 and int(name) != control:
            with suppress(OSError):  # the listing's own
                os.close(int(name))
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 2):
        os.dup2(nothing, stream)
    os.close(nothing)
    os.chdir("/")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # each call that the host has open takes two here
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
