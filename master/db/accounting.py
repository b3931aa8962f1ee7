"""Accounting and events on disk: reading them in pages, and trimming them."""

import json
import math
import sqlite3
from contextlib import suppress
from itertools import takewhile

from ...common.protocol.jobs import User
from ...common.protocol.user_master import (
    Accounting,
    AccountingRecord,
    Events,
    JobEvent,
    Problem,
    ReadAccounting,
    ReadEvents,
)
from ...common.records import FormatError, decode_as
from ..model.history.finished import LISTED, FinishedJob
from ..model.matching.patterns import check_name_patterns, job_id, name_glob
from ..model.records import RefusedError, refuse_bad
from ..model.state import State
from .store import Store

_RECORDS_PER_PAGE = 250
_BYTES_PER_PAGE = 1 << 20
_ROWS_SCANNED = 20_000
_EVENTS_PER_PAGE = 1000
_EVENT_BYTES_PER_PAGE = 256 << 10
_JOBS_LOOKED_UP = 1000
_STEPS_PER_RECORD = 60
_ROWS_TRIMMED = 2000
_ANSWER_SECONDS = 7 * 86400


def read_cursor(cursor: str, parts: int = 1) -> list[int]:
    numbers = [job_id(part) for part in cursor.split(":")] if cursor else [0] * parts
    if len(numbers) != parts or None in numbers:
        raise RefusedError(Problem.INVALID, "that cursor is not one of this master's; start again")
    return [number or 0 for number in numbers]


def read_accounting(store: Store, state: State, user: User, request: ReadAccounting) -> Accounting:
    (after,) = read_cursor(request.cursor)
    (last,) = store.db.execute("SELECT coalesce(max(id), 0) FROM accounting").fetchone()
    refuse_bad(check_name_patterns, [request.job])
    glob = name_glob(request.job)
    where, until = _accounting_filter(request, glob), _end_of_scan(store, request, glob, after)
    until = last if until is None else until
    state.work += _ROWS_SCANNED // 8 if until < last else 0
    rows = store.db.execute(
        f"SELECT id, record FROM accounting WHERE id > :after AND id <= :until {where} "
        f"ORDER BY id LIMIT {_RECORDS_PER_PAGE}",
        {"after": after, "until": until, "owner": request.owner, "job": request.job, "glob": glob}
        | {"since": request.ended_since}
        | (request.tasks.fields() if request.tasks else {}),
    )
    records: list[AccountingRecord] = []
    size = 0
    for id, blob in rows:
        record = decode_as(AccountingRecord, blob)
        if not state.may_control(user, record.owner):
            result = record.result.replace(autopsy="", leftovers=[])
            record = record.replace(result=result, output=None)
        records.append(record)
        size += len(blob)
        if len(records) == _RECORDS_PER_PAGE or size > _BYTES_PER_PAGE:
            until = id
            break
    rows.close()
    state.work += _STEPS_PER_RECORD * len(records) + size // 64
    return Accounting(records=records, next=str(until) if until < last else "")


def _end_of_scan(store: Store, request: ReadAccounting, glob: str | None, after: int) -> int | None:
    """The last row that one page may look at, among those that an index leaves."""
    indexed = "" if glob else _accounting_filter(ReadAccounting(job=request.job), None)
    # SQLite may compare each character of a pattern with each of a name.
    rows = _ROWS_SCANNED // (1 + len(glob or "") // 2)
    query = f"SELECT id FROM accounting WHERE id > :after {indexed} ORDER BY id LIMIT 1 OFFSET :n"
    row = store.db.execute(query, {"after": after, "job": request.job, "n": rows}).fetchone()
    return row and int(row[0])


def _accounting_filter(request: ReadAccounting, glob: str | None) -> str:
    where = " AND owner_name = :owner" if request.owner else ""
    where += " AND at >= :since" if request.ended_since else ""
    if job_id(request.job) is not None:
        where += " AND job = CAST(:job AS INTEGER)"
    elif request.job:
        where += " AND (+name GLOB :glob OR +name = :job)" if glob else " AND name = :job"
    if request.tasks:
        where += " AND max(task, 1) BETWEEN :first AND :last"
        where += " AND (max(task, 1) - :first) % :step = 0"
    return where


