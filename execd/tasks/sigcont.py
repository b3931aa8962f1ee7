"""Continues the stopped shepherds of runs that must end."""

import os
import signal
from collections.abc import Iterable

from ...common.daemon.loop import Loop
from ...common.linux.files import list_folder, read_link
from ...common.linux.procfs import signal_members, stat_of
from ..host.control_sockets import ControlSocket
from .launcher_client import LauncherHandle

_SEARCH_DELAY_SECONDS = 0.05


class Waker:
    def __init__(self, loop: Loop, launcher: LauncherHandle) -> None:
        self._loop = loop
        self._launcher = launcher
        self._sought: list[ControlSocket] = []

    def wake(self, control: ControlSocket, known_pid: int | None) -> None:
        """With no pid, all of /proc must be searched, so one search serves many sockets."""
        if known_pid:
            continue_holders([control], known_pid)
            return
        if not self._sought:
            self._loop.call_later(_SEARCH_DELAY_SECONDS, self._search)
        self._sought.append(control)

    def _search(self) -> None:
        sought, self._sought = self._sought, []
        if self._launcher.pid:  # the launch may be waiting in its queue
            os.kill(self._launcher.pid, signal.SIGCONT)  # our own child, not yet reaped
        continue_holders(sought, launcher=self._launcher.pid)


def continue_holders(
    controls: list[ControlSocket], known_pid: int | None = None, launcher: int = 0
) -> None:
    """Shepherds and guards; with `launcher`, also the idle ones, which may have been sent one."""
    links = {f"socket:[{control.inode}]" for control in controls}

    def sought(pids: Iterable[int]) -> list[int]:
        return [pid for pid in pids if _is_stopped_holder(pid, links, launcher)]

    found = sought([known_pid] if known_pid else map(int, filter(str.isdigit, os.listdir("/proc"))))
    signal_members(found, lambda: sought(found), signal.SIGCONT)


def _is_stopped_holder(pid: int, links: set[str], launcher: int) -> bool:
    stat = stat_of(pid)
    if not (stat and stat.state == "T" and stat.name.startswith(b"nostray")):
        return False
    is_idle = bool(launcher) and (stat.parent, stat.name) == (launcher, b"nostray-spare")
    held = (read_link(f"/proc/{pid}/fd/{fd}") for fd in list_folder(f"/proc/{pid}/fd"))
    return is_idle or not links.isdisjoint(held)
