"""Grid Engine's IZ1681: the master task is killed, and slave tasks outlive the job's listing."""

import os
import random
import shutil
import time

import pytest

from tests.cluster import Cluster
from tests.escapes import Witness
from tests.support import wait_until
from tests.system.jobs import HOSTS, kill_by_pidfd

ROUNDS = int(os.environ.get("NOSTRAY_TEST_ROUNDS", "8"))


def start_job(cluster, witness):
    """Each slave task daemonises, and every process holds the witness's lock."""
    hold = f"exec 9<{witness.lock}; flock -s 9"
    job = cluster.submit(
        f"""{hold}
        echo master $$
        for host in {HOSTS}; do
            qrsh -inherit -nostdin $host "{hold}; (setsid sleep 100 &); echo up; sleep 100" &
        done
        wait""",
        *("-pe", "mpi", "3"),
    )
    cluster.wait_for_output(job, "\n")
    return job, int(cluster.output(job).split()[1])


def time_to_start_slaves(cluster, witness):
    job, master_task = start_job(cluster, witness)
    began = time.monotonic()
    cluster.wait_for_output(job, "up", 3)
    took = time.monotonic() - began
    assert witness.has_survivors()
    kill_and_check(cluster, witness, job, master_task)
    return took


def kill_and_check(cluster, witness, job, master_task):
    kill_by_pidfd(master_task)
    deadline = time.monotonic() + 30
    while cluster.rows(job):  # no pause: what follows must hold the moment that it is unlisted
        assert time.monotonic() < deadline
    assert not witness.has_survivors()
    assert cluster.leftovers(job) == []
    (record,) = cluster.records(job)
    assert (record.result.reason, record.result.signal) == ("signal", 9)


def delete_records(cluster, job):
    for host in cluster.hosts:
        (record,) = (cluster.dir / host / "runs").glob(f"{job}.*")
        while record.exists():  # a slave task that is starting adds a file
            shutil.rmtree(record, ignore_errors=True)


@pytest.mark.timeout(120 + 5 * ROUNDS)
@pytest.mark.parametrize("record", ["kept", "deleted"])
def test_killing_the_master_task_at_any_moment_leaves_nothing(any_cluster, record):
    witness = Witness(any_cluster.work)
    window = 1.2 * time_to_start_slaves(any_cluster, witness)
    for _ in range(ROUNDS):
        job, master_task = start_job(any_cluster, witness)
        time.sleep(random.uniform(0, window))  # the random moment, and not a wait
        if record == "deleted":
            delete_records(any_cluster, job)
        kill_and_check(any_cluster, witness, job, master_task)


@pytest.mark.parametrize("lost", ["record", "spool"])
def test_an_execd_that_never_heard_of_the_job_still_kills_it(backend, lost):
    with Cluster(backend=backend) as cluster:
        witness = Witness(cluster.work)
        job, master_task = start_job(cluster, witness)
        cluster.wait_for_output(job, "up", 3)
        for host in cluster.hosts:
            cluster.kill(host)
        delete_records(cluster, job)
        for host in cluster.hosts:
            if lost == "spool":
                shutil.rmtree(cluster.dir / host)
            cluster.revive(host)
        wait_until(lambda: len(list(cluster.dir.glob("node*/runs/*/allocation"))) == 3, "records")
        assert cluster.state(job) == "r"
        assert witness.has_survivors()
        kill_and_check(cluster, witness, job, master_task)
