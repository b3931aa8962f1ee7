"""The pipes and terminals that stand in for stdout and stderr while they are watched."""

import fcntl
import os
import termios

from ...common.errors import UserError
from ...common.linux.syscalls import signal
from ...shepherd.start.stdio import Stdio

_PIPE_BYTES = 1 << 18
_OUTPUT_FLAGS = 1


def reserve_standard_descriptors() -> None:
    """If one is closed, keep our own files off its number. It is closed again for the command."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(fd)


class Detour(Stdio):
    def __init__(self, wanted: bool) -> None:
        super().__init__()
        self._terminals: dict[int, int] = {}  # our end of each pseudo-terminal, and the real one
        if not wanted:
            return
        try:
            self._stand_in_for(1)
            if os.path.sameopenfile(1, 2):  # one pipe then keeps their order
                self.streams[2] = self.streams[1]
            else:
                self._stand_in_for(2)
        except (OSError, termios.error) as error:
            raise UserError(f"cannot open a pipe or terminal to watch output: {error}") from None

    def _stand_in_for(self, real: int) -> None:
        if os.isatty(real):
            ours, self.streams[real] = os.openpty()
            self.routes[ours] = os.dup(real)
            modes = termios.tcgetattr(real)
            modes[_OUTPUT_FLAGS] &= ~termios.OPOST  # the real terminal does that, once
            termios.tcsetattr(self.streams[real], termios.TCSANOW, modes)
            _copy_size(real, ours)
            self._terminals[os.dup(ours)] = real
            return
        pipe = self.divert(real, real)
        try:
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        except OSError:  # over the user's quota, which only makes it slower
            pass

    def follow_window(self) -> None:
        changed = [_copy_size(real, ours) for ours, real in self._terminals.items()]
        if any(changed):  # the command had its own SIGWINCH before the size was there to read
            os.kill(0, signal.SIGWINCH)


def _copy_size(real: int, ours: int) -> bool:
    try:
        before, size = (fcntl.ioctl(fd, termios.TIOCGWINSZ, bytes(8)) for fd in (ours, real))
        fcntl.ioctl(ours, termios.TIOCSWINSZ, size)
    except OSError:  # the terminal has hung up
        return False
    return size != before
