"""Sessions, reconciliation, lost hosts and leases."""

import pytest

from nostray.common.protocol.master_execd import (
    Dispatch,
    HostFacts,
    Kill,
    Phase,
    Refusal,
    Resync,
    Roster,
)
from nostray.common.protocol.user_master import (
    Advertise,
    DescribeCluster,
    Done,
    OfflineHost,
    ReadAccounting,
    SetHostState,
    Submit,
)
from nostray.master.model.records import Now
from tests.master.harness import BOSS, INTERVAL, FakeHost, Site, parallel, spec_with


def declare(site, host, state):
    assert site.ask(SetHostState(hosts=[host.name], state=state), BOSS) == Done()


def test_a_lost_dispatch_is_sent_again_between_the_two_rosters():
    site = Site()
    (host,) = site.hosts
    site.submit()
    (lost,) = host.take(Dispatch)
    site.restart()
    hello, dispatch, roster = host.inbox
    assert (hello, dispatch) == (Roster(cluster=site.cluster, as_of=0, new_session=True), lost)
    assert (roster.as_of, [want.run for want in roster.wanted]) == (1, [lost.run])


def test_a_dispatch_refused_as_late_goes_back_to_the_queue():
    site = Site()
    (host,) = site.hosts
    site.submit()
    host.take(Dispatch)
    host.report(mark=1)
    assert [dispatch.run for dispatch in host.take(Dispatch)] == ["1.0.2"]
    assert site.results() == []


def test_a_refusal_that_is_announced_first_is_still_a_refusal():
    site = Site()
    (host,) = site.hosts
    site.submit()
    (dispatch,) = host.take(Dispatch)
    host.say(dispatch.run, Phase.ENDING)
    host.say(dispatch.run, Phase.GONE)
    assert (len(host.take(Dispatch)), site.results()) == (1, [])


def test_a_run_that_was_seen_and_then_vanished_is_never_run_again():
    site = Site()
    (host,) = site.hosts
    site.submit()
    host.admit()
    host.runs.clear()
    site.restart()
    assert ([it.reason for it in site.results()], site.states()) == (["shepherd-lost"], [])


def test_a_reboot_loses_the_hosts_runs_and_kills_their_other_allocations():
    site = Site(hosts=2)
    run, head, (slave,) = site.start_parallel()
    site.wait(3 * INTERVAL + 1, reporting=[head])
    slave.reboot()
    slave.report()
    assert [kill.run for kill in head.take(Kill)] == [run]
    head.finish(run, "job-gone", signal=9)
    assert [result.reason for result in site.results()] == ["host-lost"]


@pytest.mark.parametrize("phase", [Phase.RUNNING, Phase.READY])
def test_a_run_adopted_with_no_record_gets_its_dispatch_again(phase):
    site = Site()
    (host,) = site.hosts
    site.submit()
    (run,) = host.admit()
    host.say(run, phase, needs_dispatch=True)
    assert [dispatch.run for dispatch in host.take(Dispatch)] == [run]


def test_a_stale_report_is_ignored():
    site = Site()
    (host,) = site.hosts
    stale = host.build_report(sick="spool full")
    site.wait(2)
    host.inbox.clear()
    host.send(stale)
    assert (host.inbox, site.host_states()["node1"]) == ([], "up")


def test_a_connection_with_no_report_is_told_to_report():
    site = Site()
    (host,) = site.hosts
    site.submit()
    (run,) = host.admit()
    host.reconnect()
    host.finish(run)
    assert (host.inbox, site.states()) == ([Resync()], [(1, "r")])


@pytest.mark.parametrize(
    ("changes", "cause"), [({"cluster": "other"}, "cluster other"), ({"host": "login"}, "own key")]
)
def test_a_report_for_another_cluster_or_host_is_refused_and_logged(changes, cause):
    site = Site()
    (host,) = site.hosts
    host.reconnect()
    host.report(**changes)
    (refusal,) = host.inbox
    assert cause in refusal.text
    assert site.log[-1].event == "refused an execd"


def test_a_restarted_execd_takes_over_at_once_and_its_predecessor_is_ignored():
    site = Site()
    (host,) = site.hosts
    old_route, old_report = host.route, host.build_report()
    host.generation += 1
    host.reconnect()
    host.report()
    site.master.receive(old_route, host.name, [old_report], site.now)
    site.submit()
    assert len(host.take(Dispatch)) == 1


