"""All that is known of one job, and its form for people."""

import textwrap
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from ....common.protocol.tasks import Reason, TaskResult
from ....common.protocol.user_execd import HostView, RunView
from ....common.protocol.user_master import AccountingRecord, JobDetail, Moment
from ....common.signals import signal_name
from ....common.text import printable
from ....common.units import format_duration, format_size
from ...gridengine.shared.formats import task_count
from ...gridengine.shared.output_files import files_of, files_of_running
from .. import display
from ..display import BOLD, clock_time, counted, paint, short_duration, sparkline
from ..gpu_figures import reading_words, usage_words
from .trees import job_label, run_state, tree_table

_LABEL_WIDTH = 11
_SPARKLINE_WIDTH = 32
_ALLOCATIONS_IN_DETAIL = 16
_RUNS_IN_DETAIL = 3
_STATE_WORDS = {
    "qw": "waiting",
    "Rq": "waiting to run again",
    "hqw": "held",
    "Eqw": "in error state",
    "r": "running",
    "hr": "running",
    "Rr": "running again",
    "s": "suspended",
    "dr": "ending",
}


@dataclass
class JobReport:
    job: int
    listing: JobDetail | None = None  # while the master lists it
    hosts: list[HostView] = field(default_factory=list)
    unreachable: dict[str, str] = field(default_factory=dict)
    ended: list[AccountingRecord] = field(default_factory=list)  # a few; qacct has them all
    endings: dict[str, int] = field(default_factory=dict)  # how many runs ended in each way


def ending_words(result: TaskResult | None) -> str:
    if result is None:
        return "deleted while waiting"
    if result.reason == Reason.EXIT:
        return f"exit {result.exit_code}"
    if result.reason == Reason.SIGNAL and result.signal:
        return f"signal {signal_name(result.signal)}"
    return result.reason


def tally_words(counts: dict[str, int]) -> str:
    return ", ".join(f"{how} ({counted(count, 'task')})" for how, count in counts.items())


def describe(report: JobReport) -> list[str]:
    lines = [paint(printable(_title(report)), BOLD)]
    if report.listing:
        lines += _listing(report.listing)
    for files in list(files_by_run(report).values())[:_RUNS_IN_DETAIL]:
        for label, path in zip(("output", "errors"), files, strict=False):
            lines += _fact(label, path, wrap=False)
    if sum(report.endings.values()) > 1:
        lines += _fact("ended", tally_words(report.endings))
    allocations = [(view.host, run) for view in report.hosts for run in view.runs]
    for host, run in allocations[:_ALLOCATIONS_IN_DETAIL]:
        lines += ["", *_allocation(host, run)]
    if len(allocations) > _ALLOCATIONS_IN_DETAIL:
        lines += ["", f"{len(allocations) - _ALLOCATIONS_IN_DETAIL} more are shown only as trees"]
    if allocations:
        lines += ["", *tree_table(report.hosts)]
    if report.listing:
        lines += _living_runs(report.listing)
    else:
        lines += [line for _, run in allocations for line in _autopsy(run.autopsy)]
    for record in report.ended:
        lines += ["", *_ended_run(record)]
    return lines


def files_by_run(report: JobReport) -> dict[str, list[str]]:
    """The output file, and then the error file if it is another."""
    files = {record.run: files_of(record.output, record.owner) for record in report.ended}
    if listing := report.listing:
        files = files_of_running(listing) | files
    return {job_label(run): list(map(printable, each)) for run, each in files.items() if each}


def _title(report: JobReport) -> str:
    if listing := report.listing:
        name, owner = listing.spec.name, listing.owner.name
    elif report.ended:
        name, owner = report.ended[0].name, report.ended[0].owner.name
    else:
        name, owner = report.hosts[0].runs[0].name, report.hosts[0].runs[0].owner
    return f"job {report.job}: {name} ({owner})" if owner else f"job {report.job}: no record"


