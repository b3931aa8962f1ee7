"""qacct: the records of finished runs, one by one or summed."""

from ...common.protocol.user_master import Accounting, ReadAccounting
from ...common.text import printable
from ..client import Client
from .accounting import selection
from .accounting.details import record_lines
from .accounting.fields import HEADER, fields_of, file_line, read_file
from .accounting.summary import GROUPINGS, summary_lines
from .shared.command import CommandError, UsageError, command, read_options
from .shared.formats import full_range, print_lines
from .shared.values import is_number, parse_task_range

_USAGE = """[options]
Shows finished jobs: each run with -j, and otherwise the sum of their usage.
Example: qacct -j 17

  -j [JOB]          an id, name or pattern; -t N[-M[:STEP]] picks array tasks
  -o [USER]         only this user's jobs; with no name, one sum for each user. -u is the same
  -g [GROUP], -h [HOST], -q [QUEUE], -P [PROJECT], -A [ACCOUNT], -D [DEPARTMENT],
  -pe [NAME], -slots [N]   the same for these; they combine
  -l NAME=VALUE,... only jobs in queues that could grant this
  -b, -e TIME       only jobs that started after, or before, [[CC]YY]MMDDhhmm[.SS]
  -d DAYS           the same, in the last DAYS days, or in those after -b or before -e
  -E                go by when jobs ended, and not by when they started
  -m                leave out records of slave tasks, which only a file can have
  -f FILE           read a Grid Engine accounting file, in place of the master's records
  -dump             print the chosen runs as such a file"""
_ARITIES = {
    **dict.fromkeys((*GROUPINGS, "-j", "-u"), -1),
    **dict.fromkeys(("-b", "-d", "-e", "-f", "-l", "-t"), 1),
    **dict.fromkeys(("-dump", "-E", "-m"), 0),
}


@command("qacct", _USAGE)
def main(arguments: list[str]) -> int:
    given = {
        "-o" if option == "-u" else option: ",".join(values if option == "-l" else values[-1:])
        for option, values in read_options(arguments, _ARITIES).items()
    }
    client = Client()
    try:
        request = ReadAccounting(
            job=given.get("-j", ""),
            owner=given.get("-o", ""),
            tasks=parse_task_range(given["-t"]) if "-t" in given else None,
            ended_since=selection.period(given)[0],
        )
        tests = selection.tests_for(given, client)
        if "-f" in given:
            tests.append(selection.job_test(request.job, request.tasks))
    except ValueError as error:
        raise UsageError(f"invalid option argument: {error}") from None
    if "-f" in given:
        every = read_file(given["-f"])
    else:
        every = (fields_of(it) for page in client.pages(request, Accounting) for it in page.records)
    runs = (run for run in every if all(test(run) for test in tests))
    if "-j" not in given and "-dump" not in given:
        columns = {*given, "-h"} if given.get("-q") else set(given)
        print_lines(summary_lines(runs, columns))
        return 0
    print_lines(HEADER if "-dump" in given else [])
    found = False
    for run in runs:
        print_lines([file_line(run)] if "-dump" in given else record_lines(run))
        found = True
    if request.job and not found:
        raise CommandError(f"error: {printable(_subject(request))} not found")
    return 0


def _subject(request: ReadAccounting) -> str:
    if request.tasks:
        return f"Job-array tasks {request.job}.{full_range(request.tasks)}"
    return f"job {'id' if is_number(request.job) else 'name'} {request.job}"
