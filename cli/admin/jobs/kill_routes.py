"""The two ways to kill: through the master, or by telling hosts directly."""

import argparse
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from signal import SIGKILL

from ....common.errors import UserError
from ....common.ids import RunId, random_name
from ....common.protocol.user_execd import HostView, KillOnHost, RunView, ViewHost
from ....common.protocol.user_master import (
    Action,
    Control,
    Done,
    Effect,
    JobList,
    JobRow,
    ListJobs,
    Outcome,
    Selector,
)
from ...client import Client, RequestError
from ...gridengine.shared.formats import task_list
from .. import host_client
from .trees import ids_if_all, is_id, is_selected, job_label, names_task, narrowed

_HOST_SECONDS = 5.0

Views = host_client.Answers[HostView]


@dataclass
class Verdict:
    runs: list[RunId] = field(default_factory=list)  # that were told to end
    tasks: list[str] = field(default_factory=list)  # if only these slave tasks were
    waiting: list[str] = field(default_factory=list)  # deleted before they ran
    more_waiting: int = 0
    refusals: list[str] = field(default_factory=list)
    left: list[HostView] = field(default_factory=list)
    unconfirmed: dict[str, str] = field(default_factory=dict)  # by host, why


class ClusterRoute:
    """The master lists a run until each of its hosts has removed its container.

    `qdel -f` or a host declared lost cuts that short, so the hosts have the last word.
    """

    def __init__(
        self, given: argparse.Namespace, selectors: list[Selector], order: KillOnHost
    ) -> None:
        self._client = Client()
        self._listed: list[JobRow] = []
        self._hosts: set[str] = set()  # that may still have one of the runs
        self._control = Control(
            action=Action.DELETE,
            selectors=selectors,
            users=given.users,
            hosts=given.hosts,
            dry_run=given.dry_run,
            id=random_name(),
        )
        if order.at_once or order.signal != SIGKILL:
            self._control = self._control.replace(signal=order.signal, grace=order.grace)

    def begin(self) -> Verdict:
        if hosts := self._control.hosts:
            host_client.cluster_hosts(hosts)  # a misspelt host is an error, not "no jobs"
        with host_client.needing_master():
            answer = self._client.control(self._control)
        verdict = Verdict(more_waiting=answer.omitted)
        for outcome in answer.outcomes:
            _take(outcome, verdict)
        if not answer.outcomes:
            verdict.refusals.append("no job matches; `qstat -u '*'` lists them")
        return verdict

    def is_done(self, verdict: Verdict) -> bool:
        runs = set(verdict.runs)
        request = ListJobs(users=["*"], jobs=sorted({run.job for run in runs}))
        try:
            pages = list(self._client.pages(request, JobList))
        except RequestError as error:
            verdict.unconfirmed = {"the master": str(error)}
            return False
        verdict.unconfirmed = {}
        self._listed = [row for page in pages for row in page.rows if row.run in runs]
        self._hosts.update(host for row in self._listed for host in row.hosts)
        if self._listed:
            return False
        rest = self._remaining(verdict, processes=False)
        self._hosts = {*rest.by_host, *rest.problems}
        return not self._hosts

    def find_what_is_left(self, verdict: Verdict) -> None:
        if verdict.unconfirmed:
            return
        rest = self._remaining(verdict, processes=True)
        if self._listed and self.is_done(verdict):
            return
        awaited = (host for row in self._listed for host in row.unconfirmed or row.hosts)
        for host in sorted(set(awaited) - rest.by_host.keys()):
            verdict.unconfirmed[host] = "it is, but the master has not heard so yet"
        verdict.unconfirmed |= rest.problems
        verdict.left = list(rest.by_host.values())

    def _remaining(self, verdict: Verdict, processes: bool) -> Views:
        runs = set(verdict.runs)
        jobs = ids_if_all([Selector(job=str(job)) for job in {run.job for run in runs}])
        request = ViewHost(jobs=jobs, processes=processes)
        answers = host_client.ask_hosts(sorted(self._hosts), request, HostView, _HOST_SECONDS)
        return _only(answers, lambda run, _: run if run.run in runs else None)


def _only(answers: Views, rest_of: Callable[[RunView, HostView], RunView | None]) -> Views:
    """The hosts on which `rest_of` finds something of some run."""
    rest = Views(problems=answers.problems)
    for host, view in answers.by_host.items():
        if left := [it for run in view.runs if (it := rest_of(run, view))]:
            rest.by_host[host] = view.replace(runs=left)
    return rest


def _take(outcome: Outcome, verdict: Verdict) -> None:
    label = f"{outcome.job}.{task_list(outcome.tasks)}" if outcome.tasks else outcome.job
    verdict.runs += outcome.runs
    if outcome.effect == Effect.NOT_FOUND:
        verdict.refusals.append(_not_found(label))
    elif outcome.effect == Effect.DENIED:
        verdict.refusals.append(_not_yours(label))
    elif not outcome.runs:
        verdict.waiting.append(label)


