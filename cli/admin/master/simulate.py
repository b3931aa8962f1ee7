"""`nostray simulate`: a workload through the real scheduler, on a virtual clock."""

import argparse
import os
import sys
from collections import Counter
from pathlib import Path
from statistics import fmean, median

from rich.console import Console
from rich.progress import Progress

from ....common.config import AbsolutePath, load_settings
from ....common.errors import UserError
from ....common.ids import Name
from ....common.protocol.master_execd import HostFacts
from ....common.units import parse_size
from ....master.model.config import AllocationRule, MasterSettings, ParallelEnvironmentSettings
from ....master.simulator import SimulatedJob, Simulator
from ....master.unix_groups import GroupLookup
from .. import display, options
from ..display import TableRow, counted, short_duration
from .workloads import ANY_HOSTS, Workload, read_cluster, read_file

_MOST_HOSTS = 100_000
_SHORTEST_RUN = 10.0  # in a bounded slowdown
_REFUSALS_SHOWN = 5


class SimulatedSettings(MasterSettings):
    """A file for a trial need not say where a real master keeps things."""

    database: AbsolutePath = AbsolutePath("/")
    key_file: AbsolutePath = AbsolutePath("/")
    hosts_dir: AbsolutePath = AbsolutePath("/")


def main(arguments: list[str]) -> int:
    given = _parse(arguments)
    workload = read_file(given.file) if given.file else read_cluster()
    if not workload.jobs:
        raise UserError(
            f"{given.file or 'the accounting'} has no job that ran; SWF needs estimates too"
        )
    hosts = _hosts(given, workload)
    simulate(workload, hosts, given.config)
    _report(workload, sum(info.slots for info in hosts.values()), given.json)
    return 0


def simulate(workload: Workload, hosts: dict[str, HostFacts], config: Path | None) -> None:
    jobs = workload.jobs
    simulator = Simulator(_settings(config, workload), hosts, min(job.submitted for job in jobs))
    is_shown = sys.stderr.isatty()
    with Progress(console=Console(stderr=True), transient=True, disable=not is_shown) as progress:
        bar = progress.add_task(f"simulating {counted(len(jobs), 'job')}", total=len(jobs))
        simulator.run(jobs, lambda done: progress.update(bar, completed=done))


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = options.new_parser(
        "simulate",
        "Run a workload through the master's own scheduler on a virtual clock, and print the waits "
        "and the slowdown, overall and by user. No cluster is changed.",
        "jobs.swf --hosts 100 --slots 1 --config trial.toml",
        "1 if the workload or the configuration cannot be read",
    )
    add, number = parser.add_argument, options.whole_number
    add(
        "file",
        nargs="?",
        type=Path,
        metavar="FILE",
        help="Standard Workload Format, or a `nostray backup` (default: this cluster's accounting)",
    )
    add("--hosts", type=number, metavar="N", help="named node1 and so on (default: the cluster's)")
    add("--slots", type=number, metavar="S", help="on each of those (default: 1)")
    add("--gpus", type=number, metavar="G", help="on each of those (default: none)")
    add("--memory", type=_size, metavar="SIZE", help="on each of those (default: unlimited)")
    options.add_config(parser, "the master's settings to try")
    given = parser.parse_args(arguments)
    if not given.hosts and (given.slots or given.gpus or given.memory):
        parser.error("--slots, --gpus and --memory describe the hosts of --hosts; add that")
    if (given.hosts or 0) > _MOST_HOSTS:
        parser.error(f"--hosts can be {_MOST_HOSTS} at most")
    return given


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _hosts(given: argparse.Namespace, workload: Workload) -> dict[str, HostFacts]:
    if given.hosts:
        slots = given.slots or 1
        info = HostFacts(
            slots=slots, address="", cpus=slots, gpus=given.gpus or 0, memory=given.memory or 0
        )
        return {f"node{number}": info for number in range(1, given.hosts + 1)}
    if not workload.hosts:
        raise UserError("the workload names no hosts; give --hosts N --slots S", options.BAD_USAGE)
    return workload.hosts


