"""The whole master but for its sockets and clock: a core, its database, and the turn between.

A turn is any number of events, then `end_turn`, which commits and only then returns messages.

When a write fails, the master is first *short of room*: it lives off a reserve, and takes and
starts no job. With the reserve gone, or pages damaged, it is *stalled*: it stores nothing, but
still sends kills and renews leases.
"""

import sqlite3
import traceback
from collections.abc import Callable

from ..common.ids import RunId
from ..common.protocol.master_execd import (
    Answer,
    CancelRequest,
    Dispatch,
    Reply,
    Report,
    Request,
    Resync,
    RunStatus,
)
from ..common.protocol.user_master import Action, Control, Failure, Problem
from ..common.records import FormatError, Record, encode
from .api.handlers import CHANGING, RequestHandlers
from .api.request_queue import Asked
from .api.waiters import Ticket
from .core import host_sessions
from .core.state_machine import Core
from .db import accounting
from .db.accounting import finished_before
from .db.damage import DAMAGED_JOB, cannot_load, describe_damage, is_damage
from .db.store import Store
from .mail.post import Post
from .model.config import MasterSettings
from .model.outbox import LogLine, Outbox, SendDispatch
from .model.records import Now, RefusedError
from .scheduling.limits import complete_dispatch
from .shared_specs import SharedSpecs

