"""Lays out the launcher's memory, so that what a shepherd writes to lies on few pages.

A shepherd gets its own copy of each page on which it so much as uses an object, since that changes
the object's reference count. None of this alters what any code does.
"""

import ctypes
import gc
import sys
from collections.abc import Callable
from types import CodeType, FunctionType

# CPython's allocator for small objects: a pool holds blocks of one size, after a header.
_BLOCK_SIZES = range(16, 513, 16)
_POOL_BYTES, _HEADER_BYTES = 1 << 14, 48
_MOST_PLUGS = 2000  # of each size, should the allocator be another

_allocate = ctypes.pythonapi.PyObject_Malloc
_allocate.argtypes, _allocate.restype = [ctypes.c_size_t], ctypes.c_size_t


def plug_holes() -> None:
    """Takes every free block among today's objects, so that the next ones lie together."""
    gc.collect()
    for size in _BLOCK_SIZES:
        for _ in range(_MOST_PLUGS):
            address = _allocate(size)
            if address % _POOL_BYTES == _HEADER_BYTES and 0 < _allocate(size) - address <= 3 * size:
                break


def gather_code(work: Callable[[], None]) -> None:
    """Does `work`, and then moves the code that it ran out from among the code that it did not."""
    ran: dict[int, CodeType] = {}
    sys.setprofile(lambda frame, *_: ran.setdefault(id(frame.f_code), frame.f_code))
    try:
        work()
    finally:
        sys.setprofile(None)
    functions = [it for it in gc.get_objects() if type(it) is FunctionType]
    copies: dict[int, CodeType] = {}

    def copy(code: CodeType) -> CodeType:
        if id(code) not in copies:
            constants = code.co_consts
            if CodeType in map(type, constants):
                constants = tuple(copy(it) if type(it) is CodeType else it for it in constants)
            copies[id(code)] = code.replace(co_consts=constants)
        return copies[id(code)]

    plug_holes()
    for function in functions:
        if id(function.__code__) in ran:
            function.__code__ = copy(function.__code__)
