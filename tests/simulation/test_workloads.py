"""Random workloads through the master's core: nothing is over-committed, delayed or starved."""

import math
import os
import random
from collections import Counter

import pytest

from nostray.common.protocol.master_execd import HostFacts
from nostray.master.scheduling.pending_reasons import why_waiting
from nostray.master.scheduling.placement import FreeResources, choices_of, fit
from nostray.master.scheduling.quotas import allowances
from nostray.master.scheduling.reservations import reserve
from nostray.master.simulator import SimulatedJob, Simulator
from tests.master.harness import ALICE, parallel, settings_with, spec_with, tasks

_MORE = int(os.environ.get("NOSTRAY_MORE_WORKLOADS", 1))  # times as many seeds
HOUR, DAY = 3600, 86400
USERS = [ALICE.replace(name=f"user{n}", uid=2000 + n) for n in range(4)]
QUOTAS = [
    {"max": {"slots": 8, "gpu": 2, "memory": "12G"}},
    {"max": {"slots": 3}, "hosts": ["node[12]"]},
]
LICENCES = {"licence": {"per": "job", "total": 2}}


def draw_hosts(dice):
    def info(n):
        return HostFacts(slots=dice.choice((2, 4)), address="", memory=8 << 30, gpus=2 * (n == 0))

    return {f"node{n}": info(n) for n in range(dice.choice((3, 5, 20)))}


def draw_job(dice, user, at, timed):
    asked = {
        "gpu": dice.randint(1, 2),
        "licence": 1,
        "mem_free": f"{dice.randint(1, 7)}G",
        "excl": 1,
    }
    resources = {name: str(it) for name, it in asked.items() if dice.random() < 0.15}
    seconds = dice.randint(60, 2 * HOUR)
    if dice.random() < timed:
        resources["h_rt"] = str(seconds * dice.choice((1, 1, 3)))
    spec = {"resources": resources}
    if dice.random() < 0.4:
        least = dice.randint(1, 6)
        request = parallel(
            dice.choice(("mpi", "smp", "fill", "pairs")), least, least + dice.choice((0, 0, 3))
        )
        sizes = [tasks(least), tasks(request.most)] if dice.random() < 0.2 else []
        spec["parallel"] = request.replace(sizes=sizes)
        spec["master_queues"] = ["*@node0|node2"] if dice.random() < 0.1 else []
    return SimulatedJob(0, user, spec_with(**spec), at, seconds)


def check_amounts(state, has_quotas):
    """From the runs alone, and not from the core's own sums."""
    used, held = Counter(), Counter()
    for run in state.runs.values():
        job = state.jobs[run.id.job]
        used["pool", "licence"] += "licence" in job.job_class.needs.resources
        for host, share in run.shares.items():
            assert "excl" not in job.job_class.needs.resources or len(state.hosts[host].runs) == 1
            for name in ("slots", "gpu", "memory"):
                used[host, name] += share.amounts.get(name, 0)
                held[job.owner.name, name] += share.amounts.get(name, 0)
            held[job.owner.name, "narrowed"] += share.slots * (host in ("node1", "node2"))
    for (host, name), amount in used.items():
        assert amount <= (2 if host == "pool" else state.hosts[host].capacity[name])
    limits = {"slots": 8, "gpu": 2, "memory": 12 << 30, "narrowed": 3}
    assert not has_quotas or all(amount <= limits[name] for (_, name), amount in held.items())


def check_nothing_idles_without_a_reason(core):
    state = core.state
    if core.scheduler.reservations or any(row.is_overdue for row in core.scheduler.queue.order):
        return
    for job in state.jobs.values():
        if job.waiting:
            left = lambda choice, job=job: allowances(state, job, choice)  # noqa: E731
            assert not fit(choices_of(state, job), FreeResources(state), left)


@pytest.mark.parametrize("seed", range(30 * _MORE))
def test_no_quota_is_exceeded_and_every_job_runs(seed):
    dice, has_quotas = random.Random(seed), seed % 3 > 0
    timed = dice.choice((0, 0.7, 1))
    jobs = [draw_job(dice, dice.choice(USERS), dice.randint(0, 8 * HOUR), timed) for _ in range(60)]
    settings = settings_with(quotas=QUOTAS * has_quotas, resources=LICENCES)
    simulator = Simulator(settings, draw_hosts(dice), 0)
    core = simulator.core

    def check(_):
        check_amounts(core.state, has_quotas)
        check_nothing_idles_without_a_reason(core)
        for job in [job for job in core.state.jobs.values() if job.waiting][:2]:
            assert why_waiting(core.state, core.scheduler, job)

    simulator.run(jobs, check)
    assert all(job.ended or job.refusal.startswith("no suitable queues") for job in jobs)
    assert sum(job.ended is not None for job in jobs) > 30
    assert (core.state.jobs, core.scheduler.queue.order, core.scheduler.queue.columns) == (
        {},
        [],
        set(),
    )


@pytest.mark.parametrize("seed", range(30 * _MORE))
def test_later_jobs_never_delay_the_first_in_line(seed):
    """With one user, the first in line stays first, so its promised time must be kept."""
    dice = random.Random(seed)
    jobs = [draw_job(dice, ALICE, dice.randint(0, HOUR), timed=1) for _ in range(25)]
    hosts = dict(list(draw_hosts(dice).items())[:6])
    simulator = Simulator(settings_with(resources=LICENCES), hosts, 0)
    state, promised = simulator.core.state, {}

    def check(_):
        if waiting := [job for job in state.jobs.values() if job.waiting]:
            plan = reserve(state, waiting[0], sample=10_000)
            assert plan.at <= promised.setdefault(waiting[0].id, plan.at) < math.inf
            assert state.now.wall < promised[waiting[0].id]

    simulator.run(jobs, check)
    assert promised


@pytest.mark.parametrize("seed", range(6 * _MORE))
def test_nobody_starves_among_small_jobs_that_never_stop_coming(seed):
    dice, timed = random.Random(seed), seed % 2
    hosts = dict(list(draw_hosts(dice).items())[:4])
    owner = USERS[0]
    past = [SimulatedJob(0, owner, spec_with(), 0, 4 * HOUR) for _ in range(8)]
    victims = [draw_job(dice, owner, 5 * HOUR, timed) for _ in range(2)]
    victims.append(SimulatedJob(0, owner, spec_with(parallel=parallel("mpi", 5)), 5 * HOUR, 60))
    stream = [
        SimulatedJob(
            0, user, spec_with(resources={"h_rt": str(2 * HOUR)} if timed else {}), at, 2 * HOUR
        )
        for at in range(0, 2 * DAY, 450)
        for user in [owner if at % 4500 == 0 else ALICE.replace(name=f"new{at}")]
    ]
    settings = settings_with(quotas=QUOTAS * (seed % 3 > 0), resources=LICENCES)
    Simulator(settings, hosts, 0).run(past + victims + stream)
    assert all(job.started < 2 * DAY for job in victims if job.started is not None)
    assert victims[-1].started is not None
