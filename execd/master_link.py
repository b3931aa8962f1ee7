"""execd's side of its link to the master: reports, orders, and users' requests."""

import itertools
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import zmq

from ..common import log
from ..common.keys import KeyPair
from ..common.links import Dialer, LinkState
from ..common.loop import Loop
from ..common.protocol.cluster import (
    CancelRequest,
    Dispatch,
    Refusal,
    Reply,
    Report,
    Request,
    Resync,
    Roster,
)
from ..common.protocol.jobs import User
from ..common.protocol.requests import Failure, Problem
from ..common.records import Record, encode
from .config import ExecdSettings

_UNSENT_PATIENCE_SECONDS = 3.0
_SENT_PATIENCE_SECONDS = 20.0
_RETRY_SECONDS = 0.5
_DISPATCHES_PER_TURN = 16  # fewer cost more than they gain: each turn syncs the mark
_LINK_PROBLEMS = {
    LinkState.REFUSED: "it does not admit this host's key; copy the key's .pub file into its "
    "hosts_dir as HOST.pub",
    LinkState.WRONG_KEY: "the handshake failed; check `master_key`, and that the master is running",
}
_NO_ANSWER = "it does not answer; start the master, or check `master` in execd's configuration"


@dataclass(slots=True)
class _Pending:
    request: Request
    answered: Callable[[bytes], None]
    asked_at: float
    sent: bool = False


class MasterLink:
    """Orders reach `obey` only from a master that has shown our cluster's id on this connection."""

    def __init__(
        self,
        loop: Loop,
        context: zmq.Context[zmq.Socket[bytes]],
        settings: ExecdSettings,
        keys: KeyPair,
        make_report: Callable[[], Report],
        obey: Callable[[Record], None],
    ) -> None:
        self._loop = loop
        self._settings = settings
        self._make_report = make_report
        self._obey = obey
        self._pending: dict[int, _Pending] = {}
        self._request_ids = itertools.count(1)
        self._inbox: deque[Record] = deque()
        self._outbox: list[Record] = []
        self._report_due = False
        self._retry_armed = False
        self._lost_at = time.monotonic()
        self.registered = False
        self.problem = _NO_ANSWER
        self._logged_problem = ""
        self._dialer = Dialer(
            loop, context, settings.master, keys, settings.master_key, self._receive, self._changed
        )

    @property
    def pending_requests(self) -> int:
        return len(self._pending)

    def send(self, record: Record) -> None:
        """Dropped while the master is away: the next report says it all again."""
        if self.registered:
            self._outbox.append(record)

    def report_soon(self) -> None:
        self._report_due = True

    def ask(self, user: User, body: bytes, answered: Callable[[bytes], None]) -> int:
        request = Request(id=next(self._request_ids), user=user, body=body)
        self._pending[request.id] = _Pending(request, answered, time.monotonic(), self.registered)
        self.send(request)
        self._arm_retry()
        return request.id

    def cancel(self, request_id: int) -> None:
        if self._pending.pop(request_id, None):
            self.send(CancelRequest(id=request_id))

    def flush(self) -> None:
        """Call when the turn's changes are on disk."""
        if self._report_due and self._dialer.up:
            # First, so that the master hears of a sick host before it gets that host's jobs back.
            self._outbox.insert(0, self._make_report())
        self._report_due = False
        outbox, self._outbox = self._outbox, []
        if outbox and not self._dialer.send(outbox):
            self._unregister(_NO_ANSWER)

    def _changed(self, state: str) -> None:
        self._inbox.clear()  # an old roster must not pass for the answer on a new connection
        if state == LinkState.UP:
            self._unregister("")
            self.report_soon()
        else:
            self._unregister(_LINK_PROBLEMS.get(state, _NO_ANSWER if self.registered else ""))

    def _receive(self, records: list[Record]) -> None:
        self._inbox += records

    def read_some(self) -> None:
        """A few dispatches a turn, so that shepherds and the master work while execd does."""
        dispatches = 0
        while self._inbox and dispatches < _DISPATCHES_PER_TURN:
            record = self._inbox.popleft()
            dispatches += isinstance(record, Dispatch)
            if isinstance(record, Refusal):
                self._unregister(f"it refuses this host: {record.text}")
            elif isinstance(record, Resync):
                self._unregister("")
                self.report_soon()
            elif isinstance(record, Roster) and record.cluster != self._settings.cluster:
                self._unregister(f"it serves cluster {record.cluster}; check its database")
            elif isinstance(record, Roster) and (record.new_session or not self.registered):
                self._register()
                self._obey(record)
            elif isinstance(record, Reply):
                if pending := self._pending.pop(record.id, None):
                    pending.answered(record.body)
            elif self.registered:
                self._obey(record)
        if self._inbox:
            self._loop.call_later(0, lambda: None)

    def _register(self) -> None:
        if self.problem:
            log.info("connected to the master", address=self._settings.master)
        self.registered = True
        self.problem = self._logged_problem = ""
        for pending in self._pending.values():
            pending.sent = True
            self.send(pending.request)
        # What changed between our report and its answer was not sent.
        self.report_soon()

    def _unregister(self, problem: str) -> None:
        if self.registered:
            self._lost_at = time.monotonic()
        self.registered = False
        self._outbox.clear()
        if problem:
            self.problem = problem
            if problem != self._logged_problem:
                self._logged_problem = problem
                log.warning("no master", address=self._settings.master, problem=problem)
        self._arm_retry()

    def _arm_retry(self) -> None:
        if not self.registered and not self._retry_armed:
            self._retry_armed = True
            self._loop.call_later(_RETRY_SECONDS, self._retry)

    def _retry(self) -> None:
        self._retry_armed = False
        if self.registered:
            return
        now = time.monotonic()
        for pending in list(self._pending.values()):
            patience = _SENT_PATIENCE_SECONDS if pending.sent else _UNSENT_PATIENCE_SECONDS
            if now > max(pending.asked_at, self._lost_at) + patience:
                del self._pending[pending.request.id]
                pending.answered(encode(self._unreachable(pending.sent)))
        if now < self._lost_at + _SENT_PATIENCE_SECONDS:  # later, the usual interval will do
            self.report_soon()
        self._arm_retry()

    def _unreachable(self, sent: bool) -> Failure:
        outcome = (
            "The request may have taken effect; check with qstat before repeating it"
            if sent
            else "Nothing was changed, and running jobs are not affected"
        )
        return Failure(
            problem=Problem.UNREACHABLE,
            text=f"unable to send message to qmaster at {self._settings.master}: "
            f"{self.problem or _NO_ANSWER}. {outcome}",
        )
