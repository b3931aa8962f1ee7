"""Stacks from py-spy, where it is installed, for the Pythons whose layout `cpython` lacks."""

import os
import re
import shutil
import subprocess

from ....common.bootstrap import own_interpreter
from ....common.text import printable
from ..model import Process
from .python import frame_of

_SECONDS_EACH = 3.0
_THREAD = re.compile(r'Thread (\d+) \([^)]*\)(?:: "(.*)")?')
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
        alone = process.main if len(threads) == 1 else None
        if thread := threads.get(int(heading[1])) if heading else alone:
            thread.name = printable((heading and heading[2]) or thread.name)
            thread.frames = [
                frame_of(name, file, int(n)) for name, file, n in _FRAME.findall(block)
            ]
    return any(thread.frames for thread in process.threads)
