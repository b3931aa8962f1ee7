"""Debian's Open MPI and MPICH, unmodified, across three hosts through `qrsh -inherit`."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.cluster import Cluster
from tests.support import require

# The three hosts share one kernel. These keep each library on loopback, and off name servers.
LAUNCHERS = {
    "openmpi": "mpirun.openmpi --allow-run-as-root --bind-to none --mca btl self,tcp --mca pml ob1 "
    "--mca btl_tcp_if_include lo --mca oob_tcp_if_include lo --mca if_base_do_not_resolve 1",
    "mpich": "UCX_TLS=self,sm mpirun.mpich -localhost 127.0.0.1",
}
ONLY_SHARED_MEMORY = {
    "openmpi": LAUNCHERS["openmpi"].replace("self,tcp", "self,vader"),
    "mpich": LAUNCHERS["mpich"],
}
TOLD_TO_USE_SSH = {
    "openmpi": "--mca plm_rsh_agent ssh --mca plm_rsh_disable_qrsh 1",
    "mpich": "-launcher ssh",
}
CPU_SECONDS = 0.5


@pytest.fixture(scope="module", params=LAUNCHERS)
def mpi(request):
    return request.param


@pytest.fixture(scope="module")
def cluster(mpi):
    """Over TCP, MPICH 4.0 often hangs in MPI_Finalize, so its three hosts share their memory."""
    with Cluster(settings=["execd.private_shm=false"] if mpi == "mpich" else []) as running:
        yield running


@pytest.fixture(scope="module")
def start_ranks(mpi, cluster):
    return starter_of_ranks(mpi, cluster)


def starter_of_ranks(mpi, cluster):
    compiler = shutil.which(f"mpicc.{mpi}")
    require(compiler, f"needs mpicc.{mpi}")
    program = cluster.work / f"ranks-{mpi}"
    subprocess.run([compiler, Path(__file__).with_name("ranks.c"), "-o", program], check=True)

    def start(ssh=False, launchers=LAUNCHERS, environment="mpi"):
        gate = cluster.work / f"gate-{os.urandom(4).hex()}"
        options = TOLD_TO_USE_SSH[mpi] if ssh else ""
        script = f"{launchers[mpi]} {options} {program} {CPU_SECONDS} {gate}"
        job = cluster.submit(script, "-pe", environment, "3")
        cluster.wait_for_output(job, "rank ", 3)
        return job, gate, [int(pid) for pid in re.findall(r"rank .* (\d+)", cluster.output(job))]

    return start


def host_of(cluster, pid):
    """The host whose slave task holds the process, from its parents' titles and sockets."""
    shepherd = next(
        each for each in psutil.Process(pid).parents() if "shepherd" in each.cmdline()[0]
    )
    held = {os.readlink(fd) for fd in Path(f"/proc/{shepherd.pid}/fd").iterdir()}
    for host, host_paths in cluster.paths_by_host.items():
        for control in host_paths.sockets.find():
            if f"socket:[{control.inode}]" in held and control.task.startswith("slave-"):
                return host
    return None


def test_ranks_run_as_slave_tasks_and_their_cpu_time_is_counted(cluster, start_ranks):
    job, gate, pids = start_ranks()
    assert sorted(host_of(cluster, pid) for pid in pids) == cluster.hosts
    gate.touch()
    assert cluster.result(job).exit_code == 0
    assert cluster.output(job).count("sum 3") == 3
    accounted = re.search(r"^cpu +([\d.]+)s", cluster.run("qacct", "-j", job).stdout, re.M)
    assert float(accounted[1]) >= 3 * CPU_SECONDS


def test_told_to_use_ssh_they_stay_in_the_job(cluster, start_ranks):
    job, gate, pids = start_ranks(ssh=True)
    assert cluster.run("nostray", "ps", "--json", job).stdout.count("slave-ssh-") >= 2
    assert len({host_of(cluster, pid) for pid in pids}) == 3
    gate.touch()
    result = cluster.result(job)
    assert (result.exit_code, cluster.output(job).count("sum 3")) == (0, 3)
    assert result.usage.user_time + result.usage.system_time >= 3 * CPU_SECONDS


def test_ranks_on_one_host_talk_through_the_jobs_own_shared_memory(mpi):
    with Cluster(hosts=1) as cluster:
        job, gate, pids = starter_of_ranks(mpi, cluster)(
            launchers=ONLY_SHARED_MEMORY, environment="smp"
        )
        maps = [psutil.Process(pid).memory_maps() for pid in pids]
        shared = [
            {it.path for it in each if it.path.startswith(("/dev/shm", "/SYSV"))} for each in maps
        ]
        gate.touch()
        assert cluster.result(job).exit_code == 0
        assert cluster.output(job).count("sum 3") == 3
        assert set.intersection(*shared)


def test_qdel_removes_every_rank(cluster, start_ranks):
    job, _, pids = start_ranks()
    ranks = [psutil.Process(pid) for pid in pids]
    cluster.run("qdel", job)
    result = cluster.result(job)
    assert not any(rank.is_running() for rank in ranks)
    assert cluster.leftovers(job) == []
    assert result.reason == "deleted"
    assert result.usage.user_time + result.usage.system_time >= 3 * CPU_SECONDS


def test_the_job_finishes_with_its_whole_output_after_every_daemon_was_killed(cluster, start_ranks):
    job, gate, _ = start_ranks()
    for daemon in ("master", *cluster.hosts):
        cluster.kill(daemon)
    gate.touch()
    for daemon in (*cluster.hosts, "master"):
        cluster.revive(daemon)
    assert cluster.result(job).exit_code == 0
    assert cluster.output(job).count("sum 3") == 3
