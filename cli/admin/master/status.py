"""`nostray status`: each daemon's memory, tables and longest pause."""

import argparse
import textwrap
from collections.abc import Iterator

from ....common.errors import UserError
from ....common.protocol.user_execd import DescribeExecd, ExecdStatus
from ....common.protocol.user_master import DescribeMaster, MasterStatus, Problem
from ....common.text import printable
from ....common.units import format_duration, format_size
from ...client import Client, RequestError
from .. import display, host_client, options
from ..display import RED, TableRow, short_duration

_MASTER = "master"


def main(arguments: list[str]) -> int:
    parser = options.new_parser(
        "status",
        "Show each daemon's memory, the size of its tables and queues, and the longest pause of "
        "its event loop.",
        "--host node2",
        "1 if the master is halted or a host is sick, 3 if a daemon did not answer",
    )
    options.add_list(parser, "host", "only the execds of these hosts")
    parser.add_argument("--local", action="store_true", help="this host's execd only")
    options.add_host_timeout(parser)
    given = parser.parse_args(arguments)

    master, answers = _ask(given)
    execds = list(answers.by_host.values())
    if given.json:
        display.print_json({"master": master, "execds": execds, "unreachable": answers.problems})
    else:
        display.print_lines(_render(master, execds))
    unwell = (master and master.halted) or any(execd.sick for execd in execds)
    return answers.report_problems("status") or (options.FAILED if unwell else 0)


def _ask(given: argparse.Namespace) -> tuple[MasterStatus | None, host_client.Answers[ExecdStatus]]:
    client = Client()
    own = client.ask(DescribeExecd(), ExecdStatus, given.timeout)
    answers = host_client.Answers({own.host: own})
    if given.local:
        return None, answers
    try:
        master = client.ask(DescribeMaster(), MasterStatus, given.timeout)
    except RequestError as error:
        if error.problem != Problem.UNREACHABLE:
            raise UserError(str(error)) from None
        answers.problems[_MASTER] = own.master_problem or str(error)
        return None, answers
    hosts = host_client.cluster_hosts(given.hosts)
    return master, host_client.ask_heard_hosts(hosts, DescribeExecd(), ExecdStatus, given.timeout)


def _render(master: MasterStatus | None, execds: list[ExecdStatus]) -> Iterator[str]:
    daemons: list[tuple[str, MasterStatus | ExecdStatus]] = [(it.host, it) for it in execds]
    daemons[:0] = [(_MASTER, master)] if master else []
    headings = "DAEMON RELEASE >UP >RSS >LONGEST_PAUSE STATE"
    yield from display.table(headings, (_row(*daemon) for daemon in daemons), cut=False)
    yield ""
    if master:
        database = f"database={format_size(master.database_bytes)}"
        yield from _counts(_MASTER, master.sizes, database)
        yield from _counts("its hosts", master.host_states)
        yield from _counts("since its start", master.counters)
    for execd in execds:
        # Of many hosts, only what is not empty; --host or --json gives it all.
        sizes = {name: size for name, size in execd.sizes.items() if size or len(execds) == 1}
        yield from _counts(execd.host, sizes)


def _row(name: str, status: MasterStatus | ExecdStatus) -> TableRow:
    if isinstance(status, MasterStatus):
        problem = status.halted and f"halted: {status.halted}"
    else:
        problem = (status.sick and f"sick: {status.sick}") or (
            status.master_problem and f"no master: {status.master_problem}"
        )
    figures = [short_duration(status.uptime), format_size(status.rss)]
    cells = [name, status.release, *figures, format_duration(status.longest_pause)]
    return TableRow([*cells, problem or "ok"], RED if problem else "")


def _counts(title: str, counts: dict[str, int], *more: str) -> list[str]:
    words = [*(f"{name}={count}" for name, count in counts.items()), *more]
    text = printable(f"{title}: {' '.join(words) or 'all empty'}")
    width = display.terminal_width()
    return textwrap.wrap(text, width, subsequent_indent="  ") if width else [text]
