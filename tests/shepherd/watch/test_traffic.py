"""Whose the host's brief connections are."""

import pytest

from nostray.shepherd.watch import traffic


@pytest.mark.parametrize(("samples_later", "is_the_trees"), [(0, True), (1, True), (2, False)])
def test_a_waking_may_show_a_sample_after_its_connection(monkeypatch, samples_later, is_the_trees):
    totals = iter([0, 1, 1, 1])
    monkeypatch.setattr(traffic, "_connections_opened", lambda: next(totals))
    connections = traffic.BriefConnections()
    for sample in range(4):
        connections.sample(woke=sample == 1 + samples_later)
    assert connections.are_the_trees(2.0) == is_the_trees
