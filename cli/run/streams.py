"""The pipes and terminals that stand in for stdout and stderr while they are watched."""

import fcntl
import os
import termios

from ...common.errors import UserError
from ...shepherd.files import read_link
from ...shepherd.linux import signal

_PIPE_BYTES = 1 << 18
_OUTPUT_FLAGS = 1


def reserve_standard_descriptors() -> None:
    """If one is closed, keep our own files off its number. It is closed again for the command."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(fd)


class Detour:
    def __init__(self, wanted: bool) -> None:
        self.streams: dict[int, int] = {}  # the command's ends, by the number that each has there
        self.routes: dict[int, int] = {}  # from our end to the real stream
        self._terminals: dict[int, int] = {}
        if wanted:
            try:
                self.streams[1] = self._stand_in_for(1)
                shared = os.path.sameopenfile(1, 2)  # one pipe then keeps their order
                self.streams[2] = self.streams[1] if shared else self._stand_in_for(2)
            except (OSError, termios.error) as error:
                raise UserError(
                    f"cannot open a pipe or terminal to watch output: {error}"
                ) from None

    def link_of(self, number: int) -> str:
        return read_link(f"/proc/self/fd/{self.streams.get(number, number)}")

    def _stand_in_for(self, real: int) -> int:
        if os.isatty(real):
            ours, theirs = os.openpty()
            modes = termios.tcgetattr(real)
            modes[_OUTPUT_FLAGS] &= ~termios.OPOST  # the real terminal does that, once
            termios.tcsetattr(theirs, termios.TCSANOW, modes)
            _copy_size(real, ours)
            self._terminals[os.dup(ours)] = real
        else:
            ours, theirs = os.pipe()
            try:
                fcntl.fcntl(ours, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            except OSError:  # over the user's quota, which only makes it slower
                pass
        self.routes[ours] = real
        return theirs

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
