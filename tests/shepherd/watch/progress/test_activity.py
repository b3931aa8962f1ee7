"""What a job can block holds up neither its shepherd nor, wrongly, the verdict."""

import itertools
import subprocess
import threading
import time
from types import SimpleNamespace

import pytest

from nostray.common.linux import procfs
from nostray.shepherd.watch.progress import activity as verdicts
from nostray.shepherd.watch.progress import crowding, disks, snapshot
from nostray.shepherd.watch.progress.activity import Activity
from nostray.shepherd.watch.progress.daemons import DaemonWork
from nostray.shepherd.watch.progress.folders import Folders
from nostray.shepherd.watch.progress.repetition import Repetition
from nostray.shepherd.watch.progress.snapshot import take_snapshot
from tests.support import wait_until


@pytest.fixture
def sleeper():
    with subprocess.Popen(["sleep", "60"]) as process:
        wait_until(lambda: "sleep" in procfs.wait_channel(process.pid, process.pid), "its sleep")
        yield process.pid
        process.kill()


def test_a_counter_that_blocks_proves_nothing():
    readable = threading.Event()
    tree = SimpleNamespace(
        container=None,
        cpu_time=lambda _: 0.0,
        moved_bytes=lambda: readable.wait(30) * 0,
        members=list,
    )
    activity = Activity(tree, 10, True, None, None)
    assert [activity.quiet_for(now) for now in (1, 5, 50)] == [0, 0, 0]
    readable.set()
    clock = itertools.count(60)
    wait_until(lambda: activity.quiet_for(next(clock)) >= 10, "a verdict")


def test_a_file_system_that_does_not_answer_shows_no_progress(monkeypatch, sleeper):
    answers = threading.Event()
    monkeypatch.setattr(Folders, "changes", lambda *_: answers.wait(30) and {b"late": True})
    repetition, views, seen = Repetition(0.05, None), take_snapshot([sleeper]), []
    for now in range(6):
        repetition.sample(views, {sleeper})
        seen.append(repetition.is_broken(views, now, at_once=False))
    answers.set()
    assert seen == [True] * 3 + [False] * 3


def sampled(monkeypatch, span, until, cpu=lambda now: 0.0, members=()):
    """Yields the time and the verdict of a sample each 5 s."""
    monkeypatch.setattr(verdicts, "_PATIENCE", 60)
    tree = SimpleNamespace(container=None, moved_bytes=int, members=lambda: list(members))
    activity = Activity(tree, span, True, None, None)
    for now in range(5, until + 1, 5):
        tree.cpu_time = lambda _, now=now: cpu(now)
        yield now, activity.quiet_for(now)


def test_a_busy_tree_gets_no_close_look_however_long_the_span(monkeypatch):
    looks = []
    monkeypatch.setattr(Activity, "_shows_progress", lambda *_: looks.append(1))
    assert not any(quiet for _, quiet in sampled(monkeypatch, 3600, 7200, cpu=float))
    assert not looks


@pytest.mark.parametrize(("cost", "rest"), [(0.001, 5), (0.099, 20), (9, 55)])
def test_dear_looks_are_spaced_out_and_still_give_a_verdict(monkeypatch, cost, rest):
    looks = []
    monkeypatch.setattr(Activity, "_shows_progress", lambda _, look, now: looks.append(now))
    monkeypatch.setattr(time, "process_time", lambda: cost * len(looks))
    assert dict(sampled(monkeypatch, 600, 660))[660] >= 600
    assert looks == list(range(5, 661, rest))


@pytest.mark.parametrize(
    ("channel", "requests", "milliseconds", "is_idle"),
    [
        pytest.param(b"folio_wait_bit", 100, 990, False, id="a busy disk"),
        pytest.param(b"folio_wait_bit", 100, 50, True, id="a disk with time to spare"),
        pytest.param(b"folio_wait_bit", 0, 1000, True, id="a dead disk"),
        pytest.param(b"rpc_wait_bit_killable", 100, 990, True, id="NFS"),
    ],
)
def test_a_turn_at_a_disk_is_no_hang(
    monkeypatch, sleeper, channel, requests, milliseconds, is_idle
):
    files = {"wchan": channel, "diskstats": b""}
    monkeypatch.setattr(snapshot.procfs, "status_in", lambda _: {b"State": b"D (disk sleep)"})
    for module in (snapshot, disks):
        monkeypatch.setattr(module, "read_file", lambda path: files[path.rpartition("/")[2]])
    quiet = {}
    for now, quiet[now] in sampled(monkeypatch, 30, 40, members=[sleeper]):
        counts = (requests * now, milliseconds * now)
        files["diskstats"] = b" 8 0 sda 7 0 0 0 %d 0 0 0 1 %d 0\n" % counts
    assert (quiet[40] >= 30) == is_idle


@pytest.mark.parametrize("is_daemon", [False, True])
@pytest.mark.parametrize(("share", "is_idle"), [(0.9, False), (0.2, True)])
def test_a_long_wait_for_a_core_is_no_hang(monkeypatch, sleeper, is_daemon, share, is_idle):
    quiet = {0: 0}
    monkeypatch.setattr(crowding, "read_file", lambda _: b"7 %d 9\n" % (share * 1e9 * max(quiet)))
    monkeypatch.setattr(DaemonWork, "followed", [sleeper] * is_daemon)
    for now, verdict in sampled(monkeypatch, 30, 90, members=[sleeper] * (not is_daemon)):
        quiet[now] = verdict
    assert (max(quiet.values()) >= 30) == is_idle


def test_the_span_begins_when_the_first_close_look_ends(monkeypatch):
    """Only from then on is a daemon's work counted, and a crowded host makes that look slow."""
    looks = []
    monkeypatch.setattr(Activity, "_shows_progress", lambda _, look, now: looks.append(now))
    monkeypatch.setattr(verdicts, "time", SimpleNamespace(process_time=float))
    verdicts.time.monotonic = lambda: 20 * bool(looks)
    assert min(now for now, quiet in sampled(monkeypatch, 30, 90) if quiet >= 30) == 5 + 20 + 30
