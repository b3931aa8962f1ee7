"""Draws one sentence from the evidence. The rules run from the most certain to the least."""

import os

from .evidence import Process, Thread

_STANDARD_WAITS = ("threading.py", "queue.py", "selectors.py", "multiprocessing/", "concurrent/")
_MOST_NAMED = 3


def likely_cause(tree: list[Process], first_pid: int) -> str | None:
    for rule in (
        _blocked_in_kernel,
        _stopped,
        _python_waits_for_threads,
        _python_waits_for_workers,
        _main_thread_ended,
        _pipe_held_by_orphan,
        _spinning,
        _end_of_waiting_chain,
    ):
        for process in tree:
            if cause := rule(process, tree, first_pid):
                return cause
    return None


def _blocked_in_kernel(process: Process, _tree: list[Process], _first: int) -> str | None:
    for thread in process.threads:
        if thread.state == "D":
            return f"{process.label} is {thread.activity}, inside the kernel"
    return None


def _stopped(process: Process, _tree: list[Process], _first: int) -> str | None:
    if process.threads[0].state in "Tt":
        return f"{process.label} was stopped by a signal or a debugger, and never continued"
    return None


def _python_waits_for_threads(process: Process, _tree: list[Process], _first: int) -> str | None:
    main, *others = process.threads
    if others and any(frame.startswith("_shutdown (threading.py") for frame in main.frames):
        culprits = [thread for thread in others if thread.frames] or others
        return f"the main thread of {process.label} has finished and waits for {_name(culprits)}"
    return None


def _python_waits_for_workers(process: Process, tree: list[Process], _first: int) -> str | None:
    if not any("(multiprocessing/" in frame for frame in process.threads[0].frames[:4]):
        return None
    children = [child for child in tree if child.parent == process.pid and child.threads[0].frames]
    # An idle worker, or the resource tracker, is inside multiprocessing itself.
    busy = [child for child in children if not _is_standard(child.threads[0].frames[0])]
    if busy:
        where = busy[0].threads[0].frames[0]
        return (
            f"{process.label} waits for multiprocessing worker {busy[0].pid}, which is in {where}"
        )
    if children:
        return f"{process.label} waits for multiprocessing workers that are all waiting too"
    return None


def _main_thread_ended(process: Process, _tree: list[Process], _first: int) -> str | None:
    main, *others = process.threads
    if others and main.state == "Z":
        return f"the main thread of {process.label} has ended, and left {_name(others)}"
    return None


def _pipe_held_by_orphan(process: Process, tree: list[Process], first_pid: int) -> str | None:
    shepherd = os.getppid()
    if process.parent == shepherd and process.pid != first_pid:
        return None
    for pipe in sorted(link for link in process.reads if link.startswith("pipe:")):
        writers = [each for each in tree if pipe in each.writes]
        orphans = [each for each in writers if each.parent == shepherd and each.pid != first_pid]
        if orphans and process not in writers and _waits_to_read(process):
            return (
                f"{process.label} waits for the end of a pipe that {orphans[0].label} "
                "holds open, though its parent has exited"
            )
    return None


def _waits_to_read(process: Process) -> bool:
    channels = [thread.wait_channel for thread in process.threads if thread.state == "S"]
    return any(not name or "pipe" in name or "poll" in name for name in channels)


def _spinning(process: Process, _tree: list[Process], _first: int) -> str | None:
    spinning = [thread for thread in process.threads if thread.spinning]
    if not spinning:
        return None
    if len(process.threads) == 1:
        return f"{process.label} is {_whereabouts(spinning[0])}"
    return f"{process.label} is kept busy by {_name(spinning)}"


def _end_of_waiting_chain(process: Process, tree: list[Process], first_pid: int) -> str | None:
    if process.pid != first_pid:
        return None
    last = process
    while last.threads[0].wait_channel in ("do_wait", "sigsuspend"):
        children = [each for each in tree if each.parent == last.pid]
        if len(children) != 1:
            return None
        last = children[0]
    main, *others = last.threads
    if others and "futex" in main.wait_channel and not main.frames:
        return f"the main thread of {last.label} waits for a lock or for {_name(others)}"
    if last is process:
        return f"{last.label} is {_whereabouts(main)}" if main.frames else None
    return f"the command waits for {last.label}, which is {_whereabouts(main)}"


def _name(threads: list[Thread]) -> str:
    names = [f'"{each.name}" ({each.id}, {_whereabouts(each)})' for each in threads[:_MOST_NAMED]]
    if len(threads) == 1:
        return f"thread {names[0]}"
    more = f" and {len(threads) - len(names)} more" if len(threads) > len(names) else ""
    return f"one of the threads {', '.join(names)}{more}"


def _whereabouts(thread: Thread) -> str:
    own = next((frame for frame in thread.frames if not _is_standard(frame)), None)
    return f"{thread.activity.split()[0]} in {own}" if own else thread.activity


def _is_standard(frame: str) -> bool:
    return frame.partition(" (")[2].startswith(_STANDARD_WAITS)
