"""Takes an autopsy in a helper process, and gives up on it after a bounded time."""

import os
from collections.abc import Callable

from ...common.linux.syscalls import memfd_create
from ..loop import EventLoop
from ..tree import Tree

AUTOPSY_SECONDS = 10.0

_LONGEST_TEXT = 1 << 16

Publish = Callable[[str], None]


class AutopsyRunner:
    """`write` publishes fuller and fuller texts. The last one to arrive in time is the autopsy."""

    def __init__(
        self,
        loop: EventLoop,
        tree: Tree,
        write: Callable[[Publish], None],
        on_done: Callable[[str], None],
    ) -> None:
        self._loop = loop
        self._tree = tree
        self._on_done = on_done
        self._finished = False
        self._fd = memfd_create("autopsy")
        try:
            self._pid = tree.start_helper(
                "nostray-autopsy", lambda: write(self._publish), [self._fd], self.finish
            )
        except OSError:
            os.close(self._fd)
            raise
        loop.after(AUTOPSY_SECONDS, self.finish)

    def _publish(self, text: str) -> None:
        data = text.encode(errors="replace")
        if len(data) > _LONGEST_TEXT:
            data = data[: _LONGEST_TEXT - 16].rpartition(b"\n")[0] + b"\n(cut short)"
        os.pwrite(self._fd, data.ljust(_LONGEST_TEXT, b"\0"), 0)

    def finish(self) -> None:
        """Settle for what there is."""
        if self._finished:
            return
        self._finished = True
        self._loop.cancel(self.finish)
        self._tree.kill_helper(self._pid)
        text = os.pread(self._fd, _LONGEST_TEXT, 0).rstrip(b"\0").decode(errors="replace")
        os.close(self._fd)
        self._on_done(text or "No autopsy: the processes could not be read in time.")
