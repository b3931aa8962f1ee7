"""Thousands of hosts, half of them offline: the master's memory, and its restart."""

import time
from contextlib import closing
from dataclasses import dataclass

import psutil

from nostray.cli.client import Client
from nostray.common.protocol.jobs import JobSpec
from nostray.common.protocol.tasks import Reason
from nostray.common.protocol.user_master import (
    Accounting,
    Advertise,
    Done,
    OfflineHost,
    ReadAccounting,
)
from tests.cluster import Cluster

from .scale_fleet import Fleet, info_with
from .scale_support import MIB, Row, master_status, one_host

# libzmq gives each connection's two queues two blocks of 256 places each, and their pages become
# resident only as messages pass through them.
_WARM_UP_ROUNDS = 512
_PARTS = 10
_ADVERTISEMENTS_PER_PART = 2


@dataclass
class Figures:
    reports: int
    cold_rss: int
    rss: list[int]  # after the warm-up, and after each part
    sizes: list[dict[str, int]]  # of the master's tables, likewise
    cpu_per_report: float
    reconnect_seconds: float
    states_after_restart: dict[str, int]
    started: int
    ended_well: int


def measure(hosts: int, reports: int) -> Figures:
    """Each host that is up runs one job throughout."""
    live = hosts // 2
    offline = [OfflineHost(host=f"off{n}", facts=info_with(1)) for n in range(hosts - live)]
    with one_host(1) as cluster, closing(Fleet(cluster, live, slots=1)) as fleet:
        fleet.submit(JobSpec(name="long", words=[b"simulated"]), live)
        fleet.loop.run_until(lambda: fleet.started == live, "the jobs to start")
        cluster.ask(Advertise(hosts=offline), Done)
        cold_rss = master_status(cluster).rss
        for _ in range(_WARM_UP_ROUNDS):
            fleet.report_round()
        master, statuses = psutil.Process(cluster.pid("master")), [master_status(cluster)]
        cpu, first = sum(master.cpu_times()[:2]), statuses[0].counters["reports"]
        rounds = -(-reports // (live * _PARTS * _ADVERTISEMENTS_PER_PART))
        for _ in range(_PARTS):
            for _ in range(_ADVERTISEMENTS_PER_PART):
                cluster.ask(Advertise(hosts=offline), Done)
                for _ in range(rounds):
                    fleet.report_round()
            statuses.append(master_status(cluster))
        cpu = sum(master.cpu_times()[:2]) - cpu
        received = statuses[-1].counters["reports"] - first

        master.kill()
        master.wait(30)
        began = time.monotonic()
        cluster.revive("master")
        fleet.await_connections()
        reconnect_seconds = time.monotonic() - began
        states = master_status(cluster).host_states
        fleet.finish_runs()
        return Figures(
            reports=received,
            cold_rss=cold_rss,
            rss=[status.rss for status in statuses],
            sizes=[status.sizes for status in statuses],
            cpu_per_report=cpu / received,
            reconnect_seconds=reconnect_seconds,
            states_after_restart=states,
            started=fleet.started,
            ended_well=_ended_well(cluster),
        )


def rows(hosts: int, reports: int) -> list[Row]:
    got, live = measure(hosts, reports), hosts // 2
    warm, growth = got.rss[0] / MIB, max(got.rss) / got.rss[0] - 1
    up, offline = (got.states_after_restart.get(state, 0) for state in ("up", "offline"))
    return [
        Row(
            f"{hosts:,} hosts, half of them offline, {got.reports:,} reports",
            f"master RSS {got.cold_rss / MIB:.0f} MiB at first, {warm:.1f} MiB after "
            f"{_WARM_UP_ROUNDS} reports from each host, then {growth:+.1%} at most",
            "within 5%",
            growth <= 0.05,
        ),
        Row("Master CPU for each report", f"{got.cpu_per_report * 1e6:.0f} µs"),
        Row(
            "Their master killed and restarted",
            f"{up:,} hosts back in {got.reconnect_seconds:.1f} s, {offline:,} still listed "
            f"offline; {got.ended_well:,} of {live:,} running jobs ended normally",
            "all back, no job lost",
            up == got.started == got.ended_well == live and offline == hosts - live,
        ),
    ]


def _ended_well(cluster: Cluster) -> int:
    with closing(Client(cluster.settings("node1").socket)) as client:
        pages = client.pages(ReadAccounting(), Accounting)
        return sum(it.result.reason == Reason.EXIT for page in pages for it in page.records)
