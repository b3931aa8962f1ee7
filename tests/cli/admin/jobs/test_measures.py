"""The bounds on what looking at jobs may cost."""

import os
import threading
from itertools import pairwise

from nostray.cli.admin.display import sparkline
from nostray.cli.admin.jobs.trees import tree_table
from nostray.common.ids import RunId
from nostray.common.protocol.user_execd import HostView, ProcessView, RunView, TaskView
from nostray.execd.inspection import command_lines
from nostray.execd.inspection.usage.curves import MOST_SAMPLES, History

RUN = RunView(run=RunId("1.0.1"), phase="running")
WEEK = 7 * 86400


def test_a_weeks_history_is_small_even_and_keeps_its_peak():
    history = History()
    for now in range(0, WEEK + 1, 10):
        history.add(now, min(now, WEEK / 2), 999 if now == 1230 else 1)
    view = history.annotate(RUN, WEEK, with_samples=True)
    ages = [sample.ago for sample in view.history]
    assert MOST_SAMPLES / 2 <= len(ages) <= MOST_SAMPLES
    assert (ages[0], ages[-1]) == (WEEK, 0)
    assert max(a - b for a, b in pairwise(ages)) < WEEK / 16
    assert max(sample.memory for sample in view.history) == 999
    assert (view.cpu_rate, view.idle_for) == (0, WEEK / 2)


def test_a_read_that_hangs_costs_only_its_own_command_line(monkeypatch):
    released = threading.Event()
    read = command_lines.command_line
    monkeypatch.setattr(
        command_lines, "command_line", lambda pid: read(pid) if pid else str(released.wait(60))
    )
    try:
        assert command_lines.command_lines([0, os.getpid()]) == {os.getpid(): read(os.getpid())}
    finally:
        released.set()


def test_a_very_deep_tree_is_drawn_whole_and_narrow():
    usual = {"state": "S", "command": "sh", "cpu_time": 0, "memory": 0, "threads": 1, "age": 1}
    chain = [ProcessView(pid=pid + 1, parent=pid, **usual) for pid in range(1, 2001)]
    run = RUN.replace(tasks=[TaskView(name="master", processes=chain, process_count=2500)])
    lines = tree_table([HostView(host="a", backend="", machine="", runs=[run])])
    assert len(lines) == 2004
    assert lines[-1].endswith("and 500 more")
    assert max(map(len, lines)) < 100


def test_a_sparkline_tells_little_from_nothing():
    assert sparkline([0, 0.03, 0.5, 1], 1) == "▁▂▅█"
    assert sparkline([0, 0], 0) == "▁▁"
