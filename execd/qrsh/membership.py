"""Which run a process belongs to: by its cgroup, or with none by its line of parents."""

from ...common.linux.procfs import parent_of, start_time
from ..core.model import Run
from ..executor import Executor
from ..net.local_socket import Caller

_DEEPEST_TREE = 10_000


def run_of_caller(executor: Executor, caller: Caller, job: int, array_task: int) -> Run | None:
    """The caller's own run of that job. A variable that names a job proves nothing."""
    prefix = f"{job}.{array_task}."
    for run in executor.core.runs.values():
        if not run.id.startswith(prefix) or not is_member(executor, run, caller.pid):
            continue
        owned = run.dispatch is None or run.dispatch.owner.uid == caller.user.uid
        # Checked last: if the pid is still the caller's, it was so while we looked.
        if owned and caller.started is not None and start_time(caller.pid) == caller.started:
            return run
    return None


def is_member(executor: Executor, run: Run, pid: int) -> bool:
    container = executor.container_of(run.id)
    if container.folder:
        return container.contains(pid)
    shepherds = {
        task.state.shepherd_pid
        for task in run.tasks.values()
        if task.state and task.has_shepherd and not task.result
    }
    ancestor: int | None = pid
    for _ in range(_DEEPEST_TREE):
        if not ancestor:
            break
        ancestor = parent_of(ancestor)
        if ancestor in shepherds:
            return True
    return False
