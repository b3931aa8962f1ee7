"""No request stalls the master. Work is counted in calls and SQLite's instructions, not timed."""

import cProfile
import random

import pytest

from nostray.common.ids import random_name
from nostray.common.protocol.master_execd import CancelRequest
from nostray.common.protocol.user_master import (
    Action,
    Control,
    Controlled,
    DescribeJobs,
    Effect,
    Failure,
    ListJobs,
    Problem,
    ReadEvents,
    Selector,
)
from nostray.common.records import encode
from tests.master import largest
from tests.master.harness import BOB, BOSS, Site, tasks

MOST_WORK = 700_000  # in one turn
_INSTRUCTIONS_PER_CALL = 10  # SQLite's take a tenth of the time


def work_of(site, action):
    ticks = []
    site.store.db.set_progress_handler(lambda: ticks.append(None), 1000)
    with cProfile.Profile() as profile:
        action()
    site.store.db.set_progress_handler(None, 0)
    calls = sum(entry.callcount for entry in profile.getstats())
    return calls + len(ticks) * 1000 // _INSTRUCTIONS_PER_CALL


def turns_for(site, request):
    """The answer, and the work of each turn until the master rests."""
    ids = []
    work = [work_of(site, lambda: (ids.append(site.post(request)), site.turn()))]
    while site.master.busy:
        work.append(work_of(site, site.turn))
    return site.answer(ids[0]), work


def delete(job):
    return Control(action=Action.DELETE, selectors=[Selector(job=str(job))], id=random_name())


def crowded_site(jobs):
    site = Site()
    site.checking = False
    for request in largest.scene(jobs):
        site.post(request)
    site.settle()
    site.handlers.inbox.clear()
    return site


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_the_largest_requests_take_bounded_turns(seed):
    site = crowded_site(2000)
    dear = {}
    # First, since it would make a cycle with the jobs that other requests submit.
    requests = sorted(largest.requests(random.Random(seed)), key=lambda it: it[0] != "alteration")
    for label, request in requests:
        for _ in range(2):  # a page after the first costs no more
            answer, work = turns_for(site, request)
            dear |= {label: max(work)} if max(work) > MOST_WORK else {}
            assert answer is not None, label
            if isinstance(answer, Failure):
                excused = answer.problem in (Problem.DENIED, Problem.NOT_FOUND)
                assert label.startswith("over") or excused, (label, answer)
                assert "failed" not in answer.text
            else:
                assert not label.startswith("over")
            if not getattr(answer, "next", ""):
                break
            request = request.replace(cursor=answer.next)
    assert not dear


def test_a_flood_of_requests_takes_turns_with_other_users():
    site = Site()
    site.submit_many(1000, hold=True)
    job = site.submit(BOB, hold=True)
    flood = [site.post(ListJobs()) for _ in range(20)]
    deletion = site.post(delete(job), BOB)
    site.master.receive(site.handlers.route, "login", [CancelRequest(id=flood.pop())], site.now)
    site.turn()
    assert isinstance(site.answer(deletion), Controlled)
    assert len(site.handlers.inbox) <= 4
    site.settle()
    assert [it.id for it in site.handlers.inbox if hasattr(it, "id")] == flood


def test_bulk_operations_of_users_take_turns_and_a_managers_keeps_its_place():
    site = Site(hosts=0)
    site.submit_many(3000)
    job = site.submit(BOB, name="mine")
    for action in [Action.HOLD, Action.RELEASE] * 5:
        site.post(Control(action=action, users=["alice"], id=random_name()))
    deletion = site.post(delete("mine"), BOB)
    site.post(Control(action=Action.HOLD, users=["*"], holds="s", id="last"), BOSS)
    for _ in range(4):
        site.turn()
    assert site.answer(deletion).outcomes[0].job == str(job)
    site.restart()
    assert {(row.state, row.holds) for row in site.rows()} == {("hqw", "s")}


def test_an_array_with_gaps_is_listed_whole_in_small_pages():
    site = crowded_site(0)
    request, listed = ListJobs(users=["*"]), {}
    while True:
        page = site.ask(request, BOB)
        assert len(encode(page)) < 1 << 18
        for row in page.rows:
            count = sum(it.last - it.first + 1 for it in row.tasks)
            listed[row.job] = listed.get(row.job, 0) + count
        if not page.next:
            break
        request = request.replace(cursor=page.next)
    assert listed == {1: 980_000} | dict.fromkeys(range(2, 12), 1_000_000)


def test_an_array_takes_only_so_many_gaps():
    site = Site(hosts=0)
    job = site.submit(array=tasks(1, 1_000_000))
    effects = [
        site.effects(Action.DELETE, Selector(job=str(job), tasks=tasks(first, first + 39_999, 2)))
        for first in (2, 100_000, 200_000)
    ]
    assert effects == [[Effect.DONE], [Effect.DONE], [Effect.DENIED]]
    assert site.effects(Action.DELETE, job) == [Effect.DONE]


def test_details_of_all_jobs_cost_no_more_for_each_as_they_grow():
    def work_for_each(jobs):
        site = Site(hosts=0)
        site.checking = False
        site.submit_many(jobs, hold=True)
        request, found = DescribeJobs(jobs=["*"], brief=True), []
        work = work_of(site, lambda: found.extend(site.pages(request, "jobs")))
        assert [it.job for it in found] == list(range(1, jobs + 1))
        return work / jobs

    assert work_for_each(2400) < 1.25 * work_for_each(600)


def test_a_wait_for_many_jobs_hears_of_each_and_of_no_other():
    site = Site(hosts=0)
    site.submit_many(1500, hold=True)
    poll = site.post(ReadEvents(cursor=0, jobs=list(range(2, 1501))))
    site.control(Action.DELETE, 1)
    assert site.answer(poll) is None
    site.control(Action.DELETE, 1400)
    assert [event.job for event in site.answer(poll).events] == [1400]


@pytest.mark.parametrize(
    ("limit", "name"),
    [
        ({"max_jobs": 5}, "max_jobs_per_user"),
        ({"max_jobs_per_user": 3}, "max_jobs_per_user"),
        ({"max_bytes_per_user": "3M"}, "max_bytes_per_user"),
    ],
)
def test_one_user_cannot_take_all_the_room(limit, name):
    site = Site(hosts=0, **limit)
    large = {"script": bytes(1 << 20)}
    jobs = [site.submit(**large) for _ in range(3)]
    for _ in range(2):
        refusal = site.try_submit(**large)
        assert (refusal.problem, name in refusal.text) == (Problem.OVER_LIMIT, True)
        site.restart()
    site.submit(BOB, **large)
    site.control(Action.DELETE, jobs[0])
    site.submit(**large)


def test_a_loop_of_deletions_does_not_fill_the_disk():
    site = Site(hosts=0)
    for _ in range(200):
        site.control(Action.DELETE, *(f"{'x' * 1000}{n}" for n in range(100)))
    (size,) = site.store.db.execute("SELECT sum(length(record)) FROM answers").fetchone()
    assert 10 << 20 < size <= 16 << 20