def test_a_late_report_from_a_lost_spool_ends_no_job_of_the_new_one():
    site = Site()
    (host,) = site.hosts
    old_route, old_report = host.route, host.build_report(replaces="")
    site.master.undelivered(old_route, site.now)
    host.spool_id = "new"
    host.reconnect()
    host.report(replaces="")
    assert (host.inbox, site.host_states()["node1"]) == ([Resync(known_spool="spool")], "silent")
    host.report(replaces="spool")
    site.submit()
    (run,) = host.admit()

    site.master.undelivered(host.route, site.now)
    site.master.receive(old_route, host.name, [old_report], site.now)
    host.reconnect()
    host.report(replaces="spool")
    assert [want.run for want in host.take(Roster)[-1].wanted] == [run]
    assert site.states() == [(1, "r")]


def test_a_second_execd_with_the_same_name_is_refused_while_the_first_answers():
    site = Site()
    (host,) = site.hosts
    twin = FakeHost(site, host.name)
    twin.spool_id = "another"
    twin.report(replaces="spool")
    assert (twin.inbox, host.take(Resync)) == ([], [Resync()])
    host.report()
    assert "another execd" in twin.take(Refusal)[0].text


def test_a_rebooted_host_is_accepted_as_soon_as_the_old_connection_proves_closed():
    site = Site()
    (host,) = site.hosts
    old_route = host.route
    host.reboot()
    host.report()
    site.master.undelivered(old_route, site.now)
    site.settle()
    assert host.take(Resync) == [Resync()]
    host.report()
    assert host.take(Roster)


@pytest.mark.parametrize("nothing_sent", [True, False])
def test_a_dispatch_moves_to_another_host_only_if_it_certainly_never_left(nothing_sent):
    site = Site(hosts=2)
    first, second = site.hosts
    site.post(Submit(token="t", spec=spec_with()))
    site.turn()
    site.master.undelivered(first.route, site.now, nothing_sent)
    site.settle()
    assert len(second.take(Dispatch)) == nothing_sent


def test_silent_sick_and_drained_hosts_get_no_work_until_they_are_back():
    site = Site(hosts=3, facts={"slots": 1})
    _, sick, drained = site.hosts
    site.wait(3 * INTERVAL + 1, reporting=[sick, drained])
    sick.report(sick="spool full")
    declare(site, drained, "drained")
    site.submit_many(3)
    assert list(site.host_states().values()) == ["up", "silent", "sick", "drained"]
    assert "node2: is sick" in " ".join(site.detail(1).why_waiting)
    site.restart()
    assert [len(host.admit()) for host in site.hosts] == [1, 1, 0]
    declare(site, drained, "up")
    assert len(drained.admit()) == 1


def test_a_silent_hosts_jobs_stay_listed_and_a_deletion_waits_for_it():
    site = Site()
    (host,) = site.hosts
    job = site.submit()
    (run,) = host.admit()
    site.restart(reconnect=False)
    site.control("delete", job)
    site.wait(600, reporting=[])
    assert site.states() == [(job, "dr")]
    host.reconnect()
    host.report()
    assert [(it.run, it.reason) for it in host.take(Roster)[-1].kills] == [(run, "deleted")]


def test_a_forced_deletion_leaves_the_host_cleaning_until_the_run_is_gone():
    site = Site()
    (host,) = site.hosts
    job = site.submit()
    (run,) = host.admit()
    assert site.effects("delete", job, force=True) == ["done"]
    waiting = site.submit()
    site.restart()
    assert (site.states(), site.host_states()["node1"]) == ([(waiting, "qw")], "cleaning")
    host.finish(run, "deleted", signal=9)
    assert (site.states(), len(site.results())) == ([(waiting, "r")], 1)


def test_a_host_declared_lost_ends_its_runs_everywhere():
    site = Site(hosts=2)
    run, head, (slave,) = site.start_parallel(rerunnable=True)
    assert site.ask(SetHostState(hosts=[head.name], state="lost")).problem == "denied"
    declare(site, head, "lost")
    assert [kill.run for kill in slave.take(Kill)] == [run]
    slave.say(run, Phase.GONE, reason="job-gone")
    assert ([it.reason for it in site.results()], site.states()) == (["host-lost"], [])
    assert site.ask(ReadAccounting()).records[0].timeline[-1].text == "no longer listed"
    head.report()
    assert site.host_states()[head.name] == "cleaning"


