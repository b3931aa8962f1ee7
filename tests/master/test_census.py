"""What the metrics count, and what that costs."""

from nostray.common.protocol.jobs import User
from nostray.master.census import OTHER_USERS, STEPS_PER_SLICE, take_census
from nostray.master.metrics import census_metrics
from tests.master.harness import BOB, Site, tasks


def census_of(site, between=lambda: None):
    slices = take_census(site.state)
    try:
        while True:
            next(slices)
            between()
    except StopIteration as finished:
        return finished.value


def test_only_tasks_that_could_start_count_as_waiting():
    site = Site()
    first = site.submit(array=tasks(1, 10), max_running=3)
    site.hosts[0].admit()
    site.submit(hold=True)
    site.submit(after_jobs=[str(first)])
    site.wait(20)
    site.submit(BOB, array=tasks(1, 4))
    site.wait(10)
    census = census_of(site)
    assert census.tasks == {"running": 2, "waiting": 5, "held": 9, "error": 0}
    assert (census.users["alice"].slots, census.users["bob"].waiting) == (2, 4)
    assert census.longest_wait == census.users["bob"].longest_wait == 10
    assert census.capacity["slots"] == {"used": 2, "free": 0, "unavailable": 0}


def test_the_number_of_series_does_not_grow_with_the_users():
    def series():
        return sum(len(family.samples) for family in census_metrics(census_of(site)))

    site, counts = Site(metrics_users=3), []
    for uid in range(2000, 2040):
        site.submit(User(name=f"u{uid}", uid=uid, gid=1, group="g"))
        counts.append(series())
    users = census_of(site).users
    assert (counts[2], len(users)) == (counts[-1], 4)
    assert (users["u2000"].slots, users[OTHER_USERS].waiting) == (1, 37)


def test_a_site_can_keep_names_out():
    site = Site(metrics_users=0)
    site.submit()
    assert {name: it.slots for name, it in census_of(site).users.items()} == {OTHER_USERS: 1}


def test_a_long_queue_is_counted_in_slices_between_which_jobs_may_go():
    site, pauses = Site(hosts=0), []
    site.checking = False
    site.submit_many(2 * STEPS_PER_SLICE)

    def between():
        pauses.append(site.control("delete", users=["alice"]))

    assert 0 < census_of(site, between).tasks["waiting"] <= STEPS_PER_SLICE
    assert len(pauses) == 2
