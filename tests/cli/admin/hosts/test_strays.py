import os
import pwd
import shlex
import subprocess

import pytest

from nostray.cli.admin.hosts.stray_rules import Process, find_strays
from tests.cli.admin.support import ask, refusal, start_escaper
from tests.cluster import Cluster
from tests.escapes import Witness
from tests.support import IS_ROOT, require

USER = 54321
CALLER = 30


@pytest.fixture
def user():
    """Its own, so that no other test's process can be taken for its stray."""
    require(IS_ROOT, "needs root, to make a user")
    name = f"nostray-{os.urandom(3).hex()}-s"
    subprocess.run(["useradd", "--no-create-home", "--home-dir", "/", name], check=True)
    yield pwd.getpwnam(name)
    subprocess.run(["userdel", "--force", name], capture_output=True)


@pytest.mark.parametrize("backend", ["auto", "subreaper"])
def test_only_a_stray_is_listed_and_it_dies_only_on_request(user, backend):
    with Cluster(hosts=2, backend=backend) as cluster:
        job, in_job = start_escaper(cluster, "double-fork", host="node2", user=user)
        stray = Witness(cluster.work)
        first = cluster.start(*stray.command("ignore-term"), user=user, start_new_session=True)
        stray.wait_until_escaped()
        cluster.kill("node2")
        only = ["strays", "--user", user.pw_name]

        listed = ask(cluster, *only, status=1)["strays"]
        assert len(listed) == 2
        assert all(first.pid in (it["pid"], it["parent"]) for it in listed)
        assert not ask(cluster, *only, "--older-than", "1h", "--kill")["strays"]
        (job_pid,) = in_job.escaped_pids()
        assert "not a stray" in refusal(cluster, *only, "--pid", job_pid, "--kill")
        assert stray.has_survivors()

        # From a shell of that user's, with a second process in its session.
        line = f"sleep 60 & nostray {shlex.join(only)} --kill && kill $!; wait $!; echo $?"
        shell = cluster.run("bash", "-c", line, user=user, start_new_session=True)
        assert shell.stdout.endswith("none of them is left\n143\n")
        assert not stray.has_survivors()
        assert in_job.has_survivors()
        assert cluster.state(job) == "r"


def process(pid, parent=1, uid=USER, cgroup="/user.slice/session-9.scope", **fields):
    usual = {"session": pid, "terminal": 0, "started": pid, "name": b"a.out", "dead": False}
    return Process(pid=pid, parent=parent, uid=uid, cgroups=(cgroup,), **(usual | fields))


def strays_among(*others):
    login = "/user.slice/session-1.scope"
    machine = [
        process(1, parent=0, uid=0, cgroup="/init.scope"),
        process(10, uid=USER + 1, name=b"tmux", cgroup=login),
        process(20, parent=10, uid=USER + 1, name=b"bash", terminal=7, cgroup=login),
        process(CALLER, parent=20, uid=0, name=b"sudo", terminal=8, cgroup=login),
        *others,
    ]
    return [each.pid for each in find_strays({each.pid: each for each in machine}, CALLER)]


@pytest.mark.parametrize(
    "stray",
    [
        process(99),
        process(99, uid=1_234_567_890),
        process(99, cgroup="/system.slice/ssh.service"),
        process(99, cgroup="/system.slice/cron.service"),
        process(99, cgroup="/user.slice/user@54321.service/app.slice/run-1.scope"),
    ],
)
def test_these_are_strays(stray):
    assert strays_among(stray) == [99]


@pytest.mark.parametrize(
    "family",
    [
        [process(99, uid=0)],
        [process(99, uid=33)],
        [process(99, uid=65534)],
        [process(99, uid=61200)],
        [process(99, dead=True)],
        [process(99, cgroup="/system.slice/licence-server.service")],
        [process(99, cgroup="/user.slice/user@54321.service/init.scope")],
        [process(99, cgroup="/system.slice/docker-1f2e.scope")],
        [process(99, cgroup="/nostray-abc-node1/7.0.9/master")],
        [process(99, cgroup="/slurm/uid_54321/job_12/step_0")],
        [process(98, uid=0, name=b"nostray-shepher"), process(99, parent=98)],
        [process(98, uid=0, name=b"sge_shepherd"), process(99, parent=98)],
        [process(99, session=20)],
        [process(99, terminal=7)],
        [process(99, parent=10)],
        [process(99, parent=98)],
        [process(98, uid=0, started=500), process(99, parent=98)],
    ],
)
def test_these_are_not(family):
    assert strays_among(*family) == []
