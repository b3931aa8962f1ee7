"""What running jobs have used so far, which only their hosts know."""

import time
from itertools import pairwise

from ....common.errors import UserError
from ....common.protocol.user_execd import HostView, RunView, ViewHost
from ....common.protocol.user_master import AskHost, JobRow
from ....common.records import encode
from ...client import Client
from ..shared.formats import clock_time

# Workflow tools poll `qstat -j` to see whether a job lives, so a silent host must not stall it.
_TIMEOUT_SECONDS = 1.0
_GIB = 1 << 30


class LiveUsage:
    """One run's sum over its hosts, under Grid Engine's names and in its units."""

    def __init__(self, views: list[RunView]) -> None:
        self.cpu = sum(view.cpu_time for view in views)
        self.mem = sum(map(_memory_seconds, views)) / _GIB
        self.io = sum(view.io_bytes for view in views) / _GIB
        self.vmem = sum(view.memory for view in views)
        self.maxvmem = max([self.vmem, *(it.memory for view in views for it in view.history)])

    def __str__(self) -> str:
        return (
            f"cpu={clock_time(int(self.cpu))}, mem={self.mem:.5f} GB s, "
            f"io={self.io:.5f} GB, vmem={_size(self.vmem)}, maxvmem={_size(self.maxvmem)}"
        )


def ask_for_usage(client: Client, rows: list[JobRow]) -> dict[str, LiveUsage]:
    """By run. One that some host did not report on is left out: part of a sum would mislead."""
    jobs_by_host: dict[str, set[int]] = {}
    for row in rows:
        for host in row.hosts:
            jobs_by_host.setdefault(host, set()).add(row.job)
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    views: dict[str, list[RunView]] = {}
    for host, jobs in jobs_by_host.items():
        if (seconds := deadline - time.monotonic()) <= 0:
            break
        request = ViewHost(jobs=sorted(jobs), processes=False, history=True)
        try:
            view = client.ask(AskHost(host=host, body=encode(request)), HostView, seconds)
        except UserError:
            continue
        for run in view.runs:
            views.setdefault(run.run, []).append(run)
    return {
        row.run: LiveUsage(views[row.run])
        for row in rows
        if row.run and len(views.get(row.run, ())) == len(row.hosts)
    }


def _memory_seconds(view: RunView) -> float:
    """Each sample stands for the time since the one before, and the last up to now."""
    samples = sorted(view.history, key=lambda sample: -sample.ago)
    spans = pairwise(samples)
    since_last = samples[-1].ago * view.memory if samples else 0.0
    return sum((before.ago - it.ago) * it.memory for before, it in spans) + since_last


def _size(size: int) -> str:
    return f"{size / _GIB:.3f}G" if size >= _GIB else f"{size / (1 << 20):.3f}M"
