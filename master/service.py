"""The whole master but for its sockets and clock: a core, its database, and the turn between.

A turn is any number of events, then `end_turn`, which commits and only then returns messages.
"""

import sqlite3
import traceback
from collections.abc import Callable

from ..common.ids import RunId
from ..common.protocol.master_execd import (
    Answer,
    CancelRequest,
    Reply,
    Report,
    Request,
    Resync,
    RunStatus,
)
from ..common.protocol.user_master import Failure, Problem
from ..common.records import FormatError, Record, decode, encode
from .api.handlers import CHANGING, RequestHandlers
from .api.waiters import Ticket
from .core import host_sessions
from .core.state_machine import Core
from .db import accounting
from .db.store import Store
from .model.config import MasterSettings
from .model.outbox import LogLine, Outbox, SendDispatch
from .model.records import Now
from .scheduling.limits import complete_dispatch

_TRIM_SECONDS = 2.0
_PROBE_SECONDS = 2.0


class Master:
    def __init__(
        self,
        settings: MasterSettings,
        store: Store,
        keys: dict[str, str],
        now: Now,
        log: Callable[[LogLine], None] = lambda line: None,
        vitals: Callable[[], dict[str, float]] = dict,
    ) -> None:
        """`keys` holds the public key of each admitted host, by name."""
        self.store = store
        self._log = log
        self._vitals = vitals
        self._messages: dict[bytes, list[Record]] = {}
        self._lines: list[LogLine] = []
        self._asked: list[Ticket] = []  # in this turn
        self._first_dispatches: dict[bytes, list[RunId]] = {}  # of this turn
        self._just_dispatched: dict[bytes, list[RunId]] = {}  # of the last one
        self._chores_at = now.monotonic
        self._answers_from = 0
        self._load(settings, keys, now)

    @property
    def busy(self) -> bool:
        """Whether another turn should follow at once, with or without an event."""
        return self.core.busy or bool(self.core.state.out.messages)

    def receive(self, route: bytes, host: str, records: list[Record], now: Now) -> None:
        """`host` is the name under which the connection's key is admitted."""
        resync = False
        for record in records:
            try:
                resync |= not self._handle(route, host, record, now)
            except sqlite3.Error as error:
                self._stall(error, now)
        if resync and route not in self.core.state.sessions:
            self.core.state.out.messages.append((route, Resync()))

    def refuse(self, route: bytes, host: str, problem: str) -> None:
        host_sessions.refuse(self.core.state, route, host, problem)

    def undelivered(self, route: bytes, now: Now, nothing_sent: bool = False) -> None:
        """A route's messages could not all be sent. Call it before any later event.

        With `nothing_sent`, it is certain that none left, and new runs go back to the queue.
        """
        never_sent = self._just_dispatched.pop(route, []) if nothing_sent else []
        self.core.disconnected(route, never_sent, now)

    def tick(self, now: Now) -> None:
        self.core.tick(now)
        self.handlers.tick()
        if now.monotonic < self._chores_at:
            return
        stalled = self.core.state.stalled
        self._chores_at = now.monotonic + (_PROBE_SECONDS if stalled else _TRIM_SECONDS)
        try:
            if stalled:
                self.store.probe()
                self._log(LogLine("the database can be written again", {}))
                self._start_over("the master is reloading its database; try again", now)
            else:
                self._answers_from = accounting.trim(
                    self.store, self.core.state, self._answers_from
                )
        except sqlite3.Error as error:
            self._stall(error, now)

    def end_turn(self, now: Now) -> dict[bytes, list[Record]]:
        try:
            self.core.work(now)
            self._apply()
            self.store.commit()
        except sqlite3.Error as error:
            self._stall(error, now)
        for line in self._lines:
            self._log(line)
        messages, self._messages = self._messages, {}
        self._just_dispatched, self._first_dispatches = self._first_dispatches, {}
        self._lines, self._asked = [], []
        return messages

    def _load(self, settings: MasterSettings, keys: dict[str, str], now: Now) -> None:
        self.core = Core(settings, self.store.load(), now)
        self.core.admit(keys, now)
        self.handlers = RequestHandlers(self.core, self.store, self._vitals)

    def _handle(self, route: bytes, host: str, record: Record, now: Now) -> bool:
        """False if the record came on a connection that has no session."""
        if isinstance(record, Report):
            self.core.report(route, host, record, now)
        elif route not in self.core.state.sessions:
            return False
        elif isinstance(record, RunStatus):
            self.core.status(route, record, now)
        elif isinstance(record, Request):
            self._serve(Ticket(route, record.id), record, now)
        elif isinstance(record, CancelRequest):
            self.handlers.waiters.remove(Ticket(route, record.id))
        elif isinstance(record, Answer):
            self.handlers.on_answer(route, record)
        return True

    def _serve(self, ticket: Ticket, request: Request, now: Now) -> None:
        self._asked.append(ticket)
        self.core.state.counters["requests"] += 1
        self._apply()
        try:
            body = decode(request.body)
        except FormatError as error:
            text = f"the master cannot read the request ({error}); use commands of its release"
            self.handlers.reply(ticket, Failure(problem=Problem.INVALID, text=text))
            return
        try:
            self.handlers.serve(ticket, request.user, body, now)
        except sqlite3.OperationalError:
            raise
        except Exception as error:
            details: dict[str, object] = {
                "user": request.user.name,
                "trace": traceback.format_exc(),
            }
            self._log(LogLine("a request failed", details, warning=True))
            if isinstance(body, CHANGING):  # it may have left the core half changed
                self._asked.remove(ticket)
                self._start_over("the master is reloading its database; try again", now)
            text = f"the master failed on this request ({error!r}); its log has the details"
            self.handlers.reply(ticket, Failure(problem=Problem.INVALID, text=text))

    def _apply(self) -> None:
        """Write the core's instructions into the open transaction, and hold its messages."""
        state = self.core.state
        while self.core.has_instructions:
            out = self.core.take()
            if not state.stalled:
                self.store.add_jobs(out.new_jobs)
            # Before `write`, which deletes the specs of jobs that have ended.
            self._hold_messages(out)
            if not state.stalled:
                self.store.write(out, state)
            self._lines += out.log
            self.handlers.follow(out)
            if not state.out.messages:
                return

    def _hold_messages(self, out: Outbox) -> None:
        for route, message in out.messages:
            if isinstance(message, SendDispatch):
                run = message.draft.run
                if message.first:
                    self._first_dispatches.setdefault(route, []).append(run)
                spec = self.store.spec(run.job)
                message = complete_dispatch(message, spec, self.core.state.settings)
            self._messages.setdefault(route, []).append(message)

    def _stall(self, error: sqlite3.Error, now: Now) -> None:
        if self.core.state.stalled:
            self.store.rollback()
            return
        why = (
            f"{self.store.name} cannot be written ({error}), so the master starts and kills "
            "nothing; free space on its disk, and the master carries on by itself"
        )
        self._log(LogLine("stalled", {"why": why}, warning=True))
        self._start_over(f"qmaster cannot take this request: {why}", now)
        self.core.state.stalled = why
        self._chores_at = now.monotonic + _PROBE_SECONDS

    def _start_over(self, why: str, now: Now) -> None:
        """As after a crash: forget all that is not committed, and have the hosts report."""
        old = self.core.state
        self.store.rollback()
        self._messages, self._lines, self._first_dispatches = {}, [], {}
        failure = encode(Failure(problem=Problem.UNREACHABLE, text=why))
        for ticket in dict.fromkeys(self._asked + self.handlers.waiters.tickets()):
            self._messages.setdefault(ticket.route, []).append(Reply(id=ticket.id, body=failure))
        for route in old.sessions:
            self._messages.setdefault(route, []).append(Resync())
        self._asked = []
        self._load(old.settings, old.keys, now)
        self.core.state.counters = old.counters
