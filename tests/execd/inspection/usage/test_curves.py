"""The curve that a finished run keeps."""

import shlex
import signal

import pytest

from nostray.common.protocol.tasks import Usage, UsageCurve
from nostray.common.protocol.user_master import Events, ReadEvents
from nostray.common.records import decode, encode
from nostray.execd.inspection.usage.curves import MOST_STEPS, History
from tests.cli.admin.support import ask
from tests.support import wait_until

WEEK = 7 * 86400
GIB = 1 << 30


def test_a_weeks_curve_is_small_and_keeps_its_totals_and_its_peak():
    history = History()
    for now in range(0, WEEK + 1, 10):
        memory = 9 * GIB if now == 1230 else GIB if now < WEEK / 2 else 3 * GIB
        history.add(now, 4 * min(now, WEEK / 2), memory)
        if now == 500_000:
            history = History.restored(decode(encode(history.saved())), now + 1)
    curve = history.curve()
    assert (curve.seconds, len(curve.cpu), len(curve.memory)) == (WEEK, MOST_STEPS, MOST_STEPS)
    assert (curve.cpu[0], curve.cpu[-1]) == (400, 0)
    assert sum(curve.cpu) / MOST_STEPS == pytest.approx(200, abs=1)
    assert (curve.memory[0] << 10, curve.memory[-1] << 10) == (9 * GIB, 3 * GIB)
    assert Usage(curve=curve).memory_seconds(WEEK) == pytest.approx(2 * GIB * WEEK, rel=1e-3)
    assert len(encode(curve)) < 400


def test_a_history_from_before_a_reboot_is_dropped():
    history = History()
    for now in (900, 902, 904):
        history.add(now, 0, 1)
    assert History.restored(history.saved(), 905).curve()
    assert History.restored(history.saved(), 30).curve() is None


def test_a_short_run_has_no_curve():
    history = History()
    history.add(0, 0, 1)
    history.add(2, 1, 1)
    assert history.curve() is None


def test_hosts_curves_are_added_with_their_ends_together():
    long = UsageCurve(seconds=40, cpu=[1] * 4, memory=[1] * 4, mean_memory=1, most_on_a_host=7)
    short = UsageCurve(seconds=20, cpu=[10, 20], memory=[5, 6], mean_memory=2, most_on_a_host=9)
    total = Usage(curve=short).plus(Usage(user_time=1)).plus(Usage(curve=long)).curve
    assert (total.cpu, total.memory) == ([1, 1, 11, 21], [1, 1, 6, 7])
    assert (total.seconds, total.mean_memory, total.most_on_a_host) == (40, 3, 9)


def test_a_finished_job_is_drawn_whole_though_its_execd_was_restarted(cluster):
    def samples():
        views = ask(cluster, "inspect", job)["hosts"]
        return views[0]["runs"][0]["history"] if views else []

    hog = "my $x = 'x' x 30e6; fork; fork; sleep 120"
    job = cluster.submit(f"perl -e {shlex.quote(hog)}", "-l", "h=node1")
    brief = cluster.submit("true")
    wait_until(lambda: len(samples()) >= 3, "three samples", timeout=90)
    sampled_for = samples()[0]["ago"] - samples()[-1]["ago"]
    cluster.signal("node1", signal.SIGTERM)
    wait_until(lambda: "execd stopped" in cluster.log("node1"), "execd to stop")
    cluster.revive("node1")
    cluster.run("nostray", "kill", job)
    usage = cluster.result(job).usage
    assert usage.curve.seconds >= sampled_for - 1
    assert usage.curve.most_on_a_host > 30e6
    lines = cluster.run("nostray", "inspect", job).stdout.splitlines()
    assert any(line.startswith("  memory") and "█" in line and "mean" in line for line in lines)
    assert cluster.result(brief).usage.curve is None
    (event,) = cluster.ask(ReadEvents(cursor=0, jobs=[int(job)]), Events).events
    assert event.result.usage.curve is None
