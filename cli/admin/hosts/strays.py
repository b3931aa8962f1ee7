"""`nostray strays`: users' processes that belong to no job, on this machine or on any host."""

import argparse
import os
import pwd

from ....common.errors import UserError
from ....common.protocol.user_execd import FindStrays, Stray, Strays
from ....common.units import format_size
from ....execd.inspection.stray_search import KILL_SECONDS, carry_out
from ....execd.inspection.usage.counts import this_machine
from .. import display, host_client, options
from ..display import TableRow, counted, short_duration

Located = tuple[str, Stray]  # with its host, which is empty for this machine


def main(arguments: list[str]) -> int:
    given = _parse(arguments)
    request = FindStrays(
        uids=sorted({_uid_of(name) for name in given.users}),
        pids=given.pids,
        older_than=given.older_than,
        kill=given.kill,
    )
    remote = given.hosts or given.all_hosts
    answers = _ask_hosts(given, request) if remote else _look_here(request)
    strays, left = _merged(answers.by_host, "found"), _merged(answers.by_host, "left")
    _print(given, strays, left)
    for host, answer in answers.by_host.items():
        if answer.omitted:
            display.warn("strays", f"{host}: {answer.omitted} more are not listed")
    if missing := sorted(set(given.pids) - {stray.process.pid for _, stray in strays}):
        display.warn("strays", f"not a stray, and left alone: {' '.join(map(str, missing))}")
    if answers.report_problems("strays") or left:
        return options.INCOMPLETE
    return options.FAILED if (missing if given.kill else strays) else 0


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = options.new_parser(
        "strays",
        "List users' processes that belong to no job, on this machine or on the cluster's hosts. "
        "System users, services, containers, jobs' clients and your own session are never listed.",
        "--user ada --older-than 1h --kill",
        "1 if there are any; with --kill, 1 if a --pid is no stray, and 3 if one is left or a "
        "host did not answer",
    )
    add = parser.add_argument
    options.add_list(parser, "user", "only those of these users")
    options.add_list(parser, "host", "ask these hosts; patterns can be used")
    add("--all-hosts", action="store_true", help="ask every host that has slots")
    options.add_host_timeout(parser)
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


def _look_here(request: FindStrays) -> host_client.Answers[Strays]:
    if request.kill and os.geteuid() != 0:
        if set(request.uids) - {os.geteuid()}:
            raise UserError("only root may kill another user's processes")
        request = request.replace(uids=[os.geteuid()])
    return host_client.Answers({"": carry_out(request)})


def _ask_hosts(given: argparse.Namespace, request: FindStrays) -> host_client.Answers[Strays]:
    rows = host_client.cluster_hosts(given.hosts)
    if given.pids and len(rows) != 1:
        raise UserError("a pid means one process on one host; name that host", options.BAD_USAGE)
    # Logins belong on a submit host, so one is searched only if it is named.
    rows = [row for row in rows if given.hosts or not row.facts or row.facts.slots]
    request = request.replace(caller_machine=this_machine(), caller_pid=os.getpid())
    seconds = given.timeout + KILL_SECONDS * given.kill
    return host_client.ask_heard_hosts(rows, request, Strays, seconds)


def _merged(answers: dict[str, Strays], which: str) -> list[Located]:
    """Hosts that share a machine find the same processes."""
    merged: dict[tuple[str, int], Located] = {}
    for host, answer in answers.items():
        for stray in getattr(answer, which):
            merged.setdefault((answer.machine, stray.process.pid), (host, stray))
    return list(merged.values())


def _uid_of(name: str) -> int:
    try:
        return int(name) if name.isascii() and name.isdigit() else pwd.getpwnam(name).pw_uid
    except (KeyError, ValueError):
        raise UserError(f"no user is named {name!r}; give a name or a number") from None


def _print(given: argparse.Namespace, strays: list[Located], left: list[Located]) -> None:
    if given.json:
        lists = {"strays": strays, "left": left} if given.kill else {"strays": strays}
        display.print_json({key: [_as_json(*each) for each in lists[key]] for key in lists})
    elif not strays:
        print("no strays")
    else:
        display.print_lines(_table(strays))
        if left:
            print(f"\n{counted(len(left), 'process')} left after SIGKILL:")
            display.print_lines(_table(left))
        elif given.kill:
            print("killed: none of them is left")


def _as_json(host: str, stray: Stray) -> dict[str, object]:
    return ({"host": host} if host else {}) | {"user": stray.user, **stray.process.fields()}


def _table(strays: list[Located]) -> list[str]:
    def row(host: str, stray: Stray) -> TableRow:
        it = stray.process
        place = [host, stray.user] if host else [stray.user]
        usage = [short_duration(it.age), short_duration(it.cpu_time), format_size(it.memory)]
        return TableRow([*place, str(it.pid), str(it.parent), it.state, *usage, it.command])

    headings = "HOST " * bool(strays[0][0]) + "USER >PID >PARENT STATE >AGE >TIME >RSS COMMAND"
    return display.table(headings, (row(*stray) for stray in strays))
