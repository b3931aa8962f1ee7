"""Slave tasks, hooks, lost shepherds and recovery, in execd's core."""

from nostray.common.ids import Name, RunId
from nostray.common.protocol.execd_shepherd import Stop, Suspend
from nostray.common.protocol.jobs import JobSpec
from nostray.common.protocol.master_execd import Kill, Phase, Want
from nostray.common.protocol.tasks import LaunchStep, Reason, TaskResult, Usage, Watch
from nostray.common.records import encode
from nostray.execd.core import events
from nostray.execd.core.model import MASTER_TASK, Allocation, Devices
from tests.execd.harness import KILLED, SUCCESS, Harness, dispatch, launched, of_kind, told

FAILURE = TaskResult(reason=Reason.EXIT, exit_code=3)


def slave_host(**fields):
    host, order = Harness(), dispatch(1, hosts=("there", "here"), **fields)
    host.admit(order)
    return host, order.run


def refusal(instructions):
    (answer,) = of_kind(events.TellClient, instructions)
    assert answer.over.refused
    return answer.over.text


def test_slave_tasks_stay_within_the_slots():
    host, run = slave_host()
    assert launched(host.request_slave(run, "a")) == ["slave-a"]
    assert host.request_slave(run, "a") == []
    assert "in use" in refusal(host.request_slave(run, "b"))
    host.state(run, "slave-a", result=SUCCESS)  # its shepherd still has output to deliver
    assert launched(host.request_slave(run, "b")) == ["slave-b"]


def test_no_slave_task_starts_into_a_run_that_has_ended():
    host, run = slave_host()
    host(Kill(run=run, reason=Reason.JOB_GONE))
    assert refusal(host.request_slave(run, "a")) == "the job is ending"


def test_slave_tasks_usage_is_summed():
    host, run = slave_host()
    for token in "ab":
        host.request_slave(run, token)
        host.finish(run, f"slave-{token}", SUCCESS.replace(usage=Usage(user_time=1.5)))
    assert host.core.runs[run].tasks == {}
    host(Kill(run=run, reason=Reason.JOB_GONE))
    host.removed(run)
    assert host.status(run).usage.user_time == 3


def test_a_slave_task_out_of_memory_ends_the_run():
    host, run = slave_host()
    host.request_slave(run, "a")
    host.state(run, "slave-a", result=TaskResult(reason=Reason.OUT_OF_MEMORY, signal=9))
    assert host.status(run).reason == Reason.OUT_OF_MEMORY


def test_a_host_is_idle_only_if_all_its_tasks_are():
    host, run = slave_host(watch=Watch(idle=5), slave_slots=2)
    assert host.status(run).idle
    host.request_slave(run, "a")
    host.request_slave(run, "b")
    host.state(run, "slave-a", idle=True)
    assert not host.status(run).idle
    host.state(run, "slave-b", idle=True)
    assert host.status(run).idle
    assert not host.status(run).silent


def test_the_end_of_a_slave_task_starts_the_idle_time_again():
    host, run = slave_host(watch=Watch(idle=5, silence=8))
    timers = []
    for token in "ab":
        host.request_slave(run, token)
        timers += of_kind(events.WakeAt, host.finish(run, f"slave-{token}"))
        host.now += 1
    seen = []
    while timers:
        (timer,) = timers
        host.now = timer.time
        timers = of_kind(events.WakeAt, host(events.Wake(run)))
        seen.append((host.now, host.status(run).idle, host.status(run).silent))
    assert seen == [(105, False, False), (106, True, False), (109, True, True)]


def test_the_other_hosts_hear_of_the_end_before_the_master_tasks_tree_is_empty():
    host, order = Harness(), dispatch(1, hosts=("here", "there"))
    host.admit(order)
    host(Want(run=order.run, start=True))
    shot = TaskResult(reason=Reason.SIGNAL, signal=9)
    host.state(order.run, "master", exited=True, provisional=shot)
    status = host.status(order.run)
    assert (status.phase, status.reason, status.result) == (Phase.ENDING, Reason.SIGNAL, shot)
    assert events.Remove(order.run, None) in host.finish(order.run, "master", shot)
    assert host.status(order.run).result == shot


