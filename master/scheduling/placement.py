"""Fits one job onto hosts. Nothing here changes the cluster."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ...common.units import format_size
from ..model.job_class import UNBOUNDED, PlacementChoice
from ..model.patterns import matches, matches_host
from ..model.records import Host
from ..model.resources import add_amounts

_NOTHING: dict[str, float] = {}


class Placement(NamedTuple):
    choice: PlacementChoice
    slots: dict[Host, int]  # the head host first

    @property
    def total(self) -> int:
        return sum(self.slots.values())


@dataclass(slots=True)
class FreeResources:
    """What a job may draw on: all that exists, or what is neither in use nor reserved."""

    pool: Mapping[str, float]
    pool_used: Mapping[str, float] = field(default_factory=dict)
    idle: bool = False  # as if nothing were running
    smallest: bool = False  # give a range of slots its lower end
    reserved: dict[Host, dict[str, float]] = field(default_factory=dict)
    reserved_in_pool: dict[str, float] = field(default_factory=dict)

    def reserve(self, placement: Placement) -> None:
        add_amounts(self.reserved_in_pool, placement.choice.from_pool(placement.total))
        for host, slots in placement.slots.items():
            add_amounts(self.reserved.setdefault(host, {}), placement.choice.on_host(slots))

    def free(self, host: Host, name: str) -> float:
        amount = host.capacity.get(name, 0)
        if self.idle:
            return amount
        return amount - host.used.get(name, 0) - self.reserved.get(host, _NOTHING).get(name, 0)

    def free_memory(self, host: Host) -> float:
        return host.capacity["memory"] - (0 if self.idle else host.load.memory_used)

    def free_in_pool(self, name: str) -> float:
        taken = self.pool_used.get(name, 0) + self.reserved_in_pool.get(name, 0)
        return self.pool.get(name, 0) - taken


def fit(
    choices: list[PlacementChoice], hosts: Iterable[Host], available: FreeResources
) -> Placement | None:
    """The first choice that fits. `hosts` is read once for each, best first."""
    for choice in choices:
        most = _pool_room(choice, available)
        if most >= choice.least and (slots := _allocate(choice, most, hosts, available)):
            return Placement(choice, slots)
    return None


def mismatch(choice: PlacementChoice, host: Host) -> str:
    """Why this host is of no use to the choice, however idle. Empty if it is of use."""
    if not matches_host(choice.settings.hosts, host.name):
        return f"not in queue {choice.queue}"
    if not matches_host(choice.host_patterns, host.name):
        return "not named by -q"
    info = host.record.facts
    for name, pattern in choice.texts.items():
        if name == "hostname":
            found = matches_host([pattern], host.name)
        else:
            absent = "false" if pattern in ("true", "false") else ""
            own = info.arch if name == "arch" else info.resources.get(name, absent)
            found = bool(own) and matches(pattern, own)
        if not found:
            return f"does not match {name}={pattern}"
    for name, amount in choice.at_least.items():
        if host.capacity.get(name, 0) < amount:
            return f"has too little {name}"
    return ""


def shortage(choice: PlacementChoice, host: Host, available: FreeResources) -> str:
    """What this host lacks for its smallest useful allocation. Empty if it lacks nothing."""
    if available.free_memory(host) < choice.free_memory:
        return f"has less than {format_size(choice.free_memory)} of free memory"
    smallest = {"$pe_slots": choice.least, "$fill_up": 1, "$round_robin": 1}
    for name, amount in choice.on_host(smallest.get(choice.rule) or int(choice.rule)).items():
        if available.free(host, name) < amount:
            needed = format_size(amount) if name == "memory" else f"{amount:.0f}"
            return f"cannot give {needed} {name}"
    return ""


def pool_shortage(choice: PlacementChoice, available: FreeResources) -> str:
    for name, amount in choice.from_pool(choice.least).items():
        if available.free_in_pool(name) < amount:
            return f"the cluster cannot give {amount:.0f} {name}"
    return ""


def _pool_room(choice: PlacementChoice, available: FreeResources) -> int:
    most = choice.most
    if available.smallest:
        each = 1 if choice.rule.startswith("$") else int(choice.rule)
        most = min(most, choice.least + -choice.least % each)
    for name, amount in choice.pooled_per_slot.items():
        most = min(most, int(available.free_in_pool(name) // amount))
    for name, amount in choice.pooled_per_job.items():
        if available.free_in_pool(name) < amount:
            return 0
    return most


def _room(choice: PlacementChoice, host: Host, available: FreeResources) -> int:
    """How many slots the choice could have on this host."""
    for name, amount in choice.per_host.items():
        if available.free(host, name) < amount:
            return 0
    room = UNBOUNDED
    for name, amount in choice.per_slot.items():
        room = min(room, int(available.free(host, name) // amount))
    if room <= 0 or available.free_memory(host) < choice.free_memory or mismatch(choice, host):
        return 0
    return room


def _allocate(
    choice: PlacementChoice, most: int, hosts: Iterable[Host], available: FreeResources
) -> dict[Host, int]:
    rooms: dict[Host, int] = {}
    for host in hosts:
        if room := _room(choice, host, available):
            if room >= most and choice.rule == "$pe_slots":
                return {host: most}
            rooms[host] = room
    if choice.rule == "$pe_slots":
        slots = dict(sorted(rooms.items(), key=lambda item: -item[1])[:1])
    elif choice.rule == "$round_robin":
        slots = _deal(rooms, most)
    elif choice.rule == "$fill_up":
        slots = _fill(rooms, most)
    else:
        each = int(choice.rule)
        slots = dict.fromkeys([host for host in rooms if rooms[host] >= each][: most // each], each)
    return slots if sum(slots.values()) >= choice.least else {}


def _fill(rooms: dict[Host, int], wanted: int) -> dict[Host, int]:
    slots = {}
    for host, room in rooms.items():
        if not wanted:
            break
        slots[host] = min(room, wanted)
        wanted -= slots[host]
    return slots


def _deal(rooms: dict[Host, int], wanted: int) -> dict[Host, int]:
    """One slot from each host in each pass."""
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
