"""Copies the top of a thread's stack, and pauses the thread only if it is running.

A pause takes a sleeping thread out of its call. epoll_wait then fails, a write ends early, and a
futex wait returns if the word has changed since it began, as that of Rust's Condvar often has.
"""

import os
import time

from .. import access
from ..memory import Reader
from ..model import StackCopy, SystemCall, Thread
from .processes import current_call, switches_of

# DWARF's number for the stack pointer; and where ptrace has each register, and the program counter.
STACK_POINTER, _REGISTERS, _PROGRAM_COUNTER = {
    "x86_64": (7, (10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16), 16),
    "aarch64": (31, tuple(range(32)), 32),
}.get(os.uname().machine, (0, (), 0))
_COPIED_BYTES = 1 << 15  # the frames beyond change seldom, and are read in place
_LOOKS, _LOOKS_BEFORE_A_PAUSE, _BETWEEN_LOOKS = 8, 2, 0.001


def copy_stack(thread: Thread, reader: Reader, may_pause: bool) -> StackCopy | None:
    for look in range(_LOOKS):
        switches = switches_of(thread)
        if call := current_call(thread, reader):
            copy = _copy_at(call, thread)
            # The call alone is no proof: it may have run over its stack, and come back to the same.
            if current_call(thread, reader) and switches_of(thread) == switches:
                return copy
        # A writer counts as running whenever its reader has made room, though still in its call.
        may_pause &= not any(it and it.name == "write" for it in (call, thread.call))
        if may_pause and (look >= _LOOKS_BEFORE_A_PAUSE or (thread.state == "R" and not call)):
            if snapshot := reader.read(access.SNAPSHOT, thread.process.pid, thread.id):
                return _copy_in(snapshot)
            may_pause = False
        time.sleep(_BETWEEN_LOOKS)
    # One that wakes all the time can elude every look. It goes back to where it was seen asleep.
    return thread.call and _copy_at(thread.call, thread)


def _copy_at(call: SystemCall, thread: Thread) -> StackCopy:
    data = thread.process.memory.read(call.stack_pointer, _COPIED_BYTES)
    registers = {STACK_POINTER: call.stack_pointer}
    return StackCopy(call.program_counter, registers, call.stack_pointer, data)


def _copy_in(snapshot: bytes) -> StackCopy:
    words = memoryview(snapshot[: access.REGISTER_BYTES]).cast("Q")
    registers = {number: words[at] for number, at in enumerate(_REGISTERS)}
    data = snapshot[access.REGISTER_BYTES :]
    return StackCopy(words[_PROGRAM_COUNTER], registers, registers[STACK_POINTER], data)
