"""nostray usage, on a real cluster."""

import contextlib
import csv
import re
import shlex
import sqlite3
from datetime import UTC, datetime

import pytest

from nostray.cli.admin.usage.spreadsheet import as_text
from nostray.common.ids import RunId
from nostray.common.protocol.tasks import Usage
from nostray.master.db.store import Store
from tests.cli.admin.support import ask, refusal
from tests.master.db.test_usage import GIB, record_with, store_all

HOG = "perl -e '$x = q(x) x 40e6; sleep 1'"


@pytest.fixture(scope="module")
def history(cluster):
    """Two days of two slots and a GPU around the end of January, as release 0.1.0 stored them."""
    record = record_with(
        datetime(2024, 1, 31, 12, tzinfo=UTC).timestamp(),
        48 * 3600.0,
        Usage(user_time=24 * 3600.0, peak_memory=GIB),
        run=RunId("9000.0.9000"),
        name='=HYPERLINK("x";1),\x1b',
        project="physics",
        hosts={"node1": 2},
        resources={"h_vmem": "4G", "gpu": "1"},
    )
    cluster.kill("master")
    with contextlib.closing(sqlite3.connect(cluster.dir / "master.db")) as db:
        store_all(Store(db), [record])
    cluster.revive("master")
    return cluster


@pytest.mark.parametrize(("zone", "january"), [("UTC", 12), ("AAA-9", 3)])
def test_a_run_is_divided_among_the_callers_months(history, zone, january):
    words = "usage", "--by", "project,month", "--user", "alice"
    first, second = ask(history, *words, env={"TZ": zone})
    assert first == {
        "project": "physics",
        "month": "2024-01",
        "runs": 1,
        "slot_hours": 2 * january,
        "cpu_hours": january / 2,
        "memory_asked_gib_hours": 8 * january,
        "memory_used_gib_hours": january,
        "gpu_hours": january,
        "gpu_busy_hours": None,
    }
    assert (second["month"], second["gpu_hours"]) == ("2024-02", 48 - january)


def test_the_table_holds_only_the_time_within_the_dates(history):
    words = "usage", "--since", "2024-02", "--until", "2024-02-01"
    lines = history.run("nostray", *words, env={"TZ": "UTC"}).stdout.splitlines()
    assert " ".join(lines[1].split()) == "alice 1 48.00 12.00 25 192.00 24.00 12 24.00 - -"


@pytest.mark.parametrize("words", [["--by", "job", "--project", "physics"], ["9000"]])
def test_a_jobs_name_stays_text(history, words):
    (row,) = csv.DictReader(history.run("nostray", "usage", *words, "--csv").stdout.splitlines())
    assert (row["name"], row["slot_hours"]) == ('\'=HYPERLINK("x";1),\\x1b', "96.0")
    assert "\x1b" not in history.run("nostray", "usage", *words).stdout


def test_only_what_a_spreadsheet_would_misread_is_marked():
    for name in ("+1", "-a", "@SUM(A1)", " =1", "007", "1e5", "TRUE", "SEPT2", "mar-1", "'a"):
        assert as_text(name) == f"'{name}"
    for name in ("", "align.sh", "march", "decode_2", "decoder2", "a=b", "été"):
        assert as_text(name) == name


def test_the_fitting_line_runs_the_array_again(history):
    asked = "-t", "1-2", "-pe", "smp", "4", "-l", "h_rt=10:00:00,h_vmem=200M"
    job = history.submit(HOG, "-N", "greedy", *asked)
    history.wait_until_gone(job)
    figures = ask(history, "usage", "greedy")
    assert (figures["runs"], figures["slots_asked"], figures["seconds_asked"]) == (2, 4, 36000)
    assert 40e6 < figures["host_bytes_used"] < figures["host_bytes_asked"] == 800 << 20
    assert ask(history, "usage", f"{job}.2")["runs"] == 1
    command, *fitting = shlex.split(history.run("nostray", "usage", job).stdout.splitlines()[-1])
    assert (command, *fitting[:3]) == ("qsub", "-pe", "smp", "1")
    again = history.submit(f"#$ {' '.join(asked[2:])}\n{HOG}", *fitting)
    assert history.result(again).exit_code == 0
    assert ask(history, "usage", again)["host_bytes_asked"] < 200 << 20


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        (["777"], 1, "no run of job 777 has finished"),
        (["--by", "host"], 2, "any of user,project"),
        (["--since", "2024-13"], 2, "write 2025-03"),
        (["--since", "2024-03", "--until", "2024-02"], 2, "is after"),
        (["1", "--by", "user"], 2, "without JOB"),
    ],
)
def test_mistakes_are_explained(history, words, status, text):
    assert text in refusal(history, "usage", *words, status=status)


def test_a_failed_run_gets_no_promise_and_a_short_one_no_mean_above_its_peak(history):
    script = "i=0; while [ $i -lt 30000 ]; do i=$((i + 1)); done; exit 1"
    job = history.submit(script, "-l", "h_rt=600")
    history.wait_until_gone(job)
    text = history.run("nostray", "usage", job).stdout
    peak, mean = re.search(r"(\S+) cores at most, (\S+) on average", text).groups()
    assert float(peak) >= float(mean)
    assert "as they were, try:\n  qsub" in text
