"""Daemons are disposable: killing one costs no job and no exit status."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from nostray.common.records import decode_as, encode
from nostray.execd.core.model import Allocation
from tests.cluster import Cluster
from tests.escapes import Witness
from tests.support import wait_until
from tests.system.jobs import kill_by_pidfd, line, parent_of, until_exists


@pytest.fixture
def pair():
    with Cluster(hosts=2, settings=["execd.report_interval=0.5"]) as running:
        yield running


def gated_job(cluster, gate, status, host="node2"):
    job = cluster.submit(f"echo $$\n{until_exists(gate)}exit {status}", "-l", f"h={host}")
    cluster.wait_for_output(job, "\n")
    return job, psutil.Process(int(cluster.output(job)))


def record_of(cluster, job, host="node2"):
    (folder,) = (cluster.dir / host / "runs").glob(f"{job}.*")
    return folder


def test_jobs_end_truly_during_and_after_an_outage_of_execd(backend):
    with Cluster(hosts=2, backend=backend) as cluster:
        during, process = gated_job(cluster, "first", 3)
        after, _ = gated_job(cluster, "second", 4)
        deleted, doomed = gated_job(cluster, "never", 5)
        orphaned, orphan = gated_job(cluster, "never", 6)
        cluster.kill("node2")
        (cluster.work / "first").touch()
        wait_until(lambda: not process.is_running(), "the first job to end")
        cluster.run("qdel", deleted)
        kill_by_pidfd(parent_of(orphan.pid))
        assert (cluster.state(during), cluster.state(deleted)) == ("r", "dr")
        assert doomed.is_running()

        cluster.revive("node2")
        assert cluster.result(during).exit_code == 3
        assert cluster.result(deleted).reason == "deleted"
        assert cluster.result(orphaned).reason == "shepherd-lost"
        assert not doomed.is_running()
        wait_until(lambda: not orphan.is_running(), "the orphan to be reaped")
        (cluster.work / "second").touch()
        assert cluster.result(after).exit_code == 4


def test_jobs_run_on_and_wait_on_through_an_outage_of_the_master(pair):
    running, process = gated_job(pair, "gate", 3)
    held = pair.submit("exit 4", "-h")
    waiter = pair.start("qsub", "-sync", "y", "-cwd", "-hold_jid", held, "-b", "y", "exit 5")
    wait_until(lambda: len(pair.rows()) == 3, "the third job")
    pair.kill("master")
    (pair.work / "gate").touch()
    wait_until(lambda: not process.is_running(), "the job to end")
    pair.revive("master")
    assert pair.result(running).exit_code == 3
    pair.run("qrls", held)
    assert waiter.wait(30) == 5


def test_killing_the_launcher_again_and_again_runs_each_task_once(pair):
    job = pair.submit("echo $SGE_TASK_ID", "-t", "1-150")
    execds = [psutil.Process(pair.pid(host)) for host in pair.hosts]
    kills = 0
    for finished in range(10, 150, 20):
        pair.wait_for_output(job, "\n", finished)
        for child in (child for execd in execds for child in execd.children()):
            child.kill()
            kills += 1
    assert kills
    assert [record.result.exit_code for record in pair.wait_until_gone(job)] == [0] * 150
    assert sorted(map(int, pair.output(job).split())) == list(range(1, 151))


def test_streams_resume_whole_when_every_execd_on_the_way_is_killed(pair):
    script = "qrsh -inherit node1 'qrsh -inherit node2 cat'"
    client = pair.start(
        *("qrsh", "-pe", "mpi", "4", script),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
    )
    for victims in ([], ["node1"], ["node2"], ["node1", "node2", "master"]):
        data = os.urandom(50_000)
        client.stdin.write(data[:25_000])
        for daemon in victims:
            pair.kill(daemon)
        client.stdin.write(data[25_000:])
        for daemon in victims:
            pair.revive(daemon)
        echoed = b""
        while len(echoed) < len(data):
            echoed += client.stdout.read(len(data)) or pytest.fail("the stream ended")
        assert echoed == data
    client.stdin.close()
    assert client.stdout.read() == b""
    assert client.wait(30) == 0


def test_a_client_that_dies_while_its_execd_is_down_takes_its_task_along(pair):
    slave, interactive = Witness(pair.work), Witness(pair.work)
    job = pair.submit(
        f"qrsh -inherit node2 {line(slave.command('setsid'))} & echo $!; sleep 100",
        *("-pe", "mpi", "2"),
    )
    client = pair.start("qrsh", line(interactive.command("setsid")))
    slave.wait_until_escaped()
    interactive.wait_until_escaped()
    for host in pair.hosts:
        pair.kill(host)
    kill_by_pidfd(int(pair.output(job)))
    client.kill()
    client.wait()
    for host in pair.hosts:
        pair.revive(host)
    wait_until(lambda: not slave.has_survivors(), "the slave task to die")
    wait_until(lambda: not interactive.has_survivors(), "the interactive job to die")
    assert pair.state(job) == "r"


def test_damaged_records_are_set_aside_and_cost_no_job(pair):
    jobs = [gated_job(pair, "gate", status)[0] for status in (1, 2, 3)]
    pair.kill("node2")
    (record_of(pair, jobs[0]) / "allocation").write_bytes(b"")
    (record_of(pair, jobs[1]) / "allocation").write_bytes(os.urandom(500))
    (pair.dir / "node2" / "state").write_bytes(b"junk")
    pair.revive("node2")
    assert len(list((pair.dir / "node2" / "damaged").iterdir())) == 3
    pair.run("nostray", "kill", jobs[0])
    (pair.work / "gate").touch()
    assert [pair.result(job).shell_status for job in jobs] == [137, 2, 3]


def test_a_deleted_result_file_is_written_again_so_that_the_job_runs_once(pair):
    job, _ = gated_job(pair, "gate", 5)
    result = record_of(pair, job) / "master.result"
    pair.kill("master")
    result.unlink()
    (pair.work / "gate").touch()
    wait_until(lambda: result.exists() and result.stat().st_size > 1, "execd to store the result")
    output = pair.output(job)
    pair.kill("node2")
    pair.revive("master")
    pair.revive("node2")
    assert (pair.result(job).exit_code, pair.output(job)) == (5, output)


ON_A_SLOW_DISK = """
import pathlib, sys, time
from nostray.cli.main import main
from nostray.execd.host.spool import Spool

