"""A step of the wall clock under the daemons fires no timeout, and delays none."""

from pathlib import Path

from tests.cluster import Cluster
from tests.support import require


def test_an_hour_forward_and_two_back(public_tmp):
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    require(library, "needs libfaketime")
    offset = public_tmp / "offset"
    offset.write_text("+0")
    shifted = {
        "LD_PRELOAD": str(library),
        "FAKETIME_TIMESTAMP_FILE": str(offset),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }
    settings = ["master.reschedule=true", "master.lease=60", "master.lost_after=60"]
    with Cluster(hosts=1, settings=[*settings, "execd.report_interval=0.3"]) as cluster:
        for daemon in ("master", "node1"):
            cluster.kill(daemon)
            cluster.revive(daemon, env=shifted)
        ticks = "for _ in $(seq 2000); do echo tick; sleep 0.05; done"
        job = cluster.submit(ticks, "-r", "y", "-l", "h_rt=600")
        for count, step in enumerate(("+1h", "-1h"), 1):
            (public_tmp / "next").write_text(step)
            (public_tmp / "next").rename(offset)
            cluster.wait_for_output(job, "tick", 25 * count)  # several reports and timers long
            assert (cluster.state(job), cluster.host_state("node1").state) == ("r", "up")
            assert (
                cluster.result(cluster.submit("sleep 100", "-l", "h_rt=1")).reason == "time-limit"
            )
        cluster.run("qdel", job)
        (record,) = cluster.wait_until_gone(job)
        assert record.ended_at < record.submitted_at  # the master did see the clock go back
        assert record.result.reason == "deleted"
        assert 0 < record.result.wall_time < 170
