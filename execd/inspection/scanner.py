"""Fills in a host's view with its processes. execd runs this as a child that it can kill."""

import _socket
import os
import signal
import time
from collections.abc import Callable
from typing import TypeVar

from ...common.channel import Channel
from ...common.containment import Container, open_container
from ...common.linux.files import read_counters
from ...common.linux.procfs import stat_of, wait_channel
from ...common.protocol.execd_shepherd import ContainerRef
from ...common.protocol.user_execd import HostView, ProcessView, RunView, TaskView, ViewHost
from ...common.records import Record
from ...common.text import printable
from .command_lines import command_lines
from .usage.counts import cpu_time, members, resident_memory

R = TypeVar("R", bound=Record)

TIMEOUT_SECONDS = 20

_MOST_OF_A_TASK = 2000
_MOST_OF_A_HOST = 20_000
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class Survey(Record):
    """What one scan is to cover."""

    request: ViewHost
    outline: HostView  # with no processes yet; a run's `cpu_time` is that of its ended tasks
    container: ContainerRef  # the host's
    only_uid: int | None = None  # read the command lines of this user's runs only


def carry_out(scan: Survey) -> HostView:
    host = open_container(scan.container)
    request = scan.request
    room = _MOST_OF_A_HOST if request.processes else 0
    runs = []
    wanted = _wanted_pids(request)
    for outline in scan.outline.runs:
        if request.connection and scan.only_uid not in (None, outline.uid):
            continue
        container = host.child(outline.run)
        trees = _trees(outline, container)
        owned = (pid for task, pids in trees for pid in (task.shepherd_pid, *pids))
        if wanted is None or not wanted.isdisjoint(owned):
            runs.append(_measure(outline, container, trees, room))
            room -= sum(len(task.processes) for task in runs[-1].tasks)
    open_to_caller = [run for run in runs if scan.only_uid in (None, run.uid)]
    commands = command_lines(
        [each.pid for run in open_to_caller for task in run.tasks for each in task.processes]
    )
    return scan.outline.replace(runs=[_with_commands(run, commands) for run in runs])


def _wanted_pids(request: ViewHost) -> set[int] | None:
    if request.connection:
        from .connections import holders_of  # psutil is slow to import

        return holders_of(request.connection)
    return None if request.pid is None else {request.pid}


def _trees(run: RunView, container: Container) -> list[tuple[TaskView, list[int]]]:
    """The kernel's word counts, so processes that execd knows nothing of are listed too."""
    everyone = container.pids()
    known = {task.name for task in run.tasks}
    tasks = run.tasks + [TaskView(name=name) for name in container.children() if name not in known]
    trees = [(task, members(container.child(task.name), [task.shepherd_pid])) for task in tasks]
    if outside := set(everyone).difference(*(pids for _, pids in trees)):
        # Most of these have only exited since the first look.
        trees.append((TaskView(name=""), sorted(outside.intersection(container.pids()))))
    return [(task, pids) for task, pids in trees if pids or task.name in known]


def _measure(
    run: RunView, container: Container, trees: list[tuple[TaskView, list[int]]], room: int
) -> RunView:
    tasks = []
    for task, pids in trees:
        listed = pids[: min(room, _MOST_OF_A_TASK)]
        processes = [view for pid in listed if (view := view_process(pid))]
        room -= len(processes)
        count = len(processes) + len(pids) - len(listed)
        tasks.append(task.replace(processes=processes, process_count=count))
    shepherds = [task.shepherd_pid for task in tasks]
    return run.replace(
        tasks=tasks,
        cgroup=container.folder or "",
        process_count=sum(task.process_count for task in tasks),
        cpu_time=cpu_time(container, shepherds, run.cpu_time),
        io_bytes=_io_bytes(container, [pid for _, pids in trees for pid in pids]),
        memory=sum(resident_memory(pid) for _, pids in trees for pid in pids),
    )


def _io_bytes(container: Container, pids: list[int]) -> int:
    """Only cgroup v2 counts it. A process's own count includes the children that it has reaped."""
    usage = container.usage()
    if counted := (usage.read_bytes or 0) + (usage.written_bytes or 0):
        return counted
    counts = (read_counters(f"/proc/{pid}/io") for pid in pids)
    return sum(it.get(b"read_bytes:", 0) + it.get(b"write_bytes:", 0) for it in counts)


def view_process(pid: int) -> ProcessView | None:
    """With its program's name for a command. None if it is gone."""
    stat = stat_of(pid)
    if stat is None:
        return None
    now = time.clock_gettime(time.CLOCK_BOOTTIME)
    return ProcessView(
        pid=pid,
        parent=stat.parent,
        state=stat.state,
        command=printable(stat.name),
        cpu_time=stat.cpu_time,
        memory=resident_memory(pid),
        threads=stat.thread_count,
        age=max(0.0, now - stat.start_time / _TICKS_PER_SECOND),
        wait_channel=wait_channel(pid, pid) if stat.state == "D" else "",
    )


def _with_commands(run: RunView, commands: dict[int, str]) -> RunView:
    def named(process: ProcessView) -> ProcessView:
        return process.replace(command=commands.get(process.pid) or process.command)

    tasks = [task.replace(processes=list(map(named, task.processes))) for task in run.tasks]
    return run.replace(tasks=tasks)


def main() -> None:
    serve(Survey, carry_out)


def serve(kind: type[R], answer: Callable[[R], Record]) -> None:
    """Standard input is a socket: one request comes in, and its answer goes out."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.alarm(TIMEOUT_SECONDS)  # execd may die before it can kill us
    channel = Channel(_socket.socket(fileno=0))
    while (records := channel.receive()) == []:
        pass
    if records and isinstance(records[0], kind):
        channel.send(answer(records[0]))
