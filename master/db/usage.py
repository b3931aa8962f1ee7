"""Sums the accounting a page at a time, so that no length of history delays the master."""

import json
from itertools import pairwise
from operator import add

from ...common.protocol.usage import GROUPINGS, SumUsage, UsagePage, UsageRow
from ...common.protocol.user_master import AccountingRecord, Problem
from ...common.records import FormatError, build, peek
from ..model.history.usage import by_period
from ..model.records import RefusedError
from ..model.state import State
from .accounting import read_cursor
from .store import Store

ROWS_SCANNED = 10_000
RECORDS_PER_PAGE = 500
BYTES_PER_PAGE = 1 << 20
MOST_EDGES = 1300  # a century of months
MOST_NAMES = 1000
_LONGEST_NAME = 256
_STEPS_PER_RECORD = 20
_PARTS_PER_PAGE = 1000  # a run has one for each of its periods

_Key = tuple[str, str, str, int, str, int]  # the fields of a UsageRow


def sum_usage(store: Store, state: State, request: SumUsage) -> UsagePage:
    """The first page fixes the last record, so a busy cluster's sum ends too."""
    _check(request)
    after, last = read_cursor(request.cursor, 2)
    if not request.cursor:
        (last,) = store.db.execute("SELECT coalesce(max(id), 0) FROM accounting").fetchone()
    (first,) = store.db.execute("SELECT coalesce(min(id), 1) FROM accounting").fetchone()
    after = max(after, first - 1)
    until = min(last, after + ROWS_SCANNED)
    users = "AND owner_name IN (SELECT value FROM json_each(:users))" if request.users else ""
    rows = store.db.execute(
        "SELECT id, CAST(record AS BLOB) FROM accounting WHERE id > :after AND id <= :until "
        f"AND at >= :since {users} ORDER BY id",
        {"after": after, "until": until, "since": request.edges[0]}
        | {"users": json.dumps(request.users)},
    )
    totals: dict[_Key, list[float]] = {}
    projects, queues, by = set(request.projects), set(request.queues), request.by
    count = size = parts = unreadable = 0
    for count, (id, blob) in enumerate(rows, 1):
        if (record := _read(blob)) is None:
            unreadable += 1
        elif (not projects or record.project in projects) and (
            not queues or record.queue in queues
        ):
            group = (
                record.owner.name if "user" in by else "",
                record.project if "project" in by else "",
                record.queue if "queue" in by else "",
                record.run.job if "job" in by else 0,
                record.name if "job" in by else "",
            )
            for period, sums in by_period(record, request.edges):
                before = totals.get(key := (*group, period))
                totals[key] = list(map(add, before, sums) if before else sums)
                parts += 1
        size += len(blob)
        if count == RECORDS_PER_PAGE or size > BYTES_PER_PAGE or parts >= _PARTS_PER_PAGE:
            until = id
            break
    rows.close()
    state.work += _STEPS_PER_RECORD * (count + parts) + size // 64 + (until - after) // 4
    return UsagePage(
        rows=[
            UsageRow(
                user=user, project=project, queue=queue, job=job, name=name, period=at, sums=sums
            )
            for (user, project, queue, job, name, at), sums in totals.items()
        ],
        unreadable=unreadable,
        progress=(until - first) / (last - first) if first <= until < last else 1.0,
        next=f"{until}:{last}" if until < last else "",
    )


def _read(blob: bytes) -> AccountingRecord | None:
    try:
        _, fields = peek(blob)
        if isinstance(fields, dict):  # checking what no sum needs would double the time
            fields.pop("output", None)
            if isinstance(result := fields.get("result"), dict) and result.get("wall_time"):
                fields.pop("timeline", None)
        return build(AccountingRecord, fields)
    except FormatError:
        return None


def _check(request: SumUsage) -> None:
    filters = request.users, request.projects, request.queues
    if sum(map(len, filters)) > MOST_NAMES or any(
        len(name) > _LONGEST_NAME for names in filters for name in names
    ):
        text = (
            f"name at most {MOST_NAMES} users, projects and queues, of {_LONGEST_NAME} characters"
        )
        raise RefusedError(Problem.OVER_LIMIT, text)
    edges = request.edges
    if not 2 <= len(edges) <= MOST_EDGES or any(a >= b for a, b in pairwise(edges)):
        raise RefusedError(Problem.INVALID, f"give 2 to {MOST_EDGES} times, in rising order")
    if len(request.by) > len(GROUPINGS) or not set(request.by) <= set(GROUPINGS):
        raise RefusedError(Problem.INVALID, f"usage is summed by {', '.join(GROUPINGS)}")
