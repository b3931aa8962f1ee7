"""Limits and the watchdog as job resources, across hosts."""

import os

import pytest

from nostray.common.protocol.user_master import DescribeJobs, JobDetails
from tests.cluster import Cluster
from tests.escapes import Witness
from tests.support import IS_ROOT, require, wait_until
from tests.system.jobs import line, on_every_host

ALLOCATE = 'python -uc \'import time; x = b"x" * ({} << 20); print("held"); time.sleep({})\''
TICK = "for _ in $(seq 2000); do echo tick; sleep 0.05; done"


class TestLimits:
    @pytest.fixture(autouse=True)
    def _needs_cgroups(self):
        require(IS_ROOT, "needs root, for cgroups")

    def test_h_vmem_counts_for_each_slot(self, cluster):
        options = ("-v", "PATH", "-l", "h_vmem=64M", "-pe", "smp")
        assert cluster.result(cluster.submit(ALLOCATE.format(100, 0), *options, "3")).exit_code == 0
        result = cluster.result(cluster.submit(ALLOCATE.format(100, 0) + "; true", *options, "1"))
        assert result.reason == "out-of-memory"
        assert "64.0M" in result.detail

    def test_a_slave_task_out_of_memory_ends_the_job(self, cluster):
        script = f"qrsh -inherit node3 {line([ALLOCATE.format(100, 0)])}; sleep 100"
        job = cluster.submit(script, "-v", "PATH", "-l", "h_rss=64M", "-pe", "mpi", "3")
        assert cluster.result(job).reason == "out-of-memory"

    def test_peak_memory_counts_detached_children_together(self, cluster):
        hold = ALLOCATE.format(50, 100)
        job = cluster.submit(f"(setsid {hold} &); (setsid {hold} &); sleep 100", "-v", "PATH")
        cluster.wait_for_output(job, "held", 2)
        cluster.run("qdel", job)
        assert cluster.result(job).usage.peak_memory > 100 << 20

    def test_jobs_are_bound_to_different_cores(self, cluster):
        require(len(os.sched_getaffinity(0)) > 1, "needs two cores")
        script = "grep Cpus_allowed_list /proc/self/status; sleep 100"
        jobs = [cluster.submit(script, "-binding", "linear:1", "-l", "h=node1") for _ in "ab"]
        for job in jobs:
            cluster.wait_for_output(job, "\n")
        assert len({int(cluster.output(job).split()[1]) for job in jobs}) == 2
        cluster.run("nostray", "kill", *jobs)


class TestWatchdog:
    def test_h_rt_ends_every_host_after_a_notice(self):
        with Cluster(hosts=2, settings=['master.queues."all.q".notify_delay=0.5']) as cluster:
            witness = Witness(cluster.work)
            escape = on_every_host(f"setsid -w {line(witness.command('setsid'))}")
            script = f"trap 'echo warned' USR2\n{escape}{TICK}"
            job = cluster.submit(script, "-pe", "mpi", "2", "-notify", "-l", "h_rt=3")
            assert cluster.result(job).reason == "time-limit"
            assert "warned" in cluster.output(job)
            assert not witness.has_survivors()

    def test_a_long_grace_is_no_way_round_h_rt(self, cluster):
        job = cluster.submit("echo up; sleep 100", "-l", "h_rt=3")
        cluster.wait_for_output(job, "up")
        cluster.start("nostray", "kill", "--signal", "CONT", "--grace", "1h", job)
        assert cluster.result(job).signal == 9

    def test_a_batch_job_that_lingers_after_its_last_line_is_ended_with_an_autopsy(self, cluster):
        job = cluster.submit("echo all passed; sleep 100", "-l", "done_when=passed,linger=0.3")
        result = cluster.result(job)
        assert result.reason == "hung"
        assert "sleep 100" in result.autopsy
        assert "all passed" in result.autopsy

    def test_a_parallel_job_is_idle_only_if_all_its_tasks_are(self, cluster):
        spin = "timeout 4 sh -c 'while :; do :; done'; touch spun; sleep 100"
        job = cluster.submit(
            f"qrsh -inherit node3 {line([spin])}", "-pe", "mpi", "3", "-l", "idle=1.5"
        )
        result = cluster.result(job)
        assert result.reason == "hung"
        assert (cluster.work / "spun").exists()
        assert "On node3" in result.autopsy

    def test_a_parallel_job_outlives_its_only_talking_task(self, cluster):
        talk = "for n in $(seq 20); do echo $n; sleep 0.2; done"
        script = f"qrsh -inherit node3 {line([talk])} >/dev/null; sleep 0.5; touch over; sleep 100"
        job = cluster.submit(script, "-pe", "mpi", "3", "-l", "silence=3")
        assert cluster.result(job).reason == "hung"
        assert (cluster.work / "over").exists()

    @pytest.mark.parametrize("options", [[], ["-pe", "mpi", "2"]])
    def test_a_warning_leaves_the_job_running(self, cluster, options):
        job = cluster.submit("sleep 100", "-l", "silence=0.3,on_hang=warn", *options)

        def autopsies():
            return cluster.ask(DescribeJobs(jobs=[str(job)]), JobDetails).jobs[0].autopsies

        assert "sleep 100" in wait_until(autopsies, "the autopsy")[0]
        assert cluster.state(job) == "r"
        cluster.run("nostray", "kill", job)