_CHORE_SECONDS = 2.0
_BYTES_PER_STEP = 16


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
        self._post = Post(store)
        self._log = log
        self._vitals = vitals
        self._messages: dict[bytes, list[Record]] = {}
        self._lines: list[LogLine] = []
        self._changes: list[Ticket] = []  # this turn's requests that fail if its commit does
        self._first_dispatches: dict[bytes, list[RunId]] = {}  # of this turn
        self._just_dispatched: dict[bytes, list[RunId]] = {}  # of the last one
        self._chores_at = now.monotonic
        self._answers_from = 0
        self._chores_due = self._damaged = False
        self._load(settings, keys, now)
        store.space.keep_reserve()

    @property
    def busy(self) -> bool:
        """Whether another turn should follow at once, with or without an event."""
        has_more = self.core.state.out.messages or self.handlers.queue or self._post.busy
        return self.core.busy or bool(has_more)

    def receive(self, route: bytes, host: str, records: list[Record], now: Now) -> None:
        """`host` is the name under which the connection's key is admitted."""
        resync = False
        for record in records:
            try:
                resync |= not self._handle(route, host, record, now)
            except sqlite3.Error as error:
                self._cannot_write(error, now)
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
        if now.monotonic >= self._chores_at:
            self._chores_at, self._chores_due = now.monotonic + _CHORE_SECONDS, True

    def end_turn(self, now: Now) -> dict[bytes, list[Record]]:
        chores, self._chores_due = self._chores_due, False
        try:
            self._serve_queued(now)
            if self.handlers.wants_room:
                self._apply()
                self.handlers.offer_room(now)
            self.core.work(now)
            self._apply()
            if chores and not self.core.state.stalled:
                self._answers_from = accounting.trim(
                    self.store, self.core.state, self._answers_from
                )
            self.store.commit()
        except sqlite3.Error as error:
            self._cannot_write(error, now)
        else:
            for route, mail in self._post.after_commit(self.core.state):
                self._messages.setdefault(route, []).append(mail)
            if chores:
                self._specs.forget_unused()
                self._look_after_space(now)
        for line in self._lines:
            self._log(line)
        messages, self._messages = self._messages, {}
        self._just_dispatched, self._first_dispatches = self._first_dispatches, {}
        self._lines, self._changes = [], []
        return messages

    def _load(self, settings: MasterSettings, keys: dict[str, str], now: Now) -> None:
        try:
            self.core = Core(settings, self.store.load(), now)
        except (sqlite3.Error, ValueError, LookupError, TypeError, AttributeError) as error:
            raise cannot_load(self.store.name, error) from None
        self.core.admit(keys, now)
        self._specs = SharedSpecs(self.core.state)
        self.core.state.finished.extend(finished_before(self.store, self.core.state))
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
            self._take_request(Asked(Ticket(route, record.id), record.user, record.body), now)
        elif isinstance(record, CancelRequest):
            self.handlers.waiters.remove(Ticket(route, record.id))
            self.handlers.queue.remove(Ticket(route, record.id))
        elif isinstance(record, Answer):
            self.handlers.on_answer(route, record)
        return True

    def _take_request(self, asked: Asked, now: Now) -> None:
        self.core.state.counters["requests"] += 1
        if self.handlers.queue.is_due(asked):
            self._serve(asked, now)
            return
        try:
            self.handlers.queue.add(asked)
        except RefusedError as error:
            self.handlers.reply(asked.ticket, Failure(problem=error.problem, text=str(error)))

    def _serve_queued(self, now: Now) -> None:
        """execd asks again for what is dropped here, once it has a new session."""
        handlers = self.handlers
        for asked in handlers.queue.take_slice():
            if self.handlers is handlers and asked.ticket.route in self.core.state.sessions:
                self._serve(asked, now)

    def _serve(self, request: Asked, now: Now) -> None:
        ticket = request.ticket
        self._apply()
        self.handlers.queue.charge(request.user, request.size // _BYTES_PER_STEP)
        try:
            body = request.decoded()
        except RefusedError as error:
            self.handlers.reply(ticket, Failure(problem=error.problem, text=str(error)))
            return
        except FormatError as error:
            text = f"the master cannot read the request ({error}); use commands of its release"
            self.handlers.reply(ticket, Failure(problem=Problem.INVALID, text=text))
            return
        is_deletion = isinstance(body, Control) and body.action == Action.DELETE
        if isinstance(body, CHANGING) and not is_deletion:  # a stalled master still kills
            self._changes.append(ticket)
        writing = self.store.db.in_transaction
        try:
            self.handlers.serve(ticket, request.user, body, now)
        except Exception as error:
            changing = isinstance(body, CHANGING) and not self.core.state.stalled
            of_storage = isinstance(error, sqlite3.OperationalError) or is_damage(error)
            if changing and of_storage and isinstance(error, sqlite3.Error):
                raise
            text = f"the master failed on this request ({error!r}); its log has the details"
            details: dict[str, object] = {
                "user": request.user.name,
                "trace": traceback.format_exc(),
            }
            if is_damage(error):
                text = describe_damage(self.store.name, error)
                details = {"user": request.user.name, "why": text}
            self._log(LogLine("a request failed", details, warning=True))
            # It may have left the core half changed, or made SQLite roll the turn back.
            if changing or (writing and not self.store.db.in_transaction):
                self._start_over(now)
            self.handlers.reply(ticket, Failure(problem=Problem.INVALID, text=text))

    def _apply(self) -> None:
        """Write the core's instructions into the open transaction, and hold its messages."""
        state = self.core.state
        while self.core.has_instructions:
            out = self.core.take()
            if not state.stalled:
                self.store.add_jobs(out.new_jobs, state)
                self.store.alter_jobs(out.altered, state)
                self._post.write(state, out.occasions)
            # Before `write`, which deletes the specs of jobs that have ended.
            unstartable = self._hold_messages(out)
            if not state.stalled:
                self.store.write(out, state)
            for run, why in unstartable.items():
                self.core.fail_undispatched(run, why)
            self._lines += out.log
            self.handlers.follow(out)
            if not (state.out.messages or unstartable):
                return

    def _hold_messages(self, out: Outbox) -> dict[RunId, str]:
        """Returns the new runs for which no Dispatch can be made, each with the reason."""
        unstartable: dict[RunId, str] = {}
        for route, message in out.messages:
            if isinstance(message, SendDispatch):
                run, first = message.run, message.first
                try:
                    dispatch = self._complete(message)
                except ValueError as error:
                    # If it was only lost, the roster sends the run back to the queue, and so here.
                    unstartable |= {run: str(error)} if first else {}
                    continue
                if first:
                    self._first_dispatches.setdefault(route, []).append(run)
                records = self._specs.messages_for(route, dispatch, first)
                self._messages.setdefault(route, []).extend(records)
            else:
                self._messages.setdefault(route, []).append(message)
        return unstartable

    def _complete(self, order: SendDispatch) -> Dispatch:
        if (spec := self.store.spec_to_run(order.job)) is None:
            raise ValueError(DAMAGED_JOB)
        return complete_dispatch(order, spec, self.core.state.settings)

    def _cannot_write(self, error: sqlite3.Error, now: Now) -> None:
        state = self.core.state
        self.store.rollback()
        if state.stalled:
            return
        self._damaged = is_damage(error)
        if self._damaged:
            why = state.stalled = describe_damage(self.store.name, error)
        else:
            why = (
                f"{self.store.name} cannot be written ({error}), so the master takes and starts "
                "no job; free space on its disk, and it carries on by itself"
            )
            if self.store.space.draw_on_reserve():
                state.short_of_room = why
            else:
                state.stalled = why
        event = "stalled" if state.stalled else "short of room"
        self._log(LogLine(event, {"why": why}, warning=True))
        refused = dict.fromkeys(self._changes)
        self._start_over(now)
        text = f"qmaster cannot take this request: {why}"
        failure = encode(Failure(problem=Problem.UNREACHABLE, text=text))
        for ticket in refused:
            self._messages.setdefault(ticket.route, []).append(Reply(id=ticket.id, body=failure))
        self._chores_at = now.monotonic + _CHORE_SECONDS

    def _look_after_space(self, now: Now) -> None:
        state = self.core.state
        if state.stalled or state.short_of_room:
            if self._damaged or not self.store.space.has_room_again():
                return
            self._log(LogLine("the database can be written again", {}))
            was_stalled, state.stalled, state.short_of_room = state.stalled, "", ""
            if was_stalled:
                self._start_over(now)
        self.store.space.keep_reserve()

    def _start_over(self, now: Now) -> None:
        """As after a crash: all that is not committed is forgotten; hosts report, and ask again."""
        old = self.core.state
        self.store.rollback()
        self._post.roll_back()
        self._messages = {route: [Resync()] for route in old.sessions}
        self._lines, self._changes, self._first_dispatches = [], [], {}
        self._load(old.settings, old.keys, now)
        state = self.core.state
        state.counters = old.counters
        state.stalled, state.short_of_room = old.stalled, old.short_of_room
