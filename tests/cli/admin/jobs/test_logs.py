import json
import subprocess

import pytest

from tests.cli.admin.support import refusal
from tests.support import wait_until
from tests.system.jobs import until_exists

BOTH = "echo out; echo err >&2"


def qsub(cluster, script, *options, **how):
    answer = cluster.run("qsub", "-terse", "-N", "say", *options, input=script, **how)
    return int(answer.stdout.split(".")[0])


def logs(cluster, *words, **how):
    answer = cluster.run("nostray", "logs", *words, **how)
    return answer.stdout, answer.stderr


@pytest.mark.parametrize(
    ("options", "printed"),
    [
        ([], ("out\n", "err\n")),
        (["-cwd", "-j", "y"], ("out\nerr\n", "")),
        (["-cwd", "-o", "both.$JOB_ID", "-e", "both.$JOB_ID"], ("out\nerr\n", "")),
        (["-cwd", "-o", ".", "-e", "/dev/null"], ("out\n", "")),
        (["-o", "~/$HOSTNAME.$JOB_NAME.$JOB_ID", "-l", "h=node3"], ("out\n", "err\n")),
    ],
)
def test_it_finds_the_files_of_a_finished_job(cluster, two_users, options, printed):
    job = qsub(cluster, BOTH, *options, user=two_users[0])
    cluster.result(job)
    assert logs(cluster, job, user=two_users[0], host="node2") == printed


def test_following_waits_for_the_start_outlasts_the_master_and_ends_with_the_job(cluster):
    job = qsub(cluster, f"echo one; {until_exists('gate')}printf 'two \\377'", "-cwd", "-h")
    assert "has not started" in refusal(cluster, "logs", job)
    follower = cluster.start("nostray", "logs", "-f", job, stdout=subprocess.PIPE)
    cluster.run("qrls", job)
    assert follower.stdout.readline() == b"one\n"

    files = [str(cluster.work / f"say.{kind}{job}") for kind in "oe"]
    assert logs(cluster, job) == ("one\n", "")
    for command in (("qstat", "-j"), ("nostray", "inspect")):
        shown = cluster.run(*command, job).stdout
        assert all(path in shown for path in files)
    cluster.restart("master")
    (cluster.work / "gate").touch()
    assert (follower.communicate(timeout=60)[0], follower.returncode) == (b"two \xff", 0)
    report = json.loads(cluster.run("nostray", "inspect", "--json", job).stdout)
    assert report["files"] == {str(job): files}


def test_one_task_of_an_array_must_be_named(cluster):
    job = qsub(cluster, "echo $SGE_TASK_ID", "-cwd", "-t", "1-3")
    cluster.wait_until_gone(job)
    assert logs(cluster, f"{job}.2") == ("2\n", "")
    assert "name one task" in refusal(cluster, "logs", job, status=2)


def test_it_is_read_as_the_caller_and_refused_to_others(cluster, two_users):
    owner, other = two_users
    secret = cluster.work / "secret"
    secret.write_text("root's own")
    secret.chmod(0o600)
    job = qsub(cluster, f"ln -sf {secret} $SGE_STDOUT_PATH; {BOTH}", "-cwd", user=owner)
    cluster.result(job)
    answer = cluster.run("nostray", "logs", job, user=owner, check=False)
    assert (answer.returncode, answer.stdout) == (1, "")
    assert "Permission denied" in answer.stderr
    assert "is not yours" in refusal(cluster, "logs", job, user=other)


def test_what_cannot_be_shown_is_explained(cluster):
    removed = qsub(cluster, "rm $SGE_STDOUT_PATH", "-cwd", "-j", "y")
    piped = qsub(cluster, "rm $SGE_STDOUT_PATH; mkfifo $SGE_STDOUT_PATH", "-cwd", "-j", "y")
    discarded = qsub(cluster, BOTH, "-o", "/dev/null", "-j", "y")
    wait_until(lambda: not cluster.rows(), "the jobs to end")
    assert "It was removed" in refusal(cluster, "logs", removed)
    assert "not a regular file" in refusal(cluster, "logs", piped)
    assert "keeps no output" in refusal(cluster, "logs", discarded)
    assert "knows no job" in refusal(cluster, "logs", 99999)


def test_a_device_that_the_job_names_is_not_even_opened(cluster):
    """With no terminal, opening this one fails, and the message would then be another."""
    job = qsub(cluster, "ln -sf /dev/tty $SGE_STDOUT_PATH", "-cwd", "-j", "y")
    cluster.result(job)
    answer = cluster.run("nostray", "logs", job, check=False, start_new_session=True)
    assert "not a regular file" in answer.stderr
