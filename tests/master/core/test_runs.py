"""A run's start and end, told in plain events."""

import pytest

from nostray.common.ids import RunId
from nostray.common.protocol.master_execd import (
    Dispatch,
    Forget,
    Kill,
    Phase,
    Roster,
    RunStatus,
    Want,
)
from nostray.common.protocol.tasks import ProcessNote, TaskResult, Usage
from tests.master.harness import Site, parallel


def running_job(site, **spec):
    job = site.submit(**spec)
    (run,) = site.hosts[0].admit()
    return job, run


def test_a_job_is_dispatched_listed_accounted_and_forgotten():
    site = Site()
    (host,) = site.hosts
    host.inbox.clear()
    job = site.submit(script=b"echo hi", project="", account="lab")
    (dispatch,) = host.inbox
    assert (dispatch.run, dispatch.start, dispatch.spec.script) == ("1.0.1", True, b"echo hi")
    assert (dispatch.submitter.host, dispatch.submitter.key) == ("login", "key of login")
    (run,) = host.admit()
    assert site.states() == [(job, "r")]
    host.finish(run, exit_code=3)
    assert host.inbox == [Forget(run=run)]
    assert site.states() == []
    assert [result.exit_code for result in site.results(job)] == [3]
    assert (site.state.jobs, site.state.runs) == ({}, {})


def test_a_parallel_run_starts_only_when_every_host_is_ready():
    site = Site(hosts=3)
    site.submit(parallel=parallel("mpi", 3))
    *first, last = site.hosts
    for host in first:
        host.admit()
    assert not any(host.take(Want) for host in site.hosts)
    last.admit()
    assert [want.start for want in site.hosts[0].take(Want)] == [True]


def test_the_master_tasks_death_kills_the_slaves_and_the_job_stays_until_they_are_gone():
    site = Site(hosts=3)
    run, head, (second, third) = site.start_parallel()
    head.finish(run, "signal", signal=9, usage=Usage(user_time=1))
    assert [kill.reason for kill in second.take(Kill) + third.take(Kill)] == ["job-gone"] * 2
    second.say(run, Phase.GONE, reason="job-gone", usage=Usage(user_time=2))
    stuck = [ProcessNote(pid=7, command="x", state="D")]
    third.say(run, Phase.ENDING, reason="job-gone", stuck=stuck)
    (row,) = site.rows()
    assert (row.unconfirmed, row.stuck) == ([third.name], {third.name: stuck})
    site.restart()
    roster = third.take(Roster)[-1]
    assert (roster.wanted, [kill.run for kill in roster.kills]) == ([], [run])
    third.say(run, Phase.GONE, reason="job-gone", usage=Usage(user_time=4))
    (result,) = site.results()
    assert (result.reason, result.signal, result.usage.user_time) == ("signal", 9, 7)


@pytest.mark.parametrize("head_first", [True, False])
def test_a_slave_out_of_memory_is_the_reason_whichever_is_heard_first(head_first):
    site = Site(hosts=2)
    run, head, (slave,) = site.start_parallel()
    steps = [
        lambda: head.finish(run, exit_code=1),
        lambda: slave.say(run, Phase.GONE, reason="out-of-memory", detail="limit 1G"),
    ]
    for step in steps if head_first else reversed(steps):
        step()
    (result,) = site.results()
    assert (result.reason, result.detail) == ("out-of-memory", f"on {slave.name}: limit 1G")


def test_a_deleted_parallel_run_is_deleted_even_if_its_master_task_exits_first():
    site = Site(hosts=2)
    run, head, (slave,) = site.start_parallel()
    assert site.effects("delete", run.job) == ["registered"]
    assert site.effects("delete", run.job) == ["already"]
    assert site.states() == [(run.job, "dr")]
    slave.say(run, Phase.GONE, reason="deleted")
    head.finish(run, exit_code=99)
    (result,) = site.results()
    assert (result.reason, result.signal, result.exit_code) == ("deleted", 9, None)
    assert site.states() == []


