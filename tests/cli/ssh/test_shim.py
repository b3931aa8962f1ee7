"""Plain `ssh` inside a job. No sshd runs: the real ssh is a stand-in that prints its arguments."""

import os
import pwd
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.cli.gridengine.test_batch_jobs import SLOW_IMPORTS
from tests.cluster import Cluster
from tests.escapes import Witness
from tests.support import require, wait_until
from tests.system.jobs import line, until_exists

WIDE = ("-pe", "mpi", "3")
STAND_IN = """#!/bin/sh
printf '[%s]' "$@"; echo " ${LC_CTYPE-unset} $(grep SigIgn /proc/$$/status | cut -f2)"; exit 7
"""


@pytest.fixture(scope="module")
def run_job(cluster):
    real = cluster.work / "real" / "ssh"
    real.parent.mkdir()
    real.write_text(STAND_IN)
    real.chmod(0o755)

    def run(script, *options):
        job = cluster.submit(script, "-v", f"PATH={real.parent}:/usr/bin:/bin", *options)
        result = cluster.result(job, 90)
        assert (result.reason, result.exit_code) == ("exit", 0), cluster.output(job)
        return cluster.output(job).splitlines()

    return run


def test_a_command_runs_on_each_host_with_its_streams_and_status(run_job):
    script = """for host in node1 node2 node3; do
        echo in | ssh -o BatchMode=yes $host 'cat; echo $HOSTNAME $JOB_NAME $PWD >&2; exit 3' 2>err
        echo $? $(cat err)
    done"""
    home = pwd.getpwuid(os.getuid()).pw_dir
    expected = [each for n in "123" for each in ("in", f"3 node{n} mine {home}")]
    assert run_job(script, "-N", "mine", *WIDE) == expected


def test_a_serial_job_has_several_at_once_though_it_has_no_slot_for_one(run_job):
    wait = "touch $TMPDIR/$$; until [ $(ls $TMPDIR | wc -l) = 3 ]; do sleep 0.05; done; echo met"
    script = f"for host in $HOSTNAME localhost $(uname -n); do ssh $host '{wait}' & done; wait"
    assert run_job(script) == ["met"] * 3


def test_they_leave_the_slots_to_slave_tasks(cluster, run_job):
    script = "ssh node2 'sleep 100 >/dev/null 2>&1 &'; qrsh -inherit node2 echo slave"
    assert run_job(script, *WIDE) == ["slave"]


def test_anything_else_gets_the_real_ssh_untouched(run_job):
    script = """ssh -i 'a key' git@forge.invalid "git-upload-pack 'a b'" ''; echo $?
    ssh -L 80:a:80 localhost true; ssh; ssh --help
    PATH=$PATH:$PATH ssh -p 2222 localhost; true"""
    clean = " unset 0000000000000000"
    assert run_job(script) == [
        f"[-i][a key][git@forge.invalid][git-upload-pack 'a b'][]{clean}",
        "7",
        f"[-L][80:a:80][localhost][true]{clean}",
        f"[]{clean}",
        f"[--help]{clean}",
        f"[-p][2222][localhost]{clean}",
    ]


def test_with_no_real_ssh_it_says_so(run_job):
    said, status = run_job("PATH=$SGE_ROOT/utilbin/$ARC ssh far true; echo $?")
    assert ("no other ssh on PATH" in said, status) == (True, "255")


def test_outside_a_job_the_commands_bring_no_ssh(cluster):
    assert not (cluster.run("sh", "-c", "command -v ssh; true").stdout).startswith(str(cluster.dir))


