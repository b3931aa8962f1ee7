"""A large script is held once for all its tasks, in both daemons and in the spool."""

import os
from pathlib import Path

from tests.cluster import Cluster
from tests.support import wait_until

MIB = 1 << 20
TASKS = 30
SCRIPT = (
    "echo up; read -t 300 <>gate; exit $(tail -n 1 $0)\n" + ("#" * 1023 + "\n") * 7 * 1024 + "42"
)


def peak(cluster, daemon):
    status = Path(f"/proc/{cluster.pid(daemon)}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def test_a_large_script_is_held_once_and_outlives_a_restart():
    with Cluster(hosts=1, slots=TASKS) as cluster:
        os.mkfifo(cluster.work / "gate")
        before = {daemon: peak(cluster, daemon) for daemon in ("master", "node1")}
        job = cluster.submit(SCRIPT, "-t", f"1-{TASKS + 5}")
        cluster.wait_for_output(job, "up", TASKS)
        grown = {daemon: peak(cluster, daemon) - size for daemon, size in before.items()}
        assert max(grown.values()) < 100 * MIB, grown  # a copy for each task is 210
        files = [it.stat() for it in Path(cluster.settings("node1").spool).glob("runs/*/*")]
        assert sum({it.st_ino: it.st_size for it in files}.values()) < 16 * MIB

        cluster.restart("node1")
        wait_until(lambda: cluster.log("node1").count("found a run") == TASKS, "the runs")
        assert peak(cluster, "node1") - before["node1"] < 100 * MIB
        with (cluster.work / "gate").open("w") as gate:
            print("\n" * (TASKS + 5), file=gate, flush=True)
            records = cluster.wait_until_gone(job, 120)
        assert [it.result.exit_code for it in records] == [42] * (TASKS + 5)
