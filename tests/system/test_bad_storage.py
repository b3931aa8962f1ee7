"""Real full and read-only file systems, each mounted for one daemon alone."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster import Cluster
from tests.escapes import Witness
from tests.support import IS_ROOT, require, wait_until
from tests.system.jobs import line

LEASE = ("master.reschedule=true", "master.lease=3", "execd.report_interval=0.3")


class Disk:
    """A small tmpfs in a mount namespace that lasts as long as this does."""

    def __init__(self, cluster, size):
        require(IS_ROOT, "needs root, to mount")
        self.folder = cluster.root / "disk"
        self.folder.mkdir()
        self._cluster = cluster
        script = f"mount -t tmpfs -o size={size} none {self.folder} && echo && exec sleep 600"
        holder = cluster.start("unshare", "--mount", "sh", "-c", script, stdout=subprocess.PIPE)
        with holder.stdout:
            assert holder.stdout.readline()
        self.enter = ("nsenter", f"--mount=/proc/{holder.pid}/ns/mnt")
        self.seen_here = Path(f"/proc/{holder.pid}/root{self.folder}")

    def take_the_database(self):
        cluster = self._cluster
        cluster.signal("master", signal.SIGTERM)
        cluster.run("cp", cluster.dir / "master.db", self.seen_here)
        config = cluster.dir / "master.toml"
        old, new = (f"{folder}/master.db" for folder in (cluster.dir, self.folder))
        config.write_text(config.read_text().replace(old, new))
        cluster.revive("master", *self.enter)

    def fill(self):
        subprocess.run(
            ["sh", "-c", f"cat /dev/zero >>{self.seen_here}/filler"], capture_output=True
        )

    def make_read_only(self):
        self._cluster.run(*self.enter, "mount", "-o", "remount,ro", self.folder)


def try_submit(cluster, size=0):
    return cluster.run("qsub", "-terse", "-h", input="#" + "x" * size, check=False)


def submit_until_refused(cluster, size):
    jobs = []
    while not (answer := try_submit(cluster, size)).returncode:
        jobs.append(int(answer.stdout))
    assert "free space" in answer.stderr
    return jobs


def runaway(cluster, *options):
    witness = Witness(cluster.work)
    job = cluster.submit(line(witness.command("setsid")), *options)
    witness.wait_until_escaped()
    return job, witness


def test_on_a_full_disk_deletions_are_stored_and_leases_renewed():
    with Cluster(hosts=1, settings=LEASE) as cluster:
        disk = Disk(cluster, "16m")
        disk.take_the_database()
        doomed, witness = runaway(cluster)
        leased = cluster.submit("sleep 5; exit 7", "-r", "y")
        waiting = cluster.submit("true", "-h")
        disk.fill()
        cluster.run("qdel", waiting)  # the first write to meet the full disk
        assert "free space" in try_submit(cluster).stderr
        cluster.run("qdel", doomed)
        assert cluster.result(doomed).reason == "deleted"
        assert not witness.has_survivors()
        assert cluster.result(leased).exit_code == 7

        cluster.signal("master", signal.SIGTERM)
        disk.fill()
        cluster.revive("master", *disk.enter)
        assert not cluster.rows()
        os.unlink(disk.seen_here / "filler")
        wait_until(lambda: not try_submit(cluster).returncode, "the master to carry on")


@pytest.mark.parametrize(("size", "script"), [("6m", 500_000), ("40m", 4_000_000)])
def test_jobs_that_filled_the_disk_can_be_deleted_to_free_it(size, script):
    with Cluster(hosts=1) as cluster:
        Disk(cluster, size).take_the_database()
        jobs = submit_until_refused(cluster, script)
        cluster.run("qdel", *jobs)
        assert not cluster.rows()
        wait_until(lambda: not try_submit(cluster, script).returncode, "the master to carry on")


def test_a_job_that_takes_each_byte_as_it_is_freed_can_be_killed():
    with Cluster(hosts=1) as cluster:
        disk = Disk(cluster, "8m")
        disk.take_the_database()
        job, witness = runaway(cluster)
        while "stalled" not in cluster.log("master"):
            disk.fill()
            cluster.run("qhold", job, check=False)
            cluster.run("qrls", job, check=False)
            with open(disk.seen_here / "master.db.reserve", "w"):
                pass
        assert "told to end: 1" in cluster.run("qdel", job, check=False).stderr
        wait_until(lambda: not witness.has_survivors(), "the kill")
        os.unlink(disk.seen_here / "filler")
        assert cluster.result(job).reason == "deleted"


def test_a_master_starts_and_kills_on_a_read_only_disk():
    with Cluster(hosts=1) as cluster:
        disk = Disk(cluster, "8m")
        disk.take_the_database()
        job, witness = runaway(cluster)
        cluster.kill("master")
        disk.make_read_only()
        cluster.revive("master", *disk.enter)
        assert "told to end: 1" in cluster.run("qdel", job, check=False).stderr
        wait_until(lambda: not witness.has_survivors(), "the kill")


def test_execd_starts_sick_on_a_read_only_spool_and_kills():
    require(IS_ROOT, "needs root, to mount")
    with Cluster(hosts=1, settings=["execd.sick_retry=0.3"]) as cluster:
        job, witness = runaway(cluster)
        spool = cluster.dir / "node1"
        cluster.kill("node1")
        mount = f'mount --bind -o ro {spool} {spool} && exec "$@"'
        cluster.revive("node1", "unshare", "--mount", "sh", "-c", mount, "-")
        wait_until(lambda: "Read-only" in cluster.host_state("node1").why, "the host to be sick")
        cluster.run("qdel", job)
        assert cluster.result(job).reason == "deleted"
        assert not witness.has_survivors()

        enter = ("nsenter", f"--mount=/proc/{cluster.pid('node1')}/ns/mnt")
        cluster.run(*enter, "mount", "-o", "remount,bind,rw", spool)
        assert cluster.result(cluster.submit("true")).exit_code == 0
        cluster.restart("node1")
        assert cluster.result(cluster.submit("true")).exit_code == 0


def test_a_script_too_large_for_the_spool_costs_only_its_job():
    require(IS_ROOT, "needs root, to mount")
    with Cluster(hosts=1) as cluster:
        cluster.kill("node1")
        mount = f'mount -t tmpfs -o size=1m none {cluster.dir}/node1 && exec "$@"'
        cluster.revive("node1", "unshare", "--mount", "sh", "-c", mount, "-")
        job = cluster.submit("#" + "x" * 2_000_000)
        wait_until(lambda: cluster.state(job) == "Eqw", "the job to give up")
        assert "No space left" in cluster.run("qstat", "-j", job).stdout
        assert "out of service" not in cluster.log("node1")


WITH_A_HUNG_SCRATCH = """
import sys, time
from nostray.cli.main import main
from nostray.execd.boundary.step import Boundary