def test_an_interactive_job_stays_until_its_client_has_the_output():
    host, order = Harness(), dispatch(1, spec=JobSpec(name="job", interactive=True))
    host.admit(order)
    host.state(order.run, "master", result=SUCCESS)
    assert host.status(order.run).phase == Phase.RUNNING
    assert told(host(events.ClientLeft(order.run, MASTER_TASK)))
    host.finish(order.run, "master")
    assert host.status(order.run).reason == Reason.EXIT


def test_hooks_run_in_order_around_the_master_task():
    host = Harness(has_prolog=True, has_epilog=True)
    order = dispatch(1, start_command="start", stop_command="stop")
    steps = launched(host.admit(order))
    assert host.status(order.run).phase == Phase.PREPARING
    while following := launched(instructions := host.finish(order.run, steps[-1])):
        steps += following
    assert steps == ["prolog", "pe-start", "master", "pe-stop", "epilog"]
    assert instructions == [events.Remove(order.run, None)]


def test_a_failing_prolog_blames_the_host():
    host, order = Harness(has_prolog=True), dispatch(1)
    host.admit(order)
    assert not launched(host.finish(order.run, "prolog", FAILURE))
    assert host.core.sick == "the prolog failed for job 1.1: exit code 3"
    assert host.status(order.run).sent_back


def test_a_failing_start_command_blames_the_job():
    host, order = Harness(), dispatch(1, start_command="start")
    host.admit(order)
    assert not launched(host.finish(order.run, "pe-start", FAILURE))
    assert host.status(order.run).result.failed_step == LaunchStep.HOOK
    assert not host.core.sick


def test_a_launch_that_never_arrived_is_made_again_but_not_for_ever():
    host, order = Harness(), dispatch(1)
    host.admit(order)
    lost = events.ShepherdClosed(order.run, MASTER_TASK, began=False, result=None)
    assert [launched(host(lost)) for _ in range(5)] == [["master"]] * 4 + [[]]
    assert host.status(order.run).sent_back


def test_a_task_seen_to_start_is_never_launched_again():
    host, order = Harness(), dispatch(1)
    host.admit(order)
    host.state(order.run, "master", pid=2)
    closed = events.ShepherdClosed(order.run, MASTER_TASK, began=False, result=None)
    assert host(closed) == [events.Remove(order.run, MASTER_TASK, measure=True)]
    host.removed(order.run, "master")
    assert host.status(order.run).reason == Reason.SHEPHERD_LOST


def recovered(order, **found):
    host = Harness(mark=order.run.number)
    return host, host(events.Found(order.run, Allocation(dispatch=order), **found))


def test_recovery_adopts_a_living_shepherd():
    _, instructions = recovered(dispatch(1), shepherds={MASTER_TASK})
    assert [each.status.phase for each in instructions] == [Phase.RUNNING]


def test_recovery_resumes_a_task_that_should_no_longer_be_suspended():
    order = dispatch(1)
    host, _ = recovered(order, shepherds={MASTER_TASK})
    assert not told(host.state(order.run, "master", suspended=True))
    assert told(host(Want(run=order.run, revision=2))) == [("master", Suspend(suspended=False))]


def test_recovery_starts_a_run_that_never_began():
    assert launched(recovered(dispatch(1))[1]) == ["master"]


def test_recovery_collects_a_true_result():
    order = dispatch(1)
    host, instructions = recovered(order, finished={MASTER_TASK: FAILURE})
    assert not launched(instructions)
    assert host.status(order.run).result == FAILURE


def test_recovery_finishes_a_kill():
    order = dispatch(1)
    host, instructions = recovered(
        order, shepherds={MASTER_TASK}, kill=Kill(run=order.run, reason=Reason.DELETED)
    )
    assert of_kind(events.KillContainer, instructions)
    assert events.Remove(order.run, None) in host.finish(order.run, "master", KILLED)


def test_after_a_reboot_nothing_starts_and_the_run_is_lost():
    order = dispatch(1, epoch="earlier boot/spool")
    host, instructions = recovered(order)
    assert not launched(instructions)
    assert host.status(order.run).reason == Reason.HOST_LOST


