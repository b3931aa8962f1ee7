"""Works out when and where a waiting job will have room, and what must be kept for it till then."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice
from operator import itemgetter

from ..model.job_class import EXCLUSIVE, PlacementChoice
from ..model.records import Host, Job, Run
from ..model.resources import add_amounts
from ..model.state import State
from .placement import Hold, choices_of, room_in_pool, room_on, smallest_size
from .quotas import allowances

_OVERRUN = 300.0  # a run this far past its limit is stuck, so its end is unknown
_POOL, _SPECIAL, _MEMORY, _SLOTS = range(4)


@dataclass(slots=True)
class Reservation:
    job: Job
    choice: PlacementChoice
    at: float  # wall time; infinite if it depends on runs with no time limit
    claims: dict[Host | None, dict[str, float]]  # None is the cluster's pool
    steps: int = 0  # what it cost to work out

    def holds(self, state: State) -> Iterator[tuple[Host | None, Hold]]:
        """The claims, less what runs will have given back by then."""
        for host, claim in self.claims.items():
            amounts = dict(claim)
            for run in self._ending(state, host):
                for name, amount in _held_by(run, host).items():
                    if name in amounts:
                        amounts[name] -= amount
            if amounts := {name: amount for name, amount in amounts.items() if amount > 0}:
                yield host, Hold(self.at, amounts)

    def quota_hold(self, state: State) -> Hold:
        """What the job will add to its owner's use."""
        amounts: dict[str, float] = {}
        for host, claim in self.claims.items():
            add_amounts(amounts, claim)
            for run in self._ending(state, host):
                if state.jobs[run.id.job].owner.name == self.job.owner.name:
                    add_amounts(amounts, _held_by(run, host), -1)
        return Hold(self.at, {name: amount for name, amount in amounts.items() if amount > 0})

    def shortages(self, state: State) -> Iterator[tuple[str, list[Run]]]:
        """For each claim that is not free now: the resource, and the runs that it waits for."""
        for host, claim in self.claims.items():
            for name in _lacking(state, host, claim):
                runs = self._ending(state, host) if self.at < math.inf else _runs_on(state, host)
                yield name, [run for run in runs if _held_by(run, host).get(name)]

    def _ending(self, state: State, host: Host | None) -> list[Run]:
        runs = _runs_on(state, host) if self.at < math.inf else ()
        return [run for run in runs if end_of(state, run) <= self.at]


def end_of(state: State, run: Run) -> float:
    if run.ends_by is None or run.ends_by + _OVERRUN < state.now.wall:
        return math.inf
    return run.ends_by


def reserve(
    state: State,
    job: Job,
    sample: int,
    earlier: Sequence[Reservation] = (),
    before: Reservation | None = None,
) -> Reservation | None:
    """None if the job could start now, or if what it waits for is claimed by `earlier` ones.

    It looks at about `sample` hosts and runs, or as many more as the job's width calls for.
    """
    best, steps = None, 0
    for choice in choices_of(state, job):
        if not choice.is_preferred:
            plan = _Plan(state, job, choice, earlier)
            found = plan.reserve(before.claims if before else (), sample)
            steps += plan.steps
            if found and (best is None or found.at < best.at):
                best = found
    if best:
        best.steps = steps
    return best


