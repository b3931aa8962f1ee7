"""The scale benchmarks, small. These assert on counts and sizes; times are for scripts/bench."""

from scripts.benchmarks import scale_backlog, scale_floor, scale_hosts, scale_release, scale_tasks
from scripts.benchmarks.scale_support import MIB


def test_released_jobs_run_whether_or_not_their_client_reads():
    # `measure` itself checks that each job that left the list has one record, of a clean exit.
    got = scale_release.measure(jobs=300, probes=2)
    assert got.listed == 300
    assert got.by_drmaa.ran >= 64
    assert got.by_qrls.ran >= 64
    assert got.rss < 100 * MIB


def test_programs_that_submit_at_once_lose_no_job():
    _, listed = scale_release.measure_together(jobs_each=50, programs=3)
    assert listed == 150


def test_the_floor_stores_each_request():
    assert scale_floor.measure(requests=20).rows == 20


def test_bulk_operations_reach_every_job_and_leave_nothing():
    got = scale_backlog.measure(jobs=5000, placed=200)
    assert got.affected == {"release": 5000, "hold": 5000, "delete": 4800}
    assert [got.sizes_at_end[table] for table in ("jobs", "runs", "bulk_operations")] == [0, 0, 0]


def test_reports_replace_records_and_a_restart_loses_nothing():
    got = scale_hosts.measure(hosts=100, reports=10_000)
    assert got.reports >= 10_000
    assert got.sizes[0]["hosts"] == 101
    assert all(sizes == got.sizes[0] for sizes in got.sizes)
    assert max(got.rss) <= 1.05 * got.rss[0]
    assert got.states_after_restart == {"up": 50, "offline": 50, "drained": 1}
    assert got.started == got.ended_well == 50


def test_execd_keeps_nothing_of_finished_tasks():
    got = scale_tasks.measure(tasks=600, batches=3)
    assert got.ended == 600
    assert len({(held.descriptors, held.cgroups, held.spool_files) for held in got.held}) == 1
    assert got.held[-1].rss <= 1.05 * got.held[0].rss
