"""Gives sshd's PAM helper a task to move a login into. execd itself moves no process."""

import os
from contextlib import suppress

from ..common import log
from ..common.ids import Name
from ..common.jobs import login_files
from ..common.protocol.jobs import User
from ..common.protocol.logins import (
    MANAGERS_FILE,
    ListLoginRuns,
    LoginRun,
    LoginRuns,
    LoginTask,
    Managers,
    StartLogin,
)
from ..common.protocol.qrsh import LOGIN, StartTask
from ..common.protocol.user_master import Failure, Problem
from ..common.records import Record
from .core.events import SlaveRequested
from .core.model import LONGEST_SLAVE_TOKEN, Allocation, slave_name
from .core.slave_slots import lack_of_room
from .executor import Executor
from .tasks.launch_spec import LaunchPlanner

_MOST_RUNS = 1000


class Logins:
    def __init__(self, executor: Executor, planner: LaunchPlanner) -> None:
        self._executor = executor
        self._planner = planner
        self._managers: list[str] | None = None

    def note_managers(self, names: list[str] | None) -> None:
        if names is None or names == self._managers:
            return
        spool = self._executor.host_paths.spool
        with suppress(OSError):  # the next roster brings them again
            spool.write(f"{spool.root}/{MANAGERS_FILE}", Managers(names=names))
            self._managers = names

    def answer(self, request: ListLoginRuns | StartLogin, caller: User) -> Record:
        if caller.uid != 0:
            text = "only root's sshd may put a login into a job; use `nostray exec`"
            return Failure(problem=Problem.DENIED, text=text)
        return (
            self._list(request.uid) if isinstance(request, ListLoginRuns) else self._start(request)
        )

    def _list(self, uid: int) -> LoginRuns:
        living = [run for run in self._executor.core.runs.values() if not run.kill]
        living.sort(key=lambda run: -run.id.number)
        own = [(run, it) for run in living if (it := run.dispatch) and it.owner.uid == uid]
        spool = self._executor.host_paths.spool
        runs = [
            LoginRun(
                run=run.id,
                name=dispatch.spec.name,
                suspended=run.want.suspended
                or any(task.state and task.state.suspended for task in run.job_tasks()),
                peers=[grant.peer for grant in dispatch.grants],
                variables=self._planner.login_variables(
                    Allocation(dispatch=dispatch, devices=run.devices)
                ),
                login_files=spool.run_folder(run.id) if dispatch.spec.environment else "",
            )
            for run, dispatch in own[:_MOST_RUNS]
        ]
        unknown = sum(run.dispatch is None for run in living)
        return LoginRuns(host=self._executor.settings.host, runs=runs, unknown=unknown)

    def _start(self, request: StartLogin) -> Record:
        executor = self._executor
        token = Name((LOGIN + request.token)[:LONGEST_SLAVE_TOKEN])
        name, run = slave_name(token), executor.core.runs.get(request.run)
        if not (run and run.dispatch and run.dispatch.owner.uid == request.uid) or run.kill:
            return _refusal("the job is ending")
        container = executor.container_of(run.id).child(name)
        if not container.folder:
            return _refusal("this host's execd has no cgroups to hold a login")
        if name not in run.tasks:
            began, result = executor.host_paths.spool.read_result(run.id, name)
            if began or (run.record_was_lost and request.repeated):
                return _refusal((result and result.detail) or "its task there has ended")
            if refusal := lack_of_room(run, name):
                return _refusal(refusal)
            try:
                self._write_login_files(Allocation(dispatch=run.dispatch, devices=run.devices))
            except OSError as error:
                return _refusal(f"this host's spool cannot be written: {error.strerror}")
            start = StartTask(
                job=run.id.job, array_task=run.id.array_index, host=run.here, task=token, words=[]
            )
            executor.handle(SlaveRequested(run.id, name, start))
            if name in run.tasks:
                log.info("taking in a login", job=run.id.label, user=run.dispatch.owner.name)
        state = run.tasks[name].state if name in run.tasks else None
        return LoginTask(
            container=container.ref, pid=state.pid if state and not state.exited else 0
        )

    def _write_login_files(self, allocation: Allocation) -> None:
        spool, dispatch = self._executor.host_paths.spool, allocation.dispatch
        folder, owner = spool.run_folder(dispatch.run), dispatch.owner
        hook = f"{folder}/{login_files.HOOK}"
        if dispatch.spec.environment and not os.path.exists(hook):
            texts = login_files.values_texts(self._planner.owners_variables(allocation))
            for name, text in texts.items():
                spool.write_for(owner, f"{folder}/{name}", text)
            spool.write_for(None, hook, login_files.hook_text(folder, owner.uid))


def _refusal(text: str) -> Failure:
    return Failure(problem=Problem.BUSY, text=text)
