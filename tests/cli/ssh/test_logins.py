"""Logins to node2 through a real sshd. tests/vm has those with pam_systemd and passwords."""

import os
import stat
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from nostray.cli.ssh.login_variables import file_text
from tests.cluster import Cluster
from tests.escapes import Witness
from tests.sshd import ROOT, Sshd
from tests.support import require, wait_until
from tests.system.jobs import line, until_exists

WHERE = (
    "echo job=$JOB_ID; grep -o '[0-9]*\\.0\\.[0-9]*/slave-login' /proc/self/cgroup | cut -d. -f1"
)


@pytest.fixture(scope="module")
def user(two_users):
    return two_users[0]


@pytest.fixture(scope="module")
def manager(two_users):
    return two_users[1]


@pytest.fixture(scope="module")
def devices(manager):
    """Two GPUs with no driver. Opening one fails, and with EPERM only if it is denied."""
    with tempfile.TemporaryDirectory(prefix="nostray-test-") as folder:
        os.chmod(folder, 0o755)
        paths = [f"{folder}/gpu{minor}" for minor in range(2)]
        for minor, path in enumerate(paths):
            os.mknod(path, stat.S_IFCHR, os.makedev(195, 200 + minor))
            os.chmod(path, 0o666)
        yield paths


@pytest.fixture(scope="module")
def cluster(manager, devices):
    settings = [
        f'master.managers=["{manager.pw_name}"]',
        'execd.gpus=["0", "1"]',
        f'execd.gpu_devices={{"0" = ["{devices[0]}"], "1" = ["{devices[1]}"]}}',
    ]
    with Cluster(hosts=2, settings=settings) as running:
        wait_until(Path(running.settings("node2").spool, "managers").exists, "a roster")
        yield running


@pytest.fixture(scope="module")
def server(cluster, user, manager):
    with Sshd(cluster, "node2", [ROOT, user, manager]) as running:
        yield running


@pytest.fixture
def sshd(server, cluster):
    server.set_policy("allow")
    yield server
    cluster.run("qdel", "-u", "*", check=False)
    wait_until(lambda: not cluster.rows(), "the jobs to end")
    # With execd dead, a record that it had yet to drop would count as a job.
    runs = Path(cluster.settings("node2").spool, "runs")
    wait_until(lambda: not any(runs.iterdir()), "their records to go")


def start_job(cluster, user, *options, script=""):
    place = () if "-pe" in options else ("-l", "h=node2")
    job = cluster.submit(f"echo up; {script}\nsleep 200", *place, *options, user=user)
    cluster.wait_for_output(job, "up")
    return job


def job_of(answer):
    """The job that a login's variables name, which must be the one whose cgroup it is in."""
    named, *cgroups = answer.split()
    job = named.removeprefix("job=")
    assert set(cgroups) == ({job} if job else set()), answer
    return int(job) if job else None


def refusal(sshd, user):
    answer = sshd.run(user, "echo inside", check=False)
    assert (answer.returncode in (254, 255), "inside" in answer.stdout) == (True, False)
    return answer.stdout + answer.stderr


def test_a_login_joins_the_newest_job_with_its_variables_and_limits(cluster, sshd, user, manager):
    start_job(cluster, user)
    job = start_job(cluster, user, "-l", "h_stack=3M", "-binding", "linear:1", "-v", "MINE=1")
    start_job(cluster, manager)
    assert job_of(sshd.run(user, WHERE).stdout) == job
    facts = "ulimit -s; grep Cpus_allowed_list /proc/self/status; echo $NSLOTS $TMPDIR; type ssh"
    assert (
        sshd.run(user, facts).stdout
        == cluster.run("nostray", "exec", job, "--", "bash", "-c", facts, user=user).stdout
    )
    told = cluster.run(*sshd.client(user, "-tt"), input="exit 3\n", check=False)
    assert (told.returncode, f"part of job {job}," in told.stdout) == (3, True)
    wait_until(lambda: "slave-login" not in cluster.run("nostray", "ps").stdout, "its task to end")


ODD = "a'b\"c $(exit) `exit` \\ #d\\!e!\\\nf\n\u00e9"


