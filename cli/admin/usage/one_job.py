"""One job or array: what it asked for, beside what it used."""

import argparse
from collections.abc import Iterator

from ....common.errors import UserError
from ....common.protocol.user_master import (
    Accounting,
    Cluster,
    DescribeCluster,
    ReadAccounting,
    Selector,
)
from ....common.text import printable
from ....common.units import format_size, parse_duration
from ....master.model.history.usage import Sums, holdings, span_of, sums_of
from ...client import Client
from ..display import BOLD, TableRow, counted, paint, print_json, print_lines, short_duration, table
from ..jobs.trees import is_id
from .fitting import FittingRequest, Peaks, fit
from .spreadsheet import print_csv
from .totals import figures, plus

_LEAST_GPU_TIME = 30.0  # seconds of samples, before idleness means anything


def show(selector: Selector, given: argparse.Namespace) -> int:
    client = Client()
    peaks, sums = _gather(client, selector)
    request = fit(peaks, _may_resize(client, peaks.record.parallel_environment))
    if sums.gpus_measured > _LEAST_GPU_TIME and not sums.gpus_busy:
        request.notes.append("Its GPUs were never seen to work; see whether it needs any.")
    row = _row(peaks, sums, request)
    if given.csv:
        print_csv(list(row), [row])
    elif given.json:
        print_json(row | {"notes": request.notes})
    else:
        print_lines(_describe(peaks, sums, request))
    return 0


def _gather(client: Client, selector: Selector) -> tuple[Peaks, Sums]:
    """Of the jobs with a name, the latest."""
    peaks, sums = None, Sums()
    for page in client.pages(ReadAccounting(job=selector.job, tasks=selector.tasks), Accounting):
        for record in page.records:
            if not record.result.wall_time or (peaks and record.run.job < peaks.record.run.job):
                continue
            if not peaks or record.run.job > peaks.record.run.job:
                peaks, sums = Peaks(record), Sums()
            peaks.add(record)
            sums = plus(sums, sums_of(record, span_of(record)[1]))
    if not peaks:
        job = f"job {selector.job}" if is_id(selector) else f"a job named {selector.job!r}"
        raise UserError(
            f"no run of {printable(job)} has finished and been measured; `nostray inspect` shows a "
            "job that waits or runs, and `nostray usage --user NAME` a user's totals"
        )
    return peaks, sums


def _may_resize(client: Client, environment: str) -> bool:
    return not environment or any(
        it.name == environment and it.allocation_rule == "$pe_slots"
        for it in client.ask(DescribeCluster(), Cluster).parallel_environments
    )


def _time_limit(peaks: Peaks) -> float | None:
    limits = (peaks.asked(name, parse_duration) for name in ("h_rt", "s_rt"))
    return min(filter(None, limits), default=None)


def _memory_on_a_host(peaks: Peaks) -> int | None:
    return round(holdings(peaks.record).memory / max(1, len(peaks.record.hosts))) or None


def _row(peaks: Peaks, sums: Sums, request: FittingRequest) -> dict[str, object]:
    record = peaks.record
    return {
        "job": record.run.job,
        "name": record.name,
        "user": record.owner.name,
        **figures(sums),
        "succeeded": peaks.succeeded,
        "slots_asked": peaks.slots,
        "cores_used": round(peaks.cores, 2),
        "seconds_asked": _time_limit(peaks),
        "seconds_used": round(peaks.wall_time, 3),
        "host_bytes_asked": _memory_on_a_host(peaks),
        "host_bytes_used": peaks.memory or None,
        "gpus_asked": round(holdings(record).gpus),
        "gpu_bytes_used": peaks.gpu_memory or None,
        "fitting_request": request.line,
    }


def _describe(peaks: Peaks, sums: Sums, request: FittingRequest) -> Iterator[str]:
    record, limit, memory = peaks.record, _time_limit(peaks), _memory_on_a_host(peaks)
    runs = f"{counted(peaks.runs, 'finished run')}, {peaks.succeeded} succeeded"
    yield paint(
        printable(f"job {record.run.job}: {record.name} ({record.owner.name}), {runs}"), BOLD
    )
    mean_cores = sums.cpu / sums.slots * holdings(record).slots if sums.slots else 0.0
    rows = [
        [
            "slots",
            str(peaks.slots),
            f"{max(peaks.cores, mean_cores):.1f} cores at most, {mean_cores:.1f} on average",
        ],
        ["run time", short_duration(limit) if limit else "-", short_duration(peaks.wall_time)],
        [
            "memory" if peaks.most_hosts == 1 else "memory of a host",
            format_size(memory) if memory else "-",
            f"{format_size(peaks.memory)} at most" if peaks.memory else "not measured",
        ],
    ]
    rows[1][2] += " at most" * (peaks.runs > 1)
    if gpus := holdings(record).gpus:
        used = "not measured"
        if sums.gpus_measured:
            busy = sums.gpus_busy / sums.gpus_measured
            used = f"{busy:.0%} busy, {format_size(peaks.gpu_memory)} of memory at most"
        rows.append(["GPUs", f"{gpus:.0f}", used])
    yield from table("RESOURCE ASKED USED", map(TableRow, rows), cut=False)
    yield from ["", *request.notes]
    if request.line:
        advice = "this would have fitted" if peaks.succeeded == peaks.runs else "try"
        yield f"With its other options as they were, {advice}:"
        yield f"  qsub {printable(request.line)}"
