"""qrsh's own stdin, stdout, stderr and terminal, all of which other processes share."""

import os
import select
import stat

from ....common.jobs.stream_window import Sink, Source, StreamEnd
from ....common.protocol.jobs import Terminal
from ....common.protocol.qrsh import STDERR, STDIN, STDOUT
from ....common.signals import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_DEFAULT_WINDOW = Terminal(rows=24, columns=80)
_NULL_DEVICE = os.makedev(1, 3)
_NO_WAIT = 0x8  # RWF_NOWAIT, which conda-forge's Python lacks


class SharedSink(Sink):
    """Does not block, yet leaves O_NONBLOCK alone: that flag would reach every other writer."""

    def __init__(self, stream: int, fd: int) -> None:
        super().__init__(stream, fd)
        status = os.fstat(fd)
        is_null = stat.S_ISCHR(status.st_mode) and status.st_rdev == _NULL_DEVICE
        self._takes_all = is_null or stat.S_ISREG(status.st_mode)
        self._knows_no_wait = stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode)
        self._writable = select.poll()
        self._writable.register(fd, select.POLLOUT)

    def write(self) -> None:
        try:
            while self.unwritten and self.fd is not None and self._writable.poll(0):
                del self.unwritten[: self._write_some(self.fd)]
                self.ack_due = True
        except BlockingIOError:
            pass
        except OSError as error:
            self.error = error
            self.close()
        if self.fd is None or not self.unwritten:
            super().write()

    def _write_some(self, fd: int) -> int:
        if self._takes_all:
            return os.write(fd, self.unwritten)
        if self._knows_no_wait and len(self.unwritten) > select.PIPE_BUF:
            try:
                return os.pwritev(fd, [self.unwritten], -1, _NO_WAIT)
            except BlockingIOError:
                raise
            except (OSError, NotImplementedError):  # as for a named pipe, or any before Linux 6.4
                self._knows_no_wait = False
        return os.write(fd, self.unwritten[: select.PIPE_BUF])  # what a writable pipe takes


class TypedSource(Source):
    """Input for a terminal, which learns of an end only from Ctrl-D at the start of a line."""

    _in_line = False

    def read(self) -> None:
        held = len(self.unacknowledged)
        super().read()
        if len(self.unacknowledged) > held:
            self._in_line = not self.unacknowledged.endswith((b"\n", b"\r"))
        elif self.fd is None:
            self.unacknowledged += b"\x04" * (1 + self._in_line)


class Console:
    """Make it before opening anything else, or a socket may take the place of a closed stream."""

    def __init__(self, *, stdin: bool, pty: bool) -> None:
        while (extra := os.open(os.devnull, os.O_RDWR)) <= STDERR:
            pass
        os.close(extra)
        self.streams = StreamEnd({}, {})
        source = TypedSource if pty else Source
        self.streams.sources = {STDIN: source(STDIN, os.dup(STDIN) if stdin else None)}
        self.streams.sinks = {each: SharedSink(each, os.dup(each)) for each in (STDOUT, STDERR)}
        self.signal_fd: int | None = None  # readable when the window changes, or after a stop
        self._pty = pty
        self._reads_terminal = stdin and os.isatty(STDIN)
        self._saved_mode: list[Any] | None = None
        self._is_raw = False
        if pty:
            self._watch_signals()

    def window(self) -> Terminal | None:
        """The size for the task's terminal, if it is to have one."""
        if not self._pty:
            return None
        for fd in filter(os.isatty, (STDIN, STDOUT, STDERR)):
            columns, rows = os.get_terminal_size(fd)
            if rows and columns:
                return Terminal(rows=rows, columns=columns)
        return _DEFAULT_WINDOW

    def in_background(self) -> bool:
        """If so, reading the terminal or setting its mode would stop this process."""
        try:
            return self._reads_terminal and os.tcgetpgrp(STDIN) != os.getpgrp()
        except OSError:  # not our controlling terminal, so job control does not apply
            return False

    def pass_keys_through(self) -> None:
        """Leave echo, editing and Ctrl-C to the task's terminal."""
        if self._is_raw or not (self._pty and self._reads_terminal) or self.in_background():
            return
        import termios
        import tty

        try:
            self._saved_mode = self._saved_mode or termios.tcgetattr(STDIN)
            tty.setraw(STDIN, termios.TCSADRAIN)
        except termios.error:  # it has hung up, which the next read reports
            pass
        self._is_raw = True

    def restore(self) -> None:
        if self._saved_mode is None or self.in_background():
            return
        import termios

        try:
            termios.tcsetattr(STDIN, termios.TCSANOW, self._saved_mode)
        except termios.error:
            pass

    def take_signals(self) -> None:
        assert self.signal_fd is not None
        if signal.SIGCONT in os.read(self.signal_fd, 256):
            self._is_raw = False  # the shell set its own mode while we were stopped

    def write_errors(self) -> list[str]:
        """Output that was lost. A reader that left is not an error: the task got its SIGPIPE."""
        names = {STDOUT: "stdout", STDERR: "stderr"}
        return [
            f"cannot write to {names[stream]}: {sink.error.strerror}"
            for stream, sink in self.streams.sinks.items()
            if sink.error and not isinstance(sink.error, BrokenPipeError)
        ]

    def _watch_signals(self) -> None:
        self.signal_fd, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in (signal.SIGWINCH, signal.SIGCONT):
            signal.signal(number, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._restore_and_die)

    def _restore_and_die(self, number: int, _frame: object) -> None:
        self.restore()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