def _fact(label: str, text: str, wrap: bool = True) -> list[str]:
    """Nothing, if there is no text."""
    width = display.terminal_width()
    parts = [display.fit(printable(text), None)] if text else []
    if parts and width and wrap:
        parts = textwrap.wrap(parts[0], max(20, width - _LABEL_WIDTH - 2), break_on_hyphens=False)
    return [f"  {'' if at else label:{_LABEL_WIDTH}}{part}" for at, part in enumerate(parts)]


def _listing(listing: JobDetail) -> Iterator[str]:
    spec = listing.spec
    states: Counter[str] = Counter()
    for row in listing.rows:
        states[_STATE_WORDS.get(row.state, row.state)] += task_count(row.tasks) or 1
    counts = (f"{count} {state}" if spec.array else state for state, count in states.items())
    yield from _fact("state", ", ".join(counts))
    yield from _fact(
        "command", printable(b" ".join([spec.script_path, *spec.words]).strip()[:2000])
    )
    yield from _fact("directory", printable(spec.directory or b""))
    yield from _fact("submitted", f"{clock_time(listing.submitted_at)} on {listing.submit_host}")
    requests = [f"{name}={value}" for name, value in spec.resources.items()]
    if spec.parallel:
        requests.append(f"parallel environment {spec.parallel.pattern}")
    yield from _fact("requests", ", ".join(requests))
    yield from _fact("waits for", " ".join(map(str, listing.waits_for)))
    for why in listing.why_waiting:
        yield from _fact("waits", why)
    for error in listing.errors[:_RUNS_IN_DETAIL]:
        yield from _fact("error", f"task {error.task}: {error.text}" if error.task else error.text)


def _allocation(host: str, run: RunView) -> Iterator[str]:
    state = f"{run_state(run)} ({run.reason})" if run.reason else run_state(run)
    sizes = f"{counted(run.slots, 'slot')}, {counted(run.process_count, 'process')}"
    yield paint(printable(f"{job_label(run.run)} on {host}: {state}, {sizes}"), BOLD)
    yield from _fact("limits", ", ".join(_limits(run)) or "none")
    yield from _fact("cgroup", run.cgroup, wrap=False)
    yield from _usage(run)
    for gpu in run.gpu_readings:
        known = "; ".join(filter(None, (reading_words(gpu), gpu.model, gpu.uuid)))
        yield from _fact("GPU", f"{gpu.name}: {known}")
    yield from _fact("GPU use", usage_words(run.gpu_usage))
    if run.idle_for:
        yield from _fact("idle for", short_duration(run.idle_for))


def _limits(run: RunView) -> Iterator[str]:
    limits, watch = run.limits, run.watch
    if limits.memory is not None:
        yield f"memory {format_size(limits.memory)}"
    amounts = {
        "processes": limits.processes,
        "CPU quota": limits.cpus,
        "cores": ",".join(map(str, limits.cores)),
        "only GPU": ",".join(run.gpus),
        "rlimits on": " ".join(limits.rlimits),
    }
    yield from (f"{name} {amount}" for name, amount in amounts.items() if amount)
    times = {
        "run time": watch.timeout,
        "soft run time": watch.soft_timeout,
        "CPU time": limits.cpu_time,
        "idle": watch.idle,
        "silence": watch.silence,
        "GPUs idle": watch.gpu_idle if run.gpus else None,
    }
    yield from (f"{name} {format_duration(limit)}" for name, limit in times.items() if limit)


