"""Workflow tools, unmodified, each run a small workflow and cancel one."""

import importlib.util
import signal
import sys
from pathlib import Path

import pytest

from tests.support import require, wait_until

WORKFLOWS = Path(__file__).with_name("workflows")

pytestmark = pytest.mark.timeout(400)


def needs(package):
    require(importlib.util.find_spec(package), f"needs the package {package}")


def run_workflow(cluster, name):
    """Returns what it printed, by first word. Its workers must have been jobs, and be gone."""
    answer = cluster.run(sys.executable, WORKFLOWS / name, timeout=300)
    printed = {word: rest for word, *rest in map(str.split, answer.stdout.strip().splitlines())}
    assert printed["sum"] == ["285"]
    wait_until(lambda: not cluster.rows(), "the workflow's jobs to end")
    for job in printed["jobs"]:
        assert cluster.records(job)
        assert cluster.leftovers(job) == []
    return printed


def test_dask_jobqueue(cluster):
    needs("dask_jobqueue")
    jobs = run_workflow(cluster, "with_dask.py")["jobs"]
    assert len(set(jobs)) == 2
    assert "deleted" in [cluster.result(int(job)).reason for job in jobs]


def test_the_qstat_package_reads_our_xml(cluster):
    needs("qstat")
    program = (
        "import qstat\n"
        "for jobs in qstat.qstat():\n"
        "    print([(job['JB_name'], job['state'], job.get('tasks')) for job in jobs])"
    )
    assert cluster.run(sys.executable, "-c", program).stdout == "[]\n[]\n"
    job = cluster.submit("sleep 60", "-N", "a_name_beyond_ten", "-t", "1-9:2", "-tc", "1")
    wait_until(lambda: cluster.state(job) == "r", "the first task")
    assert cluster.run(sys.executable, "-c", program).stdout.splitlines() == [
        "[('a_name_beyond_ten', 'r', '1')]",
        "[('a_name_beyond_ten', 'qw', '3-9:2')]",
    ]
    cluster.run("qdel", job)
    cluster.wait_until_gone(job)


@pytest.mark.slow
def test_parsl(cluster):
    needs("parsl")
    printed = run_workflow(cluster, "with_parsl.py")
    assert printed["state"] == ["RUNNING"]
    assert cluster.result(int(printed["jobs"][0])).reason == "deleted"


@pytest.mark.slow
def test_ipyparallel(cluster):
    needs("ipyparallel")
    (job,) = run_workflow(cluster, "with_ipyparallel.py")["jobs"]
    assert sorted(record.run.array_index for record in cluster.records(job)) == [1, 2]


def snakemake(target):
    needs("snakemake_executor_plugin_sge")
    options = "--executor sge --jobs 2 --sge-init-seconds-before-status-checks 1"
    return [
        sys.executable,
        "-m",
        "snakemake",
        target,
        "-s",
        WORKFLOWS / "Snakefile",
        *options.split(),
    ]


@pytest.mark.slow
def test_snakemake_runs_a_workflow(cluster):
    cluster.run(*snakemake("total"), timeout=300)
    assert (cluster.work / "total").read_text().split()[::2] == ["4", "9"]


@pytest.mark.slow
def test_snakemake_cancels_its_jobs(cluster):
    workflow = cluster.start("env", "--default-signal", *snakemake("never"))
    wait_until((cluster.work / "started").exists, "the rule to start", 120)
    (row,) = cluster.rows()
    workflow.send_signal(signal.SIGINT)
    workflow.wait(120)
    assert cluster.result(row.job).reason == "deleted"
