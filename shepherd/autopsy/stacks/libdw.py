"""elfutils' libdw through ctypes: unwinding from given registers, and names and lines."""

import ctypes
import os
from collections.abc import Callable, Iterator
from ctypes import CFUNCTYPE, POINTER, byref, c_bool, c_char_p, c_int, c_uint64, c_void_p
from typing import Any, NamedTuple

MOST_FRAMES = 100

_Die = c_uint64 * 4
_Attribute = c_uint64 * 4
_Symbol = c_uint64 * 3  # its type is in the fifth byte, and its size comes last
_FUNCTION = 2
_SUBPROGRAM, _INLINED, _BLOCK = 0x2E, 0x1D, 0x0B
_CONTAINERS = (0x39, 0x02, 0x13, 0x1E)  # namespace, class, structure, Fortran module
_NAME, _FOLDER, _CALL_FILE, _CALL_LINE, _LINKAGE_NAME = 0x03, 0x1B, 0x58, 0x59, 0x6E
_LOW_PC, _RANGES = 0x11, 0x55

_P, _N = c_void_p, c_uint64
_SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result, then the arguments
    "dwfl_begin": (_P, _P),
    "dwfl_end": (None, _P),
    "dwfl_report_module": (_P, _P, c_char_p, _N, _N),
    "dwfl_report_elf": (_P, _P, c_char_p, c_char_p, c_int, _N, c_bool),
    "dwfl_report_end": (c_int, _P, _P, _P),
    "dwfl_attach_state": (c_bool, _P, _P, c_int, _P, _P),
    "dwfl_getthread_frames": (c_int, _P, c_int, _P, _P),
    "dwfl_thread_state_registers": (c_bool, _P, c_int, c_int, _P),
    "dwfl_thread_state_register_pc": (None, _P, _N),
    "dwfl_frame_pc": (c_bool, _P, _P, _P),
    "dwfl_addrmodule": (_P, _P, _N),
    "dwfl_module_getelf": (_P, _P, _P),
    "dwfl_module_getsymtab": (c_int, _P),
    "dwfl_module_getsym_info": (c_char_p, _P, c_int, _P, _P, _P, _P, _P),
    "dwfl_module_addrinfo": (c_char_p, _P, _N, _P, _P, _P, _P, _P),
    "dwfl_module_addrdie": (_P, _P, _N, _P),
    "dwfl_module_nextcu": (_P, _P, _P, _P),
    "dwarf_haspc": (c_int, _P, _N),
    "dwarf_hasattr": (c_int, _P, c_int),
    "dwarf_tag": (c_int, _P),
    "dwarf_child": (c_int, _P, _P),
    "dwarf_siblingof": (c_int, _P, _P),
    "dwarf_getsrc_die": (_P, _P, _N),
    "dwarf_linesrc": (c_char_p, _P, _P, _P),
    "dwarf_lineno": (c_int, _P, _P),
    "dwarf_getsrcfiles": (c_int, _P, _P, _P),
    "dwarf_filesrc": (c_char_p, _P, _N, _P, _P),
    "dwarf_attr_integrate": (_P, _P, c_int, _P),
    "dwarf_formstring": (c_char_p, _P),
    "dwarf_formudata": (c_int, _P, _P),
}

_NO_DEBUG_FILE = CFUNCTYPE(c_int)(lambda: -1)
_NO_NEXT_THREAD = CFUNCTYPE(c_int)(lambda: 0)
_ANY_THREAD = CFUNCTYPE(c_bool)(lambda: True)


class Registers(NamedTuple):
    program_counter: int
    others: dict[int, int]  # by DWARF's numbers


class Location(NamedTuple):
    symbol: str
    file: str = ""
    line: int = 0


class Extent(NamedTuple):
    """Of a function or a variable."""

    symbol: str
    start: int
    size: int
    is_code: bool


def _addresses(*functions: Any) -> Any:
    return (c_void_p * 6)(*(ctypes.cast(function, c_void_p) for function in functions))


