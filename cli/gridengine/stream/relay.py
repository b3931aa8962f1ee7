"""The client's end of a qrsh stream, carried over as many connections to execd as it takes."""

import select
import time

from ....common.channel import CLUSTER_CLIENT, TASK_CLIENT, Channel
from ....common.protocol.qrsh import STDIN, Exit, JoinJob, StartTask, StreamData, Sync, TaskOver
from ....common.protocol.user_master import Failure
from ....common.records import FormatError, Record, UnknownRecordError, decode, encode
from ...client import RequestError, connect, socket_path
from ..shared.command import CommandError
from .console import Console

_FIRST_CONNECTION_SECONDS = 3.0
_RECONNECT_SECONDS = 0.1
_FIRST_REPEAT_SECONDS = 0.25
_SYNC_SECONDS = 2.0
_FOREGROUND_CHECK_SECONDS = 0.2
START_SECONDS = 60.0


class Relay:
    """execd ends the task when the connection closes, so only the end of `run` closes it."""

    def __init__(self, opening: StartTask | JoinJob, console: Console) -> None:
        self._opening = opening
        self._console = console
        self._streams = console.streams
        self._channel: Channel | None = None
        self._ever_answered = False
        self._in_step = False  # the shepherd's Sync has come on this connection
        self._repeat_after = _FIRST_REPEAT_SECONDS
        self._due_at = 0.0  # of the next Sync, or the next attempt to connect
        self._unanswered_seconds = 0.0
        self._exit: Exit | None = None
        self._over: TaskOver | None = None

    @property
    def output_is_whole(self) -> bool:
        return all(sink.ended for sink in self._streams.sinks.values())

    def run(self) -> Exit | TaskOver:
        """Returns when nothing more can come, and all that came is written."""
        self._connect(_FIRST_CONNECTION_SECONDS)
        try:
            while (ending := self._ending()) is None or self._has_unwritten_output():
                if ending is None:
                    self._send_what_is_due()
                self._wait(talking=ending is None)
            return ending
        except FormatError as error:
            raise CommandError(f"error: cannot read execd's answer: {error}") from None
        finally:
            self._console.restore()
            if self._channel:
                self._channel.close()

    def _ending(self) -> Exit | TaskOver | None:
        return self._exit if self._exit and self.output_is_whole else self._over

    def _has_unwritten_output(self) -> bool:
        return any(sink.unwritten for sink in self._streams.sinks.values())

    def _connect(self, timeout: float) -> None:
        role = TASK_CLIENT if isinstance(self._opening, StartTask) else CLUSTER_CLIENT
        self._channel = connect(socket_path(), timeout, role)
        self._channel.socket.setblocking(False)
        self._repeat_after = _FIRST_REPEAT_SECONDS

    def _send_what_is_due(self) -> None:
        if time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + self._keep_in_touch()
        if self._channel and self._in_step and not self._channel.unsent_bytes:
            for message in self._streams.outgoing():
                self._channel.send(StreamData(payload=encode(message)))

    def _keep_in_touch(self) -> float:
        """Connect, open the stream or send a Sync. Returns the time until it is due again."""
        if self._channel is None:
            try:
                self._connect(timeout=0)
            except RequestError:  # execd is restarting, which the task outlives
                return _RECONNECT_SECONDS
        assert self._channel
        if not self._channel.unsent_bytes:
            if not self._in_step:
                self._channel.send(self._opening)
                if isinstance(self._opening, StartTask):
                    self._opening = self._opening.replace(repeated=True)
            sync = self._streams.sync().replace(terminal=self._console.window())
            self._channel.send(StreamData(payload=encode(sync)))
        return _SYNC_SECONDS if self._in_step else self._back_off()

    def _back_off(self) -> float:
        delay = self._repeat_after
        self._repeat_after = min(2 * delay, _SYNC_SECONDS)
        if isinstance(self._opening, StartTask) and not self._ever_answered:
            # Summed, and not read from a clock, so that time spent suspended does not count.
            if self._unanswered_seconds >= START_SECONDS:
                raise CommandError(
                    f"error: executing task of job {self._opening.job} failed: no answer from "
                    f'host "{self._opening.host}" in {START_SECONDS:g} s; see whether its execd '
                    "runs, and can be reached from this host"
                )
            self._unanswered_seconds += delay
        return delay

    def _wait(self, *, talking: bool) -> None:
        interests = self._streams.interests()
        seconds = max(0.0, self._due_at - time.monotonic())
        stdin = self._streams.sources[STDIN].fd
        if not (talking and self._ever_answered):
            interests.pop(stdin or -1, None)  # what is typed meanwhile is not for the task yet
        elif self._console.in_background():
            interests.pop(stdin or -1, None)
            seconds = min(seconds, _FOREGROUND_CHECK_SECONDS)
        else:
            self._console.pass_keys_through()
        if self._channel and talking:
            writing = select.POLLOUT if self._channel.unsent_bytes else 0
            interests[self._channel.fileno()] = select.POLLIN | writing
        if self._console.signal_fd is not None:
            interests[self._console.signal_fd] = select.POLLIN
        poller = select.poll()
        for fd, events in interests.items():
            poller.register(fd, events)
        for fd, _ in poller.poll(seconds * 1000 if talking else None):
            self._handle_ready(fd)

    def _handle_ready(self, fd: int) -> None:
        if self._channel and fd == self._channel.fileno():
            self._exchange(self._channel)
        elif fd == self._console.signal_fd:
            self._console.take_signals()
            if self._in_step:
                self._due_at = 0.0
        elif fd != self._streams.sources[STDIN].fd or not self._console.in_background():
            self._streams.handle_ready(fd)  # Ctrl-Z and bg may have come during the poll

    def _exchange(self, channel: Channel) -> None:
        channel.flush()
        frames = channel.receive_encoded()
        if frames is None:
            channel.close()
            self._channel, self._in_step = None, False
            self._due_at = time.monotonic() + _RECONNECT_SECONDS
        for frame in frames or ():
            try:
                self._receive(decode(frame))
            except UnknownRecordError:  # from a later release
                pass

    def _receive(self, message: Record) -> None:
        if isinstance(message, StreamData):
            self._receive_from_shepherd(decode(message.payload))
        elif isinstance(message, TaskOver):
            result = self._exit.result if self._exit else message.result
            self._over = self._over or message.replace(result=result)
        elif isinstance(message, Failure):
            raise RequestError(message.problem, message.text)

    def _receive_from_shepherd(self, message: Record) -> None:
        if not self._ever_answered and isinstance(self._opening, StartTask):
            self._opening = self._opening.replace(resume=True)
        self._ever_answered = True
        if isinstance(message, Exit):
            self._exit = message
        elif isinstance(message, Sync) and not self._in_step:
            self._in_step = True
            self._due_at = time.monotonic() + _SYNC_SECONDS
        self._streams.handle(message)
