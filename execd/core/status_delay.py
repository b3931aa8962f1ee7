"""Saves the master a message for each run that ends on one host."""

from collections.abc import Callable

from ...common.protocol.master_execd import Phase, RunStatus
from .master_session import CallLater
from .model import Run
from .stages import REMOVING

_DELAY_SECONDS = 0.1


class StatusDelay:
    """Holds an ENDING back if no other host waits for it, and GONE is a moment away."""

    def __init__(self, call_later: CallLater, send: Callable[[RunStatus], None]) -> None:
        self._call_later = call_later
        self._send = send

    def tell(self, run: Run | None, status: RunStatus) -> None:
        if run and status.phase == Phase.ENDING and run.stage == REMOVING and run.is_only_here:
            self._call_later(_DELAY_SECONDS, lambda: self._release(run, status))
        else:
            self._send(status)

    def _release(self, run: Run, status: RunStatus) -> None:
        if run.reported is status:
            self._send(status)
