"""A short chaos run passes, its verdict can fail, and it leaves nothing however it ends."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from nostray.common.ids import RunId
from nostray.common.protocol.tasks import Reason, TaskResult
from nostray.common.protocol.user_master import AccountingRecord
from tests.chaos.site import host_cgroups
from tests.chaos.trial import TOOLS
from tests.chaos.verdict import judge
from tests.chaos.workload import Job
from tests.support import IS_ROOT, require, wait_until

JOB = Job("job", "serial", (0,), exit_code=7, id=1)
RAN = [("start", "job", "0"), ("end", "job", "0")]


@pytest.fixture
def chaos():
    require(IS_ROOT, "needs root, to make namespaces")
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    require(all(shutil.which(tool, path=path) for tool in TOOLS), "needs iproute2 and nftables")
    runs = []

    def start(*arguments):
        run = subprocess.Popen(
            [sys.executable, "-m", "tests.chaos.trial", *map(str, arguments)],
            cwd=Path(__file__).parents[2],
            stdout=subprocess.PIPE,
            text=True,
        )
        runs.append(run)
        return run, Path(run.stdout.readline().split()[-1])

    yield start
    for run in runs:
        run.terminate()
        run.communicate()


def wait_for_a_job(folder):
    ledger = folder / "ledger"
    wait_until(lambda: ledger.exists() and ledger.read_text(), "a job to start", 90)


def record(reason=Reason.EXIT, exit_code=7):
    result = TaskResult(reason=reason, exit_code=exit_code)
    return AccountingRecord(run=RunId("1.0.1"), name="job", result=result)


@pytest.mark.timeout(400)
def test_a_short_run(chaos):
    run, folder = chaos(60)
    report = run.stdout.read()
    assert run.wait() == 0, report
    assert "passed: 60 faults" in report
    assert len(re.findall(r"\d (SIGKILL|SIGSTOP|partition) of", report)) == 9
    assert "ssh tasks started" in report
    assert not folder.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_an_interrupted_run_leaves_nothing(chaos, tmp_path, number):
    run, folder = chaos("--keep", tmp_path / "site")
    wait_for_a_job(folder)
    family = psutil.Process(run.pid).children(recursive=True)
    run.send_signal(number)
    run.stdout.read()
    assert run.wait() in (128 + number, -number)
    init, *others = family
    assert not psutil.wait_procs(others, timeout=30)[1]
    wait_until(lambda: not init.is_running() or init.status() == "zombie", "its process 1 to end")
    assert not host_cgroups(folder)


def test_a_job_that_runs_twice_fails_the_run(chaos):
    run, folder = chaos(3)
    wait_for_a_job(folder)
    with (folder / "ledger").open() as ledger, (folder / "ledger").open("a") as end:
        end.write(ledger.readline())
    assert "ran 2 times" in run.stdout.read()
    assert run.wait() == 1


@pytest.mark.parametrize(
    ("ledger", "records", "breach"),
    [
        ([], [], "was lost"),
        (RAN, [], "was lost"),
        (RAN, [record(), record()], "accounted 2 times"),
        ([], [record()], "no cause"),
        (RAN, [record(exit_code=0)], "no cause"),
        (RAN, [record(Reason.DELETED)], "no cause"),
        (RAN, [record(Reason.SHEPHERD_LOST)], "no cause"),
    ],
)
def test_the_verdict_names_a_breach(ledger, records, breach):
    assert not list(judge([JOB], RAN, [record()], set()))
    (found,) = judge([JOB], ledger, records, set())
    assert breach in found
