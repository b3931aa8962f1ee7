"""Long queues: slices, pages and what stays in memory."""

import gc
import itertools
import random
import tracemalloc
from operator import attrgetter

import pytest

from nostray.common.ids import random_name
from nostray.common.protocol.master_execd import Dispatch, Kill, Phase, RunStatus
from nostray.common.protocol.user_master import (
    Action,
    Control,
    DescribeMaster,
    Effect,
    ListJobs,
    Selector,
)
from nostray.master.core.requests import bulk_control
from tests.master.api.test_largest_requests import work_of
from tests.master.harness import ALICE, BOB, BOSS, Site, tasks

JOBS = 2500


@pytest.fixture
def site():
    site = Site()
    site.checking = False
    site.submit_many(JOBS, hold=True, session="s")
    return site


def held(site):
    return sum(bool(job.held) for job in site.state.jobs.values())


def test_a_release_goes_in_slices_and_does_not_delay_starts_or_kills(site):
    release = site.post(Control(action="release", session="s", id="r"))
    site.turn()
    assert (held(site), len(site.hosts[0].take(Dispatch))) == (JOBS - 1000, 2)
    deletion = site.post(Control(action="delete", selectors=[Selector(job="1")], id="d"))
    site.turn()
    assert site.hosts[0].take(Kill)
    assert (bool(site.answer(deletion)), site.answer(release)) == (True, None)
    site.settle()
    answer = site.answer(release)
    assert (held(site), len(answer.outcomes) + answer.omitted) == (0, JOBS)


def test_a_master_killed_halfway_finishes_the_operation_and_spares_later_jobs(site):
    request = Control(action="delete", users=["alice"], id="d")
    site.post(request)
    site.turn()
    assert 0 < len(site.state.jobs) < JOBS
    site.restart(reconnect=False)
    later = site.submit()
    answer = site.ask(request)
    assert (len(answer.outcomes) + answer.omitted, site.states()) == (JOBS, [(later, "qw")])


def test_a_master_killed_before_its_commit_has_not_begun(site):
    site.post(Control(action="release", session="s", id="r"))
    site.master.core.work(site.now)
    site.restart()
    assert held(site) == JOBS


def test_a_job_is_not_started_while_its_deletion_is_on_the_way(site):
    site.post(Control(action="release", selectors=[Selector(job=str(JOBS))], id="r"))
    site.post(Control(action="delete", session="s", id="d"))
    site.settle()
    assert (site.hosts[0].take(Dispatch), site.states()) == ([], [])


def test_a_later_control_is_not_undone_by_earlier_bulk_work_even_across_a_restart(site):
    site.post(Control(action="release", session="s", id="r"))
    site.post(Control(action="hold", selectors=[Selector(job=str(JOBS))], id="h"))
    site.turn()
    site.restart()
    assert [job.id for job in site.state.jobs.values() if job.held] == [JOBS]


@pytest.mark.parametrize("action", ["hold", "release", "delete"])
def test_the_database_agrees_with_memory_where_neighbours_differ(action):
    site = Site(hosts=0)
    for owner, array in itertools.product([ALICE, ALICE, BOB, ALICE], [None, None, tasks(1, 3)]):
        site.submit(owner, array=array, hold=action == "release")
    site.control("delete", 2)
    site.control(action, 11, 10, 5, 4)
    site.control(action, users=["alice"])
    before = site.rows()
    site.restart()
    assert site.rows() == before
    specs = site.store.db.execute("SELECT job FROM specs")
    assert [job for (job,) in specs] == list(site.state.jobs)
    assert {row.job for row in before} >= {7, 8, 9}


def test_a_job_that_starts_between_two_pages_is_still_listed(site):
    first = site.ask(ListJobs())
    site.control("release", JOBS)
    rest = site.pages(ListJobs(cursor=first.next), "rows")
    assert [row.job for row in first.rows + rest] == list(range(1, JOBS + 1))
    assert rest[-1].state == "r"


def test_deleted_jobs_leave_every_table_on_a_full_cluster(site):
    site.control("release", session="s")
    site.control("delete", session="s", force=True)
    gc.collect()
    sizes = site.ask(DescribeMaster()).sizes
    assert {name for name, size in sizes.items() if size} == {"hosts", "sessions"}
    assert not site.state.session_jobs


def test_finished_jobs_are_freed_without_the_collector(site):
    (host,) = site.hosts
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        site.control("release", session="s")
        for _ in range(5):
            for run in host.admit():
                host.finish(run)
        site.control("delete", session="s", force=True)
        gc.collect()
        ours = {type(it) for it in gc.garbage if type(it).__module__.startswith("nostray.")}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert (site.states(), ours) == ([], set())