def drop_slowly(spool, run, drop=Spool.drop_run, marker=pathlib.Path("dropping").absolute()):
    marker.touch()
    time.sleep({seconds})
    drop(spool, run)

Spool.drop_run = drop_slowly
sys.exit(main(sys.argv[1], sys.argv[2:]))
"""


def stop_while_dropping_a_record(cluster, seconds):
    cluster.kill("node2")
    cluster.revive("node2", sys.executable, "-Ic", ON_A_SLOW_DISK.format(seconds=seconds))
    job, _ = gated_job(cluster, "gate", 0)
    record = record_of(cluster, job)
    (cluster.work / "gate").touch()
    wait_until((cluster.work / "dropping").exists, "the removal to begin")
    cluster.signal("node2", signal.SIGTERM)
    return job, record


def test_an_execd_that_is_stopped_first_drops_the_records_of_finished_runs(pair):
    _, record = stop_while_dropping_a_record(pair, seconds=0.5)
    assert not record.exists()


def test_a_hung_disk_cannot_keep_execd_from_stopping_and_the_next_one_tidies_up(pair):
    job, record = stop_while_dropping_a_record(pair, seconds=100)
    assert record.exists()
    pair.revive("node2")
    wait_until(lambda: not record.exists(), "the record to be dropped")
    assert pair.result(job).exit_code == 0
    assert len(pair.output(job).split()) == 1


def test_a_reboot_is_recognised_and_starts_nothing_again(pair):
    job, process = gated_job(pair, "never", 0)
    pair.kill("node2")
    for victim in (process.parent(), process):
        victim.kill()
    folder = record_of(pair, job)
    (folder / "master.result").unlink()  # as if it had never reached the disk
    allocation = decode_as(Allocation, (folder / "allocation").read_bytes())
    earlier = allocation.dispatch.replace(epoch="an earlier boot/spool")
    (folder / "allocation").write_bytes(encode(allocation.replace(dispatch=earlier)))
    pair.revive("node2")
    assert pair.result(job).reason == "host-lost"
    assert pair.output(job).count("\n") == 1


def test_a_master_on_an_empty_database_kills_nothing(pair):
    job, process = gated_job(pair, "gate", 3)
    pair.signal("master", signal.SIGTERM)
    saved = pair.root / "saved"
    saved.mkdir()
    for path in pair.dir.glob("master.db*"):
        shutil.move(path, saved)
    pair.revive("master")
    wait_until(lambda: "refuses this host" in pair.log("node2"), "the refusal")
    assert "belongs to cluster" in pair.run("qstat", check=False).stderr
    pair.kill("master")
    assert process.is_running()
    for path in pair.dir.glob("master.db*"):
        path.unlink()
    for path in saved.iterdir():
        shutil.move(path, pair.dir)
    pair.revive("master")
    (pair.work / "gate").touch()
    assert pair.result(job).exit_code == 3


def test_a_master_on_a_restored_database_kills_nothing_and_then_adopts(pair):
    waiting = pair.submit("echo ran", "-h")
    backup = pair.root / "backup.db"
    pair.run("nostray", "backup", "--config", pair.dir / "master.toml", backup)
    pair.run("qrls", waiting)
    pair.result(waiting)
    job, process = gated_job(pair, "gate", 3)
    pair.kill("master")
    for path in pair.dir.glob("master.db*"):
        path.unlink()
    shutil.copy(backup, pair.dir / "master.db")
    pair.revive("master")
    wait_until(lambda: pair.log("master").count("session opened") >= 4, "both hosts")
    assert process.is_running()
    pair.run("nostray", "restore")
    wait_until(lambda: pair.state(job) == "r", "the run to be adopted")
    assert pair.state(waiting) == "hqw"
    assert pair.submit("true") > job
    (pair.work / "gate").touch()
    assert pair.result(job).exit_code == 3
    assert pair.output(waiting) == "ran\n"


def test_each_restart_of_execd_registers_while_the_master_is_busy(pair):
    busy = pair.submit("true", "-t", "1-100000", "-l", "h=node1")
    for _ in range(8):
        pair.restart("node2")
        assert pair.run("qstat", host="node2").stdout
    pair.run("nostray", "kill", busy)


def test_a_second_execd_on_the_same_spool_exits(pair):
    job, _ = gated_job(pair, "gate", 3)
    second = pair.run("nostray", "execd", "--config", pair.dir / "node2.toml", check=False)
    assert second.returncode == 1
    assert "another execd is using the spool" in second.stderr
    (pair.work / "gate").touch()
    assert pair.result(job).exit_code == 3
