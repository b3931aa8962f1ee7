"""Whose the host's brief connections are."""

from itertools import count
from types import SimpleNamespace

import pytest

from nostray.shepherd.watch.progress import connections
from nostray.shepherd.watch.progress.connections import BriefConnections, Tally

SLICES = range(1000)
WAKINGS = SLICES[5::50]


@pytest.mark.parametrize(
    ("own", "strangers", "connects"),
    [
        pytest.param([], [], False, id="none"),
        pytest.param([], SLICES[::23], False, id="strangers alone"),
        pytest.param(WAKINGS, SLICES[::23], True, id="each waking, among strangers"),
        pytest.param(WAKINGS[::2], SLICES[::23], True, id="every other, among strangers"),
        pytest.param([n - 1 for n in WAKINGS], [], True, id="counted a slice early"),
        pytest.param([n + 1 for n in WAKINGS], [], True, id="counted a slice late"),
        pytest.param(WAKINGS[3:4], [], True, id="one, on a quiet host"),
        pytest.param([], SLICES, True, id="too many to tell"),
    ],
)
def test_a_thread_connects_if_chance_does_not_explain_it(own, strangers, connects):
    tally = Tally()
    for n in SLICES:
        tally.add(ran=n in WAKINGS, opened=n in own or n in strangers)
    assert tally.connects() == connects


def test_time_frozen_clears_nobody(monkeypatch):
    naps, steps = [], count()
    clock = SimpleNamespace(sleep=naps.append, monotonic=lambda: sum(naps) + 60 * bool(next(steps)))
    monkeypatch.setattr(connections, "time", clock)
    BriefConnections().put_to_test(3, lambda: True)
    assert sum(naps) > 2.8