def test_a_shepherd_with_no_record_is_kept_and_gets_its_record_back():
    host, order = Harness(gpus=("0", "1")), dispatch(4, epoch="boot/lost spool", gpus=1)
    host(events.Found(order.run, shepherds={MASTER_TASK}))
    host.state(order.run, "master", memo=encode(Devices(gpus=["1"])))
    assert host.status(order.run).needs_dispatch
    instructions = host(order)
    assert of_kind(events.RestoreRecord, instructions)[0].allocation.devices.gpus == ["1"]
    assert not launched(instructions)
    assert host.core.mark == 4


def test_a_container_that_nobody_owns_is_removed_and_leaves_the_mark_alone():
    host, run = Harness(), RunId("9.0.999")
    host(events.Found(run, finished={Name("master"): None}))
    assert events.Remove(run, None) in host.removed(run, "master")
    assert host.core.mark == 0


def test_the_epilog_of_a_suspended_job_is_not_suspended():
    host, order = Harness(has_epilog=True), dispatch(1)
    host.admit(order)
    host(Want(run=order.run, revision=1, suspended=True))
    host(Kill(run=order.run, reason=Reason.DELETED))
    assert launched(host.finish(order.run, "master", KILLED)) == ["epilog"]
    assert told(host.state(order.run, "epilog")) == []


def test_a_head_host_is_not_idle_before_its_master_task():
    host = Harness()
    order = dispatch(1, hosts=("here", "there"), watch=Watch(idle=5, silence=5))
    host.admit(order)
    assert not host.status(order.run).idle
    assert not host.status(order.run).silent
    host(Want(run=order.run, start=True))
    host.state(order.run, "master", idle=True)
    assert host.status(order.run).idle


def test_a_slave_host_names_the_head():
    host, run = slave_host()
    assert host.status(run).head == "there"


def adopt_with_no_record(order):
    host = Harness(mark=order.run.number)
    host(events.Found(order.run, shepherds={MASTER_TASK}))
    return host, host(order)


def test_a_run_with_no_record_keeps_its_gpu_whoever_speaks_first():
    host, order = Harness(mark=1, gpus=("0", "1")), dispatch(1, gpus=1)
    host(events.Found(order.run, shepherds={MASTER_TASK}))
    host(order)
    assert not of_kind(events.Admit, host(dispatch(2, gpus=1)))
    spoke = host.state(order.run, "master", memo=encode(Devices(gpus=["0"])))
    assert of_kind(events.RestoreRecord, spoke)[0].allocation.devices.gpus == ["0"]
    host(events.HealthChecked(""))
    assert of_kind(events.Admit, host(dispatch(3, gpus=1)))[0].allocation.devices.gpus == ["1"]


def test_it_keeps_its_gpu_through_a_restart_and_a_task_that_knows_of_none():
    order = dispatch(1, hosts=("here", "there"), gpus=1)
    (restored,) = of_kind(events.RestoreRecord, adopt_with_no_record(order)[1])
    host = Harness(mark=1, gpus=("0", "1"))
    host(events.Found(order.run, restored.allocation, shepherds={MASTER_TASK}))
    assert not of_kind(events.Admit, host(dispatch(2, gpus=1)))
    host(events.HealthChecked(""))
    assert launched(host.request_slave(order.run, "b")) == ["slave-b"]
    host.state(order.run, "slave-b", memo=encode(Devices()))
    assert not of_kind(events.Admit, host(dispatch(3, gpus=1)))
    host.state(order.run, "master", memo=encode(Devices(gpus=["0"])))
    host(events.HealthChecked(""))
    assert of_kind(events.Admit, host(dispatch(4, gpus=1)))[0].allocation.devices.gpus == ["1"]


def test_a_record_that_was_made_again_does_not_start_the_job_again():
    order = dispatch(1)
    (restored,) = of_kind(events.RestoreRecord, adopt_with_no_record(order)[1])
    instructions = Harness(mark=1)(events.Found(order.run, restored.allocation))
    assert launched(instructions) == []
    assert events.Remove(order.run, MASTER_TASK, measure=True) in instructions


