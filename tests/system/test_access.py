"""Each access rule, between two real unprivileged users, and between hosts."""

import grp
import os
import shutil

import pytest
import tomlkit

from nostray.common.config import load_settings, read_table
from nostray.common.daemon.keys import ensure_key_pair
from nostray.execd.boundary.shared_memory import SharedMemory
from nostray.execd.config import ExecdSettings
from tests.cluster import Cluster
from tests.support import wait_until

SECRET = "a-secret-of-the-first-user"


@pytest.fixture
def victim(cluster, two_users):
    """A running parallel job of the first user's."""
    job = cluster.submit(
        "echo up $SGE_JOB_SPOOL_DIR $TMPDIR; sleep 100",
        *("-pe", "mpi", "3", "-v", f"TOKEN={SECRET}"),
        user=two_users[0],
    )
    cluster.wait_for_output(job, "\n")
    yield job
    assert cluster.state(job) == "r"
    cluster.run("nostray", "kill", job, user=two_users[0])


def test_a_job_runs_as_its_owner_with_their_groups_whatever_it_claims(cluster, two_users):
    first, second = two_users
    done = cluster.run(
        *("qrsh", "-V", "-pe", "mpi", "3", "id -un; qrsh -inherit node3 'id -un; id -Gn; pwd'"),
        user=first,
        env={"USER": "root", "LOGNAME": "root"},
    )
    owner, slave_owner, groups, directory = done.stdout.splitlines()
    assert owner == slave_owner == first.pw_name
    assert set(groups.split()) == {grp.getgrgid(user.pw_gid).gr_name for user in (first, second)}
    assert directory == first.pw_dir


@pytest.mark.parametrize(
    "command", [["qdel"], ["qdel", "-f"], ["qmod", "-sj"], ["qhold"], ["nostray", "kill"]]
)
def test_another_user_cannot_control_a_job(cluster, two_users, victim, command):
    assert cluster.run(*command, victim, user=two_users[1], check=False).returncode != 0


def test_another_user_cannot_see_a_jobs_environment(cluster, two_users, victim):
    assert SECRET in cluster.run("qstat", "-j", victim, user=two_users[0]).stdout
    for command in (["qstat", "-j"], ["qstat", "-xml", "-j"], ["nostray", "inspect", "--json"]):
        done = cluster.run(*command, victim, user=two_users[1], check=False)
        assert SECRET not in done.stdout + done.stderr


def test_another_user_cannot_read_a_jobs_files_or_the_daemons(cluster, two_users, victim):
    _, spool, scratch = cluster.output(victim).split()
    secrets = [f"{spool}/script", f"{spool}/allocation", scratch]
    secrets += [*cluster.dir.glob("master.db*"), *cluster.dir.glob("keys/*.key")]
    for path in secrets:
        assert os.path.exists(path)
        assert cluster.run("test", "-r", path, user=two_users[1], check=False).returncode == 1, path


def test_another_user_cannot_add_a_task(cluster, two_users, victim):
    done = cluster.run(
        *("qrsh", "-pe", "mpi", "3", f"JOB_ID={victim} qrsh -inherit node2 id"),
        user=two_users[1],
        check=False,
    )
    assert (done.returncode, done.stdout) == (1, "")


def test_output_files_are_opened_as_the_owner(cluster, two_users):
    target = cluster.work / "roots-own"
    target.write_text("kept")
    job = cluster.submit("echo overwritten", "-o", target, user=two_users[0])
    wait_until(lambda: cluster.state(job) == "Eqw", "the job to fail")
    assert target.read_text() == "kept"
    cluster.run("qdel", job)


def test_only_managers_manage_and_root_runs_nothing_unless_allowed(two_users):
    manager, user = two_users
    settings = [f'master.managers=["{manager.pw_name}"]', "master.allow_root=false"]
    with Cluster(hosts=1, settings=settings) as cluster:
        assert "allow_root" in cluster.run("qsub", "-b", "y", "true", check=False).stderr
        assert cluster.run("nostray", "drain", "node1", user=user, check=False).returncode != 0
        job = cluster.submit("sleep 100", user=user)
        cluster.run("nostray", "kill", job, user=manager)
        cluster.run("nostray", "drain", "node1", user=manager)


