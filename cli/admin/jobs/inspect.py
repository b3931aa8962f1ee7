"""`nostray inspect`: one job on all its hosts, from its submission to its autopsy."""

import argparse
from collections import Counter, deque

from ....common.errors import UserError
from ....common.protocol.user_execd import HostView, RunView, ViewHost
from ....common.protocol.user_master import (
    Accounting,
    AccountingRecord,
    DescribeJobs,
    JobDetail,
    JobDetails,
    ReadAccounting,
    Selector,
)
from ....common.text import printable
from ...client import Client
from ...endings import Ending
from .. import host_client, options
from ..display import print_json, print_lines
from .job_report import JobReport, describe, ending_words, files_by_run
from .trees import has_task, ids_if_all, is_id, job_label, narrowed

_RECORDS_KEPT = 3


def main(arguments: list[str]) -> int:
    given = _parse(arguments)
    remark = ""
    if given.pid:
        host, run = _owner_of_pid(given)
        selector = one_selector(job_label(run.run))
        remark = _describe_owner(given.pid, host, run)
    else:
        selector = one_selector(given.job)
    report = locate_job(given, selector)
    if given.json:
        print_json(vars(report) | {"files": files_by_run(report)})
    else:
        print_lines([remark, "", *describe(report)] if remark else describe(report))
    return host_client.Answers(problems=report.unreachable).report_problems("inspect")


def one_selector(word: str) -> Selector:
    selector, *others = options.selectors([word])
    if others:
        raise UserError("name one job; `nostray ps` shows several", options.BAD_USAGE)
    return selector


def locate_job(given: argparse.Namespace, selector: Selector) -> JobReport:
    return (_from_this_host if host_client.is_local(given) else _gather)(given, selector)


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = options.new_parser(
        "inspect",
        "Show one job: its trees, limits, usage and timeline, why it waits, or how it ended.",
        "17.3",
        "1 if there is no such job, 3 if a host did not answer",
    )
    options.add_job_or_pid(parser, "an id, ID.TASKS or a name", "the job that owns this process")
    parser.add_argument("--host", help="where that process is (default: this machine)")
    options.add_local(parser)
    options.add_host_timeout(parser)
    given = parser.parse_args(arguments)
    if given.host and not given.pid:
        parser.error("--host goes with --pid; `nostray ps --host` shows one host's jobs")
    return given


def _owner_of_pid(given: argparse.Namespace) -> tuple[str, RunView]:
    request = ViewHost(pid=given.pid)
    if given.host:
        answers = host_client.view_hosts(given, request, [given.host])
    else:
        answers = host_client.view_this_machine(given, request)
    for view in answers.by_host.values():
        if view.runs:
            return view.host, view.runs[0]
    if answers.report_problems("inspect"):
        raise UserError(f"cannot tell which job owns pid {given.pid}", options.INCOMPLETE)
    raise UserError(
        f"no job on {', '.join(answers.by_host) or given.host} has a process {given.pid}; "
        "`nostray strays` lists the users' processes that belong to no job"
    )


def _describe_owner(pid: int, host: str, run: RunView) -> str:
    place = f"job {job_label(run.run)} on {host}"
    for task in run.tasks:
        if pid == task.shepherd_pid:
            return printable(f"pid {pid} is the shepherd of task {task.name} of {place}")
        if any(process.pid == pid for process in task.processes):
            return printable(f"pid {pid} belongs to task {task.name} of {place}")
    return f"pid {pid} belongs to {place}"


def _from_this_host(given: argparse.Namespace, selector: Selector) -> JobReport:
    host = host_client.ThisHost(given.config, given.timeout)
    view = narrowed(host.view(ViewHost(jobs=ids_if_all([selector]), history=True)), [selector])
    if not view.runs:
        raise UserError(f"job {selector.job} is not running on {view.host}; try without --local")
    job = _only_one({run.run.job for run in view.runs}, selector)
    return JobReport(job, hosts=[view])


def _only_one(jobs: set[int], selector: Selector) -> int:
    if len(jobs) > 1:
        ids = ", ".join(map(str, sorted(jobs)[-10:]))
        raise UserError(f"several jobs are named {selector.job!r}; give an id, such as {ids}")
    return next(iter(jobs))


def _gather(given: argparse.Namespace, selector: Selector) -> JobReport:
    with host_client.needing_master():
        report = from_master(Client(), selector)
    rows = report.listing.rows if report.listing else []
    # A job that was given up on may still have processes where it ran.
    hosts = {host for row in rows for host in row.hosts}
    former = {host for record in report.ended for host in record.hosts} - hosts
    request = ViewHost(jobs=[report.job], history=True)
    asked = [row for row in host_client.cluster_hosts([]) if row.host in hosts | former]
    answers = host_client.ask_heard_hosts(asked, request, HostView, given.timeout)
    own = [selector.replace(job=str(report.job))]
    report.hosts = [it for view in answers.by_host.values() if (it := narrowed(view, own)).runs]
    report.unreachable = {host: text for host, text in answers.problems.items() if host in hosts}
    return report


def from_master(client: Client, selector: Selector) -> JobReport:
    # The listing first: a run that ends between the two questions is then in both answers.
    pages = client.pages(DescribeJobs(jobs=[selector.job]), JobDetails)
    listed = {detail.job: detail for page in pages for detail in page.jobs}
    if listed:
        job = _only_one(set(listed), selector)
    elif is_id(selector):
        job = int(selector.job)
    else:
        history = client.pages(ReadAccounting(job=selector.job), Accounting)
        job = max((record.run.job for page in history for record in page.records), default=0)
    report = JobReport(job, _narrow_listing(listed[job], selector) if listed else None)
    _add_accounting(client, report, selector)
    if not report.ended and not (report.listing and report.listing.rows):
        what = f"job {selector.job}" if not selector.tasks else f"such task of job {selector.job}"
        raise UserError(
            f"the master knows no {what}: it never existed, was deleted before it ran, or has left "
            "the history; `qstat -u '*'` lists the jobs"
        )
    return report


def _narrow_listing(listing: JobDetail, selector: Selector) -> JobDetail:
    wanted = selector.tasks
    if wanted is None:
        return listing
    rows = [
        row
        for row in listing.rows
        if (row.run and has_task(wanted, row.run))
        or (not row.run and not row.tasks and wanted.first == 1)
        or (
            not row.run
            and any(it.first <= wanted.last and wanted.first <= it.last for it in row.tasks)
        )
    ]
    timelines = {run: each for run, each in listing.timelines.items() if has_task(wanted, run)}
    return listing.replace(rows=rows, timelines=timelines)


def _add_accounting(client: Client, report: JobReport, selector: Selector) -> None:
    """Of an array's many runs, the latest failures tell the most."""
    counts: Counter[str] = Counter()
    failed: deque[AccountingRecord] = deque(maxlen=_RECORDS_KEPT)
    latest = None
    for page in client.pages(ReadAccounting(job=str(report.job), tasks=selector.tasks), Accounting):
        for latest in page.records:
            counts[ending_words(latest.result)] += 1
            if not Ending(latest.result).succeeded:
                failed.append(latest)
    report.ended = [*failed, *([latest] if latest and Ending(latest.result).succeeded else [])]
    report.endings = dict(counts.most_common())
