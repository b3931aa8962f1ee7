"""What a manager has said holds until a manager unsays it."""

import pytest

from nostray.common.protocol.master_execd import Want
from nostray.common.protocol.user_master import (
    Action,
    DescribeCluster,
    Effect,
    Problem,
    Selector,
    SetQueueState,
)
from tests.master.harness import ALICE, BOSS, ROOT, FakeHost, Site, parallel, tasks

TWO_QUEUES = {"first.q": {"parallel_environments": ["mpi"]}, "second.q": {}}


@pytest.mark.parametrize("holds", ["", "u", "o", "s", "os"])
@pytest.mark.parametrize("manager", [ROOT, BOSS])
def test_only_a_manager_lifts_a_managers_hold(manager, holds):
    site = Site()
    job = site.submit(hold=True)
    assert site.effects(Action.HOLD, job, user=manager, holds=holds) == [Effect.DONE]
    site.restart()
    (outcome,) = site.control(Action.RELEASE, job).outcomes
    assert (outcome.effect, "only a manager" in outcome.why) == (Effect.DENIED, True)
    assert site.control(Action.RELEASE, job, holds="o").problem == Problem.DENIED
    site.control(Action.HOLD, job)
    site.control(Action.RELEASE, users=["*"])
    assert [(it.state, it.holds) for it in site.rows()] == [("hqw", holds or "u")]
    assert "a manager's hold" in site.detail(job).why_waiting[0]
    site.control(Action.RELEASE, job, user=BOSS, holds=holds)
    assert site.states() == [(job, "r")]


def test_each_kind_of_hold_is_lifted_on_its_own():
    site = Site()
    job = site.submit(hold=True)
    site.control(Action.HOLD, job, user=BOSS, holds="os")
    for lifted, left in (("o", "us"), ("s", "u"), ("u", "")):
        site.control(Action.RELEASE, job, user=BOSS, holds=lifted)
        site.restart()
        assert [it.holds for it in site.rows()] == [left]
    assert site.states() == [(job, "r")]


def test_the_owner_releases_the_tasks_that_no_manager_holds():
    site = Site(facts={"slots": 8})
    job = site.submit(hold=True, array=tasks(1, 4))
    site.control(Action.HOLD, Selector(job=str(job), tasks=tasks(2, 3)), user=BOSS)
    assert site.effects(Action.RELEASE, job) == [Effect.DENIED, Effect.DONE]
    assert sorted(run.array_index for run in site.state.runs) == [1, 4]


@pytest.mark.parametrize("owner_first", [False, True])
def test_only_a_manager_resumes_what_a_manager_suspended(owner_first):
    site = Site()
    job = site.submit()
    site.hosts[0].admit()
    if owner_first:
        site.control(Action.SUSPEND, job)
    site.control(Action.SUSPEND, job, user=ROOT)
    site.restart()
    assert site.effects(Action.SUSPEND, job) == [Effect.ALREADY]
    assert site.effects(Action.RESUME, job) == [Effect.DENIED]
    assert site.states() == [(job, "s")]
    assert site.effects(Action.RESUME, job, user=BOSS) == [Effect.DONE]
    site.control(Action.SUSPEND, job)
    assert site.effects(Action.RESUME, job) == [Effect.DONE]


@pytest.mark.parametrize("maximum", ["h_rt", "s_rt", "slots"])
def test_only_a_manager_stops_the_clock_in_a_queue_with_a_maximum_time(maximum):
    site = Site(queues={"all.q": {"max_resources": {maximum: "600"}}})
    job, host, is_bound = site.submit(resources={"h_rt": "60"}), site.hosts[0], maximum != "slots"
    while_starting = site.effects(Action.SUSPEND, job, dry_run=True)
    assert while_starting == [Effect.DENIED if is_bound else Effect.DONE]
    host.admit()

    def clock_runs_after(action, user):
        site.control(action, job, user=user)
        return [want.clock_runs for want in host.take(Want)]

    assert clock_runs_after(Action.SUSPEND, ALICE) == [is_bound]
    site.restart()
    assert [run.clock_runs for run in site.state.runs.values()] == [is_bound]
    assert clock_runs_after(Action.SUSPEND, BOSS) == [False] * is_bound
    assert clock_runs_after(Action.SUSPEND, ALICE) == []
    assert clock_runs_after(Action.RESUME, BOSS) == [False]
    assert clock_runs_after(Action.SUSPEND, BOSS) == [False]


def change(site, disabled, *queues):
    answer = site.ask(SetQueueState(queues=list(queues), disabled=disabled), BOSS)
    site.wait(0.5)
    return {it.job: it.effect for it in answer.outcomes}


def places(site):
    return sorted(f"{run.queue}@{run.head}" for run in site.state.runs.values())


def test_a_disabled_queue_keeps_its_jobs_and_starts_none():
    site = Site(facts={"slots": 2})
    running = site.submit()
    site.hosts[0].admit()
    assert site.ask(SetQueueState(queues=["all.q"], disabled=True)).problem == Problem.DENIED
    assert change(site, True, "all.q", "no.q") == {"all.q@node1": "done", "no.q": "not-found"}
    assert change(site, True, "*") == {"all.q@node1": "already"}
    site.hosts.append(FakeHost(site, "later"))
    site.restart()
    answer = site.try_submit(verify=True)
    assert not answer.warnings
    assert site.states() == [(running, "r"), (answer.job, "qw")]
    assert "the queue is disabled" in site.detail(answer.job).why_waiting[0]
    assert site.try_submit(now=True).problem == Problem.BUSY
    change(site, False, "all.q@later")
    assert places(site) == ["all.q@later", "all.q@node1"]
    rows = site.pages(DescribeCluster(), "hosts")
    assert [it.host for it in rows if it.used_slots and it.disabled_queues] == ["node1"]


def test_a_disabled_instance_leaves_the_hosts_other_queues_open():
    site = Site(hosts=2, facts={"slots": 1}, queues=TWO_QUEUES)
    assert change(site, True, "first.q@node1") == {"first.q@node1": "done"}
    site.restart()
    wide = site.submit(parallel=parallel("mpi", 2))
    site.submit_many(2)  # the wide job cannot run, so it reserves nothing
    assert places(site) == ["first.q@node2", "second.q@node1"]
    for host in site.hosts:
        host.finish(*host.admit())
    assert site.states() == [(wide, "qw")]
    assert change(site, False, "first.q") == {"first.q@node1": "done", "first.q@node2": "already"}
    assert site.states() == [(wide, "r")]