class Libdw:
    """Raises OSError if the host has none."""

    def __init__(self) -> None:
        self.calls = library = ctypes.CDLL("libdw.so.1")
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, arguments
        find = library.dwfl_linux_proc_find_elf
        self.without_debug_files = _addresses(find, _NO_DEBUG_FILE)
        self.with_debug_files = _addresses(find, library.dwfl_standard_find_debuginfo)


class Unwinder:
    """Of one process. It never touches the process, but is handed registers and memory."""

    def __init__(self, libdw: Libdw, pid: int, files: list[tuple[str, int, int]]) -> None:
        self._dw = dw = libdw.calls
        self._pid = pid
        self._session = dw.dwfl_begin(libdw.without_debug_files)
        for path, start, end in files:
            dw.dwfl_report_module(self._session, os.fsencode(path), start, end)
        dw.dwfl_report_end(self._session, None, None)
        self._reader = CFUNCTYPE(c_bool, _P, _N, POINTER(_N))(self._read_word)
        self._starter = CFUNCTYPE(c_bool, _P)(self._set_registers)
        self._taker = CFUNCTYPE(c_int, _P)(self._take_frame)
        self._callbacks = _addresses(_NO_NEXT_THREAD, _ANY_THREAD, self._reader, self._starter)
        dw.dwfl_attach_state(self._session, None, pid, self._callbacks, None)

    def close(self) -> None:
        self._dw.dwfl_end(self._session)

    def unwind(self, registers: Registers, read: Callable[[int, int], bytes]) -> list[int]:
        """An address inside each frame's current instruction, innermost first."""
        self._registers, self._read = registers, read
        self._found: list[int] = []
        self._dw.dwfl_getthread_frames(self._session, self._pid, self._taker, None)
        return self._found or [registers.program_counter]

    def bias_at(self, address: int) -> int | None:
        """How far the file there was loaded from where it was linked."""
        module, bias = self._dw.dwfl_addrmodule(self._session, address), _N()
        return bias.value if module and self._dw.dwfl_module_getelf(module, byref(bias)) else None

    def _read_word(self, _session: int, address: int, result: Any) -> bool:
        data = self._read(address, 8)
        result[0] = int.from_bytes(data, "little")
        return len(data) == 8

    def _set_registers(self, thread: int) -> bool:
        for number, value in self._registers.others.items():
            self._dw.dwfl_thread_state_registers(thread, number, 1, byref(_N(value)))
        self._dw.dwfl_thread_state_register_pc(thread, self._registers.program_counter)
        return True

    def _take_frame(self, frame: int) -> int:
        address, is_current = _N(), c_bool()
        if not self._dw.dwfl_frame_pc(frame, byref(address), byref(is_current)):
            return 1
        # A return address is past its call, and perhaps on the next line.
        self._found.append(address.value - (0 if is_current else 1))
        return len(self._found) >= MOST_FRAMES


