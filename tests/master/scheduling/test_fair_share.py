"""Whose turn it is."""

from collections import Counter

import pytest

from nostray.common.protocol.master_execd import HostFacts
from nostray.common.protocol.user_master import Submit, Submitted
from nostray.master.model.history.fair_share import FairShare
from nostray.master.simulator import SimulatedJob, Simulator
from tests.master.harness import ALICE, BOB, BOSS, Site, parallel, settings_with, spec_with, tasks

HOUR, DAY = 3600, 86400


def job(user, at, seconds, **spec):
    return SimulatedJob(0, user, spec_with(**spec), at, seconds)


def play(jobs, slots, facts=None, **settings):
    hosts = {"node1": HostFacts(slots=slots, address="", **facts or {})}
    Simulator(settings_with(**settings), hosts, 0).run(jobs)
    assert [it.refusal for it in jobs if it.refusal] == []


def next_after_one_ends(site):
    (host,) = site.hosts
    host.finish(host.admit()[0])
    return host.admit()[0].job


@pytest.mark.parametrize("restarts", [False, True])
def test_a_second_users_job_gets_the_next_slot(restarts):
    site = Site(facts={"slots": 1})
    site.checking = False
    site.submit_many(2000)
    second = site.submit(BOB)
    if restarts:
        site.restart()
    assert next_after_one_ends(site) == second


def test_the_usage_of_finished_jobs_survives_a_restart():
    site = Site(facts={"slots": 1})
    (host,) = site.hosts
    site.submit()
    site.wait(5)
    host.finish(host.admit()[0])
    site.restart()
    site.submit(BOSS)
    site.submit()
    second = site.submit(BOB)
    assert next_after_one_ends(site) == second


def test_qrsh_gets_the_next_slot_behind_another_users_backlog_and_does_not_wait_for_ever():
    site = Site(facts={"slots": 1})
    site.submit(array=tasks(1, 2000))
    assert site.try_submit(now=True, interactive=True).problem == "busy"

    def qrsh(token, user):
        id = site.post(Submit(token=token, spec=spec_with(interactive=True), now=True), user)
        site.settle()
        assert site.answer(id) is None
        return id

    asked, repeated = qrsh("one", BOB), qrsh("one", BOB)
    assert next_after_one_ends(site) == 2
    assert isinstance(site.answer(asked), Submitted)
    asked = qrsh("two", BOSS)
    site.wait(5)
    assert site.answer(repeated).job == 2
    assert site.answer(asked).problem == "busy"
    assert list(site.state.jobs) == [1, 2]


def test_priority_orders_a_users_own_jobs_and_only_a_managers_passes_others():
    jobs = [
        job(BOSS, 0, 100),
        job(BOB, 1, 1000),
        job(BOB, 1, 1, priority=-5),
        job(ALICE, 2, 1, priority=-9),
        job(ALICE, 2, 1, priority=-1),
        job(BOSS, 3, 1, priority=1),
    ]
    play(jobs, slots=1)
    assert sorted(range(6), key=lambda n: jobs[n].started) == [0, 5, 1, 4, 3, 2]


@pytest.mark.parametrize(
    ("settings", "alices", "ratio"),
    [
        ({}, {}, 1),
        ({"user_weights": {"alice": 3}}, {}, 3),
        ({"projects": {"big": {"weight": 3}}}, {"project": "big"}, 3),
        ({}, {"resources": {"mem_free": "2G"}}, 1 / 2),
        ({}, {"resources": {"gpu": "1"}}, 1 / 2),
    ],
)
def test_shares_follow_weights_and_count_memory_and_gpus(settings, alices, ratio):
    jobs = [job(ALICE, 0, 60, **alices) for _ in range(200)] + [job(BOB, 0, 60) for _ in range(200)]
    play(jobs, slots=8, facts={"memory": 8 << 30, "gpus": 4}, **settings)
    starts = Counter(it.user.name for it in jobs if it.started < 25 * 60)
    assert starts["alice"] / starts["bob"] == pytest.approx(ratio, rel=0.15)


def test_usage_halves_in_a_week():
    shares = FairShare([("alice", 1000.0, 0.0), ("bob", 500.0, 7.0 * DAY)])
    assert shares.standing("alice", 1) == pytest.approx(shares.standing("bob", 1))


def test_a_heavy_user_is_not_starved_by_ever_new_users():
    def newcomer(n):
        return ALICE.replace(name=f"user{n}", uid=2000 + n)

    heavy = job(BOB, 2 * HOUR, HOUR)
    stream = [job(newcomer(n), n * HOUR / 2, HOUR) for n in range(1, 100)]
    play([job(BOB, 0, HOUR), heavy, *stream], slots=1)
    assert DAY <= heavy.started - heavy.submitted <= DAY + HOUR


@pytest.mark.parametrize(("width", "longest"), [(1, HOUR), (6, 4 * HOUR), (8, 4 * HOUR)])
def test_a_backlog_that_is_days_old_does_not_shut_out_another_user(width, longest):
    backlog = [job(ALICE, 0, 4 * HOUR - n % 8 * 1500) for n in range(400)]
    late = job(BOB, 3 * DAY, 60, parallel=parallel("smp", width))
    play([*backlog, late], slots=8)
    assert late.started - late.submitted <= longest
    assert max(it.started for it in backlog) > late.started + DAY
