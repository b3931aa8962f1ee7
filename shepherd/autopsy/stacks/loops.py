"""Tells a loop that sleeps and looks again from one long sleep."""

import ast
import functools
import os
import re

from ....common.linux.files import read_file
from ....common.text import printable
from ...watch.output import open_regular
from ..evidence.processes import folder_of
from ..model import CodeOrigin, Frame, Kind, Process, Thread, Wait

_POLLING = "in a loop that sleeps and looks again"
_LONGEST_SOURCE = 1 << 18
_SHELLS = ("bash", "dash", "sh", "ksh", "zsh", "busybox")
_SCRIPT_DESCRIPTORS = (255, 10)  # where bash and dash keep the script that they run
_SHELL_WORD = re.compile(rb"(?:^|[;&|({]|\bdo|\bthen)[ \t]*(while|until|for|done|sleep)\b", re.M)


def find_loops(process: Process) -> None:
    for thread in process.threads:
        if thread.wait.text == "sleeping" and (thread.woke or _is_in_python_loop(thread)):
            thread.wait, thread.ends_soon = Wait(Kind.SLEEP, _POLLING), True
    wait = process.main.wait
    sleeps = wait.kind == Kind.CHILD and [each.process.name for each in wait.on] == ["sleep"]
    if sleeps and process.mappings and os.path.basename(process.mappings[0].path) in _SHELLS:
        _find_shell_loop(process)


def _is_in_python_loop(thread: Thread) -> bool:
    own = [
        each
        for each in thread.frames
        if each.origin == CodeOrigin.OWN and each.file.endswith(".py")
    ]
    return any(
        frame.line in loop
        for frame in own[:1]
        for loop in _while_loops(_source(thread.process, frame.file))
    )


@functools.lru_cache(maxsize=16)
def _while_loops(source: bytes) -> list[range]:
    try:
        loops = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.While)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    return [range(node.lineno, (node.end_lineno or 0) + 1) for node in loops]


def _find_shell_loop(shell: Process) -> None:
    """Only if each `sleep` in the script is in such a loop, since which one runs is not known."""
    words = read_file(f"{folder_of(shell)}/cmdline").split(b"\0")
    files = [shell.descriptors[fd].link for fd in _SCRIPT_DESCRIPTORS if fd in shell.descriptors]
    if len(words) > 2 and re.fullmatch(rb"-\w*c", words[1]):
        file, script = "-c", words[2]
    elif files or (files := [os.fsdecode(it) for it in words[1:] if it[:1] not in b"-+"]):
        # A subshell has closed the script, but still has its name.
        file, script = files[0], _source(shell, files[0])
    else:
        return
    command = shell.main.wait.on[0].process.command
    loops: list[bytes] = []
    sleeps = []
    once = set() if shell.main.wait.on[0].ends_soon else {b"for"}  # long sleeps are no retries
    for found in _SHELL_WORD.finditer(script):
        argument = re.match(rb" +([\d.]+[smhd]?)(?!\w)", script[found.end() : found.end() + 20])
        if found[1] == b"done":
            del loops[-1:]
        elif found[1] != b"sleep":
            loops.append(found[1])
        elif not argument or command == f"sleep {argument[1].decode()}":
            sleeps.append((script.count(b"\n", 0, found.end()) + 1, bool(set(loops) - once)))
    if sleeps and all(in_loop for _, in_loop in sleeps):
        shell.main.wait = Wait(Kind.SLEEP, f"{_POLLING} ({command})")
        shell.main.ends_soon = True
        if len(sleeps) == 1 and file != "-c":
            shell.main.frames = [Frame("", printable(file), sleeps[0][0], CodeOrigin.OWN)]


def _source(process: Process, path: str) -> bytes:
    start = "root" if path.startswith("/") else "cwd/"
    fd = open_regular(os.fsencode(f"{folder_of(process)}/{start}{path}"))
    if fd is None:
        return b""
    try:
        return os.read(fd, _LONGEST_SOURCE)
    finally:
        os.close(fd)