Boundary.tear_down = lambda *_: time.sleep(100)
sys.exit(main(sys.argv[1], sys.argv[2:]))
"""


def test_a_hung_scratch_disk_keeps_no_record_in_the_spool():
    with Cluster(hosts=1) as cluster:
        cluster.kill("node1")
        cluster.revive("node1", sys.executable, "-Ic", WITH_A_HUNG_SCRATCH)
        assert cluster.result(cluster.submit("true")).exit_code == 0
        wait_until(lambda: not os.listdir(cluster.dir / "node1" / "runs"), "the record to go")
        cluster.kill("node1")


def test_a_reload_of_toml_past_the_limits_keeps_the_old_settings():
    with Cluster(hosts=1) as cluster:
        for daemon in ("master", "node1"):
            config = cluster.dir / f"{daemon}.toml"
            good = config.read_text()
            for count, value in enumerate(("[" * 5000 + "]" * 5000, "9" * 5000), 1):
                config.write_text(f"a = {value}\n{good}")
                cluster.signal(daemon, signal.SIGHUP)
                wait_until(
                    lambda daemon=daemon, count=count: (
                        cluster.log(daemon).count("kept the old") == count
                    ),
                    "the reload to be refused",
                )
            config.write_text(good)
        cluster.run("qrsh", "true")
