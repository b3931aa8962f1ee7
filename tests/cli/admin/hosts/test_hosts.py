"""The commands that keep a cluster: hosts, drain, resume, status, doctor, backup and replay."""

import json
import shutil
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest
import zmq

from nostray.cli.main import SUBCOMMANDS
from tests.cli.admin.support import ask, refusal, start_escaper, start_parallel, wait_for_host
from tests.cluster import Cluster
from tests.support import wait_until


@pytest.fixture(scope="module")
def cluster():
    with Cluster(hosts=2, settings=["execd.report_interval=0.5"]) as running:
        yield running


def verdicts(report):
    return {(check["subject"], check["verdict"]) for check in report["checks"]}


def test_every_command_has_help_with_an_example_and_json(cluster):
    commands = [[name] for name, (module, _) in SUBCOMMANDS.items() if module.startswith("admin.")]
    commands += [["hosts", it] for it in ("lost", "admit", "revoke", "advertise", "export")]
    for words in commands:
        text = " ".join(cluster.run("nostray", *words, "--help").stdout.split())
        assert f"example: nostray {' '.join(words)}" in text
        assert ("--json" in text) == (words[0] not in ("exec", "logs"))  # they pass bytes through


def test_a_drained_host_gets_no_job_until_it_is_resumed(cluster):
    wait_for_host(cluster, "node2", "up")
    (row,) = ask(cluster, "drain", "node2", "--reason", "fan\x1b[2J")["hosts"]
    assert (row["state"], row["why"]) == ("drained", "fan\x1b[2J")
    assert "fan\\x1b[2J" in cluster.run("nostray", "hosts").stdout
    job = cluster.submit("true", "-l", "h=node2")
    assert cluster.state(job) == "qw"
    cluster.run("nostray", "resume", "node2")
    assert cluster.result(job).exit_code == 0


def test_only_a_manager_changes_hosts(cluster, two_users):
    for words in (["drain", "node1"], ["hosts", "lost", "--force", "node1"], ["restore"]):
        assert "manager" in refusal(cluster, *words, user=two_users[0])
    refusal(cluster, "hosts", "revoke", "node1", user=two_users[0])
    assert cluster.host_state("node1").state == "up"


def test_only_a_silent_host_is_declared_lost_without_force(cluster):
    job, witness = start_parallel(cluster)
    assert "still hears node2" in refusal(cluster, "hosts", "lost", "node2")
    cluster.kill("node2")
    wait_for_host(cluster, "node2", "silent")
    assert list(ask(cluster, "ps", status=3)["unreachable"]) == ["node2"]
    cluster.run("nostray", "hosts", "lost", "node2", "--reason", "smoke")
    assert cluster.result(job).reason == "host-lost"
    cluster.revive("node2")
    wait_for_host(cluster, "node2", "up")
    assert not witness.has_survivors()


def test_a_key_is_revoked_and_admitted_while_the_master_runs(cluster):
    public = cluster.dir / "keys" / "node2.pub"
    cluster.run("nostray", "hosts", "revoke", "node2")
    wait_for_host(cluster, "node2", "silent")
    assert "name that file" in refusal(
        cluster, "hosts", "admit", "node2", public.with_suffix(".key")
    )
    cluster.run("nostray", "hosts", "admit", "node2", public)
    wait_for_host(cluster, "node2", "up")
    assert "key of node2" in refusal(cluster, "hosts", "admit", "node3", public)
    assert "is not a name" in refusal(cluster, "hosts", "admit", "../node3", public)
    keys = (zmq.curve_keypair()[0].decode() for _ in range(100_000))
    dashed = next(key for key in keys if key.startswith("-"))
    assert "--replace" in refusal(cluster, "hosts", "admit", "node2", dashed)
    cluster.run("nostray", "hosts", "admit", "node3", dashed)
    assert (cluster.dir / "hosts" / "node3.pub").read_text() == f"{dashed}\n"
    cluster.run("nostray", "hosts", "revoke", "node3")


