"""Nothing outlives `nostray run`, whatever happens to it."""

import os
import resource
import shlex
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from nostray.common.containment.discovery import own_cgroups
from nostray.common.ids import random_name
from nostray.common.linux import procfs
from tests.cli.run.runner import NOSTRAY_RUN, PATIENT, Runner, supervisors_of
from tests.escapes import ESCAPES, Witness
from tests.shepherd.host import OWNER
from tests.shepherd.test_containment import unkillable
from tests.support import IS_ROOT, require, wait_until


def folders_of(pid):
    """The cgroups that `nostray run` made for a process."""
    with open(f"/proc/{pid}/cgroup") as file:
        names = {
            part for part in file.read().replace("\n", "/").split("/") if "nostray-run-" in part
        }
    ours = own_cgroups().values()
    names -= {part for folder in ours for part in folder.split("/")}
    parents = [*ours, os.environ.get("NOSTRAY_TEST_CGROUP", "/")]
    return [f"{at}/{name}" for at in parents for name in names if os.path.exists(f"{at}/{name}")]


@pytest.mark.parametrize("escape", ESCAPES)
def test_nothing_survives_an_exit(runner, escape):
    witness = Witness(runner.folder)
    done = runner.run("--grace=0.2", *witness.command(escape, stay=False))
    assert (done.returncode, len(witness.escaped_pids())) == (0, 1)
    assert not witness.has_survivors()


@pytest.mark.parametrize("escape", ESCAPES)
def test_nothing_survives_for_an_ordinary_user(public_tmp, escape):
    require(IS_ROOT, "needs root")
    witness = Witness(public_tmp)
    command = [*NOSTRAY_RUN, "--verbose", "--grace=0.2", *witness.command(escape, stay=False)]
    done = subprocess.run(command, user=OWNER.uid, cwd="/", capture_output=True, text=True)
    assert "back end subreaper\n  A tree escapes if" in done.stderr
    assert (done.returncode, len(witness.escaped_pids())) == (0, 1)
    assert not witness.has_survivors()


@pytest.mark.parametrize("victim", ["caller", "group", "keeper", "shepherd"])
def test_the_tree_dies_with_any_one_supervisor(runner, victim):
    witness = Witness(runner.folder)
    process = runner.start("--silence=99", *witness.command("ignore-term"))
    witness.wait_until_escaped()
    guard, shepherd = supervisors_of(process)
    folders = folders_of(witness.escaped_pids()[0])
    assert bool(folders) == (runner.root.folder is not None)
    pids = {"caller": process.pid, "group": -process.pid, "keeper": guard, "shepherd": shepherd}
    os.kill(pids[victim], signal.SIGKILL)
    _, errors = process.communicate(timeout=30)
    wait_until(lambda: not any(map(procfs.start_time, (guard, shepherd))), "the supervisors")
    assert not witness.has_survivors()
    assert not any(map(os.path.exists, folders))
    if victim in ("keeper", "shepherd"):
        assert (process.returncode, runner.report["reason"]) == (125, "shepherd-lost")
        assert f"its {victim} was killed" in errors


@pytest.mark.parametrize("backend", ["cgroup2", "cgroup1"])
def test_a_cgroup_outlasts_the_death_of_both_supervisors(backend, public_tmp):
    with Runner(backend, public_tmp) as runner:
        witness = Witness(public_tmp)
        process = runner.start(*witness.command("setsid"))
        witness.wait_until_escaped()
        both = supervisors_of(process)
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in both:
                os.kill(pid, number)
        assert process.wait(30) == 125
        assert not witness.has_survivors()


def test_leftovers_are_named_and_the_grace_is_not_waited_out(runner):
    done = runner.run("--grace=1h", "sh", "-c", "sleep 99 & echo $!")
    assert (
        done.stderr == f"nostray run: ended 1 leftover process:\n  {done.stdout.strip()} sleep 99\n"
    )
    assert [note["command"] for note in runner.report["leftovers"]] == ["sleep 99"]


def test_every_leftover_is_asked_to_end_under_a_low_limit_on_open_files(runner):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))

    line = "for i in $(seq 60); do sleep 99 & done"
    assert runner.run("--grace=20", "sh", "-c", line, preexec_fn=limit).returncode == 0
    assert runner.report["wall_time"] < 20


def test_children_from_before_the_exec_are_not_ours(runner):
    line = (
        f"sleep 99 >/dev/null 2>&1 & echo $!; exec {shlex.join([*NOSTRAY_RUN, *runner.options])} "
    )
    done = subprocess.run(["bash", "-c", line + "sh -c 'kill -9 $PPID; sleep 99'"], stdout=-1)
    sleeper = int(done.stdout)
    assert done.returncode == 125
    assert procfs.start_time(sleeper)
    os.kill(sleeper, signal.SIGKILL)


def test_a_fork_storm_under_a_limit_dies_whole(runner):
    runner.require_limit("processes")
    witness = Witness(runner.folder)
    storm = f"""
import fcntl, os, signal, time
lock = open({str(witness.lock)!r})
fcntl.flock(lock, fcntl.LOCK_SH)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
first, end = os.getpid(), time.monotonic() + 60
for attempt in range(2000):
    try:
        if os.fork() == 0:
            os.setsid()
    except BlockingIOError:
        if os.getpid() == first:
            break
        time.sleep(0.02)
    if time.monotonic() > end or attempt > 7 and len(os.listdir("/proc")) > 5000:
        break
"""
    done = runner.run("--max-procs=60", "--grace=0.3", sys.executable, "-ISc", storm)
    assert done.returncode == 0
    assert not witness.has_survivors()
    assert len(runner.report["leftovers"]) + runner.report["more_leftovers"] >= 59


