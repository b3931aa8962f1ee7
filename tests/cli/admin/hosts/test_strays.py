import os
import pwd
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from nostray.execd.inspection.stray_rules import Process, find_strays
from tests.cli.admin.support import ask, refusal, start_escaper
from tests.cluster import Cluster
from tests.escapes import Witness
from tests.support import COMMANDS, IS_ROOT, require, wait_until
from tests.system.jobs import until_exists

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


def test_every_host_can_be_asked_and_clients_are_spared(user, two_users):
    with Cluster(hosts=2) as cluster:
        how = {"user": user, "start_new_session": True, "stdout": subprocess.PIPE, "text": True}
        stray = Witness(cluster.work)
        cluster.start(*stray.command("ignore-term"), user=user, start_new_session=True)
        stray.wait_until_escaped()
        work = f"'echo $JOB_ID; {until_exists(cluster.work / 'gate')}'"
        clients = [
            cluster.start("bash", "-c", f"{qrsh} -cwd {work} | cat; exit $PIPESTATUS", **how)
            for qrsh in ("qrsh", COMMANDS / "qrsh")
        ]
        jobs = [int(client.stdout.readline()) for client in clients]
        waits = ("qsub", "-sync", "y", "-cwd", "-terse", "-b", "y", "-hold_jid", jobs[0], "true")
        clients.append(cluster.start(*waits, **how))
        clients[-1].stdout.readline()
        clients.append(cluster.start("qlogin", "-now", "n", "-hold_jid", jobs[0], **how))
        wait_until(lambda: len(cluster.rows()) == 4, "qlogin's job")
        everywhere = ["strays", "--all-hosts", "--user", user.pw_name]

        listed = ask(cluster, *everywhere, status=1)["strays"]
        assert [it["host"] for it in listed] == ["node1"] * 2
        other = cluster.run("nostray", *everywhere, "--kill", user=two_users[0], check=False)
        assert (other.returncode, "only managers may" in other.stderr) == (3, True)
        assert "name that host" in refusal(cluster, *everywhere, "--pid", 1, status=2)
        assert stray.has_survivors()

        line = "sleep 60 & nostray strays --host node2 --all --kill && kill $!; wait $!; echo $?"
        shell = cluster.run("bash", "-c", line, user=user, start_new_session=True)
        assert shell.stdout.endswith("none of them is left\n143\n")
        assert not stray.has_survivors()
        assert not ask(cluster, "strays", "--user", user.pw_name, "--kill")["strays"]
        login = clients.pop()
        assert login.poll() is None
        login.kill()
        login.communicate()
        (cluster.work / "gate").touch()
        for client in clients:
            client.communicate(timeout=60)
        assert [client.returncode for client in clients] == [0] * 3


def test_a_client_is_known_by_its_sockets_and_not_by_its_name(user):
    with Cluster() as cluster:
        how = {"user": user, "start_new_session": True, "stdout": subprocess.PIPE, "text": True}
        (cluster.work / "qsub").symlink_to(shutil.which("sleep"))
        namesake = cluster.start(cluster.work / "qsub", "100", **how)
        program = "import sys, nostray.cli.main as m; m.run_and_exit('qrsh', sys.argv[1:])"
        work = f"echo up; {until_exists(cluster.work / 'gate')}"
        renamed = cluster.start("python", "-c", program, "-cwd", work, **how)
        program = (
            "import os, socket, time; s = socket.socket(socket.AF_UNIX); "
            "s.connect(os.environ['NOSTRAY_SOCKET']); print(flush=True); time.sleep(100)"
        )
        plain = cluster.start("python", "-c", program, **how)
        for client in (renamed, plain):
            client.stdout.readline()
        only = ["strays", "--user", user.pw_name]
        assert [it["pid"] for it in ask(cluster, *only, status=1)["strays"]] == [namesake.pid]

        cluster.kill("node1")
        ask(cluster, *only, "--kill")
        cluster.revive("node1")
        (cluster.work / "gate").touch()
        for process in (namesake, plain, renamed):
            process.communicate(timeout=60)
        assert (namesake.returncode, plain.returncode, renamed.returncode) == (-9, -9, 0)
        alone = cluster.start("nostray", "run", "--", "sh", "-c", "echo up; sleep 100", **how)
        alone.stdout.readline()
        assert not ask(cluster, *only)["strays"]
        alone.terminate()
        alone.communicate()


def test_a_clients_pipeline_is_spared_beyond_its_process_group(user):
    with Cluster(hosts=1) as cluster:
        gate = until_exists(cluster.work / "gate")
        (cluster.work / "feed").write_text(f"echo up; {gate}echo last")
        line = (
            "setsid sleep 100 & "  # it shares the pipeline's last pipe, and only writes to it too
            "setsid sh feed | setsid cat | setsid qrsh cat | setsid cat | setsid cat"
        )
        how = {"user": user, "start_new_session": True, "stdout": subprocess.PIPE, "text": True}
        shell = cluster.start("bash", "-c", line, **how)
        assert shell.stdout.readline() == "up\n"
        killed = ask(cluster, "strays", "--user", user.pw_name, "--kill")["strays"]
        (cluster.work / "gate").touch()
        assert (len(killed), shell.communicate(timeout=60)[0]) == (1, "last\n")


def test_the_drmaa_helper_has_its_name_also_behind_a_wrapper():
    ours, theirs = socket.socketpair()
    program = "from nostray.cli.drmaa.helper import main; main()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=theirs) as helper, ours, theirs:
        name = Path(f"/proc/{helper.pid}/comm")
        wait_until(lambda: name.read_text() == "nostray-drmaa\n", "its name")


def process(pid, parent=1, uid=USER, cgroup="/user.slice/session-9.scope", **fields):
    usual = {
        "group": pid,
        "session": pid,
        "terminal": 0,
        "started": pid,
        "name": b"a.out",
        "dead": False,
    }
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
        process(99, name=b"qrsh"),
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
        [process(97), process(98, parent=97, is_client=True), process(99, parent=97, group=98)],
        [process(98, name=b"snakemake"), process(99, parent=98, name=b"nostray-drmaa")],
        [process(97), process(98, parent=97, name=b"nostray-keeper"), process(99, group=97)],
        [process(99, session=20)],
        [process(99, terminal=7)],
        [process(99, parent=10)],
        [process(99, parent=98)],
        [process(98, uid=0, started=500), process(99, parent=98)],
    ],
)
def test_these_are_not(family):
    assert strays_among(*family) == []
