"""execd's decisions. An event and the time go in, instructions come out, and there is no I/O."""

from collections import Counter
from collections.abc import Callable
from itertools import zip_longest
from typing import Any

from ...common.ids import RunId
from ...common.jobs.stopping import NEVER, SIGKILL, decide_stop
from ...common.protocol.execd_shepherd import (
    Detach,
    Examine,
    RenewLease,
    ResultTaken,
    Stop,
    Suspend,
)
from ...common.protocol.master_execd import Dispatch, Forget, Kill, Phase, Roster, RunStatus, Want
from ...common.protocol.qrsh import SSH, TaskOver
from ...common.protocol.tasks import LaunchStep, Reason, TaskResult
from ...common.records import FormatError, Record, decode_as
from . import events, stages
from .lifecycle import Lifecycle, LocalHost
from .model import (
    MASTER_TASK,
    TEARDOWN,
    Allocation,
    Devices,
    Run,
    Task,
    guest_kind,
    is_slave,
    stage_found,
)
from .slave_slots import lack_of_room

_LAUNCH_ATTEMPTS = 5
_NO_TRACE = "its master task is gone, and so is its record in the spool"
_ENDS_THE_RUN = (Reason.OUT_OF_MEMORY, Reason.TIME_LIMIT, Reason.LEASE_EXPIRED)