def test_it_nests_and_the_outer_run_clears_up_after_the_inner(runner):
    witness = Witness(runner.folder)
    inner = [*NOSTRAY_RUN, "--report=inner.json", *witness.command("double-fork")]
    process = runner.start(*inner)
    witness.wait_until_escaped()
    folders = folders_of(witness.escaped_pids()[0])
    process.kill()
    process.communicate(timeout=30)
    assert not witness.has_survivors()
    if runner.root.ref.backend == "cgroup2":
        assert not any(map(os.path.exists, folders))
    for folder in filter(os.path.exists, folders):  # v2 cgroups, which the others know nothing of
        assert not os.path.exists(f"{folder}/freezer.state")
        os.rmdir(folder)


def test_a_nested_run_may_not_leave_its_job(public_tmp):
    with Runner("cgroup2", public_tmp) as runner:
        outside = runner.run(*NOSTRAY_RUN, f"--cgroup={runner.root.folder}", "true")
        scope = runner.run(*NOSTRAY_RUN, "--scope", "true")
    assert (outside.returncode, scope.returncode) == (125, 125)
    assert "outside the job" in outside.stderr
    assert "would leave the job" in scope.stderr


def test_an_abandoned_empty_cgroup_is_removed_by_a_later_run(public_tmp):
    with Runner("cgroup2", public_tmp) as runner:
        old, young = (
            runner.root.child(f"nostray-run-{int(time.time()) - age}-{random_name()}")
            for age in (3600, -3600)
        )
        old.create()
        young.create()
        runner.run("true")
        assert (old.exists(), young.exists(), young.remove()) == (False, True, True)


def test_a_living_run_is_not_abandoned_in_any_hierarchy(public_tmp):
    """Runs that differ in their back end, or in their v2 parent, still share the v1 controllers."""
    if "memory" not in own_cgroups():
        pytest.skip("needs the v1 memory controller")
    an_hour_ago = """
import sys, time
from nostray.cli.run.command import main
time.time = lambda now=time.time: now() - 3600
main(["--backend=cgroup1", "--memory=1G", "sh", "-c", "echo $$; read line"])
"""
    with (
        Runner("cgroup1", public_tmp),
        Runner("cgroup2", public_tmp) as later,
        subprocess.Popen([sys.executable, "-Ic", an_hour_ago], stdin=-1, stdout=-1) as living,
    ):
        folders = folders_of(int(living.stdout.readline()))
        (memory,) = [each for each in folders if os.path.exists(f"{each}/memory.stat")]
        os.mkdir(f"{memory}/made-by-the-command")
        later.run("true")
        assert os.path.exists(f"{memory}/made-by-the-command")


@pytest.mark.parametrize(
    ("watch", "redirection"), [([], ">&- 2>&-"), (["--silence=99"], "")], ids=["plain", "watched"]
)
def test_an_unkillable_process_is_reported_and_does_not_hold_the_caller(
    any_runner, watch, redirection
):
    line = f"sleep 99 {redirection} & echo $!; read"
    process = any_runner.start("--grace=0", *watch, "bash", "-c", line, stdin=-1)
    pid = int(process.stdout.readline())
    wait_until(lambda: procfs.note(pid).command == "sleep 99", "the exec")
    guard, _ = supervisors_of(process)
    folders = folders_of(pid)
    with unkillable() as hold:
        hold(pid)
        _, errors = process.communicate("\n", timeout=30)
        assert process.returncode == 125
        assert f"{pid} sleep (state D, waiting in" in errors
        assert [note["pid"] for note in any_runner.report["stuck"]] == [pid]
    wait_until(lambda: not procfs.start_time(guard), "the supervisors to finish")
    assert not any(map(os.path.exists, folders))


def test_a_time_limit_asks_before_it_kills(runner):
    line = f"trap 'echo asked' TERM; {PATIENT}"
    done = runner.run("--timeout=0.5", "--grace=0.5", "bash", "-c", line)
    assert (done.returncode, done.stdout) == (124, "asked\n")
    assert (runner.report["reason"], runner.report["signal"]) == ("time-limit", 9)


def test_it_can_die_with_its_parent(any_runner):
    witness = Witness(any_runner.folder)
    command = [*NOSTRAY_RUN, "--die-with-parent", *witness.command("ignore-term")]
    with subprocess.Popen(["sh", "-c", '"$@"; exit', "sh", *command]) as parent:
        witness.wait_until_escaped()
        parent.kill()
    wait_until(lambda: not witness.has_survivors(), "the tree to die")


def test_it_outlives_the_thread_that_started_it(any_runner):
    def start():
        process = any_runner.start("--die-with-parent", "sh", "-c", "echo; read line", stdin=-1)
        process.stdout.readline()
        return process, threading.get_native_id()

    with ThreadPoolExecutor() as pool:
        process, thread = pool.submit(start).result()
    wait_until(lambda: not os.path.exists(f"/proc/self/task/{thread}"), "the thread to end")
    process.communicate("\n", timeout=30)
    assert process.returncode == 0


def test_an_outer_run_removes_the_limits_of_an_inner_one(public_tmp):
    with Runner("cgroup2", public_tmp) as runner:
        runner.options = []  # with a report, the outer run would have a memory cgroup of its own
        if "memory" not in own_cgroups():
            pytest.skip("needs the v1 memory controller")
        witness = Witness(public_tmp)
        process = runner.start(*NOSTRAY_RUN, "--memory=1G", *witness.command("setsid"))
        witness.wait_until_escaped()
        folders = folders_of(witness.escaped_pids()[0])
        process.kill()
        process.communicate(timeout=30)
    assert len(folders) == 2
    assert not any(map(os.path.exists, folders))
