"""The autopsy as text and as data. What matters most comes first, since a long text is cut."""

import itertools
import json
import os
from collections.abc import Iterator

from ...common.jobs.autopsy import CAUSE_HEADING, NO_CAUSE_HEADING, ranges
from ...common.protocol.autopsy import AutopsyResult, Subject
from ...common.text import printable, without_ci_commands
from .cause import LikelyCause
from .model import CodeOrigin, Frame, Kind, Process, Thread
from .sentences import activity

_LONGEST_TEXT = 1 << 16
_LONGEST_CAUSE = 4000
_LONGEST_DATA = 1 << 24
_MOST_STACKS = 12
_MOST_FRAMES = 24
_MOST_EDGES = 2000  # from one thread
_MOST_PROCESS_LINES = 80
_TAIL_LINES = 10
_LONGEST_LINE = 200
_DEEPEST_INDENT = 20
_GPU_DEVICES = ("/dev/nvidia", "/dev/dri/", "/dev/kfd", "/dev/accel/")


def write(
    subject: Subject,
    tree: list[Process],
    cause: LikelyCause,
    notes: list[str],
    tails: dict[str, bytes],
) -> AutopsyResult:
    """`tails` is by heading."""
    paragraph = cause.text[:_LONGEST_CAUSE]
    stacks = _merged_stacks(tree, cause)
    lines = [f"Autopsy: {printable(subject.detail)}."]
    lines += [f"{CAUSE_HEADING if cause.culprits else NO_CAUSE_HEADING}{paragraph}."]
    lines += [*map(printable, notes), *_stacks_section(stacks, cause)]
    for heading, tail in tails.items():
        last = [
            f"  | {printable(line[-_LONGEST_LINE:])}" for line in tail.splitlines()[-_TAIL_LINES:]
        ]
        lines += [f"{heading}:", *last] if last else []
    lines += [*_tree_section(tree, len(subject.pids)), *_holders_section(tree, subject)]
    text = without_ci_commands("\n".join(lines)).encode(errors="replace")
    if len(text) > _LONGEST_TEXT:
        text = text[: _LONGEST_TEXT - 16].rpartition(b"\n")[0] + b"\n(cut short)"
    data = _as_data(tree, cause, stacks, notes) if subject.with_data else ""
    return AutopsyResult(
        text=text.decode(),
        cause=paragraph if cause.culprits else "",
        is_deadlock=cause.is_deadlock,
        standstills=cause.standstills,
        data=data if len(data) <= _LONGEST_DATA else "",
    )


def _merged_stacks(tree: list[Process], cause: LikelyCause) -> list[list[Thread]]:
    """The culprits' first, then those on the way to them, then the rarest."""
    groups: dict[object, list[Thread]] = {}
    for thread in (thread for process in tree for thread in process.threads if thread.frames):
        kind = Kind.RUNNING if thread.place.startswith("MPI_") else thread.wait.kind
        groups.setdefault((*thread.frames, kind), []).append(thread)
    culprits, involved = set(cause.culprits), set(cause.involved)
    return sorted(
        groups.values(),
        key=lambda group: (
            culprits.isdisjoint(group),
            involved.isdisjoint(group),
            -group[0].origin,
            len(group),
        ),
    )


def _stacks_section(stacks: list[list[Thread]], cause: LikelyCause) -> list[str]:
    culprits, involved = set(cause.culprits), set(cause.involved)
    shown = [
        group
        for group in stacks
        if group[0].origin == CodeOrigin.OWN
        or (group[0].origin == CodeOrigin.LIBRARY and any(frame.line for frame in group[0].frames))
        or (group[0].origin == CodeOrigin.LIBRARY and not involved.isdisjoint(group))
        or not culprits.isdisjoint(group)
    ]
    lines = ["Stacks:"] if shown else []
    for group in shown[:_MOST_STACKS]:
        lines += [f"  {_heading(group)}:", *(f"    {line}" for line in _folded(group[0].frames))]
    if rest := shown[_MOST_STACKS:]:
        lines.append(f"  and {len(rest)} more stacks, of {sum(map(len, rest))} threads")
    hidden = sum(map(len, stacks)) - sum(map(len, shown))
    if shown and hidden:
        lines.append(f"  not shown: {hidden} in the code of runtimes and system programs")
    return lines