def finished_before(store: Store, state: State) -> list[FinishedJob]:
    """For a master that has just started. These records do not hold an array's range."""
    query = (
        "SELECT record FROM accounting WHERE id IN (SELECT max(id) FROM accounting NOT INDEXED "
        "WHERE id > (SELECT max(id) FROM accounting) - ? GROUP BY job ORDER BY 1 DESC LIMIT ?) "
        "ORDER BY id"
    )
    jobs = []
    # Damaged history must not stop a start.
    with suppress(sqlite3.DatabaseError, FormatError, TypeError):
        for (blob,) in store.db.execute(query, (_ROWS_SCANNED, LISTED)).fetchall():
            it = decode_as(AccountingRecord, blob)
            slots = sum(it.hosts.values())
            job = FinishedJob(
                it.run.job, it.name, it.owner.name, it.submitted_at, slots, it.project, None
            )
            jobs += [] if job.id in state.jobs else [job]
    return jobs


def read_events(store: Store, state: State, user: User, request: ReadEvents) -> Events:
    until = last = state.cluster.last_event
    jobs = set(request.jobs)
    values: tuple[object, ...]
    if len(jobs) == 1:  # the index then gives the order too, however long the backlog
        source, values = "events WHERE job = ?", (request.jobs[0],)
    elif jobs:  # no index does, so go through a stretch of the log
        first = _first_event(store, jobs, request.cursor, last)
        until = min(last, first + _ROWS_SCANNED)
        source, values = "events WHERE id BETWEEN ? AND ?", (first, until)
    elif request.session:
        source, values = "events WHERE session = ? AND uid = ?", (request.session, user.uid)
    else:
        raise RefusedError(Problem.INVALID, "name the jobs or the session to wait for")
    rows = store.db.execute(
        f"SELECT id, job, record FROM {source} AND id > ? ORDER BY id", (*values, request.cursor)
    )
    events: list[JobEvent] = []
    size = 0
    for id, job, record in rows:
        state.work += 1
        if not jobs or job in jobs:
            events.append(decode_as(JobEvent, record))
            size += len(record)
            if len(events) == _EVENTS_PER_PAGE or size > _EVENT_BYTES_PER_PAGE:
                until = id
                break
    rows.close()
    state.work += 8 * len(events) + size // 16 + len(jobs)
    listed = (user.uid, request.session) in state.session_jobs
    (oldest,) = store.db.execute("SELECT coalesce(min(id), ?) FROM events", (last + 1,)).fetchone()
    return Events(
        events=events,
        cursor=until,
        finished=until >= last and (state.jobs.keys().isdisjoint(jobs) if jobs else not listed),
        trimmed=request.cursor + 1 < oldest,
    )


def _first_event(store: Store, jobs: set[int], after: int, last: int) -> int:
    """No event of these jobs comes between `after` and this one."""
    query, values = (
        "SELECT min(events.id) FROM events WHERE events.id > :after",
        {"after": after, "jobs": ""},
    )
    if len(jobs) <= _JOBS_LOOKED_UP:
        query = f"SELECT min(({query} AND job = value)) FROM json_each(:jobs)"
        values["jobs"] = json.dumps(list(jobs))
    return int(store.db.execute(query, values).fetchone()[0] or last)


def trim(store: Store, state: State, answers_from: int) -> int:
    """Delete a bounded number of the oldest rows. Returns the next `answers_from`."""
    settings, now = state.settings, state.now.wall
    if settings.keep_history or settings.max_history:
        before = now - settings.keep_history if settings.keep_history else -math.inf
        most = settings.max_history or math.inf
        _trim_log(store, "events", before, most)
        if count := _trim_log(store, "accounting", before, most):
            state.counters["accounting_deleted"] += count
            state.log("deleted accounting, as keep_history or max_history asks", records=count)
    # The answer to a Submit stays while its job does, so these are swept in rounds.
    rows = store.db.execute(
        "SELECT id, at, job FROM answers WHERE id > ? ORDER BY id LIMIT ?",
        (answers_from, _ROWS_TRIMMED),
    )
    old = [(id, job) for id, _, job in takewhile(lambda row: row[1] < now - _ANSWER_SECONDS, rows)]
    rows.close()
    if spent := [(id,) for id, job in old if job not in state.jobs]:
        store.db.executemany("DELETE FROM answers WHERE id = ?", spent)
    return old[-1][0] if len(old) == _ROWS_TRIMMED else 0


def _trim_log(store: Store, table: str, before: float, most: float) -> int:
    first = store.db.execute(f"SELECT id, at FROM {table} ORDER BY id LIMIT 1").fetchone()
    (last,) = store.db.execute(f"SELECT max(id) FROM {table}").fetchone()
    if first and (first[1] < before or first[0] <= last - most):
        return store.db.execute(
            f"DELETE FROM {table} WHERE id < ? AND (at < ? OR id <= ?)",
            (first[0] + _ROWS_TRIMMED, before, last - most),
        ).rowcount
    return 0
