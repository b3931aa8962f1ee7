"""`nostray wait`: block until jobs are over."""

import argparse
import os
import signal
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ....common.errors import UserError
from ....common.protocol.user_master import (
    DescribeJobs,
    EventKind,
    Events,
    JobDetails,
    ReadEvents,
    Selector,
)
from ....common.text import printable
from ...client import Client, connect
from ...endings import Ending
from ...gridengine.shared.formats import task_count
from .. import options
from ..display import print_json, warn
from .job_report import ending_words, tally_words
from .trees import is_id


@dataclass
class Tally:
    job: int
    tasks: int | None = None  # None: it was not listed when we began
    endings: Counter[str] = field(default_factory=Counter)
    failed: int = 0

    @property
    def ended(self) -> int:
        return self.endings.total()


class _OutOfTimeError(Exception):
    pass


def main(arguments: list[str]) -> int:
    given, selectors = _parse(arguments)
    client = Client()
    if not os.path.exists(client.path):  # a dead execd leaves its socket, so none will return
        connect(client.path, 0).close()
    tallies: dict[int, Tally] = {}
    finished = True
    try:
        with _time_limit(given.timeout):
            tallies = _find_jobs(client, selectors)
            with _progress_bar(list(tallies.values())) as show:
                _follow(client, tallies, show)
    except _OutOfTimeError:
        finished = False
    if given.json:
        print_json({"finished": finished, "jobs": [vars(tally) for tally in tallies.values()]})
    elif not tallies:
        warn("wait", "the time ran out before the master answered")
    else:
        for tally in tallies.values():
            print(printable(f"job {tally.job}: {_summary(tally, finished)}"))
    if not finished:
        return options.INCOMPLETE
    whole = all(tally.ended >= (tally.tasks or 1) for tally in tallies.values())
    return 0 if whole and not any(tally.failed for tally in tallies.values()) else options.FAILED


def _parse(arguments: list[str]) -> tuple[argparse.Namespace, list[Selector]]:
    parser = options.new_parser(
        "wait",
        "Wait until jobs are over and their processes are gone. It outlasts a restart of a daemon.",
        "--timeout 2h 17 18",
        "0 if every task exited with 0, 1 if not, 3 after --timeout",
    )
    parser.add_argument("jobs", nargs="+", metavar="JOB", help="an id, or a name of your own jobs")
    parser.add_argument("--timeout", type=options.period, metavar="T", help="default: none")
    given = parser.parse_intermixed_args(arguments)
    selectors = options.selectors(given.jobs)
    if any(selector.tasks for selector in selectors):
        parser.error("it waits for whole jobs; leave out the tasks")
    return given, selectors


def _find_jobs(client: Client, selectors: list[Selector]) -> dict[int, Tally]:
    ids = [selector.job for selector in selectors if is_id(selector)]
    tallies = {int(job): Tally(int(job)) for job in ids} | _listed(client, ids, None)
    for name in (selector.job for selector in selectors if not is_id(selector)):
        if not (own := _listed(client, [name], os.geteuid())):
            raise UserError(f"no unfinished job of yours is named {name!r}; give its id")
        tallies |= own
    for job in (tally.job for tally in tallies.values() if tally.tasks is None):
        if not client.wait_for(ReadEvents(cursor=0, jobs=[job]), Events).events:
            raise UserError(
                f"the master knows no job {job}: it never existed, or has left the history"
            )
    return tallies


def _listed(client: Client, words: list[str], owner: int | None) -> dict[int, Tally]:
    return {
        job.job: Tally(job.job, task_count([job.spec.array]) if job.spec.array else 1)
        for page in client.pages(
            DescribeJobs(jobs=words, brief=True), JobDetails, await_master=True
        )
        for job in page.jobs
        if owner in (None, job.owner.uid)
    }


def _follow(client: Client, tallies: dict[int, Tally], show: Callable[[], None]) -> None:
    request = ReadEvents(cursor=0, jobs=list(tallies))
    while True:
        answer = client.wait_for(request, Events)
        for event in answer.events:
            if event.kind == EventKind.ENDED:
                tally, count = tallies[event.job], task_count(event.tasks) or 1
                tally.endings[ending_words(event.result)] += count
                tally.failed += 0 if Ending(event.result).succeeded else count
        show()
        if answer.finished:
            return
        for job in {event.job for event in answer.events if event.kind == EventKind.ERROR}:
            warn("wait", f"job {job} went into the error state; `qmod -cj` or `qdel` ends that")
        request = request.replace(cursor=answer.cursor)


def _summary(tally: Tally, finished: bool) -> str:
    counts = dict(tally.endings.most_common())
    if (rest := (tally.tasks or 0) - tally.ended) > 0:
        counts["no longer in the history" if finished else "not over yet"] = rest
    if sum(counts.values()) == 1:
        return next(iter(counts))
    return tally_words(counts)


@contextmanager
def _time_limit(seconds: float | None) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise _OutOfTimeError

    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds or 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


@contextmanager
def _progress_bar(tallies: list[Tally]) -> Iterator[Callable[[], None]]:
    """On a terminal, for more than one task. Yields the function that updates it."""
    listed = [tally for tally in tallies if tally.tasks]
    total = sum(tally.tasks or 0 for tally in listed)
    if total < 2 or not os.isatty(2):
        yield lambda: None
        return
    from rich import progress  # slow to import
    from rich.console import Console

    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("ended", total=total)

        def show() -> None:
            failed = sum(tally.failed for tally in listed)
            text = f"ended, {failed} failed" if failed else "ended"
            bar.update(task, completed=sum(tally.ended for tally in listed), description=text)

        yield show
