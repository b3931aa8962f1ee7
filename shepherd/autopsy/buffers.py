"""Output that a process has printed but not yet written, which a kill would lose."""

import re

from ...common.linux.files import read_file
from .evidence.processes import folder_of
from .model import Process
from .stacks.exports import addresses_in

_GLIBC = re.compile(r"/libc[.-][^/]*$")
_BUFFERS_BY_ITSELF = re.compile(r"/(perl|ruby|python|tclsh)[\d.]*$")
_WRITE_BASE = 32  # in a FILE; the end of what has been put there follows
_LAST_BYTES = 4096


def held_by_c_library(process: Process) -> bytes:
    for mapping in process.mappings:
        if not mapping.offset and _GLIBC.search(mapping.path):
            stdout = addresses_in(process, mapping).get(b"_IO_2_1_stdout_")
            start, end = (stdout and process.memory.words(stdout + _WRITE_BASE, 2)) or (0, 0)
            start = max(start, end - _LAST_BYTES)
            return process.memory.read(start, end - start)
    return b""


def may_hold_output(process: Process) -> bool:
    """These interpreters have buffers of their own, unless they write to a terminal."""
    program = _BUFFERS_BY_ITSELF.search(process.mappings[0].path) if process.mappings else None
    stdout = process.descriptors.get(1)
    if not program or not stdout or stdout.link.startswith("/dev/"):
        return False
    variables = b"\0" + read_file(f"{folder_of(process)}/environ")
    return not (program[1] == "python" and re.search(rb"\0PYTHONUNBUFFERED=[^\0]", variables))