def test_the_timeout_counts_only_while_most_hosts_are_heard_and_restarts_with_the_master():
    site = Site(hosts=3, lost_after=60)
    first, *others = site.hosts
    site.wait(200, reporting=[])
    assert "lost" not in site.host_states().values()
    site.wait(50, reporting=others)
    site.restart(reconnect=False)
    site.wait(50, reporting=others)
    assert site.host_states()[first.name] == "silent"
    site.wait(15, reporting=others)
    assert site.host_states()[first.name] == "lost"


def test_a_pause_of_the_master_loses_no_host():
    site = Site(hosts=3, lost_after=60)
    site.wait(20, reporting=site.hosts[1:])
    site.now = Now(site.now.monotonic + 3600, site.now.wall + 3600)
    for host in [site.handlers, *site.hosts[1:]]:
        host.report()
    site.wait(2, reporting=site.hosts[1:])
    assert site.host_states()["node1"] == "silent"


def test_the_lease_of_a_deleted_job_is_renewed_while_it_ends():
    site = Site(reschedule=True, lease=100)
    (host,) = site.hosts
    job = site.submit(rerunnable=True)
    host.admit()
    site.control("delete", job, signal=15, grace=3600)
    site.wait(10)
    host.report()
    roster = host.take(Roster)[-1]
    assert (len(roster.kills), roster.lease_until) == (1, site.now.monotonic + 100)


def test_a_rerunnable_job_runs_again_only_after_its_lease_even_across_a_restart():
    site = Site(hosts=2, reschedule=True, lease=100)
    first, second = site.hosts
    site.submit(rerunnable=True)
    assert first.inbox[-1].lease_until == site.now.monotonic + 100
    first.admit()
    site.wait(10)
    first.report()
    assert first.take(Roster)[-1].lease_until == site.now.monotonic + 100
    declare(site, first, "lost")
    site.wait(50, reporting=[second])
    site.restart(reconnect=False)
    second.reconnect()
    site.wait(100, reporting=[second])
    assert second.take(Dispatch) == []
    site.wait(10, reporting=[second])
    assert {(it.run, it.restarted) for it in second.take(Dispatch)} == {("1.0.2", True)}
    assert [result.reason for result in site.results()] == ["host-lost"]


def test_a_lost_host_that_returns_with_the_job_finished_prevents_a_second_run():
    site = Site(hosts=2, reschedule=True)
    first, _ = site.hosts
    site.submit(rerunnable=True)
    (run,) = first.admit()
    declare(site, first, "lost")
    first.finish(run, exit_code=0)
    assert ([it.reason for it in site.results()], site.states()) == (["exit"], [])


def test_a_parallel_run_that_cannot_have_started_survives_a_lost_host():
    site = Site(hosts=3)
    first, second, third = site.hosts
    site.submit(parallel=parallel("mpi", 2))
    (run,) = first.admit()
    declare(site, second, "lost")
    first.say(run, Phase.GONE, reason="job-gone")
    assert (len(third.take(Dispatch)), site.results()) == (1, [])


def test_an_advertised_host_stays_listed_gets_no_work_and_expires():
    site = Site(hosts=0, host_expiry=100)
    request = Advertise(hosts=[OfflineHost(host="cold", facts=HostFacts(slots=8, address=""))])
    assert site.ask(request).problem == "denied"
    site.ask(request, BOSS)
    site.restart()
    cold = site.ask(DescribeCluster()).hosts[0]
    assert (cold.state, cold.facts.slots) == ("offline", 8)
    assert site.try_submit().warnings == []
    assert site.states() == [(1, "qw")]
    site.wait(101)
    site.restart()
    assert list(site.host_states()) == ["login"]


def test_a_host_that_returns_after_its_record_expired_does_not_halt_the_master():
    site = Site(host_expiry=30)
    (host,) = site.hosts
    site.submit()
    host.finish(*host.admit())
    site.wait(40, reporting=[])
    assert "node1" not in site.state.hosts
    host.report()
    assert (site.state.halted, site.host_states()["node1"]) == ("", "up")


def test_a_session_that_opens_again_on_the_same_connection_says_so():
    site = Site()
    (host,) = site.hosts
    host.take(Roster)
    host.report()
    assert [roster.new_session for roster in host.take(Roster)] == [False]
    site.master.undelivered(host.route, site.now)
    host.report()
    assert [roster.new_session for roster in host.take(Roster)] == [True, False]
