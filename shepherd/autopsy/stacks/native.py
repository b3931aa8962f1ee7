"""Stacks of compiled code. Most are unwound from /proc alone, and the thread never notices."""

import functools
import itertools
import os
import re
from bisect import bisect_right

from ....common.text import printable
from ...watch.output import open_regular
from ..evidence.locks import name_by_stack, waits_in_named_object
from ..evidence.processes import folder_of
from ..evidence.stack_copies import STACK_POINTER, copy_stack
from ..memory import Reader
from ..model import CodeOrigin, Frame, Kind, Mapping, Process, StackCopy, Thread
from .demangle import demangle
from .frame_pointer import FRAME_POINTER, likely_frame_pointers
from .libdw import MOST_FRAMES, Extent, Libdw, Registers, Symbols, Unwinder
from .reach import Reach

_MOST_GUESSES = 3
_LARGEST_PROGRAM = 1 << 31
_LIBC = re.compile(r"/(libc|libpthread|ld-musl)[.-][^/]*$")
_INTERPRETER = re.compile(
    r"/(libpython[^/]*|python[\d.]*|libjvm\.so|libjli\.so|java|node|libnode.*)$"
)
_RUNTIME_FILE = re.compile(
    r"/(ld|libm|librt|libdl|libstdc\+\+|libc\+\+|libgcc_s|libgfortran|libgomp|libomp|libffi)"
    r"[.-][^/]*$|/lib-dynload/|^\[vdso\]"
)
_INSTALLED = re.compile(r"^/(usr(?!/(src|local/bin)/)|lib|lib64|bin|sbin)/|/(site|dist)-packages/")
_RUNTIME_SOURCE = re.compile(
    r"^/(usr/(include|lib|share)|rustc|rust/deps)/|/include/c\+\+/|/rustlib/"
)
_FORTRAN_SOURCE = re.compile(r"(?i)\.f(or|\d\d)?$")
_RUNTIME_FUNCTION = re.compile(
    r"^<?&?(std|core|alloc|__gnu_cxx)::|^(_start|__libc_|__rust|runtime[./])"
)


class NativeStacks:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._held: dict[str, int] = {}  # files of code, by identity
        self._symbols: dict[str, Symbols] = {}
        self._frames: dict[tuple[str, int], list[Frame]] = {}
        self._libdw: Libdw | None = None
        try:
            self._libdw = Libdw() if STACK_POINTER else None
        except (OSError, AttributeError):
            pass

    @property
    def available(self) -> bool:
        return self._libdw is not None

    def preserve(self, process: Process, may_stop: bool) -> None:
        """Takes what `add` needs of it, which is quick, in case it ends before its turn."""
        if not self._libdw:
            return
        for thread in process.living_threads:
            thread.stack = copy_stack(thread, self._reader, may_stop)
        for mapping in process.mappings:
            if mapping.executable and mapping.identity not in self._held:
                fd = open_regular(os.fsencode(path_of(process, mapping)))
                self._held |= {} if fd is None else {mapping.identity: fd}

    def held_path(self, mapping: Mapping) -> str:
        fd = self._held.get(mapping.identity)
        return "" if fd is None else f"/proc/self/fd/{fd}"

    def held_code(self, mapping: Mapping, address: int, size: int) -> bytes:
        fd = self._held.get(mapping.identity)
        return b"" if fd is None else os.pread(fd, size, mapping.offset + address - mapping.start)

    def add(self, process: Process, threads: list[Thread], may_stop: bool) -> None:
        if not self._libdw:
            for thread in threads:
                _name_library(thread)
            return
        with Image(self, self._libdw, process) as image:
            for thread in threads:
                if frames := self._stack_of(thread, image, may_stop):
                    thread.frames = _joined(frames, thread.frames)
                    name_by_stack(thread)
            waiters = [each for each in threads if waits_in_named_object(each)]
            if waiters and (reach := image.reach()):
                for thread in waiters:
                    thread.wait.is_beyond = functools.partial(reach.is_beyond, thread)

    def image_of(self, process: Process) -> "Image | None":
        return Image(self, self._libdw, process) if self._libdw else None

    def _stack_of(self, thread: Thread, image: "Image", may_stop: bool) -> list[tuple[Frame, str]]:
        stack = thread.stack or copy_stack(thread, self._reader, may_stop)
        addresses = image.unwind(stack) if stack else []
        return [(frame, image.path_at(at)) for at in addresses for frame in image.frames_at(at)]

    def symbols_of(self, process: Process, mapping: Mapping) -> Symbols:
        assert self._libdw
        if mapping.identity not in self._symbols:
            with_lines = _origin_of_file(mapping.path) == CodeOrigin.OWN
            path = path_of(process, mapping)  # a separate debug file is looked for beside it
            path = path if os.path.exists(path) else self.held_path(mapping)
            self._symbols[mapping.identity] = Symbols(self._libdw, path, with_lines)
        return self._symbols[mapping.identity]

    def frames_in(self, process: Process, mapping: Mapping, address: int) -> list[Frame]:
        key = (mapping.identity, address)
        if key not in self._frames:
            self._frames[key] = [
                _frame(demangle(symbol), file, line, mapping.path, address)
                for symbol, file, line in self.symbols_of(process, mapping).locate(address)
            ]
        return self._frames[key]


