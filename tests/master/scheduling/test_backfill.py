"""What is kept for a job that waits, who may use it meanwhile, and what `qstat -j` says."""

import pytest

from nostray.common.protocol.user_master import SetHostState
from nostray.master.scheduling import scheduler
from tests.master.harness import BOB, BOSS, Site, parallel
from tests.master.scheduling.test_placement import GIB, started


def limit(seconds, **resources):
    return {"resources": {"h_rt": str(seconds), **resources}}


def test_only_jobs_that_end_in_time_or_use_what_is_left_over_go_ahead():
    site = Site(facts={"slots": 6})
    first = site.submit(parallel=parallel("smp", 3), **limit(100))
    wide = site.submit(parallel=parallel("smp", 5), **limit(100))
    spare = site.submit()
    too_long = site.submit(**limit(101))
    short = site.submit(**limit(100))
    assert started(site) == [first, spare, short]
    assert site.detail(wide).why_waiting == [
        "in all.q, node1: cannot give 5 slots",
        "it waits for slots, held by jobs 1 (alice), 5 (alice)",
        "it is next in line, and should start by 2027-01-15 08:01:40 UTC",
    ]
    assert site.detail(too_long).why_waiting == [
        "the free resources are kept for job 2 (alice), ahead of it; a job whose h_rt ends by "
        "2027-01-15 08:01:40 UTC may use them"
    ]


def test_with_no_time_limit_to_go_by_nothing_may_borrow_the_slots():
    site = Site()
    site.submit()
    wide = site.submit(parallel=parallel("smp", 2))
    site.submit(**limit(1))
    assert started(site) == [1]
    assert "no time limit (h_rt) ends job 1 (alice)" in site.detail(wide).why_waiting[-1]


def test_a_job_that_is_not_first_is_told_who_is():
    site = Site(facts={"slots": 1})
    site.submit(**limit(60))
    own, other = site.submit(), site.submit(BOB)
    assert site.detail(own).why_waiting[-2:] == [
        f"job {other} (bob) is first in line, because bob has used no more of the cluster lately",
        "going by time limits, it should start at 2027-01-15 08:01:00 UTC or later",
    ]


@pytest.mark.parametrize("times", [{}, {"h_rt": "600"}])
@pytest.mark.parametrize("scarce", ["licence", "gpu"])
def test_jobs_that_wait_for_a_licence_or_a_gpu_leave_no_slot_idle(scarce, times):
    licence = {"licence": {"per": "job", "total": 1}}
    site = Site(hosts=2, facts={"slots": 4}, resources=licence)
    site.hosts[1].facts = site.hosts[1].facts.replace(gpus=1)
    site.hosts[1].report()
    site.submit(resources={scarce: "1", **times})
    for n in range(4):
        site.submit(resources={scarce: "1", "mf": f"{n + 1}G", **times}, queues=["*" * (n + 1)])
    plain = [site.submit() for _ in range(7)]
    assert started(site) == [1, *plain]
    assert f"it waits for {scarce}, held by job 1 (alice)" in site.detail(2).why_waiting


def test_a_wide_job_keeps_its_licence_and_only_then_the_slots():
    site = Site(facts={"slots": 3}, resources={"licence": {"per": "job", "total": 1}})
    (host,) = site.hosts
    site.submit(resources={"licence": "1"})
    wide = site.submit(resources={"licence": "1"}, parallel=parallel("smp", 3))
    site.submit_many(3, resources={"licence": "1"})
    site.submit_many(5)
    assert started(site) == [1, 6, 7]
    for run in host.admit():
        host.finish(run)
    assert started(site) == [wide]


def test_a_job_that_waits_for_a_gpu_does_not_leave_a_wide_one_to_starve():
    site = Site(facts={"slots": 4, "gpus": 1})
    (host,) = site.hosts
    site.submit_many(2, resources={"gpu": "1"})
    site.submit_many(3)
    wide = site.submit(parallel=parallel("smp", 3))
    site.submit_many(5)
    for run in host.admit()[1:]:
        host.finish(run)
    assert started(site) == [1, wide]


def test_a_job_that_needs_nearly_all_the_memory_of_its_hosts_starts():
    site = Site(hosts=2, facts={"slots": 4, "memory": 24 * GIB})
    for host in site.hosts:
        host.report(load=host.build_report().load.replace(memory_used=2 * GIB))
    job = site.submit(parallel=parallel("mpi", 8), resources={"mem_free": "23G"})
    assert started(site) == [job]


def test_a_job_that_cannot_run_warns_and_keeps_nothing():
    site = Site(hosts=2, facts={"memory": 24 * GIB, "job_memory": 22 * GIB})
    answer = site.try_submit(parallel=parallel("mpi", 4), resources={"mem_free": "23G"})
    assert "node1, node2: cannot give 23.0G memory" in answer.warnings[0]
    site.submit_many(4)
    assert started(site) == [2, 3, 4, 5]


def test_a_job_that_needs_a_drained_host_keeps_nothing_until_it_is_back():
    site = Site(hosts=2)
    site.ask(SetHostState(hosts=["node2"], state="drained"), BOSS)
    wide = site.submit(parallel=parallel("mpi", 4))
    small = site.submit()
    assert started(site) == [small]
    assert "in all.q, node2: is drained" in site.detail(wide).why_waiting
    site.ask(SetHostState(hosts=["node2"], state="up"), BOSS)
    site.submit()
    site.hosts[0].finish(*site.hosts[0].admit())
    assert started(site) == [wide]


def test_a_new_job_costs_no_more_tries_behind_thousands_of_different_ones(monkeypatch):
    def tries(waiting):
        site = Site(facts={"slots": 9, "gpus": 1})
        site.checking = False
        for n in range(waiting):
            site.submit(resources={"gpu": "1", "mf": str(GIB + n)})
        calls, fit = [], scheduler.fit
        with monkeypatch.context() as patch:
            patch.setattr(scheduler, "fit", lambda *it: calls.append(it) or fit(*it))
            site.submit(BOB, resources={"gpu": "1", "mf": "1.5G"})
            site.hosts[0].finish(*site.hosts[0].admit())
        assert started(site) == [waiting + 1]
        return len(calls)

    assert tries(2000) == tries(3)


def test_one_users_many_kinds_of_job_do_not_hold_up_another_and_all_run(monkeypatch):
    monkeypatch.setattr("nostray.master.scheduling.pending_queue._COLUMNS_PER_ROW", 4)
    site = Site(facts={"slots": 3, "gpus": 1})
    (host,) = site.hosts
    jobs = [site.submit(resources={"gpu": "1", "h": f"node*|x{n}"}) for n in range(30)]
    site.control("delete", *jobs[3:20])
    other = site.submit(BOB)
    assert started(site) == [1, other]
    assert len(site.master.core.scheduler.queue.columns) <= 4
    order = []
    while runs := host.admit():
        order.append(runs[0].job)
        host.finish(runs[0])
    assert order == jobs[:3] + jobs[20:]
