"""Finds a few exported symbols without libdw, so that Python's stacks need nothing of the host."""

import os
import struct

from ...watch.output import open_regular
from ..model import Mapping, Process
from .native import path_of

_WANTED = (b"_PyRuntime\0", b"Py_Version\0", b"_IO_2_1_stdout_\0")
_SECTION = struct.Struct("4xI16xQQI20x")  # its type, offset, size and linked section
_SYMBOL = struct.Struct("I2xHQ8x")  # its name, section and address
_DYNAMIC_SYMBOLS, _SHARED_OBJECT = 11, 3
_LONGEST_TABLE = 1 << 24

_symbols_by_file: dict[str, dict[bytes, int]] = {}


def addresses_in(process: Process, first: Mapping) -> dict[bytes, int]:
    """`first` is where a file starts in the process."""
    is_moved = process.memory.number(first.start + 16, 2) == _SHARED_OBJECT
    bias = first.start if is_moved else 0
    return {name: bias + address for name, address in _symbols_of(process, first).items()}


def _symbols_of(process: Process, mapping: Mapping) -> dict[bytes, int]:
    if mapping.identity not in _symbols_by_file:
        _symbols_by_file[mapping.identity] = {}
        if (fd := open_regular(os.fsencode(path_of(process, mapping)))) is not None:
            try:
                _symbols_by_file[mapping.identity] = _exported_by(fd)
            except (OSError, OverflowError, IndexError, struct.error):
                pass
            os.close(fd)
    return _symbols_by_file[mapping.identity]


def _exported_by(fd: int) -> dict[bytes, int]:
    def read(offset: int, size: int) -> bytes:
        return os.pread(fd, min(size, _LONGEST_TABLE), offset)

    magic, start, count = struct.unpack("5s35xQ12xH2x", read(0, 64))
    sections = list(_SECTION.iter_unpack(read(start, count * _SECTION.size)))
    found = {}
    for kind, offset, size, linked in sections if magic == b"\x7fELF\2" else ():
        if kind == _DYNAMIC_SYMBOLS:
            names = read(*sections[linked][1:3])
            for name, section, address in _SYMBOL.iter_unpack(read(offset, size)):
                if section and names.startswith(_WANTED, name):
                    found[names[name : names.index(0, name)]] = address
    return found
