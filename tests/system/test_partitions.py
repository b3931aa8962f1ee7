"""Links that are slow, half open or cut, and hosts that are given up."""

import signal

import psutil

from tests.cluster import Cluster
from tests.escapes import Witness
from tests.support import wait_until
from tests.system.jobs import line, on_every_host
from tests.system.proxy import Proxy

FAST_REPORTS = "execd.report_interval=0.3"
RESCHEDULING = [FAST_REPORTS, "master.reschedule=true", "master.lease=6"]
STAMPS = 'for _ in $(seq 1200); do echo "$RESTARTED $$"; sleep 0.05; done'


def cut(proxy):
    proxy.refusing = True
    proxy.stall()


def test_a_late_job_list_kills_no_job_that_is_just_starting():
    with (
        Cluster(hosts=1, slots=32, settings=["execd.report_interval=0.02"]) as cluster,
        Proxy(cluster, "node1", delay=0.03),
    ):
        job = cluster.submit("sleep 0.05", "-t", "1-500")
        results = [record.result for record in cluster.wait_until_gone(job, 150)]
        assert [(result.reason, result.exit_code) for result in results] == [("exit", 0)] * 500


def test_a_half_open_connection_is_noticed_and_the_deletion_arrives():
    with Cluster(hosts=2) as cluster, Proxy(cluster, "node2") as proxy:
        witness = Witness(cluster.work)
        job = cluster.submit(line(witness.command("setsid")), "-l", "h=node2")
        witness.wait_until_escaped()
        proxy.stall()
        cluster.run("qdel", job)
        assert cluster.result(job, timeout=60).reason == "deleted"
        assert not witness.has_survivors()


def test_a_lost_host_ends_its_jobs_elsewhere_and_is_cleaned_before_new_work():
    with Cluster(hosts=2, settings=[FAST_REPORTS]) as cluster, Proxy(cluster, "node2") as proxy:
        witness = Witness(cluster.work)
        job = cluster.submit(
            on_every_host(line(witness.command("setsid"))) + "wait", "-pe", "mpi", "2"
        )
        witness.wait_until_escaped(2)
        cut(proxy)
        wait_until(lambda: cluster.host_state("node2").state == "silent", "node2 to fall silent")
        following = cluster.submit(f"flock -n {witness.lock} true", "-l", "h=node2")
        assert (cluster.state(job), cluster.state(following)) == ("r", "qw")
        cluster.run("nostray", "hosts", "lost", "node2")
        assert cluster.result(job).reason == "host-lost"
        assert cluster.paths_by_host["node1"].sockets.find() == []
        proxy.refusing = False
        assert cluster.result(following, timeout=60).exit_code == 0


def test_a_forced_deletion_frees_the_listing_and_still_kills():
    with Cluster(hosts=2) as cluster:
        witness = Witness(cluster.work)
        job = cluster.submit(line(witness.command("setsid")), "-l", "h=node2")
        witness.wait_until_escaped()
        cluster.kill("node2")
        cluster.run("qdel", "-f", job)
        assert cluster.result(job).reason == "deleted"
        assert witness.has_survivors()
        cluster.revive("node2")
        wait_until(lambda: not witness.has_survivors(), "the host to be cleaned")


def start_rerunnable(cluster):
    cluster.run("nostray", "drain", "node1")
    job = cluster.submit(STAMPS, "-r", "y")
    cluster.wait_for_output(job, "\n")
    cluster.run("nostray", "resume", "node1")
    return job


def assert_runs_do_not_overlap(cluster, job):
    wait_until(lambda: cluster.host_state("node2").state == "silent", "node2 to fall silent")
    cluster.run("nostray", "hosts", "lost", "node2")
    wait_until(lambda: cluster.output(job).count("\n1 ") >= 10, "the second run", 60)
    runs = [line.split()[0] for line in cluster.output(job).splitlines()]
    assert runs == sorted(runs, key=["0", "nostray:", "1"].index)  # why the first one ended


def test_the_shepherd_alone_enforces_the_lease():
    with Cluster(hosts=2, settings=RESCHEDULING) as cluster:
        job = start_rerunnable(cluster)
        cluster.signal("node2", signal.SIGSTOP)
        assert_runs_do_not_overlap(cluster, job)


def test_execd_alone_enforces_the_lease():
    with Cluster(hosts=2, settings=RESCHEDULING) as cluster, Proxy(cluster, "node2") as proxy:
        job = start_rerunnable(cluster)
        psutil.Process(int(cluster.output(job).split()[1])).parent().suspend()
        cut(proxy)
        assert_runs_do_not_overlap(cluster, job)


def test_short_restarts_of_either_daemon_leave_a_leased_run_alone():
    with Cluster(hosts=2, settings=RESCHEDULING) as cluster:
        job = start_rerunnable(cluster)
        cluster.restart("master")
        cluster.wait_for_output(job, "\n", 140)  # longer than the lease that it began with
        cluster.restart("node2")
        cluster.wait_for_output(job, "\n", 170)
        assert len(set(cluster.output(job).splitlines())) == 1
        assert cluster.state(job) == "r"
