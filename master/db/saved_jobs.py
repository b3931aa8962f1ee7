"""Reads the table of jobs. A damaged row costs that job, and not the master's start."""

import functools
import sqlite3
from collections.abc import Iterator

import msgpack

from ...common.protocol.jobs import User
from ...common.records import Record, decode_as, encode
from ..core.state_machine import SavedJob
from ..model.dependencies.holds import KINDS
from ..model.job_class import JobNeeds
from ..model.records import PLAIN_RULES, JobRules
from ..model.tasksets import NO_TASKS, TaskSet

_UNREADABLE = (ValueError, TypeError, msgpack.UnpackException)
_TEXTS = "CAST(name AS BLOB), CAST(submit_host AS BLOB), CAST(session AS BLOB)"


def saved_jobs(db: sqlite3.Connection, damaged: set[int]) -> Iterator[SavedJob]:
    """What cannot be read gets a stand-in, and its job goes into `damaged`, never to start."""
    rows = db.execute(
        f"SELECT id, {_TEXTS}, submitted_at, priority, owner, needs, rules, progress, "
        "coalesce((SELECT length(spec) + 1023 FROM specs WHERE job = id), 0) / 1024 "
        "FROM jobs ORDER BY id"
    )
    for id, name, host, session, submitted_at, priority, owner, needs, rules, progress, kib in rows:
        known_rules = PLAIN_RULES if rules is None else _read(JobRules, rules)
        job_rules = known_rules if isinstance(known_rules, JobRules) else PLAIN_RULES
        tasks = _task_sets(progress)
        if not (known_rules and tasks and _read(User, owner) and _read(JobNeeds, needs)):
            damaged.add(id)
            tasks = tasks or _all_in_error(job_rules)
            needs = needs if _read(JobNeeds, needs) else encode(JobNeeds())
            owner = owner if _read(User, owner) else _unknown_owner()
        yield SavedJob(
            id=id,
            name=name.decode(errors="replace"),
            owner=owner,
            submit_host=host.decode(errors="replace"),
            submitted_at=submitted_at,
            priority=priority,
            session=session.decode(errors="replace"),
            needs=needs,
            rules=job_rules,
            progress=tasks,
            kib=kib,
        )


@functools.lru_cache(maxsize=256)
def _read(kind: type[Record], blob: bytes) -> Record | None:
    try:
        return decode_as(kind, blob)
    except _UNREADABLE:
        return None


@functools.lru_cache(maxsize=16)
def _task_sets(progress: bytes) -> list[TaskSet] | None:
    try:
        sets = msgpack.unpackb(progress, use_list=False)
        whole = all(
            len(edges) % 2 == 0 and edges == tuple(sorted(set(map(abs, edges)))) for edges in sets
        )
        whole = whole and len(sets) in (4, 4 + len(KINDS))
        return [TaskSet.from_edges(edges) for edges in sets] if whole else None
    except _UNREADABLE:
        return None


def _all_in_error(rules: JobRules) -> list[TaskSet]:
    """Nothing says which of them have run."""
    array = rules.array
    tasks = TaskSet.span(0, len(range(array.first, array.last + 1, array.step)) if array else 1)
    return [tasks, NO_TASKS, tasks, NO_TASKS]


def _unknown_owner() -> bytes:
    """Only a manager can then delete the job."""
    return encode(User(name="root", uid=0, gid=0, group="root"))
