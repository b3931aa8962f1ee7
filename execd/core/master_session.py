"""What execd says to the master and takes from it: reports, orders, and users' requests.

There is no I/O here, so the simulation runs it as it is.
"""

import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakValueDictionary

from ...common.protocol.jobs import JobSpec, User
from ...common.protocol.master_execd import (
    CancelRequest,
    Dispatch,
    Refusal,
    Reply,
    Report,
    Request,
    Resync,
    Roster,
    SharedSpec,
)
from ...common.protocol.user_master import Failure, Problem
from ...common.records import Record, encode

CallLater = Callable[[float, Callable[[], None]], None]

_UNSENT_TIMEOUT_SECONDS = 3.0
_SENT_TIMEOUT_SECONDS = 20.0
_RETRY_SECONDS = 0.5
_LARGE_BYTES = 1 << 20  # only a submission can be, and the answer to that is not long in coming
_NO_ANSWER = "it does not answer; start the master, or check `master` in execd's configuration"


@dataclass(slots=True)
class _Pending:
    request: Request
    answered: Callable[[bytes], None]
    asked_at: float
    sent: bool = False


class MasterSession:
    """Orders reach `obey` only from a master that has shown our cluster's id on this connection."""

    dispatches_per_turn = 24  # fewer cost more than they gain: each turn syncs the mark

    def __init__(
        self,
        cluster: str,
        address: str,
        clock: Callable[[], float],
        call_later: CallLater,
        make_report: Callable[[], Report],
        obey: Callable[[Record], None],
    ) -> None:
        self._cluster = cluster
        self._address = address
        self._clock = clock
        self._call_later = call_later
        self._make_report = make_report
        self._obey = obey
        self._pending: dict[int, _Pending] = {}
        self._large: deque[int] = deque()  # sent one at a time, so that others get in between
        self._request_ids = itertools.count(1)
        self._inbox: deque[Record] = deque()
        self._specs: WeakValueDictionary[str, JobSpec] = WeakValueDictionary()  # runs hold them
        self._spec_just_come: JobSpec | None = None  # held until its Dispatch does
        self._outbox: list[Record] = []
        self._report_due = False
        self._retry_armed = False
        self._lost_at = self._clock()
        self.registered = False
        self.problem = _NO_ANSWER
        self._announced_problem = ""
        self._replaces = ""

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
        self._pending[request.id] = _Pending(request, answered, self._clock())
        if len(body) > _LARGE_BYTES:
            self._large.append(request.id)
        self._send_request(request.id)
        self._arm_retry()
        return request.id

    def cancel(self, request_id: int) -> None:
        if self._pending.pop(request_id, None):
            self.send(CancelRequest(id=request_id))
            self._send_next_large()

    def connected(self) -> None:
        self.disconnected()
        self.report_soon()

    def disconnected(self, problem: str = "") -> None:
        self._inbox.clear()  # an old roster must not pass for the answer on a new connection
        self._unregister(problem)

    def link_failed(self) -> None:
        self.disconnected(_NO_ANSWER if self.registered else "")

    def send_failed(self) -> None:
        self._unregister(_NO_ANSWER)

    def take_outbox(self, connected: bool) -> list[Record]:
        """Call when the turn's changes are on disk."""
        outbox, self._outbox = self._outbox, []
        if self._report_due and connected:
            # First, so that the master hears of a sick host before it gets that host's jobs back.
            outbox.insert(0, self._make_report().replace(replaces=self._replaces))
        self._report_due = False
        return outbox

    def receive(self, records: list[Record]) -> None:
        for record in records:
            if isinstance(record, SharedSpec):
                self._spec_just_come = self._specs.setdefault(record.id, record.spec)
            elif isinstance(record, Dispatch) and record.spec_id:
                if spec := self._specs.get(record.spec_id):
                    self._inbox.append(record.replace(spec=spec))
                else:
                    self.report_soon()  # the master then sends both again
                self._spec_just_come = None
            else:
                self._inbox.append(record)

    def announce(self, problem: str) -> None:
        """Called once for each new problem, and with none when the master is back."""

    def read_some(self) -> bool:
        """A few dispatches a turn, so that shepherds and the master work while execd does.

        Returns whether more is waiting.
        """
        dispatches = 0
        while self._inbox and dispatches < self.dispatches_per_turn:
            record = self._inbox.popleft()
            dispatches += isinstance(record, Dispatch)
            if isinstance(record, Refusal):
                self._unregister(f"it refuses this host: {record.text}")
            elif isinstance(record, Resync):
                self._replaces = record.known_spool or self._replaces
                self._unregister("")
                self.report_soon()
            elif isinstance(record, Roster) and record.cluster != self._cluster:
                self._unregister(f"it serves cluster {record.cluster}; check its database")
            elif isinstance(record, Roster) and (record.new_session or not self.registered):
                self._register()
                self._obey(record)
            elif isinstance(record, Reply):
                if pending := self._pending.pop(record.id, None):
                    pending.answered(record.body)
                    self._send_next_large()
            elif self.registered:
                self._obey(record)
        return bool(self._inbox)

    def _send_request(self, id: int) -> None:
        pending = self._pending[id]
        is_due = len(pending.request.body) <= _LARGE_BYTES or id == self._large[0]
        if self.registered and is_due:
            pending.sent = True
            self.send(pending.request)

    def _send_next_large(self) -> None:
        if self._large and self._large[0] not in self._pending:
            self._large = deque(filter(self._pending.__contains__, self._large))
            if self._large:
                self._send_request(self._large[0])

    def _register(self) -> None:
        if self.problem:
            self.announce("")
        self.registered = True
        self.problem = self._announced_problem = ""
        self._large = deque(filter(self._pending.__contains__, self._large))
        for id in self._pending:
            self._send_request(id)
        # What changed between our report and its answer was not sent.
        self.report_soon()

    def _unregister(self, problem: str) -> None:
        if self.registered:
            self._lost_at = self._clock()
        self.registered = False
        self._outbox.clear()
        if problem:
            self.problem = problem
            if problem != self._announced_problem:
                self._announced_problem = problem
                self.announce(problem)
        self._arm_retry()

    def _arm_retry(self) -> None:
        if not self.registered and not self._retry_armed:
            self._retry_armed = True
            self._call_later(_RETRY_SECONDS, self._retry)

    def _retry(self) -> None:
        self._retry_armed = False
        if self.registered:
            return
        now = self._clock()
        for pending in list(self._pending.values()):
            timeout = _SENT_TIMEOUT_SECONDS if pending.sent else _UNSENT_TIMEOUT_SECONDS
            if now > max(pending.asked_at, self._lost_at) + timeout:
                del self._pending[pending.request.id]
                pending.answered(encode(self._unreachable(pending.sent)))
        if now < self._lost_at + _SENT_TIMEOUT_SECONDS:  # later, the usual interval will do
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
            text=f"unable to send message to qmaster at {self._address}: "
            f"{self.problem or _NO_ANSWER}. {outcome}",
        )
