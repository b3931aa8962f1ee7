"""Runs share busy cores in proportion to their slots. Idle cores are anybody's."""

import os

from ...common.containment import Container
from ...common.containment.sharing import set_cpu_weight
from ..core.model import Allocation
from .step import Step

_LARGEST_WEIGHT = 10_000
# One slot has a new cgroup's weight, unless a job with every core would then pass the largest.
_SLOT_WEIGHT = max(1, min(100, _LARGEST_WEIGHT // (os.cpu_count() or 1)))


class CpuWeight(Step):
    def __init__(self, host: str, container: Container) -> None:
        self._host = host
        self._container = container

    def try_out(self) -> None:
        if "cpus" not in self._container.enforces():
            self.missing = "Busy cores are not shared by slots: that needs the cpu controller."

    def set_up(self, allocation: Allocation, container: Container) -> None:
        if not self.missing:
            slots = max(1, allocation.dispatch.slots_on(self._host))
            set_cpu_weight(container, min(slots * _SLOT_WEIGHT, _LARGEST_WEIGHT))
