"""However a job's processes hide, they end with it, and nobody else's do."""

import os
import signal
import subprocess

import pytest

from nostray.common.errors import UserError
from tests.cluster import Cluster
from tests.escapes import ESCAPES, Witness
from tests.sshd import ROOT, Sshd
from tests.support import IS_ROOT, require, wait_until
from tests.system.jobs import kill_by_pidfd, line, on_every_host, parent_of, title_of


@pytest.fixture(scope="module")
def roomy_cluster(backend):
    with Cluster(hosts=2, slots=8, backend=backend, settings=["execd.leftover_grace=0.3"]) as up:
        yield up


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "170"]) as sleeper:
        yield
        assert sleeper.poll() is None
        sleeper.kill()


@pytest.mark.usefixtures("bystander")
@pytest.mark.parametrize("escape", ESCAPES)
class TestNothingSurvives:
    def test_qdel_in_every_kind_of_task(self, roomy_cluster, escape):
        witness = Witness(roomy_cluster.work)
        command = line(witness.command(escape))
        left_behind = f"ssh node2 '{line(witness.command(escape, stay=False))} &>/dev/null'\n"
        script = on_every_host(command) + left_behind + command
        job = roomy_cluster.submit(script, "-pe", "mpi", "2")
        witness.wait_until_escaped(4)
        roomy_cluster.start("nostray", "exec", job, "--", *witness.command(escape))
        witness.wait_until_escaped(5)
        assert witness.has_survivors()
        roomy_cluster.run("qdel", job)
        assert roomy_cluster.result(job).reason == "deleted"
        assert not witness.has_survivors()
        assert roomy_cluster.leftovers(job) == []

    def test_a_normal_exit(self, roomy_cluster, escape):
        witness = Witness(roomy_cluster.work)
        job = roomy_cluster.submit(line(witness.command(escape, stay=False)))
        result = roomy_cluster.result(job)
        assert (result.reason, result.exit_code) == ("exit", 0)
        assert witness.escaped_pids()
        assert not witness.has_survivors()
        assert roomy_cluster.leftovers(job) == []


@pytest.mark.usefixtures("bystander")
def test_nothing_survives_in_a_login(roomy_cluster, backend, two_users):
    if backend == "subreaper":
        with pytest.raises(UserError, match="only a cgroup can hold a login"):
            Sshd(roomy_cluster, "node2", [ROOT])
        return
    user, witness = two_users[0], Witness(roomy_cluster.work)
    job = roomy_cluster.submit("echo up; sleep 200", "-l", "h=node2", user=user)
    roomy_cluster.wait_for_output(job, "up")
    escapes = "".join(f"{line(witness.command(each))} &>/dev/null & " for each in ESCAPES)
    with Sshd(roomy_cluster, "node2", [ROOT, user]) as sshd:
        sshd.run(user, escapes)
    witness.wait_until_escaped(len(ESCAPES))
    assert witness.has_survivors()
    roomy_cluster.run("qdel", job)
    assert roomy_cluster.result(job).reason == "deleted"
    assert not witness.has_survivors()
    assert roomy_cluster.leftovers(job) == []


@pytest.mark.parametrize("escape", ESCAPES)
def test_with_only_a_process_group_kill_the_witness_sees_survivors(public_tmp, escape):
    """The same check must fail where nostray's kill is absent, or it shows nothing."""
    witness = Witness(public_tmp)
    with subprocess.Popen(witness.command(escape), start_new_session=True) as job:
        witness.wait_until_escaped()
        if escape == "background":
            job.kill()
        else:
            os.killpg(job.pid, signal.SIGKILL)
    assert witness.has_survivors()
    witness.release()


def test_a_job_that_stops_its_shepherd_is_still_deleted(roomy_cluster):
    job = roomy_cluster.submit("kill -STOP $PPID; echo stopped; sleep 100")
    roomy_cluster.wait_for_output(job, "stopped")
    roomy_cluster.run("qdel", job)
    assert roomy_cluster.result(job).reason == "deleted"
    assert roomy_cluster.leftovers(job) == []


def test_a_tree_whose_shepherd_is_killed_is_killed_and_reported(roomy_cluster):
    witness = Witness(roomy_cluster.work)
    job = roomy_cluster.submit(f"exec {line(witness.command('double-fork'))}")
    witness.wait_until_escaped()
    shepherd = parent_of(witness.escaped_pids()[0])
    assert title_of(shepherd) == f"nostray-shepherd {job}.1"
    kill_by_pidfd(shepherd)
    assert roomy_cluster.result(job).reason == "shepherd-lost"
    assert not witness.has_survivors()


def test_a_cgroup_that_nobody_owns_is_emptied_and_removed():
    require(IS_ROOT, "needs root, for cgroups")
    with Cluster(hosts=1, settings=["execd.report_interval=0.2"]) as cluster:
        cluster.signal("node1", signal.SIGSTOP)  # or it may remove the cgroup before it is filled
        stray = cluster.paths_by_host["node1"].container.child("77.0.12345")
        stray.create()
        process = cluster.start("sleep", "100", preexec_fn=stray.join)
        cluster.signal("node1", signal.SIGCONT)
        assert process.wait(30) == -signal.SIGKILL
        wait_until(lambda: not stray.exists(), "the cgroup to be removed")
        assert cluster.result(cluster.submit("true")).exit_code == 0


def test_many_short_jobs_and_a_large_nested_one_leave_no_cgroup():
    require(IS_ROOT, "needs root, for cgroups")
    with Cluster(hosts=1, slots=16, settings=["execd.report_interval=0.01"]) as cluster:
        host = cluster.paths_by_host["node1"].container
        large = cluster.submit(
            f"""mkdir -p {host.folder}/$(basename "$TMPDIR")/master/a/b
            python -c 'import time; held = b"x" * (1 << 30); print("full"); time.sleep(100)'""",
            *("-v", "PYTHONUNBUFFERED=1,PATH"),
        )
        cluster.wait_for_output(large, "full")
        cluster.run("qdel", large)
        short = cluster.submit("true", "-t", "1-500")
        assert [each.result.exit_code for each in cluster.wait_until_gone(short, 120)] == [0] * 500
        assert cluster.result(large).reason == "deleted"
        assert host.children() == []
