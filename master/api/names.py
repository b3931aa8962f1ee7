"""Finds unfinished jobs by id and name, looking at a bounded number of them."""

import re

from ...common.protocol.jobs import JobSpec, User
from ...common.protocol.user_master import Problem
from ..core.requests.submission import Predecessors
from ..core.requests.validation import MAX_ITEMS
from ..db.store import Store
from ..model.matching.globs import has_wildcards
from ..model.matching.patterns import JobNames, check_name_patterns, job_id
from ..model.records import RefusedError, refuse_bad
from ..model.state import State
from ..model.work import SLICE

MAX_PATTERNS = 100
_MAX_NAMES = 10_000
_LISTED_PER_NAME = 16
_LOOKED_AT_PER_NAME = 100
_LOOKED_AT_PER_PAGE = 2000
_NAMED_PER_PAGE = 500
_STEPS_PER_QUERY = 8
_PLAIN_START = re.compile(r"[^*?[\\]*")


def check_count(items: list[str] | list[int], most: int, what: str) -> None:
    if len(items) > most:
        raise RefusedError(Problem.OVER_LIMIT, f"one request takes {most} {what}; split it")


def find_predecessors(store: Store, state: State, user: User, spec: JobSpec) -> Predecessors:
    jobs, names = _split(state, spec.after_jobs)
    unlisted, until = [], state.work + SLICE
    for name in names:
        found = _own_jobs(store, state, user, name, _LOOKED_AT_PER_NAME, until)
        if found is None or len(found) > _LISTED_PER_NAME:
            unlisted.append(name)
        else:
            jobs.update(found)
    tasks, names = _split(state, spec.after_tasks)
    until = state.work + 2 * SLICE
    for name in names:
        found = _own_jobs(store, state, user, name, SLICE, until)
        tasks.update(found or ())
        if found is None or len(tasks) > MAX_ITEMS:
            text = f'-hold_jid_ad takes {MAX_ITEMS} jobs, and too many have names like "{name}"'
            raise RefusedError(Problem.OVER_LIMIT, f"{text}; give their ids")
    return Predecessors(sorted(jobs), sorted(tasks), tuple(unlisted))


def jobs_after(
    store: Store, state: State, words: list[str], after: int
) -> tuple[list[int], int | None]:
    """Some of the jobs that `words` name, and the id up to which that is all; None if it is."""
    ids, names = _split(state, words)
    matcher = JobNames(names, brackets_too=True)
    state.work += matcher.cost
    most = _LOOKED_AT_PER_PAGE
    queries: list[tuple[str, tuple[str, ...]]] = [("", ())]
    if not matcher.has_patterns:
        queries, most = [("name = ? AND", (it,)) for it in names], most // (len(names) or 1) + 1
    candidates, horizons = {id for id in ids if id > after}, []
    for condition, values in queries:
        query = f"SELECT id FROM jobs WHERE {condition} id > ? ORDER BY id LIMIT ?"
        found = [id for (id,) in store.db.execute(query, (*values, after, most))]
        state.work += _STEPS_PER_QUERY + len(found) // 2
        candidates.update(found)
        horizons += found[most - 1 :]
    horizon, named, until = min(horizons, default=None), [], state.work + SLICE
    for id in sorted(candidates):
        if horizon is not None and id > horizon:
            break
        if job := state.jobs.get(id):
            state.work += 1 + matcher.cost_for(job.name)
            named += [id] * (id in ids or matcher.stand_for(job.name))
            if matcher.has_patterns and (state.work > until or len(named) == _NAMED_PER_PAGE):
                return named, id
    return named, horizon


def _split(state: State, words: list[str]) -> tuple[set[int], list[str]]:
    state.work += len(words)
    numbers = list(map(job_id, words))
    names = sorted({word for word, id in zip(words, numbers, strict=True) if id is None})
    check_count(names, _MAX_NAMES, "job names")
    check_count(list(filter(has_wildcards, names)), MAX_PATTERNS, "patterns")
    refuse_bad(check_name_patterns, names)
    return {id for id in numbers if id is not None}, names


def _own_jobs(
    store: Store, state: State, user: User, word: str, most: int, until: int
) -> list[int] | None:
    """None if that would mean looking at more than `most` jobs, or working past `until`."""
    if state.work > until:
        return None
    first = last = word
    if has_wildcards(word) and (start := _PLAIN_START.match(word)):
        first, last = start[0], f"{start[0]}\U0010ffff"
    query = "SELECT id FROM jobs WHERE name BETWEEN ? AND ? LIMIT ?"
    rows = store.db.execute(query, (first, last, most)).fetchall()
    matcher = JobNames([word], brackets_too=True)
    state.work += _STEPS_PER_QUERY + len(rows) + matcher.cost
    if len(rows) == most:
        return None
    found = []
    for job in (state.jobs[id] for (id,) in rows if id in state.jobs):
        if job.owner.uid == user.uid:
            state.work += matcher.cost_for(job.name)
            if state.work > until + most:
                return None
            found += [job.id] * matcher.stand_for(job.name)
    return found
