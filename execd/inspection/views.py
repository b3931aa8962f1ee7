"""What the records say of a run, before anyone has looked at its processes."""

from ...common.protocol.user_execd import RunView, TaskView, ViewHost
from ..core.model import Run, Task


def is_asked_for(run: Run, request: ViewHost) -> bool:
    return not run.gone and (not request.jobs or run.id.job in request.jobs)


def owner_uid(run: Run) -> int | None:
    if run.dispatch:
        return run.dispatch.owner.uid
    return next((task.state.owner_uid for task in run.job_tasks() if task.state), None)


def living_tasks(run: Run) -> list[Task]:
    return [task for task in run.tasks.values() if task.result is None]


def shepherd_pid(task: Task) -> int:
    return task.state.shepherd_pid if task.state and task.has_shepherd else 0


def cpu_of_ended_tasks(run: Run) -> float:
    return run.slave_usage.user_time + run.slave_usage.system_time


def outline_run(run: Run, with_autopsy: bool) -> RunView:
    tasks = living_tasks(run)
    view = RunView(
        run=run.id,
        phase=run.phase,
        uid=owner_uid(run),
        suspended=any(task.state and task.state.suspended for task in tasks),
        reason=run.kill.reason if run.kill else "",
        gpus=run.devices.gpus,
        tasks=[_outline_task(task) for task in tasks],
        cpu_time=cpu_of_ended_tasks(run),
        autopsy=run.autopsy if with_autopsy else "",
    )
    if dispatch := run.dispatch:
        return view.replace(
            name=dispatch.spec.name,
            owner=dispatch.owner.name,
            slots=dispatch.slots_on(run.here),
            limits=dispatch.limits.replace(cores=run.devices.cores),
            watch=run.watch.replace(done_when=None),
        )
    return view


def _outline_task(task: Task) -> TaskView:
    return TaskView(
        name=task.name,
        shepherd_pid=shepherd_pid(task),
        idle=bool(task.state and task.state.idle),
        silent=bool(task.state and task.state.silent),
    )
