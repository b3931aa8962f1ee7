"""`nostray top`: a live view of hosts and jobs."""

import argparse
import os
import select
import sys
import termios
import time
import tty
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console
from rich.live import Live
from rich.text import Text

from ....common.errors import UserError
from ....common.ids import RunId
from ....common.protocol.tasks import Gpu
from ....common.protocol.user_execd import HostView, RunView, ViewHost
from ....common.protocol.user_master import HostRow
from ....common.text import printable
from ....common.units import format_size
from .. import display, gpu_figures, host_client, options
from ..display import RED, YELLOW, TableRow, counted, percent, short_duration, table
from ..host_states import have_gpus, host_cells, host_headings
from .trees import IDLE_AFTER_SECONDS, job_label, narrowed, run_state

_STATES_BY_URGENCY = ("ending", "suspended", "preparing", "running", "idle", "ready")


@dataclass
class JobLine:
    """One run, summed over its hosts."""

    job: str
    name: str
    owner: str
    hosts: list[str]
    state: str
    cpu_rate: float | None
    cpu_time: float
    memory: int
    processes: int
    idle_for: float
    gpus: list[Gpu]


@dataclass
class Snapshot:
    hosts: list[HostRow]
    jobs: list[JobLine]
    unreachable: dict[str, str]


def main(arguments: list[str]) -> int:
    given = _parse(arguments)
    watcher = _Watcher(given)
    snapshot = watcher.look()
    if sys.stdout.isatty() and not given.json and not given.count:
        _run_live(watcher, snapshot, given.interval)
        return 0
    for number in range(given.count or 1):
        if number:
            time.sleep(given.interval)
            snapshot = watcher.look()
        if given.json:
            jobs = [vars(job) for job in snapshot.jobs]
            display.print_json({**vars(snapshot), "jobs": jobs}, one_line=True)
        else:
            display.print_lines([*([""] if number else []), *_render(snapshot, None)])
            sys.stdout.flush()
    return options.INCOMPLETE if snapshot.unreachable else 0


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = options.new_parser(
        "top",
        "Show hosts and jobs, the busiest first, until q is pressed. Into a pipe, show them once.",
        "--idle 10m",
        "3 if it is not live and a host did not answer",
    )
    add = parser.add_argument
    add("--interval", type=options.period, default=2.0, metavar="T", help="default: 2s")
    add("--count", type=options.whole_number, metavar="N", help="print N views, and exit")
    idle_help = "mark a job that has used under 1%% of a core for this long (default: 1m)"
    add("--idle", type=options.period, default=IDLE_AFTER_SECONDS, metavar="T", help=idle_help)
    options.add_list(parser, "user", "only the jobs of these users")
    options.add_list(parser, "host", "only these hosts")
    options.add_host_timeout(parser)
    return parser.parse_args(arguments)


class _Watcher:
    def __init__(self, given: argparse.Namespace) -> None:
        self._given = given
        self._cpu_times: dict[tuple[str, RunId], float] = {}
        self._looked_at = 0.0

    def look(self) -> Snapshot:
        given = self._given
        hosts = host_client.cluster_hosts(given.hosts)
        now = time.monotonic()
        request = ViewHost(processes=False)
        answers = host_client.ask_heard_hosts(hosts, request, HostView, given.timeout)
        allocations: dict[RunId, dict[str, RunView]] = defaultdict(dict)
        for host, view in answers.by_host.items():
            for run in narrowed(view, [], given.users).runs:
                allocations[run.run][host] = self._with_present_rate(host, run, now)
        self._looked_at = now
        self._cpu_times = {
            (host, run): view.cpu_time
            for run in allocations
            for host, view in allocations[run].items()
        }
        jobs = [_sum_up(run, by_host, given.idle) for run, by_host in sorted(allocations.items())]
        jobs.sort(key=lambda job: (-round(job.cpu_rate or 0, 2), -job.memory))
        loads = {host: view.load for host, view in answers.by_host.items()}
        hosts = [row.replace(load=loads.get(row.host, row.load)) for row in hosts]
        return Snapshot(hosts, jobs, answers.problems)

    def _with_present_rate(self, host: str, run: RunView, now: float) -> RunView:
        """A busy host samples seldom, so its own rate may be old."""
        before = self._cpu_times.get((host, run.run))
        if before is None:
            return run
        return run.replace(cpu_rate=max(0.0, run.cpu_time - before) / (now - self._looked_at))


