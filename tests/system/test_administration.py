"""Health checks, disabled queues, a host's removal and a new key, on real daemons."""

import signal

import psutil

from tests.cluster import Cluster
from tests.support import wait_until

UNTIL_TOLD = "echo up; for n in $(seq 3000); do [ -e go ] && exit 7; sleep 0.1; done"


def test_a_health_check_takes_its_host_out_and_brings_it_back(tmp_path):
    check = tmp_path / "check"
    check.write_text("echo not mounted; exit 1")
    settings = [f'execd.health_check=". {check}"', "execd.health_interval=0.1"]
    with Cluster(hosts=1, settings=settings) as cluster:

        def wait_for(state, why=""):
            wait_until(
                lambda: why in (it := cluster.host_state("node1")).why and it.state == state, why
            )

        assert cluster.host_state("node1").why.endswith("exited with 1: not mounted")
        check.write_text("true")
        wait_for("up")
        check.write_text("echo starting; echo 'disk 3 is failing' >&2; exit 3")
        wait_for("sick", "exited with 3: disk 3 is failing")
        waiting = cluster.submit(UNTIL_TOLD)
        assert "is sick" in cluster.run("qstat", "-j", waiting).stdout
        assert cluster.state(waiting) == "qw"
        check.write_text("true")
        cluster.wait_for_output(waiting, "up")

        pids = tmp_path / "pids"
        hang = f"setsid sleep 300 & echo $! $$ >{pids}.new; mv {pids}.new {pids}; exec sleep 300"
        check.write_text(hang)
        wait_until(pids.exists, "the check to hang")
        tree = [psutil.Process(int(pid)) for pid in pids.read_text().split()]
        config = cluster.dir / "node1.toml"
        config.write_text(f"health_timeout = 1\n{config.read_text()}")
        cluster.restart("node1")
        wait_until(lambda: not any(it.is_running() for it in tree), "the check to die with execd")
        assert cluster.host_state("node1").state != "up"
        wait_for("sick", "ran out of time")

        config.write_text(config.read_text().replace(f". {check}", ""))
        cluster.signal("node1", signal.SIGHUP)
        wait_for("up")
        wait_until(
            lambda: not any(map(psutil.pid_exists, map(int, pids.read_text().split()))), "it"
        )
        (cluster.work / "go").touch()
        assert cluster.result(waiting).exit_code == 7


def test_a_host_group_stands_for_its_hosts():
    with Cluster(hosts=2, settings=['master.host_groups.big=["node2"]']) as cluster:
        cluster.run("nostray", "drain", "@big")
        assert [cluster.host_state(it).state for it in cluster.hosts] == ["up", "drained"]
        for words in (("nostray", "hosts", "!@big"), ("qselect", "-q", "all.q@!@big")):
            listed = cluster.run(*words).stdout
            assert [it in listed for it in cluster.hosts] == [True, False]
        for words, text in (
            (("drain", "!@bug"), 'unknown host group "@bug"'),
            (("ps", "--local", "--host", "!@big"), "only the master knows host groups"),
        ):
            refused = cluster.run("nostray", *words, check=False)
            assert (refused.returncode > 0, text in refused.stderr) == (True, True)


def test_disabling_a_queue_and_removing_a_host():
    with Cluster(hosts=2) as cluster:
        said = cluster.run("qmod", "-d", "all.q@node1").stdout
        assert said.endswith('@node1 changed state of "all.q@node1" (disabled)\n')
        assert cluster.run("qmod", "-d", "no.q", check=False).returncode == 1
        lines = cluster.run("qstat", "-f").stdout.splitlines()
        assert [it.split()[0] for it in lines if it.endswith(" d")] == ["all.q@node1"]
        job = cluster.submit(UNTIL_TOLD)
        cluster.wait_for_output(job, "up")
        refused = cluster.run("nostray", "hosts", "remove", "node2", check=False)
        assert (refused.returncode, f"still has job {job}" in refused.stderr) == (1, True)
        assert cluster.host_state("node2").state == "up"
        (cluster.work / "go").touch()
        cluster.wait_until_gone(job)

        assert cluster.run("nostray", "hosts", "remove", "node2").stdout == "removed node2\n"
        assert "node2" not in cluster.run("nostray", "hosts").stdout
        cluster.restart("master")
        assert "node2" not in cluster.run("nostray", "hosts").stdout
        assert list(cluster.records(job)[0].hosts) == ["node2"]

        cluster.run("nostray", "hosts", "admit", "node2", cluster.dir / "keys" / "node2.pub")
        (record,) = cluster.wait_until_gone(cluster.submit("true"))
        assert list(record.hosts) == ["node2"]


def test_the_masters_key_is_rotated_as_the_manual_says_and_no_job_is_lost():
    with Cluster(hosts=2, slots=1, settings=["master.reschedule=true"]) as cluster:
        jobs = [cluster.submit(UNTIL_TOLD, "-r", "y") for _ in range(3)]
        for job in jobs[:2]:
            cluster.wait_for_output(job, "up")
        old = cluster.settings("node1").master_key

        def all_up():
            wait_until(lambda: all(map(is_up, cluster.hosts)), "the hosts to report")

        def is_up(host):
            row = cluster.host_state(host)
            return row.state == "up" and row.facts.next_master_key == (
                cluster.settings(host).next_master_key or ""
            )

        def rewrite(host, keep, first):
            config = cluster.dir / f"{host}.toml"
            lines = filter(keep, config.read_text().splitlines(keepends=True))
            config.write_text("".join([first, *lines]))
            cluster.restart(host)

        line = cluster.run("nostray", "rotate-key").stdout
        assert cluster.run("nostray", "rotate-key").stdout == line
        for host in cluster.hosts:
            refused = cluster.run("nostray", "rotate-key", "--switch", check=False)
            assert (refused.returncode, host in refused.stderr) == (1, True)
            rewrite(host, None, line)
            all_up()
        cluster.run("nostray", "rotate-key", "--switch")
        cluster.restart("master")
        wait_until(lambda: cluster.log("node1").count("connected to the master") >= 3, "node1")
        all_up()
        for host in cluster.hosts:
            rewrite(host, lambda it: "master_key" not in it, line.removeprefix("next_"))
        all_up()
        assert cluster.settings("node1").master_key != old
        assert (cluster.dir / "keys" / "master.pub").read_text().strip() in line
        (cluster.work / "go").touch()
        assert [cluster.result(job).exit_code for job in jobs] == [7, 7, 7]
