import itertools
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from nostray.cli.client import RequestError
from nostray.common.containment.discovery import own_cgroups
from nostray.common.protocol.user_execd import KillOnHost
from nostray.common.protocol.user_master import DescribeMaster, Done, MasterStatus
from tests.cli.admin.support import (
    ask,
    processes,
    refusal,
    start_escaper,
    start_parallel,
    wait_for_host,
)
from tests.cluster import Cluster
from tests.support import IS_ROOT, wait_until


def test_it_returns_only_when_nothing_is_left_on_any_host(cluster):
    job, witness = start_parallel(cluster)
    bystander, spared = start_escaper(cluster)
    assert ask(cluster, "kill", job, "--dry-run")["runs"] == [cluster.rows(job)[0].run]
    assert cluster.state(job) == "r"
    assert "no process is left" in cluster.run("nostray", "kill", job).stdout
    assert not witness.has_survivors()
    assert not cluster.leftovers(job)
    assert [record.result.reason for record in cluster.records(job)] == ["deleted"]
    assert spared.has_survivors()
    cluster.run("nostray", "kill", bystander)


def test_by_host_by_array_task_and_by_user(cluster):
    here, witness = start_escaper(cluster, host="node2")
    array = cluster.submit("echo up; sleep 100", "-t", "1-2", "-l", "h=node3")
    held = cluster.submit("true", "-h")
    cluster.wait_for_output(array, "up", 2)
    cluster.run("nostray", "kill", "--host", "node2")
    assert not witness.has_survivors()
    assert not cluster.rows(here)
    cluster.run("nostray", "kill", f"{array}.2")
    (row,) = cluster.rows(array)
    assert row.run.array_index == 1
    answer = ask(cluster, "kill", "--user", row.owner)
    assert (answer["runs"], answer["waiting"]) == ([row.run], [str(held)])
    assert not cluster.rows()


@pytest.mark.parametrize("where", [[], ["--local"]])
def test_brackets_in_a_name_are_no_pattern(cluster, where):
    meant, _ = start_escaper(cluster, "setsid", "-N", "fold[1]")
    other, spared = start_escaper(cluster, "setsid", "-N", "fold1")
    run = cluster.rows(meant)[0].run
    assert ask(cluster, "kill", "fold[1]", *where)["runs"] == [run]
    assert spared.has_survivors()
    cluster.run("nostray", "kill", "fold?", *where)
    cluster.wait_until_gone(meant)
    cluster.wait_until_gone(other)


@pytest.mark.parametrize("where", [[], ["--local"]])
def test_a_signal_comes_first_and_sigkill_after_the_grace(cluster, where):
    script = "trap 'echo heard' HUP; echo up; for _ in {1..1000}; do sleep 0.1; done"
    job = cluster.submit(script, "-l", "h=node1")
    cluster.wait_for_output(job, "up")
    cluster.run("nostray", "kill", job, "--signal", "hup", "--grace", "1s", *where)
    result = cluster.result(job)
    assert "heard" in cluster.output(job)
    assert (result.reason, result.signal) == ("deleted", signal.SIGKILL)


def test_a_local_grace_outlasts_the_masters_next_word():
    with Cluster(hosts=1, settings=["execd.report_interval=0.1"]) as cluster:
        job = cluster.submit("trap 'sleep 1.5; echo saved; exit' TERM; echo up; sleep 100 & wait")
        cluster.wait_for_output(job, "up")
        cluster.run("nostray", "kill", "--local", job, "--grace", "60")
        assert "saved" in cluster.output(job)


def test_one_slave_task_can_go_while_its_job_runs_on(cluster):
    job, _ = start_parallel(cluster)

    def slaves():
        runs = [run for view in ask(cluster, "ps", job)["hosts"] for run in view["runs"]]
        return {task["name"] for run in runs for task in run["tasks"]} - {"master"}

    victim, *others = slaves()
    assert "nothing" in refusal(cluster, "kill", job, "--task", victim[:7])
    assert ask(cluster, "kill", job, "--task", victim[:12])["tasks"] == [victim]
    assert slaves() == set(others)
    assert cluster.state(job) == "r"
    cluster.run("nostray", "kill", job)


