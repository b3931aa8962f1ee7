"""A command's connection to its own host's execd, which passes requests on to the master."""

import _socket
import os
import time

from ..common.channel import CLIENT_BADGE, CLUSTER_CLIENT, Channel, connect_to_path
from ..common.errors import UserError
from ..common.protocol.user_master import Control, Controlled, Failure, Problem
from ..common.records import MAX_REQUEST_BYTES, FormatError, Record, encode
from ..common.text import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import TypeVar

    R = TypeVar("R", bound=Record)

DEFAULT_SOCKET = "/run/nostray/execd.sock"
_EXECD_RESTART_SECONDS = 3.0
_ANSWER_SECONDS = 90.0
_RETRY_SECONDS = 0.05
_JOBS_PER_REQUEST = 500  # each page of an answer costs the master the whole list
_SELECTORS_PER_REQUEST = 5000

_badge: list[_socket.socket] = []


class RequestError(UserError):
    """The master, or execd in its place, answered with a Failure."""

    def __init__(self, problem: str, text: str) -> None:
        super().__init__(printable(text))  # it may quote what the user wrote
        self.problem = problem


def socket_path() -> str:
    if path := os.environ.get("NOSTRAY_SOCKET"):
        return path
    if folder := os.environ.get("NOSTRAY_DIR"):
        return os.path.join(folder, "node1.sock")
    return DEFAULT_SOCKET


def connect(path: str, timeout: float | None, role: bytes = CLUSTER_CLIENT) -> Channel:
    """Connect to execd, waiting `timeout` seconds for one that is restarting; None is for ever."""
    began = time.monotonic()
    while True:
        connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        try:
            if not _badge:
                _badge.append(_socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM))
                _badge[0].bind(CLIENT_BADGE + os.urandom(8).hex().encode())
            connection.bind(role + os.urandom(8).hex().encode())
            connect_to_path(connection, path)
        except OSError as error:
            connection.close()
            # A killed execd leaves its socket behind. With no socket, none is about to return.
            restarting = isinstance(error, ConnectionRefusedError)
            if timeout is not None and (not restarting or time.monotonic() > began + timeout):
                raise RequestError(
                    Problem.UNREACHABLE,
                    f"unable to send message to qmaster: no execd answers at {path} "
                    f"({error.strerror}). Start this host's execd, set NOSTRAY_SOCKET to its "
                    "socket, or start a private cluster with `nostray up`",
                ) from None
            time.sleep(_RETRY_SECONDS if time.monotonic() < began + 5 else 10 * _RETRY_SECONDS)
        else:
            return Channel(connection)


class Client:
    """Every request is safe to repeat, so one that a dying execd swallowed is sent again."""

    def __init__(self, path: str | None = None) -> None:
        self.path = path or socket_path()
        self._channel: Channel | None = None

    def ask(self, request: Record, expected: "type[R]", seconds: float = _ANSWER_SECONDS) -> "R":
        return _expect(self._exchange(request, _EXECD_RESTART_SECONDS, seconds), expected)

    def control(self, request: Control) -> Controlled:
        """In as many requests as its list of jobs needs."""
        selectors, most = request.selectors, _SELECTORS_PER_REQUEST
        answer = self.ask(request.replace(selectors=selectors[:most]), Controlled)
        for at in range(most, len(selectors), most):
            part = request.replace(selectors=selectors[at : at + most], id=f"{request.id} {at}")
            more = self.ask(part, Controlled)
            answer = answer.replace(
                outcomes=answer.outcomes + more.outcomes, omitted=answer.omitted + more.omitted
            )
        return answer

    def wait_for(self, request: Record, expected: "type[R]") -> "R":
        """A long poll, which outlasts any outage of execd or the master."""
        while True:
            reply = self._exchange(request, None, None)
            if not (isinstance(reply, Failure) and reply.problem == Problem.UNREACHABLE):
                return _expect(reply, expected)
            time.sleep(_RETRY_SECONDS)

    def pages(
        self, request: Record, expected: "type[R]", await_master: bool = False
    ) -> "Iterator[R]":
        jobs = getattr(request, "jobs", ())
        if len(jobs) > _JOBS_PER_REQUEST:
            jobs = list(dict.fromkeys(jobs))
            for at in range(0, len(jobs), _JOBS_PER_REQUEST):
                part = request.replace(jobs=jobs[at : at + _JOBS_PER_REQUEST])
                yield from self.pages(part, expected, await_master)
            return
        while True:
            page = self.wait_for(request, expected) if await_master else self.ask(request, expected)
            yield page
            if not (cursor := getattr(page, "next", "")):
                return
            request = request.replace(cursor=cursor)

    def close(self) -> None:
        if self._channel:
            self._channel.close()
            self._channel = None

    def _exchange(
        self, request: Record, connect_timeout: float | None, seconds: float | None
    ) -> Record:
        data = _encode_checked(request)
        sent = False
        while True:
            try:
                self._channel = self._channel or connect(self.path, connect_timeout)
            except RequestError as error:
                if not sent:
                    raise
                raise RequestError(error.problem, f"{error}. {_MAY_HAVE_ARRIVED}") from None
            sent = True
            try:
                reply = _send_and_receive(self._channel, data, seconds)
            except BaseException:  # an answer that came later would be taken for the next one's
                self.close()
                raise
            if reply is not None:
                return reply
            self.close()
            time.sleep(_RETRY_SECONDS)


_MAY_HAVE_ARRIVED = "The request may have taken effect; check with qstat before repeating it"


def _encode_checked(request: Record) -> bytes:
    try:
        data = encode(request)
    except (UnicodeEncodeError, OverflowError, TypeError):
        raise RequestError(
            Problem.INVALID, "an argument is not valid UTF-8, or a number is too large; correct it"
        ) from None
    if len(data) > MAX_REQUEST_BYTES:
        raise RequestError(
            Problem.OVER_LIMIT,
            f"the request is {len(data)} bytes, over the limit of {MAX_REQUEST_BYTES}; "
            "keep data in files",
        )
    return data


def _send_and_receive(channel: Channel, data: bytes, seconds: float | None) -> Record | None:
    if channel.socket.gettimeout() != seconds:
        channel.socket.settimeout(seconds)
    try:
        channel.send_encoded(data)
        while (records := channel.receive()) == []:
            pass
    except TimeoutError:
        raise RequestError(
            Problem.UNREACHABLE,
            f"unable to send message to qmaster: no answer in {seconds:g} s; see whether execd "
            f"or the master is stopped. {_MAY_HAVE_ARRIVED}",
        ) from None
    except FormatError as error:
        raise UserError(f"cannot read execd's answer: {error}") from None
    return records[0] if records else None


def _expect(reply: Record, expected: "type[R]") -> "R":
    if isinstance(reply, Failure):
        raise RequestError(reply.problem, reply.text)
    if not isinstance(reply, expected):
        raise UserError(
            f"expected {expected.__name__} from execd, got {type(reply).__name__}; "
            "use the commands of the release that the cluster runs"
        )
    return reply
