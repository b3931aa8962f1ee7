"""Starts `nostray run` as a user would."""

import json
import os
import subprocess

import pytest

from nostray.common.containment import open_container
from nostray.common.linux import procfs
from tests.shepherd.host import root_of, title_of
from tests.support import COMMANDS

NOSTRAY_RUN = [str(COMMANDS / "nostray"), "run"]
PATIENT = "while [ $SECONDS -lt 99 ]; do sleep 0.05; done"


class Runner:
    def __init__(self, backend, folder):
        self.root = open_container(root_of(backend))
        self.folder = folder
        self.report_path = folder / "report.json"
        self.options = [f"--backend={backend}", f"--report={self.report_path}"]
        if self.root.ref.delegated:
            self.options.append(f"--cgroup={self.root.folder}")
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            with process:
                process.kill()

    def require_limit(self, name):
        if name not in self.root.enforces():
            pytest.skip(f"{self.root.ref.backend} cannot limit {name} here")

    def start(self, *arguments, **options):
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        process = subprocess.Popen(
            [*NOSTRAY_RUN, *self.options, *map(os.fspath, arguments)],
            **{**streams, "cwd": self.folder, "text": True, "start_new_session": True, **options},
        )
        self._started.append(process)
        return process

    def run(self, *arguments, input=None, **options):
        if input is not None:
            options["stdin"] = subprocess.PIPE
        process = self.start(*arguments, **options)
        stdout, stderr = process.communicate(input, timeout=60)
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    @property
    def report(self):
        return json.loads(self.report_path.read_text())


def supervisors_of(process):
    """The guard and the shepherd."""
    guard, shepherd = procfs.descendants(process.pid)[:2]
    assert title_of(shepherd) == "nostray-shepherd run"
    return guard, shepherd
