"""The scheduler's cost, in the master's CPU time, with its database and without its sockets."""

import gc
import heapq
import itertools
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from nostray.cli.admin.master.simulate import figures_of, simulate
from nostray.cli.admin.master.workloads import read_file
from nostray.common.protocol.jobs import JobSpec, User
from nostray.common.protocol.master_execd import (
    Dispatch,
    HostFacts,
    Phase,
    Report,
    Request,
    RunStatus,
)
from nostray.common.protocol.tasks import TaskResult
from nostray.common.protocol.user_master import DescribeJobs, ListJobs, Submit
from nostray.common.records import encode
from nostray.master.daemon import GC_THRESHOLDS
from nostray.master.db.store import Store
from nostray.master.model.records import Now
from nostray.master.service import Master
from tests.master.harness import parallel, settings_with, spec_with

from .scale_support import Row

_USERS = [User(name=f"user{n}", uid=2000 + n, gid=2000, group="users") for n in range(500)]
_SUCCESS = TaskResult(reason="exit", exit_code=0)
_SAMPLES = 300
_ENDINGS_PER_TURN = 100


class Bench:
    """Hosts have 8 slots and 64 GiB, and one in ten has a GPU. Time is simulated."""

    def __init__(self, store: Store, hosts: int, quota: int) -> None:
        self.dice = random.Random(1)
        self.now = Now(0.0, 1.8e9)
        self.cpu = self.longest_turn = 0.0
        self.placed = 0
        self._ends: list[tuple[float, int, Dispatch]] = []
        self._numbers = itertools.count()
        self._ticked = 0.0
        settings = settings_with(quotas=[{"max": {"slots": quota, "gpu": 4}}])
        self.master = Master(settings, store, {}, self.now)
        self._cluster = store.cluster().cluster
        self._hosts = hosts
        self._report("login", HostFacts(slots=0, address=""))
        self.turn()

    def start_hosts(self) -> None:
        for n in range(self._hosts):
            self._report(
                f"node{n}", HostFacts(slots=8, address="", memory=64 << 30, gpus=int(n % 10 == 0))
            )
        self.turn()

    def _report(self, name: str, facts: HostFacts) -> None:
        report = Report(
            cluster=self._cluster,
            host=name,
            boot_id="boot",
            spool_id="spool",
            generation=1,
            sent_at=0.0,
            interval=1e9,
            mark=0,
            facts=facts,
        )
        self.master.receive(name.encode(), name, [report], self.now)

    def turn(self, events: list[tuple[str, object]] = ()) -> None:
        """And the turns that follow at once."""
        began = time.process_time()
        for host, record in events:
            self.master.receive(host.encode(), host, [record], self.now)
        if self.now.monotonic >= self._ticked + 0.5:
            self._ticked = self.now.monotonic
            self.master.tick(self.now)
        while True:
            messages = self.master.end_turn(self.now)
            spent = time.process_time() - began
            self.cpu, self.longest_turn = self.cpu + spent, max(self.longest_turn, spent)
            for route, records in messages.items():
                for it in records:
                    if isinstance(it, Dispatch) and it.grants[0].peer.host == route.decode():
                        self.placed += 1
                        end = self.now.wall + it.watch.timeout * self.dice.random()
                        heapq.heappush(self._ends, (end, it.run.number, it))
            if not self.master.busy:
                return
            began = time.process_time()

    def ask(self, requests: list[object]) -> None:
        users = self.dice.choices(_USERS, k=len(requests))
        bodies = zip(users, map(encode, requests), strict=True)
        self.turn(
            [
                ("login", Request(id=next(self._numbers), user=user, body=body))
                for user, body in bodies
            ]
        )

    def submit(self, specs: list[JobSpec]) -> None:
        self.ask([Submit(token=f"t{next(self._numbers)}", spec=spec) for spec in specs])

    def fill(self, draw: Callable[[random.Random], JobSpec], jobs: int) -> None:
        while (missing := jobs - len(self.master.core.state.jobs)) > 0:
            self.submit([draw(self.dice) for _ in range(min(missing, 200))])

    def finish(self, runs: int) -> None:
        events = []
        for _ in range(min(runs, len(self._ends))):
            end, _, dispatch = heapq.heappop(self._ends)
            # The master's timers see the pace of the benchmark, and its plans the jobs' own.
            self.now = Now(self.now.monotonic + 0.0005, end)
            gone = RunStatus(run=dispatch.run, phase=Phase.GONE, reason="exit", result=_SUCCESS)
            events += [(grant.peer.host, gone) for grant in dispatch.grants]
        self.turn(events)

    def cost(self, action: Callable[[], None], times: int) -> float:
        before = self.cpu
        for _ in range(times):
            action()
        return (self.cpu - before) / times


@contextmanager
def _bench(hosts: int, quota: int) -> Iterator[Bench]:
    gc.collect()
    gc.set_threshold(*GC_THRESHOLDS)
    with tempfile.TemporaryDirectory() as folder, closing(Store.open(Path(folder, "db"))) as store:
        yield Bench(store, hosts, quota)


