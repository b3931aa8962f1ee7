"""Finds the hosts that suit a job, and those with room, without looking at all of them."""

import math
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import chain

from .config import MasterSettings
from .job_class import EXCLUSIVE, HostFilter, PlacementChoice
from .matching.patterns import is_literal, matches
from .records import ClusterRecord, Host

_INDEXED = ("slots", "memory", "gpu")
_FEW_HOSTS = 16
_LARGEST_CACHE = 1_000_000  # hosts, over all filters
_Levels = dict[int, OrderedDict[Host, None]]


def mismatch(wanted: HostFilter, host: Host, settings: MasterSettings) -> str:
    """Why this host is of no use, however idle. Empty if it is of use."""
    if not settings.names_host(settings.queues[wanted.queue].hosts, host.name):
        return f"not in queue {wanted.queue}"
    if not settings.names_host(wanted.patterns, host.name):
        return "not named by -q"
    info = host.record.facts
    for name, pattern in wanted.texts:
        if name == "hostname":
            found = settings.names_host([pattern], host.name)
        else:
            absent = "false" if pattern in ("true", "false") else ""
            own = info.arch if name == "arch" else info.resources.get(name, absent)
            found = bool(own) and matches(pattern, own)
        if not found:
            return f"does not match {name}={pattern}"
    if wanted.needs_gpu and not info.gpus:
        return "has no gpu"
    for name in wanted.unnamed:
        if info.gpus if name == "gpu" else info.resources.get(name, "0") not in ("0", "false"):
            return f"takes only jobs that ask for {name}"
    return ""


def is_disabled(cluster: ClusterRecord, host: Host, queue: str) -> bool:
    return host.record.queue_disabled.get(queue, queue in cluster.disabled_queues)