class Image:
    """The code that one process has mapped."""

    def __init__(self, stacks: NativeStacks, libdw: Libdw, process: Process) -> None:
        self._stacks = stacks
        self._process = process
        self._code = [mapping for mapping in process.mappings if mapping.executable]
        self._starts = [mapping.start for mapping in self._code]
        self._unwinder = Unwinder(libdw, process.pid, self._files())

    def __enter__(self) -> "Image":
        return self

    def __exit__(self, *_: object) -> None:
        self._unwinder.close()

    def _files(self) -> list[tuple[str, int, int]]:
        loaded: list[list[Mapping]] = []
        for mapping in self._process.mappings:
            last = loaded[-1] if loaded else None
            if last and last[0].path == mapping.path and mapping.start - last[-1].end < 1 << 24:
                last.append(mapping)
            else:
                loaded.append([mapping])
        return [
            (self._readable_path(parts[0]), parts[0].start, parts[-1].end)
            for parts in loaded
            if any(part.executable for part in parts)
        ]

    def _readable_path(self, mapping: Mapping) -> str:
        if mapping.path == "[vdso]":
            return f"[vdso: {self._process.pid}]"
        return self._stacks.held_path(mapping) or path_of(self._process, mapping)

    def _mapping_at(self, address: int) -> Mapping | None:
        at = bisect_right(self._starts, address)
        return self._code[at - 1] if at and address < self._code[at - 1].end else None

    def path_at(self, address: int) -> str:
        mapping = self._mapping_at(address)
        return mapping.path if mapping else ""

    def unwind_from(self, program_counter: int, stack_pointer: int) -> list[int]:
        registers = Registers(program_counter, {STACK_POINTER: stack_pointer})
        return self._unwinder.unwind(registers, self._process.memory.read)

    def unwind(self, stack: StackCopy) -> list[int]:
        read, reached = functools.partial(self._read, stack), [stack.start]

        def read_and_note(address: int, size: int) -> bytes:
            reached.append(address + size)
            return read(address, size)

        found = self._unwinder.unwind(
            Registers(stack.program_counter, stack.registers), read_and_note
        )
        code = self._mapping_at(found[-1])
        if not code or FRAME_POINTER in stack.registers or self._is_whole(found):
            return found
        # The last frame's stack pointer is just above the return address that led to it.
        guesses = likely_frame_pointers(found[-1], max(reached), code.start, read, self._mapping_at)
        for guess in itertools.islice(guesses, _MOST_GUESSES):
            registers = Registers(stack.program_counter, {**stack.registers, FRAME_POINTER: guess})
            if len(longer := self._unwinder.unwind(registers, read)) > len(found) + 1:
                return longer
        return found

    def _read(self, stack: StackCopy, address: int, size: int) -> bytes:
        """From what outlasts the process, as far as that goes."""
        at = address - stack.start
        data = stack.data[at : at + size] if at >= 0 else b""
        data += self._process.memory.read(address + len(data), size - len(data))
        if not data and (code := self._mapping_at(address)):
            return self._stacks.held_code(code, address, size)
        return data

    def _is_whole(self, addresses: list[int]) -> bool:
        """A stack begins in libc. Unwinding stops early at code that uses a frame pointer."""
        in_libc = [bool(_LIBC.search(self.path_at(address))) for address in addresses]
        return len(addresses) == MOST_FRAMES or (any(in_libc[-2:]) and not all(in_libc[:-2]))

    def frames_at(self, address: int) -> list[Frame]:
        mapping = self._mapping_at(address)
        if mapping is None:
            return []
        bias = self._unwinder.bias_at(address)
        if bias is None or mapping.path == "[vdso]":
            return [Frame("", printable(mapping.path), 0, _origin_of_file(mapping.path))]
        return self._stacks.frames_in(self._process, mapping, address - bias)

    def reach(self) -> Reach | None:
        """Only if all of the user's code is in the main program."""
        own = {it.identity for it in self._code if _origin_of_file(it.path) == CodeOrigin.OWN}
        program = self._code[0]
        bias = self._unwinder.bias_at(program.start)
        if own != {program.identity} or bias is None or os.uname().machine != "x86_64":
            return None
        symbols = self._stacks.symbols_of(self._process, program)

        def extent_at(address: int) -> Extent | None:
            is_near = 0 <= address - program.start < _LARGEST_PROGRAM
            if not (extent := symbols.extent_at(address - bias) if is_near else None):
                return None
            is_runtime = extent.is_code and _RUNTIME_FUNCTION.search(demangle(extent.symbol))
            return extent._replace(start=extent.start + bias, size=0 if is_runtime else extent.size)

        return Reach(self._process, extent_at)

    def address_of(self, name: bytes) -> int | None:
        """Of a symbol in the main program."""
        mapping = self._code[0]
        bias = self._unwinder.bias_at(mapping.start)
        found = self._stacks.symbols_of(self._process, mapping).address_of(name)
        return None if found is None or bias is None else found + bias


