"""`nostray simulate`, and the scheduler on real processes."""

import gzip
import json
import os
import pty
import subprocess
import time

import pytest

from tests.cluster import Cluster
from tests.support import COMMANDS, wait_until

# The second job is as wide as the cluster, and the third fits in before it. The fourth outruns its
# estimate, the fifth was cancelled, and the sixth is too wide.
WORKLOAD = """\
; Computer: made up
  7   0 -1 100  1 -1 -1 -1 100 -1 1 1 1 -1 -1 -1 -1 -1
  8  10 -1  50  9 -1 -1  2  60 -1 1 2 1 -1 -1 -1 -1 -1
  9  20 -1  30  1 -1 -1  1  80 -1 1 3 1 -1 -1 -1 -1 -1
 10  30 -1 500  1 -1 -1  1  90 -1 1 3 1 -1 -1 -1 -1 -1

 11  40 -1  -1  1 -1 -1  1  90 -1 5 3 1 -1 -1 -1 -1 -1
 12  50 -1  10  3 -1 -1  3  90 -1 1 3 1 -1 -1 -1 -1 -1
"""
TIMES = [[7, 0, 0, 100], [8, 10, 100, 150], [9, 20, 20, 50], [10, 30, 150, 240]]


def simulate(path, *options, **how):
    command = [COMMANDS / "nostray", "simulate", path, "--hosts", "2", "--slots", "1", *options]
    how.setdefault("stderr", subprocess.PIPE)
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=90, **how)


def times_in(output):
    jobs = json.loads(output)["jobs"]
    return [[job[key] for key in ("id", "submitted", "started", "ended")] for job in jobs]


@pytest.fixture
def workload(tmp_path):
    (tmp_path / "jobs.swf").write_text(WORKLOAD)
    return tmp_path / "jobs.swf"


def test_a_workload_gives_its_own_ids_and_seconds_however_it_was_saved(workload):
    packed = workload.with_suffix(".swf.gz")
    packed.write_bytes(gzip.compress(WORKLOAD.replace("\n", "\r\n").encode("utf-8-sig")))
    for path in (workload, packed):
        done = simulate(path, "--json")
        assert times_in(done.stdout) == TIMES
        assert "skipped 1 record" in done.stderr
        assert "1 job did not run: no suitable queues" in done.stderr


def test_the_table_has_all_users_and_each_and_a_terminal_gets_a_bar(workload):
    terminal, its_end = pty.openpty()
    done = simulate(workload, stderr=its_end, env=os.environ | {"TERM": "xterm"})
    os.close(its_end)
    with open(terminal, "rb", buffering=0) as screen:
        assert b"simulating 5 jobs" in screen.read(1 << 16)
    rows = {line.split()[0]: line.split()[1:] for line in done.stdout.splitlines() if line}
    assert rows["(all)"] == ["4", "0.1", "52s", "45s", "2m", "1.8"]
    assert [rows[user][0] for user in "123"] == ["1", "1", "2"]


def test_a_configuration_is_tried(workload, tmp_path):
    (tmp_path / "trial.toml").write_text('[[quotas]]\nusers = ["2"]\nmax = { slots = 1 }\n')
    done = simulate(workload, "--json", "--config", tmp_path / "trial.toml")
    assert times_in(done.stdout)[-1] == [10, 30, 50, 140]
    assert "quota 1 allows 2 1 slots" in json.loads(done.stdout)["refused"][0]["why"]


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (b"; nothing\n", "has no job that ran"),
        (b"; c\n1 2 3\n", "jobs.swf:2: this is not the Standard Workload Format"),
        (b"1 nan 1 1 1 1 1 1 1 1 1 1\n", "jobs.swf:1: this is not"),
        (b"SQLite format 3\0" + bytes(200), "make one with `nostray backup`"),
    ],
)
def test_a_bad_workload_is_named(workload, content, text):
    workload.write_bytes(content)
    done = simulate(workload)
    assert (done.returncode, done.stdout) == (1, "")
    assert text in done.stderr


def test_real_jobs_are_backfilled_and_their_accounting_can_be_simulated():
    with Cluster(hosts=1, slots=2) as cluster:
        began = time.monotonic()
        first = cluster.submit("echo up; until [ -e go ]; do sleep 0.05; done", "-l", "h_rt=300")
        wide = cluster.submit("true", "-l", "slots=2,s_rss=1G")
        long = cluster.submit("true", "-l", "h_rt=600")
        short = cluster.submit("true", "-l", "h_rt=30")
        span = time.monotonic() - began
        cluster.wait_for_output(first, "up")
        # A simulated launch takes no time, so the first job's run alone must span the submissions.
        due = time.monotonic() + span
        wait_until(lambda: time.monotonic() > due, "the first job to have run that long")
        cluster.wait_until_gone(short)
        wait_until(lambda: cluster.state(first) == "r", "the first job to run")
        assert [cluster.state(job) for job in (wide, long)] == ["qw", "qw"]
        assert "it is next in line, and should start by" in cluster.run("qstat", "-j", wide).stdout
        (cluster.work / "go").touch()
        assert [cluster.result(job).exit_code for job in (wide, long)] == [0, 0]
        cluster.run("nostray", "backup", "copy.db")
        for source in ([], ["copy.db"]):
            times = times_in(cluster.run("nostray", "simulate", *source, "--json").stdout)
            assert [it[0] for it in sorted(times, key=lambda it: it[2])] == [
                first,
                short,
                wide,
                long,
            ]
