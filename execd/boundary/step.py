"""One concern of a job's boundary, and the ordered list of them."""

from collections.abc import Iterable
from dataclasses import dataclass

from ...common.containment import Container
from ...common.ids import Name, RunId
from ...common.protocol.execd_shepherd import Launch
from ..config import ExecdSettings
from ..core.lifecycle import LocalHost
from ..core.model import EPILOG, PROLOG, Allocation


@dataclass(slots=True)
class TaskStart:
    """A task that is about to be launched. Its own container exists."""

    allocation: Allocation
    task: Name
    run_container: Container
    after_prolog: bool

    @property
    def is_host_hook(self) -> bool:
        return self.task in (PROLOG, EPILOG)


class Step:
    """It takes only the stages that it needs, and keeps nothing about a run in memory.

    execd can die anywhere, so each stage is safe to repeat, and a tear-down is safe without its
    set-up. An OSError is the host's fault, and takes the host out of service.
    """

    outlasts_container = False  # it has a tear-down; the rest goes with the run's cgroups
    missing = ""  # what it cannot give on this host, and why, for `nostray doctor`

    def try_out(self) -> None:
        """Find out what this host allows, and set `missing`. Once, at execd's start."""

    def reconfigure(self, settings: ExecdSettings) -> None:
        """After a reload."""

    def describe(self, host: LocalHost) -> LocalHost:
        """Adds what the core needs to know."""
        return host

    def check_host(self) -> None:
        """Make, or make again, what all runs need. At execd's start, and while the host is sick."""

    def set_up(self, allocation: Allocation, container: Container) -> None:
        """Once the run's container exists, and before its record does."""

    def restore(self, allocation: Allocation) -> None:
        """For a run whose record was lost, and whose tasks may be running."""

    def fit(self, launch: Launch, start: TaskStart) -> Launch:
        """Before each task: adds what only its shepherd can do."""
        return launch

    def tear_down(self, run: RunId) -> list[str]:
        """Once the container is gone, and off the loop. Returns folders that the job has filled."""
        return []

    def runs(self) -> list[RunId]:
        """Those of which it holds something."""
        return []

    def remove_from_host(self) -> None:
        """After the last tear-down, when no execd is to follow."""


class Boundary:
    """Sets up in the order of the steps, and tears down in the reverse."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self._steps = list(steps)
        self._lasting = [step for step in reversed(self._steps) if step.outlasts_container]

    @property
    def outlasts_container(self) -> bool:
        return bool(self._lasting)

    @property
    def missing(self) -> list[str]:
        return [step.missing for step in self._steps if step.missing]

    def try_out(self) -> None:
        for step in self._steps:
            step.try_out()

    def reconfigure(self, settings: ExecdSettings) -> None:
        for step in self._steps:
            step.reconfigure(settings)

    def describe(self, host: LocalHost) -> LocalHost:
        for step in self._steps:
            host = step.describe(host)
        return host

    def check_host(self) -> None:
        for step in self._steps:
            step.check_host()

    def set_up(self, allocation: Allocation, container: Container) -> None:
        for step in self._steps:
            step.set_up(allocation, container)

    def restore(self, allocation: Allocation) -> None:
        for step in self._steps:
            step.restore(allocation)

    def fit(self, launch: Launch, start: TaskStart) -> Launch:
        for step in self._steps:
            launch = step.fit(launch, start)
        return launch

    def tear_down(self, run: RunId) -> list[str]:
        return [folder for step in self._lasting for folder in step.tear_down(run)]

    def runs(self) -> set[RunId]:
        return {run for step in self._lasting for run in step.runs()}

    def remove_from_host(self) -> None:
        for step in self._lasting:
            step.remove_from_host()
