"""Sums over the accounting."""

import sqlite3
from pathlib import Path

import pytest

from nostray.common.ids import RunId
from nostray.common.protocol.tasks import TaskResult, Usage
from nostray.common.protocol.usage import SumUsage
from nostray.common.protocol.user_master import AccountingRecord, Failure, ReadAccounting
from nostray.common.records import encode
from nostray.master.db import usage
from nostray.master.db.store import Store
from nostray.master.model.history.usage import Sums, by_period, holdings
from tests.master.harness import ALICE, BOB, Site, parallel

GIB = 1 << 30
ALL_TIME = [0.0, 4e9]


def record_with(began=1000.0, seconds=100.0, used=None, ending=None, **fields):
    """By default, with only the fields that release 0.1.0 stored."""
    result = TaskResult(started_at=began, wall_time=seconds, usage=used or Usage())
    usual = {"run": RunId("1.0.1"), "name": "job", "owner": ALICE, "queue": "all.q"}
    usual |= {"hosts": {"a": 1}, "submitted_at": 10.0, "ended_at": began + seconds}
    result = result.replace(**ending or {"reason": "exit", "exit_code": 0})
    return AccountingRecord(**usual | {"result": result} | fields)


def store_all(store, records):
    store.db.executemany(
        "INSERT INTO accounting VALUES (NULL, ?, ?, 0, ?, ?, ?)",
        [(it.ended_at, it.run.job, it.name, it.owner.name, encode(it)) for it in records],
    )
    store.commit()


def total(site, **request):
    rows = site.pages(SumUsage(**{"by": [], "edges": ALL_TIME} | request), "rows")
    return Sums(*map(sum, zip(*(row.sums for row in rows), strict=True)))


def test_a_run_is_divided_among_its_periods_and_counted_once():
    record = record_with(1000, 1000, Usage(user_time=500), hosts={"a": 2})
    parts = {at: Sums(*it)[:3] for at, it in by_period(record, [0, 900, 1100, 1800, 5000, 6000])}
    assert parts == {1: (1, 200, 50), 2: (0, 1400, 350), 3: (0, 400, 100)}
    assert [Sums(*it).slots for _, it in by_period(record, [1500, 1600])] == [200]
    assert list(by_period(record, [0, 1000])) == list(by_period(record, [2000, 3000])) == []


@pytest.mark.parametrize("clock", [0.0, 5.0, 9e9])
def test_a_hosts_wrong_clock_loses_no_time(clock):
    record = record_with(clock, 100, submitted_at=1000.0, ended_at=1100.0)
    assert [Sums(*it).slots for _, it in by_period(record, [1000, 1100])] == [100]


def test_a_run_on_a_lost_host_is_charged_for_its_slots():
    site = Site(hosts=3, lost_after=30)
    site.submit()
    site.hosts[0].admit()
    site.wait(120, reporting=site.hosts[1:])
    (record,) = site.pages(ReadAccounting(), "records")
    assert record.result.reason == "host-lost"
    assert total(site).slots == record.ended_at - record.submitted_at >= 30


@pytest.mark.parametrize(
    "resources",
    [
        {"h_vmem": "1G"},
        {"h_vmem": "1G", "h_rss": "3G", "gpu": "1"},
        {"mf": "5G", "h_vmem": "1G"},
        {"h_vmem": "INFINITY"},
    ],
)
def test_an_old_records_request_comes_to_what_a_new_one_holds(resources):
    site = Site(hosts=2, facts={"gpus": 2, "memory": 64 * GIB})
    site.submit(parallel=parallel("fill", 3), resources=resources)
    (run,) = {run for host in site.hosts for run in host.admit()}
    for host in site.hosts:
        host.finish(run, exit_code=0, wall_time=10.0)
    (record,) = site.pages(ReadAccounting(), "records")
    assert holdings(record.replace(amounts={})) == holdings(record)
    assert bool(record.amounts) == (resources != {"h_vmem": "INFINITY"})


def test_a_queues_defaults_and_a_whole_host_count_as_asked_for():
    queues = {"all.q": {"default_resources": {"h_vmem": "2G"}}}
    site = Site(facts={"memory": 64 * GIB}, queues=queues)
    site.submit(resources={"excl": "true"})
    site.hosts[0].finish(*site.hosts[0].admit(), exit_code=0, wall_time=10.0)
    assert (total(site).slots, total(site).memory_asked) == (20, 20 * GIB)


def test_the_released_database_is_summed():
    db = sqlite3.connect(":memory:")
    db.executescript((Path(__file__).parent / "version-1.sql").read_text())
    (stored,) = db.execute("SELECT count(*) FROM accounting").fetchone()
    page = usage.sum_usage(Store(db), Site().state, SumUsage(by=[], edges=ALL_TIME))
    assert (page.rows[0].sums[0], page.unreadable) == (stored, 0)


def test_filters_choose_records():
    site = Site()
    records = [record_with(), record_with(owner=BOB, project="p"), record_with(queue="q")]
    store_all(site.store, records)
    filters = {}, {"users": ["alice"]}, {"projects": ["p"]}, {"queues": ["q"], "users": ["bob"]}
    assert [total(site, **it).runs for it in filters] == [3, 2, 1, 0]


@pytest.mark.parametrize(
    ("record", "edges", "count", "pages"),
    [
        (record_with(), ALL_TIME, 3 * usage.RECORDS_PER_PAGE, 3),
        (record_with(account="x" * usage.BYTES_PER_PAGE), ALL_TIME, 4, 4),
        (record_with(seconds=2000.0), list(map(float, range(1000, 2201))), 5, 5),
        (record_with(), [5000.0, 6000.0], usage.ROWS_SCANNED + 1, 2),
    ],
    ids=["records", "bytes", "periods", "rows passed over"],
)
def test_a_pages_work_is_bounded_and_later_records_do_not_prolong_it(record, edges, count, pages):
    site, request, runs = Site(), SumUsage(by=["job"], edges=edges), 0
    store_all(site.store, [record] * count)
    for left in reversed(range(pages)):
        page = site.ask(request)
        assert bool(page.next) == bool(left)
        runs += sum(row.sums[0] for row in page.rows)
        request = request.replace(cursor=page.next)
        store_all(site.store, [record])
    assert runs == (count if edges[0] <= 1000 else 0)


def test_a_damaged_record_is_counted_and_the_rest_summed():
    site = Site()
    store_all(site.store, [record_with()] * 3)
    site.store.db.execute("UPDATE accounting SET record = substr(record, 1, 40) WHERE id = 2")
    page = site.ask(SumUsage(by=[], edges=ALL_TIME))
    assert (page.rows[0].sums[0], page.unreadable) == (2, 1)


@pytest.mark.parametrize(
    "bad",
    [{"edges": []}, {"edges": [2.0, 1.0]}, {"by": ["x"]}, {"users": ["a"] * 1001}, {"cursor": "x"}],
)
def test_a_bad_request_is_refused(bad):
    answer = Site().ask(SumUsage(**{"by": [], "edges": ALL_TIME} | bad))
    assert isinstance(answer, Failure)
    assert "failed on" not in answer.text
