"""Carries out the core's instructions on this host, and feeds the results back to it.

It touches the host only through its arguments, so the simulation runs it as it is.
"""

import errno
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..common import log
from ..common.containment import Container
from ..common.daemon.loop import Loop
from ..common.ids import RunId, run_ids
from ..common.protocol.master_execd import Phase, RunStatus
from ..common.protocol.tasks import LaunchStep, Reason, TaskResult, Usage
from ..common.records import encode
from .boundary.step import TaskStart
from .config import ExecdSettings
from .core import events
from .core.lifecycle import LocalHost, hook_problem
from .core.model import EPILOG, PROLOG, Allocation
from .core.state_machine import ExecdCore
from .core.status_delay import StatusDelay
from .host.info import usable_cores
from .host.io_thread import IoThread
from .host.paths import HostPaths, describe_host_error
from .host.recovery import find_runs
from .host.removal.boundary_removal import BoundaryRemover
from .host.removal.cgroup_removal import Removal
from .host.spool import PROBE_BYTES
from .tasks.launch_spec import LaunchPlanner
from .tasks.shepherd_links import Shepherds

_STOP_TIMEOUT_SECONDS = 3.0
_HOOK_OUTPUT_BYTES = 2000
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def boot_time() -> float:
    """Unlike the monotonic clock, this counts a suspension of the machine, as a lease must."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def describe_host(settings: ExecdSettings, boot_id: str, spool_id: str) -> LocalHost:
    return LocalHost(
        name=settings.host,
        cluster=settings.cluster,
        boot_id=boot_id,
        spool_id=spool_id,
        gpus=tuple(settings.gpus or ()),
        cores=usable_cores(),
        has_prolog=bool(settings.prolog),
        has_epilog=bool(settings.epilog),
    )


class Executor:
    def __init__(
        self,
        loop: Loop,
        settings: ExecdSettings,
        core: ExecdCore,
        *,
        host_paths: HostPaths,
        shepherds: Shepherds,
        planner: LaunchPlanner,
        # Even an empty folder's removal may wait for its disk, so each disk has a thread.
        spool_thread: IoThread,
        scratch_thread: IoThread,
        clock: Callable[[], float],
        tell_master: Callable[[RunStatus], None],
        tell_client: Callable[[events.TellClient], None],
        report_soon: Callable[[], None],
        sampled_usage: Callable[[RunId], Usage] = lambda _: Usage(),
    ) -> None:
        self._loop = loop
        self.settings = settings
        self.core = core
        self.host_paths = host_paths
        self.shepherds = shepherds
        self._planner = planner
        self._spool_thread = spool_thread
        self._io_threads = (spool_thread, scratch_thread)
        self._clock = clock
        self._statuses = StatusDelay(loop.call_later, tell_master)
        self._tell_client = tell_client
        self._report_soon = report_soon
        self._sampled_usage = sampled_usage
        self._boundary = host_paths.boundary
        self._boundary_remover = BoundaryRemover(loop, scratch_thread, self._boundary)
        self._containers: dict[RunId, Container] = {}
        self._instructions: list[events.Instruction] = []
        self._stored_mark = core.mark
        self._mark_problem = ""

    def reconfigure(self, settings: ExecdSettings) -> None:
        self.settings = self._planner.settings = settings
        self._boundary.reconfigure(settings)
        host = describe_host(settings, self.core.host.boot_id, self.core.host.spool_id)
        self.core.reconfigure(self._boundary.describe(host))

    def recover(self) -> None:
        host_paths = self.host_paths
        adopt = self.shepherds.adopt
        for found in find_runs(
            host_paths.spool, host_paths.sockets, host_paths.container, self._boundary, adopt
        ):
            log.info(
                "found a run",
                job=found.run.label,
                run=found.run,
                record=bool(found.allocation),
                shepherds=len(found.shepherds),
            )
            self.handle(found)
        if problem := host_paths.health_problem():
            self.handle(events.HealthChecked(problem))
        self.flush()

    def sweep(self) -> None:
        """Only execd makes a run's container, so one that the core does not know has no owner."""
        with suppress(OSError):
            for run in run_ids(self.host_paths.container.children()):
                if run not in self.core.runs:
                    log.warning("killing a container that nobody owns", job=run.label, run=run)
                    self.handle(events.Found(run))

    def container_of(self, run: RunId) -> Container:
        return self._containers.get(run) or self.host_paths.container.child(run)

    def handle(self, event: events.Event) -> None:
        self._instructions += self.core.handle(event, self._clock())

    def flush(self) -> None:
        """Carry out all that is due. One sync of the mark covers every dispatch of the turn."""
        self._store_mark()
        while self._instructions:
            batch, self._instructions = self._instructions, []
            for instruction in batch:
                _ACTIONS[type(instruction)](self, instruction)
        for thread in self._io_threads:
            thread.flush()

    def close(self) -> None:
        self.shepherds.launcher.close()
        if not all(thread.finish(_STOP_TIMEOUT_SECONDS) for thread in self._io_threads):
            log.warning("the disk is slow; the next execd will remove what finished runs left")

    def _store_mark(self) -> None:
        if self.core.mark == self._stored_mark:
            return
        try:
            self.host_paths.spool.write_mark(self.core.mark)
        except OSError as error:  # kills go on; nothing is admitted
            self._mark_problem = describe_host_error(error, self.host_paths.spool.root)
        else:
            self._stored_mark, self._mark_problem = self.core.mark, ""

    def _admit(self, admit: events.Admit) -> None:
        dispatch = admit.allocation.dispatch
        problem, hosts_fault = self._mark_problem, True
        if not problem:
            container = self._containers[dispatch.run] = self.host_paths.container.child(
                dispatch.run
            )
            try:
                container.create(admit.allocation.limits, measure_memory=True)
                self._boundary.set_up(admit.allocation, container)
                self._write_record(admit.allocation)
            except OSError as error:
                problem = describe_host_error(error, self.host_paths.spool.root)
                hosts_fault = not self._is_the_jobs_doing(error, admit.allocation)
        if problem:
            self.handle(events.AdmissionFailed(dispatch.run, problem, hosts_fault))
        else:
            log.info(
                "admitted", job=dispatch.run.label, run=dispatch.run, owner=dispatch.owner.name
            )
            self.handle(events.Admitted(dispatch.run))

    def _is_the_jobs_doing(self, error: OSError, allocation: Allocation) -> bool:
        """Whether it asks for what a sound host may refuse: a tiny limit, or much of the spool."""
        if error.errno in _NO_ROOM:
            too_large = len(encode(allocation)) > PROBE_BYTES
            if too_large:  # or its own half-written files would fail the probe
                with suppress(OSError):
                    self.host_paths.spool.drop_run(allocation.dispatch.run)
            return too_large and not self.host_paths.health_problem()
        return _is_over_its_limit(error, allocation)

    def _write_record(self, allocation: Allocation) -> None:
        dispatch = allocation.dispatch
        self.host_paths.spool.write_run(
            allocation, dispatch.grants[0].peer.host == self.settings.host
        )

    def _record(self, note: events.Instruction) -> None:
        """These only help the next execd, so a full spool must not stop what follows them."""
        spool = self.host_paths.spool
        try:
            match note:
                case events.RestoreRecord(allocation):
                    self._boundary.restore(allocation)
                    self._write_record(allocation)
                case events.RecordLease(run, until):
                    spool.write_lease(run, until)
                case events.RecordEnding(kill, sent_back, deadline):
                    spool.write_ending(kill, sent_back, deadline)
                case events.RecordTaskStop(run, task, stop, deadline):
                    spool.write_task_stop(run, task, stop, deadline)
                case events.RecordResult(run, task, result):
                    if result.reason == Reason.SHEPHERD_LOST:
                        log.warning("lost a shepherd; killed its tree", job=run.label, task=task)
                    spool.write_result(run, task, result)
        except OSError as error:
            log.warning("cannot update the spool", problem=error)

    def _launch(self, order: events.LaunchTask) -> None:
        run = order.allocation.dispatch.run
        known = self.core.runs.get(run)
        after_prolog = known is not None and PROLOG in known.tasks
        start = TaskStart(order.allocation, order.task, self.container_of(run), after_prolog)
        container = start.run_container.child(order.task)
        try:
            with suppress(FileExistsError):  # from a launch that was lost on its way
                container.create()
            launch = self._planner.plan(order, container.ref_under(order.allocation.limits))
            self.shepherds.launch(self._boundary.fit(launch, start))
        except Exception as error:
            # Not only OSError: the launch is due again at each start, so one job could keep
            # execd down for good.
            step = LaunchStep.HOST if isinstance(error, OSError) else LaunchStep.PROGRAM
            detail = f"cannot start a shepherd on {self.settings.host}: {error}"
            if isinstance(error, OSError) and _is_over_its_limit(error, order.allocation):
                step, detail = LaunchStep.LIMITS, f"{detail}; ask for more memory"
            result = TaskResult(reason=Reason.LAUNCH_FAILED, failed_step=step, detail=detail)
            self.handle(events.ShepherdClosed(run, order.task, True, result))

    def _tell_shepherd(self, tell: events.TellShepherd) -> None:
        self.shepherds.tell(tell.run, tell.task, tell.message)

    def _continue_shepherd(self, order: events.ContinueShepherd) -> None:
        self.shepherds.wake(order.run, order.task)

    def _kill_container(self, order: events.KillContainer) -> None:
        container = self.container_of(order.run)
        try:
            (container.child(order.task) if order.task else container).kill()
        except OSError as error:  # the shepherds kill too, and the removal tries again
            log.error("cannot kill a container", job=order.run.label, run=order.run, problem=error)

    def _remove(self, order: events.Remove) -> None:
        container = self.container_of(order.run)

        def removed(usage: Usage) -> None:
            if order.task is None:
                self._containers.pop(order.run, None)
                gone = events.Removed(order.run, None, self._sampled_usage(order.run))
                self._boundary_remover.remove(order.run, lambda: self.handle(gone))
            else:
                self.handle(events.Removed(order.run, order.task, usage))

        run = self.core.runs.get(order.run)
        Removal(
            self._loop,
            container if order.task is None else container.child(order.task),
            list(run.tasks) if run and order.task is None else [],
            order.measure,
            removed,
            lambda processes: self.handle(events.Stuck(order.run, processes)),
        ).attempt()

    def _drop_record(self, order: events.DropRecord) -> None:
        self._spool_thread.add(lambda: self.host_paths.spool.drop_run(order.run))

    def _tell_master(self, tell: events.TellMaster) -> None:
        status = tell.status
        if status.phase == Phase.GONE and status.reason:
            detail = {"detail": status.detail} if status.detail else {}
            log.info("gone", job=status.run.label, run=status.run, reason=status.reason, **detail)
            self._log_failed_hooks(status.run)
        self._statuses.tell(self.core.runs.get(status.run), status)

    def _log_failed_hooks(self, run_id: RunId) -> None:
        run = self.core.runs.get(run_id)
        for hook in (PROLOG, EPILOG):
            if run and (problem := hook_problem(run, hook)):
                output = b""
                with (
                    suppress(OSError),
                    Path(self.host_paths.spool.hook_log(run_id, hook)).open("rb") as file,
                ):
                    file.seek(max(0, file.seek(0, os.SEEK_END) - _HOOK_OUTPUT_BYTES))
                    output = file.read()
                log.error(problem, job=run_id.label, output=output)

    def _wake_at(self, order: events.WakeAt) -> None:
        # A little late, since the loop's clock and the core's are not the same one.
        delay = order.time - self._clock() + 0.002
        self._loop.call_later(delay, lambda: self.handle(events.Wake(order.run)))

    def _health_changed(self, change: events.HealthChanged) -> None:
        if change.problem:
            log.error("taking this host out of service", problem=change.problem)
            self._loop.call_later(self.settings.sick_retry, self._check_health)
        else:
            log.info("this host is well again")
        self._report_soon()

    def _check_health(self) -> None:
        problem = self.host_paths.health_problem() or self._mark_problem
        self.handle(events.HealthChecked(problem))
        if problem:
            self._loop.call_later(self.settings.sick_retry, self._check_health)


def _is_over_its_limit(error: OSError, allocation: Allocation) -> bool:
    """Its cgroups count against its memory, and v1 refuses a limit below what is in use."""
    limited = allocation.dispatch.limits.memory is not None
    return limited and error.errno in (errno.ENOMEM, errno.EBUSY)


_ACTIONS: dict[type, Callable[[Executor, Any], None]] = {
    events.Admit: Executor._admit,
    events.RestoreRecord: Executor._record,
    events.RecordLease: Executor._record,
    events.RecordEnding: Executor._record,
    events.RecordTaskStop: Executor._record,
    events.RecordResult: Executor._record,
    events.LaunchTask: Executor._launch,
    events.TellShepherd: Executor._tell_shepherd,
    events.ContinueShepherd: Executor._continue_shepherd,
    events.KillContainer: Executor._kill_container,
    events.Remove: Executor._remove,
    events.DropRecord: Executor._drop_record,
    events.TellMaster: Executor._tell_master,
    events.TellClient: lambda executor, tell: executor._tell_client(tell),
    events.WakeAt: Executor._wake_at,
    events.HealthChanged: Executor._health_changed,
}
