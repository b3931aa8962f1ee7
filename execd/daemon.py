"""Puts execd's parts together, and routes what arrives to the part that it is for."""

import gc
import os
import signal
import time
from pathlib import Path

from ..common import VERSION, log
from ..common.config import load_settings
from ..common.daemon.keys import ensure_key_pair
from ..common.daemon.locks import write_pid_file
from ..common.daemon.loop import Loop
from ..common.daemon.priority import ask_for_priority
from ..common.daemon.systemd import report_to_systemd
from ..common.daemon.zmq_link import Listener, new_context
from ..common.ids import RunId
from ..common.linux.procfs import boot_id
from ..common.protocol.autopsy import ExamineRun
from ..common.protocol.jobs import User
from ..common.protocol.logins import ListLoginRuns, StartLogin
from ..common.protocol.master_execd import Answer, Peer, Phase, Question, Report, Roster, SendMail
from ..common.protocol.qrsh import JoinJob, StartTask, StreamData, Visitor
from ..common.protocol.tasks import Usage
from ..common.protocol.user_execd import (
    DescribeExecd,
    ExecdStatus,
    FindStrays,
    KillOnHost,
    ViewHost,
)
from ..common.protocol.user_master import Action, Control, Failure, Problem, Submit
from ..common.records import (
    MAX_REQUEST_COLLECTIONS,
    FormatError,
    Record,
    UnknownRecordError,
    build,
    decode,
    encode,
    peek,
)
from ..common.text import printable
from .boundary.memory import ShortageWatch
from .config import ExecdSettings
from .core.state_machine import ExecdCore
from .executor import Executor, boot_time, describe_host
from .health_check import HealthCheck
from .host.cluster_defaults import ClusterDefaults
from .host.info import host_info, host_load
from .host.io_thread import IoThread
from .host.mailer import Mailer
from .host.paths import HostPaths
from .inspection.autopsies import RequestedAutopsies
from .inspection.requests import InspectionHandlers, sampled_runs
from .inspection.scan_queue import Respond
from .inspection.usage.counts import resident_memory
from .inspection.usage.curves import Sampler
from .inspection.usage.gpu_monitor import GpuMonitor
from .logins import Logins
from .net.local_socket import Caller, Callers
from .net.master_link import MasterLink
from .net.peer_links import Peers
from .qrsh.client_relay import ClientRelay, read_answer
from .qrsh.disconnect_actions import DisconnectActions, Will
from .qrsh.task_relay import TaskRelay
from .reload import Reloader
from .tasks.launch_spec import LaunchPlanner
from .tasks.launcher_client import LauncherHandle
from .tasks.shepherd_links import Shepherds

_RUNS_SWEPT_PER_TICK = 200  # on average, so that a full host stays idle when its jobs are
_OWN_REQUESTS = (ViewHost, KillOnHost, DescribeExecd, ExamineRun)
_PHASES = (Phase.PREPARING, Phase.READY, Phase.RUNNING, Phase.ENDING, Phase.GONE)