@pytest.mark.parametrize(
    ("result", "accounted"),
    [(TaskResult(reason="exit", exit_code=7), ("exit", 7)), (None, ("host-lost", None))],
)
def test_a_head_that_reboots_as_its_job_ends_leaves_no_exit_without_a_code(result, accounted):
    site = Site(hosts=2)
    run, head, (slave,) = site.start_parallel()
    head.say(run, Phase.ENDING, reason="exit", result=result)
    slave.say(run, Phase.GONE, reason="job-gone")
    site.master.undelivered(head.route, site.now)
    head.reboot()
    head.report()
    assert [(it.reason, it.exit_code) for it in site.results()] == [accounted]


def test_a_forced_deletion_of_a_job_that_has_given_no_exit_code_blames_no_host():
    site = Site()
    job, run = running_job(site)
    site.hosts[0].say(run, Phase.ENDING, reason="exit")
    site.control("delete", job, force=True)
    assert [it.reason for it in site.results()] == ["deleted"]


def test_a_serial_job_that_beat_its_deletion_keeps_its_own_status():
    site = Site()
    job, run = running_job(site)
    site.control("delete", job)
    site.hosts[0].finish(run, exit_code=0)
    assert [(it.reason, it.exit_code) for it in site.results()] == [("exit", 0)]


def test_repeated_and_backward_statuses_change_nothing():
    site = Site(hosts=2)
    run, head, (slave,) = site.start_parallel()
    head.finish(run, exit_code=5)
    head.send(RunStatus(run=run, phase=Phase.READY), RunStatus(run=run, phase=Phase.GONE))
    slave.say(run, Phase.GONE, reason="job-gone")
    head.inbox.clear()
    head.finish(run, exit_code=6)
    assert head.inbox == [Forget(run=run)]
    assert [result.exit_code for result in site.results()] == [5]


def test_the_end_of_an_unknown_run_is_acknowledged():
    site = Site()
    site.hosts[0].send(RunStatus(run=RunId("9.0.9"), phase=Phase.GONE))
    assert site.hosts[0].take(Forget) == [Forget(run="9.0.9")]


def test_exit_99_runs_again_and_exit_100_waits_in_error():
    site = Site()
    (host,) = site.hosts
    job, run = running_job(site)
    follower = site.submit(after_jobs=[str(job)])
    host.finish(run, exit_code=99)
    assert [dispatch.restarted for dispatch in host.inbox if isinstance(dispatch, Dispatch)] == [1]
    (run,) = host.admit()
    assert site.states() == [(job, "Rr"), (follower, "hqw")]
    host.finish(run, exit_code=100)
    site.restart()
    assert site.states() == [(job, "Eqw"), (follower, "hqw")]
    assert [result.exit_code for result in site.results()] == [99, 100]
    assert site.effects("clear-error", job) == ["done"]
    host.finish(*host.admit())
    assert site.states() == [(follower, "r")]


def test_a_failed_launch_waits_in_error_with_its_reason():
    site = Site()
    job, run = running_job(site)
    site.hosts[0].finish(run, "launch-failed", failed_step="directory", detail="can't chdir to /x")
    assert site.states() == [(job, "Eqw")]
    assert [error.text for error in site.detail(job).errors] == ["can't chdir to /x"]
    assert [result.failed_step for result in site.results()] == ["directory"]


@pytest.mark.parametrize(
    "result",
    [{"exit_code": 99}, {"exit_code": 100}, {"reason": "launch-failed", "failed_step": "program"}],
)
def test_an_interactive_job_just_ends(result):
    site = Site()
    _, run = running_job(site, interactive=True)
    site.hosts[0].finish(run, **result)
    assert (site.states(), len(site.results())) == ([], 1)


def test_a_job_sent_back_runs_elsewhere_with_no_record():
    site = Site(hosts=2)
    first, second = site.hosts
    job, run = running_job(site)
    first.say(run, Phase.GONE, reason="launch-failed", sent_back=True)
    assert [(it.run.job, it.restarted) for it in second.take(Dispatch)] == [(job, False)]
    assert site.results() == []


def test_a_host_that_sends_everything_back_is_not_tried_in_a_loop():
    site = Site()
    (host,) = site.hosts
    _, run = running_job(site)
    host.say(run, Phase.GONE, reason="launch-failed", sent_back=True)
    assert host.take(Dispatch) == []
    site.wait(1.5, reporting=[])
    assert len(host.take(Dispatch)) == 1


