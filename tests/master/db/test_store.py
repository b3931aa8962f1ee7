"""The database: its versions, its privacy, a full disk, retention and backups."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from nostray.common.errors import UserError
from nostray.common.protocol.master_execd import Dispatch, Forget, Resync, Roster
from nostray.common.protocol.user_master import ReadEvents, Submit, Submitted
from nostray.master.db.store import Store, back_up, ensure_database
from nostray.master.model.records import Now
from tests.master.harness import Site, spec_with, tasks

VERSION_1 = Path(__file__).with_name("version-1.sql")


def test_the_cluster_id_is_made_once_and_only_its_user_can_read_the_files(tmp_path):
    path = tmp_path / "master.db"
    cluster = ensure_database(path)
    path.chmod(0o644)
    with closing(Store.open(path)) as store:
        Site(store=store).submit()
        assert ensure_database(path) == cluster
        assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}


@pytest.mark.parametrize(
    ("change", "text"),
    [("user_version = 2", "upgrade nostray"), ("application_id = 7", "not a nostray database")],
)
def test_a_newer_or_foreign_database_is_refused(tmp_path, change, text):
    path = tmp_path / "master.db"
    ensure_database(path)
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA {change}")
    with pytest.raises(UserError, match=text):
        ensure_database(path)


def test_junk_and_a_missing_folder_are_refused(tmp_path):
    (tmp_path / "junk").write_bytes(b"x" * 5000)
    with pytest.raises(UserError, match="put a backup"):
        ensure_database(tmp_path / "junk")
    with pytest.raises(UserError, match="its folder must exist"):
        ensure_database(tmp_path / "no" / "master.db")


def test_a_version_1_database_is_read():
    """The sample is frozen. If this fails, add a migration; never make the sample again."""
    db = sqlite3.connect(":memory:")
    db.executescript(VERSION_1.read_text())
    site = Site(hosts=0, store=Store(db))
    assert site.states() == [(3, "r"), (4, "r"), (2, "Eqw"), (4, "qw"), (4, "hqw"), (5, "hqw")]
    assert site.rows()[0].hosts == {"node1": 1, "node2": 1}
    assert [result.exit_code for result in site.results()] == [7, 100]
    assert site.detail(5).spec.environment == {b"A": b"\xff"}
    assert site.detail(2).errors[0].text == "the job exited with 100"
    assert site.ask(ReadEvents(cursor=0, jobs=[1])).events[0].result.exit_code == 7
    assert site.ask(Submit(token="first", spec=spec_with())).job == 1
    assert site.state.hosts["node2"].record.drained == "fans"
    assert not site.state.jobs[5].held  # the release that was under way has been finished


def test_a_full_disk_loses_nothing_acknowledged_and_sends_nothing_uncommitted():
    site = Site()
    (host,) = site.hosts
    first = site.submit()
    (run,) = host.admit()
    (pages,) = site.store.db.execute("PRAGMA page_count").fetchone()
    site.store.db.execute(f"PRAGMA max_page_count = {pages}")
    host.inbox.clear()

    small = site.post(Submit(token="small", spec=spec_with()))
    assert "free space" in site.try_submit(script=bytes(100_000)).text
    assert (site.answer(small).problem, host.inbox) == ("unreachable", [Resync()])
    site.wait(10)
    host.finish(run)
    assert {(type(it), getattr(it, "as_of", 0)) for it in host.inbox} == {(Resync, 0), (Roster, 0)}
    assert site.states() == [(first, "r")]
    assert "free space" in site.control("hold", first).text

    site.store.db.execute("PRAGMA max_page_count = 1000000")
    host.mark, host.runs = 0, {}
    site.wait(6)
    host.finish(run)
    assert (host.take(Forget), len(site.results())) == ([Forget(run=run)], 1)
    assert site.ask(Submit(token="small", spec=spec_with(name="again"))).job == first + 1
    assert host.take(Dispatch)[0].spec.name == "again"


def test_history_is_kept_unless_a_limit_is_set():
    site = Site()
    job = site.submit()
    site.hosts[0].finish(*site.hosts[0].admit())
    site.now = Now(site.now.monotonic, site.now.wall + 3650 * 86400)
    site.wait(3)
    assert (len(site.results()), site.ask(ReadEvents(cursor=0, jobs=[job])).trimmed) == (1, False)


def test_history_is_trimmed_by_count_and_by_age():
    site = Site(facts={"slots": 9}, max_history=5, keep_history="30d")
    waiting = Submit(token="waiting", spec=spec_with(hold=True))
    answer = site.ask(waiting)
    job = site.submit(array=tasks(1, 9))
    site.control("delete", job, force=True)
    site.wait(3)
    events = site.ask(ReadEvents(cursor=0, jobs=[job]))
    assert (len(site.results()), len(events.events), events.trimmed) == (5, 5, True)
    site.now = Now(site.now.monotonic, site.now.wall + 31 * 86400)
    site.wait(3)
    assert site.results() == []
    assert [it.details["records"] for it in site.log if "deleted accounting" in it.event] == [4, 5]
    assert site.store.db.execute("SELECT count(*) FROM answers").fetchone() == (1,)
    assert site.ask(waiting) == answer
    assert isinstance(answer, Submitted)


def test_a_backup_of_a_live_database_holds_what_was_committed(tmp_path):
    path, copy = tmp_path / "master.db", tmp_path / "copy.db"
    with closing(Store.open(path)) as store:
        site = Site(hosts=0, store=store)
        site.submit()
        for token in "ab":
            site.post(Submit(token=token, spec=spec_with()))
        back_up(path, copy)
        with pytest.raises(UserError, match="name a new file"):
            back_up(path, copy)
    assert copy.stat().st_mode & 0o777 == 0o600
    with closing(Store.open(copy)) as store:
        assert Site(hosts=0, store=store).states() == [(1, "qw")]
