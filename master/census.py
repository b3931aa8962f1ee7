"""Who holds and who waits for what, counted in slices between the master's turns."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from copy import copy
from dataclasses import dataclass, field

from .model.history.waits import WaitHistogram
from .model.records import Job
from .model.state import State

STEPS_PER_SLICE = 2000
RESOURCES = ("slots", "gpu", "memory")
OTHER_USERS = "(others)"
_EDGES_PER_STEP = 4


@dataclass(slots=True)
class UserFigures:
    slots: float = 0.0
    gpu: float = 0.0
    memory: float = 0.0
    waiting: float = 0.0  # tasks that wait only for room
    recent: float = 0.0  # fair share's slot-seconds
    longest_wait: float = 0.0

    def add(self, other: "UserFigures") -> None:
        for name in (*RESOURCES, "waiting", "recent"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.longest_wait = max(self.longest_wait, other.longest_wait)


@dataclass(slots=True)
class Census:
    # By resource, then by "used", "free" or "unavailable".
    capacity: dict[str, dict[str, float]] = field(default_factory=dict)
    queue_slots: dict[str, float] = field(default_factory=dict)
    tasks: Counter[str] = field(default_factory=Counter)
    users: dict[str, UserFigures] = field(default_factory=lambda: defaultdict(UserFigures))
    longest_wait: float = 0.0
    waits: WaitHistogram = field(default_factory=WaitHistogram)


def take_census(state: State) -> Generator[None, None, Census]:
    """Yields after each slice. The state may change meanwhile, so figures are a moment apart."""
    census, steps = Census(), 0
    for cost in _count(state, census):
        if (steps := steps + cost) >= STEPS_PER_SLICE:
            steps = 0
            yield
    census.longest_wait = max((it.longest_wait for it in census.users.values()), default=0.0)
    census.users = _largest_users(census.users, state.settings.metrics_users)
    census.waits = WaitHistogram(list(state.waits.counts), state.waits.seconds)
    return census


def _count(state: State, census: Census) -> Iterator[int]:
    """Yields the cost of each step."""
    census.capacity = {it: dict.fromkeys(("used", "free", "unavailable"), 0.0) for it in RESOURCES}
    census.queue_slots = dict.fromkeys(map(str, state.settings.queues), 0.0)
    census.tasks.update(dict.fromkeys(("running", "waiting", "held", "error"), 0))
    for host in list(state.hosts.values()):
        rest, facts = "free" if host.condition[0] == "up" else "unavailable", host.record.facts
        totals = facts.slots, facts.gpus, facts.job_memory or facts.memory
        for name, total in zip(RESOURCES, totals, strict=True):
            census.capacity[name]["used"] += (used := host.used.get(name, 0))
            census.capacity[name][rest] += max(0, total - used)
        yield len(RESOURCES)
    for run in list(state.runs.values()):
        if job := state.jobs.get(run.id.job):
            census.tasks["running"] += 1
            user = census.users[job.owner.name]
            for amounts in (it.amounts for it in run.shares.values()):
                user.slots += (slots := amounts.get("slots", 0))
                user.gpu += amounts.get("gpu", 0)
                user.memory += amounts.get("memory", 0)
                census.queue_slots[run.queue] = census.queue_slots.get(run.queue, 0) + slots
        yield 1 + len(run.shares)
    for id in list(state.jobs):
        job = state.jobs.get(id)
        yield from _count_waiting(state, census, job) if job and job.waiting else (1,)
    for name, charges in list(state.fair_share.users.items()):
        charges_now = copy(charges)
        charges_now.advance(state.now.wall)
        if charges_now.amount >= 1 or name in census.users:
            census.users[name].recent = charges_now.amount
        yield 2


def _count_waiting(state: State, census: Census, job: Job) -> Iterator[int]:
    if job.rules.array is None:
        total, failed, cost = 1, int(bool(job.failed)), 1
        ready = int(state.next_position(job) is not None)
    else:
        others = [job.failed, job.held, job.paused, *state.blocked_tasks(job)]
        cost = 5 + len(job.waiting.edges) // _EDGES_PER_STEP
        total, failed, able = len(job.waiting), len(job.waiting & job.failed), job.waiting
        for tasks in others:
            if tasks and able:
                able -= tasks
                yield (len(able.edges) + len(tasks.edges)) // _EDGES_PER_STEP
        ready = 0 if job.unmet_dependencies else len(able)
        if limit := job.rules.max_running:
            ready = min(ready, max(0, limit - len(job.runs or ())))
    census.tasks["error"] += failed
    census.tasks["held"] += total - failed - ready
    if ready:
        census.tasks["waiting"] += ready
        user = census.users[job.owner.name]
        user.waiting += ready
        if not job.runs:
            since = max(job.submitted_at, job.rules.not_before or 0.0)
            user.longest_wait = max(user.longest_wait, state.now.wall - since)
    yield cost


def _largest_users(users: dict[str, UserFigures], most: int) -> dict[str, UserFigures]:
    def size(name: str) -> tuple[float, float, float]:
        return users[name].slots, users[name].waiting, users[name].recent

    kept = {name: users[name] for name in heapq.nlargest(most, users, key=size)}
    others = UserFigures()
    for name in users.keys() - kept.keys():
        others.add(users[name])
    return kept | {OTHER_USERS: others}
