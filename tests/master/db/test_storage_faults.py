"""A database that is damaged or cannot be written costs as little as it can, and says why."""

import sqlite3
from contextlib import closing

import pytest

from nostray.common.errors import UserError
from nostray.common.protocol.master_execd import Dispatch, Kill, Phase, Resync, Roster
from nostray.common.protocol.user_master import Control, ListJobs, ReadAccounting, Selector
from nostray.master.db.store import Store
from tests.master.harness import BOB, BOSS, Site, parallel, tasks


def stall(site):
    site.store.db.execute("PRAGMA query_only = ON")
    assert "free space" in site.try_submit().text
    site.wait(2)
    for host in site.hosts:
        host.inbox.clear()


def restart(site):
    site.store.db.commit()
    site.store = Store(site.store.db)
    site.restart()


def test_a_stalled_master_renews_leases_and_condemns_nothing():
    site = Site(reschedule=True, lease="60s")
    (host,) = site.hosts
    site.submit(rerunnable=True)
    (run,) = host.admit()
    stall(site)
    site.wait(100)
    host.report()
    roster = host.take(Roster)[-1]
    assert [want.run for want in roster.wanted] == [run]
    assert (roster.lease_until, roster.as_of) == (site.now.monotonic + 60, 0)


def test_a_stalled_master_kills_for_the_owner_and_admits_that_nothing_is_stored():
    site = Site()
    (host,) = site.hosts
    job = site.submit()
    (run,) = host.admit()
    stall(site)
    assert "told to end: 0" in site.control("delete", job, user=BOB).text
    assert not host.take(Kill)
    assert "cannot store the deletion" in site.control("delete", job).text
    assert [kill.run for kill in host.take(Kill)] == [run]
    host.report()
    assert [kill.run for kill in host.take(Roster)[-1].kills] == [run]

    site.store.db.execute("PRAGMA query_only = OFF")
    site.wait(6)
    host.finish(run, "deleted", signal=9)
    assert [result.reason for result in site.results()] == ["deleted"]


def test_one_host_that_is_done_cuts_short_no_grace_of_an_unstored_deletion():
    site = Site(hosts=2)
    run, head, (other,) = site.start_parallel()
    stall(site)
    site.control("delete", run.job, grace=60.0)
    site.store.db.execute("PRAGMA query_only = OFF")
    site.wait(6)
    head.inbox.clear()
    other.say(run, Phase.GONE, reason="deleted")
    assert [kill.echo for kill in head.take(Kill)] == [True]


@pytest.mark.parametrize(
    ("fate", "reason"),
    [("reboot", "host-lost"), ("damage", "shepherd-lost"), ("qdel -f", "deleted")],
)
def test_a_result_that_is_never_heard_after_a_stall_has_its_true_cause(fate, reason):
    site = Site(hosts=2)
    run, head, (other,) = site.start_parallel()
    other.say(run, Phase.GONE, reason="job-gone", detail=f"the job ended on {head.name}: exit")
    site.wait(20, reporting=[other])
    if fate == "reboot":
        head.reboot()
        head.report()
    elif fate == "damage":
        head.report()
        head.say(run, Phase.GONE, reason="shepherd-lost")
    else:
        site.control("delete", run.job, user=BOSS, force=True)
    assert [result.reason for result in site.results()] == [reason]


def test_a_deletion_that_meets_the_failure_is_not_lost():
    site = Site()
    job = site.submit()
    (run,) = site.hosts[0].admit()
    site.store.db.execute("PRAGMA query_only = ON")
    site.ask_until_answered(Control(action="delete", selectors=[Selector(job=str(job))], id="a"))
    assert [kill.run for kill in site.hosts[0].take(Kill)] == [run]


def test_a_listing_that_meets_anothers_failure_is_asked_again_and_not_failed():
    site = Site()
    site.store.db.execute("PRAGMA query_only = ON")
    listing = site.post(ListJobs())
    assert "free space" in site.try_submit().text
    assert (site.answer(listing), site.handlers.take(Resync)) == (None, [Resync()])


def test_a_listing_that_meets_the_end_of_a_stall_is_asked_again_and_not_failed():
    site = Site()
    job = site.submit()
    stall(site)
    site.store.db.execute("PRAGMA query_only = OFF")
    site.handlers.inbox.clear()
    site.now = site.now._replace(monotonic=site.now.monotonic + 5)
    site.master.tick(site.now)
    assert [row.job for row in site.ask_until_answered(ListJobs()).rows] == [job]
    assert not site.state.stalled


