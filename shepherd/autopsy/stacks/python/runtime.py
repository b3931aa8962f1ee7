"""Finds the interpreter in a process: its release, and the address of its `_PyRuntime`."""

import re

from ...model import Process
from ..exports import addresses_in
from .cpython import LAYOUTS, Interpreter

_INTERPRETER = re.compile(r"/(?:lib)?python(?:3\.(\d{1,2}))?[^/]*$")
_FREE_THREADED = 16  # in the table of offsets with which the runtime starts, from 3.13


def is_python(process: Process) -> bool:
    return any(each.executable and _INTERPRETER.search(each.path) for each in process.mappings)


def find_interpreter(process: Process) -> Interpreter | None:
    """None for a release or a build whose layout is not known."""
    memory = process.memory
    for mapping in process.mappings:
        named = _INTERPRETER.search(mapping.path)
        symbols = addresses_in(process, mapping) if named and not mapping.offset else {}
        if named and (runtime := symbols.get(b"_PyRuntime")):
            minor = int(named[1] or 0)
            if b"Py_Version" in symbols:
                minor = memory.number(symbols[b"Py_Version"]) >> 16 & 0xFF
            if minor in LAYOUTS and not (minor >= 13 and memory.word(runtime + _FREE_THREADED)):
                return Interpreter(memory, minor, runtime)
    return None
