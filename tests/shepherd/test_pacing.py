"""When the launcher waits for a spare shepherd, and when it forks."""

import os

import pytest

from nostray.shepherd import pacing

CORES = len(os.sched_getaffinity(0))


def after_launches(monkeypatch, pids, runnable):
    monkeypatch.setattr(pacing, "runnable_threads", lambda: runnable)
    pace = pacing.Pacing()
    for pid in pids:
        pace.launched(pid, now=100.0)
    return pace


def test_on_a_busy_host_it_waits_only_while_the_shepherds_are_new(monkeypatch):
    pace = after_launches(monkeypatch, range(2 * CORES), runnable=10 * CORES)
    assert pace.should_wait(100.05)
    assert not pace.should_wait(100.11)


@pytest.mark.parametrize(
    ("pids", "runnable"),
    [
        pytest.param(range(10 * CORES), CORES, id="a core is idle"),
        pytest.param(range(2 * CORES - 1), 10 * CORES, id="few are new"),
        pytest.param([7] * 10 * CORES, 10 * CORES, id="one shepherd took them all"),
    ],
)
def test_otherwise_it_forks_at_once(monkeypatch, pids, runnable):
    assert not after_launches(monkeypatch, pids, runnable).should_wait(100.0)


def test_the_caller_counts_as_runnable():
    assert pacing.runnable_threads() >= 1