def test_a_waiting_job_costs_under_a_kilobyte_whatever_its_script():
    site = Site(hosts=0)
    site.checking = False
    site.master._log = lambda line: None
    tracemalloc.start()
    try:
        site.submit_many(1000, script=b"x" * 10_000, hold=True)
        gc.collect()
        used, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert used < 1000 * 1000


@pytest.mark.parametrize("meanwhile", ["nothing", "restart", "hold", "force"])
def test_an_arrays_running_tasks_are_deleted_in_slices(meanwhile, monkeypatch):
    monkeypatch.setattr(bulk_control, "_RUNS_PER_SLICE", 10)
    site = Site(facts={"slots": 35})
    job = site.submit(array=tasks(1, 50))
    runs = site.hosts[0].admit()
    request = Control(
        action=Action.DELETE,
        selectors=[Selector(job=str(job))],
        id="all",
        force=meanwhile == "force",
    )
    id = site.post(request)
    site.turn()
    assert len(site.hosts[0].take(Kill)) == 10
    if meanwhile == "restart":
        site.restart()
    elif meanwhile == "hold":
        site.control(Action.HOLD, job)
    site.settle()
    assert site.state.cluster.last_run == 35
    assert all(run.deleted for run in site.state.runs.values())
    assert len(site.state.runs) == (0 if meanwhile == "force" else 35)
    outcomes = (site.ask(request) if meanwhile == "restart" else site.answer(id)).outcomes
    assert [run for it in outcomes for run in it.runs] == runs
    assert {it.effect for it in outcomes} <= {Effect.DONE, Effect.REGISTERED}


def test_a_deletion_that_a_stall_overtakes_is_answered_and_kills_the_rest(monkeypatch):
    monkeypatch.setattr(bulk_control, "_RUNS_PER_SLICE", 10)
    site = Site(facts={"slots": 35})
    job = site.submit(array=tasks(1, 35))
    runs = site.hosts[0].admit()
    request = Control(action=Action.DELETE, selectors=[Selector(job=str(job))], id="all")
    site.post(request)
    site.turn()
    site.store.db.execute("PRAGMA query_only = ON")
    site.settle()
    site.wait(2)
    assert "cannot store the deletion" in site.ask(request).text
    assert {kill.run for kill in site.hosts[0].take(Kill)} == set(runs)


@pytest.mark.parametrize("action", [Action.SUSPEND, Action.RESCHEDULE])
@pytest.mark.parametrize("restart", [False, True])
def test_running_tasks_are_suspended_or_rescheduled_in_slices_and_later_ones_spared(
    action, restart, monkeypatch
):
    monkeypatch.setattr(bulk_control, "_RUNS_PER_SLICE", 10)
    site = Site(facts={"slots": 65})
    job = site.submit(array=tasks(1, 70), rerunnable=True)
    (host,) = site.hosts
    runs = host.admit()

    def affected():
        return [run.id for run in site.state.runs.values() if run.suspended or run.requeued]

    request = Control(action=action, selectors=[Selector(job=str(job))], id="all")
    id = site.post(request)
    site.turn()
    assert affected() == runs[:10]
    gone = RunStatus(run=runs[0], phase=Phase.GONE, reason="deleted")
    del host.runs[runs[0]]
    site.master.receive(host.route, host.name, [gone], site.now)
    site.turn()
    assert (len(host.take(Dispatch)), affected()) == (1, runs[1:30])
    if restart:
        site.restart()
    site.settle()
    assert affected() == runs[1:]
    outcomes = (site.ask(request) if restart else site.answer(id)).outcomes
    assert [run for it in outcomes for run in it.runs] == runs
    assert [it.tasks for it in outcomes if not it.runs] == [[tasks(66, 70)]]


@pytest.mark.parametrize("seed", range(20))
def test_slices_and_restarts_change_neither_what_operations_do_nor_their_answers(seed, monkeypatch):
    def play(runs_per_slice, is_disturbed):
        monkeypatch.setattr(bulk_control, "_RUNS_PER_SLICE", runs_per_slice)
        monkeypatch.setattr(bulk_control, "SLICE", runs_per_slice * bulk_control._STEPS_PER_JOB)
        site, chance, asked = Site(facts={"slots": 30}), random.Random(seed), []
        jobs = [site.submit(array=tasks(1, count), rerunnable=True) for count in (12, 24)]
        site.hosts[0].admit()
        for number in range(6):
            part = chance.choice([None, None, tasks(3, 3), tasks(2, 20)])
            named = chance.sample(jobs, chance.randint(1, 2))
            request = Control(
                action=chance.choices(bulk_control._ON_RUNS, [1, 4, 4, 1])[0],
                selectors=[Selector(job=str(job), tasks=part) for job in named],
                id=str(number),
            )
            asked.append((request, chance.choice([ALICE, BOSS])))
            site.post(*asked[-1])
            turns, restart = chance.randint(1, 3), chance.random() < 0.4
            for _ in range(turns):
                site.turn()
            if restart and is_disturbed:
                site.restart()
        site.settle()
        answers = [site.ask(*it).outcomes for it in asked]
        told = [sorted((run, it.effect) for it in each for run in it.runs) for each in answers]
        flags = attrgetter("id", "suspended", "suspended_by_manager", "requeued", "deleted")
        return told, sorted(map(flags, site.state.runs.values()))

    assert play(4, True) == play(1000, False)


