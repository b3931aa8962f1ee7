"""qacct: the records of finished runs, one by one or summed."""

import time

from ...common.protocol.tasks import TaskResult
from ...common.protocol.user_master import Accounting, AccountingRecord, ReadAccounting
from ...common.signals import signal
from ...common.text import printable
from ..client import Client
from ..endings import Ending
from .shared.command import CommandError, UsageError, command, read_options
from .shared.formats import RULE, full_range, print_lines
from .shared.values import is_number, parse_count, parse_moment, parse_task_range

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

_USAGE = """[-j [JOB] [-t TASKS]] [-o [USER]] [-d DAYS] [-b TIME] [-e TIME]
Shows finished jobs: each run with -j, and otherwise the sum of their usage.
Example: qacct -j 17

  -j [JOB]      an id, name or pattern; -t N[-M[:STEP]] picks array tasks
  -o [USER]     only this user's jobs; without -j, one sum for each user
  -d DAYS       only jobs that started in the last DAYS days
  -b, -e TIME   only jobs that started after, or before, [[CC]YY]MMDDhhmm[.SS]"""
_ARITIES = {"-j": -1, "-o": -1, "-t": 1, "-d": 1, "-b": 1, "-e": 1}

_SIZE_COUNTERS = ("ixrss", "ismrss", "idrss", "isrss")
_COUNTERS = "minflt majflt nswap inblock oublock msgsnd msgrcv nsignals nvcsw nivcsw"


@command("qacct", _USAGE)
def main(arguments: list[str]) -> int:
    given = read_options(arguments, _ARITIES)
    try:
        request = ReadAccounting(
            job="".join(given.get("-j", [])[-1:]),
            owner="".join(given.get("-o", [])[-1:]),
            tasks=parse_task_range(given["-t"][-1]) if "-t" in given else None,
        )
        in_period = _period(given)
    except ValueError as error:
        raise UsageError(f"invalid option argument: {error}") from None
    pages = Client().pages(request, Accounting)
    records = (record for page in pages for record in page.records if in_period(record))
    if "-j" not in given:
        print_lines(_summary(records, by_owner="-o" in given))
        return 0
    found = False
    for record in records:
        print_lines(record_lines(record))
        found = True
    if request.job and not found:
        raise CommandError(f"error: {printable(_subject(request))} not found")
    return 0


def _period(given: dict[str, list[str]]) -> "Callable[[AccountingRecord], bool]":
    begin = parse_moment(given["-b"][-1]) if "-b" in given else 0.0
    end = parse_moment(given["-e"][-1]) if "-e" in given else float("inf")
    if "-d" in given:
        begin = max(begin, time.time() - 86400 * parse_count(given["-d"][-1]))
    return lambda record: begin <= (record.result.started_at or record.ended_at) <= end


def _subject(request: ReadAccounting) -> str:
    if request.tasks:
        return f"Job-array tasks {request.job}.{full_range(request.tasks)}"
    return f"job {'id' if is_number(request.job) else 'name'} {request.job}"


def record_lines(record: AccountingRecord) -> list[str]:
    result, ending = record.result, Ending(record.result)
    fields: list[tuple[str, object]] = [
        ("qname", record.queue),
        ("hostname", next(iter(record.hosts), "UNKNOWN")),
        ("group", record.owner.group),
        ("owner", record.owner.name),
        ("project", record.project or "NONE"),
        ("department", "defaultdepartment"),
        ("jobname", record.name),
        ("jobnumber", record.run.job),
        ("taskid", record.run.array_index or "undefined"),
        ("account", record.account),
        ("priority", record.priority),
        ("qsub_time", time.ctime(record.submitted_at)),
        ("start_time", time.ctime(result.started_at) if result.started_at else "-/-"),
        ("end_time", time.ctime(record.ended_at)),
        ("granted_pe", record.parallel_environment or "NONE"),
        ("slots", sum(record.hosts.values())),
        ("failed", ending.failed),
        ("exit_status", _status(ending.status)),
        *_usage_fields(result),
        ("arid", "undefined"),
        ("ar_sub_time", "undefined"),
        ("category", _category(record)),
        ("reason", result.reason),
    ]
    if gpus := result.usage.gpus:
        fields += [
            ("gpu_time", f"{gpus.time:.3f}s"),
            ("gpu_busy", f"{gpus.busy_time:.3f}s"),
            ("gpu_maxmem", _size(gpus.peak_memory)),
            ("gpu_energy", f"{gpus.energy:.0f}J"),
        ]
    if result.detail:
        fields.append(("detail", result.detail))
    fields += [("leftover", f"{each.pid} {each.command}") for each in result.leftovers]
    if result.more_leftovers:
        fields.append(("leftover", f"and {result.more_leftovers} more"))
    return [RULE, *(f"{key:13}{_plain(str(value))}" for key, value in fields)]


