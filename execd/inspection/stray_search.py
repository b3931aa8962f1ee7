"""Finds and kills strays: in `nostray strays` itself, or for it in a child of an execd."""

import os
import pwd
import signal
import time

from ...common.linux.procfs import signal_members
from ...common.protocol.user_execd import FindStrays, Stray, Strays
from .command_lines import command_lines
from .scanner import serve, view_process
from .stray_rules import Process, find_strays, read_processes
from .usage.counts import this_machine

KILL_SECONDS = 10.0

_PAUSE_SECONDS = 0.02
_MOST_IN_AN_ANSWER = 5000


def carry_out(request: FindStrays, most: int | None = None) -> Strays:
    """Whoever calls this has narrowed `uids` to what the user may see and kill."""
    search = _Search(request)
    found = search.find()
    described = _describe(found[:most])
    left = _describe(_kill(search)[:most]) if request.kill and found else []
    omitted = len(found[most:]) if most else 0
    return Strays(machine=this_machine(), found=described, left=left, omitted=omitted)


class _Search:
    def __init__(self, request: FindStrays) -> None:
        self._uids, self._pids = set(request.uids), set(request.pids)
        self._caller = request.caller_pid if request.caller_machine == this_machine() else 0
        # Fixed now, so that nothing grows old enough, or takes a named pid, while we kill.
        now = time.clock_gettime(time.CLOCK_BOOTTIME)
        bounded = request.older_than or request.pids
        self._born_by = (now - request.older_than) * os.sysconf("SC_CLK_TCK") if bounded else None

    def find(self) -> list[Process]:
        processes = read_processes()
        strays = find_strays(processes, os.getpid())
        if self._caller in processes:  # only the request says who called, so it can only spare
            for_caller = set(find_strays(processes, self._caller))
            strays = [process for process in strays if process in for_caller]
        return [
            process
            for process in strays
            if (not self._uids or process.uid in self._uids)
            and (not self._pids or process.pid in self._pids)
            and (self._born_by is None or process.started <= self._born_by)
        ]

    def pids(self) -> list[int]:
        return [process.pid for process in self.find()]


def _kill(search: _Search) -> list[Process]:
    """Returns what is left. Each pid is judged again after a pidfd has pinned it down."""
    deadline = time.monotonic() + KILL_SECONDS
    quiet_looks = 0
    # Twice, since a look passes over a process whose parent has just died.
    while quiet_looks < 2 and time.monotonic() < deadline:
        pids = search.pids()
        quiet_looks = 0 if pids else quiet_looks + 1
        signal_members(pids, search.pids, signal.SIGKILL)
        time.sleep(_PAUSE_SECONDS)
    return search.find()


def _name_of(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _describe(processes: list[Process]) -> list[Stray]:
    commands = command_lines([process.pid for process in processes])
    return [
        Stray(
            user=_name_of(process.uid),
            process=view.replace(command=commands.get(view.pid) or view.command),
        )
        for process in processes
        if (view := view_process(process.pid))
    ]


def main() -> None:
    serve(FindStrays, lambda request: carry_out(request, _MOST_IN_AN_ANSWER))