def test_an_ordinary_users_cluster_serves_that_user_alone(two_users):
    owner, stranger = two_users
    with Cluster(hosts=2, user=owner) as cluster:
        script = "qrsh -inherit node2 id -un"
        assert cluster.run("qrsh", "-pe", "mpi", "2", script).stdout.strip() == owner.pw_name
        refused = cluster.run("qrsh", "id", user=stranger, check=False)
        assert refused.returncode == 1
        assert "serves only the user who started it" in refused.stderr


def test_one_users_connections_cannot_crowd_out_anothers(two_users):
    greedy, other = two_users
    with Cluster(hosts=1, settings=["execd.connections_per_user=2"]) as cluster:
        for _ in range(2):
            cluster.start("qsub", "-h", "-sync", "y", "-b", "y", "true", user=greedy)
        wait_until(lambda: len(cluster.rows()) == 2, "both jobs")
        assert "2 connections" in cluster.run("qstat", user=greedy, check=False).stderr
        cluster.run("qstat", user=other)


class TestKeys:
    @pytest.fixture
    def small(self):
        with Cluster(hosts=2, backend="subreaper", settings=["execd.report_interval=0.3"]) as up:
            yield up
            extra = up.dir / "extra.toml"
            shm = extra.exists() and SharedMemory(load_settings(ExecdSettings, extra))
        if shm:  # `up` knows nothing of that host
            shm.remove_from_host()

    def start_execd(self, cluster, **changes):
        """A third execd, with node2's settings but a spool and sockets of its own."""
        table = read_table(cluster.dir / "node2.toml")
        folder = cluster.dir / "extra"
        table.update(
            spool=str(folder),
            scratch=str(cluster.work),
            socket=f"{folder}.sock",
            pid_file=f"{folder}.pid",
            listen=table["listen"].replace("127.0.0.1", "127.0.0.2"),
            **changes,
        )
        (cluster.dir / "extra.toml").write_text(tomlkit.dumps(table))
        (cluster.dir / "extra.pid").write_text("0")
        cluster.revive("extra")

    def refusal(self, cluster, logged):
        wait_until(lambda: logged in cluster.log("master"), "the master to log its refusal")
        return cluster.run("qstat", host="extra", check=False).stderr

    def test_a_key_is_refused_until_it_is_added_and_again_once_revoked(self, small):
        key = small.root / "node3.key"
        ensure_key_pair(key)
        self.start_execd(small, host="node3", key_file=str(key))
        assert "does not admit this host's key" in self.refusal(small, "refused an unknown key")
        shutil.copy(key.with_suffix(".pub"), small.dir / "hosts")
        wait_until(lambda: small.run("qstat", host="extra", check=False).returncode == 0, "node3")
        (small.dir / "hosts" / "node3.pub").unlink()
        wait_until(lambda: small.host_state("node3").state != "up", "the key to be revoked")
        assert small.run("qstat", host="extra", check=False).returncode == 1

    def test_a_wait_outlasts_a_key_that_was_briefly_revoked(self, small):
        waiter = small.start("qsub", "-sync", "y", "-h", "-cwd", "-b", "y", "exit 5")
        (row,) = wait_until(small.rows, "the job")
        key = small.dir / "hosts" / "node1.pub"
        aside = key.rename(small.root / "aside")
        wait_until(lambda: "revoked" in small.log("master"), "the revocation")
        aside.rename(key)
        small.run("qrls", row.job, host="node2")
        assert waiter.wait(30) == 5

    def test_a_key_cannot_claim_another_hosts_name(self, small):
        self.start_execd(small, host="node7")
        assert "this key belongs to node2" in self.refusal(small, "cannot speak for node7")

    def test_a_second_execd_with_the_same_name_is_refused(self, small):
        self.start_execd(small)
        assert "another execd is running as node2" in self.refusal(small, "another execd")
        assert small.run("qrsh", "-l", "h=node2", "echo $NOSTRAY_SOCKET").stdout.endswith(
            "node2.sock\n"
        )


def test_an_owner_cannot_outlast_a_queues_maximum_by_suspending(two_users):
    settings = ['master.queues."all.q".max_resources={h_rt=8}']
    with Cluster(hosts=1, settings=settings) as cluster:
        job = cluster.submit("echo up; sleep 100", user=two_users[0])
        cluster.wait_for_output(job, "up")
        wait_until(
            lambda: not cluster.run("qmod", "-sj", job, user=two_users[0], check=False).returncode,
            "the suspension",
        )
        (record,) = cluster.wait_until_gone(job, 60)
        assert record.result.reason == "time-limit"
        assert any(it.text.startswith("suspended by") for it in record.timeline)
