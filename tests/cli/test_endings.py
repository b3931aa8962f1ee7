"""Every ending, through every command that reports one."""

import contextlib
import importlib.util
import itertools
import os
import shlex
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from nostray.cli.drmaa.status import ending_of
from nostray.cli.endings import EXITED, Ending
from nostray.common.protocol.tasks import Reason, TaskResult
from tests.cluster import Cluster
from tests.libdrmaa.support import library_in
from tests.support import IS_ROOT, require, wait_until

OVERRUN = f"{sys.executable} -ISc 'b\"x\" * (300 << 20)' | sort"
CATCHES = "trap 'exit 0' TERM USR2; sleep 99 & wait"
DRMAA = """
import drmaa, sys
with drmaa.Session() as session:
    job = session.createJobTemplate()
    job.nativeSpecification, job.remoteCommand, job.args = sys.argv[1], sys.argv[2], sys.argv[3:]
    info = session.wait(session.runJob(job), 80)
    kind = "exited" if info.hasExited else "signalled" if info.hasSignal else "aborted"
    print(kind, int(float(info.resourceUsage["exit_status"])))
"""


class Row(NamedTuple):
    script: str | None  # None is a program that does not exist
    job_options: str
    run_options: str | None  # None: `nostray run` has no such ending
    reason: str
    status: int
    failed: int
    sync: int
    run: int | None
    drmaa: str


# fmt: off
ROWS = {
    "success": Row("true", "", "", "exit", 0, 0, 0, 0, "exited"),
    "failure": Row("exit 3", "", "", "exit", 3, 0, 3, 3, "exited"),
    "signal": Row("kill $$", "", "", "signal", 143, 100, 1, 143, "signalled"),
    "memory": Row(f"{OVERRUN}; echo finished", "-l h_rss=64M", "--memory=64M",
                  "out-of-memory", 137, 37, 137, 137, "signalled"),
    "memory elsewhere": Row(f"qrsh -inherit -V $(tail -1 $PE_HOSTFILE | cut -d' ' -f1) "
                            f"{shlex.quote(OVERRUN)}; true", "-l h_rss=64M -pe mpi 2", None,
                            "out-of-memory", 137, 37, 137, None, "signalled"),
    "time": Row("sleep 99", "-l h_rt=1", "--timeout=1", "time-limit", 137, 37, 1, 124, "signalled"),
    "time, caught": Row(CATCHES, "-notify -l h_rt=2", "--timeout=2",
                        "time-limit", 137, 37, 1, 124, "aborted"),
    "hang": Row("sleep 99", "-l silence=1", "--silence=1", "hung", 137, 100, 1, 124, "signalled"),
    "no program": Row(None, "", "", "launch-failed", 127, 27, 1, 127, "aborted"),
    "no folder": Row("true", "-wd /no/such", None, "launch-failed", 1, 28, 1, None, "aborted"),
    "deleted": Row("qdel $JOB_ID; sleep 99", "", None, "deleted", 137, 100, 1, None, "aborted"),
    "deleted, caught": Row(f"trap 'exit 0' USR2; qdel $JOB_ID; {CATCHES}", "-notify", None,
                           "deleted", 137, 100, 1, None, "aborted"),
    "shepherd lost": Row("kill -9 $PPID; sleep 99", "", "",
                         "shepherd-lost", 137, 100, 1, 125, "aborted"),
}
HOST_LOST = Row("touch up.$JOB_ID; sleep 99", "-l h=node2", None,
                "host-lost", 137, 100, 1, None, "aborted")
# fmt: on


@pytest.fixture(scope="module")
def cluster():
    require(IS_ROOT, "needs root, for cgroups")
    require(importlib.util.find_spec("drmaa"), "needs the drmaa package")
    with Cluster(hosts=2, slots=6, settings=["execd.report_interval=0.5"]) as running:
        yield running


def through_qsub(cluster, row, words):
    options = ["-terse", "-sync", "y", "-b", "y", "-shell", "n", *row.job_options.split()]
    qsub = cluster.start("qsub", *options, *words, stdout=-1, stderr=-1, text=True)
    job = int(qsub.stdout.readline())
    if row.reason == "launch-failed":
        wait_until(lambda: cluster.state(job) == "Eqw", "the error state")
        cluster.run("qdel", job)
    qsub.communicate(timeout=80)
    record = dict(
        line.split()[:2] for line in cluster.run("qacct", "-j", job).stdout.splitlines()[1:]
    )
    return {
        "sync": qsub.returncode,
        "qacct": (record["reason"], int(record["exit_status"]), int(record["failed"])),
        "wait": cluster.run("nostray", "wait", job, check=False).returncode,
    }


