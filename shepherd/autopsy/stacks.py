"""Python stacks, from py-spy, which reads a process's memory without stopping it."""

import os
import select
import sys
import time

from ...common.linux import syscalls
from ...common.linux.files import read_link
from ...common.text import printable
from .evidence import Process

_SECONDS_EACH = 4.0
_MOST_FRAMES = 30


def find_py_spy() -> str | None:
    folders = [os.path.dirname(sys.executable), *os.environ.get("PATH", "").split(":")]
    paths = [f"{folder}/py-spy" for folder in folders if os.path.isabs(folder)]
    return next((path for path in paths if os.access(path, os.X_OK)), None)


def runs_python(process: Process, owner_uid: int | None) -> bool:
    """Only the owner's own: a set-user-id program's memory is not theirs to see."""
    try:
        if owner_uid not in (None, os.stat(f"/proc/{process.pid}/status").st_uid):
            return False
    except OSError:
        return False
    return "python" in os.path.basename(read_link(f"/proc/{process.pid}/exe"))


def add_stacks(py_spy: str, process: Process) -> str:
    """Returns py-spy's dump, or its complaint, and gives the threads their frames and names."""
    lines = _dump(py_spy, process.pid).decode(errors="replace").splitlines()
    stacks: list[tuple[str, list[str]]] = []
    for line in lines:
        if line.startswith("Thread "):
            stacks.append((printable(line), []))
        elif stacks and line.startswith(" ") and len(stacks[-1][1]) < _MOST_FRAMES:
            stacks[-1][1].append(printable(line.strip()))
    for heading, frames in stacks:
        for thread in process.threads:
            if heading.split()[1] == str(thread.id):
                thread.frames = frames
                thread.name = heading.partition('"')[2].rstrip('"') or thread.name
    if not stacks:
        return f"  py-spy failed: {printable(lines[0]) if lines else 'no answer'}"
    return "\n".join("\n    ".join([f"  {heading}", *frames]) for heading, frames in stacks)


def _dump(py_spy: str, pid: int) -> bytes:
    reader, writer = os.pipe()
    helper = os.getpid()

    def run() -> None:
        syscalls.die_with(helper)
        os.dup2(writer, 1)
        os.dup2(writer, 2)
        os.execve(py_spy, [py_spy, "dump", "--nonblocking", "--pid", str(pid)], {})

    child = syscalls.fork_to(run)
    os.close(writer)
    poll = select.poll()
    poll.register(reader, select.POLLIN)
    deadline, output = time.monotonic() + _SECONDS_EACH, b""
    while poll.poll(max(0, deadline - time.monotonic()) * 1000) and (data := os.read(reader, 8192)):
        output += data
    os.close(reader)
    os.kill(child, syscalls.signal.SIGKILL)
    os.waitpid(child, 0)
    return output
