"""Saves the master a message for each run that ends on one host."""

from collections.abc import Callable

from ..common.protocol.cluster import Phase, RunStatus
from .master_session import CallLater
from .runs import Run

_DELAY_SECONDS = 0.1


class StatusDelay:
    """Holds an ENDING back if no other host waits for it, and GONE is a moment away."""

    def __init__(self, call_later: CallLater, send: Callable[[RunStatus], None]) -> None:
        self._call_later = call_later
        self._send = send
        self._held: list[tuple[Run, RunStatus]] = []

    def tell(self, run: Run | None, status: RunStatus) -> None:
        if run and status.phase == Phase.ENDING and run.removing and run.is_only_here:
            if not self._held:
                self._call_later(_DELAY_SECONDS, self._release)
            self._held.append((run, status))
        else:
            self._send(status)

    def _release(self) -> None:
        held, self._held = self._held, []
        for run, status in held:
            if run.reported is status:
                self._send(status)
