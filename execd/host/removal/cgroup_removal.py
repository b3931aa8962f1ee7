"""Kills and removes containers, for as long as that takes, without blocking the loop."""

from collections.abc import Callable

from ....common import log
from ....common.containment import Container
from ....common.daemon.loop import Loop
from ....common.ids import Name
from ....common.linux.procfs import note
from ....common.protocol.tasks import ProcessNote, Usage

_FIRST_RETRY_SECONDS = 0.001
_LONGEST_RETRY_SECONDS = 1.0
_STUCK_AFTER_SECONDS = 5.0
_NAMED_AT_MOST = 20


class Removal:
    """Done means removed: a launch in flight could still join a container that is only empty."""

    def __init__(
        self,
        loop: Loop,
        container: Container,
        tasks: list[Name],
        measure: bool,
        removed: Callable[[Usage], None],
        stuck: Callable[[list[ProcessNote]], None],
    ) -> None:
        self._loop = loop
        self._container = container
        self._tasks = tasks
        self._measure = measure
        self._removed = removed
        self._stuck = stuck
        self._usage = Usage()
        self._waited = 0.0
        self._pause = _FIRST_RETRY_SECONDS
        self._complained = False

    def attempt(self) -> None:
        try:
            if self._measure and self._container.exists():
                self._usage = self._container.usage()
            if not self._container.remove(self._tasks):
                self._container.kill()
                self._report_if_stuck()
                self._retry()
                return
        except OSError as error:
            self._complain("cannot remove a container", problem=error)
            self._retry()
            return
        self._removed(self._usage)

    def _retry(self) -> None:
        self._loop.call_later(self._pause, self.attempt)
        self._waited += self._pause
        self._pause = min(self._pause * 1.5, _LONGEST_RETRY_SECONDS)

    def _report_if_stuck(self) -> None:
        if self._waited > _STUCK_AFTER_SECONDS:
            pids = self._container.pids()[:_NAMED_AT_MOST]
            self._complain("SIGKILL has not emptied a container", pids=pids)
            self._stuck([found for pid in pids if (found := note(pid))])

    def _complain(self, event: str, **details: object) -> None:
        if not self._complained:
            self._complained = True
            log.error(event, container=self._container.folder, **details)
