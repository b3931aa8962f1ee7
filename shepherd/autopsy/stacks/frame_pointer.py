"""Finds x86-64's frame pointer, which /proc does not show, from a function's code and its stack."""

import re
import struct
from collections.abc import Callable, Iterator

FRAME_POINTER = 6  # DWARF's number

_LONGEST_FUNCTION = 1 << 16
_MOST_WORDS_SEARCHED = 1 << 14
_PROLOGUE_BYTES = 64
_SETS_POINTER = b"\x48\x89\xe5"  # mov %rsp,%rbp
_PUSH = rb"\x41?[\x50-\x57]"
# Pushes, and then `sub $N,%rsp`, before which an optimiser may have put other instructions.
_MAKES_ROOM = re.compile(
    rb"((?:%s)*)(?:[^\xe8]{0,32}?\x48(?:\x83\xec([\0-\x7f])|\x81\xec(...\0)))?" % _PUSH, re.DOTALL
)
_INDIRECT_CALL = re.compile(
    rb"\xff([\x10-\x13\x16\x17\xd0-\xd7]|[\x14\x50-\x57].|\x54..|[\x15\x90-\x97].{4}|\x94.{5})\Z",
    re.DOTALL,
)
_LINKERS_STUB = re.compile(rb"(\xf3\x0f\x1e\xfa)?\xf2?\xff\x25")


def likely_frame_pointers(
    counter: int,
    stack_pointer: int,
    code_start: int,
    read: Callable[[int, int], bytes],
    is_code: Callable[[int], object],
) -> Iterator[int]:
    """Of the function at `counter`: places on the stack that a return address follows.

    Variables that are not yet set hold the return addresses of earlier calls. So the room that the
    prologue makes is skipped; beyond it, as after alloca, the call must fit the function.
    """
    start = max(code_start, counter - _LONGEST_FUNCTION)
    code = read(start, counter - start)
    at = code.rfind(_SETS_POINTER)
    if at < 0 or not (room := _MAKES_ROOM.match(code, at + len(_SETS_POINTER))):
        return
    lowest = stack_pointer + 8 * len(re.findall(_PUSH, room[1]))
    lowest += int.from_bytes(room[2] or room[3] or b"", "little")
    stack = read(lowest + 8, 8 * _MOST_WORDS_SEARCHED)
    for index, (address,) in enumerate(struct.iter_unpack("Q", stack[: len(stack) & ~7])):
        if not is_code(address):
            continue
        before = read(address - 7, 7)
        if before[2:3] == b"\xe8":
            called = address + int.from_bytes(before[3:], "little", signed=True)
            entry = called - start
            is_this_one = 0 <= at - entry == code[entry:][:_PROLOGUE_BYTES].find(_SETS_POINTER)
            if not index or is_this_one or _LINKERS_STUB.match(read(called, 8)):
                yield lowest + 8 * index
        elif _INDIRECT_CALL.search(before):
            yield lowest + 8 * index
