"""Fits one job onto hosts. Nothing here changes the cluster."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from ..model.job_class import UNBOUNDED, HostFilter, PlacementChoice
from ..model.records import Host, Job
from ..model.resources import add_amounts
from ..model.state import State
from .quotas import Allowance, allowances

_NOTHING: dict[str, float] = {}
_HOSTS_COMPARED = 64  # for a range of slots on one host

Allowances = Callable[[PlacementChoice], Sequence[Allowance]]


class Placement(NamedTuple):
    choice: PlacementChoice
    slots: dict[Host, int]  # the head host first

    @property
    def total(self) -> int:
        return sum(self.slots.values())


class Hold(NamedTuple):
    """What is kept from jobs that might still run at `until`."""

    until: float  # infinite if unknown; then it is kept from all
    amounts: dict[str, float]


class FreeResources:
    """What is neither in use nor kept for a job that waits."""

    smallest = False  # give a range of slots its lower end

    def __init__(self, state: State) -> None:
        self.state = state
        self.holds: dict[Host | None, list[Hold]] = {}  # None is the cluster's pool
        self.steps = 0  # hosts looked at

    def hosts(self, choice: PlacementChoice) -> Iterable[Host]:
        return self.state.index.with_room(choice, choice.unit)

    def suited(self, wanted: HostFilter) -> dict[Host, None]:
        return self.state.index.suited(wanted)

    def taken(self, choice: PlacementChoice, host: Host | None) -> Mapping[str, float]:
        taken = host.used if host else self.state.pool_used
        if host in self.holds:
            taken = dict(taken)
            for hold in self.holds[host]:
                if self.clashes(choice, hold):
                    add_amounts(taken, hold.amounts)
        return taken

    def clashes(self, choice: PlacementChoice, hold: Hold) -> bool:
        return not self.state.now.wall + choice.duration <= hold.until < UNBOUNDED


class AllResources(FreeResources):
    """As if nothing were running."""

    smallest = True

    def __init__(self, state: State, only_up: bool) -> None:
        super().__init__(state)
        self._only_up = only_up

    def hosts(self, choice: PlacementChoice) -> Iterable[Host]:
        index = self.state.index
        suited = self.suited(choice.hosts)
        return filter(index.up.__contains__, suited) if self._only_up else suited

    def suited(self, wanted: HostFilter) -> dict[Host, None]:
        index = self.state.index
        return index.suited(wanted) if self._only_up else index.ever_suited(wanted)

    def taken(self, choice: PlacementChoice, host: Host | None) -> Mapping[str, float]:
        return _NOTHING


def choices_of(state: State, job: Job) -> list[PlacementChoice]:
    """Those in queues that its owner may use."""
    choices, denied = job.job_class.choices, state.limits.rights(job).denied
    return [it for it in choices if it.queue not in denied] if denied else choices


def can_run(state: State, job: Job, only_up: bool) -> bool:
    """Whether it would fit, were all the hosts idle."""
    rights, verdicts = state.limits.rights(job), job.job_class.verdicts
    when = (state.availability if only_up else state.layout), rights
    if only_up not in verdicts or verdicts[only_up][0] != when:
        quotas = partial(allowances, state, job, unused=True) if rights.quotas else None
        placement = fit(choices_of(state, job), AllResources(state, only_up), quotas)
        verdicts[only_up] = when, bool(placement)
    return verdicts[only_up][1]


def fit(
    choices: list[PlacementChoice], available: FreeResources, left: Allowances | None = None
) -> Placement | None:
    """The first choice that fits; but one that would take a GPU host needlessly goes last."""
    wasteful = None
    for choice in choices:
        if slots := _fit_one(choice, available, left):
            placement = Placement(choice, slots)
            wanted = choice.hosts.needs_gpu or choice.is_preferred or available.smallest
            if wanted or len(choices) == 1 or not any(host.capacity["gpu"] for host in slots):
                return placement
            wasteful = wasteful or placement
    return wasteful


def room_on(choice: PlacementChoice, host: Host, taken: Mapping[str, float]) -> int:
    """How many slots the choice could have on a host that suits it."""
    capacity = host.capacity
    if choice.exclusive and taken.get("slots"):
        return 0
    for name, amount in choice.at_least.items():
        if capacity.get(name, 0) < amount:
            return 0
    for name, amount in choice.per_host.items():
        if capacity.get(name, 0) - taken.get(name, 0) < amount:
            return 0
    room: float = choice.most_on_a_host
    for name, amount in choice.per_slot.items():
        if (most := (capacity.get(name, 0) - taken.get(name, 0)) // amount) < room:
            room = most
    return int(room) if room > 0 else 0


def room_in_pool(
    choice: PlacementChoice, pool: Mapping[str, float], taken: Mapping[str, float]
) -> int:
    room = UNBOUNDED
    for name, amount in choice.pooled_per_slot.items():
        room = min(room, int((pool.get(name, 0) - taken.get(name, 0)) // amount))
    for name, amount in choice.pooled_per_job.items():
        if pool.get(name, 0) - taken.get(name, 0) < amount:
            return 0
    return room


def smallest_size(choice: PlacementChoice) -> int:
    """The fewest slots in all that both the request and the allocation rule allow."""
    unit = 1 if choice.rule == "$pe_slots" else choice.unit
    if choice.sizes:
        rounded = ((it.first + -it.first % unit, it.last) for it in choice.sizes)
        return min((size for size, last in rounded if size <= last), default=UNBOUNDED)
    return choice.least + -choice.least % unit


def _fit_one(
    choice: PlacementChoice, available: FreeResources, left: Allowances | None
) -> dict[Host, int]:
    most = min(choice.most, smallest_size(choice)) if available.smallest else choice.most
    if choice.pooled_per_job or choice.pooled_per_slot:
        most = min(most, room_in_pool(choice, available.state.pool, available.taken(choice, None)))
    while most >= choice.least:
        quotas = left(choice) if left else ()
        for quota in quotas:
            most = min(most, quota.most_slots(choice))
        if most < choice.least:
            break
        if most == choice.least and choice.rule == "$pe_slots" and not choice.head:
            return _first_host(choice, available, quotas)
        # How far such a quota goes depends on the hosts. So the last try takes them in a fixed
        # order, and the verdict that a job can ever run rests on that try alone.
        by_hosts = choice.rule != "$pe_slots" and any(it.counts_hosts(choice) for it in quotas)
        is_verdict = by_hosts and isinstance(available, AllResources)
        slots = {} if is_verdict else _allocate(choice, most, available, quotas)
        if left and by_hosts and sum(slots.values()) < choice.least:
            slots = _allocate(choice, most, available, left(choice), thriftily=True)
        total = sum(slots.values())
        if total < choice.least:
            break
        most = max(
            (min(total, it.last) for it in choice.sizes or () if it.first <= total), default=0
        )
        if most == total or not choice.sizes:
            return slots
    return {}


def _first_host(
    choice: PlacementChoice, available: FreeResources, quotas: Sequence[Allowance]
) -> dict[Host, int]:
    """The commonest case: so many slots, on one host."""
    slots = choice.least
    by_host = [it for it in quotas if choice.exclusive or not it.is_everywhere] if quotas else ()
    for host in available.hosts(choice):
        available.steps += 1
        if room_on(choice, host, available.taken(choice, host)) >= slots and (
            not by_host or all(it.room_on(choice, host) >= slots for it in by_host)
        ):
            return {host: slots}
    return {}


def _allocate(
    choice: PlacementChoice,
    most: int,
    available: FreeResources,
    quotas: Sequence[Allowance],
    thriftily: bool = False,
) -> dict[Host, int]:
    rule, unit = choice.rule, choice.unit
    largest = most if rule.startswith("$") else unit

    def room_for(host: Host) -> int:
        available.steps += 1
        room = min(largest, room_on(choice, host, available.taken(choice, host)))
        for quota in quotas:
            room = min(room, quota.room_on(choice, host))
        return room if room >= unit else 0

    def thrift(host: Host) -> tuple[int, float, int, str]:
        covering = sum(it.quota.covers(host.name) for it in quotas)
        return -room_for(host), choice.exclusive * host.capacity["slots"], covering, host.name

    ordered = sorted(available.hosts(choice), key=thrift) if thriftily else None
    hosts = ordered or available.hosts(choice)
    if choice.head:
        heads = filter(available.suited(choice.head).__contains__, hosts)
        if rule == "$pe_slots":
            hosts = heads
        elif head := next(filter(room_for, heads), None):
            hosts = chain(
                [head], (it for it in ordered or available.hosts(choice) if it is not head)
            )
        else:
            return {}
    rooms = ((host, room) for host in hosts if (room := room_for(host)))
    if rule == "$pe_slots":
        return _best_host(rooms, most)
    slots: dict[Host, int] = {}
    total = 0
    for host, room in rooms:
        if rule != "$round_robin" and (room := min(room, most - total)) < unit:
            break
        slots[host] = room
        total += room
        for quota in quotas:
            quota.take(choice, host, room)
        if (len(slots) if rule == "$round_robin" else total) >= most:
            break
    return _deal(slots, most) if rule == "$round_robin" else slots


def _best_host(rooms: Iterable[tuple[Host, int]], wanted: int) -> dict[Host, int]:
    best: dict[Host, int] = {}
    for host, room in islice(rooms, _HOSTS_COMPARED):
        if room > sum(best.values()):
            best = {host: room}
        if room == wanted:
            break
    return best


def _deal(rooms: dict[Host, int], wanted: int) -> dict[Host, int]:
    """One slot from each host in each pass. Hosts with GPUs give only what the others cannot."""
    plain = {host: room for host, room in rooms.items() if not host.capacity["gpu"]}
    if sum(plain.values()) >= wanted and next(iter(rooms)) in plain:
        rooms = plain
    slots: dict[Host, int] = {}
    hosts = list(rooms)
    while wanted and hosts:
        hosts = hosts[:wanted]
        passes = min(wanted // len(hosts), *(rooms[host] - slots.get(host, 0) for host in hosts))
        for host in hosts:
            slots[host] = slots.get(host, 0) + passes
        wanted -= passes * len(hosts)
        hosts = [host for host in hosts if slots[host] < rooms[host]]
    return slots
