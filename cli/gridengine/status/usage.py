"""The `usage` lines of `qstat -j`, which only the job's hosts know."""

import time

from ....common.errors import UserError
from ....common.protocol.user_execd import HostView, RunView, ViewHost
from ....common.protocol.user_master import AskHost, JobDetail
from ....common.records import encode
from ...client import Client

# Workflow tools poll `qstat -j` to see whether a job lives, so a silent host must not stall it.
_TIMEOUT_SECONDS = 1.0

Allocations = dict[str, list[RunView]]  # by run, one for each host that answered


def ask_for_usage(client: Client, details: list[JobDetail]) -> Allocations:
    request = ViewHost(jobs=[detail.job for detail in details], processes=False, history=True)
    hosts = dict.fromkeys(host for detail in details for row in detail.rows for host in row.hosts)
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    allocations: Allocations = {}
    for host in hosts:
        if (seconds := deadline - time.monotonic()) <= 0:
            break
        try:
            view = client.ask(AskHost(host=host, body=encode(request)), HostView, seconds)
        except UserError:
            continue
        for run in view.runs:
            allocations.setdefault(run.run, []).append(run)
    return allocations


def usage_lines(detail: JobDetail, allocations: Allocations) -> list[str]:
    """A run that some host did not report on has no line: part of a sum would mislead."""
    return [
        f"usage {row.run.array_index or 1:9}:            {_usage(allocations[row.run])}"
        for row in detail.rows
        if row.run and len(allocations.get(row.run, ())) == len(row.hosts)
    ]


def _usage(views: list[RunView]) -> str:
    minutes, seconds = divmod(int(sum(view.cpu_time for view in views)), 60)
    memory = sum(view.memory for view in views)
    peak = max(memory, *(sample.memory for view in views for sample in view.history), 0)
    return (
        f"cpu={minutes // 60:02}:{minutes % 60:02}:{seconds:02}, mem=0.00000 GB s, io=0.00000 GB, "
        f"vmem={_size(memory)}, maxvmem={_size(peak)}"
    )


def _size(size: int) -> str:
    return f"{size / (1 << 30):.3f}G" if size >> 30 else f"{size / (1 << 20):.3f}M"