def test_a_slave_host_cannot_send_back_a_run_that_has_started():
    site = Site(hosts=2)
    run, head, (slave,) = site.start_parallel()
    slave.say(run, Phase.GONE, reason="launch-failed", sent_back=True)
    head.finish(run, "job-gone", signal=9)
    assert ([it.reason for it in site.results()], site.states()) == (["launch-failed"], [])


def test_a_parallel_run_hangs_only_when_every_host_says_so():
    site = Site(hosts=2)
    run, head, (slave,) = site.start_parallel(resources={"idle": "1m"})
    head.say(run, Phase.RUNNING, idle=True)
    slave.say(run, Phase.READY, silent=True)
    assert head.take(Kill) == []
    slave.say(run, Phase.READY, idle=True)
    assert [kill.reason for kill in head.take(Kill) + slave.take(Kill)] == ["hung", "hung"]
    slave.say(run, Phase.GONE, reason="hung", autopsy="rank 1 waits")
    result = TaskResult(reason="hung", signal=9, autopsy="mpirun waits")
    head.say(run, Phase.GONE, reason="hung", result=result)
    (result,) = site.results()
    assert result.autopsy == f"mpirun waits\nOn {slave.name}:\nrank 1 waits"


def test_a_run_does_not_hang_before_its_master_task_runs():
    site = Site(hosts=2)
    site.submit(parallel=parallel("mpi", 2), resources={"idle": "1m"})
    for host in site.hosts:
        host.say(host.take(Dispatch)[0].run, Phase.READY, idle=True)
    assert (site.hosts[0].take(Kill), len(site.hosts[0].take(Want))) == ([], 1)


def test_what_a_silent_host_last_said_does_not_end_a_run():
    site = Site(hosts=2)
    run, head, (slave,) = site.start_parallel(resources={"idle": "1m"})
    slave.say(run, Phase.READY, idle=True)
    site.wait(20, reporting=[head])
    head.say(run, Phase.RUNNING, idle=True)
    assert head.take(Kill) == []


def test_a_master_task_that_fails_as_a_slaves_lease_expires_is_run_again():
    site = Site(hosts=2, reschedule=True)
    run, head, (slave,) = site.start_parallel(rerunnable=True)
    head.finish(run, exit_code=1)
    slave.say(run, Phase.GONE, reason="lease-expired")
    assert [result.reason for result in site.results()] == ["lease-expired"]
    assert site.states() == [(run.job, "Rr")]


def test_a_warning_is_given_once_for_each_episode():
    site = Site(hosts=2)
    run, head, (slave,) = site.start_parallel(resources={"idle": "1m", "on_hang": "warn"})
    head.take(Want)
    head.say(run, Phase.RUNNING, idle=True)
    for idle in (True, True, False, True):
        slave.say(run, Phase.READY, idle=idle)
    assert [want.hang_warnings for want in head.take(Want)] == [1, 2]
    assert head.take(Kill) == []


def test_a_suspended_run_does_not_hang():
    site = Site(hosts=2)
    run, head, (slave,) = site.start_parallel(resources={"idle": "1m"})
    assert site.effects("suspend", run.job) + site.effects("suspend", run.job) == [
        "done",
        "already",
    ]
    assert slave.take(Want)[-1].suspended
    head.say(run, Phase.RUNNING, idle=True)
    slave.say(run, Phase.READY, idle=True)
    assert (head.take(Kill), site.states()) == ([], [(run.job, "s")])


def test_a_job_of_a_session_ends_instead_of_waiting_in_error():
    site = Site()
    _, run = running_job(site, session="s")
    site.hosts[0].finish(run, exit_code=100)
    assert (site.states(), len(site.results())) == ([], 1)


def test_a_run_deleted_on_its_way_back_to_the_queue_counts_as_deleted():
    site = Site()
    job, run = running_job(site)
    site.hosts[0].say(run, Phase.ENDING, reason="launch-failed", sent_back=True)
    site.control("delete", job)
    site.hosts[0].say(run, Phase.GONE, reason="launch-failed", sent_back=True)
    assert ([result.reason for result in site.results()], site.states()) == (["deleted"], [])
