"""What execd's core does with the master's word, however late or often it comes."""

import pytest

from nostray.common.ids import Name, RunId
from nostray.common.protocol.execd_shepherd import Examine, RenewLease, Stop, Suspend
from nostray.common.protocol.master_execd import Forget, Kill, Phase, Roster, RunStatus, Want
from nostray.common.protocol.tasks import Reason, Watch
from nostray.execd.core import events
from tests.execd.harness import KILLED, Harness, dispatch, kinds, launched, of_kind, told


def roster(as_of, *wanted, **fields):
    wants = [Want(run=order.run) for order in wanted]
    return Roster(cluster=Name("ours"), as_of=as_of, wanted=wants, **fields)


def test_a_run_is_gone_only_when_its_container_is_removed():
    host, order = Harness(), dispatch(1)
    assert launched(host.admit(order)) == ["master"]
    assert kinds(host.finish(order.run, "master")) == [events.Remove, events.TellMaster]
    assert host.status(order.run).phase == Phase.ENDING
    assert host(Forget(run=order.run)) == []
    host.removed(order.run)
    status = host.status(order.run)
    assert (status.phase, status.reason, status.result.exit_code) == (Phase.GONE, Reason.EXIT, 0)
    assert host(Forget(run=order.run)) == [events.DropRecord(order.run)]
    assert host.core.runs == {}


def test_a_kill_with_no_record_still_removes_the_container():
    host, run = Harness(), RunId("7.0.9")
    assert events.Remove(run, None) in host(Kill(run=run, reason=Reason.DELETED))
    (report,) = host.removed(run)
    assert (report.status.phase, report.status.reason) == (Phase.GONE, "")


def test_a_dispatch_behind_its_own_kill_never_starts():
    host, order = Harness(), dispatch(5)
    host(Kill(run=order.run, reason=Reason.DELETED))
    host.removed(order.run)
    host(Forget(run=order.run))
    assert not of_kind(events.Admit, host(order))


def test_a_repeated_dispatch_starts_nothing():
    host, order = Harness(), dispatch(1)
    host.admit(order)
    assert host(order) == []


@pytest.mark.parametrize("order", [dispatch(3), dispatch(9, epoch="earlier boot/spool")])
def test_a_late_dispatch_is_refused_with_no_reason(order):
    host = Harness(mark=3)
    assert not of_kind(events.Admit, host(order))
    host.removed(order.run)
    assert (host.status(order.run).phase, host.status(order.run).reason) == (Phase.GONE, "")


def test_a_list_condemns_only_runs_dispatched_before_it():
    host, old, kept, new = Harness(), dispatch(1), dispatch(2), dispatch(3)
    for order in (old, kept, new):
        host.admit(order)
    assert of_kind(events.KillContainer, host(roster(2, kept))) == [events.KillContainer(old.run)]
    assert host.status(old.run).reason == Reason.JOB_GONE
    assert {host.status(kept.run).phase, host.status(new.run).phase} == {Phase.RUNNING}


def test_another_clusters_list_does_nothing():
    host, order = Harness(), dispatch(1)
    host.admit(order)
    assert host(Roster(cluster=Name("theirs"), as_of=99)) == []
    assert host.core.mark == 1


def test_a_kill_tells_the_shepherd_why_before_the_container_is_killed():
    host, order = Harness(), dispatch(1)
    host.admit(order)
    kill = Kill(run=order.run, reason=Reason.DELETED)
    instructions = host(kill)
    assert kinds(instructions)[:4] == [
        events.RecordEnding,
        events.TellShepherd,
        events.WakeAt,
        events.KillContainer,
    ]
    assert told(instructions) == [("master", Stop(reason=Reason.DELETED))]
    assert host(kill) == []


def test_a_notified_job_has_its_delay_and_no_more():
    host, order = Harness(), dispatch(1, watch=Watch(notify=True, notify_delay=60))
    host.admit(order)
    kill = Kill(run=order.run, reason=Reason.DELETED)
    assert not of_kind(events.KillContainer, host(kill))
    host.now += 59
    assert host(roster(1, kills=[kill])) == []
    host.now += 2
    instructions = host(events.Wake(order.run))
    assert of_kind(events.KillContainer, instructions)
    assert of_kind(events.ContinueShepherd, instructions)


