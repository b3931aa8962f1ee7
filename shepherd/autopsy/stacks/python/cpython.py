"""Reads CPython's threads, frames and objects from a process's memory, without stopping it.

A profiler's dump would not do: the cause needs to know which thread is no daemon, who holds a
lock, and where the suspended coroutines are. The offsets are `offsetof` in each release's
headers, for 64-bit builds with the GIL.
"""

import itertools
import struct
from collections.abc import Iterator
from typing import NamedTuple

from ...memory import Memory

MOST_FRAMES = 200

_MOST_THREADS = 1000
_MOST_SLOTS = 256
_MOST_MEMBERS = 1000
_MOST_BASES = 20
_LONGEST_TEXT = 400
_OWNED_BY_C = 3  # from here up, a frame only marks where C called the interpreter
_MANAGED_DICT, _INLINE_VALUES, _IS_METACLASS = 1 << 4, 1 << 2, 1 << 31
_DERIVED_FROM = {1 << 25: b"list", 1 << 26: b"tuple", 1 << 29: b"dict"}
_IN_A_BLOCK = 64  # of a deque
_SUSPENDED = -1
_WRAPPERS = (b"_asyncio.FutureIter", b"async_generator_asend", b"async_generator_athrow")
_COROUTINES = (b"coroutine", b"async_generator")


class Layout(NamedTuple):
    interpreters: int  # in the runtime; from 3.13, these three are places in its table of offsets
    threads: int  # in an interpreter
    collector: int
    ident: int  # in a thread's state
    frame: int
    code: int  # in a frame
    instruction: int
    caller: int
    slots: int
    owner: int
    name: int  # in a code object
    file: int
    lines: int
    first_line: int
    bytecode: int
    coroutine: int  # where its frame is
    shared_keys: int  # in a class


LAYOUTS = {
    8: Layout(32, 8, 344, 176, 24, 32, 104, 24, 360, 0, 112, 104, 120, 40, 0, 16, 0),
    9: Layout(32, 8, 616, 176, 24, 32, 104, 24, 360, 0, 112, 104, 120, 40, 0, 16, 0),
    10: Layout(32, 8, 616, 176, 24, 32, 96, 24, 352, 0, 112, 104, 120, 40, 0, 16, 0),
    11: Layout(40, 16, 648, 152, 56, 32, 56, 48, 72, 69, 128, 112, 136, 72, 184, 80, 872),
    12: Layout(40, 72, 112, 136, 56, 0, 56, 8, 72, 70, 128, 112, 136, 68, 192, 72, 880),
    13: Layout(40, 72, 80, 152, 72, 0, 56, 8, 72, 70, 128, 112, 136, 68, 200, 72, 880),
    14: Layout(40, 72, 88, 152, 72, 0, 56, 8, 80, 74, 128, 112, 136, 68, 208, 72, 880),
}


class PythonFrame(NamedTuple):
    address: int
    code: int
    function: str
    file: str
    line: int


