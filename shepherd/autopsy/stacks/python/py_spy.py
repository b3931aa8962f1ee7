"""Stacks from py-spy, where it is installed, for the Pythons whose layout `cpython` lacks."""

import os
import re
import shutil
import subprocess

from .....common.bootstrap import own_interpreter
from .....common.text import printable
from ...model import Kind, Process, Wait
from .frames import frame_of
from .threads import thread_with

_SECONDS_EACH = 3.0
_THREAD = re.compile(r'Thread (0x\w+|\d+)(?: \([^)]*\))?(?:: "(.*)")?')
_FRAME = re.compile(r"^    (.*) \((.*):(\d{1,9})\)$", re.MULTILINE)


def add_stacks(process: Process) -> bool:
    path = f"{os.path.dirname(own_interpreter()[-1])}:{os.environ.get('PATH', '')}"
    folders = ":".join(folder for folder in path.split(":") if os.path.isabs(folder))
    if not (program := shutil.which("py-spy", path=folders)):
        return False
    command = [program, "dump", "--nonblocking", "--full-filenames", f"--pid={process.pid}"]
    try:
        dump = subprocess.run(command, env={}, capture_output=True, timeout=_SECONDS_EACH).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False
    threads = {thread.id: thread for thread in process.threads}
    for block in re.split(r"\n(?=Thread )", dump.decode(errors="replace"))[1:]:
        heading = _THREAD.match(block)
        number = int(heading[1], 0) if heading else 0  # a thread's id, or else its pthread_t
        if heading and (thread := threads.get(number) or thread_with(process, number)):
            thread.name = printable(heading[2] or thread.name)
            thread.frames = [
                frame_of(name, file, int(n)) for name, file, n in _FRAME.findall(block)
            ]
    if any(frame.function == "threading._shutdown" for frame in process.main.frames):
        text = "at the end of its program, and waiting for a thread to end,"
        process.main.wait = Wait(Kind.SOME_THREAD, text)
    return any(thread.frames for thread in process.threads)
