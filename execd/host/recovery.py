"""Finds what earlier execds left on this host, trusting no one source to be complete."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from ...common.containment import Container
from ...common.ids import Name, RunId, run_ids
from ..boundary.step import Boundary
from ..core.events import Found, ShepherdClosed
from .control_sockets import ControlSocket, ControlSockets
from .spool import Spool


def read_closed(spool: Spool, run: RunId, task: Name) -> ShepherdClosed:
    """No result file proves that nothing started only while the run's folder is there."""
    began, result = spool.read_result(run, task)
    return ShepherdClosed(run, task, began or not spool.has_run(run), result)


def find_runs(
    spool: Spool,
    sockets: ControlSockets,
    host: Container,
    boundary: Boundary,
    adopt: Callable[[ControlSocket], bool],
) -> list[Found]:
    # Sockets first: the files of a task whose socket is closed can no longer change.
    shepherds: dict[RunId, set[Name]] = defaultdict(set)
    for control in sockets.find():
        if adopt(control):
            shepherds[control.run].add(control.task)
    runs = {*shepherds, *spool.list_runs(), *run_ids(host.children()), *boundary.runs()}
    return [
        _describe(run, shepherds[run], spool, host)
        for run in sorted(runs, key=lambda run: run.number)
    ]


def _describe(run: RunId, shepherds: set[Name], spool: Spool, host: Container) -> Found:
    found, begun = spool.read_run(run)
    found.shepherds = shepherds
    for task in sorted(set(begun) - shepherds):
        found.finished[task] = spool.read_result(run, task)[1]
    container = host.child(run)
    for name in sorted(set(container.children()) - shepherds - found.finished.keys()):
        # An empty one beside a whole record is a launch that never arrived; any other has run.
        if found.allocation is None or container.child(name).pids():
            with suppress(ValueError):
                found.finished[Name(name)] = None
    return found