class Symbols:
    """Of one file, at the addresses that it was linked for."""

    def __init__(self, libdw: Libdw, path: str, with_lines: bool) -> None:
        self._dw = dw = libdw.calls
        self._with_lines = with_lines
        session = dw.dwfl_begin(libdw.with_debug_files if with_lines else libdw.without_debug_files)
        name = os.fsencode(path)
        self._module = dw.dwfl_report_elf(session, name, name, -1, 0, True)
        dw.dwfl_report_end(session, None, None)
        self._functions: dict[int, list[Any]] = {}

    def address_of(self, name: bytes) -> int | None:
        symbol, address = _Symbol(), _N()
        for index in range(self._dw.dwfl_module_getsymtab(self._module)):
            arguments = (index, symbol, byref(address), None, None, None)
            if self._dw.dwfl_module_getsym_info(self._module, *arguments) == name:
                return address.value
        return None

    def extent_at(self, address: int) -> Extent | None:
        dw, offset, symbol = self._dw, _N(), _Symbol()
        name = dw.dwfl_module_addrinfo(self._module, address, byref(offset), symbol, *[None] * 3)
        if not name or offset.value >= symbol[2]:
            return None
        is_code = symbol[0] >> 32 & 0xF == _FUNCTION
        return Extent(os.fsdecode(name), address - offset.value, symbol[2], is_code)

    def locate(self, address: int) -> list[Location]:
        """Several, where calls were inlined, innermost first."""
        dw, extent = self._dw, self.extent_at(address)
        function = extent.symbol if extent else ""
        unit = self._unit_at(address) if self._with_lines else None
        row = unit and dw.dwarf_getsrc_die(unit, address)
        if not unit or not row:
            return [Location(function)]
        number, folder = c_int(), self._text(unit, _FOLDER)
        dw.dwarf_lineno(row, byref(number))
        file, line, found = dw.dwarf_linesrc(row, None, None), number.value, []

        def path(file: bytes | None) -> str:
            return os.path.join(folder, os.fsdecode(file or b""))

        files, count = c_void_p(), _N()
        dw.dwarf_getsrcfiles(unit, byref(files), byref(count))
        for call in reversed(self._inlined_at(unit, address)):
            inlined = self._text(call, _LINKAGE_NAME) or self._text(call, _NAME)
            found.append(Location(inlined, path(file), line))
            file = dw.dwarf_filesrc(files, self._number(call, _CALL_FILE), None, None)
            line = self._number(call, _CALL_LINE)
        return [*found, Location(function, path(file), line)]

    def _unit_at(self, address: int) -> int | None:
        """Go and clang write no index of addresses, without which libdw does not look."""
        dw, bias = self._dw, _N()
        unit: int | None = dw.dwfl_module_addrdie(self._module, address, byref(bias))
        if unit and dw.dwarf_haspc(unit, address) == 1:
            return unit
        unit = dw.dwfl_module_nextcu(self._module, None, byref(bias))
        while unit and dw.dwarf_haspc(unit, address) != 1:
            unit = dw.dwfl_module_nextcu(self._module, unit, byref(bias))
        return unit or None

    def _inlined_at(self, unit: int, address: int) -> list[Any]:
        """Outermost first. dwarf_getscopes does not look inside namespaces, where Rust's are."""
        dw = self._dw
        if unit not in self._functions:
            self._functions[unit] = list(self._functions_in(unit))
        scopes, calls = self._functions[unit], []
        while scope := next((each for each in scopes if dw.dwarf_haspc(each, address) == 1), None):
            calls += [scope] if dw.dwarf_tag(scope) == _INLINED else []
            scopes = [it for it in self._children(scope) if dw.dwarf_tag(it) in (_INLINED, _BLOCK)]
        return calls

    def _functions_in(self, scope: Any) -> Iterator[Any]:
        dw = self._dw
        for child in self._children(scope):
            tag = dw.dwarf_tag(child)
            if dw.dwarf_hasattr(child, _LOW_PC) or dw.dwarf_hasattr(child, _RANGES):
                yield child
            if tag in _CONTAINERS or (tag == _SUBPROGRAM and dw.dwarf_hasattr(child, _NAME)):
                yield from self._functions_in(child)  # a lambda's code is inside its function's

    def _children(self, scope: Any) -> Iterator[Any]:
        child = _Die()
        status = self._dw.dwarf_child(scope, child)
        while status == 0:
            yield child
            previous, child = child, _Die()
            status = self._dw.dwarf_siblingof(previous, child)

    def _text(self, die: Any, name: int) -> str:
        attribute = _Attribute()
        if not self._dw.dwarf_attr_integrate(die, name, attribute):
            return ""
        return os.fsdecode(self._dw.dwarf_formstring(attribute) or b"")

    def _number(self, die: Any, name: int) -> int:
        attribute, value = _Attribute(), _N()
        if self._dw.dwarf_attr_integrate(die, name, attribute):
            self._dw.dwarf_formudata(attribute, byref(value))
        return value.value
