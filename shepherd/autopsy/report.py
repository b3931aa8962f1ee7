"""Writes the autopsy in stages, so that a step that hangs costs only itself."""

import os
from collections.abc import Callable

from ...common.text import printable
from ..start.child_setup import switch_user
from ..watch.output import TAIL_BYTES, open_regular
from . import stacks
from .causes import likely_cause
from .evidence import Process, Subject, gather

_MOST_THREADS = 16
_MOST_STACKS = 8
_TAIL_LINES = 10
_LONGEST_LINE = 200
_DEEPEST_INDENT = 20


def write(subject: Subject, publish: Callable[[str], None]) -> None:
    """Runs in a helper process, whose user it changes at the end."""
    tree = gather(subject.pids)
    tails = _tail_section("Last output:", subject.tail)
    dumps: list[str] = []

    def publish_so_far() -> None:
        cause = likely_cause(tree, subject.first_pid)
        lines = [f"Autopsy: {printable(subject.detail)}."]
        lines += [f"Likely cause: {cause}."] if cause else []
        lines += _tree_section(tree, len(subject.pids)) + _holders_section(tree, subject)
        publish("\n".join(lines + tails + dumps))

    publish_so_far()
    owner_uid = subject.owner.uid if subject.owner else None
    pythons = [process for process in tree if stacks.runs_python(process, owner_uid)]
    if py_spy := stacks.find_py_spy():
        for process in pythons[:_MOST_STACKS]:
            dumps += [f"Python stacks of {process.label}:", stacks.add_stacks(py_spy, process)]
            publish_so_far()
    elif pythons:
        dumps.append("Python stacks need py-spy: pip install 'nostray[stacks]'.")
    if subject.owner and subject.output_files:
        publish_so_far()
        switch_user(subject.owner)
        for path in dict.fromkeys(subject.output_files):
            tails += _tail_section(f"Last output in {printable(path)}:", _read_tail(path))
    publish_so_far()


def _tree_section(tree: list[Process], total: int) -> list[str]:
    lines = ["Processes:"]
    pids = {process.pid for process in tree}
    waiting = [(process, 1) for process in reversed(tree) if process.parent not in pids]
    while waiting:
        process, depth = waiting.pop()
        lines += _describe(process, "  " * min(depth, _DEEPEST_INDENT))
        waiting += [(each, depth + 1) for each in reversed(tree) if each.parent == process.pid]
    return lines + ([f"  and {total - len(tree)} more"] if total > len(tree) else [])


def _describe(process: Process, indent: str) -> list[str]:
    threads = process.threads
    if len(threads) == 1:
        return [f"{indent}{process.pid} [{threads[0].activity}] {process.command}"]
    lines = [f"{indent}{process.pid} {process.command}"]
    for thread in threads[:_MOST_THREADS]:
        lines.append(f"{indent}  thread {thread.id} [{thread.activity}] {thread.name}")
    if len(threads) > _MOST_THREADS:
        lines.append(f"{indent}  and {len(threads) - _MOST_THREADS} more threads")
    return lines


def _holders_section(tree: list[Process], subject: Subject) -> list[str]:
    outputs = {*subject.output_links, *map(os.fsdecode, subject.output_files)} - {"", os.devnull}
    holders = [str(process.pid) for process in tree if process.writes & outputs]
    lines = [f"Output is held open by: {' '.join(holders)}"] if holders else []
    for process in tree:
        if process.gpus:
            lines.append(f"GPU devices held by {process.pid}: {printable(' '.join(process.gpus))}")
    return lines


def _tail_section(heading: str, tail: bytes) -> list[str]:
    lines = tail.splitlines()[-_TAIL_LINES:]
    return (
        [heading, *(f"  | {printable(line[-_LONGEST_LINE:])}" for line in lines)] if lines else []
    )


def _read_tail(path: bytes) -> bytes:
    fd = open_regular(path)
    if fd is None:
        return b""
    return os.pread(fd, TAIL_BYTES, max(0, os.fstat(fd).st_size - TAIL_BYTES))