class ExecdCore:
    """`now` is CLOCK_BOOTTIME. Give it only records from a master of its own cluster."""

    def __init__(self, host: LocalHost, mark: int) -> None:
        self.host = host
        self.mark = mark
        self.runs: dict[RunId, Run] = {}
        self._life = Lifecycle(host)
        self._emit = self._life.emit

    @property
    def sick(self) -> str:
        return self._life.sick

    def reconfigure(self, host: LocalHost) -> None:
        self.host = self._life.host = host

    def statuses(self) -> list[RunStatus]:
        return [run.report_entry(self._life.now) for run in self.runs.values()]

    def handle(self, event: events.Event, now: float) -> list[events.Instruction]:
        self._life.now = now
        if handler := _HOST_HANDLERS.get(type(event)):
            handler(self, event)
        elif (handler := _RUN_HANDLERS.get(type(event))) and (
            run := self.runs.get(event.run)  # type: ignore[union-attr]
        ):
            handler(self, run, event)
            self._life.advance(run)
        instructions, self._life.instructions = self._life.instructions, []
        return instructions

    # The master's word

    def _on_dispatch(self, dispatch: Dispatch) -> None:
        run = self.runs.get(dispatch.run)
        if run:
            if run.dispatch is None and not run.kill:
                self._restore(run, dispatch)
        elif dispatch.run.number <= self.mark or dispatch.epoch != self.host.epoch:
            self._on_kill(Kill(run=dispatch.run, reason=""))
        else:
            self.mark = dispatch.run.number
            self._admit(self._add_run(dispatch.run, dispatch), dispatch)

    def _restore(self, run: Run, dispatch: Dispatch) -> None:
        run.dispatch = dispatch
        self._write_record_again(run, dispatch)
        self._set_lease(run, dispatch.lease_until)
        if run.head == run.here and run.stage == stages.RUNNING and MASTER_TASK not in run.tasks:
            self._life.end(run, Kill(run=run.id, reason=Reason.SHEPHERD_LOST, detail=_NO_TRACE))
        self._life.advance(run)

    def _write_record_again(self, run: Run, dispatch: Dispatch) -> None:
        allocation = Allocation(
            dispatch=dispatch, devices=run.devices, begun=sorted(run.tasks), made_again=True
        )
        self._emit(events.RestoreRecord(allocation))

    def _free_gpus(self) -> list[str]:
        others = [run for run in self.runs.values() if not run.gone]
        if any(run.may_hold_any_gpu for run in others):
            return []
        ids = self.host.gpu_ids
        held = {
            id if id in ids.values() else ids.get(name, name)
            for run in others
            for name, id in zip_longest(run.devices.gpus, run.devices.gpu_ids)
        }
        # With no driver to ask, a number that a reload has replaced may be any of the UUIDs.
        unsure = {not id.isdigit() for id in held - {*ids.values(), *self.host.gpus}}
        free = (gpu for gpu in self.host.gpus if ids.get(gpu, gpu) not in held)
        return [gpu for gpu in free if gpu.isdigit() not in unsure]

    def _admit(self, run: Run, dispatch: Dispatch) -> None:
        free = self._free_gpus() if dispatch.gpus else []
        if len(free) < dispatch.gpus:
            self._life.set_health(f"{len(free)} GPUs are free, and the master counted more")
        if self.sick:
            self._life.send_back(run, self.sick)
            self._life.advance(run)
            return
        gpus = free[: dispatch.gpus]
        run.devices = Devices(
            gpus=gpus,
            cores=self._least_used_cores(dispatch),
            gpu_ids=[self.host.gpu_ids.get(gpu, gpu) for gpu in gpus],
            others_denied=self.host.denies_gpus,
        )
        run.no_prolog = not self.host.has_prolog
        allocation = Allocation(dispatch=dispatch, devices=run.devices, no_prolog=run.no_prolog)
        self._emit(events.Admit(allocation))
        self._set_lease(run, dispatch.lease_until)

    def _least_used_cores(self, dispatch: Dispatch) -> list[int]:
        if dispatch.spec.bind_cores <= 0:
            return []
        users = Counter(
            core for run in self.runs.values() if not run.gone for core in run.devices.cores
        )
        cores = sorted(self.host.cores, key=lambda threads: max(users[each] for each in threads))
        return sorted(each for threads in cores[: dispatch.spec.bind_cores] for each in threads)

    def _on_kill(self, kill: Kill) -> None:
        self.mark = max(self.mark, kill.run.number)
        run = self.runs.get(kill.run)
        if run is None:
            # Its container follows from its id, so it is emptied all the same.
            run = self._add_run(kill.run, None)
            kill = Kill(run=kill.run, reason="")
        elif run.gone:
            run.reported = None  # the master is still asking, so it has not heard
        self._life.end(run, kill)
        self._life.advance(run)

    def _on_roster(self, roster: Roster) -> None:
        if roster.cluster != self.host.cluster:
            return
        self.mark = max(self.mark, roster.as_of)
        for kill in roster.kills:
            self._on_kill(kill)
            # A deleted run has its whole grace, since no second run waits for its lease to end.
            if kill.reason == Reason.DELETED and self.runs[kill.run].stage == stages.STOPPING:
                self._renew_lease(self.runs[kill.run], roster.lease_until)
        for want in roster.wanted:
            run = self.runs.get(want.run)
            if run and (vars(want) != vars(run.want) or run.lease_until is not None):
                if not run.kill:
                    self._renew_lease(run, roster.lease_until)
                self._on_want(run, want)
                self._life.advance(run)
        listed = {want.run for want in roster.wanted} | {kill.run for kill in roster.kills}
        for run_id in sorted(self.runs.keys() - listed):
            if run_id.number <= roster.as_of and not self.runs[run_id].gone:
                detail = "the master no longer lists this run"
                self._on_kill(Kill(run=run_id, reason=Reason.JOB_GONE, detail=detail))

    def _on_want(self, run: Run, want: Want) -> None:
        before = run.want
        if want.revision < before.revision or run.kill:
            return
        run.want = want.replace(start=True) if before.start else want
        if before.suspended:
            run.active_at = self._life.now
        # A restarted execd begins at revision -1, and repeats no autopsy that was taken before.
        examine = before.revision >= 0 and want.hang_warnings > before.hang_warnings
        for task in run.job_tasks():
            # Its state lags behind what it was last told, so neither alone will do.
            differs = task.state is not None and task.state.suspended != want.suspended
            if differs or _suspension(want) != _suspension(before):
                self._tell(run, task, _suspension(want))
            if want.time_limits != before.time_limits:
                self._tell_time_limits(run, task)
            if examine:
                self._tell(run, task, Examine(detail="every task of the job is idle or silent"))

    def _tell_time_limits(self, run: Run, task: Task) -> None:
        if run.want.time_limits and task.name == MASTER_TASK:
            self._tell(run, task, run.want.time_limits)

    def _on_forget(self, forget: Forget) -> None:
        run = self.runs.get(forget.run)
        if run and run.gone:
            del self.runs[run.id]
            self._emit(events.DropRecord(run.id))

    def _renew_lease(self, run: Run, until: float | None) -> None:
        if run.lease_until is None or until is None or until <= run.lease_until:
            return
        if self._life.now < run.lease_until:  # past that, a second run may have begun
            self._set_lease(run, until)
            self._emit(events.RecordLease(run.id, until))
            for task in run.tasks.values():
                self._tell(run, task, RenewLease(until=until))

    def _set_lease(self, run: Run, until: float | None) -> None:
        run.lease_until = until
        if until is not None:
            self._emit(events.WakeAt(run.id, until))

    # Recovery

    def _on_found(self, found: events.Found) -> None:
        if found.run in self.runs:
            return
        run = self._add_run(found.run, found.allocation.dispatch if found.allocation else None)
        run.want = Want(run=run.id, revision=-1)
        run.has_record = True
        run.record_was_lost = found.allocation is None or found.allocation.made_again
        run.active_at = self._life.now  # a slave task may have ended a moment ago
        if found.allocation or found.shepherds:
            self.mark = max(self.mark, run.id.number)
        if found.allocation:
            run.devices, run.no_prolog = found.allocation.devices, found.allocation.no_prolog
            self._set_lease(run, found.lease_until or found.allocation.dispatch.lease_until)
            run.rebooted = not found.allocation.dispatch.epoch.startswith(f"{self.host.boot_id}/")
        begun = set(found.allocation.begun) if found.allocation else found.shepherds
        run.tasks = {name: Task(name, begun=name in begun) for name in sorted(found.shepherds)}
        run.devices_known = bool(found.allocation) or not found.shepherds
        run.stage = stage_found(found.allocation, {*begun, *found.shepherds, *found.finished})
        if found.kill:
            run.sent_back = found.sent_back
            self._life.end(run, found.kill, found.deadline)
        for name in sorted(found.task_stops.keys() & found.shepherds):
            self._life.stop(run, run.tasks[name], *found.task_stops[name])
        for name, result in (
            dict.fromkeys(sorted(begun - found.shepherds)) | found.finished
        ).items():
            if result or not run.rebooted:
                run.tasks[name] = Task(name)
                self._on_shepherd_closed(run, events.ShepherdClosed(run.id, name, True, result))
        self._end_if_ownerless(run, found)
        self._life.advance(run)

    def _end_if_ownerless(self, run: Run, found: events.Found) -> None:
        if MASTER_TASK in run.tasks:
            return  # its shepherd or its result tells the rest
        if run.rebooted:
            self._life.end(
                run, Kill(run=run.id, reason=Reason.HOST_LOST, detail="the host rebooted")
            )
        elif not found.allocation and not found.shepherds:
            # With no task ever begun here, the master knows better whether the job had started.
            reason = Reason.SHEPHERD_LOST if found.finished else ""
            self._life.end(run, Kill(run=run.id, reason=reason))

    # The host's own events

    def _on_health_checked(self, checked: events.HealthChecked) -> None:
        self._life.set_health(checked.problem)

    def _on_admitted(self, run: Run, _: events.Admitted) -> None:
        run.has_record = True
        run.step(stages.ADMITTED)
        if run.kill:  # it came in the same turn, before there was a record to note it in
            self._emit(events.RecordEnding(run.kill, run.sent_back, run.deadline))

    def _on_admission_failed(self, run: Run, failed: events.AdmissionFailed) -> None:
        if failed.hosts_fault:
            self._life.set_health(f"job {run.id.label} could not be admitted: {failed.why}")
        self._life.send_back(run, failed.why)

    def _on_task_changed(self, run: Run, changed: events.TaskChanged) -> None:
        task = run.tasks.get(changed.task)
        if task is None:
            return
        state, first = changed.state, task.state is None
        task.state = state
        task.request = None
        run.autopsy = state.autopsy or run.autopsy
        if state.findings and task.is_job and run.dispatch and run.dispatch.parallel_environment:
            run.findings[task.name] = state.findings
        if first and not (run.devices.gpus or run.devices.cores):
            self._learn_devices(run, _devices_in(state.memo))
        # Not a hook, which nothing would ever resume.
        follows_want = first and task.is_job and run.want.revision >= 0 and not run.kill
        if follows_want and (state.suspended != run.want.suspended or run.want.clock_runs):
            self._tell(run, task, _suspension(run.want))
        if follows_want:
            self._tell_time_limits(run, task)
        if state.result and not task.result:
            self._take_result(run, task, state.result)
            self._tell(run, task, ResultTaken())

    def _learn_devices(self, run: Run, devices: Devices) -> None:
        run.devices_known = True
        if devices.gpus or devices.cores:
            run.devices = devices
            if run.dispatch:  # the record was made again before the shepherd spoke
                self._write_record_again(run, run.dispatch)

    def _on_shepherd_closed(self, run: Run, closed: events.ShepherdClosed) -> None:
        task = run.tasks.get(closed.task)
        if task is None:
            return
        task.has_shepherd = False
        if not task.result and closed.result:
            self._take_result(run, task, closed.result)
        elif task.result and not closed.result:  # its shepherd could only tell us
            self._emit(events.RecordResult(run.id, task.name, task.result))
        if task.result:
            self._retire(run, task)
        elif closed.began or task.state or task.begun:
            self._emit(events.Remove(run.id, task.name, measure=True))
        else:
            self._launch_again(run, task)

    def _launch_again(self, run: Run, task: Task) -> None:
        """The launch was lost with a launcher or an execd, before anything started."""
        unwanted = task.deadline < NEVER or (run.kill and task.name not in TEARDOWN)
        if unwanted or run.dispatch is None or (is_slave(task.name) and not task.request):
            del run.tasks[task.name]  # a slave task's client asks again
        elif task.launches < _LAUNCH_ATTEMPTS:
            self._life.launch(run, task.name, task.request)
        else:
            detail = f"no shepherd could be started in {_LAUNCH_ATTEMPTS} tries; see execd's log"
            task.result = TaskResult(
                reason=Reason.LAUNCH_FAILED, failed_step=LaunchStep.HOST, detail=detail
            )
            self._retire(run, task)

    def _on_removed(self, run: Run, removed: events.Removed) -> None:
        run.stuck = []
        if removed.task is None:
            run.step(stages.REMOVED)
            if removed.usage.gpus or removed.usage.curve:
                run.slave_usage = run.slave_usage.plus(removed.usage)
        elif (task := run.tasks.get(removed.task)) and not task.result and not task.has_shepherd:
            result = TaskResult(
                reason=Reason.SHEPHERD_LOST,
                signal=SIGKILL,
                detail=f"its shepherd on {self.host.name} died, so its processes were killed",
                usage=removed.usage,
            )
            self._emit(events.RecordResult(run.id, task.name, result))
            self._take_result(run, task, result)
            self._retire(run, task)

    def _on_stuck(self, run: Run, stuck: events.Stuck) -> None:
        run.stuck = stuck.processes

    def _take_result(self, run: Run, task: Task, result: TaskResult) -> None:
        task.result = result
        if is_slave(task.name):
            run.active_at = self._life.now
            run.slave_usage = run.slave_usage.plus(result.usage)
            run.autopsy = result.autopsy or run.autopsy
            if result.reason in _ENDS_THE_RUN:
                self._life.end(run, Kill(run=run.id, reason=result.reason, detail=result.detail))

    def _retire(self, run: Run, task: Task) -> None:
        if is_slave(task.name) or (
            run.dispatch and run.dispatch.spec.interactive and task.name == MASTER_TASK
        ):
            self._emit(events.TellClient(run.id, task.name, TaskOver(result=task.result)))
        if is_slave(task.name):
            del run.tasks[task.name]
            if not run.kill:
                self._emit(events.Remove(run.id, task.name))

    def _on_slave_requested(self, run: Run, asked: events.SlaveRequested) -> None:
        if asked.task in run.tasks:
            return
        if run.kill:
            refusal = "the job is ending"
        elif run.record_was_lost and asked.request.repeated:
            refusal = (
                "the host has lost the job's record, and cannot tell whether this task has already "
                "run; run it again if that is safe"
            )
        elif run.dispatch is None or run.phase == Phase.PREPARING or run.want.suspended:
            return  # not yet; its client asks again
        elif not (refusal := lack_of_room(run, asked.task)):
            self._life.launch(run, asked.task, asked.request)
            return
        self._emit(events.TellClient(run.id, asked.task, TaskOver(text=refusal, refused=True)))

    def _on_client_left(self, run: Run, left: events.ClientLeft) -> None:
        task = run.tasks.get(left.task)
        if task and guest_kind(task.name) == SSH and not task.result:
            if task.state is None and task.request is None:
                return  # only just adopted; the client's execd repeats itself
            if task.state and task.state.exited:  # as with sshd, what it left runs on
                self._tell(run, task, Detach())
                self._emit(events.TellClient(run.id, task.name, TaskOver()))
                return
        # This cuts a grace short, but not the autopsy of a hang.
        examined = run.kill and run.kill.reason == Reason.HUNG
        if task and not examined:
            self._life.stop(run, task, Stop(reason=Reason.JOB_GONE, detail="its qrsh ended"))

    def _on_kill_task(self, run: Run, kill: events.KillTask) -> None:
        if (task := run.tasks.get(kill.task)) and is_slave(task.name):
            _, deadline = decide_stop(kill.stop, run.watch, self._life.now)
            if deadline < task.deadline:
                self._emit(events.RecordTaskStop(run.id, task.name, kill.stop, deadline))
                self._life.stop(run, task, kill.stop)
                self._emit(events.ContinueShepherd(run.id, task.name))

    def _on_wake(self, run: Run, _: events.Wake) -> None:
        """Only time has passed; `advance` finds what is due."""

    def _add_run(self, run_id: RunId, dispatch: Dispatch | None) -> Run:
        run = self.runs[run_id] = Run(run_id, dispatch, Want(run=run_id), self.host.name)
        return run

    def _tell(self, run: Run, task: Task, message: Record) -> None:
        if task.has_shepherd:
            self._emit(events.TellShepherd(run.id, task.name, message))


