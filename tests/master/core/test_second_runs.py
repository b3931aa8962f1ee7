"""A task must not start again while an earlier run of it may live, after a restore too."""

import pytest

from nostray.common.protocol.alteration import Alter
from nostray.common.protocol.master_execd import Dispatch, Kill, Origin, Phase, Roster, RunStatus
from nostray.common.protocol.user_master import Restore, SetHostState
from tests.master.core.test_restore import copy_of, go_back_to
from tests.master.harness import ALICE, BOSS, Site, parallel, spec_with


def restore(site, backup):
    go_back_to(site, backup)
    site.ask(Restore(), BOSS)
    for host in [site.handlers, *site.hosts]:
        host.report()


def test_exit_99_does_not_run_a_job_beside_its_tasks_on_a_lost_host():
    site = Site(hosts=2)
    run, head, (slave,) = site.start_parallel()
    head.finish(run, exit_code=99)
    site.ask(SetHostState(hosts=[slave.name], state="lost"), BOSS)
    assert [result.exit_code for result in site.results()] == [99]
    assert site.states() == []


@pytest.mark.parametrize("leased", [True, False])
def test_a_job_that_is_rescheduled_from_a_lost_host_runs_again_only_after_its_lease(leased):
    site = Site(reschedule=leased, lease="60s")
    (host,) = site.hosts
    job = site.submit(rerunnable=True)
    host.admit()
    site.control("reschedule", job)
    site.ask(SetHostState(hosts=[host.name], state="lost"), BOSS)
    assert len(site.state.runs) == leased
    site.wait(70, reporting=[])
    assert [it.reason for it in site.results()] == ["rescheduled" if leased else "host-lost"]
    assert [id for id, _ in site.states()] == ([job] if leased else [])


def test_a_running_job_that_is_made_not_rerunnable_is_not_run_again():
    site = Site(reschedule=True, lease="60s")
    (host,) = site.hosts
    job = site.submit(rerunnable=True)
    host.admit()
    site.ask(Alter(job=job, changes=spec_with(rerunnable=False), changed_fields=["rerunnable"]))
    site.wait(20, reporting=[])
    host.reboot()
    host.report()
    assert ([it.reason for it in site.results()], site.states()) == (["host-lost"], [])


def test_the_end_of_a_backups_run_leaves_the_task_to_its_later_run():
    site = Site()
    (host,) = site.hosts
    job = site.submit()
    (first,) = host.admit()
    backup = copy_of(site)
    host.finish(first, exit_code=99)
    (second,) = host.admit()
    restore(site, backup)
    assert [row.run for row in site.rows()] == [second]
    assert site.effects("delete", job) == ["registered"]
    assert [kill.run for kill in host.take(Kill)] == [second]


def test_a_restore_starts_no_master_task():
    site = Site(hosts=2)
    job = site.submit(parallel=parallel("mpi", 2), hold=True)
    backup = copy_of(site)
    site.control("release", job)
    head, slave = sorted(site.hosts, key=lambda host: list(site.rows()[0].hosts).index(host.name))
    (run,) = head.admit()
    slave.take(Dispatch)
    restore(site, backup)
    roster = head.take(Roster)[-1]
    assert ([kill.run for kill in roster.kills], roster.wanted) == ([run], [])
    head.say(run, Phase.GONE, reason="job-gone")
    assert (site.states(), site.results()) == ([(job, "hqw")], [])


@pytest.mark.parametrize(
    ("before", "after", "left"),
    [(Phase.PREPARING, Phase.PREPARING, ["hqw"]), (Phase.RUNNING, Phase.READY, [])],
)
def test_a_restore_ends_a_run_that_can_never_get_its_record_back(before, after, left):
    site = Site()
    (host,) = site.hosts
    site.submit(hold=True)
    backup = copy_of(site)
    site.control("release", 1)
    run = host.take(Dispatch)[0].run
    host.say(run, before, origin=Origin(owner=ALICE, name="job"))
    restore(site, backup)
    host.say(run, after, needs_dispatch=True)
    assert [kill.run for kill in host.take(Kill)] == [run]
    host.say(run, Phase.GONE, reason="job-gone")
    assert [state for _, state in site.states()] == left


def test_an_adopted_job_belongs_to_its_owner():
    site = Site()
    (host,) = site.hosts
    backup = copy_of(site)
    job = site.submit()
    (run,) = host.admit()
    host.runs[run] = RunStatus(run=run, phase=Phase.RUNNING, origin=Origin(owner=ALICE, name="x"))
    restore(site, backup)
    assert [(row.owner, row.name) for row in site.rows()] == [("alice", "x")]
    assert site.effects("delete", job) == ["registered"]


