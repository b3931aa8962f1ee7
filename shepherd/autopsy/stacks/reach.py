"""Whether a thread of a compiled program could get at the futex on which another waits.

As a conservative garbage collector does, it takes any word for a pointer. It starts from the
thread's stack, and goes on through data, and through what the program's x86-64 code refers to.
"""

import functools
import re
import time
from collections.abc import Callable

from ..model import CodeOrigin, Process, StackCopy, Thread
from .libdw import Extent

_MOST_SECONDS = 0.5  # of CPU time, for one process
_DEEPEST = 4  # pointers
_OBJECT_BYTES = 256  # of one whose size is not known
_FUTEX_WITHIN = 64  # bytes of the start of a condition variable or the like
_DESCRIPTOR_WORDS = 288
_LARGEST = 1 << 16  # object or function
# After a call, a jump or a mode byte for %rip, a distance; after `mov $`, perhaps an address.
_REFERENCE = re.compile(
    rb"[\xe8\xe9\x05\x0d\x15\x1d\x25\x2d\x35\x3d\xb8-\xbf](?=(.{4}))", re.DOTALL
)


class Reach:
    def __init__(self, process: Process, extent_at: Callable[[int], Extent | None]) -> None:
        """`extent_at` gives the program's own function or variable that has an address.

        A function of the runtime has no size, and so is not followed.
        """
        self._process = process
        self._extent_at = functools.cache(extent_at)
        self._addresses: dict[Thread, set[int] | None] = {}
        self._seconds_left = _MOST_SECONDS

    def is_beyond(self, waiter: Thread, other: Thread) -> bool:
        own = [frame for frame in other.frames if frame.origin != CodeOrigin.RUNTIME]
        if not own or not all(it.function and it.origin == CodeOrigin.OWN for it in own):
            return False
        if other not in self._addresses:
            began = time.process_time()
            self._addresses[other] = self._from(other, began + self._seconds_left)
            self._seconds_left -= time.process_time() - began
        if not (found := self._addresses[other]) or not waiter.call:
            return False
        futex = waiter.call.arguments[0]
        if variable := self._extent_at(futex):
            return not any(variable.start <= each <= futex for each in found)
        shared = found.intersection(_words_on_stack(waiter))  # as is the start of a large object
        return not any(
            futex - each
            < (self._allocated(each) or (_LARGEST if each in shared else _FUTEX_WITHIN))
            for each in found
            if 0 <= futex - each < _LARGEST
        )

    def _from(self, thread: Thread, deadline: float) -> set[int] | None:
        memory = self._process.memory
        depths = dict.fromkeys(_words_on_stack(thread), 0)
        queue, scanned = list(depths), set[Extent]()
        for address in queue:
            if time.process_time() > deadline:
                return None
            extent, depth = self._extent_at(address), depths[address] + 1
            if extent in scanned or any(address in each for each in self._under_own_frames):
                continue
            if extent and extent.is_code:
                found, depth = self._referred_to_by(extent), 0
            elif extent:
                found = memory.words(extent.start, min(extent.size, _LARGEST) // 8)
            elif any(each.start <= address < each.end for each in self._process.mappings):
                found = memory.words(address, 1)  # an entry of the linker's table, if anything
            else:
                size = self._allocated(address) or _OBJECT_BYTES
                found = memory.words(address, size // 8) if depth <= _DEEPEST else []
            scanned.update([extent] if extent else [])
            fresh = dict.fromkeys((each for each in found if each not in depths), depth)
            depths |= fresh
            queue += fresh
        return set(depths)

    def _allocated(self, address: int) -> int:
        """The size of a block of glibc's malloc, which is in the word before, with three flags."""
        size = self._process.memory.word(address - 8) & ~7
        return size - 8 if not (address | size) % 16 and 32 <= size < _LARGEST else 0

    @functools.cached_property
    def _under_own_frames(self) -> list[range]:
        """A new thread inherits pointers into its creator's stack, where other calls are by now."""
        found = []
        for stack in filter(None, (thread.stack for thread in self._process.threads)):
            extents = enumerate(map(self._extent_at, _words_in(stack)))
            own = next((at for at, it in extents if it and it.is_code and it.size), 0)
            found.append(range(stack.start - _LARGEST, stack.start + 8 * own))
        return found

    def _referred_to_by(self, function: Extent) -> list[int]:
        found = []
        for match in _REFERENCE.finditer(self._process.memory.read(function.start, function.size)):
            number = int.from_bytes(match[1], "little", signed=True)
            is_absolute = 0xB8 <= match[0][0] <= 0xBF
            address = number if is_absolute else function.start + match.end(1) + number
            extent = self._extent_at(address)
            # Most bytes that look like a reference into the middle of a function are none.
            if not extent or not extent.is_code or extent.start == address:
                found.append(address)
        return found


def _words_on_stack(thread: Thread) -> list[int]:
    return [*thread.stack.registers.values(), *_words_in(thread.stack)] if thread.stack else []


def _words_in(stack: StackCopy) -> list[int]:
    """Up to the end of the thread's descriptor, which tops its stack and points to itself."""
    words = memoryview(stack.data[: len(stack.data) & ~7]).cast("Q").tolist()
    tops = (
        at for at, word in enumerate(words[:-2]) if word == words[at + 2] == stack.start + 8 * at
    )
    return words[: next(tops, len(words)) + _DESCRIPTOR_WORDS]
