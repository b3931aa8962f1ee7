"""Logins through Debian's own sshd and PAM stack, with pam_systemd in it."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support import wait_until
from tests.vm.installed import EXECD, NOSTRAY, TIMEOUT, Job, cgroups_of, run

STACK = Path("/etc/pam.d/sshd")
WAYS = ("publickey", "password", "keyboard-interactive")
SSHD = """\
KbdInteractiveAuthentication yes
AuthorizedKeysFile /etc/ssh/test_key.pub
LoginGraceTime 0
"""


def ssh(user, way, command):
    options = (
        *(f"PreferredAuthentications={way}", "KexAlgorithms=curve25519-sha256"),
        *("StrictHostKeyChecking=no", "NumberOfPasswordPrompts=1"),
    )
    words = ["ssh", "-i", "/etc/ssh/test_key", *(f"-o{each}" for each in options)]
    return subprocess.Popen(
        [*words, f"{user}@127.0.0.1", command],
        env=os.environ | {"SSH_ASKPASS": "/bin/askpass", "SSH_ASKPASS_REQUIRE": "force"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.fixture(scope="module", autouse=True)
def _sshd(installed):
    before = STACK.read_text()
    run("chpasswd", "--crypt-method=SHA256", input="alice:secret\n")
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "/etc/ssh/test_key")
    askpass = Path("/bin/askpass")
    askpass.write_text("#!/bin/sh\necho secret\n")
    askpass.chmod(0o755)
    Path("/etc/ssh/sshd_config.d/test.conf").write_text(SSHD)
    run("systemctl", "start", "ssh")
    run(NOSTRAY, "setup", "node", "--pam-refuse")
    yield
    run(NOSTRAY, "setup", "node", "--no-pam")
    assert STACK.read_text() == before
    # Other tests expect alice to have no process.
    run("systemctl", "stop", "ssh", f"user@{os.stat('/home/alice').st_uid}.service")


@pytest.mark.usefixtures("running")
def test_each_way_in_leads_into_the_job_and_ends_with_it():
    refused = ssh("alice", "keyboard-interactive", "echo inside")
    out, err = refused.communicate(timeout=TIMEOUT)
    assert (refused.returncode, out, "has no job on n1" in err) == (255, "", True), err

    job = Job("-l", "h_rss=200M", "-v", "MINE=1")
    # A login shell, since /etc/profile sets PATH anew.
    report = (
        "echo $$ ${MINE:+$JOB_ID} ${XDG_SESSION_ID:-none} $(bash -lc 'type -p ssh'); exec sleep 600"
    )
    logins = [ssh("alice", way, report) for way in WAYS]
    pids = []
    for login in logins:
        said = login.stdout.readline()
        assert len(said.split()) == 4, said + login.stderr.read()
        pid, named, session, which = said.split()
        assert (int(named), session != "none", "/utilbin/" in which) == (job.id, True, True)
        pids.append(int(pid))

    run("systemctl", "daemon-reload")
    run("systemctl", "stop", EXECD)
    assert ssh("root", "publickey", "echo in").communicate(timeout=TIMEOUT)[0] == "in\n"
    run("systemctl", "start", EXECD)
    for hierarchy, path in cgroups_of(job.pid).items():
        if f"/{job.id}.0." in path:
            run_cgroup = path.removesuffix("/master")
            assert all(cgroups_of(pid)[hierarchy].startswith(run_cgroup) for pid in pids), hierarchy
    assert all("/slave-login-" in cgroups_of(pid)[""] for pid in pids)

    job.finish("exit 4")
    assert job.result().exit_code == 4
    for login in logins:
        login.communicate(timeout=TIMEOUT)
    wait_until(lambda: not any(os.path.exists(f"/proc/{pid}") for pid in pids), "init to reap them")