def _settings(config: Path | None, workload: Workload) -> MasterSettings:
    if not config and workload.is_accounting:
        if os.access(options.master_config(None), os.R_OK):
            config = options.master_config(None)
        else:
            display.warn("simulate", "using default settings; give the cluster's with --config")
    settings: MasterSettings = SimulatedSettings()
    if config:
        settings = GroupLookup(load_settings(SimulatedSettings, config), config).wait()
    named = {Name(job.spec.parallel.pattern) for job in workload.jobs if job.spec.parallel}
    added = {ANY_HOSTS} & named if config else named
    anywhere = ParallelEnvironmentSettings(allocation_rule=AllocationRule("$fill_up"))
    return settings.replace(
        allow_root=True,
        managers=[job.user.name for job in workload.jobs if job.spec.priority > 0],
        parallel_environments=dict.fromkeys(added, anywhere) | settings.parallel_environments,
        queues={
            name: queue.replace(parallel_environments=[*queue.parallel_environments, *added])
            for name, queue in settings.queues.items()
        },
    )


def figures_of(jobs: list[SimulatedJob]) -> dict[str, float]:
    """Of jobs that ran."""
    waits = [(job.started or 0) - job.submitted for job in jobs]
    runs = [(job.ended or 0) - (job.started or 0) for job in jobs]
    return {
        "jobs": len(jobs),
        "slot_hours": sum(job.slots * run for job, run in zip(jobs, runs, strict=True)) / 3600,
        "mean_wait": fmean(waits),
        "median_wait": median(waits),
        "longest_wait": max(waits),
        "mean_bounded_slowdown": fmean(
            max(1, (wait + run) / max(_SHORTEST_RUN, run))
            for wait, run in zip(waits, runs, strict=True)
        ),
    }


def _report(workload: Workload, slots: int, as_json: bool) -> None:
    ran = [job for job in workload.jobs if job.started is not None]
    refused = [job for job in workload.jobs if job.started is None]
    by_user: dict[str, list[SimulatedJob]] = {}
    for job in ran:
        by_user.setdefault(job.user.name, []).append(job)
    users = {name: figures_of(jobs) for name, jobs in by_user.items()}
    overall = figures_of(ran) if ran else {}
    if ran:
        span = max(job.ended or 0 for job in ran) - min(job.submitted for job in ran)
        overall["utilisation"] = overall["slot_hours"] * 3600 / (slots * span)
    if as_json:
        times = ("submitted", "started", "ended")
        jobs = [
            {
                "id": job.id,
                **{it: _plain(getattr(job, it)) for it in times},
                "user": job.user.name,
                "slots": job.slots,
            }
            for job in ran
        ]
        refusals = [{"id": job.id, "why": job.refusal} for job in refused]
        result = {"overall": overall, "users": users, "skipped": workload.skipped}
        display.print_json(result | {"refused": refusals, "jobs": jobs}, one_line=True)
    elif ran:
        heaviest = sorted(users.items(), key=lambda item: -item[1]["slot_hours"])
        rows = [_row(name, figures) for name, figures in (("(all)", overall), *heaviest)]
        headings = "USER >JOBS >SLOT_HOURS >MEAN_WAIT >MEDIAN_WAIT >LONGEST_WAIT SLOWDOWN"
        display.print_lines(display.table(headings, rows))
        print(f"\n{overall['utilisation']:.0%} of {slots} slots in use over {short_duration(span)}")
    if workload.skipped:
        why = (
            "that never started" if workload.is_accounting else "with no run time, size or estimate"
        )
        display.warn("simulate", f"skipped {counted(workload.skipped, 'record')} {why}")
    reasons = Counter(job.refusal for job in refused).most_common(_REFUSALS_SHOWN)
    for why, count in reasons:
        display.warn("simulate", f"{counted(count, 'job')} did not run: {why}")
    if rest := len(refused) - sum(count for _, count in reasons):
        display.warn("simulate", f"{rest} more did not run; --json says why")


def _plain(seconds: float) -> float:
    return int(seconds) if seconds == int(seconds) else seconds


def _row(name: str, figures: dict[str, float]) -> TableRow:
    waits = (short_duration(figures[f"{it}_wait"]) for it in ("mean", "median", "longest"))
    counts = f"{figures['jobs']:.0f}", f"{figures['slot_hours']:.1f}"
    return TableRow([name, *counts, *waits, f"{figures['mean_bounded_slowdown']:.1f}"])