class _Plan:
    """The search for one choice."""

    def __init__(
        self, state: State, job: Job, choice: PlacementChoice, earlier: Sequence[Reservation]
    ) -> None:
        self._state, self._job, self._choice, self._earlier = state, job, choice, earlier
        self._size = smallest_size(choice)
        self._unit = self._size if choice.rule == "$pe_slots" else choice.unit
        self._largest = self._size if choice.rule.startswith("$") else self._unit
        self._pooled = choice.from_pool(self._size)
        self._quotas = allowances(state, job, choice)
        self._by_host = [it for it in self._quotas if not it.is_everywhere or choice.exclusive]
        self._heads = state.index.suited(choice.head) if choice.head else None
        self.steps = 0

    def reserve(self, first: Iterable[Host | None], sample: int) -> Reservation | None:
        state, choice = self._state, self._choice
        if self._size > min(
            choice.most,
            room_in_pool(choice, state.pool, {}),
            *(quota.most_slots(choice) for quota in self._quotas),
        ):
            return None
        claimed = {name for it in self._earlier for name in it.claims.get(None, ())}
        lacking = _lacking(state, None, self._pooled)
        if claimed.intersection(lacking):
            return None
        holders = (
            [run for run in _runs_on(state, None) if any(map(run.pooled.get, lacking))]
            if lacking
            else []
        )
        theirs = (state.hosts[name] for run in holders for name in run.shares)
        idle = self._sample(chain(first, islice(theirs, sample)), sample)
        rooms = {host: self._room(host, host.used) for host in idle}
        if not self._pick(idle) or (not lacking and self._pick(rooms)):
            return None
        if found := self._by_time_limits(dict(rooms), holders):
            return found
        if lacking:
            return Reservation(self._job, choice, math.inf, {None: self._pooled})
        return self._by_nearness(rooms, idle)

    def _room(self, host: Host, taken: Mapping[str, float]) -> int:
        if taken.get(EXCLUSIVE):
            return 0
        room = min(self._largest, room_on(self._choice, host, taken))
        for quota in self._by_host:
            room = min(room, quota.room_on(self._choice, host))
        return room if room >= self._unit else 0

    def _sample(self, first: Iterable[Host | None], sample: int) -> dict[Host, int]:
        """Likely hosts, with their room when idle. In a small cluster they are all that suit."""
        index, choice = self._state.index, self._choice
        suited, names = index.suited(choice.hosts), choice.on_host(1).keys()
        claimed = {
            host
            for it in self._earlier
            for host, claim in it.claims.items()
            if not names.isdisjoint(claim)
        }
        idle: dict[Host, int] = {}
        total = 0
        for host in chain(first, islice(self._heads or (), 16), index.with_room(choice, 1), suited):
            if host is None or host in idle or host not in suited or host not in index.up:
                continue
            if host not in claimed and (room := self._room(host, {})):
                idle[host] = room
                total += room
                self.steps += 1 + len(host.runs)
                if self.steps > sample and total >= 2 * self._size:
                    break
        return idle

    def _pick(self, rooms: Mapping[Host, int]) -> dict[Host, int]:
        """Enough slots, from the first hosts on; or none."""
        hosts = [host for host, room in rooms.items() if room]
        if self._heads is not None:
            if not (head := next(filter(self._heads.__contains__, hosts), None)):
                return {}
            hosts.sort(key=lambda host: host is not head)
        slots, wanted = {}, self._size
        for host in hosts:
            slots[host] = min(wanted, rooms[host])
            if not (wanted := wanted - slots[host]):
                return slots
        return {}

    def _by_time_limits(self, rooms: dict[Host, int], holders: list[Run]) -> Reservation | None:
        """End the runs in the order of their limits, until the job fits."""
        state, choice = self._state, self._choice
        runs = {run.id: run for run in holders}
        for host in rooms:
            runs.update(host.runs)
        ends = sorted([(end_of(state, run), id) for id, run in runs.items()])
        taken: dict[Host, dict[str, float]] = {}  # by then, where a run will have ended
        pool_taken, total = dict(state.pool_used), sum(rooms.values())
        for at, ending in groupby(ends, key=itemgetter(0)):
            if at == math.inf:
                break
            for _, id in ending:
                add_amounts(pool_taken, runs[id].pooled, -1)
                for name, allocation in runs[id].shares.items():
                    if (host := state.hosts[name]) in rooms:
                        if host not in taken:
                            taken[host] = host.used.copy()
                        add_amounts(taken[host], allocation.amounts, -1)
                        total -= rooms[host]
                        rooms[host] = self._room(host, taken[host])
                        total += rooms[host]
            if total >= self._size and room_in_pool(choice, state.pool, pool_taken) >= self._size:
                # Claim first what is busy till then, so that what is free now can be used.
                order = sorted(
                    filter(rooms.get, rooms),
                    key=lambda it: taken.get(it, it.used).get("slots", 0) - it.used.get("slots", 0),
                )
                if slots := self._pick({host: rooms[host] for host in order}):
                    return Reservation(self._job, choice, at, self._claims(slots))
        return None

    def _by_nearness(self, rooms: dict[Host, int], idle: dict[Host, int]) -> Reservation | None:
        """Claim the room that there is, and the rest on the hosts that are nearest to having it."""
        missing = self._size - sum(rooms.values())
        needs_head = self._heads is not None and not any(map(rooms.get, self._heads))
        for host in sorted(idle, key=self._distance):
            is_head = needs_head and host in (self._heads or ())
            if rooms[host] < idle[host] and (missing > 0 or is_head):
                more = min(idle[host] - rooms[host], max(missing, self._unit))
                rooms[host] += more
                missing -= more
                needs_head &= not is_head
        claims = self._claims(self._pick(rooms))
        # The wait may be long. So slots are not kept while it lacks memory, nor memory while it
        # lacks a GPU: once it has those, the commoner things follow soon.
        lacking = [
            name for host, claim in claims.items() for name in _lacking(self._state, host, claim)
        ]
        if not lacking:
            return None
        stage = min(map(_stage, lacking))
        for host in filter(None, claims):
            claims[host] = {name: it for name, it in claims[host].items() if _stage(name) <= stage}
        return Reservation(self._job, self._choice, math.inf, claims)

    def _distance(self, host: Host) -> tuple[list[float], int, str]:
        short = [0.0] * 4
        for name, amount in self._choice.on_host(self._unit, host.capacity["slots"]).items():
            if name != EXCLUSIVE:
                free = host.capacity.get(name, 0) - host.used.get(name, 0)
                short[_stage(name)] = max(short[_stage(name)], 1 - free / amount)
        return short, len(host.runs), host.name

    def _claims(self, slots: dict[Host, int]) -> dict[Host | None, dict[str, float]]:
        claims: dict[Host | None, dict[str, float]] = {None: self._pooled} if self._pooled else {}
        for host, count in slots.items():
            claims[host] = self._choice.on_host(count, host.capacity["slots"])
            claims[host].pop(EXCLUSIVE, None)
        return claims


def _stage(name: str) -> int:
    if name.startswith("slots") or name == "cores":
        return _SLOTS
    return _MEMORY if name == "memory" else _SPECIAL


def _lacking(state: State, host: Host | None, claim: Mapping[str, float]) -> list[str]:
    capacity, used = (host.capacity, host.used) if host else (state.pool, state.pool_used)
    return [name for name, it in claim.items() if capacity.get(name, 0) - used.get(name, 0) < it]


def _runs_on(state: State, host: Host | None) -> Iterable[Run]:
    return (host.runs if host else state.pooled_runs).values()


def _held_by(run: Run, host: Host | None) -> dict[str, float]:
    return run.shares[host.name].amounts if host else run.pooled
