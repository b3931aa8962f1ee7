"""The parts that need no cluster."""

import re
import time
from datetime import datetime

import pytest

from nostray.cli.drmaa.errors import Code, DrmaaError
from nostray.cli.drmaa.job_table import JobTable
from nostray.cli.drmaa.session import JobState
from nostray.cli.drmaa.times import parse_duration, parse_start_time
from nostray.cli.endings import ABORTED, EXITED
from nostray.common.protocol.tasks import Reason, TaskResult
from nostray.common.protocol.user_master import EventKind, Events, JobEvent
from tests.libdrmaa.support import CHECKOUT


def moment(text):
    return datetime.fromisoformat(f"{text}Z").timestamp()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("13:00 +00:00", "2026-04-15T13:00"),
        ("12:00 +00:00", "2026-04-15T12:00"),
        ("11:00:30 +00:00", "2026-04-16T11:00:30"),
        ("10:00 -03:30", "2026-04-15T13:30"),
        ("31 01:00 +01:00", "2026-05-31T00:00"),
        ("02/29 00:00 +00:00", "2028-02-29T00:00"),
        ("25/01/02 03:04 +00:00", "2025-01-02T03:04"),
        ("2101/01/02 03:04 +00:00", "2101-01-02T03:04"),
    ],
)
def test_a_start_time_is_the_next_that_fits(text, expected):
    assert parse_start_time(text, moment("2026-04-15T12:00:20")) == moment(expected)


@pytest.mark.parametrize(
    "text", ["", "12", "24:00", "02/30 10:00", "10:00 +25:00", "0000/1/1 0:00"]
)
def test_impossible_start_times_are_refused(text):
    with pytest.raises(ValueError, match="hh:mm"):
        parse_start_time(text)


def test_durations_count_from_the_seconds():
    assert [parse_duration(text) for text in ("90", "1:30", "2:0:90")] == [90, 90, 7290]


def test_python_and_the_header_agree_on_numbers():
    header = (CHECKOUT / "libdrmaa" / "drmaa.h").read_text()
    numbers = {name: int(number, 0) for name, number in re.findall(r"(\w+) = (\w+)", header)}
    for prefix, members in (("DRMAA_ERRNO_", Code), ("DRMAA_PS_", JobState)):
        assert all(numbers[prefix + member.name] == member for member in members)


def test_an_ending_may_overtake_its_submission():
    table = JobTable()
    result = TaskResult(reason=Reason.EXIT, exit_code=2)
    event = JobEvent(kind=EventKind.ENDED, job=7, result=result)
    table.record(Events(events=[event], cursor=1, finished=False))
    table.add(["7"], submitted_at=1000)
    id, status, usage = table.reap(None, time.monotonic())
    assert (id, status, usage[-1]) == ("7", EXITED | 2, "submission_time=1000.0000")
    with pytest.raises(DrmaaError, match="no job left"):
        table.reap(None, time.monotonic())


def test_a_job_whose_event_is_gone_fails_but_a_newer_one_does_not():
    table = JobTable()
    table.add(["7"], submitted_at=0)
    as_of = table.await_unfinished()
    table.add(["8"], submitted_at=0)
    table.record(Events(events=[], cursor=1, finished=True), as_of)
    assert table.status("7") & ABORTED
    assert table.status("8") is None
