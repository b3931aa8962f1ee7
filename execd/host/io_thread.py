"""A thread for calls that may block, and so must stay off the event loop."""

import os
import threading
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from ...common import log
from ...common.daemon.loop import Loop

Chore = tuple[Callable[[], None], Callable[[OSError | None], None] | None]


class IoThread:
    """Takes its chores in batches, one at each `flush`. `done` is called back on the loop."""

    def __init__(self, loop: Loop, name: str) -> None:
        self._new: list[Chore] = []
        self._batches: SimpleQueue[list[Chore]] = SimpleQueue()
        self._finished: deque[tuple[Callable[[OSError | None], None], OSError | None]] = deque()
        self._bell = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        loop.watch(self._bell, self._call_back)
        threading.Thread(target=self._work, name=name, daemon=True).start()

    def add(
        self, chore: Callable[[], None], done: Callable[[OSError | None], None] | None = None
    ) -> None:
        self._new.append((chore, done))

    def flush(self) -> None:
        if self._new:
            self._batches.put(self._new)
            self._new = []

    def finish(self, timeout: float) -> bool:
        """Wait for every chore so far, since the thread ends with the process. False if late."""
        reached = threading.Event()
        self.add(reached.set)
        self.flush()
        return reached.wait(timeout)

    def _work(self) -> None:
        while True:
            for chore, done in self._batches.get():
                failure = None
                try:
                    chore()
                except OSError as error:
                    failure = error
                except Exception as error:  # or every later chore would wait for ever
                    log.error("a chore failed", trace=traceback.format_exc())
                    failure = OSError(repr(error))
                if done:
                    self._finished.append((done, failure))
            if self._finished:
                os.eventfd_write(self._bell, 1)

    def _call_back(self) -> None:
        with suppress(BlockingIOError):
            os.eventfd_read(self._bell)
        while self._finished:
            done, failure = self._finished.popleft()
            done(failure)