@pytest.mark.parametrize("start", ["ssh node2 '{} >/dev/null 2>&1 &'", "ssh -f node2 '{}'"])
def test_what_it_leaves_in_the_background_lasts_as_long_as_the_job(cluster, start):
    witness, gate = Witness(cluster.work), cluster.work / os.urandom(4).hex()
    (cluster.work / f"{gate.name}.sh").write_text(line(witness.command("double-fork")))
    script = start.format(f"sh {gate}.sh") + "; echo status $?\n" + until_exists(gate)
    job = cluster.submit(script, *WIDE)
    cluster.wait_for_output(job, "status 0")
    witness.wait_until_escaped()
    cluster.restart("node2")
    wait_until(lambda: cluster.host_state("node2").state == "up", "node2")
    shown = cluster.run("nostray", "ps", "--json", job).stdout
    assert re.search(r"slave-ssh-\w+", shown)
    assert witness.has_survivors()
    gate.touch()
    assert cluster.result(job).exit_code == 0
    assert not witness.has_survivors()
    assert cluster.leftovers(job) == []


def test_a_background_command_outlives_the_grace_and_is_accounted(cluster, run_job):
    burn = "sleep 2.5; timeout 30 sh -c 'ulimit -t 1; while :; do :; done'; touch $TMPDIR/done"
    script = f'ssh localhost "({burn}) >/dev/null 2>&1 &"; echo $JOB_ID\n'
    (job,) = run_job(script + until_exists("$TMPDIR/done"))
    usage = cluster.result(int(job)).usage
    assert usage.user_time + usage.system_time > 0.9


def test_it_imports_nothing_slow(run_job):
    program = (
        "import sys; before = set(sys.modules); from nostray.cli.main import main; "
        "main('nostray-ssh', ['localhost', 'true']); print(*set(sys.modules) - before)"
    )
    (names,) = run_job(line([sys.executable, "-I", "-c", program]))
    assert "nostray.cli.ssh.shim" in names.split()
    assert not SLOW_IMPORTS.intersection(names.split())


def test_tasks_share_the_jobs_shared_memory(run_job):
    assert run_job("echo ours >/dev/shm/$JOB_ID.x; ssh localhost cat /dev/shm/$JOB_ID.x") == [
        "ours"
    ]


def test_a_serial_job_is_not_idle_while_what_it_left_running_works(run_job):
    burn = "timeout 4 sh -c 'while :; do :; done'"
    assert run_job(
        f'ssh localhost "({burn}) &>/dev/null &"; sleep 3; echo alive', "-l", "idle=1.5"
    ) == ["alive"]


def test_bash_reads_its_start_up_file_as_under_sshd(cluster, two_users):
    user = two_users[0]
    startup = Path(user.pw_dir, ".bashrc")
    before = startup.read_text()
    startup.write_text("export FROM=bashrc\n")
    try:
        job = cluster.submit("ssh localhost 'echo $FROM'", "-v", "SHLVL=3", user=user)
        cluster.result(job)
    finally:
        startup.write_text(before)
    assert cluster.output(job) == "bashrc\n"


def test_a_stop_command_gets_the_real_ssh():
    hooks = [
        f'master.parallel_environments.mpi.{hook}_command="command -v ssh >{hook}; true"'
        for hook in ("start", "stop")
    ]
    with Cluster(hosts=1, settings=hooks) as own:
        own.result(own.submit("true", "-pe", "mpi", "1"))
        ours = ["/utilbin/" in (own.work / hook).read_text() for hook in ("start", "stop")]
    assert ours == [True, False]


def test_rsync(cluster, run_job):
    require(shutil.which("rsync"), "needs rsync")
    data = os.urandom(3 << 20)
    (cluster.work / "sent").write_bytes(data)
    run_job("rsync -e ssh sent node2:$PWD/there && rsync node3:$PWD/there back", *WIDE)
    assert (cluster.work / "back").read_bytes() == data


def test_gnu_parallel(run_job):
    require(shutil.which("parallel"), "needs GNU parallel")
    script = """export PARALLEL_HOME=$TMPDIR
    parallel --will-cite -S 2/node2,2/node3 'echo $HOSTNAME $JOB_ID; :' ::: 1 2 3 4; echo $JOB_ID"""
    *lines, job = run_job(script, *WIDE)
    assert (len(lines), set(lines)) == (4, {f"node2 {job}", f"node3 {job}"})
