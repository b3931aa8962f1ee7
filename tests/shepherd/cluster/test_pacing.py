"""When the launcher waits for an idle shepherd, and when it forks."""

import os

import pytest

from nostray.shepherd.cluster import pacing

CORES = len(os.sched_getaffinity(0))
BUSY = 10 * os.cpu_count()


def after_launches(monkeypatch, pids, runnable):
    monkeypatch.setattr(pacing, "runnable_threads", lambda: runnable)
    pace = pacing.Pacing()
    for pid in pids:
        pace.launched(pid, now=100.0)
    return pace


def test_on_a_busy_host_it_waits_only_while_the_shepherds_are_new(monkeypatch):
    pace = after_launches(monkeypatch, range(CORES), runnable=BUSY)
    assert pace.should_wait(100.05)
    assert not pace.should_wait(100.11)


def test_it_waits_no_longer_than_reuse_has_saved(monkeypatch):
    pace = after_launches(monkeypatch, range(CORES), runnable=BUSY)
    pace.waited(0.1)
    assert not pace.should_wait(100.0)
    pace.reused(1, now=100.0)
    assert pace.should_wait(100.0)
    pace.waited(0.005)
    assert not pace.should_wait(100.0)


@pytest.mark.parametrize(
    ("pids", "runnable"),
    [
        pytest.param(range(10 * CORES), os.cpu_count(), id="a core is idle"),
        pytest.param(range(CORES - 1), BUSY, id="few are new"),
        pytest.param([*range(CORES - 1)] * 10, BUSY, id="the same few took them all"),
    ],
)
def test_otherwise_it_forks_at_once(monkeypatch, pids, runnable):
    assert not after_launches(monkeypatch, pids, runnable).should_wait(100.0)


def test_the_caller_counts_as_runnable():
    assert pacing.runnable_threads() >= 1
