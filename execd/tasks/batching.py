"""Hears from serial jobs' shepherds in batches, while the host cannot start tasks fast enough.

A slot that is freed a little later is then no loss, and execd, the master and their disks do far
less for twenty endings at once than for twenty in turn.
"""

from collections.abc import Callable

from ...common.daemon.descriptors import Descriptors
from ...common.daemon.loop import Loop
from ..core.master_session import MasterSession

_LEAST_BACKLOG = MasterSession.dispatches_per_turn + 1  # one burst is no backlog
_LARGEST_BATCH = 48
_REST_SECONDS_PER_LAUNCH = 0.0012  # less than one takes, so the backlog outlasts the rest
_LONGEST_REST_SECONDS = 0.06


class BatchedDescriptors(Descriptors):
    def __init__(self, loop: Loop, backlog: Callable[[], int]) -> None:
        """`backlog` counts the launches that no shepherd has taken up yet."""
        super().__init__()
        self._loop = loop
        self._backlog = backlog
        self._listen()

    def _listen(self) -> None:
        self._loop.watch(self.fileno(), self._serve_batch)

    def _serve_batch(self) -> None:
        ready = self.wait(0, _LARGEST_BATCH)
        self.serve(ready)
        if len(ready) < _LARGEST_BATCH and (backlog := self._backlog()) >= _LEAST_BACKLOG:
            self._loop.unwatch(self.fileno())
            rest = min(backlog * _REST_SECONDS_PER_LAUNCH, _LONGEST_REST_SECONDS)
            self._loop.call_later(rest, self._listen)
