"""What the master gives `qstat -s z`, `qconf` and `qacct -b`."""

from nostray.common.protocol.user_master import DescribeCluster, ListJobs, ReadAccounting, Selector
from nostray.common.records import decode_as
from nostray.master.model.config import MasterSettings
from nostray.master.model.history import finished
from tests.master.harness import BOB, Site, tasks


def finished_jobs(site, **fields):
    return [row.job for row in site.ask(ListJobs(finished=True, **fields)).rows]


def run_to_the_end(site):
    host = site.hosts[0]
    while site.state.runs:
        host.admit()
        for run in list(site.state.runs):
            host.finish(run)


def test_a_job_is_finished_once_all_its_tasks_are_and_still_after_a_restart():
    site = Site()
    plain, array = site.submit(), site.submit(array=tasks(1, 2))
    theirs, half = site.submit(user=BOB), site.submit(array=tasks(1, 2), hold=True)
    deleted = site.submit(hold=True)
    site.control("delete", deleted)
    site.control("release", Selector(job=str(half), tasks=tasks(1)))
    run_to_the_end(site)
    assert finished_jobs(site) == [plain, array, deleted]
    assert finished_jobs(site, users=["b*"]) == [theirs]
    site.restart()
    assert finished_jobs(site, users=["*"]) == [plain, array, theirs]


def test_only_the_latest_finished_jobs_are_listed():
    site = Site()
    site.submit_many(finished.LISTED + 5, hold=True)
    site.control("delete", users=["*"])
    site.settle()
    assert finished_jobs(site) == list(range(6, finished.LISTED + 6))


def test_users_see_the_settings_but_no_paths():
    site = Site(user_weights={"alice": 2})
    assert site.ask(DescribeCluster()).settings == b""
    shown = decode_as(MasterSettings, site.ask(DescribeCluster(with_settings=True)).settings)
    assert (shown.user_weights, shown.queues) == ({"alice": 2}, site.state.settings.queues)
    assert {shown.database, shown.key_file, shown.hosts_dir} == {"/"}


def test_accounting_from_a_moment_on():
    site = Site()
    site.submit()
    run_to_the_end(site)
    site.wait(5)
    moment, later = site.state.now.wall, site.submit()
    run_to_the_end(site)
    records = site.ask(ReadAccounting(ended_since=moment)).records
    assert [record.run.job for record in records] == [later]