def _sized(dice: random.Random) -> dict[str, str]:
    """Hardly two jobs are alike."""
    return {
        "mem_free": f"{int(2 ** dice.uniform(8, 14))}M",
        "h_rt": str(int(2 ** dice.uniform(9, 16))),
    }


def _for_a_gpu(dice: random.Random) -> JobSpec:
    return spec_with(resources=_sized(dice) | {"gpu": "1"})


def _mixed(dice: random.Random) -> JobSpec:
    kind = dice.random()
    if kind < 0.1:
        return _for_a_gpu(dice)
    if kind < 0.2:
        return spec_with(resources=_sized(dice), parallel=parallel("smp", dice.randint(2, 8)))
    if kind < 0.22:
        return spec_with(resources=_sized(dice), parallel=parallel("fill", dice.randint(9, 32)))
    return spec_with(resources=_sized(dice))


def _costs(draw: Callable[[random.Random], JobSpec], hosts: int, waiting: int) -> dict[str, float]:
    with _bench(hosts, quota=32) as bench:
        state = bench.master.core.state
        bench.start_hosts()
        bench.fill(draw, waiting)
        bench.fill(draw, waiting + len(state.runs))
        submission = placement = 0.0
        before = bench.placed
        for _ in range(_SAMPLES):
            submission += bench.cost(lambda: bench.submit([draw(bench.dice)]), 1)
            placement += bench.cost(lambda: bench.finish(1), 1)
        waiting_ids = [job.id for job in state.jobs.values() if job.waiting]

        def describe() -> None:
            bench.ask([DescribeJobs(jobs=[str(id) for id in bench.dice.sample(waiting_ids, 20)])])

        return {
            "submission": submission / _SAMPLES,
            "placement": placement / (bench.placed - before),
            "listed job": bench.cost(lambda: bench.ask([ListJobs(users=["*"])]), 5) / 1000,
            "job of qstat -j": bench.cost(describe, 50) / 20,
        }


def level_rows(waiting: int) -> list[Row]:
    rows = []
    for case, draw, hosts in (("behind one GPU", _for_a_gpu, 5), ("of all kinds", _mixed, 40)):
        few, many = (_costs(draw, hosts, count) for count in (1000, waiting))
        rows += [
            Row(
                f"CPU for a {name}, with 1,000 and {waiting:,} different jobs {case}",
                f"{few[name] * 1e6:.0f} and {many[name] * 1e6:.0f} µs",
                "at most double",
                many[name] <= 2 * few[name],
            )
            for name in few
        ]
    return rows


def fleet_rows(hosts: int, jobs: int) -> list[Row]:
    with _bench(hosts, quota=max(32, hosts // 40)) as bench:
        bench.fill(_mixed, jobs)
        bench.cpu = 0.0
        bench.start_hosts()
        filling = bench.placed / bench.cpu
        # Hosts do not all report in one turn, as they did here.
        bench.cpu = bench.longest_turn = bench.placed = 0
        while bench.placed < min(20_000, jobs // 4):
            bench.finish(_ENDINGS_PER_TURN)
        state, rate = bench.master.core.state, bench.placed / bench.cpu
        used = sum(host.used.get("slots", 0) for host in state.hosts.values()) / (8 * hosts)
    case = f"{hosts:,} hosts, {len(_USERS)} users with quotas, {jobs:,} different jobs"
    return [
        Row(
            f"{case}: filling the idle hosts",
            f"{filling:,.0f} placements a second",
            "2,000",
            filling >= 2000,
        ),
        Row(
            f"Then, with their accounting, and {used:.0%} of the slots in use",
            f"{rate:,.0f} a second",
            "2,000",
            rate >= 2000,
        ),
        Row(
            "The longest turn",
            f"{bench.longest_turn * 1000:.0f} ms",
            "250 ms",
            bench.longest_turn <= 0.25,
        ),
    ]


def workload_rows(path: Path | None) -> list[Row]:
    if path is None:
        return [Row("The KTH-SP2 workload", "not run; give its path with --workload")]
    began, workload = time.process_time(), read_file(path)
    simulate(workload, {f"node{n}": HostFacts(slots=1, address="") for n in range(100)}, None)
    seconds, result = time.process_time() - began, figures_of(workload.jobs)
    slowdown, hours = result["mean_bounded_slowdown"], result["longest_wait"] / 3600
    return [
        Row(
            f"{path.name} on 100 hosts: mean bounded slowdown",
            f"{slowdown:.1f}",
            "55",
            slowdown <= 55,
        ),
        Row("Its longest wait", f"{hours:.0f} h", "96 h", hours <= 96),
        Row(
            f"CPU to simulate its {len(workload.jobs):,} jobs",
            f"{seconds:.0f} s",
            "5 minutes",
            seconds < 300,
        ),
    ]
