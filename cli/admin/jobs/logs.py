"""`nostray logs`: a job's output, running or finished, read with the caller's own rights."""

import argparse
import os
import stat
import time
from dataclasses import dataclass

from ....common.errors import UserError
from ....common.linux.files import write_all
from ....common.protocol.jobs import User
from ....common.protocol.user_master import Problem, Selector
from ....common.text import printable
from ...client import Client, RequestError
from ...gridengine.shared.output_files import files_of, files_of_running
from ...gridengine.shared.queues import describe_cluster
from .. import options
from .inspect import from_master, one_selector
from .job_report import JobReport
from .trees import job_label

_READ_BYTES = 1 << 18
_POLL_SECONDS = 0.2
_POLLS_PER_QUESTION = 3


@dataclass
class _Output:
    job: str
    host: str
    files: list[bytes]
    is_final: bool


def main(arguments: list[str]) -> int:
    given = _parse(arguments)
    client, selector = Client(), one_selector(given.job)
    report = from_master(client, selector)
    owner = report.listing.owner if report.listing else report.ended[0].owner
    _check_caller(client, report.job, owner)
    printer = _Printer(as_text=owner.uid != os.getuid())
    if given.follow:
        report = _follow(client, selector.replace(job=str(report.job)), report, printer)
    output = _output_of(report, selector)
    if output is None:
        raise UserError(f"job {report.job} has not started; -f waits for it")
    if problems := printer.print_news(output):
        raise UserError("\n".join(problems))
    return 0


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="nostray logs",
        description="Print a job's output file on stdout, and its error file on stderr. They are "
        "read on this host, as you. Exit status: 1 if they cannot be read.",
        epilog="example: nostray logs -f 17.3",
        allow_abbrev=False,
    )
    parser.add_argument("job", metavar="JOB", help="an id, ID.TASK or a name")
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the job is over")
    return parser.parse_args(arguments)


def _check_caller(client: Client, job: int, owner: User) -> None:
    if os.getuid() in (0, owner.uid):
        return
    from ....execd.host.users import look_up_user  # slow to import

    if look_up_user(os.getuid(), os.getgid()).name not in describe_cluster(client).managers:
        raise UserError(
            f"job {job} is not yours; only its owner, {owner.name}, and the managers may see its "
            "output"
        )


def _output_of(report: JobReport, selector: Selector) -> _Output | None:
    """That of its present run, or else of its last. None if it has had none."""
    listing = report.listing
    rows = listing.rows if listing else []
    is_array = listing.spec.array if listing else report.ended[0].run.array_index
    if is_array and not (selector.tasks and selector.tasks.first == selector.tasks.last):
        raise UserError(
            f"job {report.job} is an array; name one task, as in {report.job}.1", options.BAD_USAGE
        )
    if listing and listing.spec.interactive:
        raise UserError(f"job {report.job} is interactive; its output goes to its qrsh")
    for row in rows:
        if listing and row.run:
            files = files_of_running(listing)[row.run]
            return _Output(job_label(row.run), next(iter(row.hosts)), files, is_final=False)
    if not report.ended:
        return None
    last = max(report.ended, key=lambda record: record.run.number)
    if last.output is None:
        raise UserError(
            f"no output file of job {report.job} is on record: it was interactive, or ended under "
            "an earlier release"
        )
    files = files_of(last.output, last.owner)
    return _Output(job_label(last.run), next(iter(last.hosts), "?"), files, is_final=not rows)


def _follow(
    client: Client, selector: Selector, report: JobReport, printer: "_Printer"
) -> JobReport:
    """Returns when the job has left the queue."""
    while report.listing and report.listing.rows:
        if any(row.state == "Eqw" for row in report.listing.rows):
            raise UserError(f"job {report.job} is in error state; `nostray inspect` says why")
        output = _output_of(report, selector)
        for _ in range(_POLLS_PER_QUESTION):
            if output:
                printer.print_news(output)  # a file that is missing may be about to be made
            time.sleep(_POLL_SECONDS)
        try:
            report = from_master(client, selector)
        except RequestError as error:
            if error.problem != Problem.UNREACHABLE:
                raise
    return report


class _Printer:
    def __init__(self, as_text: bool) -> None:
        self._as_text = as_text  # another user's output must not drive the caller's terminal
        self._offsets: dict[bytes, int] = {}

    def print_news(self, output: _Output) -> list[str]:
        """Returns what kept a file from being read."""
        problems = []
        for stream, path in enumerate(output.files, 1):
            if path == os.fsencode(os.devnull):
                continue
            try:
                # Opened anew each time, which makes NFS look at the file's size again.
                fd = _open_if_regular(path)
            except (OSError, ValueError) as error:
                problems.append(_explain(output, path, error))
                continue
            if fd is None:
                problems.append(f"{printable(path)} is not a regular file, and keeps nothing")
                continue
            try:
                self._copy(fd, path, stream)
            finally:
                os.close(fd)
        if set(output.files) <= {os.fsencode(os.devnull)}:
            problems.append(f"job {output.job} keeps no output; give it a file with -o")
        return problems

    def _copy(self, fd: int, path: bytes, stream: int) -> None:
        size = os.fstat(fd).st_size
        offset = self._offsets.get(path, 0)
        offset = offset if offset <= size else 0  # it was truncated
        while offset < size and (data := os.pread(fd, _READ_BYTES, offset)):
            offset += len(data)
            if self._as_text and os.isatty(stream):
                data = "\n".join(map(printable, data.expandtabs().split(b"\n"))).encode()
            write_all(stream, data)
        self._offsets[path] = offset


def _open_if_regular(path: bytes) -> int | None:
    """The job's owner chose the path, and root's mere opening of /dev/watchdog reboots a host."""
    found = os.open(path, os.O_PATH)
    try:
        if not stat.S_ISREG(os.fstat(found).st_mode):
            return None
        return os.open(f"/proc/self/fd/{found}", os.O_RDONLY | os.O_NONBLOCK)
    finally:
        os.close(found)


def _explain(output: _Output, path: bytes, error: Exception) -> str:
    cause = f"cannot read {printable(path)}: {getattr(error, 'strerror', error)}"
    if not isinstance(error, FileNotFoundError):
        return cause
    if output.is_final:
        return f"{cause}. It was removed, never made, or is on {output.host} only"
    return f"{cause}. If it is on {output.host} only, use `nostray exec {output.job} -- cat FILE`"
