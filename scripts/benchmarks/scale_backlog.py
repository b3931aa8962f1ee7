"""Bulk operations and placement, on a backlog and on one ten times its size."""

import time
from contextlib import closing
from dataclasses import dataclass

import psutil

from nostray.common.ids import random_name
from nostray.common.protocol.jobs import JobSpec
from nostray.common.protocol.user_master import Action, Control, Controlled, SetHostState
from tests.cluster import Cluster

from .scale_fleet import Fleet
from .scale_support import MIB, Row, master_status, one_host

_SLOTS = 64
_NOISE = 1.25  # what a cost may seem to grow by on a shared machine
_SPEC = JobSpec(name="true", words=[b"/bin/true"], hold=True, session="backlog")


@dataclass
class Figures:
    jobs: int
    seconds: dict[str, float]  # by action
    affected: dict[str, int]
    placement_cpu: float  # the master's, from one job's dispatch to its accounting
    rss: int
    longest_pause: float
    sizes_at_end: dict[str, int]


def measure(jobs: int, placed: int) -> Figures:
    """One simulated host runs `placed` jobs, which end at once, from the front of the backlog."""
    with one_host(1) as cluster, closing(Fleet(cluster, 1, _SLOTS)) as fleet:
        seconds, affected = {}, {}

        def control(action: str) -> None:
            began = time.monotonic()
            (answer,) = fleet.ask([Control(action=action, session=_SPEC.session, id=random_name())])
            seconds[action] = min(seconds.get(action, float("inf")), time.monotonic() - began)
            assert isinstance(answer, Controlled), answer
            affected[action] = len(answer.outcomes) + answer.omitted

        _set_state(fleet, "drained")
        fleet.submit(_SPEC, jobs)
        for action in (Action.RELEASE, Action.HOLD, Action.RELEASE):
            control(action)
        cpu = _place(cluster, fleet, placed)
        rss = master_status(cluster).rss
        control(Action.DELETE)
        fleet.loop.run_until(lambda: not master_status(cluster).sizes["jobs"], "the deletion")
        status = master_status(cluster)
        return Figures(jobs, seconds, affected, cpu, rss, status.longest_pause, status.sizes)


def rows(jobs: int) -> list[Row]:
    placed = min(5000, jobs // 20)
    small, large = measure(jobs // 10, placed), measure(jobs, placed)
    sizes = f"{small.jobs:,} and {large.jobs:,}"
    table = [
        Row(
            f"{action.capitalize()} {small.affected[action]:,} and {large.affected[action]:,} jobs",
            f"{small.seconds[action]:.2f} s and {seconds:.2f} s",
            "linear, give or take 25%",
            seconds / large.affected[action]
            <= _NOISE * small.seconds[action] / small.affected[action],
        )
        for action, seconds in large.seconds.items()
    ]
    return [
        *table,
        Row(
            f"Master CPU to place and account one job, among {sizes}",
            f"{small.placement_cpu * 1e6:.0f} µs and {large.placement_cpu * 1e6:.0f} µs",
            "level, give or take 25%",
            large.placement_cpu <= _NOISE * small.placement_cpu,
        ),
        Row(
            f"Master with {large.jobs:,} jobs",
            f"RSS {large.rss / MIB:.0f} MiB; longest pause {large.longest_pause * 1000:.0f} ms",
        ),
    ]


def _set_state(fleet: Fleet, state: str) -> None:
    fleet.ask([SetHostState(hosts=[fleet.hosts[0].name], state=state)])


def _place(cluster: Cluster, fleet: Fleet, count: int) -> float:
    master = psutil.Process(cluster.pid("master"))
    fleet.report_round()
    before, fleet.brief = sum(master.cpu_times()[:2]), count
    _set_state(fleet, "up")
    fleet.loop.run_until(lambda: fleet.forgotten == count, "the jobs to run")
    return (sum(master.cpu_times()[:2]) - before) / count
