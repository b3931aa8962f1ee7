"""Answers the requests that need no master: views of this host, and kills on it."""

import signal

from ...common import log
from ...common.daemon.loop import Loop
from ...common.protocol.jobs import User
from ...common.protocol.master_execd import Kill
from ...common.protocol.tasks import LONGEST_GRACE
from ...common.protocol.user_execd import FindStrays, HostView, KillOnHost, RunView, ViewHost
from ...common.protocol.user_master import Done, Failure, Problem
from ...common.records import Record, encode
from ..core.events import KillTask
from ..executor import Executor
from ..host.info import host_load
from . import stray_search, views
from .scan_queue import Respond, ScanQueue
from .scanner import Survey
from .usage.counts import this_machine
from .usage.curves import SampledRun, Sampler
from .usage.gpu_monitor import GpuMonitor

_MOST_JOBS = 500
_MOST_HISTORIES = 32


class InspectionHandlers:
    def __init__(self, loop: Loop, executor: Executor, gpus: GpuMonitor, sampler: Sampler) -> None:
        self._gpus = gpus
        self._executor = executor
        self._machine = this_machine()
        self.scans = ScanQueue(loop)
        self.sampler = sampler

    def view(self, request: ViewHost, user: User, is_manager: bool, respond: Respond) -> None:
        if len(request.jobs) > _MOST_JOBS:
            text = f"over {_MOST_JOBS} jobs are named; name fewer, or none to see them all"
            respond(encode(Failure(problem=Problem.OVER_LIMIT, text=text)))
        elif any(views.is_asked_for(run, request) for run in self._executor.core.runs.values()):
            only_uid = None if is_manager else user.uid
            self.scans.ask(user.uid, is_manager, lambda: self._scan(request, only_uid), respond)
        else:
            respond(encode(self._scan(request, user.uid).outline))

    def _scan(self, request: ViewHost, only_uid: int | None) -> Survey:
        executor = self._executor
        runs: list[RunView] = []
        for run in executor.core.runs.values():
            if views.is_asked_for(run, request):
                with_autopsy = request.history and only_uid in (None, views.owner_uid(run))
                view = views.outline_run(run, with_autopsy)
                with_samples = request.history and len(runs) < _MOST_HISTORIES
                runs.append(self._gpus.annotate(self.sampler.annotate(view, with_samples)))
        outline = HostView(
            host=executor.settings.host,
            backend=executor.host_paths.backend,
            machine=self._machine,
            load=host_load(self._gpus.readings()),
            launcher_pid=executor.shepherds.launcher.pid,
            runs=runs,
        )
        container = executor.host_paths.container.ref
        return Survey(request=request, outline=outline, container=container, only_uid=only_uid)

    def strays(self, request: FindStrays, user: User, is_manager: bool, respond: Respond) -> None:
        if not is_manager and set(request.uids) - {user.uid}:
            text = "only managers may see or kill another user's strays; leave out --user"
            respond(encode(Failure(problem=Problem.DENIED, text=text)))
            return
        allowed = request if is_manager else request.replace(uids=[user.uid])
        if request.kill:
            log.info("killing strays on request", by=user.name, uids=allowed.uids[:20] or "all")
        self.scans.ask(user.uid, is_manager, lambda: allowed, respond, stray_search.__name__)

    def kill(self, request: KillOnHost, user: User, is_manager: bool) -> Record:
        if not (0 < request.signal < signal.NSIG and 0 <= request.grace <= LONGEST_GRACE):
            return Failure(problem=Problem.INVALID, text="no such signal, or a grace over an hour")
        executor = self._executor
        # Only known runs: a Kill for any other would raise the mark, at a user's whim.
        asked = set(request.runs)
        runs = [run for run in executor.core.runs.values() if run.id in asked and not run.gone]
        for run in runs:
            if not is_manager and views.owner_uid(run) != user.uid:
                text = f"job {run.id.job} is not yours; only its owner and the managers may end it"
                return Failure(problem=Problem.DENIED, text=text)
        stop = request.stop(f"killed by {user.name} on {executor.settings.host}")
        for run in runs:
            log.info("killing on request", job=run.id.label, run=run.id, by=user.name)
            if not request.tasks:
                executor.handle(Kill(run=run.id, **stop.fields()))
            for task in sorted(run.tasks.keys() & set(request.tasks)):
                executor.handle(KillTask(run.id, task, stop))
        return Done()


def sampled_runs(executor: Executor) -> list[SampledRun]:
    return [
        SampledRun(
            run.id,
            executor.container_of(run.id),
            [views.shepherd_pid(task) for task in views.living_tasks(run)],
            views.cpu_of_ended_tasks(run),
        )
        for run in executor.core.runs.values()
        if not run.gone
    ]
