"""A master on a database that was restored from a backup."""

import sqlite3

import pytest

from nostray.common.protocol.master_execd import (
    Dispatch,
    Forget,
    Phase,
    Resync,
    Roster,
    RunStatus,
)
from nostray.common.protocol.user_master import (
    DescribeCluster,
    Restore,
)
from nostray.master.db.store import Store
from tests.master.harness import BOSS, Site


def go_back_to(site, backup):
    site.store = Store(backup)
    site.restart()


def copy_of(site):
    backup = sqlite3.connect(":memory:")
    site.store.db.backup(backup)
    return backup


def test_a_restored_database_starts_and_kills_nothing_until_told_to():
    site = Site()
    (host,) = site.hosts
    finished, started, waiting = site.submit(), site.submit(hold=True), site.submit(hold=True)
    backup = copy_of(site)
    host.finish(*host.admit())
    site.control("release", started)
    unknown = site.submit()
    known_run, unknown_run = host.admit()
    go_back_to(site, backup)
    host.send(RunStatus(run=known_run, phase=Phase.GONE))
    site.restart()
    assert host.inbox == [Roster(cluster=site.cluster, as_of=0, new_session=True)]
    assert "nostray restore" in site.try_submit().text
    assert site.ask(Restore()).problem == "denied"

    site.ask(Restore(), BOSS)
    assert host.inbox[1:] == [Resync()]
    host.report()
    assert [want.run for want in host.take(Roster)[-1].wanted] == [known_run, unknown_run]
    assert host.take(Dispatch) == []
    site.restart()
    assert site.states() == [(started, "r"), (unknown, "r"), (waiting, "hqw")]
    assert [result.reason for result in site.results(finished)] == ["shepherd-lost"]
    host.finish(unknown_run, exit_code=99)
    assert host.take(Forget) == [Forget(run=unknown_run)]
    assert site.submit() > 1_000_000
    assert host.take(Dispatch)[0].run.number > host.mark


def test_a_run_that_the_backup_has_accounted_is_not_adopted():
    site = Site()
    (host,) = site.hosts
    job = site.submit()
    (run,) = host.admit()
    host.finish(run)
    backup = copy_of(site)
    site.submit()
    host.admit()
    go_back_to(site, backup)
    host.runs[run] = RunStatus(run=run, phase=Phase.GONE, reason="exit")  # its Forget was lost
    site.restart()
    site.ask(Restore(), BOSS)
    host.report()
    assert len(site.results(job)) == 1


@pytest.mark.parametrize("head_first", [True, False])
def test_slave_tasks_whose_head_has_finished_are_not_kept_by_a_restore(head_first):
    site = Site(hosts=2)
    backup = copy_of(site)
    run, head, (slave,) = site.start_parallel()
    head.finish(run)
    slave.runs[run] = slave.runs[run].replace(head=head.name)
    go_back_to(site, backup)
    site.ask(Restore(), BOSS)
    site.handlers.report()
    for host in (head, slave) if head_first else (slave, head):
        host.report()
    slave.report()
    assert [kill.run for kill in slave.take(Roster)[-1].kills] == [run]
    slave.say(run, Phase.GONE, reason="job-gone", head=head.name)
    assert (site.states(), set(site.host_states().values())) == ([], {"up"})
    assert len(site.results()) == (0 if head_first else 1)


def test_an_idle_host_gives_a_restored_database_away():
    site = Site(hosts=2)
    busy, idle = site.hosts
    backup = copy_of(site)
    site.submit()
    idle.report()
    idle.mark = idle.take(Roster)[-1].as_of
    site.hosts.remove(busy)
    go_back_to(site, backup)
    assert "older than the cluster" in site.ask(DescribeCluster()).halted
