"""Views and kills on a host whose execd is dead, from its spool, its cgroups and /proc."""

import os
from collections import defaultdict
from contextlib import suppress

from ...common.ids import Name, RunId, run_ids
from ...common.jobs.stopping import KILL_NOW, NEVER, as_decided, decide_stop
from ...common.linux.files import is_locked, list_folder, read_file, read_link
from ...common.linux.procfs import user_ids_in
from ...common.protocol.execd_shepherd import Stop, TaskState
from ...common.protocol.master_execd import Kill, Want
from ...common.protocol.tasks import TaskResult
from ...common.protocol.user_execd import HostView, KillOnHost, ViewHost
from ...common.records import Record
from ..config import ExecdSettings
from ..core.model import MASTER_TASK, TEARDOWN, Run, Task, is_slave, stage_found
from ..core.stages import STOPPING
from ..executor import boot_time
from ..host.control_sockets import ControlSocket
from ..host.info import host_load
from ..host.paths import HostPaths
from ..host.spool import Spool
from ..host.users import look_up_user
from ..tasks.teardown import tell_shepherds
from . import views
from .scanner import Survey, carry_out
from .usage.counts import this_machine

_SHEPHERD = b"nostray-shepher\n"  # as the kernel cuts the name short
_GUARD = b"nostray-keeper\n"


class _UntouchedSpool(Spool):
    def set_aside(self, path: str, problem: Exception) -> None:
        """That is left to execd, which logs it."""


class UnattendedHost:
    """For root, or the user that execd ran as."""

    def __init__(self, settings: ExecdSettings) -> None:
        self._host = settings.host
        self._host_paths = HostPaths(settings)
        self._spool = _UntouchedSpool(settings.spool)
        # From shepherds that could not store theirs, and so stay until an execd takes it.
        self._results_told: dict[tuple[RunId, Name], TaskResult] = {}
        self._deadlines: dict[RunId, float] = {}  # in case the spool cannot hold them

    def execd_lives(self) -> bool:
        """Even one that is stopped, or still starting: it holds the spool's lock."""
        return is_locked(self._spool.root)

    def view(self, request: ViewHost) -> HostView:
        """Changes nothing and talks to no shepherd, so it is safe beside a living execd too."""
        runs = [run for run in self._runs() if views.is_asked_for(run, request)]
        outline = HostView(
            host=self._host,
            backend=self._host_paths.backend,
            machine=this_machine(),
            load=host_load(),
            execd_answered=False,
            runs=[views.outline_run(run, with_autopsy=False) for run in runs],
        )
        return carry_out(
            Survey(request=request, outline=outline, container=self._host_paths.container.ref)
        )

    def kill(self, request: KillOnHost) -> None:
        """One pass, to be repeated. Only while execd is dead: it talks to the shepherds."""
        user = look_up_user(os.geteuid(), os.getegid()).name
        stop, controls = request.stop(f"killed by {user} on {self._host}"), self._controls()
        for run in self._runs():
            if run.id in request.runs:
                self._stop_tasks(run, controls[run.id], request.tasks, stop)

    def _stop_tasks(
        self, run: Run, controls: list[ControlSocket], only: list[str], stop: Stop
    ) -> None:
        now, living = boot_time(), {task.name: task for task in views.living_tasks(run)}
        spared: set[str] = {*TEARDOWN}
        if only:
            spared = {name for name in living if name not in only or not is_slave(name)}
        earlier = min(run.deadline, self._deadlines.get(run.id, NEVER))
        first, deadline = decide_stop(stop, run.watch, now, earlier)
        self._deadlines[run.id] = deadline
        with suppress(OSError):  # with no record, the shepherds' results still say why
            if deadline < earlier and only:
                for name in living.keys() - spared:
                    self._spool.write_task_stop(run.id, name, stop, deadline)
            elif deadline < earlier:
                kill = run.kill or Kill(run=run.id, **stop.fields())
                self._spool.write_ending(kill, run.sent_back, deadline)
        order = as_decided(stop, first, deadline - now)
        plain = Stop(reason=stop.reason, detail=stop.detail)
        due = [KILL_NOW] if deadline <= now else []
        orders: dict[ControlSocket, list[Record]] = {
            control: [order if living[control.task].is_job else plain, *due]
            for control in controls
            if control.task in living.keys() - spared
        }
        for control, result in tell_shepherds(orders).items():
            if result:
                self._results_told[run.id, control.task] = result
        if deadline <= now:  # after the Stop, so that a shepherd knows the cause
            container = self._host_paths.container.child(run.id)
            if not only and not spared & living.keys():
                container.kill()
            for name in living.keys() - spared:
                container.child(name).kill()

    def _controls(self) -> dict[RunId, list[ControlSocket]]:
        controls = defaultdict(list)
        for control in self._host_paths.sockets.find():
            controls[control.run].append(control)
        return controls

    def _runs(self) -> list[Run]:
        controls, holders = self._controls(), _socket_holders()
        ids = {*run_ids(self._host_paths.container.children()), *self._spool.list_runs()}
        # Any user can bind such a name, so it counts only in the hands of a shepherd of ours.
        ids.update(run for run, own in controls.items() if any(c.inode in holders for c in own))
        runs = [self._run(each, controls[each], holders) for each in ids]
        return sorted(runs, key=lambda run: run.id.number)

    def _run(self, run_id: RunId, controls: list[ControlSocket], holders: dict[int, int]) -> Run:
        found, begun = self._spool.read_run(run_id)
        run = Run(id=run_id, dispatch=None, want=Want(run=run_id), here=self._host)
        run.kill, run.sent_back, run.deadline = found.kill, found.sent_back, found.deadline
        if found.allocation:
            run.dispatch, run.devices = found.allocation.dispatch, found.allocation.devices
        for control in controls:
            if pid := holders.get(control.inode):
                state = TaskState(shepherd_pid=pid, owner_uid=-1)
                result = self._results_told.get((run_id, control.task))
                run.tasks[control.task] = Task(control.task, state=state, result=result)
        for name in begun:
            self._add_result(run, name)
        if not run.kill and (result := run.result_of(MASTER_TASK)):
            run.kill = Kill(run=run_id, reason=result.reason)
        run.stage = STOPPING if run.kill else stage_found(found.allocation, {*run.tasks})
        return run

    def _add_result(self, run: Run, name: Name) -> None:
        task = run.tasks.setdefault(name, Task(name, has_shepherd=False))
        task.result = task.result or self._spool.read_result(run.id, name)[1]
        if task.result and is_slave(name):
            run.slave_usage = run.slave_usage.plus(task.result.usage)


def _socket_holders() -> dict[int, int]:
    """By socket inode, the shepherd that holds it, or failing that its guard."""
    holders: dict[int, int] = {}
    for pid in filter(str.isdigit, list_folder("/proc")):
        name = read_file(f"/proc/{pid}/comm")
        if name in (_SHEPHERD, _GUARD) and _is_ours(pid):
            for fd in list_folder(f"/proc/{pid}/fd"):
                kind, _, inode = read_link(f"/proc/{pid}/fd/{fd}").partition(":[")
                if kind == "socket" and (name == _SHEPHERD or int(inode[:-1]) not in holders):
                    holders[int(inode[:-1])] = int(pid)
    return holders


def _is_ours(pid: str) -> bool:
    return user_ids_in(f"/proc/{pid}")[:1] == [os.geteuid()]
