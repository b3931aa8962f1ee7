"""Fits one job onto hosts. Nothing here changes the cluster."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ...common.units import format_size
from ..model.job_class import UNBOUNDED, Option
from ..model.patterns import matches, matches_any
from ..model.records import Host

_NOTHING: dict[str, float] = {}


class Plan(NamedTuple):
    option: Option
    slots: dict[Host, int]  # the head host first

    @property
    def total(self) -> int:
        return sum(self.slots.values())


@dataclass(slots=True)
class Supply:
    """What a job may draw on: all that exists, or what is neither in use nor reserved."""

    pool: Mapping[str, float]
    pool_used: Mapping[str, float] = field(default_factory=dict)
    idle: bool = False  # as if nothing were running
    smallest: bool = False  # give a range of slots its lower end
    reserved: dict[Host, dict[str, float]] = field(default_factory=dict)
    reserved_in_pool: dict[str, float] = field(default_factory=dict)

    def reserve(self, plan: Plan) -> None:
        add_amounts(self.reserved_in_pool, plan.option.from_pool(plan.total))
        for host, slots in plan.slots.items():
            add_amounts(self.reserved.setdefault(host, {}), plan.option.on_host(slots))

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


def add_amounts(totals: dict[str, float], amounts: Mapping[str, float], sign: int = 1) -> None:
    for name, amount in amounts.items():
        totals[name] = totals.get(name, 0) + sign * amount


def fit(options: list[Option], hosts: Iterable[Host], supply: Supply) -> Plan | None:
    """The first option that fits. `hosts` is read once for each, best first."""
    for option in options:
        most = _pool_room(option, supply)
        if most >= option.least and (slots := _allocate(option, most, hosts, supply)):
            return Plan(option, slots)
    return None


def mismatch(option: Option, host: Host) -> str:
    """Why this host is of no use to the option, however idle. Empty if it is of use."""
    if not matches_any(option.settings.hosts, host.name):
        return f"not in queue {option.queue}"
    if not matches_any(option.host_patterns, host.name):
        return "not named by -q"
    facts = host.record.facts
    for name, pattern in option.texts.items():
        if name == "hostname":
            found = matches(pattern.lower(), host.name.lower())
        else:
            absent = "false" if pattern in ("true", "false") else ""
            own = facts.arch if name == "arch" else facts.resources.get(name, absent)
            found = bool(own) and matches(pattern, own)
        if not found:
            return f"does not match {name}={pattern}"
    for name, amount in option.at_least.items():
        if host.capacity.get(name, 0) < amount:
            return f"has too little {name}"
    return ""


def shortage(option: Option, host: Host, supply: Supply) -> str:
    """What this host lacks for its smallest useful share. Empty if it lacks nothing."""
    if supply.free_memory(host) < option.free_memory:
        return f"has less than {format_size(option.free_memory)} of free memory"
    smallest = {"$pe_slots": option.least, "$fill_up": 1, "$round_robin": 1}
    for name, amount in option.on_host(smallest.get(option.rule) or int(option.rule)).items():
        if supply.free(host, name) < amount:
            needed = format_size(amount) if name == "memory" else f"{amount:.0f}"
            return f"cannot give {needed} {name}"
    return ""


def pool_shortage(option: Option, supply: Supply) -> str:
    for name, amount in option.from_pool(option.least).items():
        if supply.free_in_pool(name) < amount:
            return f"the cluster cannot give {amount:.0f} {name}"
    return ""


def _pool_room(option: Option, supply: Supply) -> int:
    most = option.most
    if supply.smallest:
        each = 1 if option.rule.startswith("$") else int(option.rule)
        most = min(most, option.least + -option.least % each)
    for name, amount in option.pooled_per_slot.items():
        most = min(most, int(supply.free_in_pool(name) // amount))
    for name, amount in option.pooled_per_job.items():
        if supply.free_in_pool(name) < amount:
            return 0
    return most


def _room(option: Option, host: Host, supply: Supply) -> int:
    """How many slots the option could have on this host."""
    for name, amount in option.per_host.items():
        if supply.free(host, name) < amount:
            return 0
    room = UNBOUNDED
    for name, amount in option.per_slot.items():
        room = min(room, int(supply.free(host, name) // amount))
    if room <= 0 or supply.free_memory(host) < option.free_memory or mismatch(option, host):
        return 0
    return room


def _allocate(option: Option, most: int, hosts: Iterable[Host], supply: Supply) -> dict[Host, int]:
    rooms: dict[Host, int] = {}
    for host in hosts:
        if room := _room(option, host, supply):
            if room >= most and option.rule == "$pe_slots":
                return {host: most}
            rooms[host] = room
    if option.rule == "$pe_slots":
        slots = dict(sorted(rooms.items(), key=lambda item: -item[1])[:1])
    elif option.rule == "$round_robin":
        slots = _deal(rooms, most)
    elif option.rule == "$fill_up":
        slots = _fill(rooms, most)
    else:
        each = int(option.rule)
        slots = dict.fromkeys([host for host in rooms if rooms[host] >= each][: most // each], each)
    return slots if sum(slots.values()) >= option.least else {}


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