def test_a_stalled_master_ends_the_slave_tasks_of_a_job_that_is_over():
    site = Site(hosts=2)
    run, head, (other,) = site.start_parallel()
    stall(site)
    head.say(run, Phase.ENDING, reason="exit")
    assert [kill.run for kill in other.take(Kill)] == [run]


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE specs SET spec = CAST(replace(spec, 'keep', 'kelp') AS BLOB) WHERE job = 1",
        "UPDATE specs SET spec = substr(spec, 2) WHERE job = 1",
        "DELETE FROM specs WHERE job = 1",
        *(
            f"UPDATE jobs SET {column} = x'c1' WHERE id = 1"
            for column in ("owner", "needs", "rules", "progress")
        ),
    ],
)
def test_a_damaged_job_goes_to_eqw_and_the_others_run(damage):
    site = Site(hosts=2)
    bad = site.submit(
        script=b"echo keep", array=tasks(1, 500), parallel=parallel("mpi", 2), hold=True
    )
    good = site.submit(hold=True)
    site.store.db.execute(damage)
    restart(site)
    site.control("release", bad, good, user=BOSS)
    sent = [dispatch.run.job for host in site.hosts for dispatch in host.take(Dispatch)]
    assert (sent, site.states()) == ([good], [(good, "r"), (bad, "Eqw")])
    assert "damaged" in site.detail(bad).errors[0].text
    assert len(site.results()) <= 4
    site.control("delete", bad, user=BOSS)
    assert site.states() == [(good, "r")]


def test_no_wrong_byte_in_a_spec_changes_what_runs():
    site = Site(hosts=0)
    job = site.submit(script=b"rm -r build", environment={b"A": b"1"})
    spec = site.store.spec(job)
    (blob,) = site.store.db.execute("SELECT spec FROM specs").fetchone()
    for at in range(len(blob)):
        for bit in range(8):
            wrong = blob[:at] + bytes([blob[at] ^ 1 << bit]) + blob[at + 1 :]
            site.store.db.execute("UPDATE specs SET spec = ?", (wrong,))
            assert Store(site.store.db).spec(job) in (None, spec)


def test_a_running_job_with_a_damaged_spec_is_still_accounted():
    site = Site()
    site.submit()
    (run,) = site.hosts[0].admit()
    site.store.db.execute("UPDATE specs SET spec = x'00'")
    restart(site)
    site.hosts[0].finish(run, exit_code=3)
    assert [result.exit_code for result in site.results()] == [3]


def with_a_damaged_table(path, table):
    with closing(Store.open(path)) as store:
        site = Site(store=store)
        site.submit()
        site.submit()
        site.hosts[0].finish(site.hosts[0].admit()[0])
    with closing(sqlite3.connect(path)) as db, path.open("r+b") as file:
        query = "SELECT rootpage FROM sqlite_master WHERE name = ?"
        (page,) = db.execute(query, (table,)).fetchone()
        file.seek((page - 1) * db.execute("PRAGMA page_size").fetchone()[0])
        file.write(b"\xff" * 100)
    return closing(Store.open(path))


@pytest.mark.parametrize("table", ["jobs", "runs", "hosts"])
def test_damaged_pages_that_prevent_a_start_are_named(tmp_path, table):
    with with_a_damaged_table(tmp_path / "db", table) as store, pytest.raises(UserError) as raised:
        Site(store=store)
    assert "is damaged" in str(raised.value)
    assert raised.value.status == 78


def test_damaged_pages_met_later_are_named_once_and_kills_go_on(tmp_path):
    with with_a_damaged_table(tmp_path / "db", "events") as store:
        store.db.execute("UPDATE accounting SET record = x'c1'")
        store.commit()
        site = Site(hosts=0, store=store)
        assert "is damaged" in site.ask(ReadAccounting()).text
        site.control("delete", site.submit())
        site.wait(20)
        refusal = site.try_submit().text
        assert "is damaged" in refusal
        assert "free space" not in refusal
        assert [line.event for line in site.log].count("stalled") == 1
        assert "told to end: 1" in site.control("delete", 2).text


def test_the_most_words_that_a_job_may_have_reach_its_host():
    site = Site()
    assert "keep data in files" in site.try_submit(words=[b"a"] * 1_499_950).text
    site.submit(words=[b"abc"] * 500_000, after_jobs=["9"] * 100_000)
    assert len(site.hosts[0].take(Dispatch)[0].spec.words) == 500_000
