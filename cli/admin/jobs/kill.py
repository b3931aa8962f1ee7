"""`nostray kill`: end jobs, and return only when their processes are gone."""

import argparse
import signal
import time

from ....common.jobs.stopping import decide_stop
from ....common.protocol.tasks import LONGEST_GRACE
from ....common.protocol.user_execd import KillOnHost
from ....common.protocol.user_master import Selector
from ....common.text import printable, some_of
from .. import options
from ..display import counted, print_json, print_lines, short_duration, warn
from ..host_client import is_local
from .kill_routes import ClusterRoute, HostRoute, Verdict
from .trees import job_label, tree_table

_DEFAULT_GRACE = 10.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.5
_NAMED_AT_MOST = 20


def main(arguments: list[str]) -> int:
    given, selectors = _parse(arguments)
    order = KillOnHost(
        runs=[], tasks=given.tasks, signal=given.signal, grace=given.grace, at_once=given.at_once
    )
    kind = HostRoute if is_local(given) or given.tasks else ClusterRoute
    route = kind(given, selectors, order)
    began = time.monotonic()
    verdict = route.begin()
    if verdict.runs and not given.dry_run:
        _wait(route, began + given.grace + given.timeout, verdict)
        if (delay := _longest_delay(order, verdict)) > given.grace:
            warn("kill", f"a -notify job has {short_duration(delay)} to end; --grace 0 ends it now")
            verdict.left, verdict.unconfirmed = [], {}
            _wait(route, began + delay + given.timeout, verdict)
    seconds = time.monotonic() - began
    if given.json:
        print_json({**vars(verdict), "dry_run": given.dry_run, "seconds": seconds})
    else:
        _describe(verdict, given, seconds)
    if verdict.left or verdict.unconfirmed:
        return options.INCOMPLETE
    return options.FAILED if verdict.refusals else 0


def _parse(arguments: list[str]) -> tuple[argparse.Namespace, list[Selector]]:
    parser = options.new_parser(
        "kill",
        "End the jobs that match all that is given, and wait until their processes are gone.",
        "--signal TERM --grace 30s 17 18.1-5",
        "1 if a job was not found or is not yours, 3 if something is left",
    )
    add = parser.add_argument
    add("jobs", nargs="*", metavar="JOB", help="an id, ID.TASKS, or a name of your own jobs")
    options.add_list(parser, "user", "the jobs of these users")
    options.add_list(parser, "host", "the jobs that run on these hosts, on all their hosts")
    options.add_list(parser, "task", "only this slave task of JOB, as `nostray ps` names it")
    add(
        "--signal", type=_signal, metavar="SIG", help="send this first, and SIGKILL after the grace"
    )
    grace_help = "default: 10s; alone, it implies TERM; 0 kills now, even a -notify job"
    add("--grace", type=options.duration, metavar="T", help=grace_help)
    add("--dry-run", action="store_true", help="only say what would be ended")
    wait_help = "how long to wait after the grace (default: 30s)"
    add("--timeout", type=options.period, default=30.0, metavar="T", help=wait_help)
    options.add_local(parser)
    given = parser.parse_intermixed_args(arguments)
    if not (given.jobs or given.users or given.hosts):
        parser.error("name a job, --user or --host")
    if given.tasks and not given.jobs:
        parser.error("--task needs the job that it belongs to")
    if not all(task.startswith("slave-") and task != "slave-" for task in given.tasks):
        parser.error("--task takes a name such as slave-3fa9c1; for an array task, write JOB.TASK")
    if given.grace is not None and given.grace > LONGEST_GRACE:
        parser.error("--grace is at most an hour")
    given.at_once = given.signal == signal.SIGKILL if given.signal else given.grace == 0
    given.signal = given.signal or int(signal.SIGTERM if given.grace else signal.SIGKILL)
    if given.signal == signal.SIGKILL:
        given.grace = 0.0
    elif given.grace is None:
        given.grace = _DEFAULT_GRACE
    return given, options.selectors(given.jobs)


def _signal(text: str) -> int:
    name = f"SIG{text.upper().removeprefix('SIG')}"
    if name in signal.Signals.__members__:
        return int(signal.Signals[name])
    if text.isascii() and text.isdigit() and 0 < int(text) < signal.NSIG:
        return int(text)
    raise argparse.ArgumentTypeError(f"no signal is named {text!r}; `kill -l` lists them")


def _wait(route: ClusterRoute | HostRoute, deadline: float, verdict: Verdict) -> None:
    pause = _FIRST_PAUSE
    while not route.is_done(verdict):
        if time.monotonic() > deadline:
            route.find_what_is_left(verdict)
            return
        time.sleep(pause)
        pause = min(pause * 1.3, _LONGEST_PAUSE)


def _longest_delay(order: KillOnHost, verdict: Verdict) -> float:
    stop, runs = order.stop(""), [run for view in verdict.left for run in view.runs]
    return max((decide_stop(stop, run.watch, 0)[1] for run in runs), default=0)


def _describe(verdict: Verdict, given: argparse.Namespace, seconds: float) -> None:
    for refusal in verdict.refusals:
        warn("kill", refusal)
    if verdict.waiting or verdict.more_waiting:
        verb = "would delete" if given.dry_run else "deleted"
        print(f"{verb} waiting {_jobs(verdict.waiting, verdict.more_waiting)}")
    subject = _jobs([job_label(run) for run in verdict.runs], 0) if verdict.runs else ""
    if verdict.tasks:
        subject = f"{', '.join(verdict.tasks)} of {subject}"
    if verdict.left or verdict.unconfirmed:
        _describe_rest(verdict, seconds)
    elif subject and given.dry_run:
        print(f"would kill {subject}")
    elif subject:
        where = " on this host" if is_local(given) else ""
        print(f"killed {subject}: no process is left{where} ({seconds:.2f} s)")


def _describe_rest(verdict: Verdict, seconds: float) -> None:
    if verdict.left:
        count = sum(run.process_count for view in verdict.left for run in view.runs)
        print(f"{counted(count, 'process')} left after {short_duration(seconds)}:")
        print_lines(tree_table(verdict.left))
    for host, problem in verdict.unconfirmed.items():
        print(printable(f"{host} has not confirmed that it is empty: {problem}"))
    if verdict.runs:
        warn("kill", "the order stands, and each host carries it out as soon as it can")


def _jobs(labels: list[str], unnamed: int) -> str:
    names = some_of(labels, _NAMED_AT_MOST, unnamed)
    return f"{'job' if len(labels) + unnamed == 1 else 'jobs'} {names}"