def _sum_up(run: RunId, by_host: dict[str, RunView], idle_after: float) -> JobLine:
    allocations = list(by_host.values())
    rates = [allocation.cpu_rate for allocation in allocations if allocation.cpu_rate is not None]
    states = {run_state(allocation, idle_after) for allocation in allocations}
    return JobLine(
        job=job_label(run),
        name=max(allocation.name for allocation in allocations),
        owner=max(allocation.owner for allocation in allocations),
        hosts=list(by_host),
        state=next(state for state in _STATES_BY_URGENCY if state in states),
        cpu_rate=sum(rates) if rates else None,
        cpu_time=sum(allocation.cpu_time for allocation in allocations),
        memory=sum(allocation.memory for allocation in allocations),
        processes=sum(allocation.process_count for allocation in allocations),
        idle_for=min(allocation.idle_for or 0.0 for allocation in allocations),
        gpus=[gpu for allocation in allocations for gpu in allocation.gpu_readings],
    )


def _render(snapshot: Snapshot, height: int | None) -> list[str]:
    idle = sum(job.state == "idle" for job in snapshot.jobs)
    summary = (
        f"{time.strftime('%H:%M:%S')}  {counted(len(snapshot.hosts), 'host')}, "
        f"{len(snapshot.jobs)} running, {idle} of them idle"
    )
    # The hosts that need attention come first, since there may be no room for the rest.
    hosts = sorted(
        snapshot.hosts, key=lambda it: (it.state, it.host in snapshot.unreachable) == ("up", False)
    )
    with_gpus = have_gpus(hosts)
    host_lines = table(
        f"{host_headings(hosts)} NOTE",
        (_host_row(row, snapshot.unreachable.get(row.host, ""), with_gpus) for row in hosts),
    )
    job_lines = table(
        f"JOB USER HOST STATE >%CPU >TIME >RSS >PROCS {gpu_figures.HEADINGS * with_gpus} NAME",
        (_job_row(job, with_gpus) for job in snapshot.jobs[:height]),
    )
    if height:
        host_lines = _shortened(host_lines, len(hosts), max(3, height // 3))
        job_lines = _shortened(job_lines, len(snapshot.jobs), max(3, height - len(host_lines) - 3))
    return [summary, "", *host_lines, "", *job_lines]


def _shortened(lines: list[str], rows: int, room: int) -> list[str]:
    return lines if rows < room else [*lines[: room - 1], f"and {rows - room + 2} more"]


def _host_row(row: HostRow, problem: str, with_gpus: bool) -> TableRow:
    colour = RED if problem else "" if row.state == "up" else YELLOW
    return TableRow([*host_cells(row, with_gpus), row.why or problem], colour)


def _job_row(job: JobLine, with_gpus: bool) -> TableRow:
    more = f"+{len(job.hosts) - 1}" if len(job.hosts) > 1 else ""
    state = f"idle {short_duration(job.idle_for)}" if job.state == "idle" else job.state
    usage = [percent(job.cpu_rate), short_duration(job.cpu_time), format_size(job.memory)]
    usage += [str(job.processes), *(gpu_figures.cells(job.gpus) if with_gpus else [])]
    cells = [job.job, job.owner, job.hosts[0] + more, state, *usage, job.name]
    return TableRow(cells, "" if job.state == "running" else YELLOW)


def _run_live(watcher: _Watcher, snapshot: Snapshot, interval: float) -> None:
    console = Console()
    problem: list[str] = []
    live = Live(console=console, screen=True, auto_refresh=False, redirect_stdout=False)
    with _single_keys() as keyboard, live:
        while True:
            lines = [*problem, *_render(snapshot, console.height - len(problem))]
            live.update(Text.from_ansi("\n".join(lines), no_wrap=True), refresh=True)
            if select.select(keyboard, [], [], interval)[0]:
                keys = os.read(keyboard[0], 64)
                if not keys or b"q" in keys.lower():
                    return
            try:
                snapshot, problem = watcher.look(), []
            except UserError as error:
                problem = [display.paint(f"out of date: {printable(str(error))}", RED)]


@contextmanager
def _single_keys() -> Iterator[list[int]]:
    """The descriptors to read keys from: standard input, if it is a terminal."""
    if not os.isatty(0):
        yield []
        return
    before = termios.tcgetattr(0)
    tty.setcbreak(0)
    try:
        yield [0]
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)
