import subprocess
import sys

import pytest

from nostray.common.linux import procfs
from nostray.shepherd import autopsy
from nostray.shepherd.autopsy import evidence, stacks
from tests.support import wait_until


@pytest.fixture
def sleeper():
    with open("/dev/zero") as device, subprocess.Popen(["sleep", "99"], stdin=device) as process:
        wait_until(lambda: procfs.note(process.pid).state == "S", "it to sleep")
        yield process.pid
        process.kill()


def examine(pid):
    texts = []
    autopsy.write(autopsy.Subject(detail="a test", first_pid=pid, pids=[pid]), texts.append)
    return texts[-1]


def test_the_holder_of_a_gpu_is_named(sleeper, monkeypatch):
    assert "GPU" not in examine(sleeper)
    monkeypatch.setattr(evidence, "_GPU_DEVICES", ("/dev/zero",))
    assert f"GPU devices held by {sleeper}: /dev/zero" in examine(sleeper)


def test_without_py_spy_it_says_how_to_get_stacks(sleeper, monkeypatch):
    monkeypatch.setattr(stacks, "find_py_spy", lambda: None)
    monkeypatch.setattr(stacks, "runs_python", lambda *_: True)
    assert "pip install 'nostray[stacks]'" in examine(sleeper)


def test_an_autopsy_that_hangs_gives_what_it_had():
    program = """
import time
from nostray.shepherd.autopsy import runner
from nostray.common.containment import choose_root, open_container
from nostray.shepherd.loop import EventLoop
from nostray.shepherd.tree import Tree

def write(publish):
    publish("so far")
    time.sleep(99)

runner.AUTOPSY_SECONDS = 2
loop, texts = EventLoop(), []
runner.AutopsyRunner(loop, Tree(open_container(choose_root("subreaper"))), write, texts.append)
while not texts:
    loop.turn()
print(*texts)
"""
    assert subprocess.check_output([sys.executable, "-Ic", program], timeout=60) == b"so far\n"
