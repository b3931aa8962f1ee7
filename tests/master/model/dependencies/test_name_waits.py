"""`-hold_jid NAME`, for a name that many jobs have."""

import random

import pytest

from nostray.common.protocol.user_master import Action, Control, Problem, Selector
from tests.master.harness import ALICE, BOB, Site, tasks


def test_a_chain_of_one_name_costs_the_same_for_each_link():
    site = Site()
    site.checking = False
    site.submit_many(4000, name="step", after_jobs=["step"])
    (stored,) = site.store.db.execute("SELECT sum(length(rules)) FROM jobs").fetchone()
    assert stored < 4000 * 64
    assert sum(map(len, site.state.successors.values())) < 200
    for job in range(1, 30):
        (run,) = site.hosts[0].admit()
        assert run.job == job
        site.hosts[0].finish(run)
    assert site.detail(4000).waits_for == [30]


@pytest.mark.parametrize("seed", range(4))
def test_a_job_waits_for_just_the_jobs_that_had_the_name(seed):
    chance, site = random.Random(seed), Site(hosts=0)
    names, awaited = {}, {}
    for step in range(500):
        if chance.random() < (0.85 if step < 250 else 0.2):
            user, name = chance.choice([ALICE, ALICE, BOB]), chance.choice(["a1", "a2", "b"])
            word = chance.choice(["a1", "a*", "?[12]", "b", "none"])
            meant = {"a*": ("a1", "a2"), "?[12]": ("a1", "a2")}.get(word, (word,))
            job = site.submit(user, name=name, after_jobs=[word])
            awaited[job] = {id for id, it in names.items() if it[0] is user and it[1] in meant}
            names[job] = user, name
        elif names:
            job = chance.choice([min(names), chance.choice(list(names))])
            site.control(Action.DELETE, job, user=names.pop(job)[0])
        if step % 97 == 0:
            site.state.cluster.last_job += 1_000_000
            site.state.out.cluster_changed = True
            site.settle()
            site.restart()
        blocked = {id for id, job in site.state.jobs.items() if site.state.waits_for_jobs(job)}
        assert blocked == {id for id in names if awaited[id] & names.keys()}


def test_many_followers_of_one_job_are_released_in_slices():
    site = Site(hosts=0)
    site.checking = False
    first = site.submit()
    site.submit_many(6000, after_jobs=[str(first)])
    site.master.core.control(ALICE, "login", _deletion(first), site.now)
    site.turn()
    assert 0 < sum(map(site.state.waits_for_jobs, site.state.jobs.values())) < 6000
    site.settle()
    assert {state for _, state in site.states()} == {"qw"}


def _deletion(job):
    return Control(action=Action.DELETE, selectors=[Selector(job=str(job))], id="one")


def test_an_array_has_only_so_many_followers():
    site = Site(hosts=0)
    follower = {"array": tasks(1, 9), "after_tasks": [str(site.submit(array=tasks(1, 9)))]}
    site.submit_many(256, **follower)
    assert site.try_submit(**follower).problem == Problem.OVER_LIMIT