def _heading(group: list[Thread]) -> str:
    first, ranks = group[0], [each.process.rank for each in group]
    rank = f" (rank {ranges([it for it in ranks if it is not None])})" if None not in ranks else ""
    if len(group) == 1:
        return f"{first.label}{rank}, {activity(first, first.wait.on)}"
    pids = {thread.process.pid for thread in group}
    where = f"processes {ranges(list(pids))}" if len(pids) > 1 else first.process.label
    return f"{len(group)} {first.noun}s of {where}{rank}, {_doing(first)}"


def _doing(thread: Thread) -> str:
    """Without naming for whom, so that it can stand for many."""
    wait = thread.wait
    if wait.kind == Kind.CHILD:
        return "waiting for a child"
    if wait.kind == Kind.THREAD and wait.on:
        return f"waiting for a {wait.on[0].noun}"
    if len(wait.channels) > 1:
        return "waiting on several descriptors"
    return wait.text.removesuffix(",")


def _folded(frames: list[Frame]) -> list[str]:
    lines = []
    for origin, run in itertools.groupby(frames, lambda frame: frame.origin):
        texts = [str(frame)[:_LONGEST_LINE] for frame, _ in itertools.groupby(run)]
        if origin != CodeOrigin.OWN and len(texts) > 5:
            texts[2:-2] = [f"... {len(texts) - 4} frames"]
        lines += texts
    return lines[:_MOST_FRAMES] + (["..."] if lines[_MOST_FRAMES:] else [])


def _tree_section(tree: list[Process], total: int) -> list[str]:
    pids = {process.pid for process in tree}
    tops = [process for process in tree if process.parent not in pids]
    lines, shown = ["Processes:"], 0
    waiting = [(group, 1) for group in reversed(_alike(tops))]
    while waiting and len(lines) <= _MOST_PROCESS_LINES:
        group, depth = waiting.pop()
        first, indent = group[0], "  " * min(depth, _DEEPEST_INDENT)
        threads = sum(thread.noun == "thread" for thread in first.threads)
        state = (first.ending or _doing(first.main)) + (f"; {threads} threads" * (threads > 1))
        count = f" ({len(group)} processes)" if group[1:] else ""
        lines.append(f"{indent}{ranges([it.pid for it in group])}{count} [{state}] {first.command}")
        shown += len(group)
        children = [child for process in group for child in process.children]
        waiting += [(each, depth + 1) for each in reversed(_alike(children))]
    return lines + ([f"  and {total - shown} more"] if total > shown else [])


def _alike(processes: list[Process]) -> list[list[Process]]:
    groups: dict[object, list[Process]] = {}
    for each in processes:
        groups.setdefault((each.command, _doing(each.main), each.main.place), []).append(each)
    return sorted(groups.values(), key=len)


def _holders_section(tree: list[Process], subject: Subject) -> Iterator[str]:
    outputs = {*subject.output_links, *map(os.fsdecode, subject.output_files)} - {"", os.devnull}
    holders, gpus = [], dict[str, list[int]]()
    for process in tree:
        descriptors = process.descriptors.values()
        if any(each.writes and each.link in outputs for each in descriptors):
            holders.append(process.pid)
        if devices := sorted({it.link for it in descriptors if it.link.startswith(_GPU_DEVICES)}):
            gpus.setdefault(printable(" ".join(devices)), []).append(process.pid)
    if holders:
        yield f"Output is held open by: {ranges(holders)}"
    for names, pids in gpus.items():
        yield f"GPU devices held by {ranges(pids)}: {names}"


def _as_data(
    tree: list[Process], cause: LikelyCause, stacks: list[list[Thread]], notes: list[str]
) -> str:
    threads = [thread for process in tree for thread in process.threads]
    found = {
        "text": cause.text[:_LONGEST_CAUSE],
        "deadlock": cause.is_deadlock,
        "threads": [thread.key for thread in cause.culprits],
    }
    return json.dumps(
        {
            "cause": found if cause.culprits else None,
            "notes": notes,
            "processes": [
                {"pid": it.pid, "parent": it.parent, "command": it.command, "rank": it.rank}
                for it in tree
            ],
            "graph": [
                {
                    "thread": thread.key,
                    "pid": thread.process.pid,
                    "name": thread.name,
                    "wait": thread.wait.kind,
                    "text": activity(thread, thread.wait.on),
                    "on": [each.key for each in thread.wait.on[:_MOST_EDGES]],
                }
                for thread in threads
            ],
            "stacks": [
                {
                    "threads": [thread.key for thread in group],
                    "frames": [
                        frame._asdict() | {"origin": frame.origin.name.lower()}
                        for frame in group[0].frames
                    ],
                }
                for group in stacks
            ],
        }
    )
