"""Denies devices under cgroup v2, which has no file for that: the rule is a BPF program."""

import ctypes
import errno
import os
import struct
import sys
from collections.abc import Iterable

_SYS_BPF = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "ppc64le": 361, "s390x": 351}
_PROG_LOAD, _PROG_ATTACH = 5, 8
_PROG_TYPE_CGROUP_DEVICE, _ATTACH_CGROUP_DEVICE = 15, 6
_ALLOW_OVERRIDE = 1
_CHARACTER_DEVICE = 2
_LOAD_WORD, _AND, _MOVE, _JUMP_UNLESS_EQUAL, _EXIT = 0x61, 0x57, 0xB7, 0x55, 0x95
_VERDICT, _CONTEXT, _KIND, _MAJOR, _MINOR = range(5)  # registers

_syscall = ctypes.CDLL(None, use_errno=True).syscall


def attach(folder: str, denied: Iterable[int]) -> None:
    """Deny these character devices in a cgroup and beneath it, for as long as it exists.

    It replaces an earlier rule of ours there or above. Those of systemd and Slurm still hold.
    """
    code = ctypes.create_string_buffer(instructions := _program(denied))
    licence = ctypes.create_string_buffer(b"Apache-2.0")
    cgroup = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        addresses = map(ctypes.addressof, (code, licence))
        program = _bpf(
            _PROG_LOAD,
            struct.pack("IIQQ", _PROG_TYPE_CGROUP_DEVICE, len(instructions) // 8, *addresses),
        )
        try:
            rule = struct.pack("IIII", cgroup, program, _ATTACH_CGROUP_DEVICE, _ALLOW_OVERRIDE)
            _bpf(_PROG_ATTACH, rule)
        finally:
            os.close(program)
    except OSError as error:
        error.filename = f"a BPF device rule to {folder}"
        raise
    finally:
        os.close(cgroup)


def _program(denied: Iterable[int]) -> bytes:
    """Its context has three words: the access and the kind of device, the major, the minor."""
    steps = [
        _instruction(_LOAD_WORD, _KIND, _CONTEXT, offset=0),
        _instruction(_AND, _KIND, value=0xFFFF),
        _instruction(_LOAD_WORD, _MAJOR, _CONTEXT, offset=4),
        _instruction(_LOAD_WORD, _MINOR, _CONTEXT, offset=8),
    ]
    for device in denied:
        steps += [
            _instruction(_JUMP_UNLESS_EQUAL, _KIND, offset=4, value=_CHARACTER_DEVICE),
            _instruction(_JUMP_UNLESS_EQUAL, _MAJOR, offset=3, value=os.major(device)),
            _instruction(_JUMP_UNLESS_EQUAL, _MINOR, offset=2, value=os.minor(device)),
            _instruction(_MOVE, _VERDICT, value=0),
            _instruction(_EXIT),
        ]
    return b"".join([*steps, _instruction(_MOVE, _VERDICT, value=1), _instruction(_EXIT)])


def _instruction(
    operation: int, target: int = 0, source: int = 0, offset: int = 0, value: int = 0
) -> bytes:
    registers = source << 4 | target if sys.byteorder == "little" else target << 4 | source
    return struct.pack("BBhi", operation, registers, offset, value)


def _bpf(command: int, attributes: bytes) -> int:
    number = _SYS_BPF.get(os.uname().machine)
    if number is None:
        raise OSError(errno.ENOSYS, f"nostray does not know bpf(2) on {os.uname().machine}")
    result: int = _syscall(number, command, attributes, len(attributes))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