class HostIndex:
    def __init__(
        self, hosts: dict[str, Host], settings: MasterSettings, cluster: ClusterRecord
    ) -> None:
        self._cluster = cluster
        self.work = 0  # in steps, as State.work
        self._hosts = hosts
        self._settings = settings
        self.up: set[Host] = set()
        self.open: dict[Host, tuple[float, ...]] = {}  # up, with a free slot: what each has free
        # Open hosts by whether they have GPUs, by resource, and by how much of it is free.
        self._levels: list[list[_Levels]] = [[{} for _ in _INDEXED] for _ in (False, True)]
        self._filed: dict[Host, list[tuple[_Levels, int]]] = {}  # where in those each is
        self._suited: dict[HostFilter, dict[Host, None]] = {}
        self._enabled: dict[HostFilter, dict[Host, None]] = {}
        self._cached = 0
        self._unable: dict[tuple[str, HostFilter], dict[str, None]] = {}
        self._by_folded_name: dict[str, dict[Host, None]] = {}

    def configure(self, settings: MasterSettings) -> None:
        self._settings = settings
        self._suited.clear()
        self._enabled.clear()
        self._unable.clear()
        self._cached = 0

    def measure(self, host: Host) -> None:
        """Call when a host is new, gone, or has other host info."""
        self._unable.clear()
        self._enabled.clear()
        known = self._hosts.get(host.name) is host and host.record.facts.slots > 0
        namesakes = self._by_folded_name.setdefault(host.name.lower(), {})
        for wanted, hosts in (*self._suited.items(), (None, namesakes)):
            if known and not (wanted and mismatch(wanted, host, self._settings)):
                hosts[host] = None
            else:
                hosts.pop(host, None)
        if not namesakes:
            del self._by_folded_name[host.name.lower()]

    def update(self, host: Host, takes_work: bool) -> bool:
        """Whether it has become open."""
        capacity, used = host.capacity, host.used
        slots = capacity["slots"] - used.get("slots", 0)
        free: tuple[float, ...] = ()
        if takes_work and slots > 0 and not used.get(EXCLUSIVE):
            memory = capacity["memory"] - used.get("memory", 0)
            free = slots, memory, capacity["gpu"] - used.get("gpu", 0), capacity["gpu"] > 0
        before = self.open.get(host, ())
        if free == before:
            return False
        if before:
            del self.open[host]
            for levels, level in self._filed.pop(host):
                del (hosts := levels[level])[host]
                if not hosts:
                    del levels[level]
        if free:
            self.open[host] = free
            filed = self._filed[host] = []
            for at, levels in enumerate(self._levels[int(free[-1])]):
                if free[at] > 0:
                    if (level := _level(free[at])) not in levels:
                        levels[level] = OrderedDict()
                    levels[level][host] = None
                    filed.append((levels, level))
        return not before

    def suited(self, wanted: HostFilter) -> dict[Host, None]:
        """Those on which the queue is not disabled."""
        hosts = self._enabled.get(wanted)
        if hosts is None:
            hosts = self.ever_suited(wanted)
            if disabled := {it for it in hosts if is_disabled(self._cluster, it, wanted.queue)}:
                hosts = {host: None for host in hosts if host not in disabled}
            self._enabled[wanted] = hosts
        return hosts

    def ever_suited(self, wanted: HostFilter) -> dict[Host, None]:
        hosts = self._suited.get(wanted)
        if hosts is None:
            hosts = {
                host: None
                for host in self._named_by(wanted)
                if host.record.facts.slots and not mismatch(wanted, host, self._settings)
            }
            self.work += len(self._hosts) * (4 + len(wanted.patterns) // 8)
            if self._cached > _LARGEST_CACHE:
                self.configure(self._settings)
            self._suited[wanted] = hosts
            self._cached += len(hosts) + 100
        return hosts

    def unable_to_enforce(self, limit: str, wanted: HostFilter) -> dict[str, None]:
        """The names of such hosts, among those that suit."""
        if (limit, wanted) not in self._unable:
            suited = self.ever_suited(wanted)
            hosts = [it for it in suited if limit not in it.record.facts.enforces]
            self._unable[limit, wanted] = dict.fromkeys(host.name for host in hosts)
        return self._unable[limit, wanted]

    def with_room(self, choice: PlacementChoice, slots: int) -> Iterable[Host]:
        """Suited open hosts, among them all that could give `slots`.

        Those without GPUs come first, then those with the most free, and equals take turns.
        """
        suited = self.suited(choice.hosts)
        if len(suited) <= _FEW_HOSTS < len(self.open):
            hosts = [host for host in suited if host in self.open]
            return sorted(hosts, key=lambda host: (self.open[host][-1], -self.open[host][0]))
        return filter(suited.__contains__, chain.from_iterable(self._groups_for(choice, slots)))

    def _groups_for(self, choice: PlacementChoice, slots: int) -> Iterator[Iterable[Host]]:
        """By the resource that rules out the most hosts."""
        memory = max(choice.per_host.get("memory", 0), choice.per_slot.get("memory", 0) * slots)
        gpus = choice.per_host.get("gpu", 0)
        for by_slots, by_memory, by_gpus in self._levels[choice.hosts.needs_gpu :]:
            fewest = _from(by_slots, slots) if by_slots else ()
            for levels, amount in (by_memory, memory), (by_gpus, gpus):
                if amount and fewest:
                    groups = _from(levels, amount)
                    if sum(map(len, groups)) < sum(map(len, fewest)):
                        fewest = groups
            yield from reversed(fewest)

    def _named_by(self, wanted: HostFilter) -> Iterable[Host]:
        for patterns in (wanted.patterns, [dict(wanted.texts).get("hostname", "*")]):
            if all(is_literal(it) and "@" not in it for it in patterns):
                return [
                    host for it in patterns for host in self._by_folded_name.get(it.lower(), ())
                ]
        return self._hosts.values()


def _level(amount: float) -> int:
    return int(4 * math.log2(amount))


def _from(levels: _Levels, amount: float) -> list[OrderedDict[Host, None]]:
    """In rising order."""
    order = sorted(levels)
    return list(map(levels.__getitem__, order[bisect_left(order, _level(amount)) :]))