def through_qrsh(cluster, row, words):
    options = ["-now", "n", "-noshell", *row.job_options.split()]
    return {"qrsh": cluster.run("qrsh", *options, *words, check=False).returncode}


def through_drmaa(cluster, row, words):
    env = {"DRMAA_LIBRARY_PATH": str(library_in(cluster.env["SGE_ROOT"]))}
    done = cluster.run(sys.executable, "-c", DRMAA, row.job_options, *words, env=env)
    return {"drmaa": done.stdout.strip()}


def through_run(cluster, row, words):
    if row.run_options is None:
        return {"run": None}
    delegated = os.environ.get("NOSTRAY_TEST_CGROUP")
    options = [*row.run_options.split(), *([f"--cgroup={delegated}"] if delegated else [])]
    return {"run": cluster.run("nostray", "run", *options, *words, check=False).returncode}


def walk(cluster, row, meanwhile=lambda: None):
    words = ["/no/such"] if row.script is None else ["/bin/bash", "-c", row.script]
    row = row._replace(job_options=f"-cwd {row.job_options}")
    with ThreadPoolExecutor(4) as pool:
        front_ends = (through_qsub, through_qrsh, through_drmaa, through_run)
        futures = [pool.submit(front_end, cluster, row, words) for front_end in front_ends]
        meanwhile()
        seen = {key: value for future in futures for key, value in future.result().items()}
    assert seen == {
        "sync": row.sync,
        "qacct": (row.reason, row.status, row.failed),
        "wait": int(row.status != 0),
        "qrsh": row.status,
        "drmaa": f"{row.drmaa} {row.status}",
        "run": row.run,
    }


@pytest.mark.parametrize("name", ROWS)
def test_every_front_end_reads_an_ending_as_the_table_says(cluster, name):
    walk(cluster, ROWS[name])


def test_every_front_end_reads_a_lost_host_as_the_table_says(cluster):
    def lose_the_host():
        wait_until(lambda: len(list(cluster.work.glob("up.*"))) == 3, "the jobs to start")
        cluster.kill("node2")
        wait_until(lambda: cluster.host_state("node2").state == "silent", "the host to be missed")
        cluster.run("nostray", "hosts", "lost", "node2")
        cluster.revive("node2")

    walk(cluster, HOST_LOST, lose_the_host)
    wait_until(lambda: cluster.host_state("node2").state == "up", "the host to be cleaned")


@pytest.mark.parametrize("command", ["wait $(qsub -terse -h -b y true)", "up -- sleep 99"])
def test_an_interrupted_command_ends_the_script_that_called_it(cluster, command):
    line = f"nostray {command}; echo next"
    script = cluster.start("bash", "-c", line, stdout=-1, start_new_session=True)

    def is_waiting():
        for process in psutil.Process(script.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error, OSError):
                if process.name() == "sleep" or (
                    "wait" in process.cmdline() and has_socket(process)
                ):
                    return True
        return False

    def has_socket(process):
        return any(fd.is_socket() for fd in Path(f"/proc/{process.pid}/fd").iterdir())

    wait_until(is_waiting, "the command to wait")
    os.killpg(script.pid, signal.SIGINT)
    assert (script.communicate(timeout=60)[0], script.returncode) == (b"", -signal.SIGINT)
    cluster.run("qdel", "*", check=False)


def test_nothing_but_a_clean_exit_reads_as_success():
    reasons = [value for name, value in vars(Reason).items() if name.isupper()]
    for reason, code, number in itertools.product([*reasons, "new"], (None, 0, 3), (None, 9)):
        result = TaskResult(reason=reason, exit_code=code, signal=number)
        ending = Ending(result)
        zeros = {ending.status == 0, ending.run_status == 0, ending.sync_status == 0}
        zeros |= {ending.succeeded, ending_of(result).status == EXITED}
        assert zeros == {(reason, code, number) == ("exit", 0, None)}, result
    assert not Ending(None).succeeded