@pytest.mark.parametrize("shell", ["bash", "zsh", "tcsh", "dash"])
def test_a_login_has_the_variables_of_the_submission(cluster, sshd, user, manager, shell):
    require(os.path.exists(f"/usr/bin/{shell}"), f"needs {shell}")
    files = {"bash": ".bashrc", "zsh": ".zshenv", "tcsh": ".tcshrc", "dash": ".profile"}
    own = Path(user.pw_dir, files[shell])
    before = own.read_text() if own.exists() else ""  # the user serves other tests too
    own.write_text("setenv OWN read\n" if shell == "tcsh" else "export OWN=read\n")
    Path(user.pw_dir, ".zshrc").touch()  # or it offers to write one
    given = {"GID": "5", "status": "1", "OPTIND": "a", "BASH_VERSINFO": "1"}  # some shell's own
    given |= {"ODD": ODD, "SSH_CONNECTION": "stale", "TERM": "stale", "no name": "1"}
    job = cluster.submit("echo up; sleep 200", "-l", "h=node2", "-V", user=user, env=given)
    cluster.wait_for_output(job, "up")
    seen = cluster.work / f"seen-{shell}"
    subprocess.run(["usermod", "--shell", f"/usr/bin/{shell}", user.pw_name], check=True)
    try:
        command = sshd.run(user, "env -0").stdout
        cluster.run(*sshd.client(user, "-tt"), input=f"env -0 >{seen}; exit\n")
    finally:
        subprocess.run(["usermod", "--shell", user.pw_shell, user.pw_name], check=True)
        own.write_text(before)
    for listing in [seen.read_text()] + [command] * (shell != "dash"):
        variables = dict(each.split("=", 1) for each in listing.split("\0") if each)
        assert (variables["ODD"], variables["OWN"], variables["JOB_ID"]) == (ODD, "read", str(job))
        assert "stale" not in (variables["SSH_CONNECTION"], variables.get("TERM"))
        assert not variables.keys() & {"ZDOTDIR", "NOSTRAY_LOGIN_FILES"}
        assert ".zshenv" not in variables.get("BASH_ENV", "")

    (folder,) = Path(cluster.settings("node2").spool).glob(f"runs/{job}.*")
    for other in (None, manager):  # as when PAM runs a script of the admin's
        hooked = {"BASH_ENV": f"{folder}/.zshenv", "SHLVL": "1"}
        assert cluster.run("bash", "-c", "echo $ODD", env=hooked, user=other).stdout == "\n"
    assert cluster.run("cat", folder / "variables.sh", user=manager, check=False).returncode == 1


def test_ssh_from_a_login_reaches_the_jobs_shared_memory(cluster, sshd, user):
    job = start_job(cluster, user, script="echo $JOB_ID >/dev/shm/mark; echo made")
    cluster.wait_for_output(job, "made")
    assert sshd.run(user, "ssh localhost cat /dev/shm/mark").stdout == f"{job}\n"


def test_every_guest_has_the_jobs_gpu_and_no_other(cluster, sshd, devices, user, manager):
    start_job(cluster, manager, "-l", "gpu=1")
    job = start_job(cluster, user, "-l", "gpu=1")
    look = f"echo $CUDA_VISIBLE_DEVICES; cat {' '.join(devices)} 2>&1 | sed 's/.*: //'"
    inside = ("nostray", "exec", job, "--")
    answers = [
        sshd.run(user, look),
        cluster.run(*inside, "sh", "-c", look, user=user),
        cluster.run(*inside, "ssh", "node2", look, user=user),
    ]
    for answer in answers:
        visible, first, second = answer.stdout.splitlines()
        assert (visible, first) == ("0", "Operation not permitted")
        assert second.startswith("No such device")


def test_it_joins_the_job_that_it_came_from(cluster, sshd, user, manager):
    for owner in (user, manager):
        gate = cluster.work / f"gate-{owner.pw_uid}"
        login = line([*sshd.client(owner, "-q", runs_as=owner.pw_uid), WHERE])
        script = f"{until_exists(gate)}qrsh -inherit node1 {line([login])}; {login}; echo end"
        source = start_job(cluster, owner, "-pe", "mpi", "2", script=script)
        start_job(cluster, owner)
        gate.touch()
        cluster.wait_for_output(source, "end")
        _, *logins = cluster.output(source).removesuffix("end\n").split("job=")
        assert [job_of(each) for each in logins] == [source] * 2


def test_logins_at_once_each_get_their_own_job(cluster, sshd, user):
    jobs = {user: start_job(cluster, user), ROOT: None}
    logins = [
        (who, cluster.start(*sshd.client(who, "-q"), WHERE, stdout=subprocess.PIPE, text=True))
        for who in [user, user, user, ROOT] * 3
    ]
    for who, login in logins:
        assert job_of(login.communicate(timeout=90)[0]) == jobs[who]