def test_slave_tasks_with_no_record_are_not_adopted_as_a_run_of_their_own():
    site = Site(hosts=2)
    backup = copy_of(site)
    run, head, (slave,) = site.start_parallel()
    head.finish(run)
    slave.runs[run] = RunStatus(run=run, phase=Phase.READY, needs_dispatch=True)
    restore(site, backup)
    assert [kill.run for kill in slave.take(Roster)[-1].kills] == [run]
    assert site.states() == []


@pytest.mark.parametrize("lost", [False, True])
def test_an_adopted_run_stays_listed_until_its_tasks_with_no_record_are_gone(lost):
    site = Site(hosts=2)
    backup = copy_of(site)
    run, head, (slave,) = site.start_parallel()
    slave.runs[run] = RunStatus(run=run, phase=Phase.READY, needs_dispatch=True)
    go_back_to(site, backup)
    site.ask(Restore(), BOSS)
    for host in (site.handlers, slave):
        host.report()
    if lost:
        site.ask(SetHostState(hosts=[slave.name], state="lost"), BOSS)
    head.report()
    head.finish(run)
    assert [row.unconfirmed for row in site.rows()] == ([] if lost else [[slave.name]])
    slave.say(run, Phase.GONE, reason="job-gone")
    assert (site.states(), [result.exit_code for result in site.results()]) == ([], [0])


def test_a_halted_master_answers_every_report_so_that_a_restore_can_reach_it():
    site = Site()
    (host,) = site.hosts
    backup = copy_of(site)
    site.submit()
    host.admit()
    go_back_to(site, backup)
    host.take(Roster)
    host.report()
    assert host.take(Roster) == [Roster(cluster=site.cluster, as_of=0)]


def test_an_adopted_run_stays_listed_until_its_other_hosts_report():
    site = Site(hosts=2)
    backup = copy_of(site)
    run, head, (slave,) = site.start_parallel()
    origin = Origin(owner=ALICE, name="job", other_hosts=[slave.name])
    head.runs[run] = head.runs[run].replace(origin=origin)
    go_back_to(site, backup)
    site.ask(Restore(), BOSS)
    for host in (site.handlers, head):
        host.report()
    head.finish(run)
    assert [row.unconfirmed for row in site.rows()] == [[slave.name]]
    slave.report()
    assert [kill.run for kill in slave.take(Roster)[-1].kills] == [run]


def test_an_adopted_head_that_loses_its_launch_is_told_to_start_again():
    site = Site(hosts=2)
    backup = copy_of(site)
    run, head, _ = site.start_parallel()
    restore(site, backup)
    head.runs[run] = head.runs[run].replace(phase=Phase.READY)
    head.report()
    assert [want.start for want in head.take(Roster)[-1].wanted] == [True]


def test_a_run_that_ended_with_its_lost_head_is_not_adopted_from_a_late_host():
    site = Site(hosts=3)
    backup = copy_of(site)
    run, head, (early, late) = site.start_parallel()
    for slave in (early, late):
        slave.runs[run] = RunStatus(run=run, phase=Phase.READY, head=head.name)
    go_back_to(site, backup)
    site.ask(Restore(), BOSS)
    for host in (site.handlers, early):
        host.report()
    site.ask(SetHostState(hosts=[head.name], state="lost"), BOSS)
    early.say(run, Phase.GONE, reason="job-gone")
    late.report()
    assert [kill.run for kill in late.take(Roster)[-1].kills] == [run]
    assert (site.states(), len(site.results())) == ([], 1)


@pytest.mark.parametrize("head_first", [True, False])
@pytest.mark.parametrize(
    "wanted", [{"licence": "1"}, {"gpu": "1"}, {"h_rss": "3G"}, {"slots": "3"}]
)
def test_an_adopted_run_keeps_all_that_it_holds(head_first, wanted):
    site = Site(
        hosts=2,
        facts={"slots": 4, "gpus": 1, "memory": 4 << 30},
        resources={"licence": {"total": 1, "per": "job"}},
    )
    backup = copy_of(site)
    site.submit(parallel=parallel("mpi", 4), resources={"licence": "1", "gpu": "1", "h_rss": "3G"})
    held = [dict(site.state.hosts[host.name].used) for host in site.hosts]
    dispatches = {host: host.take(Dispatch)[0] for host in site.hosts}
    (run,) = site.state.runs
    head = site.state.runs[run].head
    site.hosts.sort(key=lambda host: (host.name == head) != head_first)
    for host, dispatch in dispatches.items():
        phase = Phase.RUNNING if host.name == head else Phase.READY
        host.say(run, phase, head=head, origin=dispatch.origin_on(host.name))
    restore(site, backup)
    site.restart()
    assert [site.state.hosts[host.name].used for host in site.hosts] == held
    job = site.submit(resources=wanted)
    assert site.states() == [(run.job, "r"), (job, "qw")]
    for host in site.hosts:
        host.finish(run)
    assert site.states() == [(job, "r")]