class Interpreter:
    def __init__(self, memory: Memory, minor: int, runtime: int) -> None:
        self.memory = memory
        self.minor = minor
        layout = LAYOUTS[minor]
        if minor >= 13:
            found = [memory.word(runtime + at) for at in layout[:3]]
            layout = layout._replace(interpreters=found[0], threads=found[1], collector=found[2])
        self._layout = layout
        self._address = memory.word(runtime + layout.interpreters)
        self._collector = (runtime if minor == 8 else self._address) + layout.collector
        self._type_names: dict[int, bytes] = {}
        self._names: dict[int, set[str]] = {}
        self._classes: dict[int, list[dict[str, int]]] = {}
        self._codes: dict[int, tuple[str, str, int, bytes]] = {}

    def thread_states(self) -> dict[int, int]:
        """Their addresses, by `threading.get_ident`. None are left once it has shut down."""
        states: dict[int, int] = {}
        state = self._address and self.memory.word(self._address + self._layout.threads)
        for _ in range(_MOST_THREADS):
            if not state or self.memory.word(state + 16) != self._address:
                break
            states[self.memory.word(state + self._layout.ident)] = state
            state = self.memory.word(state + 8)
        return states

    def stack(self, state: int) -> list[PythonFrame]:
        word, layout = self.memory.word, self._layout
        address = word(state + layout.frame)
        if self.minor in (11, 12):
            address = address and word(address + (8 if self.minor == 11 else 0))
        frames = []
        for _ in range(MOST_FRAMES):
            if not address:
                break
            if frame := self.frame_at(address):
                frames.append(frame)
            address = word(address + layout.caller)
        return frames

    def frame_at(self, address: int) -> PythonFrame | None:
        memory, layout = self.memory, self._layout
        if self.minor >= 12 and memory.number(address + layout.owner, 1) >= _OWNED_BY_C:
            return None
        code = memory.word(address + layout.code) & ~1
        if code not in self._codes:
            if self.type_of(code) != b"code":
                return None
            table = memory.word(code + layout.lines)
            self._codes[code] = (
                self.text(memory.word(code + layout.name)),
                self.file_of(code),
                memory.number(code + layout.first_line),
                memory.read(table + 32, min(memory.word(table + 16), 1 << 18)),
            )
        function, file, first, lines = self._codes[code]
        if self.minor >= 11:
            offset = memory.word(address + layout.instruction) - code - layout.bytecode
            line = _line_in_locations(lines, first, offset)
        else:
            offset = memory.number(address + layout.instruction)
            line = _line_in_pairs(lines, first, offset, self.minor)
        return PythonFrame(address, code, function, file, max(line, 0))

    def slots(self, frame: PythonFrame) -> list[int]:
        """Its variables, then its stack of values, whose upper part may be stale."""
        memory, start = self.memory, frame.address + self._layout.slots
        if self.minor <= 10:
            count = memory.word(frame.address + 16)
        elif self.minor <= 13:
            at = frame.code + self._layout.first_line
            count = memory.number(at - 4) + memory.number(at + 4)
        else:
            count = (memory.word(frame.address + 64) - start) // 8
        return [slot & ~1 for slot in memory.words(start, min(count, _MOST_SLOTS))]

    def awaited_by(self, suspended: PythonFrame) -> int:
        value = self.memory.word(self._top_of(suspended) - 8) & ~1
        return self.memory.word(value + 16) if self.type_of(value) in _WRAPPERS else value

    def _top_of(self, suspended: PythonFrame) -> int:
        """Where its stack of values ends."""
        memory, at = self.memory, suspended.address
        if self.minor == 10:
            return memory.word(at + 64) + 8 * memory.number(at + 80)
        if 11 <= self.minor <= 13:
            return at + self._layout.slots + 8 * memory.number(at + 64)
        return memory.word(at + (72 if self.minor < 10 else 64))

    def managers_in(self, suspended: PythonFrame) -> list[int]:
        """`async with` keeps a bound method on the stack; from 3.14, a function and its `self`."""
        count = (self._top_of(suspended) - suspended.address - self._layout.slots) // 8
        slots, word = self.slots(suspended)[: max(count, 0)], self.memory.word
        pairs = itertools.pairwise(slots if self.minor >= 14 else [])
        calls = [(word(it + 16), word(it + 24)) for it in slots if self.type_of(it) == b"method"]
        return [owner for function, owner in (*calls, *pairs) if self._is_exit(function)]

    def _is_exit(self, function: int) -> bool:
        if self.type_of(function) != b"function":
            return False
        code = self.parts_of_function(function)[0]
        return self.text(self.memory.word(code + self._layout.name)).endswith("__aexit__")

    def parts_of_function(self, function: int) -> list[int]:
        """Its code, its globals, its two kinds of defaults, and its closure."""
        offsets = (16, 24, 32, 40, 48) if self.minor < 10 else (48, 16, 56, 64, 72)
        return [self.memory.word(function + offset) for offset in offsets]

    def first_argument(self, frame: PythonFrame) -> int:
        return self.content_of(self.memory.word(frame.address + self._layout.slots) & ~1)

    def content_of(self, slot: int) -> int:
        return self.memory.word(slot + 16) if self.type_of(slot) == b"cell" else slot

    def names_in(self, code: int) -> set[str]:
        """Of the globals and attributes that it uses."""
        if code not in self._names:
            names = self.memory.word(code + (64 if self.minor <= 10 else 32))
            self._names[code] = set(map(self.text, self.members_of(names)))
        return self._names[code]

    def constants_in(self, code: int) -> list[int]:
        return self.members_of(self.memory.word(code + (56 if self.minor <= 10 else 24)))

    def file_of(self, code: int) -> str:
        return self.text(self.memory.word(code + self._layout.file))

    def globals_of(self, frame: PythonFrame) -> dict[str, int]:
        offset = 48 if self.minor <= 10 else 8 if self.minor == 11 else 24
        return self.entries_of(self.memory.word(frame.address + offset))

    def entries_of(self, table: int) -> dict[str, int]:
        return self._entries(self.memory.word(table + 32), self.memory.word(table + 40))

    def namespaces_of_class(self, value: int) -> list[dict[str, int]]:
        """Its own and its bases', that of `object` last. Empty for what is no class."""
        word = self.memory.word
        if not word(word(value + 8) + 168) & _IS_METACLASS:
            return []
        if value not in self._classes:
            bases = self.members_of(word(value + 344))[:_MOST_BASES]
            self._classes[value] = [self.entries_of(word(base + 264)) for base in bases]
        return self._classes[value]

    def fields_of(self, value: int) -> list[int]:
        """The words of an object that is written in C, or has `__slots__`."""
        size = self.memory.word(self.memory.word(value + 8) + 32)
        return self.memory.words(value + 16, min(size // 8 - 2, _MOST_SLOTS))

    def members_of(self, value: int) -> list[int]:
        """Of a tuple, a list or a set; a dict's values; those near a deque's two ends."""
        memory, kind = self.memory, self.type_of(value)
        flags = memory.word(memory.word(value + 8) + 168) if kind else 0
        kind = next((base for flag, base in _DERIVED_FROM.items() if flags & flag), kind)
        if kind == b"collections.deque":
            left, right, first, last = (memory.word(value + at) for at in (24, 32, 40, 48))
            count = min(memory.word(value + 16), _IN_A_BLOCK)
            head = memory.words(left + 8 + 8 * first, min(count, _IN_A_BLOCK - first))
            return head + memory.words(right + 8, min(count, last + 1) * (right != left))
        if kind == b"dict":
            return [it for _, it in self._pairs(memory.word(value + 32), memory.word(value + 40))]
        if kind == b"set":
            size = min(memory.word(value + 32) + 1, 4 * _MOST_MEMBERS)
            return list(filter(None, memory.words(memory.word(value + 40), 2 * size)[::2]))
        if kind not in (b"tuple", b"list"):
            return []
        start = memory.word(value + 24) if kind == b"list" else value + 24 + 8 * (self.minor >= 14)
        return memory.words(start, min(memory.word(value + 16), _MOST_MEMBERS))

    def type_of(self, value: int) -> bytes:
        """Empty for what is no living object."""
        references, kind, *_ = *self.memory.words(value, 2), 0, 0
        if not references or not kind:
            return b""
        if kind not in self._type_names:
            self._type_names[kind] = self.memory.text(self.memory.word(kind + 24))
        return self._type_names[kind]

    def text(self, value: int) -> str:
        if self.type_of(value) != b"str":
            return ""
        length, state = self.memory.word(value + 16), self.memory.number(value + 32)
        width, is_ascii = state >> 2 & 7, bool(state & 64)
        start = ((72, 48) if self.minor <= 11 else (56, 40))[is_ascii]
        data = self.memory.read(value + start, min(length, _LONGEST_TEXT) * width)
        return data.decode({2: "utf-16", 4: "utf-32"}.get(width, "latin-1"), errors="replace")

    def integer(self, value: int) -> int:
        """One that is not negative; also a bool."""
        if self.type_of(value) not in (b"int", b"bool"):
            return 0
        count = self.memory.word(value + 16) >> (3 if self.minor >= 12 else 0)
        digits = [self.memory.number(value + 24 + 4 * at) for at in range(min(count, 3))]
        return sum(digit << 30 * at for at, digit in enumerate(digits))

    def attributes(self, instance: int) -> dict[str, int]:
        word = self.memory.word
        kind = word(instance + 8)
        flags, values = word(kind + 168), 0
        if self.minor <= 10 or not flags & _MANAGED_DICT:
            offset = word(kind + 288)
            table = word(instance + offset) if offset else 0
        else:
            table = word(instance - 24)
            if self.minor == 11:
                values = word(instance - 32)
            elif self.minor == 12 and table & 1:
                table, values = 0, table + 1
            elif self.minor >= 13 and flags & _INLINE_VALUES:
                values = instance + word(kind + 32)
        if table:
            return self.entries_of(table)
        return self._entries(word(kind + self._layout.shared_keys), values) if values else {}

    def _entries(self, keys: int, values: int) -> dict[str, int]:
        return {self.text(key): value for key, value in self._pairs(keys, values)}

    def _pairs(self, keys: int, values: int) -> list[tuple[int, int]]:
        memory = self.memory
        if self.minor <= 10:
            size, count, width = memory.word(keys + 8), memory.word(keys + 32), 3
            start = keys + 40 + size * (1 if size <= 0xFF else 2)
        else:
            _, index_bytes, kind = memory.read(keys + 8, 3).ljust(3, b"\0")
            count, width = memory.word(keys + 24), 2 if kind else 3
            start = keys + 32 + (1 << min(index_bytes, 32))
        count = min(count, _MOST_SLOTS)
        words = memory.words(start, count * width)
        found = words[width - 1 :: width]
        if values:
            found = memory.words(values + (8 if self.minor >= 13 else 0), count)
        return [pair for pair in zip(words[width - 2 :: width], found, strict=False) if pair[1]]

    def suspended_coroutines(self, most_objects: int) -> dict[int, PythonFrame]:
        """They are on no thread, but the collector lists every object that can hold others."""
        found = {}
        for value, kind in itertools.islice(self._collected_objects(), most_objects):
            if (self._type_names.get(kind) or self.type_of(value)) not in _COROUTINES:
                continue
            at = value + self._layout.coroutine
            if self.minor <= 10:
                at = self.memory.word(at)
                suspended = at and self.memory.number(at + self._layout.instruction) >= 0
            else:
                suspended = self.memory.number(at - 5, 1) == _SUSPENDED
            if suspended and (frame := self.frame_at(at)):
                found[value] = frame
        return found

    def _collected_objects(self) -> Iterator[tuple[int, int]]:
        """Each with its type, the newest first."""
        memory = self.memory
        heads = [
            head
            for head in range(self._collector + 16, self._collector + 96, 8)
            if memory.word((memory.word(head) & ~3) + 8) & ~3 == head
        ]
        for head in heads:
            at = memory.word(head + 8) & ~3
            while at != head and len(words := memory.words(at, 4)) == 4:
                yield at + 16, words[3]
                at = words[1] & ~3


def _line_in_pairs(table: bytes, line: int, offset: int, minor: int) -> int:
    """Steps in the bytecode and in lines. 3.10 counts in instructions, and moves the line first."""
    at, offset = 0, offset * (2 if minor == 10 else 1)
    for step, change in struct.iter_unpack("Bb", table[: len(table) & ~1]):
        at += step
        if minor < 10 and at > offset:
            break
        line += 0 if minor == 10 and change == -128 else change
        if at > offset:
            break
    return line


def _line_in_locations(table: bytes, line: int, offset: int) -> int:
    """An entry starts at a byte with the top bit set, which has its form and its length."""
    at = 0
    for index, byte in enumerate(table):
        if byte < 128:
            continue
        form = byte >> 3 & 15
        if form in (13, 14):
            value = 0
            for shift, part in enumerate(table[index + 1 : index + 7]):
                value |= (part & 63) << 6 * shift
                if not part & 64:
                    break
            line += -(value >> 1) if value & 1 else value >> 1
        elif form in (11, 12):
            line += form - 10
        at += 2 * ((byte & 7) + 1)
        if at > offset:
            break
    return line