def test_it_is_accounted_and_dies_with_the_job_across_a_restart(cluster, sshd, user):
    job, witness = start_job(cluster, user), Witness(cluster.work)
    # Not `ulimit -t`, which counts ticks, and on a busy host ends it early.
    burn = "timeout 30 perl -e 'do { @t = times } while $t[0] + $t[1] < 1'"
    sshd.run(user, f"{line(witness.command('double-fork', stay=False))} >/dev/null 2>&1; {burn}; :")
    staying = cluster.start(*sshd.client(user), "echo $$; sleep 100", stdout=subprocess.PIPE)
    shell = psutil.Process(int(staying.stdout.readline()))
    cluster.restart("node2")
    assert job_of(sshd.run(user, WHERE).stdout) == job
    assert witness.has_survivors()
    assert shell.is_running()
    cluster.run("qdel", job)
    usage = cluster.result(job).usage
    assert not witness.has_survivors()
    assert staying.wait(30) == 255
    assert usage.user_time + usage.system_time > 0.9
    assert cluster.leftovers(job) == []


def test_the_admin_chooses_whether_users_with_no_job_get_in(cluster, sshd, user, manager):
    start_job(cluster, manager)
    assert job_of(sshd.run(user, WHERE).stdout) is None
    sshd.set_policy("refuse")
    assert "has no job on node2" in refusal(sshd, user)
    assert [job_of(sshd.run(who, WHERE).stdout) for who in (ROOT, manager)] == [None] * 2
    job = start_job(cluster, user)
    assert job_of(sshd.run(user, WHERE).stdout) == job


def test_a_login_that_cannot_join_its_job_is_refused(cluster, sshd, user):
    job = start_job(cluster, user)
    variables = cluster.dir / "login.env"
    variables.unlink(missing_ok=True)
    variables.mkdir()
    assert "could not be put into your job" in refusal(sshd, user)
    variables.rmdir()
    cluster.run("qmod", "-sj", job)
    wait_until(lambda: "suspended" in cluster.run("nostray", "ps").stdout, "the suspension")
    assert "suspended" in refusal(sshd, user)


def test_with_execd_dead_managers_get_in_and_nobody_escapes_a_job(cluster, sshd, user, manager):
    cluster.kill("node2")
    assert job_of(sshd.run(user, WHERE).stdout) is None
    cluster.revive("node2")
    start_job(cluster, user)
    cluster.kill("node2")
    try:
        assert "execd does not answer" in refusal(sshd, user)
        sshd.set_policy("refuse")
        assert [job_of(sshd.run(who, WHERE).stdout) for who in (ROOT, manager)] == [None] * 2
    finally:
        cluster.revive("node2")


def test_nothing_that_a_user_sets_reaches_the_helper(cluster, sshd, user):
    """The loader would write these files as root."""
    trace = cluster.work / "loader"
    own = Path(user.pw_dir, ".pam_environment")
    own.write_text(f"LD_DEBUG=libs\nLD_DEBUG_OUTPUT={trace}\n")
    try:
        job = start_job(cluster, user, "-v", f"LD_DEBUG=libs,LD_DEBUG_OUTPUT={trace}")
        assert job_of(sshd.run(user, WHERE).stdout) == job
    finally:
        own.unlink()
    assert {path.stat().st_uid for path in cluster.work.glob("loader.*")} == {user.pw_uid}


def test_a_value_that_pam_env_would_misread_is_left_out():
    odd = [b"a\nLD_PRELOAD=/x", b"a#b", b"a\\", b'"a', b"a" * 2000]
    variables = {b"PATH": b"/ours", b"EMPTY": b""} | {b"V%d" % at: it for at, it in enumerate(odd)}
    assert file_text(variables, b"/bin") == b"PATH=/ours:/bin\nEMPTY=\n"


def test_only_root_can_ask_for_a_login(cluster, user):
    program = (
        "from nostray.cli.client import Client\n"
        "from nostray.common.errors import UserError\n"
        "from nostray.common.protocol.logins import *\n"
        "try: Client().ask(StartLogin(run='1.0.1', uid=0, token='a'), LoginTask)\n"
        "except UserError as error: print(error)"
    )
    assert "only root" in cluster.run("python", "-c", program, user=user).stdout
