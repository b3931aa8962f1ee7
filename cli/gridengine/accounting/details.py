"""`qacct -j`: one finished run."""

import time

from ....common.protocol.tasks import TaskResult
from ....common.signals import signal
from ....common.text import printable
from ...endings import FAILED_TEXTS
from ..shared.formats import RULE, size_text
from .fields import COUNTERS, GIB, SIZE_COUNTERS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .fields import Fields

_NAMES = ("qname", "hostname", "group", "owner", "project", "department", "jobname", "jobnumber")


def record_lines(run: "Fields") -> list[str]:
    lines: list[tuple[str, object]] = [
        *((name, run[name]) for name in _NAMES),
        ("taskid", run["taskid"] or "undefined"),
        *((name, run[name]) for name in ("account", "priority")),
        *((name, _moment(run[name])) for name in ("qsub_time", "start_time", "end_time")),
        *((name, run[name]) for name in ("granted_pe", "slots")),
        ("failed", FAILED_TEXTS.get(run["failed"], run["failed"])),
        ("exit_status", _status(run["exit_status"])),
        ("ru_wallclock", f"{run['ru_wallclock']:.0f}s"),
        *((name, f"{run[name]:.3f}s") for name in ("ru_utime", "ru_stime")),
        *((name, _size(run[name] * 1024)) for name in SIZE_COUNTERS),
        *((name, int(run[name])) for name in COUNTERS),
        ("cpu", f"{run['cpu']:.3f}s"),
        ("mem", f"{_size(run['mem'] * GIB)}s"),
        ("io", _size(run["io"] * GIB)),
        ("iow", f"{run['iow']:.3f}s"),
        ("maxvmem", _size(run["maxvmem"])),
        ("arid", run["arid"] or "undefined"),
        ("ar_sub_time", time.ctime(run["ar_sub_time"]) if run["ar_sub_time"] else "undefined"),
        ("category", run["category"]),
    ]
    if "record" in run:
        lines += _own_fields(run["record"].result)
    return [RULE, *(f"{key:13}{_plain(str(value))}" for key, value in lines)]


def _own_fields(result: TaskResult) -> list[tuple[str, object]]:
    lines: list[tuple[str, object]] = [("reason", result.reason)]
    if gpus := result.usage.gpus:
        lines += [
            ("gpu_time", f"{gpus.time:.3f}s"),
            ("gpu_busy", f"{gpus.busy_time:.3f}s"),
            ("gpu_maxmem", _size(gpus.peak_memory)),
            ("gpu_energy", f"{gpus.energy:.0f}J"),
        ]
    if result.detail:
        lines.append(("detail", result.detail))
    lines += [("leftover", f"{each.pid} {each.command}") for each in result.leftovers]
    if result.more_leftovers:
        lines.append(("leftover", f"and {result.more_leftovers} more"))
    return lines


def _plain(text: str) -> str:
    # Snakemake starts a new record at any ten "=", even in the middle of a line.
    return printable(text).replace("=" * 10, "=" * 9 + r"\x3d")


def _moment(seconds: int) -> str:
    return time.ctime(seconds) if seconds else "-/-"


def _status(status: int) -> str:
    if 128 < status < 128 + signal.NSIG:
        return f"{status:<21}({signal.strsignal(status - 128)})"
    return str(status)


def _size(size: float) -> str:
    return f"{size_text(size)}B"
