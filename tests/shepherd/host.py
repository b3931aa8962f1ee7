"""Plays execd's part, towards a real launcher and real shepherds."""

import grp
import itertools
import os
import pwd
import select
import signal
import socket
import time
from pathlib import Path

import pytest

from nostray.common.channel import Channel
from nostray.common.containment import choose_root, open_container
from nostray.common.containment.discovery import own_cgroups
from nostray.common.errors import UserError
from nostray.common.ids import Name, RunId, random_name
from nostray.common.linux import procfs
from nostray.common.protocol.execd_shepherd import Launch, OutputFile, ResultTaken, Stop, TaskState
from nostray.common.protocol.jobs import User
from nostray.common.protocol.tasks import Limits, TaskResult
from nostray.common.records import decode_as
from nostray.execd.tasks.launcher_client import LauncherHandle
from tests.support import IS_ROOT, require, wait_until

BACKENDS = ["cgroup2", "cgroup1", "subreaper"]
TIMEOUT = 30


def root_of(backend):
    """NOSTRAY_TEST_CGROUP names a delegated v2 cgroup, which brings limits where v1 has none."""
    if backend == "cgroup1" and "freezer" not in own_cgroups():
        pytest.skip("this kernel has no v1 freezer mounted")
    delegated = os.environ.get("NOSTRAY_TEST_CGROUP") if backend in ("auto", "cgroup2") else None
    try:
        return choose_root(backend, delegated)
    except UserError as error:
        return require(False, f"needs the {backend} back end: {error}")


def user_named(name):
    entry = pwd.getpwnam(name)
    group = grp.getgrgid(entry.pw_gid).gr_name
    return User(name=name, uid=entry.pw_uid, gid=entry.pw_gid, group=group)


OWNER = user_named("nobody" if IS_ROOT else pwd.getpwuid(os.getuid()).pw_name)


def shell(line):
    return ["/bin/bash", "-c", line]


def stop(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: is_stopped(pid) or not procfs.start_time(pid), "the process to stop")
    return pid


def is_stopped(pid):
    return bool((stat := procfs.stat_of(pid)) and stat.state == "T")


class ShepherdHost:
    def __init__(self, root, folder):
        self.backend = root.backend
        self.folder = folder
        self.work = folder / "work"
        self.work.mkdir()
        self.work.chmod(0o777)
        self.container = open_container(root).child(f"nostray-test-{random_name()}")
        self.container.create_host()
        self.launcher = LauncherHandle(root.backend)
        self.tasks = []
        self._numbers = itertools.count(1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.launcher.close()
        for task in self.tasks:
            task.dismiss()
        wait_until(lambda: self.container.kill() or self.container.remove(), "the cgroups to go")

    def require_limit(self, name):
        if name not in self.container.enforces():
            pytest.skip(f"{self.backend} cannot limit {name} here")

    def prepare(self, argv, **fields):
        task = Task(self, RunId.of(7, 0, next(self._numbers)), argv, fields)
        self.tasks.append(task)
        return task

    def start(self, argv, **fields):
        return self.prepare(argv, **fields).launch()

    def wait_for_idle_shepherd(self):
        """Runs a task, and returns the pid of its shepherd or guard once that awaits another."""
        self.run(["true"]).wait_until_closed()

        def idle_shepherd():
            notes = filter(None, map(procfs.note, procfs.descendants(self.launcher.pid)))
            idle = [n.pid for n in notes if (n.command, n.state) == ("nostray-spare", "S")]
            return max(idle, default=0)

        return wait_until(idle_shepherd, "an idle shepherd")

    def stop_an_idle_shepherd(self):
        return stop(self.wait_for_idle_shepherd())

    def start_on_idle_shepherd(self, argv, **fields):
        self.stop_an_idle_shepherd()  # or it might tire of waiting; the launcher continues it
        return self.start(argv, **fields)

    def run(self, argv, **fields):
        task = self.start(argv, **fields)
        task.wait_for_result()
        return task


class Task:
    def __init__(self, host, run, argv, fields):
        self.host = host
        self.run_container = host.container.child(run)
        self.run_container.create(fields.get("limits", Limits()))
        self.container = self.run_container.child("main")
        self.container.create()
        self.result_path = host.folder / f"{run}.result"
        self.output_path = host.work / f"{run}.out"
        defaults = {
            "run": run,
            "task": Name("main"),
            "owner": OWNER,
            "container": self.container.ref,
            "result_path": str(self.result_path),
            "argv": [os.fsencode(word) for word in argv],
            "environment": {b"PATH": b"/usr/bin:/bin"},
            "directory": bytes(host.work),
            "stdout": OutputFile(path=bytes(self.output_path)),
        }
        self.record = Launch(**defaults | fields)
        self.address = f"\0nostray-test-{random_name()}"
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(self.address)
        self.listener.listen()
        self.state = TaskState(shepherd_pid=0, owner_uid=0)
        self.on_stream_data = lambda _: None
        self.channel = None
        self.connect()

    def launch(self):
        self.host.launcher.launch(self.listener, self.record)
        return self

    def connect(self):
        self.disconnect()
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(self.address)
        except ConnectionRefusedError:
            connection.close()
            return False
        self.channel = Channel(connection)
        return True

    def disconnect(self):
        if self.channel:
            self.channel.close()
            self.channel = None

    def send(self, record):
        self.channel.send(record)

    def turn(self, timeout):
        launcher = self.host.launcher
        poll = select.poll()
        poll.register(self.channel, select.POLLIN)
        if launcher.pid:
            poll.register(launcher, select.POLLIN)
        for fd, _ in poll.poll(timeout * 1000):
            if not self.channel or fd != self.channel.fileno():
                launcher.handle_ready()
            elif (messages := self.channel.receive()) is None:
                self.disconnect()
            else:
                for message in messages:
                    if isinstance(message, TaskState):
                        self.state = message
                    else:
                        self.on_stream_data(message)

    def wait_for(self, predicate, what):
        deadline = time.monotonic() + TIMEOUT
        while not predicate(self.state):
            assert self.channel, f"the shepherd left before {what}: {self.state}"
            assert time.monotonic() < deadline, f"waited in vain for {what}: {self.state}"
            self.turn(0.1)
        return self.state

    def wait_until_started(self):
        return self.wait_for(lambda state: state.pid, "the start")

    def wait_for_result(self):
        return self.wait_for(lambda state: state.result, "the result").result

    def wait_for_output(self, text):
        wait_until(lambda: text in self.output, f"{text!r} in the output")

    def wait_until_closed(self):
        """Until nobody holds the control socket, which is how execd knows that a task is over."""
        while self.channel or self.connect():
            self.wait_for(lambda _: not self.channel, "the shepherd's exit")

    def dismiss(self):
        def gone():
            if self.connect():
                self.send(Stop(reason="deleted"))
                self.send(ResultTaken())
                self.turn(0.1)
            return not self.connect()

        self.listener.close()
        wait_until(gone, "the shepherd to leave")

    @property
    def result(self):
        return self.state.result

    @property
    def stored_result(self):
        return decode_as(TaskResult, self.result_path.read_bytes())

    @property
    def output(self):
        return self.output_path.read_text() if self.output_path.exists() else ""


def wait_until_asleep(pid):
    wait_until(lambda: procfs.note(pid).state == "S", f"process {pid} to sleep")


def title_of(pid):
    return Path(f"/proc/{pid}/cmdline").read_bytes().rstrip(b"\0").decode()
