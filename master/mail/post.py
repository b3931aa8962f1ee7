"""Decides which occasions get a mail, and finds it a host."""

import contextlib
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from ...common.protocol.master_execd import SendMail
from ...common.records import FormatError, decode_as, encode
from ..db.store import Store
from ..model.mail_addresses import recipients
from ..model.outbox import Occasion, OccasionKind
from ..model.state import State
from .letters import ArrayTally, Letter, about_array, about_run, as_message, is_aborted

_MOST_WAITING = 10_000
_PER_TURN = 10
# The letters of -m that ask for each. As in Grid Engine, e covers an abort too.
_ASKED_BY = {
    OccasionKind.BEGAN: "b",
    OccasionKind.SUSPENDED: "s",
    OccasionKind.AGAIN: "a",
    OccasionKind.ERROR: "ae",
}


class _Mail(NamedTuple):
    job: int
    submit_host: str
    recipients: list[str]
    letter: Letter


class Post:
    """Mail leaves only after its cause is committed, so none is repeated. A crash can lose it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._uncommitted: list[_Mail] = []
        self._waiting: deque[_Mail] = deque()
        self.busy = False

    def write(self, state: State, occasions: list[Occasion]) -> None:
        """Call while the jobs' specs are still stored."""
        for occasion in occasions:
            job = occasion.job
            if job.rules.array:
                letter = self._for_array(occasion, state.now.wall)
            else:
                letter = about_run(occasion, state.now.wall) if _is_wanted(occasion, "ae") else None
            spec = self._store.spec(job.id) if letter else None
            if letter and spec and (addresses := recipients(spec, job.owner.name)):
                self._uncommitted.append(_Mail(job.id, job.submit_host, addresses, letter))

    def roll_back(self) -> None:
        self._uncommitted.clear()

    def after_commit(self, state: State) -> Iterator[tuple[bytes, SendMail]]:
        """A few at a time, each with the route of its host."""
        self.busy = False
        if not (self._waiting or self._uncommitted):
            return
        room = _MOST_WAITING - len(self._waiting)
        if dropped := self._uncommitted[room:]:
            state.warn("mail was dropped", job=dropped[0].job, why="too many wait for a mailer")
        self._waiting += self._uncommitted[:room]
        self._uncommitted.clear()
        for _ in range(min(_PER_TURN, len(self._waiting))):
            if (route := _route_for(state, self._waiting[0].submit_host)) is None:
                if not state.has_mailer:  # otherwise that host is only away
                    self._waiting.clear()
                return
            mail = self._waiting.popleft()
            yield route, SendMail(job=mail.job, message=as_message(mail.letter, mail.recipients))
        self.busy = bool(self._waiting)

    def _for_array(self, occasion: Occasion, now: float) -> Letter | None:
        """One mail for the first task of each kind, and a summary."""
        job, db = occasion.job, self._store.db
        row = db.execute("SELECT record FROM array_tallies WHERE job = ?", (job.id,)).fetchone()
        tally, letter = ArrayTally(), None
        with contextlib.suppress(FormatError):
            tally = decode_as(ArrayTally, row[0]) if row else tally
        if occasion.kind == OccasionKind.OVER:
            db.execute("DELETE FROM array_tallies WHERE job = ?", (job.id,))
            wanted = "e" in job.rules.mail or ("a" in job.rules.mail and tally.aborted)
            return about_array(job, tally, now) if wanted and tally.endings else None
        before = tally
        if occasion.deleted:
            tally = tally.replace(deleted=tally.deleted + occasion.deleted)
        if occasion.run and occasion.result:
            tally = tally.with_run(occasion.result)
            if occasion.kind == OccasionKind.ENDED:
                tally = tally.with_ending(occasion.run.id.array_index, occasion.result)
        # The summary tells of an end, and of the last task's abort.
        is_early = bool(job.unfinished) and occasion.result and is_aborted(occasion.result)
        is_news = occasion.kind not in tally.told and _is_wanted(occasion, "a")
        if is_news and (is_early or occasion.kind != OccasionKind.ENDED):
            tally = tally.replace(told=[*tally.told, occasion.kind])
            letter = about_run(occasion, now)
        if tally is not before:
            db.execute(
                "INSERT OR REPLACE INTO array_tallies VALUES (?, ?)", (job.id, encode(tally))
            )
        return letter


def _is_wanted(occasion: Occasion, for_an_abort: str) -> bool:
    letters = _ASKED_BY.get(occasion.kind, "")
    if occasion.kind == OccasionKind.ENDED and occasion.result:
        letters = for_an_abort if is_aborted(occasion.result) else "e"
    return not set(letters).isdisjoint(occasion.job.rules.mail)


def _route_for(state: State, submit_host: str) -> bytes | None:
    """A bare user name means most on the host where the job was submitted."""
    first = state.hosts.get(submit_host)
    if first and first.route is not None and first.record.facts.sends_mail:
        return first.route
    able = (route for route, host in state.sessions.items() if host.record.facts.sends_mail)
    return next(able, None)
