"""Turns a signal into KeyboardInterrupt only where no clearing up can be cut short by it."""

from ..common.signals import signal


class Interruptible:
    """In its block, the first of these signals raises. One that came earlier raises on entry.

    Outside the block they do nothing, for the rest of the process's life.
    """

    def __init__(self, *numbers: int) -> None:
        self._armed = self._received = False
        for number in numbers:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._receive)

    def __enter__(self) -> None:
        self._armed = True
        if self._received:
            self._receive()

    def __exit__(self, *_: object) -> None:
        self._armed = False

    def _receive(self, *_: object) -> None:
        self._received = True
        if self._armed:
            self._armed = False
            raise KeyboardInterrupt