def _plain(text: str) -> str:
    # Snakemake starts a new record at any ten "=", even in the middle of a line.
    return printable(text).replace("=" * 10, "=" * 9 + r"\x3d")


def _status(status: int) -> str:
    if 128 < status < 128 + signal.NSIG:
        return f"{status:<21}({signal.strsignal(status - 128)})"
    return str(status)


def _usage_fields(result: TaskResult) -> list[tuple[str, object]]:
    usage = result.usage
    return [
        ("ru_wallclock", f"{result.wall_time:.0f}s"),
        ("ru_utime", f"{usage.user_time:.3f}s"),
        ("ru_stime", f"{usage.system_time:.3f}s"),
        ("ru_maxrss", _size(usage.counters.get("maxrss", 0) * 1024)),
        *((f"ru_{name}", _size(usage.counters.get(name, 0) * 1024)) for name in _SIZE_COUNTERS),
        *((f"ru_{name}", usage.counters.get(name, 0)) for name in _COUNTERS.split()),
        ("cpu", f"{usage.user_time + usage.system_time:.3f}s"),
        ("mem", "0.000Bs"),
        ("io", _size(_io_bytes(result))),
        ("iow", "0.000s"),
        ("maxvmem", _size(usage.peak_memory or 0)),
    ]


def _io_bytes(result: TaskResult) -> int:
    return (result.usage.read_bytes or 0) + (result.usage.written_bytes or 0)


def _size(size: int) -> str:
    power = min(4, max(0, size.bit_length() - 1) // 10)
    return f"{size / 1024**power:.3f}{('B', 'KB', 'MB', 'GB', 'TB')[power]}"


def _category(record: AccountingRecord) -> str:
    parts = []
    if record.resources:
        parts += ["-l", ",".join(map("=".join, sorted(record.resources.items())))]
    if record.parallel_environment:
        parts += ["-pe", record.parallel_environment, str(sum(record.hosts.values()))]
    return " ".join(parts) or "NONE"


def _summary(records: "Iterator[AccountingRecord]", *, by_owner: bool) -> list[str]:
    sums: dict[str, list[float]] = {} if by_owner else {"": [0.0] * 4}
    for record in records:
        result = record.result
        amounts = (result.wall_time, result.usage.user_time, result.usage.system_time)
        total = sums.setdefault(printable(record.owner.name) if by_owner else "", [0.0] * 4)
        for index, amount in enumerate((*amounts, _io_bytes(result) / (1 << 30))):
            total[index] += amount
    title = "OWNER" if by_owner else ""
    width = max(map(len, [title, *sums])) + by_owner
    header = f"{title:{width}}{'WALLCLOCK':>13}{'UTIME':>14}{'STIME':>14}{'CPU':>14}"
    header += f"{'MEMORY':>19}{'IO':>19}{'IOW':>19}"
    lines = [*([] if by_owner else ["Total System Usage"]), header, "=" * len(header)]
    for owner, (wall, user, system, io) in sorted(sums.items()):
        times = f"{wall:13.0f}{user:14.3f}{system:14.3f}{user + system:14.3f}"
        lines.append(f"{owner:{width}}{times}{0:19.3f}{io:19.3f}{0:19.3f}")
    return lines