def runs_acted_on_in_each_turn(site, monkeypatch):
    """Returns a list that grows by one count with each turn."""
    counts, act, turn = [0], bulk_control.act, site.turn

    def counting_act(state, operation, target):
        if operation.control.action in bulk_control._ON_RUNS:
            counts[-1] += len(target.runs)
        return act(state, operation, target)

    monkeypatch.setattr(bulk_control, "act", counting_act)
    monkeypatch.setattr(site, "turn", lambda: (turn(), counts.append(0)))
    return counts


def on_job(action, job, **fields):
    return Control(action=action, selectors=[Selector(job=str(job))], id=random_name(), **fields)


@pytest.mark.parametrize(
    ("action", "user"), [(Action.HOLD, ALICE), (Action.DELETE, BOSS), (Action.RESUME, ALICE)]
)
def test_a_later_operation_does_not_finish_an_earlier_one_in_one_turn(action, user, monkeypatch):
    monkeypatch.setattr(bulk_control, "_RUNS_PER_SLICE", 10)
    site = Site(facts={"slots": 200})
    job = site.submit(array=tasks(1, 210))
    runs = site.hosts[0].admit()
    counts = runs_acted_on_in_each_turn(site, monkeypatch)
    first = site.post(on_job(Action.SUSPEND, job))
    site.turn()
    second = site.post(on_job(action, job), user)
    gone = RunStatus(run=runs[0], phase=Phase.GONE, reason="deleted")
    site.master.receive(site.hosts[0].route, site.hosts[0].name, [gone], site.now)
    site.settle()
    assert max(counts) <= 30  # a slice each for the request, the bulk work and the scheduler
    outcomes = site.answer(first).outcomes
    assert [run for it in outcomes if it.effect == Effect.DONE for run in it.runs] == runs
    assert Effect.DONE in {it.effect for it in site.answer(second).outcomes}
    # The free slot is for the next task, unless that has been held or deleted.
    assert len(site.hosts[0].take(Dispatch)) == (action == Action.RESUME)


def test_many_operations_that_wait_for_one_array_reach_it_a_few_in_a_turn(monkeypatch):
    site = Site(facts={"slots": 500})
    site.checking = False
    job = site.submit(array=tasks(1, 500))
    site.hosts[0].admit()
    counts = runs_acted_on_in_each_turn(site, monkeypatch)
    for action in [Action.SUSPEND, Action.RESUME] * 10:
        site.post(Control(action=action, users=["alice"], id=random_name()))
    last = site.post(on_job(Action.SUSPEND, job), BOSS)
    site.settle()
    assert sum(counts) == 21 * 500
    assert max(counts) <= 2000
    assert [it.effect for it in site.answer(last).outcomes] == [Effect.DONE]
    assert all(run.suspended for run in site.state.runs.values())


def test_an_array_that_waits_for_its_operations_keeps_no_other_job_from_starting(monkeypatch):
    monkeypatch.setattr(bulk_control, "_RUNS_PER_SLICE", 10)
    site = Site(facts={"slots": 200})
    job = site.submit(array=tasks(1, 210))
    (host,) = site.hosts
    runs = host.admit()
    other = site.submit()
    site.post(on_job(Action.SUSPEND, job))
    last = site.post(on_job(Action.RESUME, job))
    gone = RunStatus(run=runs[0], phase=Phase.GONE, reason="deleted")
    site.master.receive(host.route, host.name, [gone], site.now)
    for _ in range(3):
        site.turn()
    assert ([it.run.job for it in host.take(Dispatch)], site.answer(last)) == ([other], None)


def test_an_operation_does_not_look_through_the_runs_of_an_array_that_it_does_not_name():
    site = Site(facts={"slots": 500})
    site.submit(array=tasks(1, 500))
    site.hosts[0].admit()
    request = Control(action=Action.HOLD, selectors=[Selector(job="other*")], id="h")
    assert work_of(site, lambda: (site.post(request), site.turn())) < 2000
