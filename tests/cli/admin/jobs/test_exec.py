"""The job runs on node2 and node3, and `nostray exec` is called on node1."""

import os
import pty
import re
import subprocess

import psutil
import pytest

from nostray.cli.client import RequestError
from nostray.common.protocol.qrsh import StartTask
from nostray.common.protocol.user_master import Failure, Problem
from tests.cli.admin.support import refusal
from tests.support import paths_beneath, wait_until

ELSEWHERE = ("-pe", "mpi", "2", "-l", "h=node2|node3")
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}


@pytest.fixture
def start_job(cluster):
    jobs = []

    def start(*options, **how):
        jobs.append(cluster.submit("echo up; sleep 200", *ELSEWHERE, *options, **how))
        cluster.wait_for_output(jobs[-1], "up")
        return jobs[-1]

    yield start
    for job in jobs:
        cluster.run("qdel", job, check=False)
        cluster.wait_until_gone(job)
        assert cluster.leftovers(job) == []


def start_shell(cluster, job):
    """Returns the client, and the shell that it talks to."""
    client = cluster.start("nostray", "exec", job, "--", "sh", **PIPES)
    print("echo $$", file=client.stdin)
    return client, psutil.Process(int(client.stdout.readline()))


def test_a_command_has_the_jobs_variables_limits_and_directory_on_any_host(cluster, start_job):
    job = start_job("-v", "MINE=a b", "-l", "h_stack=3M", "-N", "named")
    script = 'cat; echo "$1|$JOB_ID|$JOB_NAME|$HOSTNAME|$MINE|$PWD|$(ulimit -s)" >&2; exit 5'
    head, other = cluster.rows(job)[0].hosts
    for host, words in ((head, [job]), (other, ["named", "--host", other])):
        command = ("nostray", "exec", *words, "--", "sh", "-c", script, "sh", "$x --")
        answer = cluster.run(*command, input="in\n", check=False)
        assert (answer.returncode, answer.stdout) == (5, "in\n")
        assert answer.stderr == f"$x --|{job}|named|{host}|a b|{cluster.work}|3072\n"
    assert "not found" in refusal(cluster, "exec", job, "--", "nothing-such", status=127)
    assert cluster.state(job) == "r"


def test_a_shell_has_a_terminal(cluster, start_job):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    client = cluster.start("nostray", "exec", start_job(), **streams)
    os.write(ours, b"[ -t 0 -a -t 1 ] && exit $((6 * 7))\n")
    assert client.wait(60) == 42
    os.close(ours)
    os.close(theirs)


def test_it_outlasts_each_daemon_and_ends_with_the_job(cluster, start_job):
    job = start_job()
    client, shell = start_shell(cluster, job)
    for daemon in ("master", *cluster.hosts):
        cluster.restart(daemon)
    print("echo still", file=client.stdin)
    assert client.stdout.readline() == "still\n"
    cluster.run("qdel", job)
    cluster.result(job)
    assert not shell.is_running()
    assert client.wait(60) == 137


def test_it_ends_with_its_client_even_if_both_execds_were_down(cluster, start_job):
    job = start_job()
    client, shell = start_shell(cluster, job)
    print("echo; exec sleep 100", file=client.stdin)
    client.stdout.readline()
    for host in cluster.hosts:
        cluster.kill(host)
    client.kill()
    client.wait()
    for host in cluster.hosts:
        cluster.revive(host)
    wait_until(lambda: not shell.is_running(), "the command to end")
    wait_until(lambda: not paths_beneath(cluster.dir, "wills/*"), "node1 to forget it")
    assert cluster.state(job) == "r"


def test_one_such_task_can_be_killed_by_the_name_that_ps_shows(cluster, start_job):
    job = start_job()
    first, _ = start_shell(cluster, job)
    (name,) = re.findall(r"slave-exec-\w{6}\b", cluster.run("nostray", "ps", job).stdout)
    second, shell = start_shell(cluster, job)
    cluster.run("nostray", "kill", job, "--task", name)
    assert (first.wait(60) > 128, second.poll(), shell.is_running()) == (True, None, True)


def test_only_the_owner_gets_in(cluster, start_job, two_users):
    owner, other = two_users
    job = start_job(user=owner)
    assert cluster.run("nostray", "exec", job, "--", "id", "-u", user=owner).stdout.split() == [
        str(owner.pw_uid)
    ]
    for user in (other, None):
        assert "is not yours" in refusal(cluster, "exec", job, "--", "true", user=user, status=125)
    # The daemons refuse too, on a host of the job or not.
    request = StartTask(job=job, array_task=0, host="node2", task="exec-1", words=[b"true"])
    for host in ("node1", "node2"):
        with pytest.raises(RequestError, match="is not yours") as refused:
            cluster.ask(request, Failure, host)
        assert refused.value.problem == Problem.DENIED


def test_a_job_that_cannot_be_entered_is_explained(cluster, start_job):
    def why(*words):
        return refusal(cluster, "exec", *words, "--", "true", status=125)

    job = start_job()
    assert "its hosts are node" in why(job, "--host", "node1")
    assert "put -- before" in refusal(cluster, "exec", job, "ls", "-l", status=2)
    cluster.run("qmod", "-sj", job)
    assert "suspended" in why(job)
    held = cluster.submit("true", "-h")
    assert "has not started" in why(held)
    cluster.run("qrls", held)
    cluster.result(held)
    assert "is over" in why(held)
