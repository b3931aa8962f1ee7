"""qrsh and nostray-rsh with pipes and files."""

import hashlib
import os
import random
import select
import shlex
from subprocess import PIPE

import pytest

from nostray.common.jobs.stream_window import WINDOW_BYTES
from tests.support import wait_until


def in_parallel_job(grid, script):
    """Runs the script with a slot on each host, and $OTHER naming one that is not the head."""
    job = grid.submit(
        f"OTHER=$(awk 'NR == 2 {{print $1}}' $PE_HOSTFILE)\n{script}", "-pe", "mpi", 3
    )
    grid.wait_until_gone(job, timeout=90)
    return grid.output(job)


def test_binary_streams_arrive_whole_and_apart(grid):
    data = random.Random(1).randbytes(5 * WINDOW_BYTES + 1)
    answer = grid.run("qrsh", "-l", "h=node2", "tee /dev/stderr", input=data, text=False)
    assert answer.stdout == data
    assert answer.stderr == data


def test_a_full_stdout_holds_up_neither_stdin_nor_stderr(grid):
    command = f"head -c {4 * WINDOW_BYTES} /dev/zero & cat >&2; wait"
    qrsh = grid.start("qrsh", command, stdin=PIPE, stdout=(pipe := os.pipe())[1], stderr=PIPE)
    wait_until(lambda: not select.select([], [pipe[1]], [], 0)[1], "stdout to fill")
    assert os.get_blocking(pipe[1])
    os.close(pipe[1])
    qrsh.stdin.write(b"ping\n")
    qrsh.stdin.close()
    assert qrsh.stderr.readline() == b"ping\n"
    with open(pipe[0], "rb") as output:
        assert len(output.read()) == 4 * WINDOW_BYTES
    assert qrsh.wait(30) == 0


def test_a_reader_that_leaves_ends_the_writer(grid):
    answer = grid.run("bash", "-c", "qrsh yes | head -n 1; echo ${PIPESTATUS[0]}")
    assert (answer.stdout, answer.stderr) == ("y\n141\n", "")


def test_output_that_cannot_be_written_is_a_failure(grid):
    answer = grid.run("bash", "-c", "qrsh echo lost >/dev/full", check=False)
    assert answer.returncode == 1
    assert "cannot write to stdout: No space left on device" in answer.stderr


def test_closed_streams_do_no_harm(grid):
    assert grid.run("bash", "-c", "qrsh 'cat; echo x; exit 4' <&- >&-; echo $?").stdout == "4\n"


def test_a_shell_reads_commands_from_a_pipe(grid):
    assert grid.run("qrsh", input="echo $JOB_NAME\n").stdout.endswith("QRLOGIN\n")


def test_piped_input_ends_on_a_terminal_too(grid):
    answer = grid.run("qrsh", "-pty", "y", "test -t 0 && wc -c", input="one\ntwo")
    assert answer.stdout.endswith("7\n")


def test_the_slot_is_free_when_qrsh_returns(grid):
    grid.run("bash", "-ec", "for i in 1 2 3 4 5; do qrsh -pe mpi 12 true; done")
    assert grid.rows() == []


def test_input_is_left_alone_while_the_job_waits(grid):
    blocker = grid.submit("sleep 60", "-pe", "mpi", 12)
    wait_until(lambda: grid.state(blocker) == "r", "the cluster to fill")
    (grid.work / "typed").write_text("\nearly\n")
    with open(grid.work / "typed") as typed:
        qrsh = grid.start("qrsh", "-now", "n", "cat", stdin=typed, stdout=PIPE)
        wait_until(lambda: len(grid.rows()) == 2, "qrsh to queue")
        assert os.lseek(typed.fileno(), 0, os.SEEK_CUR) == 0
        grid.run("qdel", blocker)
        assert qrsh.communicate(timeout=30)[0] == b"\nearly\n"


@pytest.mark.parametrize(("options", "status"), [(["-h", "-now", "n"], 1), ([], 137)])
def test_deleting_the_job_ends_qrsh(grid, options, status):
    qrsh = grid.start("qrsh", *options, "echo; sleep 60", stdout=PIPE, stderr=PIPE, text=True)
    if not options:
        qrsh.stdout.readline()
    (row,) = wait_until(grid.rows, "the job")
    grid.run("qdel", row.job)
    assert "deleted" in qrsh.communicate(timeout=30)[1]
    assert qrsh.returncode == status


def test_killing_qrsh_ends_the_job(grid):
    qrsh = grid.start("qrsh", "-l", "h=node3", "echo $JOB_ID; sleep 60", stdout=PIPE)
    job = int(qrsh.stdout.readline())
    qrsh.kill()
    grid.wait_until_gone(job)
    assert grid.leftovers(job) == []


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-wd", "/absent", "true"], "can't chdir to /absent"),
        (["-noshell", "/absent"], "/absent"),
        (["-l", "h_rt=0.3", "sleep 60"], "time-limit"),
    ],
)
def test_an_unusual_ending_is_explained(grid, words, cause):
    answer = grid.run("qrsh", *words, check=False)
    assert answer.returncode != 0
    assert cause in answer.stderr
    assert grid.rows() == []


def test_a_slave_task_that_dies_by_a_signal_does_not_end_the_job(grid):
    script = "qrsh -inherit $OTHER 'kill -9 $$'; echo $?; qrsh -inherit $OTHER echo still here"
    assert in_parallel_job(grid, script) == "137\nstill here\n"


def test_nostdin_gives_an_end_of_file_and_leaves_the_input(grid):
    assert (
        in_parallel_job(grid, "echo kept | { qrsh -inherit -nostdin $OTHER cat; rev; }") == "tpek\n"
    )


def test_a_host_outside_the_job_is_refused_with_the_remedy(grid):
    output = in_parallel_job(grid, "qrsh -inherit node9 true; echo $?")
    assert 'execution daemon on host "node9" didn\'t accept task\n' in output
    assert "$PE_HOSTFILE" in output
    assert output.endswith("\n1\n")


def test_the_ssh_stand_in_starts_tasks_of_the_job(grid):
    inner = shlex.quote('echo "$HOSTNAME $JOB_ID" $(cat); exit 5')
    script = f"""echo in | nostray-rsh -x -o BatchMode=yes $USER@$OTHER {inner}; echo $?
        echo $OTHER $JOB_ID in
        nostray-rsh -l nobody $OTHER true 2>/dev/null; echo $?"""
    remote, status, expected, as_another = in_parallel_job(grid, script).splitlines()
    assert (remote, status, as_another) == (expected, "5", "255")


def test_streams_resume_after_each_execd_is_killed(grid):
    parts = [random.Random(seed).randbytes(WINDOW_BYTES // 2) for seed in range(3)]
    command = "tee >(sha256sum >&2)"
    qrsh = grid.start(
        "qrsh", "-S", "/bin/bash", "-l", "h=node2", command, stdin=PIPE, stdout=PIPE, stderr=PIPE
    )
    for part, victim in zip(parts, ("node1", "node2", None), strict=True):
        qrsh.stdin.write(part[:1])
        qrsh.stdin.flush()
        assert qrsh.stdout.read(1) == part[:1]
        qrsh.stdin.write(part[1:])
        qrsh.stdin.flush()
        if victim:
            grid.restart(victim)
        assert qrsh.stdout.read(len(part) - 1) == part[1:]
    rest, digest = qrsh.communicate(timeout=60)
    assert (qrsh.returncode, rest) == (0, b"")
    assert digest.split()[0].decode() == hashlib.sha256(b"".join(parts)).hexdigest()
