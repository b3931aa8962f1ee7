"""However a task ends, nothing of it is left, and nothing else is touched."""

import os
import signal
import subprocess
import time

import pytest

from nostray.common.linux import procfs
from nostray.common.protocol.execd_shepherd import RenewLease, ResultTaken, Stop, Suspend
from nostray.common.protocol.tasks import Watch
from tests.escapes import ESCAPES, Witness
from tests.shepherd.host import OWNER, ShepherdHost, root_of, shell
from tests.support import wait_until

DELETE = Stop(reason="deleted", detail="by a test")
PATIENT = "while :; do sleep 0.05; [ $SECONDS -lt 100 ] || exit; done"


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "100"], user=OWNER.uid) as process:
        yield process
        survived = process.poll() is None
        process.kill()
    assert survived


def start_escape(host, escape, **fields):
    witness = Witness(host.folder)
    task = host.start(witness.command(escape), **fields)
    witness.wait_until_escaped()
    task.wait_until_started()
    assert witness.has_survivors()
    return task, witness


@pytest.mark.usefixtures("bystander")
@pytest.mark.parametrize("escape", ESCAPES)
def test_nothing_survives_a_stop(host, escape):
    task, witness = start_escape(host, escape)
    task.send(DELETE)
    result = task.wait_for_result()
    assert not witness.has_survivors()
    assert (result.reason, result.detail, result.signal) == ("deleted", "by a test", 9)
    assert task.stored_result == result


@pytest.mark.usefixtures("bystander")
@pytest.mark.parametrize("escape", ESCAPES)
def test_nothing_survives_a_normal_exit(host, escape):
    witness = Witness(host.folder)
    task = host.run(witness.command(escape, stay=False), leftover_grace=0.2)
    assert witness.escaped_pids()
    assert not witness.has_survivors()
    assert (task.result.reason, task.result.exit_code) == ("exit", 0)
    assert task.result.leftovers or escape == "fork-chain"  # which is never there when looked for


@pytest.mark.parametrize("escape", ESCAPES)
def test_the_witness_sees_each_escape_when_nothing_kills_it(public_tmp, escape):
    witness = Witness(public_tmp)
    subprocess.run(witness.command(escape, stay=False), check=True, start_new_session=True)
    assert witness.has_survivors()
    witness.release()


def test_a_fork_chain_is_caught_every_time(host):
    for _ in range(10):
        task, witness = start_escape(host, "fork-chain")
        task.send(DELETE)
        task.wait_for_result()
        assert not witness.has_survivors()


def test_leftovers_get_sigterm_first_and_are_named(host):
    cleaner = f"trap 'echo cleaned; exit' TERM; touch ready; {PATIENT}"
    line = f"({cleaner}) & sleep 99 & until [ -e ready ]; do sleep 0.01; done"
    task = host.run(shell(line), leftover_grace=60)
    assert "cleaned" in task.output
    assert "sleep 99" in [note.command for note in task.result.leftovers]


def test_a_process_substitution_finishes_its_output(host):
    task = host.run(shell("seq 1000 > >(sleep 0.3; tee log >/dev/null)"), leftover_grace=20)
    assert len((host.work / "log").read_text().split()) == 1000
    assert task.result.leftovers == []


def test_death_by_signal_gives_leftovers_no_grace(host):
    task = host.run(shell("trap '' TERM; sleep 99 & kill -9 $$"), leftover_grace=90)
    assert (task.result.reason, task.result.signal, task.result.exit_code) == ("signal", 9, None)
    assert len(task.result.leftovers) == 1


def test_a_stop_with_a_signal_lets_the_job_clean_up(host):
    task = host.start(shell(f"trap 'exit 3' TERM; echo ready; {PATIENT}"))
    task.wait_for_output("ready")
    task.send(DELETE.replace(signal=15, grace=90.0))
    assert (task.wait_for_result().reason, task.result.exit_code) == ("deleted", 3)


def test_a_later_kill_cuts_the_grace_short_and_keeps_the_reason(any_host):
    task = any_host.start(shell(f"trap 'echo asked' TERM; echo ready; {PATIENT}"))
    task.wait_for_output("ready")
    task.send(DELETE.replace(signal=15, grace=90.0))
    task.wait_for_output("asked")
    task.send(Stop(reason="job-gone"))
    assert (task.wait_for_result().reason, task.result.signal) == ("deleted", 9)


def test_notify_warns_before_a_deletion(any_host):
    line = f"trap 'echo warned' USR2; echo ready; {PATIENT}"
    task = any_host.start(shell(line), watch=Watch(notify=True, notify_delay=1.0))
    task.wait_for_output("ready")
    task.send(DELETE)
    assert task.wait_for_result().signal == 9
    assert "warned" in task.output


def test_a_kill_by_execd_is_not_blamed_on_the_job(any_host):
    task, _ = start_escape(any_host, "background")
    shepherd = task.state.shepherd_pid
    os.kill(shepherd, signal.SIGSTOP)  # so that it finds the death and the order together
    task.send(DELETE)
    os.kill(task.state.pid, signal.SIGKILL)
    wait_until(lambda: procfs.start_time(task.state.pid) is None, "the job to die")
    os.kill(shepherd, signal.SIGCONT)
    assert task.wait_for_result().reason == "deleted"


