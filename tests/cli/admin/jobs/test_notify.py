"""A `-notify` job gets its warning and its whole delay by every route, unless told otherwise."""

import signal

import pytest

from tests.cli.admin.support import ask, start_parallel
from tests.cluster import Cluster
from tests.support import wait_until

SAVES = """
trap 'echo warned' USR2; echo up
for _ in {{1..2000}}; do sleep 0.05; [ -e {go} ] && echo saved && exit; done
"""


@pytest.fixture(scope="module")
def pair():
    with Cluster(hosts=2) as running:
        yield running


def saving_job(cluster, go):
    job = cluster.submit(SAVES.format(go=go), "-notify", "-l", "h=node1")
    cluster.wait_for_output(job, "up")
    return job


def said(cluster, job):
    return [line for line in cluster.output(job).splitlines() if line in ("warned", "saved")]


def test_neither_a_restart_of_execd_nor_a_second_qdel_cuts_the_delay(pair, tmp_path):
    job = saving_job(pair, tmp_path / "go")
    pair.run("qdel", job)
    pair.wait_for_output(job, "warned")
    pair.restart("node1")
    pair.run("qdel", job, check=False)
    pair.result(pair.submit("true", "-l", "h=node1"))  # by now the host has heard both
    (tmp_path / "go").touch()
    assert (pair.result(job).reason, said(pair, job)) == ("deleted", ["warned", "saved"])


@pytest.mark.parametrize("execd_dead", [False, True])
def test_a_local_kill_warns_and_waits(pair, tmp_path, execd_dead):
    job = saving_job(pair, tmp_path / "go")
    if execd_dead:
        pair.kill("node1")
    killer = pair.start("nostray", "kill", "--local", job, "--timeout", "0.1")
    pair.wait_for_output(job, "warned")
    (tmp_path / "go").touch()
    assert killer.wait(60) == 0
    if execd_dead:
        pair.revive("node1")
    assert (pair.result(job).reason, said(pair, job)) == ("deleted", ["warned", "saved"])


@pytest.mark.parametrize("route", ["master", "execd", "nobody"])
def test_no_grace_cuts_the_delay_short(pair, tmp_path, route):
    job = saving_job(pair, tmp_path / "never")
    pair.run("qdel", job)
    pair.wait_for_output(job, "warned")
    if route == "nobody":
        pair.kill("node1")
    pair.run("nostray", "kill", job, "--grace", "0", *["--local"] * (route != "master"))
    if route == "nobody":
        pair.revive("node1")
    result = pair.result(job)
    assert (result.reason, result.signal) == ("deleted", signal.SIGKILL)
    assert result.wall_time < 60


def test_the_kill_of_one_task_is_in_the_spool(pair):
    job, _ = start_parallel(pair)
    (row,) = pair.rows(job)
    _, host = row.hosts
    (view,) = (it for it in ask(pair, "ps", job)["hosts"] if it["host"] == host)
    victim = view["runs"][0]["tasks"][0]["name"]
    pair.run("nostray", "kill", job, "--task", victim)
    wait_until((pair.dir / host / "runs" / row.run / f"{victim}.stop").exists, "the record")
    pair.run("nostray", "kill", job)


def test_a_local_kill_on_one_host_warns_the_others(pair, tmp_path):
    job = pair.submit(SAVES.format(go=tmp_path / "go"), "-notify", "-pe", "mpi", "2")
    pair.wait_for_output(job, "up")
    _, slave_host = pair.rows(job)[0].hosts
    pair.run("nostray", "kill", "--local", job, host=slave_host)
    pair.wait_for_output(job, "warned")
    (tmp_path / "go").touch()
    assert (pair.result(job).reason, said(pair, job)) == ("deleted", ["warned", "saved"])