def test_a_later_kill_cuts_a_grace_short():
    host, order = Harness(), dispatch(1)
    host.admit(order)
    host(Kill(run=order.run, reason=Reason.DELETED, signal=15, grace=600))
    assert of_kind(events.KillContainer, host(Kill(run=order.run, reason=Reason.DELETED)))


def test_the_master_task_waits_for_every_host():
    host, order = Harness(), dispatch(1, hosts=("here", "there"))
    assert host.admit(order) == [events.TellMaster(RunStatus(run=order.run, phase=Phase.READY))]
    assert launched(host(Want(run=order.run, start=True))) == ["master"]
    assert host(Want(run=order.run, start=True)) == []


def test_only_the_head_host_starts_a_master_task():
    host, order = Harness(), dispatch(1, hosts=("there", "here"))
    host.admit(order)
    assert host(Want(run=order.run, start=True)) == []


def test_suspension_follows_the_highest_revision():
    host, order = Harness(), dispatch(1)
    host.admit(order)
    suspend = Want(run=order.run, revision=1, suspended=True)
    assert told(host(suspend)) == [("master", Suspend(suspended=True))]
    assert told(host(Want(run=order.run, revision=2))) == [("master", Suspend(suspended=False))]
    assert host(suspend) == []


def test_a_task_is_told_whether_its_clock_runs_while_it_is_suspended():
    host, order = Harness(), dispatch(1)
    host.admit(order)
    for revision, clock_runs in enumerate((True, False), 1):
        want = Want(run=order.run, revision=revision, suspended=True, clock_runs=clock_runs)
        assert told(host(want)) == [("master", Suspend(suspended=True, clock_runs=clock_runs))]


def test_each_hang_warning_takes_one_autopsy():
    host, order = Harness(), dispatch(1)
    host.admit(order)
    warning = Want(run=order.run, revision=1, hang_warnings=1)
    assert [type(message) for _, message in told(host(warning))] == [Examine]
    assert host(warning) == []


@pytest.mark.parametrize("reason", [Reason.DELETED, Reason.HOST_LOST])
def test_a_lease_is_renewed_in_the_grace_of_a_deletion_and_of_no_other_end(reason):
    host, order = Harness(), dispatch(1, lease_until=130.0)
    host.admit(order)
    kill = Kill(run=order.run, reason=reason, signal=15, grace=3600)
    host(kill)
    renewed = [("master", RenewLease(until=160))] if reason == Reason.DELETED else []
    assert told(host(roster(1, kills=[kill], lease_until=160.0))) == renewed


def test_a_lease_is_renewed_only_for_runs_that_are_wanted():
    host, order = Harness(), dispatch(1, lease_until=130.0)
    host.admit(order)
    assert host(roster(0, lease_until=160.0)) == []
    assert told(host(roster(1, order, lease_until=160.0))) == [("master", RenewLease(until=160))]
    host.now = 159
    assert host(events.Wake(order.run)) == []
    host.now = 160
    assert of_kind(events.KillContainer, host(roster(1, order, lease_until=200.0)))
    assert host.status(order.run).reason == Reason.LEASE_EXPIRED


def test_a_gpu_is_free_only_when_its_run_is_gone():
    host = Harness(gpus=("0", "1"))
    first, second, third = (dispatch(number, gpus=1) for number in (1, 2, 3))
    host.admit(first)
    host.finish(first.run, "master", KILLED)
    assert host(second)[0].allocation.devices.gpus == ["1"]
    host.removed(first.run)
    assert host(third)[0].allocation.devices.gpus == ["0"]


def test_a_sick_host_sends_work_back_and_still_kills():
    host, running, first, second = Harness(), dispatch(1), dispatch(2), dispatch(3)
    host.admit(running)
    host(first)
    assert events.HealthChanged("job 2.1 could not be admitted: spool full") in host(
        events.AdmissionFailed(first.run, "spool full")
    )
    assert not of_kind(events.Admit, host(second))
    assert host.status(first.run).sent_back
    assert host.status(second.run).sent_back
    assert of_kind(events.KillContainer, host(Kill(run=running.run, reason=Reason.DELETED)))
    assert host(events.HealthChecked("")) == [events.HealthChanged("")]
    assert launched(host.admit(dispatch(4))) == ["master"]
