"""`--local`, with the master dead and then execd too."""

import shutil

import pytest

from nostray.common.containment import choose_root
from nostray.common.errors import UserError
from tests.cli.admin.support import ask, processes, refusal, start_escaper, start_parallel
from tests.cluster import Cluster


@pytest.fixture(scope="module", params=["cgroup2", "cgroup1", "subreaper"])
def pair(request):
    try:
        choose_root(request.param)
    except UserError as error:
        pytest.skip(str(error))
    with Cluster(hosts=2, backend=request.param) as running:
        yield running


def test_with_the_master_dead(pair):
    job, witness = start_escaper(pair, "double-fork")
    pair.kill("master")
    (pid,) = witness.escaped_pids()
    assert pid in [it["pid"] for it in processes(ask(pair, "ps", "--local")["hosts"])]
    assert ask(pair, "inspect", "--local", "--pid", pid)["job"] == job
    pair.run("nostray", "kill", "--local", job)
    assert not witness.has_survivors()
    pair.revive("master")
    assert pair.result(job).reason == "deleted"


def test_with_execd_dead_too(pair):
    doomed, witness = start_escaper(pair, "ignore-term")
    other, spared = start_escaper(pair)
    pair.kill("master")
    pair.kill("node1")
    (view,) = ask(pair, "ps", "--local", doomed)["hosts"]
    assert not view["execd_answered"]
    assert set(witness.escaped_pids()) < {it["pid"] for it in processes([view])}
    assert ask(pair, "inspect", "--local", "--pid", *spared.escaped_pids())["job"] == other
    pair.run("nostray", "kill", "--local", doomed, "--grace", "0.2")
    assert not witness.has_survivors()
    assert spared.has_survivors()
    pair.revive("master")
    pair.revive("node1")
    assert pair.result(doomed).reason == "deleted"
    assert pair.state(other) == "r"
    pair.run("nostray", "kill", other)


def test_with_execd_and_its_records_gone(pair):
    job, witness = start_escaper(pair, host="node2")
    pair.kill("node2")
    shutil.rmtree(pair.dir / "node2" / "runs" / pair.rows(job)[0].run)
    pair.run("nostray", "kill", "--config", pair.dir / "node2.toml", job)
    assert not witness.has_survivors()
    pair.revive("node2")
    assert pair.result(job).reason == "deleted"


def test_killing_a_slave_hosts_allocation_ends_the_job_when_execd_returns(pair):
    job, witness = start_parallel(pair)
    _, slave_host = pair.rows(job)[0].hosts
    pair.kill(slave_host)
    pair.run("nostray", "kill", "--local", job, host=slave_host)
    pair.revive(slave_host)
    assert pair.result(job).reason == "deleted"
    assert not witness.has_survivors()


def test_only_root_may_do_without_execd_and_only_with_its_own_configuration(two_users):
    with Cluster(hosts=1) as cluster:
        job, witness = start_escaper(cluster, user=two_users[0])
        cluster.kill("node1")
        assert "run this as root" in refusal(cluster, "kill", "--local", job, user=two_users[0])
        elsewhere = {"NOSTRAY_SOCKET": str(cluster.root / "other.sock")}
        assert "--config" in refusal(cluster, "kill", "--local", job, env=elsewhere)
        assert witness.has_survivors()
