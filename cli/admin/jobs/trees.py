"""Draws runs, their tasks and their processes as one table of trees."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ....common.ids import RunId
from ....common.protocol.jobs import TaskRange
from ....common.protocol.master_execd import Phase
from ....common.protocol.user_execd import HostView, ProcessView, RunView, TaskView
from ....common.protocol.user_master import Selector
from ....common.units import format_size
from ....master.model.matching.patterns import JobNames, matches_any
from ..display import BOLD, DIM, RED, YELLOW, TableRow, percent, short_duration, table
from ..gpu_figures import reading_words
from ..options import require_valid

IDLE_AFTER_SECONDS = 60.0

_DEEPEST_INDENT = 40
_TOKEN_SHOWN = 6


def job_label(run: RunId) -> str:
    return f"{run.job}.{run.array_index}" if run.array_index else str(run.job)


def is_selected(run: RunView, selectors: list[Selector]) -> bool:
    words = JobNames(each.job for each in selectors).words_for(run.name)

    def selects(each: Selector) -> bool:
        named = int(each.job) == run.run.job if is_id(each) else each.job in words
        return named and has_task(each.tasks, run.run)

    return not selectors or any(map(selects, selectors))


def is_id(selector: Selector) -> bool:
    return selector.job.isascii() and selector.job.isdigit()


def has_task(tasks: TaskRange | None, run: RunId) -> bool:
    return tasks is None or (run.array_index or 1) in range(tasks.first, tasks.last + 1, tasks.step)


def names_task(name: str, task: TaskView) -> bool:
    """A name that is shorter than the table shows could be the start of several."""
    return task.name.startswith(name) and name.startswith(_short_name(task))


def _short_name(task: TaskView) -> str:
    """A slave task's name ends in a random token."""
    return task.name[: task.name.rfind("-") + 1 + _TOKEN_SHOWN]


def ids_if_all(selectors: list[Selector]) -> list[int]:
    """What a host can narrow its view by. Empty is every job."""
    few = len(selectors) <= 500 and all(map(is_id, selectors))
    return [int(each.job) for each in selectors] if few else []


def narrowed(view: HostView, selectors: list[Selector], users: Sequence[str] = ()) -> HostView:
    require_valid(users)
    runs = [run for run in view.runs if matches_any(users or ["*"], run.owner)]
    return view.replace(runs=[run for run in runs if is_selected(run, selectors)])


def run_state(run: RunView, idle_after: float = IDLE_AFTER_SECONDS) -> str:
    if run.phase in (Phase.PREPARING, Phase.ENDING):
        return run.phase
    if run.suspended:
        return "suspended"
    if not run.tasks:
        return Phase.READY
    return "idle" if run.idle_for and run.idle_for >= idle_after else Phase.RUNNING


def tree_table(views: Iterable[HostView]) -> list[str]:
    allocations = [(run, view.host) for view in views for run in view.runs]
    allocations.sort(
        key=lambda it: (it[0].run.job, it[0].run.array_index, it[0].phase != Phase.RUNNING)
    )
    rows = (row for run, host in allocations for row in _run_rows(run, host))
    return table("JOB HOST >PID STATE >%CPU >TIME >RSS COMMAND", rows)


def _run_rows(run: RunView, host: str) -> Iterator[TableRow]:
    state = run_state(run)
    usage = [percent(run.cpu_rate), short_duration(run.cpu_time), format_size(run.memory)]
    title = f"{run.name} ({run.owner})" if run.owner else "(no record)"
    colour = BOLD if state in (Phase.RUNNING, Phase.READY) else f"{BOLD};{YELLOW}"
    yield TableRow([job_label(run.run), host, "", state, *usage, title], colour)
    for gpu in run.gpu_readings:
        yield TableRow([*[""] * 7, f"GPU {gpu.name}: {reading_words(gpu)}"], DIM)
    for task in run.tasks:
        branch, trunk = _branch("", last=task is run.tasks[-1])
        yield TableRow([*[""] * 7, branch + _task_title(task)], DIM)
        yield from _process_rows(task, trunk)


def _task_title(task: TaskView) -> str:
    marks = [mark for mark in ("idle", "silent") if getattr(task, mark)]
    name = _short_name(task) or "(outside every task)"
    return f"{name} ({', '.join(marks)})" if marks else name


def _process_rows(task: TaskView, trunk: str) -> Iterator[TableRow]:
    pids = {process.pid for process in task.processes}
    children: dict[int, list[ProcessView]] = defaultdict(list)
    for process in sorted(task.processes, key=lambda each: each.pid):
        children[process.parent if process.parent in pids else 0].append(process)
    # No recursion: a job decides how deep its tree is.
    stack = [(each, trunk, each is children[0][-1]) for each in reversed(children[0])]
    while stack:
        process, above, last = stack.pop()
        branch, below = _branch(above, last)
        yield _process_row(process, branch)
        own = children[process.pid]
        stack += [(each, below, each is own[-1]) for each in reversed(own)]
    if unlisted := task.process_count - len(task.processes):
        yield TableRow([*[""] * 7, f"{trunk}… and {unlisted} more"], DIM)


def _process_row(process: ProcessView, branch: str) -> TableRow:
    waits = f"[in {process.wait_channel}] " if process.wait_channel else ""
    rate = process.cpu_time / process.age if process.age else None
    usage = [percent(rate), short_duration(process.cpu_time), format_size(process.memory)]
    cells = ["", "", str(process.pid), process.state, *usage, branch + waits + process.command]
    return TableRow(cells, RED if process.state == "D" else "")


def _branch(above: str, last: bool) -> tuple[str, str]:
    """What precedes a node, and what precedes its children's branches."""
    below = above + ("  " if last else "│ ") if len(above) < _DEEPEST_INDENT else above
    return above + ("└ " if last else "├ "), below
