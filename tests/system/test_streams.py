"""qrsh: whole streams, back-pressure, and who may add a task to a job."""

import hashlib
import os
import subprocess

import psutil
import pytest

from tests.cluster import Cluster
from tests.escapes import Witness
from tests.support import wait_until
from tests.system.jobs import kill_by_pidfd, line, until_exists


def parallel(cluster, script, slots=3, **options):
    return cluster.run("qrsh", "-cwd", "-pe", "mpi", slots, script, **options)


def test_every_host_reaches_every_other(any_cluster):
    done = parallel(
        any_cluster,
        """for a in node1 node2 node3; do for b in node1 node2 node3; do
            qrsh -inherit $a "echo -n \\$HOSTNAME-; qrsh -inherit $b 'echo \\$HOSTNAME'"
        done; done""",
        slots=6,
    )
    assert done.stdout.split() == [f"node{a}-node{b}" for a in "123" for b in "123"]


def test_streams_and_status_arrive_whole_and_apart(cluster):
    data = os.urandom(20 << 20)
    script = "qrsh -inherit node2 'qrsh -inherit node3 \"cat; echo aside >&2; exit 7\"'"
    done = parallel(cluster, script, input=data, text=False, check=False)
    assert (done.returncode, done.stderr) == (7, b"aside\n")
    assert hashlib.sha256(done.stdout).digest() == hashlib.sha256(data).digest()


@pytest.mark.parametrize(("command", "status"), [("kill -TERM \\$\\$", 143), ("no-such", 127)])
def test_a_slave_tasks_status_is_qrshs(cluster, command, status):
    assert parallel(cluster, f'qrsh -inherit node2 "{command}"; echo $?').stdout == f"{status}\n"


def test_a_reader_that_stops_holds_the_writer_and_costs_no_memory(cluster):
    script = "echo $$ >writer; exec head -c 200M /dev/zero"
    client = cluster.start("qrsh", "-cwd", script, stdout=subprocess.PIPE)
    client.stdout.read(1)
    writer = int((cluster.work / "writer").read_text())
    seen = []

    def writer_is_held():
        seen.append(psutil.Process(writer).io_counters().write_chars)
        return seen[-20:] == [seen[-1]] * 20

    wait_until(writer_is_held, "the writer to block")
    assert seen[-1] < 8 << 20
    assert 1 + sum(map(len, iter(lambda: client.stdout.read(1 << 20), b""))) == 200 << 20
    assert client.wait(30) == 0


def test_a_slot_is_free_when_qrsh_returns(cluster):
    done = parallel(cluster, "for n in $(seq 20); do qrsh -inherit node2 echo $n || exit; done")
    assert done.stdout.split() == [str(n) for n in range(1, 21)]


def test_a_task_beyond_the_slots_is_refused_at_once(cluster):
    done = parallel(
        cluster,
        "qrsh -inherit -nostdin node2 'touch taken; sleep 100' &\n"
        + until_exists("taken")
        + "qrsh -inherit node2 true; echo $?",
    )
    assert done.stdout == "1\n"
    assert 'execution daemon on host "node2" didn\'t accept task' in done.stderr


def test_a_host_outside_the_job_is_refused_with_the_jobs_hosts(cluster):
    done = parallel(cluster, "qrsh -inherit node9 true", check=False)
    assert done.returncode == 1
    assert "PE_HOSTFILE" in done.stderr
    assert "node2" in done.stderr


def test_only_a_process_of_the_job_may_add_a_task(any_cluster):
    job = any_cluster.submit("echo up; sleep 100", "-pe", "mpi", "3")
    any_cluster.wait_for_output(job, "up")
    words = ("qrsh", "-inherit", "node2", "touch", "intruded")
    outside = any_cluster.run(
        *words, env={"JOB_ID": str(job), "SGE_TASK_ID": "undefined"}, check=False
    )
    other_job = parallel(any_cluster, f"JOB_ID={job} {line(words)}", check=False)
    for done in (outside, other_job):
        assert done.returncode == 1
        assert f"not a process of job {job}" in done.stderr
    assert not (any_cluster.work / "intruded").exists()
    any_cluster.run("nostray", "kill", job)


def test_a_task_dies_with_its_client_and_the_job_runs_on(any_cluster):
    witness = Witness(any_cluster.work)
    job = any_cluster.submit(
        f"qrsh -inherit node2 {line(witness.command('setsid'))} & echo $!; wait; sleep 100",
        *("-pe", "mpi", "3"),
    )
    witness.wait_until_escaped()
    kill_by_pidfd(int(any_cluster.output(job)))
    wait_until(lambda: not witness.has_survivors(), "the slave task to die")
    assert any_cluster.state(job) == "r"
    any_cluster.run("nostray", "kill", job)


def test_an_interactive_job_dies_with_its_client(cluster):
    witness = Witness(cluster.work)
    client = cluster.start("qrsh", line(witness.command("setsid")))
    witness.wait_until_escaped()
    waiting = cluster.start("qrsh", "-now", "n", "-pe", "mpi", "12", "true")
    wait_until(lambda: len(cluster.rows()) == 2, "the second job to be queued")
    waiting.kill()
    wait_until(lambda: len(cluster.rows()) == 1, "the waiting job to be deleted")
    client.kill()
    wait_until(lambda: not cluster.rows(), "the running job to be deleted")
    assert not witness.has_survivors()


def test_a_burst_of_tasks_is_all_accepted():
    with Cluster(hosts=2, slots=40) as cluster:
        script = "for n in $(seq 40); do qrsh -inherit -nostdin node2 echo $n & done; wait"
        done = parallel(cluster, script, slots=80)
        assert sorted(map(int, done.stdout.split())) == list(range(1, 41))
        wait_until(
            lambda: not list(cluster.dir.glob("*/wills/*")),
            "every disconnect action to be discharged",
        )