def _not_found(label: str) -> str:
    if label[0].isdigit():
        return f"job {label} was not found; `qstat -u '*'` lists the jobs"
    return f"no job of yours is named {label!r}; add --user for another user's"


def _not_yours(label: str) -> str:
    return f"job {label} is not yours; only its owner and the managers may end it"


class HostRoute:
    """Done when the hosts no longer have the runs, or with --task those tasks."""

    def __init__(
        self, given: argparse.Namespace, selectors: list[Selector], order: KillOnHost
    ) -> None:
        self._given = given
        self._selectors = selectors
        self._order = order
        is_local = host_client.is_local(given)
        self._local = host_client.ThisHost(given.config, _HOST_SECONDS) if is_local else None
        self._hosts: list[str] = []

    def begin(self) -> Verdict:
        if not self._local:
            rows = host_client.cluster_hosts(self._given.hosts)
            self._hosts = [row.host for row in rows if any(row.used_slots.values())]
        answers = self._look()
        views = [narrowed(view, [], self._given.users) for view in answers.by_host.values()]
        verdict = Verdict()
        allocations = [(view, run) for view in views for run in view.runs]
        for selector in self._selectors:
            if not any(self._is_named(run, selector) for _, run in allocations):
                verdict.refusals.append(f"job {selector.job} is not running there")
        self._hosts = []
        for view, run in allocations:
            if not self._selectors or any(self._is_named(run, it) for it in self._selectors):
                self._choose(view.host, run, verdict)
        if not verdict.runs and not verdict.refusals:
            verdict.refusals.append("nothing that runs there matches; `nostray ps` lists what does")
        if not verdict.runs:
            verdict.unconfirmed = answers.problems
        self._order = self._order.replace(runs=verdict.runs, tasks=verdict.tasks)
        if verdict.runs and not self._given.dry_run:
            self._send(self._order)
        return verdict

    def _is_named(self, run: RunView, selector: Selector) -> bool:
        """As for the master, a name means one's own jobs, unless --user says whose."""
        in_scope = is_id(selector) or self._given.users or run.uid == os.geteuid()
        return bool(in_scope) and is_selected(run, [selector])

    def _choose(self, host: str, run: RunView, verdict: Verdict) -> None:
        names = self._given.tasks
        tasks = [task.name for task in run.tasks if any(names_task(it, task) for it in names)]
        if names and not tasks:
            return
        if self._local and os.geteuid() not in (0, run.uid) and run.uid not in (None, -1):
            verdict.refusals.append(_not_yours(job_label(run.run)))
            return
        verdict.tasks += tasks
        verdict.runs += [] if run.run in verdict.runs else [run.run]
        self._hosts += [] if host in self._hosts else [host]

    def _look(self, processes: bool = False) -> Views:
        jobs = ids_if_all(self._selectors)
        request = ViewHost(jobs=jobs, processes=processes)
        if not self._local:
            return host_client.ask_hosts(self._hosts, request, HostView, _HOST_SECONDS)
        view = self._local.view(request)
        host_client.check_is_this_host(view, self._given.hosts)
        return host_client.Answers({view.host: view})

    def _send(self, order: KillOnHost, *, again: bool = False) -> None:
        if not self._local:
            problems = host_client.ask_hosts(self._hosts, order, Done, _HOST_SECONDS).problems
            if problems:
                raise UserError("; ".join(f"{host}: {text}" for host, text in problems.items()))
            return
        try:
            self._local.ask(order, Done)
        except RequestError as error:
            host = self._local.unattended(error)
            if not host.execd_lives():
                host.kill(order)
            elif not again:  # one that is starting finds the order in the spool
                raise UserError(
                    "execd is running but does not answer; the order takes effect if it wakes. "
                    "Send it SIGCONT, or kill it (its jobs run on) and repeat this command"
                ) from None

    def is_done(self, verdict: Verdict) -> bool:
        rest = _only(self._look(), self._rest_of)
        if not all(view.execd_answered for view in rest.by_host.values()):
            self._send(self._order, again=True)  # with no execd, only this enforces the deadline
        return not (rest.by_host or rest.problems)

    def find_what_is_left(self, verdict: Verdict) -> None:
        rest = _only(self._look(processes=True), self._rest_of)
        verdict.left, verdict.unconfirmed = list(rest.by_host.values()), rest.problems

    def _rest_of(self, run: RunView, view: HostView) -> RunView | None:
        if run.run not in self._order.runs:
            return None
        if view.execd_answered and not self._order.tasks:
            return run
        # A shepherd with no result may yet start its task, or be the only one who can see it.
        tasks = [
            task
            for task in run.tasks
            if (task.process_count or task.shepherd_pid)
            and (not self._order.tasks or task.name in self._order.tasks)
        ]
        count = sum(task.process_count for task in tasks)
        return run.replace(tasks=tasks, process_count=count) if tasks else None
