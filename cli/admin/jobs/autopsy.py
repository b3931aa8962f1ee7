"""`nostray autopsy`: what a job, or any process, is waiting for right now. It ends nothing."""

import argparse
import json
import os

from ....common.containment import Container
from ....common.errors import UserError
from ....common.jobs.autopsy import combine
from ....common.linux import procfs
from ....common.linux.files import read_link
from ....common.protocol.autopsy import Autopsies, AutopsyResult, ExamineRun, Subject
from ....common.protocol.execd_shepherd import ContainerRef
from ....common.protocol.master_execd import Phase
from ....common.protocol.user_execd import HostView
from ....execd.host.users import look_up_user
from ....shepherd.autopsy.runner import AUTOPSY_SECONDS, AutopsyRunner
from ....shepherd.loop import EventLoop
from ....shepherd.tree import Tree
from .. import host_client, options
from ..display import print_json, print_lines
from .inspect import locate_job, one_selector
from .trees import job_label


def main(arguments: list[str]) -> int:
    given = _parse(arguments)
    status, parts = 0, []
    if given.pid:
        parts = [("", "", _of_process(given.pid, given.json))]
    else:
        answers = _of_job(given)
        status = answers.report_problems("autopsy")
        for host, answer in answers.by_host.items():
            parts += [(host, task, findings) for task, findings in answer.by_task.items()]
        if not parts:
            raise UserError(f"no process of job {given.job} could be examined")
    whole = combine([(host, findings) for host, _, findings in parts])
    if given.json:
        tasks = [
            {"host": host or None, "task": task or None, **json.loads(findings.data or "{}")}
            for host, task, findings in parts
        ]
        print_json({"cause": whole.cause or None, "text": whole.text, "tasks": tasks})
    else:
        print_lines(whole.text.split("\n"))
    return status


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = options.new_parser(
        "autopsy",
        "Say what a running job or process is waiting for, and show its stacks. It runs on.",
        "17.3",
        "1 if nothing could be examined, 3 if only some of the hosts answered",
    )
    of_pid = "a process on this machine, with its descendants; it need not be a job's"
    options.add_job_or_pid(parser, "an id, ID.TASK or a name", of_pid)
    options.add_local(parser)
    options.add_host_timeout(parser)
    return parser.parse_args(arguments)


def _of_job(given: argparse.Namespace) -> host_client.Answers[Autopsies]:
    report = locate_job(given, one_selector(given.job))
    runs = {run.run for view in report.hosts for run in view.runs if run.phase != Phase.GONE}
    if not runs and report.unreachable:
        return host_client.Answers(problems=report.unreachable)
    if not runs:
        raise UserError(f"job {given.job} is not running; try `nostray inspect {given.job}`")
    if len({(run.job, run.array_index) for run in runs}) > 1:
        raise UserError(
            f"several of its array tasks are running; name one, as in {job_label(min(runs))}"
        )
    request = ExamineRun(run=max(runs, key=lambda run: run.number), with_data=given.json)
    seconds = given.timeout + AUTOPSY_SECONDS
    if host_client.is_local(given):
        answer = host_client.ThisHost(given.config, seconds).ask(request, Autopsies)
        return host_client.Answers({report.hosts[0].host: answer})
    hosts = [view.host for view in sorted(report.hosts, key=_has_master_task, reverse=True)]
    answers = host_client.ask_hosts(hosts, request, Autopsies, seconds)
    answers.problems |= report.unreachable
    return answers


def _has_master_task(view: HostView) -> bool:
    return any(task.name == "master" for run in view.runs for task in run.tasks)


def _of_process(pid: int, with_data: bool) -> AutopsyResult:
    lines = procfs.status_in(f"/proc/{pid}")
    if b"Uid" not in lines or procfs.start_time(pid) is None:
        raise UserError(f"there is no process {pid} on this machine")
    pid, uid, gid = (int(lines[name].split()[0]) for name in (b"Tgid", b"Uid", b"Gid"))
    if os.geteuid() not in (0, uid):
        raise UserError(f"process {pid} is another user's; ask as that user, or as root")
    outputs = [read_link(f"/proc/{pid}/fd/{fd}") for fd in (1, 2)]
    subject = Subject(
        detail=f"process {pid}, on request",
        first_pid=pid,
        pids=[each for each in procfs.with_descendants([pid]) if each != os.getpid()],
        output_files=[
            os.fsencode(path) for path in outputs if os.path.isfile(path) and path[0] == "/"
        ],
        owner=look_up_user(uid, gid) if uid != os.geteuid() else None,
        with_data=with_data,
    )
    loop, found = EventLoop(), list[AutopsyResult]()
    AutopsyRunner(loop, Tree(Container(ContainerRef(backend="subreaper"))), subject, found.append)
    while not found:
        loop.turn()
    return found[0]