def test_a_user_cannot_kill_anothers_job_by_any_route(cluster, two_users):
    owner, other = two_users
    job, witness = start_parallel(cluster, user=owner)
    slave = ask(cluster, "ps", job)["hosts"][0]["runs"][0]["tasks"][-1]["name"]
    for route in ([], ["--local"], ["--task", slave]):
        assert "is not yours" in refusal(cluster, "kill", job, *route, user=other)
    assert cluster.state(job) == "r"
    cluster.run("nostray", "kill", job, user=owner)
    assert not witness.has_survivors()


def test_a_kill_for_an_unknown_run_does_not_raise_the_mark(cluster):
    cluster.ask(KillOnHost(runs=["1.0.999999999"]), Done)
    with pytest.raises(RequestError, match="no such signal"):
        cluster.ask(KillOnHost(runs=[], signal=999), Done)
    assert cluster.result(cluster.submit("true", "-l", "h=node1")).exit_code == 0


def test_a_host_that_does_not_answer_is_named(cluster):
    job, witness = start_escaper(cluster, host="node3")
    cluster.signal("node3", signal.SIGSTOP)
    try:
        assert list(ask(cluster, "kill", job, "--timeout", "0.2", status=3)["unconfirmed"]) == [
            "node3"
        ]
        config = cluster.dir / "node3.toml"
        assert processes(ask(cluster, "ps", "--config", config, "--timeout", "0.2")["hosts"])
    finally:
        cluster.signal("node3", signal.SIGCONT)
    assert cluster.result(job).reason == "deleted"
    assert not witness.has_survivors()


def requests_served(cluster):
    return cluster.ask(DescribeMaster(), MasterStatus).counters["requests"]


def test_a_host_that_the_master_gave_up_on_is_not_called_empty(cluster):
    job, witness = start_escaper(cluster, host="node3")
    cluster.signal("node3", signal.SIGSTOP)
    try:
        words = ["nostray", "kill", job, "--timeout", "5", "--json"]
        killer = cluster.start(*words, stdout=subprocess.PIPE)
        wait_until(lambda: cluster.state(job) == "dr", "the deletion")
        before, own = requests_served(cluster), itertools.count(1)
        wait_until(lambda: requests_served(cluster) - next(own) > before + 1, "it to poll")
        cluster.run("qdel", "-f", job)
        verdict = json.loads(killer.communicate(timeout=60)[0])
        assert witness.has_survivors()
        assert (killer.returncode, list(verdict["unconfirmed"])) == (3, ["node3"])
    finally:
        cluster.signal("node3", signal.SIGCONT)
    wait_until(lambda: not witness.has_survivors(), "the host to obey")
    wait_for_host(cluster, "node3", "up")


def test_a_process_that_sigkill_cannot_end_is_named(cluster):
    freezer = own_cgroups().get("freezer")
    if not (IS_ROOT and freezer and cluster.paths_by_host["node1"].backend == "cgroup2"):
        pytest.skip("needs root on a hybrid host, whose v1 freezer can hold back SIGKILL")
    job, witness = start_escaper(cluster, host="node2")
    (pid,) = witness.escaped_pids()
    trap = Path(freezer, f"stuck-{os.getpid()}")
    trap.mkdir()
    try:
        (trap / "cgroup.procs").write_text(str(pid))
        (trap / "freezer.state").write_text("FROZEN")
        wait_until(lambda: (trap / "freezer.state").read_text() == "FROZEN\n", "the freeze")
        left = ask(cluster, "kill", job, "--timeout", "1s", status=3)["left"]
        assert [view["host"] for view in left] == ["node2"]
        assert [(it["pid"], it["state"]) for it in processes(left)] == [(pid, "D")]
    finally:
        (trap / "freezer.state").write_text("THAWED")
        cluster.run("qdel", job, check=False)
        cluster.wait_until_gone(job)
        trap.rmdir()


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        ([], 2, "name a job"),
        (["--local"], 2, "name a job"),
        ([""], 2, "is empty"),
        (["--user", ""], 2, "a name is empty"),
        (["1", "--signal", "NOPE"], 2, "no signal is named"),
        (["1", "--task", "master"], 2, "slave-"),
        (["99999"], 1, "was not found"),
        (["99999", "--local"], 1, "is not running there"),
        (["--host", "node9"], 1, "no host is named"),
    ],
)
def test_bad_arguments_kill_nothing(cluster, words, status, text):
    assert text in refusal(cluster, "kill", *words, status=status)