def test_exported_records_can_be_advertised_and_replayed(cluster):
    records = json.loads(cluster.run("nostray", "hosts", "export", "node1", "node2").stdout)
    records["hosts"].append({**records["hosts"][0], "host": "asleep", "state": "offline"})
    file = cluster.work / "hosts.json"
    file.write_text(json.dumps(records))
    cluster.run("nostray", "hosts", "advertise", "--from", file, "asleep")
    row = cluster.host_state("asleep")
    assert (row.state, row.facts.slots) == ("offline", 4)
    assert not ask(cluster, "ps")["unreachable"]

    scratch = cluster.work / "scratch"
    scratch.mkdir()
    endless = ["nostray", "replay", file, "--rounds=99999999"]
    replay = cluster.start(*endless, env={"TMPDIR": str(scratch)}, stdout=subprocess.PIPE)
    assert replay.stdout.readline()
    while replay.poll() is None:  # no signal may cut the clearing up short
        replay.terminate()
    replay.stdout.close()
    assert list(scratch.iterdir()) == []
    words = ["replay", file, "--rounds", "20", "--lines", "2"]
    measurements = ask(cluster, *words, env={"TMPDIR": str(scratch)})["measurements"]
    assert [it["counters"]["reports"] for it in measurements] == [2, 20, 40]
    assert measurements[-1]["host_states"] == {"up": 2, "offline": 1}
    assert measurements[-1]["cluster"] != cluster.settings("node1").cluster
    assert not list(scratch.iterdir())
    file.write_text('{"hosts": [{"host": "../x", "state": "up"}]}')
    assert "nostray hosts export" in refusal(cluster, "replay", file)


def test_status_counts_what_each_daemon_holds(cluster):
    job, _ = start_escaper(cluster, host="node2")
    status = ask(cluster, "status")
    assert status["master"]["sizes"]["runs"] == 1
    assert {it["host"]: it["sizes"]["shepherds"] for it in status["execds"]} == {
        "node1": 0,
        "node2": 1,
    }
    assert all(it["rss"] > 1 << 20 and it["longest_pause"] > 0 for it in status["execds"])
    assert "node2: runs=1" in cluster.run("nostray", "status").stdout
    cluster.run("nostray", "kill", job)


def test_doctor_names_what_is_wrong():
    with Cluster(hosts=1, backend="subreaper") as cluster:
        report = ask(cluster, "doctor")
        assert {("cgroups", "warning"), ("master", "ok"), ("keys", "ok")} <= verdicts(report)
        assert "Memory limits are not enforced." in report["guarantees_missing"]
        Path(cluster.settings("node1").key_file).chmod(0o644)
        cluster.kill("master")
        wait_until(lambda: ask(cluster, "status", "--local")["execds"][0]["master_problem"], "word")
        assert {("master", "failed"), ("keys", "failed")} <= verdicts(
            ask(cluster, "doctor", status=1)
        )
        cluster.kill("node1")
        assert {("execd", "failed"), ("spool", "ok")} <= verdicts(ask(cluster, "doctor", status=1))
        (cluster.work / "bad.toml").write_text("host = ")
        report = ask(cluster, "doctor", "--config", cluster.work / "bad.toml", status=1)
        assert ("settings", "failed") in verdicts(report)


def test_a_backup_is_restored_at_no_cost_to_a_later_job():
    with Cluster(hosts=1) as cluster:
        copy = cluster.work / "copy.db"
        cluster.run("nostray", "backup", copy)
        assert "name a new file" in refusal(cluster, "backup", copy)
        job, witness = start_escaper(cluster)
        cluster.kill("master")
        for file in cluster.dir.glob("master.db-*"):
            file.unlink()
        shutil.copy(copy, cluster.dir / "master.db")
        cluster.revive("master")
        assert (
            "nostray restore"
            in ask(cluster, "status", "--timeout", "30", status=1)["master"]["halted"]
        )
        cluster.run("nostray", "restore")
        wait_until(lambda: cluster.state(job) == "r", "the job to be adopted")
        assert witness.has_survivors()
        cluster.run("nostray", "kill", job)
        assert not witness.has_survivors()


def test_execd_serves_metrics():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with Cluster(hosts=1, settings=[f'execd.metrics="tcp://{address}"']) as cluster:
        start_escaper(cluster)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def scrape():
            with direct.open(f"http://{address}/metrics", timeout=30) as page:
                text = page.read().decode()
            return 'nostray_execd_runs{phase="running"} 1.0' in text and text

        assert "nostray_execd_connected 1.0" in wait_until(scrape, "the job to be counted")