def test_a_slave_task_that_may_have_run_before_the_record_was_lost_is_refused():
    order = dispatch(1, hosts=("here", "there"))
    first, instructions = adopt_with_no_record(order)
    (restored,) = of_kind(events.RestoreRecord, instructions)
    second = Harness(mark=1)
    second(events.Found(order.run, restored.allocation, shepherds={MASTER_TASK}))
    for host in (first, second):
        assert "lost the job's record" in refusal(host.request_slave(order.run, "a", repeated=True))
        assert launched(host.request_slave(order.run, "b")) == ["slave-b"]


def test_a_repeated_request_starts_a_slave_task_that_the_record_does_not_know():
    host, order = Harness(mark=1), dispatch(1, hosts=("here", "there"))
    host(events.Found(order.run, Allocation(dispatch=order), shepherds={MASTER_TASK}))
    assert launched(host.request_slave(order.run, "a", repeated=True)) == ["slave-a"]


def test_a_record_that_was_made_again_brings_its_lease():
    order = dispatch(1, lease_until=130.0)
    host, _ = adopt_with_no_record(order)
    host.now = 130
    assert of_kind(events.KillContainer, host(events.Wake(order.run)))


def test_a_result_that_its_shepherd_could_not_store_is_stored():
    host, order = Harness(), dispatch(1)
    host.admit(order)
    host.state(order.run, "master", result=FAILURE)
    assert events.RecordResult(order.run, MASTER_TASK, FAILURE) in host.finish(
        order.run, "master", None
    )


def test_a_report_names_the_owner_and_the_hosts_of_a_run():
    host, order = Harness(), dispatch(1, hosts=("here", "there"))
    host.admit(order)
    origin = host.status(order.run).origin
    assert (origin.owner, origin.other_hosts) == (order.owner, ["there"])


def test_a_suspension_right_after_a_resumption_is_passed_on():
    host, order = Harness(), dispatch(1)
    host.admit(order)
    host(Want(run=order.run, revision=1, suspended=True))
    host.state(order.run, "master", suspended=True)
    host(Want(run=order.run, revision=2))
    again = Want(run=order.run, revision=3, suspended=True)
    assert told(host(again)) == [("master", Suspend(suspended=True))]


def test_a_users_signal_does_not_reach_the_prolog():
    host, order = Harness(has_prolog=True), dispatch(1)
    host.admit(order)
    kill = Kill(run=order.run, reason=Reason.DELETED, signal=19, grace=600)
    assert told(host(kill)) == [("prolog", Stop(reason=Reason.DELETED))]


def test_a_dead_qrsh_cuts_its_tasks_grace_short_once():
    host, run = slave_host()
    host.request_slave(run, "a")
    host(Kill(run=run, reason=Reason.DELETED, signal=15, grace=600))
    left = events.ClientLeft(run, Name("slave-a"))
    assert [(stop.signal, stop.grace) for _, stop in told(host(left))] == [(9, 0)]
    assert told(host(left)) == []


def test_a_dead_qrsh_leaves_time_for_an_autopsy():
    host, run = slave_host()
    host.request_slave(run, "a")
    host(Kill(run=run, reason=Reason.HUNG))
    assert told(host(events.ClientLeft(run, Name("slave-a")))) == []


def test_a_shepherd_that_dies_unheard_after_its_record_is_not_replaced():
    order = dispatch(1)
    host, _ = adopt_with_no_record(order)
    instructions = host(events.ShepherdClosed(order.run, MASTER_TASK, False, None))
    assert instructions == [events.Remove(order.run, MASTER_TASK, measure=True)]


def test_a_head_host_with_neither_record_nor_master_task_ends_the_run():
    host, order = Harness(mark=1), dispatch(1)
    host(events.Found(order.run, shepherds={Name("epilog")}))
    assert launched(host(order)) == []
    assert host.status(order.run).reason == Reason.SHEPHERD_LOST


def test_a_run_that_lost_its_record_during_its_prolog_goes_on():
    host, order = Harness(mark=1, has_prolog=True), dispatch(1)
    host(events.Found(order.run, shepherds={Name("prolog")}))
    host(order)
    assert launched(host.finish(order.run, "prolog")) == ["master"]
