"""What a reload of execd means for the jobs that it already has."""

import signal

from tests.cluster import Cluster
from tests.support import wait_until


def test_a_prolog_that_is_added_does_not_run_inside_a_living_parallel_job():
    with Cluster(hosts=2, slots=1) as cluster:
        go, ran = cluster.work / "go", cluster.work / "ran"
        script = f"echo up; for _ in {{1..2000}}; do [ -e {go} ] && exit; sleep 0.05; done; exit 1"
        job = cluster.submit(script, "-pe", "mpi", "2")
        cluster.wait_for_output(job, "up")
        _, host = cluster.rows(job)[0].hosts
        config = cluster.dir / f"{host}.toml"
        config.write_text(f'prolog = "echo $JOB_ID >>{ran}; [ -e {go} ]"\n{config.read_text()}')
        cluster.signal(host, signal.SIGHUP)
        wait_until(lambda: "reloaded" in cluster.log(host), "the reload")
        cluster.run("qmod", "-sj", job)
        cluster.restart(host)
        cluster.run("qmod", "-usj", job)
        go.touch()
        assert cluster.result(job).exit_code == 0
        assert cluster.result(later := cluster.submit("true", "-l", f"h={host}")).exit_code == 0
        assert ran.read_text() == f"{later}\n"
