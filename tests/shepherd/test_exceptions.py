"""An exception in any function that a shepherd or a guard calls does not spare the tree.

Each way of ending is first run whole, to learn its steps, and then once for each of them.
"""

import fcntl
import json
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from nostray.common.containment import open_container
from nostray.common.ids import random_name
from nostray.common.protocol.execd_shepherd import ResultTaken, Stop, Suspend
from nostray.common.protocol.tasks import Watch
from nostray.execd.tasks import launcher_client
from tests.shepherd.host import BACKENDS, TIMEOUT, ShepherdHost, root_of, shell
from tests.support import wait_until

FAULTY = [sys.executable, "-I", str(Path(__file__).with_name("faulty.py"))]
# All of it holds the lock, and one part has left its session and ignores SIGTERM.
JOB = """
cd {folder}; exec 9<lock; flock --shared 9
read < <(trap '' TERM; setsid sh -c 'echo; exec sleep 100' 2>&- &)
: >ready; echo ready; {then}
"""


class Faults:
    def __init__(self, parent):
        self.folder = parent / "faults"
        self.folder.mkdir()
        self.folder.chmod(0o777)
        (self.folder / "lock").touch()
        (self.folder / "chosen").write_bytes(bytes(4096))
        self._tried = set()

    def job(self, then):
        return shell(JOB.format(folder=self.folder, then=then))

    def is_ready(self):
        return (self.folder / "ready").exists()

    def try_each_step(self, run):
        """`run` returns when the supervisors have left. A step that was tried before is skipped."""
        self._attempt("", run)
        steps = sorted(set((self.folder / "steps").read_text().splitlines()) - self._tried)
        self._tried.update(steps)
        for step in steps:
            self._attempt(step, run)

    def _attempt(self, step, run):
        (self.folder / "ready").unlink(missing_ok=True)
        with (self.folder / "chosen").open("r+b") as chosen:
            chosen.write(step.encode() + b"\0")
        print("failing:", step)
        run()
        with (self.folder / "lock").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                pytest.fail(f"the tree outlived an exception in {step}")

    def check_that_they_fired(self):
        """A few steps depend on timing."""
        fired = set((self.folder / "fired").read_text().splitlines()) & self._tried
        assert len(fired) > max(50, 0.7 * len(self._tried))


@pytest.mark.parametrize("backend", BACKENDS)
def test_in_a_cluster(backend, public_tmp, monkeypatch):
    """With no execd to clear up afterwards."""
    faults = Faults(public_tmp)
    launcher = [*FAULTY, faults.folder, "launcher"]
    monkeypatch.setattr(launcher_client, "python_command", lambda _: launcher)

    def run(then, orders=lambda task: None, **fields):
        task = host.start(faults.job(then), leftover_grace=0.01, **fields)
        wait_for(task, faults.is_ready)
        orders(task)
        wait_for(task, lambda: False)
        task.listener.close()
        task.wait_until_closed()
        host.tasks.remove(task)
        task.run_container.remove()

    def wait_for(task, condition):
        def met():
            if task.channel:
                task.turn(0.002)
            if task.result and task.channel:
                task.send(ResultTaken())
            return not task.channel or condition()

        wait_until(met, "the shepherd")

    def suspend_and_delete(task):
        if task.channel:
            task.send(Suspend(suspended=True))
        wait_for(task, lambda: task.state.suspended)
        if task.channel:
            task.send(Stop(reason="deleted", signal=int(signal.SIGTERM), grace=0.01))

    with ShepherdHost(root_of(backend), public_tmp) as host:
        faults.try_each_step(lambda: run("sleep 100", suspend_and_delete))
        faults.try_each_step(lambda: run("exit"))
        hung = Watch(done_when="ready", linger=0.01, idle=99)
        faults.try_each_step(lambda: run("sleep 100", watch=hung))
    faults.check_that_they_fired()


@pytest.mark.parametrize(
    "backend", ["cgroup2", pytest.param("cgroup1", marks=pytest.mark.slow), "subreaper"]
)
def test_under_nostray_run(backend, public_tmp):
    faults, root = Faults(public_tmp), open_container(root_of(backend))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    def run(then, *options):
        name = random_name()
        arguments = [f"--backend={backend}", "--grace=0.01", *options, "--", *faults.job(then)]
        print(json.dumps([name, arguments]), file=server.stdin, flush=True)
        assert select.select([server.stdout], [], [], TIMEOUT)[0], "nostray run did not end"
        assert int(server.stdout.readline()), "a failure read as success"
        for left in [each for each in root.children() if each.endswith(name)]:
            root.child(left).remove()

    with subprocess.Popen([*FAULTY, faults.folder, "run"], **pipes) as server:
        faults.try_each_step(lambda: run("exit 3"))
        faults.try_each_step(lambda: run("sleep 100", "--done-when=ready", "--linger=0.01"))
    faults.check_that_they_fired()
