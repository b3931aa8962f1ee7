"""Hours by user, project, queue, job and month."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from operator import add

from ....common.protocol.usage import SumUsage, UsagePage
from ....master.model.history.usage import Sums
from ...client import Client
from .. import options
from ..display import BOLD, TableRow, counted, print_json, print_lines, table, warn
from .periods import edges_between, month_at
from .spreadsheet import print_csv

_HOUR = 3600
_GIB_HOUR = _HOUR << 30
_HEADINGS = ">RUNS >SLOT-H >CPU-H >%CPU >MEM_ASKED >MEM_USED >%MEM >GPU-H >BUSY-H %GPU"

_Key = tuple[str | int, ...]


def show(given: argparse.Namespace) -> int:
    keys = [name for key in given.by for name in ((key, "name") if key == "job" else (key,))]
    totals, unreadable = _gather(given, keys)
    ordered = sorted(totals.items())
    rows = (dict(zip(keys, key, strict=True)) | figures(sums) for key, sums in ordered)
    if given.csv:
        print_csv([*keys, *figures(Sums())], rows)
    elif given.json:
        print_json(list(rows))
    elif totals:
        print_lines(_table(keys, ordered))
    else:
        warn("usage", "no finished job matches")
    if unreadable:
        warn("usage", f"left out {counted(unreadable, 'damaged record')} of the master's database")
    return options.INCOMPLETE if unreadable else 0


def figures(sums: Sums) -> dict[str, object]:
    """GPUs that were held and never measured have no figure, which is not the same as idle."""
    is_known = sums.gpus_measured or not sums.gpus
    return {
        "runs": round(sums.runs),
        "slot_hours": round(sums.slots / _HOUR, 6),
        "cpu_hours": round(sums.cpu / _HOUR, 6),
        "memory_asked_gib_hours": round(sums.memory_asked / _GIB_HOUR, 6),
        "memory_used_gib_hours": round(sums.memory_used / _GIB_HOUR, 6),
        "gpu_hours": round(sums.gpus / _HOUR, 6),
        "gpu_busy_hours": round(sums.gpus_busy / _HOUR, 6) if is_known else None,
    }


def plus(total: Sums, more: Sequence[float]) -> Sums:
    return Sums(*map(add, total, more))


def _gather(given: argparse.Namespace, keys: list[str]) -> tuple[dict[_Key, Sums], int]:
    edges = edges_between(given.since, given.until, monthly="month" in keys)
    months = list(map(month_at, edges))
    request = SumUsage(
        by=[key for key in given.by if key != "month"],
        edges=edges,
        users=given.users,
        projects=given.projects,
        queues=given.queues,
    )
    totals: dict[_Key, Sums] = {}
    unreadable = 0
    for page in _with_progress(Client().pages(request, UsagePage)):
        unreadable += page.unreadable
        for row in page.rows:
            key = tuple(months[row.period] if it == "month" else getattr(row, it) for it in keys)
            totals[key] = plus(totals.get(key, Sums()), row.sums)
    return totals, unreadable


def _with_progress(pages: Iterator[UsagePage]) -> Iterator[UsagePage]:
    shown = ""
    try:
        for page in pages:
            text = f"reading the accounting: {page.progress:.0%}"
            if page.next and text != shown and sys.stderr.isatty():
                print(shown := text, end="\r", file=sys.stderr, flush=True)
            yield page
    finally:
        if shown:
            print(" " * len(shown), end="\r", file=sys.stderr, flush=True)


def _table(keys: list[str], ordered: list[tuple[_Key, Sums]]) -> list[str]:
    rows = [TableRow([*(str(it) or "-" for it in key), *_cells(sums)]) for key, sums in ordered]
    if len(rows) > 1:
        total = Sums(*map(sum, zip(*(sums for _, sums in ordered), strict=True)))
        rows.append(TableRow(["total", *[""] * (len(keys) - 1), *_cells(total)], BOLD))
    lines = table(f"{' '.join(keys).upper()} {_HEADINGS}", rows, cut=False)
    return [*lines, "Memory is in GiB-hours. %MEM is of the runs that asked for memory."]


def _cells(sums: Sums) -> list[str]:
    return [
        f"{sums.runs:.0f}",
        _hours(sums.slots / _HOUR),
        _hours(sums.cpu / _HOUR),
        _percent(sums.cpu, sums.slots),
        _hours(sums.memory_asked / _GIB_HOUR) if sums.memory_asked else "-",
        _hours(sums.memory_used / _GIB_HOUR),
        _percent(sums.memory_used_of_asked, sums.memory_asked),
        _hours(sums.gpus / _HOUR) if sums.gpus else "-",
        _hours(sums.gpus_busy / _HOUR) if sums.gpus_measured else "-",
        _percent(sums.gpus_busy, sums.gpus_measured).rjust(len("%GPU")),
    ]


def _hours(amount: float) -> str:
    return f"{amount:.2f}"


def _percent(part: float, whole: float) -> str:
    return f"{100 * part / whole:.0f}" if whole else "-"
