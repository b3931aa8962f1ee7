"""Answers the requests that need no master: views of this host, and kills on it."""

import signal

from ...common import log
from ...common.daemon.loop import Loop
from ...common.protocol.execd_shepherd import Stop
from ...common.protocol.jobs import User
from ...common.protocol.master_execd import Kill
from ...common.protocol.tasks import LONGEST_GRACE, Reason
from ...common.protocol.user_execd import HostView, KillOnHost, RunView, ViewHost
from ...common.protocol.user_master import Done, Failure, Problem
from ...common.records import Record, encode
from ..core.model import is_slave
from ..executor import Node
from ..host.info import host_load
from . import views
from .scan_queue import Respond, Surveys
from .scanner import Survey
from .usage import this_machine
from .usage_history import Sampler, Subject

_MOST_JOBS = 500
_MOST_HISTORIES = 32


class Desk:
    def __init__(self, loop: Loop, node: Node) -> None:
        self._node = node
        self._machine = this_machine()
        self.surveys = Surveys(loop)
        self.sampler = Sampler(loop, self._subjects)

    def view(self, request: ViewHost, user: User, is_manager: bool, respond: Respond) -> None:
        if len(request.jobs) > _MOST_JOBS:
            text = f"over {_MOST_JOBS} jobs are named; name fewer, or none to see them all"
            respond(encode(Failure(problem=Problem.OVER_LIMIT, text=text)))
        elif any(views.is_asked_for(run, request) for run in self._node.core.runs.values()):
            only_uid = None if is_manager else user.uid
            self.surveys.ask(user.uid, is_manager, lambda: self._survey(request, only_uid), respond)
        else:
            respond(encode(self._survey(request, user.uid).outline))

    def _survey(self, request: ViewHost, only_uid: int | None) -> Survey:
        node = self._node
        runs: list[RunView] = []
        for run in node.core.runs.values():
            if views.is_asked_for(run, request):
                with_autopsy = request.history and only_uid in (None, views.owner_uid(run))
                view = views.outline_run(run, with_autopsy)
                with_samples = request.history and len(runs) < _MOST_HISTORIES
                runs.append(self.sampler.annotate(view, with_samples))
        outline = HostView(
            host=node.settings.host,
            backend=node.site.backend,
            machine=self._machine,
            load=host_load(),
            launcher_pid=node.launcher.pid,
            runs=runs,
        )
        container = node.site.container.ref
        return Survey(request=request, outline=outline, container=container, only_uid=only_uid)

    def kill(self, request: KillOnHost, user: User, is_manager: bool) -> Record:
        if not (0 < request.signal < signal.NSIG and 0 <= request.grace <= LONGEST_GRACE):
            return Failure(problem=Problem.INVALID, text="no such signal, or a grace over an hour")
        node = self._node
        # Only known runs: a Kill for any other would raise the mark, at a user's whim.
        asked = set(request.runs)
        runs = [run for run in node.core.runs.values() if run.id in asked and not run.gone]
        for run in runs:
            if not is_manager and views.owner_uid(run) != user.uid:
                text = f"job {run.id.job} is not yours; only its owner and the managers may end it"
                return Failure(problem=Problem.DENIED, text=text)
        stop = stop_for(request, user.name, node.settings.host)
        tasks = set(request.tasks)
        for run in runs:
            log.info("killing on request", job=run.id.label, run=run.id, by=user.name)
            if not tasks:
                node.handle(Kill(run=run.id, **stop.fields()))
            for task in run.tasks:
                if task in tasks and is_slave(task):
                    node.shepherds.tell(run.id, task, stop)
                    node.shepherds.wake(run.id, task)
        return Done()

    def _subjects(self) -> list[Subject]:
        return [
            Subject(
                run.id,
                self._node.container_of(run.id),
                [views.shepherd_pid(task) for task in views.living_tasks(run)],
                views.cpu_of_ended_tasks(run),
            )
            for run in self._node.core.runs.values()
            if not run.gone
        ]


def stop_for(request: KillOnHost, user: str, host: str) -> Stop:
    detail = f"killed by {user} on {host}"
    return Stop(reason=Reason.DELETED, detail=detail, signal=request.signal, grace=request.grace)
