"""`nostray autopsy`, and the one autopsy of a parallel job."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from nostray.common.jobs.autopsy import likely_cause
from tests.support import COMMANDS, require, wait_until
from tests.system.test_mpi import LAUNCHERS

STUCK = (
    "import threading\ndef stuck(): print('ready', flush=True); threading.Event().wait()\nstuck()"
)
RANKS = """\
#include <mpi.h>
#include <stdio.h>
int main(int count, char **words) {
    int rank, value;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    puts("ready"), fflush(stdout);
    if (rank == 2) MPI_Recv(&value, 1, MPI_INT, 0, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
"""
ODD_RANK = re.compile(
    r"rank 2 on (node.) is in MPI_Recv, called from main \(ranks.c:8\), "
    r"while ranks 0-1 on node., node. are in MPI_Barrier, called from main \(ranks.c:9\)\."
)


def autopsy_with(cluster, phrase, *words, **how):
    """A job prints just before it comes to rest."""

    def taken():
        text = cluster.run("nostray", "autopsy", *words, **how).stdout
        return phrase in text and text

    return wait_until(taken, f"an autopsy with {phrase}")


@pytest.fixture(scope="module")
def mpi_script(cluster):
    require(shutil.which("mpicc.openmpi"), "needs mpicc.openmpi")
    (cluster.work / "ranks.c").write_text(RANKS)
    subprocess.run(["mpicc.openmpi", "-g", "ranks.c", "-o", "ranks"], cwd=cluster.work, check=True)
    return f"{LAUNCHERS['openmpi']} --mca mpi_yield_when_idle 1 {cluster.work}/ranks"


def test_a_job_is_examined_for_its_owner_alone_and_runs_on(cluster, two_users):
    owner, other = two_users
    job = cluster.submit(f'/usr/bin/python3 -c "{STUCK}"', "-l", "h=node1", user=owner)
    cluster.wait_for_output(job, "ready")
    for form in ([], ["--local"]):
        text = autopsy_with(cluster, "Event.wait", job, *form, user=owner)
        assert "called from stuck (<string>:2)" in likely_cause(text)
        assert "  | ready" in text
        refused = cluster.run("nostray", "autopsy", job, *form, user=other, check=False)
        assert (refused.stdout, refused.returncode) == ("", 1)
        assert "is not yours" in refused.stderr
    (task,) = json.loads(cluster.run("nostray", "autopsy", job, "--json").stdout)["tasks"]
    assert (task["host"], task["task"], task["cause"]["deadlock"]) == ("node1", "master", False)
    assert cluster.state(job) == "r"
    cluster.run("nostray", "kill", job)
    assert cluster.result(job).autopsy == ""
    assert "is not running" in cluster.run("nostray", "autopsy", job, check=False).stderr


def test_a_suspended_job_stays_suspended_and_is_given_no_cause(cluster):
    job = cluster.submit("echo ready; sleep 99")
    cluster.wait_for_output(job, "ready")
    cluster.run("qmod", "-sj", job)
    autopsy_with(cluster, "No likely cause: the job is suspended", job)
    assert cluster.state(job) == "s"
    cluster.run("qmod", "-usj", job)
    autopsy_with(cluster, "(sleep 99) is sleeping", job)
    cluster.run("nostray", "kill", job)


def test_one_of_several_array_tasks_must_be_named(cluster):
    job = cluster.submit("sleep 9$SGE_TASK_ID", "-t", "1-2")
    for task in (1, 2):
        wait_until(
            lambda task=task: f"sleep 9{task}" in cluster.run("nostray", "ps").stdout, "both"
        )
    assert f"as in {job}.1" in cluster.run("nostray", "autopsy", job, check=False).stderr
    autopsy_with(cluster, "(sleep 92) is sleeping", f"{job}.2")
    cluster.run("nostray", "kill", job)


def test_the_odd_rank_stands_out_over_all_hosts_on_request(cluster, mpi_script):
    job = cluster.submit(mpi_script, "-pe", "mpi", "3")
    cluster.wait_for_output(job, "ready", 3)
    text = autopsy_with(cluster, "while ranks 0-1 on", job)
    assert text.splitlines()[2] == f"On {ODD_RANK.fullmatch(likely_cause(text))[1]}:"
    assert text.count("Likely cause") == 1
    cluster.run("nostray", "kill", job)


def test_any_process_is_examined_by_its_pid(two_users):
    def autopsy(pid, **how):
        command = [COMMANDS / "nostray", "autopsy", "--pid", str(pid)]
        return subprocess.run(command, capture_output=True, text=True, cwd="/", **how)

    with subprocess.Popen([sys.executable, "-c", STUCK], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            wait_until(lambda: "called from stuck" in autopsy(process.pid).stdout, "the cause")
            assert "another user's" in autopsy(process.pid, user=two_users[0].pw_uid).stderr
            assert process.poll() is None
        finally:
            process.kill()
    gone = autopsy(process.pid)
    assert (gone.returncode, gone.stdout) == (1, "")
    assert f"there is no process {process.pid}" in gone.stderr
    assert autopsy(os.getpid()).returncode == 0


@pytest.mark.parametrize("rule", ["silence=2", "done_when=over,linger=0"])
def test_a_parallel_job_that_is_ended_gets_one_autopsy(cluster, mpi_script, rule):
    """Silence is judged by the master. `done_when`, like a time limit, by the head host alone."""
    gate = cluster.work / rule.partition("=")[0]
    chatter = f"until [ -e {gate} ]; do echo waiting; sleep 0.2; done; echo over"
    job = cluster.submit(f"({chatter}) & {mpi_script}", "-pe", "mpi", "3", "-l", rule)
    cluster.wait_for_output(job, "ready", 3)
    gate.touch()
    result = cluster.result(job, 60)
    assert result.reason == "hung"
    assert ODD_RANK.fullmatch(likely_cause(result.autopsy)), result.autopsy
