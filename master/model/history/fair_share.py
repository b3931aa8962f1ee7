"""How much of the cluster each user has had lately."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

HALF_LIFE = 7 * 86400.0
_MEAN_LIFE = HALF_LIFE / math.log(2)
_START_SECONDS = 1.0  # charged for each start, so that users with equal usage take turns


def cost_on(capacity: Mapping[str, float], amounts: Mapping[str, float]) -> float:
    """In slots: the largest part of the host's slots, memory or GPUs that an allocation takes."""
    cost = amounts["slots"]
    for name in ("memory", "gpu"):
        if name in amounts:
            cost = max(cost, capacity["slots"] * amounts[name] / capacity[name])
    return cost


@dataclass(slots=True)
class Charges:
    amount: float  # slot-seconds, decayed to `at`
    at: float  # wall time
    rate: float = 0.0  # the cost of the user's runs
    runs: int = 0

    def advance(self, now: float) -> None:
        lost = -math.expm1(min(0.0, self.at - now) / _MEAN_LIFE)
        self.amount += (self.rate * _MEAN_LIFE - self.amount) * lost
        self.at = now


class FairShare:
    def __init__(self, saved: Iterable[tuple[str, float, float]]) -> None:
        self.users = {user: Charges(amount, at) for user, amount, at in saved}
        self.running: dict[str, Charges] = {}
        self.rate = 0.0  # of all users
        self.changed: set[str] = set()  # since the pending queue last looked

    def charge_start(self, user: str, cost: float, now: float) -> None:
        charges = self._of(user, now)
        charges.advance(now)
        charges.amount += cost * _START_SECONDS

    def add_run(self, user: str, cost: float, now: float) -> None:
        """It is charged from `at`, so a restarted master charges for the time that it was down."""
        charges = self.running[user] = self._of(user, now)
        charges.rate += cost
        charges.runs += 1
        self.rate += cost
        self.changed.add(user)

    def remove_run(self, user: str, cost: float, now: float) -> None:
        charges = self.users[user]
        charges.advance(now)
        charges.runs -= 1
        charges.rate = max(0.0, charges.rate - cost) if charges.runs else 0.0
        if not charges.runs:
            del self.running[user]
        self.rate = self.rate - cost if self.running else 0.0
        self.changed.add(user)

    def advance(self, now: float) -> None:
        for charges in self.running.values():
            charges.advance(now)
        self.changed.update(self.running)

    def standing(self, user: str, weight: float) -> float:
        """Lower has used less. It is a logarithm, from which decay is taken out.

        So it changes only when the user is charged, and standings of different times compare.
        """
        charges = self.users.get(user)
        if charges is None or charges.amount <= 0:
            return -math.inf
        return math.log2(charges.amount / weight) + charges.at / HALF_LIFE

    def _of(self, user: str, now: float) -> Charges:
        return self.users.get(user) or self.users.setdefault(user, Charges(0.0, now))
