"""What quotas leave for one job."""

from collections.abc import Sequence
from typing import NamedTuple

from ..model.job_class import UNBOUNDED, PlacementChoice
from ..model.records import Host, Job
from ..model.resources import add_amounts
from ..model.state import State
from ..model.user_limits import Quota


class Allowance:
    """What is left of one quota, while one choice is fitted."""

    __slots__ = ("is_everywhere", "left", "quota")

    def __init__(self, quota: Quota, left: dict[str, float], is_everywhere: bool) -> None:
        self.quota = quota
        self.left = left
        self.is_everywhere = is_everywhere  # it covers every host that the choice could use

    def most_slots(self, choice: PlacementChoice) -> int:
        most = UNBOUNDED
        for name, left in self.left.items() if self.is_everywhere else ():
            once = choice.per_host.get(name) or choice.pooled_per_job.get(name)
            if once and once > left:
                return 0
            each = choice.per_slot.get(name) or choice.pooled_per_slot.get(name)
            if each and left // each < most:
                most = int(left // each)
        return most

    def room_on(self, choice: PlacementChoice, host: Host) -> int:
        room = UNBOUNDED
        for name, left in self.left.items() if self.quota.covers(host.name) else ():
            whole = host.capacity["slots"] if choice.exclusive and name == "slots" else 0
            if max(whole, choice.per_host.get(name, 0)) > max(0, left):
                return 0
            if each := choice.per_slot.get(name):
                room = min(room, int(left // each))
        return room

    def counts_hosts(self, choice: PlacementChoice) -> bool:
        """Whether what a parallel job takes of it depends on which hosts it gets."""
        return any(self._is_by_host(choice, name) for name in self.left)

    def _is_by_host(self, choice: PlacementChoice, name: str) -> bool:
        return not self.is_everywhere or choice.exclusive or name in choice.per_host

    def take(self, choice: PlacementChoice, host: Host, slots: int) -> None:
        """Count a host of a parallel job, unless `most_slots` has seen to the whole."""
        if self.quota.covers(host.name):
            for name, amount in choice.on_host(slots, host.capacity["slots"]).items():
                if name in self.left and self._is_by_host(choice, name):
                    self.left[name] -= amount


class FullQuota(NamedTuple):
    quota: Quota
    resource: str
    left: float
    needed: float


def allowances(
    state: State, job: Job, choice: PlacementChoice, unused: bool = False
) -> list[Allowance]:
    """With `unused`, as if the owner had nothing running."""
    found = []
    for quota in state.limits.rights(job).quotas:
        if choice.queue in quota.queues:
            left = quota.limits.copy()
            if not unused and (used := quota.used.get(job.owner.name)):
                add_amounts(left, used, -1)
            everywhere = quota.is_for_all_hosts or _covers_all(state, quota, choice)
            found.append(Allowance(quota, left, everywhere))
    return found


def first_stop(choice: PlacementChoice, quotas: Sequence[Allowance]) -> FullQuota | None:
    """A quota that rules the choice out, whichever hosts are free."""
    for allowance in quotas:
        if allowance.most_slots(choice) < choice.least:
            needs = choice.on_host(choice.least) | choice.from_pool(choice.least)
            for name, left in allowance.left.items():
                if needs.get(name, 0) > max(0, left):
                    return FullQuota(allowance.quota, name, left, needs[name])
    return None


def _covers_all(state: State, quota: Quota, choice: PlacementChoice) -> bool:
    layout, covers = quota.filters.get(choice.hosts, (-1, False))
    if layout != state.layout:
        if len(quota.filters) > 10_000:
            quota.filters.clear()
        covers = all(quota.covers(host.name) for host in state.index.suited(choice.hosts))
        quota.filters[choice.hosts] = state.layout, covers
    return covers
