"""`nostray strays`: users' processes on this machine that belong to no job."""

import argparse
import os
import pwd
import signal
import time

from ....common.errors import UserError
from ....common.linux.procfs import signal_members
from ....common.protocol.user_execd import ProcessView
from ....common.units import format_size
from ....execd.inspection.command_lines import command_lines
from ....execd.inspection.scanner import view_process
from .. import display, options
from ..display import Row, counted, short_duration
from .stray_rules import Process, find_strays, read_processes

_KILL_SECONDS = 10.0
_PAUSE_SECONDS = 0.02

Stray = tuple[str, ProcessView]  # with its user's name


def main(arguments: list[str]) -> int:
    given = _parse(arguments)
    search = _Search(given)
    strays = _describe(search.find())
    left = _describe(_kill(search)) if given.kill and strays else []
    if given.json:
        lists = {"strays": strays, "left": left} if given.kill else {"strays": strays}
        display.print_json(
            {key: [{"user": user, **it.fields()} for user, it in lists[key]] for key in lists}
        )
    elif not strays:
        print("no strays")
    else:
        display.print_lines(_table(strays))
        if left:
            print(f"\n{counted(len(left), 'process')} left after SIGKILL:")
            display.print_lines(_table(left))
        elif given.kill:
            print("killed: none of them is left")
    if missing := sorted(set(given.pids) - {process.pid for _, process in strays}):
        display.warn("strays", f"not a stray, and left alone: {' '.join(map(str, missing))}")
    if left:
        return options.INCOMPLETE
    return options.FAILED if (missing if given.kill else strays) else 0


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = options.new_parser(
        "strays",
        "List users' processes on this machine that belong to no job. System users, services, "
        "containers and your own session are never listed.",
        "--user ada --older-than 1h --kill",
        "1 if there are any; with --kill, 1 if a --pid is no stray, and 3 if one is left",
    )
    add = parser.add_argument
    options.add_list(parser, "user", "only those of these users")
    pid_help = "only this process; can be repeated"
    add(
        "--pid",
        dest="pids",
        type=options.whole_number,
        action="append",
        default=[],
        metavar="N",
        help=pid_help,
    )
    add("--older-than", type=options.duration, default=0.0, metavar="T", help="only older ones")
    add("--kill", action="store_true", help="SIGKILL them; needs --user, --pid or --all")
    add("--all", action="store_true", help="with --kill: those of every user")
    given = parser.parse_args(arguments)
    if given.kill and not (given.users or given.pids or given.all):
        parser.error("--kill needs --user, --pid or --all; look at the list first")
    return given


class _Search:
    def __init__(self, given: argparse.Namespace) -> None:
        self._uids = {_uid_of(name) for name in given.users}
        self._pids = set(given.pids)
        # Fixed now, so that nothing grows old enough, or takes a named pid, while we kill.
        now = time.clock_gettime(time.CLOCK_BOOTTIME)
        bounded = given.older_than or given.pids
        self._born_by = (now - given.older_than) * os.sysconf("SC_CLK_TCK") if bounded else None
        if given.kill and os.geteuid() != 0:
            if self._uids - {os.geteuid()}:
                raise UserError("only root may kill another user's processes")
            self._uids = {os.geteuid()}

    def find(self) -> list[Process]:
        return [
            process
            for process in find_strays(read_processes(), os.getpid())
            if (not self._uids or process.uid in self._uids)
            and (not self._pids or process.pid in self._pids)
            and (self._born_by is None or process.started <= self._born_by)
        ]

    def pids(self) -> list[int]:
        return [process.pid for process in self.find()]


def _kill(search: _Search) -> list[Process]:
    """Returns what is left. Each pid is judged again after a pidfd has pinned it down."""
    deadline = time.monotonic() + _KILL_SECONDS
    quiet_looks = 0
    # Twice, since a look passes over a process whose parent has just died.
    while quiet_looks < 2 and time.monotonic() < deadline:
        pids = search.pids()
        quiet_looks = 0 if pids else quiet_looks + 1
        signal_members(pids, search.pids, signal.SIGKILL)
        time.sleep(_PAUSE_SECONDS)
    return search.find()


def _uid_of(name: str) -> int:
    try:
        return int(name) if name.isascii() and name.isdigit() else pwd.getpwnam(name).pw_uid
    except (KeyError, ValueError):
        raise UserError(f"no user is named {name!r}; give a name or a number") from None


def _name_of(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _describe(processes: list[Process]) -> list[Stray]:
    commands = command_lines([process.pid for process in processes])
    return [
        (_name_of(process.uid), view.replace(command=commands.get(view.pid) or view.command))
        for process in processes
        if (view := view_process(process.pid))
    ]


def _table(strays: list[Stray]) -> list[str]:
    def row(user: str, it: ProcessView) -> Row:
        usage = [short_duration(it.age), short_duration(it.cpu_time), format_size(it.memory)]
        return Row([user, str(it.pid), str(it.parent), it.state, *usage, it.command])

    headings = "USER >PID >PARENT STATE >AGE >TIME >RSS COMMAND"
    return display.table(headings, (row(*stray) for stray in strays))
