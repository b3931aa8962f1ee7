"""A child that makes a prepared list of system calls, and costs a fifth of a fork of Python.

It shares our memory until it calls exec. syscall_list.c is optional, and only for x86-64.
"""

import ctypes
import functools
import os
import struct

from ...common.linux.files import read_file
from ...common.linux.syscalls import CLONE_INTO_CGROUP, CloneArguments, signal

LINE = 3  # where the child says "!" if a call fails, or if it comes to the end of the list

_NUMBERS = {
    "write": 1,
    "open": 2,
    "close": 3,
    "rt_sigprocmask": 14,
    "dup2": 33,
    "execve": 59,
    "chdir": 80,
    "umask": 95,
    "setuid": 105,
    "setgid": 106,
    "setsid": 112,
    "setgroups": 116,
    "setrlimit": 160,
    "dup3": 292,
    "close_range": 436,
    "refuse_fifo": 1 << 20,  # syscall_list.c's own
}
_CLONE_VM = 0x100
_ARGUMENTS = 4
_END = struct.pack("q", -1)
_BYTES_OFFSET = bytes.__basicsize__ - 1  # from a bytes object to its contents
_STACK_BYTES = 1 << 14
_Stack = ctypes.c_char * _STACK_BYTES


def _load() -> "ctypes._NamedFuncPointer | None":
    try:
        return ctypes.PyDLL(f"{os.path.dirname(__file__)}/libsyscall_list.so").start_call_list
    except (OSError, AttributeError):
        return None


_start = _load()


def is_usable() -> bool:
    # With suid_dumpable at 1, the job's user could trace the child, and so reach our memory.
    return _start is not None and read_file("/proc/sys/fs/suid_dumpable") in (b"0\n", b"2\n")


@functools.lru_cache(maxsize=64)  # most calls are the same for every task
def _pack_call(
    name: str, arguments: tuple[int | bytes, ...], tolerated: int
) -> tuple[bytes, object]:
    """The call, and the objects that it points into, which must live as long as it does."""
    words = [each if isinstance(each, int) else id(each) + _BYTES_OFFSET for each in arguments]
    padding = [0] * (_ARGUMENTS - len(words))
    return pack("q", [_NUMBERS[name], tolerated, *words, *padding]), arguments


class CallList:
    """Keep it until the child has been reaped: the child reads this memory and runs on it."""

    def __init__(self) -> None:
        self._calls: list[tuple[bytes, object]] = []
        self._kept: list[object] = []

    def add(self, name: str, *arguments: int | bytes, tolerated: int = 0) -> None:
        """Bytes are passed by their address, with a NUL after them."""
        self._calls.append(_pack_call(name, arguments, tolerated))

    def strings(self, strings: list[bytes]) -> bytes:
        """An array such as argv."""
        self._kept.append(tuple(strings))
        return pack("q", [*map(_BYTES_OFFSET.__add__, map(id, strings)), 0])

    def start(self, cgroup: str | None) -> int | None:
        """Returns the child's pid, or None if the kernel refuses. `cgroup` is a v2 folder."""
        assert _start is not None
        stack, calls = _Stack(), b"".join([call for call, _ in self._calls]) + _END
        self._kept += [stack, calls]
        base = (ctypes.addressof(stack) + 15) & ~15
        arguments = CloneArguments(_CLONE_VM, 0, 0, 0, signal.SIGCHLD, base, _STACK_BYTES - 16)
        if cgroup is not None:
            arguments[0] |= CLONE_INTO_CGROUP
            arguments[10] = os.open(cgroup, os.O_PATH | os.O_DIRECTORY)
        pid: int = _start(arguments, ctypes.c_long(ctypes.sizeof(arguments)), calls)
        if cgroup is not None:
            os.close(arguments[10])
        return pid if pid > 0 else None


def pack(code: str, numbers: list[int]) -> bytes:
    return struct.pack(f"{len(numbers)}{code}", *numbers)
