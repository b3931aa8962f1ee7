"""`nostray trace`: a job's forks, execs and exits, as they happen."""

import argparse
import os
import select
import time
from collections.abc import Iterator
from contextlib import closing

from ....common.errors import UserError
from ....common.linux.procfs import children_of
from ....common.protocol.user_execd import HostView, ViewHost
from ....common.protocol.user_master import Selector
from ....common.signals import signal_name
from ....execd.inspection.command_lines import command_line, command_lines
from .. import display, host_client, options
from ..process_events import EXEC, EXIT, FORK, LOST, ProcessEvent, ProcessEvents
from .trees import is_id, narrowed

_LOOK_SECONDS = 1.0
_MOST_EVENTS_BEHIND = 100_000
_COLOURS = {FORK: display.DIM, EXEC: "", EXIT: display.DIM, LOST: display.RED}

Line = dict[str, object]


def main(arguments: list[str]) -> int:
    given, selector = _parse(arguments)
    with closing(ProcessEvents()) as events:  # before the first look, so that nothing falls between
        views = _look(given, selector)
        if not any(view.runs for view in views):
            raise UserError(
                f"job {given.job} is not running on this machine; `nostray ps {given.job}` says "
                "where to run this"
            )
        tracer = Tracer(selector)
        tracer.take_in(views)
        hosts = ", ".join(view.host for view in views if view.runs)
        display.warn("trace", f"following job {given.job} on {hosts} until it ends there")
        next_look, over = time.monotonic() + _LOOK_SECONDS, False
        while not over:
            select.select([events], [], [], max(0, next_look - time.monotonic()))
            if time.monotonic() >= next_look:
                views = _look(given, selector)
                over = not any(view.runs for view in views)
                _show_all(tracer, events, given.json)  # first, so that parents precede children
                tracer.take_in(views)
                next_look = time.monotonic() + _LOOK_SECONDS
            for line in tracer.follow(events.read()):
                _show(line, given.json)
    return options.INCOMPLETE if tracer.lost_events else 0


def _parse(arguments: list[str]) -> tuple[argparse.Namespace, Selector]:
    parser = options.new_parser(
        "trace",
        "Print each fork, exec and exit of a job on this machine, until the job ends.",
        "17",
        "1 if the job is not running here or the kernel gives no events, 3 if some were lost",
    )
    parser.add_argument("job", metavar="JOB", help="an id, or ID.TASKS")
    options.add_local(parser)
    options.add_host_timeout(parser)
    given = parser.parse_args(arguments)
    selector, *others = options.selectors([given.job])
    if others or not is_id(selector):
        parser.error("give one job's id; `nostray ps` lists them")
    return given, selector


def _look(given: argparse.Namespace, selector: Selector) -> list[HostView]:
    answers = host_client.view_this_machine(given, ViewHost(jobs=[int(selector.job)]))
    views = [narrowed(view, [selector]) for view in answers.by_host.values()]
    for run in (run for view in views for run in view.runs):
        if os.geteuid() not in (0, run.uid):
            raise UserError(
                f"job {selector.job} is not yours; only its owner and root may trace it"
            )
    return views


def _show_all(tracer: "Tracer", events: ProcessEvents, as_json: bool) -> None:
    """A machine that forks faster than we read must not keep us here for ever."""
    for _ in range(_MOST_EVENTS_BEHIND // 1000):
        if not select.select([events], [], [], 0)[0]:
            return
        for line in tracer.follow(events.read()):
            _show(line, as_json)


class Tracer:
    """Membership here is by descent, and only for display: events can be lost."""

    def __init__(self, selector: Selector) -> None:
        self._selector = selector
        self._members: dict[int, tuple[str, str]] = {}  # host and command, by pid
        self._launchers: dict[int, str] = {}  # and guards, and shepherds of any job; their hosts
        self.lost_events = False

    def take_in(self, views: list[HostView]) -> None:
        """Adds what the hosts list, which also mends the picture after a loss."""
        self._members = {pid: it for pid, it in self._members.items() if _exists(pid)}
        self._launchers = {pid: it for pid, it in self._launchers.items() if _exists(pid)}
        for view in views:
            if view.launcher_pid:
                family = [view.launcher_pid, *children_of(view.launcher_pid)]
                self._launchers |= dict.fromkeys(family, view.host)
            for task in (task for run in view.runs for task in run.tasks):
                if task.shepherd_pid:
                    self._launchers[task.shepherd_pid] = view.host
                for process in task.processes:
                    if _exists(process.pid):
                        self._members.setdefault(process.pid, (view.host, process.command))

    def follow(self, events: Iterator[ProcessEvent]) -> Iterator[Line]:
        for event in events:
            if event.kind == LOST:
                self.lost_events = True
                yield {"time": event.at, "event": LOST}
                continue
            if event.kind == FORK:
                self._forked(event.parent, event.pid)
            elif event.kind == EXIT:
                self._launchers.pop(event.pid, None)
            if event.pid in self._members:
                yield self._describe(event)

    def _forked(self, parent: int, child: int) -> None:
        if parent in self._members:
            self._members[child] = self._members[parent]
        elif host := self._launchers.get(parent):
            # A shepherd may serve several tasks in turn. Its title names the present one.
            title, _, label = command_line(parent).partition(" ")
            if title != "nostray-shepherd":
                self._launchers[child] = host
            elif self._is_ours(label):
                self._members[child] = host, title

    def _is_ours(self, label: str) -> bool:
        job, _, task = label.strip().partition(".")
        tasks = self._selector.tasks
        return (job == self._selector.job.lstrip("0") and task.isdigit()) and (
            tasks is None or int(task) in range(tasks.first, tasks.last + 1, tasks.step)
        )

    def _describe(self, event: ProcessEvent) -> Line:
        host, command = self._members[event.pid]
        details: Line = {}
        if event.kind == FORK:
            details = {"parent": event.parent}
        elif event.kind == EXEC:
            command = command_lines([event.pid]).get(event.pid, "")
            self._members[event.pid] = host, command
        else:
            del self._members[event.pid]
            code = os.waitstatus_to_exitcode(event.status)
            details = {"signal": -code} if code < 0 else {"exit_code": code}
        basics = {"time": event.at, "event": event.kind, "host": host, "pid": event.pid}
        return {**basics, "command": command, **details}


def _exists(pid: int) -> bool:
    return os.access(f"/proc/{pid}", os.F_OK)


def _show(line: Line, as_json: bool) -> None:
    if as_json:
        display.print_json(line, one_line=True)
        return
    at, kind = float(str(line["time"])), str(line["event"])
    stamp = f"{time.strftime('%H:%M:%S', time.localtime(at))}.{int(at % 1 * 1000):03d}"
    if kind == LOST:
        text = "events were lost here: the machine made them faster than they could be read"
    else:
        text = f"{line['host']}  {line['pid']:>7}  {kind}  {_details(line)}"
    text = display.fit(f"{stamp}  {text}", display.terminal_width())
    print(display.paint(text, _COLOURS[kind]), flush=True)


def _details(line: Line) -> str:
    if "parent" in line:
        return f"by {line['parent']}"
    command = str(line["command"])
    if isinstance(number := line.get("signal"), int):
        return f"{signal_name(number)}  {command}".rstrip()
    if "exit_code" in line:
        return f"status {line['exit_code']}  {command}".rstrip()
    return command or "(ended before its command could be read)"