def _devices_in(memo: bytes) -> Devices:
    try:
        return decode_as(Devices, memo)
    except FormatError:
        return Devices()


_HOST_HANDLERS: dict[type, Callable[..., Any]] = {
    Dispatch: ExecdCore._on_dispatch,
    Kill: ExecdCore._on_kill,
    Roster: ExecdCore._on_roster,
    Forget: ExecdCore._on_forget,
    events.Found: ExecdCore._on_found,
    events.HealthChecked: ExecdCore._on_health_checked,
}
# For a run that is not here these are late, and are ignored.
_RUN_HANDLERS: dict[type, Callable[..., Any]] = {
    Want: ExecdCore._on_want,
    events.Admitted: ExecdCore._on_admitted,
    events.AdmissionFailed: ExecdCore._on_admission_failed,
    events.TaskChanged: ExecdCore._on_task_changed,
    events.ShepherdClosed: ExecdCore._on_shepherd_closed,
    events.Removed: ExecdCore._on_removed,
    events.Stuck: ExecdCore._on_stuck,
    events.SlaveRequested: ExecdCore._on_slave_requested,
    events.ClientLeft: ExecdCore._on_client_left,
    events.KillTask: ExecdCore._on_kill_task,
    events.Wake: ExecdCore._on_wake,
}


def _suspension(want: Want) -> Suspend:
    order = Suspend(suspended=want.suspended)
    return order.replace(clock_runs=True) if want.clock_runs else order
