"""`nostray exec`: a shell or a command inside a running job of the caller's."""

import argparse
import os
from contextlib import closing

from ....common.errors import UserError
from ....common.ids import Name, random_name
from ....common.protocol.qrsh import EXEC, StartTask
from ....common.protocol.user_master import JobRow
from ...client import Client
from ...gridengine.stream.console import Console
from ...gridengine.stream.slave_task import run_slave_task
from .inspect import from_master, one_selector
from .trees import job_label

_NOT_STARTED = 125
_HOSTS_SHOWN = 20


def main(arguments: list[str]) -> int:
    at = arguments.index("--") if "--" in arguments else len(arguments)
    given, words = _parse(arguments[:at]), arguments[at + 1 :]
    # A command whose output is redirected must get it as it is, with no carriage returns.
    usual = all(map(os.isatty, (0, 1, 2) if words else (0,)))
    console = Console(stdin=True, pty=usual if given.tty is None else given.tty)
    try:
        row = _running_row(given.job)
        assert row.run
        terminal = console.window()
        request = StartTask(
            job=row.job,
            array_task=row.run.array_index,
            host=_choose_host(row, given.host),
            task=Name(EXEC + random_name()),
            words=list(map(os.fsencode, words)),
            use_shell=False,
            environment={b"TERM": os.environb.get(b"TERM", b"dumb")} if terminal else {},
            terminal=terminal,
        )
        return run_slave_task(request, console, "nostray exec")
    except UserError as error:
        raise UserError(str(error), _NOT_STARTED) from None


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="nostray exec",
        usage="%(prog)s JOB [--host HOST] [-t | -T] [-- COMMAND [ARGUMENT...]]",
        description="Run a command, or your shell, inside a running job of yours: in its "
        "directory, with its variables, limits and GPUs. Exit status: the command's, or 125 if it "
        "could not be started.",
        epilog="example: nostray exec 17 --host node2 -- nvidia-smi",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("job", metavar="JOB", help="an id, ID.TASK or a name")
    add("--host", help="one of the job's hosts (default: its first)")
    add("-t", dest="tty", action="store_const", const=True, help="give it a terminal")
    add("-T", dest="tty", action="store_const", const=False, help="give it none")
    given, others = parser.parse_known_args(arguments)
    if others:
        parser.error(f"put -- before the command, or leave out {others[0]!r}")
    return given


def _running_row(word: str) -> JobRow:
    with closing(Client()) as client:
        report = from_master(client, one_selector(word))
    job, listing = report.job, report.listing
    if not (listing and listing.rows):
        raise UserError(f"job {word} is over; `nostray logs {word}` shows its output")
    if listing.owner.uid != os.getuid():  # the master and the job's host check this too
        raise UserError(
            f"job {job} is not yours; only its owner, {listing.owner.name}, may enter it"
        )
    running = {job_label(row.run): row for row in listing.rows if row.run}
    if not running:
        raise UserError(f"job {word} has not started; `nostray inspect {word}` says why it waits")
    (label, row), *others = running.items()
    if others:
        raise UserError(f"several tasks of job {job} are running; name one, as in {label}")
    if row.state.lower().endswith("s"):
        raise UserError(f"job {label} is suspended; resume it with `qmod -usj {label}`")
    return row


def _choose_host(row: JobRow, wanted: str | None) -> str:
    hosts = list(row.hosts)
    if wanted is not None and wanted not in hosts:
        shown = ", ".join(hosts[:_HOSTS_SHOWN])
        raise UserError(f"job {row.job} does not run on {wanted}; its hosts are {shown}")
    return wanted or hosts[0]
