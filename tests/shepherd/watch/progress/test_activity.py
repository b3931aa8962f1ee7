"""What a job can block holds up neither its shepherd nor, wrongly, the verdict."""

import subprocess
import threading
from types import SimpleNamespace

import pytest

from nostray.common.linux import procfs
from nostray.shepherd.watch.progress.activity import Activity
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
    activity = Activity(tree, 10, True, None)
    assert [activity.quiet_for(now) for now in (1, 5, 50)] == [0, 0, 0]
    readable.set()
    wait_until(lambda: activity.quiet_for(60) == 60, "a verdict")


def test_a_file_system_that_does_not_answer_shows_no_progress(monkeypatch, sleeper):
    answers = threading.Event()
    monkeypatch.setattr(Folders, "changes", lambda *_: answers.wait(30) and {b"late": True})
    repetition, views, verdicts = Repetition(0.05), take_snapshot([sleeper]), []
    for now in range(6):
        repetition.sample(views, {sleeper})
        verdicts.append(repetition.is_broken(views, now, at_once=False))
    answers.set()
    assert verdicts == [True] * 3 + [False] * 3
