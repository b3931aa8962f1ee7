"""How long the runs that this master started had waited."""

from bisect import bisect_left
from dataclasses import dataclass, field

BOUNDS = (1, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400, 3 * 86400, 7 * 86400)


@dataclass(slots=True)
class WaitHistogram:
    counts: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))  # by upper bound
    seconds: float = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(BOUNDS, seconds)] += 1
        self.seconds += max(0.0, seconds)
