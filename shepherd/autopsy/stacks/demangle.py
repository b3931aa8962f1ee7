"""A linker's symbol as the function's name in its own language, without types."""

import ctypes
import functools
import os
import re
from typing import Any

_LONGEST_SYMBOL = 4000
# C's, Fortran's, and Open MPI's own, which the others jump to without leaving a frame.
_MPI_ALIASES = re.compile(
    r"P?MPI_(\w+?)(?:_f08|_f)?|p?mpi_(\w+?)(?:_f08)?_+|ompi_mpi_(init|finalize)|ompi_(\w+)_f"
)
_RUST_ESCAPES = {"LT": "<", "GT": ">", "RF": "&", "BP": "*", "LP": "(", "RP": ")", "C": ","}


@functools.cache
def demangle(symbol: str) -> str:
    symbol = re.sub(r"(\.(isra|part|constprop|cold|llvm|abi0)\b|@).*", "", symbol[:_LONGEST_SYMBOL])
    if re.fullmatch(r"_ZN.*17h[0-9a-f]{16}E", symbol):
        path = "::".join(re.sub(r"^_\$", "$", name) for name in _names_in(symbol[3:])[:-1])
        return re.sub(r"\$(\w+?)\$", _unescape_rust, path).replace("..", "::")
    if re.match(r"_R[A-Z]", symbol):  # Rust's newer scheme: leave out hashes and back references
        return "::".join(_names_in(symbol[2:], skip=r"[sB][0-9a-zA-Z]*_")[:6])
    if symbol.startswith("_Z"):
        return _without_types(_by_cxx_runtime(symbol)) or "::".join(_names_in(symbol[2:])[:4])
    if in_module := re.fullmatch(r"__(\w+?)_MOD_(\w+)", symbol):  # gfortran
        return "::".join(in_module.groups())
    if in_mpi := _MPI_ALIASES.fullmatch(symbol):
        return f"MPI_{next(filter(None, in_mpi.groups())).capitalize()}"
    return symbol


def _unescape_rust(escape: re.Match[str]) -> str:
    if re.fullmatch(r"u[0-7][0-9a-f]", escape[1]):
        return chr(int(escape[1][1:], 16))
    return _RUST_ESCAPES.get(escape[1], "")


def _names_in(text: str, skip: str = "$^") -> list[str]:
    """All these schemes put its length before a name."""
    names, at, token = [], 0, re.compile(rf"{skip}|([1-9]\d{{0,3}})")
    while found := token.search(text, at):
        at = found.end() + int(found[1] or 0)
        names += [text[found.end() : at]] if found[1] else []
        if found.start() == at:
            break
    return names


@functools.cache
def _cxx_demangler() -> Any:
    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except OSError:
        return None
    function.restype = ctypes.c_char_p  # never freed: this process is short-lived
    return function


def _by_cxx_runtime(symbol: str) -> str:
    demangler = _cxx_demangler()
    return os.fsdecode((demangler and demangler(os.fsencode(symbol), None, None, None)) or b"")


def _without_types(name: str) -> str:
    name = name.replace("(anonymous namespace)::", "")
    name = re.sub(r"operator(\(\)|<<|>>|<=>|->|[<>]=?)", "operator", name)
    changes = 1
    while changes:
        name, changes = re.subn(r"<[^<>()]*>|\([^<>()]*\)( const)?", "", name)
    words = name.split()
    return words[-1].replace("}::operator", "}") if words else ""