def _usage(run: RunView) -> Iterator[str]:
    cpu, memory = f"{short_duration(run.cpu_time)} in all", f"{format_size(run.memory)} now"
    samples = run.history
    if len(samples) > 1:
        step = -(-(len(samples) - 1) // _SPARKLINE_WIDTH)
        edges = list(pairwise([*range(0, len(samples) - 1, step), len(samples) - 1]))
        rates = [
            (samples[end].cpu_time - samples[start].cpu_time)
            / (samples[start].ago - samples[end].ago)
            for start, end in edges
        ]
        sizes = [max(it.memory for it in samples[start + 1 : end + 1]) for start, end in edges]
        cpu, memory = f"{_cpu_graph(rates)}, {cpu}", f"{_memory_graph(sizes)}, {memory}"
    yield from _fact("CPU", cpu, wrap=False)
    yield from _fact("memory", memory, wrap=False)
    if len(samples) > 1:
        yield from _fact("", f"over the last {short_duration(samples[0].ago)}")


def _cpu_graph(cores: list[float]) -> str:
    return f"{sparkline(cores, max(1.0, *cores))}  peak {display.percent(max(cores))}%"


def _memory_graph(sizes: list[int]) -> str:
    return f"{sparkline(sizes, max(sizes))}  peak {format_size(max(sizes))}"


def _curve(record: AccountingRecord) -> Iterator[str]:
    curve = record.result.usage.curve
    if curve and curve.cpu and curve.memory:
        memory = _memory_graph([size << 10 for size in curve.memory])
        hosts = f", summed over {len(record.hosts)} hosts" if len(record.hosts) > 1 else ""
        yield from _fact("CPU", _cpu_graph([it / 100 for it in curve.cpu]), wrap=False)
        yield from _fact("memory", f"{memory}, mean {format_size(curve.mean_memory)}", wrap=False)
        yield from _fact("", f"over its last {short_duration(curve.seconds)}{hosts}")


def _living_runs(listing: JobDetail) -> Iterator[str]:
    for run, timeline in list(listing.timelines.items())[:_RUNS_IN_DETAIL]:
        yield from ["", paint(f"timeline of {job_label(run)}", BOLD)]
        yield from _timeline([Moment(at=listing.submitted_at, text="submitted"), *timeline])
    for row in listing.rows:
        yield from _fact("waits for", ", ".join(row.unconfirmed))
        for host, notes in row.stuck.items():
            for note in notes:
                where = f"state {note.state}" + (note.wait_channel and f" in {note.wait_channel}")
                yield from _fact("unkillable", f"pid {note.pid} on {host}, {where}")
    for text in listing.autopsies:
        yield from _autopsy(text)


def _timeline(moments: list[Moment]) -> Iterator[str]:
    today = time.localtime()[:3]
    for moment in moments:
        date, _, hour = clock_time(moment.at).partition(" ")
        is_today = time.localtime(moment.at)[:3] == today
        yield from _fact(hour, moment.text) if is_today else _fact(date, f"{hour}  {moment.text}")


def _ended_run(record: AccountingRecord) -> Iterator[str]:
    result, usage = record.result, record.result.usage
    yield paint(printable(f"{job_label(record.run)} ended: {ending_words(result)}"), BOLD)
    yield from _fact("why", result.detail)
    if result.signal and result.reason != Reason.SIGNAL:
        yield from _fact("signal", signal_name(result.signal))
    if result.exit_code is not None and result.reason != Reason.EXIT:
        yield from _fact("exit code", str(result.exit_code))
    yield from _fact("core", "dumped" if result.core_dumped else "")
    yield from _fact("hosts", ", ".join(record.hosts))
    used = [
        f"{short_duration(result.wall_time)} of wall time",
        f"{short_duration(usage.user_time + usage.system_time)} of CPU",
        *([f"peak memory {format_size(usage.peak_memory)}"] if usage.peak_memory else []),
    ]
    yield from _fact("used", ", ".join(used))
    yield from _curve(record)
    yield from _fact("GPU use", usage_words(usage.gpus))
    for note in result.leftovers:
        yield from _fact("leftover", f"{note.pid} {note.command}")
    yield from _fact("leftover", f"and {result.more_leftovers} more" * bool(result.more_leftovers))
    yield from _timeline([Moment(at=record.submitted_at, text="submitted"), *record.timeline])
    yield from _autopsy(result.autopsy)


def _autopsy(text: str) -> Iterator[str]:
    if text:
        yield from ["", paint("autopsy", BOLD)]
        for line in text.expandtabs().splitlines():
            yield display.fit(f"  {printable(line)}".rstrip(), None)