def test_a_stop_that_is_already_waiting_starts_nothing(host):
    task = host.prepare(shell("touch started"))
    task.send(DELETE)
    result = task.launch().wait_for_result()
    assert (result.reason, result.started_at) == ("deleted", 0)
    assert not (host.work / "started").exists()


def test_the_tree_ends_when_its_shepherd_is_killed(host):
    task, witness = start_escape(host, "double-fork")
    os.kill(task.state.shepherd_pid, signal.SIGKILL)
    task.wait_until_closed()
    if host.backend == "subreaper":
        assert task.stored_result.reason == "shepherd-lost"
    else:
        assert task.result_path.read_bytes() == b"\0"
        container = host.container.child(task.record.run)  # by name alone, as after a restart
        wait_until(lambda: container.kill() or container.remove(), "the run's cgroup to go")
    assert not witness.has_survivors()


def test_the_tree_ends_when_its_guard_is_killed(public_tmp):
    with ShepherdHost(root_of("subreaper"), public_tmp) as host:
        task, witness = start_escape(host, "setsid")
        os.kill(procfs.parent_of(task.state.shepherd_pid), signal.SIGKILL)
        assert task.wait_for_result().reason == "shepherd-lost"
        assert not witness.has_survivors()


def test_sigterm_to_a_shepherd_ends_its_tree_with_a_result(any_host):
    task, witness = start_escape(any_host, "setsid")
    os.kill(task.state.shepherd_pid, signal.SIGTERM)
    assert "SIGTERM" in task.wait_for_result().detail
    assert not witness.has_survivors()


def test_a_task_outlives_the_launcher_and_execd(host):
    task = host.start(shell("until [ -e go ]; do sleep 0.02; done; exit 5"), memo=b"gpu 3")
    first_state = task.wait_until_started()
    host.launcher.close()
    task.state = task.state.replace(pid=0)
    assert task.connect()
    assert task.wait_until_started() == first_state
    assert first_state.memo == b"gpu 3"
    task.disconnect()
    (host.work / "go").touch()
    wait_until(lambda: task.result_path.read_bytes()[1:], "the result file")
    assert task.stored_result.exit_code == 5


def test_a_result_that_was_unlinked_is_kept_until_taken(any_host):
    task, _ = start_escape(any_host, "background")
    task.result_path.unlink()
    task.send(DELETE)
    task.wait_for_result()
    task.state = task.state.replace(result=None)
    assert task.connect()
    assert task.wait_for_result().reason == "deleted"
    task.send(ResultTaken())
    task.wait_until_closed()


def test_a_lease_ends_the_task_unless_it_is_renewed(any_host):
    soon = time.clock_gettime(time.CLOCK_BOOTTIME) + 1
    expiring = any_host.start(["sleep", "99"], lease_until=soon + 0.3)
    expiring.disconnect()
    renewed = any_host.prepare(["sleep", "99"], lease_until=soon)
    renewed.send(RenewLease(until=soon + 99))
    renewed.launch()
    wait_until(
        lambda: expiring.result_path.exists() and expiring.result_path.read_bytes()[1:], "expiry"
    )
    assert expiring.stored_result.reason == "lease-expired"
    renewed.send(DELETE)
    assert renewed.wait_for_result().reason == "deleted"


@pytest.mark.parametrize("limit", ["timeout", "soft_timeout"])
def test_a_suspended_task_whose_clock_runs_is_killed_at_its_limit(host, limit):
    watch = Watch(silence=1.0, notify_delay=0.1, **{limit: 1.5})
    # Under v2 the soft limit's warning would itself end a frozen task that did not ignore it.
    task = host.start(shell("trap '' USR1; echo up; exec sleep 99"), watch=watch)
    task.wait_for_output("up")
    task.send(Suspend(suspended=True, clock_runs=True))
    task.wait_for(lambda state: state.suspended, "the suspension")
    result = task.wait_for_result()
    assert (result.reason, result.signal) == ("time-limit", 9)
    assert result.wall_time >= 1.5


def test_a_suspended_task_stands_still_and_can_be_killed(host):
    task = host.start(
        shell("setsid bash -c 'while [ $SECONDS -lt 99 ]; do /bin/echo x; done' & wait")
    )
    task.wait_for_output("x")
    for _ in range(30):
        task.send(Suspend(suspended=True))
        task.wait_for(lambda state: state.suspended, "the suspension")
        task.send(Suspend(suspended=False))
        task.wait_for(lambda state: not state.suspended, "the resumption")
    task.send(Suspend(suspended=True))
    task.wait_for(lambda state: state.suspended, "the suspension")

    def stands_still():
        before = task.output
        time.sleep(0.2)
        return task.output == before

    wait_until(stands_still, "the output to stop")
    size = len(task.output)
    task.send(Suspend(suspended=False))
    wait_until(lambda: len(task.output) > size, "the output to go on")
    task.send(Suspend(suspended=True))
    task.wait_for(lambda state: state.suspended, "the suspension")
    task.send(DELETE)
    assert task.wait_for_result().signal == 9