class Execd:
    def __init__(self, config_path: Path) -> None:
        self._config_path = config_path.absolute()
        settings = load_settings(ExecdSettings, config_path)
        _prepare_process()
        self._keys = ensure_key_pair(Path(settings.key_file))
        host_paths = HostPaths(settings)
        host_paths.take_over()
        self.loop = loop = Loop()
        self._spool_state = host_paths.spool.begin_generation(settings.cluster, settings.host)
        self._info = host_info(settings, host_paths)
        self._guarantees_missing = host_paths.container.guarantees_missing()
        context = new_context()
        self.master = MasterLink(loop, context, settings, self._keys, self._report, self._obey)
        boundary = host_paths.boundary
        planner = LaunchPlanner(settings, host_paths.spool, host_paths.tmp, boundary.gpus)
        self._sampler = Sampler(loop, host_paths.spool, lambda: sampled_runs(self.executor))
        self._sampler.adopt(host_paths.spool.list_runs())
        self.executor: Executor = self._make_executor(settings, host_paths, planner)
        executor = self.executor
        self._logins = Logins(executor, planner)
        self._mailer, self._defaults = Mailer(), ClusterDefaults(settings)
        self.tasks: TaskRelay = TaskRelay(executor)
        self._autopsies: RequestedAutopsies = RequestedAutopsies(loop, executor)
        executor.recover()  # before the loop turns, so that nobody is told of half of it

        self.disconnect_actions = DisconnectActions(
            loop, host_paths.spool, self._execute_disconnect_action
        )
        self._deleting: set[str] = set()
        self.clients = ClientRelay(
            executor, self.master, self.disconnect_actions, self._send_to_peer
        )
        self.peers = Peers(loop, context, self._keys, self.clients.from_peer)
        self._listener = Listener(
            loop, context, settings.listen, self._keys, self.tasks.admits, self._from_peer
        )
        self.callers = Callers(loop, settings.socket, settings.connections_per_user, self._serve)
        self._health = HealthCheck(loop, settings, self.master.report_soon)
        self._began = time.monotonic()
        self._ticks_since_sweep = 0
        self._inspection = InspectionHandlers(loop, executor, self._gpu_monitor, self._sampler)
        ShortageWatch(loop, boundary.memory, executor.core.runs, executor.handle)
        self._awaiting_answer: set[Caller] = set()
        if settings.metrics:
            from .inspection.metrics import Metrics  # prometheus_client is large, and seldom wanted

            Metrics(loop, settings.metrics, self._status)

    def _make_executor(
        self, settings: ExecdSettings, paths: HostPaths, planner: LaunchPlanner
    ) -> Executor:
        state = self._spool_state
        shepherds = Shepherds(
            self.loop,
            paths.sockets,
            LauncherHandle(paths.backend, paths.holder.take_in if paths.holder else None),
            paths.spool,
            notify=lambda event: self.executor.handle(event),
            stream_data=lambda run, task, data: self.tasks.from_shepherd(run, task, data),
            autopsy=lambda run, task, result: self._autopsies.take(run, task, result),
        )
        host = paths.boundary.describe(describe_host(settings, boot_id(), state.spool_id))
        core = ExecdCore(host, state.mark)
        self._gpu_monitor = GpuMonitor(self.loop, paths.boundary.gpus, paths.spool, core.runs)
        return Executor(
            self.loop,
            settings,
            core,
            host_paths=paths,
            shepherds=shepherds,
            planner=planner,
            spool_thread=IoThread(self.loop, "spool"),
            scratch_thread=IoThread(self.loop, "scratch"),
            clock=boot_time,
            tell_master=self.master.send,
            tell_client=lambda tell: self.tasks.tell_client(tell),
            report_soon=self.master.report_soon,
            sampled_usage=self._sampled_usage,
        )

    def _sampled_usage(self, run: RunId) -> Usage:
        usage, curve = self._gpu_monitor.final_usage(run), self._sampler.curve_of(run)
        return usage.replace(curve=curve) if curve else usage

    def run(self) -> None:
        """Until SIGTERM or SIGINT. Jobs run on, and the next execd adopts them."""
        settings, host_paths = self.executor.settings, self.executor.host_paths
        self.loop.on_signal(signal.SIGTERM, self.loop.stop)
        self.loop.on_signal(signal.SIGINT, self.loop.stop)
        gpus = host_paths.boundary.gpus
        reloader = Reloader(self.loop, self._config_path, settings, gpus, self._reconfigure)
        self.loop.on_signal(signal.SIGHUP, reloader.reload)
        if settings.pid_file:
            write_pid_file(Path(settings.pid_file))
        log.info(
            "execd started", host=settings.host, backend=host_paths.backend, key=self._keys.public
        )
        for missing in (*self._guarantees_missing, *host_paths.boundary.missing):
            log.warning(missing, backend=host_paths.backend)
        self.loop.call_later(settings.report_interval, self._tick)
        report_to_systemd(self.loop, self._status_line)
        ask_for_priority()
        gc.freeze()
        gc.set_threshold(20_000)  # the core makes few cycles for the collector to find
        self.loop.run(self._end_turn)
        self._gpu_monitor.save()
        self._sampler.save()
        self.executor.close()
        log.info(
            "execd stopped", host=settings.host, runs_left_running=len(self.executor.core.runs)
        )

    def _end_turn(self) -> None:
        if self.master.read_some():
            self.loop.turn_again()
        self.executor.flush()
        self.master.flush()

    def _tick(self) -> None:
        self.loop.call_later(self.executor.settings.report_interval, self._tick)
        self._ticks_since_sweep += 1
        if self._ticks_since_sweep > len(self.executor.core.runs) // _RUNS_SWEPT_PER_TICK:
            self._ticks_since_sweep = 0
            self.executor.sweep()
        self.tasks.forget_ended()
        self.master.report_soon()

    def _reconfigure(self, settings: ExecdSettings) -> None:
        self.executor.reconfigure(settings)
        self._gpu_monitor.reconfigure()
        self._health.reconfigure(settings)
        self.callers.per_user = settings.connections_per_user
        self._info = host_info(settings, self.executor.host_paths)
        self.master.report_soon()
        log.info("reloaded the configuration", path=self._config_path)

    @property
    def _sick(self) -> str:
        return self.executor.core.sick or self._health.problem

    def _report(self) -> Report:
        executor = self.executor
        return Report(
            cluster=executor.settings.cluster,
            host=executor.settings.host,
            boot_id=executor.core.host.boot_id,
            spool_id=self._spool_state.spool_id,
            generation=self._spool_state.generation,
            sent_at=boot_time(),
            interval=executor.settings.report_interval,
            mark=executor.core.mark,
            facts=self._info,
            load=host_load(self._gpu_monitor.readings()),
            sick=self._sick,
            runs=executor.core.statuses(),
        )

    def _status(self) -> ExecdStatus:
        executor = self.executor
        statuses = executor.core.statuses()
        phases = [status.phase for status in statuses]
        return ExecdStatus(
            host=executor.settings.host,
            cluster=executor.settings.cluster,
            release=VERSION,
            pid=os.getpid(),
            uptime=time.monotonic() - self._began,
            rss=resident_memory(os.getpid()),
            longest_pause=self.loop.longest_turn,
            sizes={
                "runs": len(statuses),
                "shepherds": len(executor.shepherds),
                "callers": len(self.callers),
                "requests_at_master": self.master.pending_requests,
                "client_streams": len(self.clients),
                "task_streams": len(self.tasks),
                "peer_links": len(self.peers),
                "wills": len(self.disconnect_actions),
                "usage_histories": len(self._sampler),
                "surveys": len(self._inspection.scans),
            },
            phases={phase: phases.count(phase) for phase in _PHASES},
            stuck_runs=sum(bool(status.stuck) for status in statuses),
            backend=executor.host_paths.backend,
            config=printable(str(self._config_path)),
            master=executor.settings.master,
            master_problem="" if self.master.registered else self.master.problem or "connecting",
            sick=self._sick,
            guarantees_missing=self._guarantees_missing,
            boundary_missing=executor.host_paths.boundary.missing,
            gpus=self._gpu_monitor.readings(),
            gpu_jobs=self._gpu_monitor.jobs_by_gpu(),
        )

    def _status_line(self) -> str:
        master = self.master
        link = "connected to the master" if master.registered else f"no master: {master.problem}"
        parts = [f"runs: {len(self.executor.core.runs)}", link, self._sick]
        return "; ".join(filter(None, parts))

    def _obey(self, record: Record) -> None:
        if isinstance(record, Question):
            self._answer_question(record)
        elif isinstance(record, Visitor):
            self.tasks.expect(record)
        elif isinstance(record, SendMail):
            self._mailer.send(self.executor.settings.sendmail, record.job, record.message)
        else:
            if isinstance(record, Roster):
                self._logins.note_managers(record.managers)
                self._defaults.note(record.default_request)
            self.executor.handle(record)

    def _answer_question(self, question: Question) -> None:
        def respond(body: bytes) -> None:
            self.master.send(Answer(id=question.id, body=body))

        try:
            request = decode(question.body)
        except FormatError:
            request = None
        self._answer(request, question.user, question.is_manager, respond)

    def _answer_caller(self, caller: Caller, request: Record) -> None:
        def respond(body: bytes) -> None:
            self._awaiting_answer.discard(caller)
            caller.connection.send_encoded(body)

        self._awaiting_answer.add(caller)
        # Only the master knows the cluster's managers, and this must work without it.
        self._answer(request, caller.user, caller.user.uid in (0, os.geteuid()), respond)

    def _answer(
        self, request: Record | None, user: User, is_manager: bool, respond: Respond
    ) -> None:
        if isinstance(request, ViewHost):
            self._inspection.view(request, user, is_manager, respond)
        elif isinstance(request, FindStrays):
            self._inspection.strays(request, user, is_manager, respond)
        elif isinstance(request, ExamineRun):
            self._autopsies.ask(request, user, is_manager, respond)
        elif isinstance(request, KillOnHost):
            respond(encode(self._inspection.kill(request, user, is_manager)))
        elif isinstance(request, DescribeExecd):
            respond(encode(self._status()))
        else:
            text = "this execd knows no such request; use the commands of its release"
            respond(encode(Failure(problem=Problem.INVALID, text=text)))

    def _send_to_peer(self, peer: Peer, record: Record) -> None:
        own_key = self._keys.public
        if peer.key == own_key:
            self.tasks.receive(own_key, record, lambda back: self.clients.from_peer(own_key, back))
        else:
            self.peers.send(peer, record)

    def _from_peer(self, route: bytes, key: str, records: list[Record]) -> None:
        for record in records:
            self.tasks.receive(key, record, lambda back: self._listener.send(route, [back]))

    def _serve(self, caller: Caller, frame: bytes) -> None:
        try:
            kind, fields = peek(frame, MAX_REQUEST_COLLECTIONS)
            # The master checks a submission anyway, and ours to see is only `tethered`.
            passes = kind is Submit and isinstance(fields, dict) and not fields.get("tethered")
            request = None if passes else build(kind, fields)
        except UnknownRecordError:
            request = None  # the master may be a release ahead of us, and know it
        except FormatError as error:
            caller.refuse(Problem.INVALID, f"execd cannot read the request: {error}")
            caller.connection.close()
            return
        if isinstance(request, StreamData):
            self.clients.from_client(caller, request)
        elif isinstance(request, StartTask) and not caller.connection.congested:
            self.clients.start_task(caller, request)
        elif isinstance(request, JoinJob):
            self._cancel_on_close(caller)
            self.clients.join_job(caller, request)
        elif self._is_busy(caller):
            caller.connection.close()  # one request at a time is what bounds its queues
        elif isinstance(request, _OWN_REQUESTS):
            self._answer_caller(caller, request)
        elif isinstance(request, ListLoginRuns | StartLogin):  # never through the master
            caller.connection.send(self._logins.answer(request, caller.user))
        else:
            self._cancel_on_close(caller)
            if not (
                isinstance(request, Submit) and request.tethered
            ) or self._set_delete_on_disconnect(caller, request):
                self._pass_to_master(caller, frame)

    def _set_delete_on_disconnect(self, caller: Caller, submit: Submit) -> bool:
        if caller.delete_on_disconnect is None:
            caller.delete_on_disconnect = submit.token
            self.disconnect_actions.register(caller, token=submit.token)
        elif caller.delete_on_disconnect != submit.token:
            caller.refuse(Problem.OVER_LIMIT, "each interactive job needs a connection of its own")
        return caller.delete_on_disconnect == submit.token

    def _is_busy(self, caller: Caller) -> bool:
        waits = caller.request_id is not None or caller in self._awaiting_answer
        return waits or bool(caller.connection.channel.unsent_bytes)

    def _cancel_on_close(self, caller: Caller) -> None:
        def cancel() -> None:
            if caller.request_id is not None:
                self.master.cancel(caller.request_id)

        if not caller.on_close:
            caller.on_close.append(cancel)

    def _pass_to_master(self, caller: Caller, body: bytes) -> None:
        def answered(answer: bytes) -> None:
            caller.request_id, caller.request_bytes = None, 0
            caller.connection.send_encoded(answer)

        caller.request_bytes = len(body)
        caller.request_id = self.master.ask(caller.user, body, answered)

    def _execute_disconnect_action(self, action: Will) -> None:
        if action.gone:
            self.clients.execute(action)
        elif action.token and action.key not in self._deleting:
            self._delete_disconnected_job(action.key, action.user, action.token)

    def _delete_disconnected_job(self, key: str, user: User, token: str) -> None:
        def answered(body: bytes) -> None:
            self._deleting.discard(key)
            answer = read_answer(body)
            if not (isinstance(answer, Failure) and answer.problem == Problem.UNREACHABLE):
                self.disconnect_actions.discharge(key)

        self._deleting.add(key)
        self.master.ask(user, encode(Control(action=Action.DELETE, token=token)), answered)


def _prepare_process() -> None:
    os.umask(0o022)
    os.chdir("/")
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it came ignored, no child could be awaited
