"""The site's periodic health check. While it fails, the host is sick.

It runs under `nostray run`, which ends its whole tree at the time limit, or if execd dies.
"""

import os
import subprocess
from collections.abc import Callable

from ..common import log
from ..common.bootstrap import python_command
from ..common.daemon.loop import Loop
from ..common.text import printable
from ..common.units import format_duration
from .config import ExecdSettings

NOT_YET_CHECKED = "its first health check has not finished"
_TIMED_OUT = 124
_OUTPUT_BYTES = 4096
_SHOWN_CHARACTERS = 300
_POLL_SECONDS = 0.1
_SECONDS_TO_END = 30.0  # for the autopsy and the kill
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class HealthCheck:
    """One check runs at a time, so one that SIGKILL cannot end gets no company."""

    def __init__(self, loop: Loop, settings: ExecdSettings, changed: Callable[[], None]) -> None:
        self._loop = loop
        self._settings = settings
        self._changed = changed
        self._child: subprocess.Popen[bytes] | None = None
        self._output = b""
        self._round = 0  # timers of an earlier one do nothing
        self.problem = NOT_YET_CHECKED if settings.health_check else ""
        self._start(self._round)

    def reconfigure(self, settings: ExecdSettings) -> None:
        """Checks at once, so that a repaired host need not wait."""
        self._settings = settings
        if not settings.health_check:
            self._set_problem("")
        self._start(self._round)

    def _start(self, round: int) -> None:
        settings = self._settings
        if round != self._round or self._child or not settings.health_check:
            return
        self._round += 1
        options = ["--die-with-parent", "--grace=1", f"--timeout={settings.health_timeout:f}"]
        shell = ["/bin/sh", "-c", settings.health_check]
        libraries = {name: it for name, it in os.environ.items() if name == "LD_LIBRARY_PATH"}
        path = f"{settings.commands}:{_PATH}"
        try:
            child = self._child = subprocess.Popen(
                [*python_command("nostray.cli.run.child"), *options, "--", *shell],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={"PATH": path, "HOSTNAME": settings.host, **libraries},
                start_new_session=True,  # in execd's, it would share execd's priority
            )
        except OSError as error:
            self._finish(f"cannot start the health check: {error.strerror}")
            return
        assert child.stdout
        fd, self._output = child.stdout.fileno(), b""
        self._loop.watch(fd, lambda: self._read(child, fd))
        self._loop.call_later(settings.health_timeout + _SECONDS_TO_END, lambda: self._late(child))

    def _read(self, child: "subprocess.Popen[bytes]", fd: int) -> None:
        if data := os.read(fd, 1 << 16):
            self._output = (self._output + data)[-_OUTPUT_BYTES:]
        else:
            self._loop.unwatch(fd)
            self._reap(child)

    def _reap(self, child: "subprocess.Popen[bytes]") -> None:
        if child.poll() is None:
            self._loop.call_later(_POLL_SECONDS, lambda: self._reap(child))
            return
        assert child.stdout
        child.stdout.close()
        self._child, output = None, self._output.decode(errors="replace")
        problem = self._timed_out() if child.returncode == _TIMED_OUT else ""
        if child.returncode and not problem:
            own = [it for it in output.splitlines() if it.strip() and not it.startswith("nostray:")]
            said = f": {printable(own[-1].strip())[:_SHOWN_CHARACTERS]}" if own else ""
            problem = f"the health check exited with {child.returncode}{said}"
        self._finish(problem if self._settings.health_check else "", output)

    def _late(self, child: "subprocess.Popen[bytes]") -> None:
        if child is self._child and self._settings.health_check:
            self._set_problem(self._timed_out())

    def _timed_out(self) -> str:
        return (
            f"the health check ran out of time ({format_duration(self._settings.health_timeout)})"
        )

    def _finish(self, problem: str, output: str = "") -> None:
        self._set_problem(problem, output)
        round = self._round
        self._loop.call_later(self._settings.health_interval, lambda: self._start(round))

    def _set_problem(self, problem: str, output: str = "") -> None:
        if problem == self.problem:
            return
        if problem:
            log.error("taking this host out of service", problem=problem, output=output)
        else:
            log.info("the health check passes")
        self.problem = problem
        self._changed()