def path_of(process: Process, mapping: Mapping) -> str:
    """The process may be in a container, and its program may have been replaced since."""
    if mapping.path.endswith(" (deleted)") and mapping.identity == process.mappings[0].identity:
        return f"{folder_of(process)}/exe"
    return f"{folder_of(process)}/root{mapping.path}"


def _origin_of_file(path: str) -> CodeOrigin:
    path = path.removesuffix(" (deleted)")
    if _LIBC.search(path) or _INTERPRETER.search(path) or _RUNTIME_FILE.search(path):
        return CodeOrigin.RUNTIME
    if _INSTALLED.search(path):
        return CodeOrigin.LIBRARY if ".so" in os.path.basename(path) else CodeOrigin.RUNTIME
    return CodeOrigin.OWN


def _frame(function: str, source: str, line: int, path: str, address: int) -> Frame:
    origin = _origin_of_file(path)
    if _RUNTIME_SOURCE.search(source) or _RUNTIME_FUNCTION.search(function):
        origin = CodeOrigin.RUNTIME
    elif (origin == CodeOrigin.OWN and ("/.cargo/" in source or "/pkg/mod/" in source)) or (
        origin == CodeOrigin.OWN and not line and re.search(r"/lib(64)?/", path)
    ):
        origin = CodeOrigin.LIBRARY
    function = function.removeprefix("__") if _LIBC.search(path) else function
    function = re.sub("(?<!_)_$", "", function) if _FORTRAN_SOURCE.search(source) else function
    where = f"+{address:#x}" if origin == CodeOrigin.OWN and not function else ""  # for addr2line
    file = source if line else path + where
    return Frame(printable(function), printable(file), line, origin)


def _joined(native: list[tuple[Frame, str]], interpreted: list[Frame]) -> list[Frame]:
    """Under an interpreter's own stack, only the code that it has called is of interest."""
    frames = [frame for frame, _ in native]
    if interpreted:
        inside = [at for at, (_, path) in enumerate(native) if _INTERPRETER.search(path)]
        frames = frames[: inside[0]] if inside else frames
        while frames and frames[-1].origin == CodeOrigin.RUNTIME:
            frames.pop()
    # Ranks that wait in the same call spin in different places beneath it.
    in_mpi = [at for at, frame in enumerate(frames) if frame.function.startswith("MPI_")]
    if in_mpi:
        frames[: in_mpi[-1] + 1] = [frames[in_mpi[-1]]._replace(origin=CodeOrigin.LIBRARY)]
    return frames + interpreted


def _name_library(thread: Thread) -> None:
    """With no unwinder: the first address on the stack that is not the C library's."""
    process, call = thread.process, thread.call
    if not call or thread.frames or thread.wait.kind == Kind.CHILD:
        return
    code = [each for each in process.mappings if each.executable and _origin_of_file(each.path)]
    for word in (call.program_counter, *process.memory.words(call.stack_pointer, 128)):
        for mapping in code:
            if mapping.start <= word < mapping.end:
                thread.frames = [
                    Frame("", printable(mapping.path), 0, _origin_of_file(mapping.path))
                ]
                return
