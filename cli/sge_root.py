"""Writes the `$SGE_ROOT` tree, where MPI launchers, jobs and DRMAA programs look for our parts."""

import os
import shlex
from pathlib import Path

from ..common.bootstrap import FLAGS, in_place_of_site
from ..common.linux.files import replace_file
from ..execd.config import ARCH
from .gridengine.absent import QMAKE_SCRIPT
from .interpreter import self_contained_interpreter
from .main import COMMANDS

BUILT_LIBRARY = Path(__file__).parent.parent / "libdrmaa" / "libdrmaa.so"  # if there was a compiler

_LONGEST_INTERPRETER_LINE = 127  # before Linux 5.1, the kernel cuts "#!" lines there
_COMMAND = "from nostray.cli.main import run_and_exit; run_and_exit({name!r}, sys.argv[1:])"
# As in bin/nostray, which says why it is bash, and why these two variables are put back.
_WRAPPER = """\
#!/bin/bash -p
_nostray_restore=()
[[ ${SHELLOPTS@a}${BASHOPTS@a} != *x* ]] ||
    mapfile -d '' _nostray_restore < <(/bin/grep -zE '^(SHELL|BASH)OPTS=' /proc/$$/environ)
exec ${_nostray_restore:+/usr/bin/env "${_nostray_restore[@]}"} """
_DRMAA_HELPER = "from nostray.cli.drmaa.helper import main; main()"
_SONAME = "libdrmaa.so.1.0"


def write_sge_root(root: Path) -> Path:
    """Returns the folder of the commands."""
    commands = root / "bin" / ARCH
    (root / "default" / "common").mkdir(parents=True, exist_ok=True)
    for name in ("nostray", *COMMANDS):
        _replace(commands / name, _script(_COMMAND.format(name=name)), 0o755)
    _replace(commands / "qmake", QMAKE_SCRIPT.encode(), 0o755)
    # Only jobs have this folder on their PATH.
    ssh = root / "utilbin" / ARCH / "ssh"
    ssh.parent.mkdir(parents=True, exist_ok=True)
    if not ssh.is_symlink():
        ssh.symlink_to(f"../../bin/{ARCH}/nostray-ssh")
    if BUILT_LIBRARY.exists():
        write_drmaa(root, BUILT_LIBRARY)
    return commands


def write_drmaa(root: Path, library: Path) -> None:
    """The library is copied, since it looks for its helper beside its own real path."""
    folder = root / "lib" / ARCH
    _replace(root / "include" / "drmaa.h", BUILT_LIBRARY.with_name("drmaa.h").read_bytes(), 0o644)
    _replace(folder / "nostray-drmaa", _script(_DRMAA_HELPER), 0o755)
    _replace(folder / _SONAME, library.read_bytes(), 0o755)
    for name in ("libdrmaa.so", "libdrmaa.so.1"):
        if not os.path.lexists(folder / name):
            (folder / name).symlink_to(_SONAME)


def drmaa_library(root: Path) -> Path | None:
    """The value for DRMAA_LIBRARY_PATH, if that tree has the library."""
    path = root / "lib" / ARCH / "libdrmaa.so"
    return path if path.exists() else None


def _replace(path: Path, content: bytes, mode: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, content, mode, sync=False)


def _script(program: str) -> bytes:
    interpreter = self_contained_interpreter()
    program = f"{in_place_of_site(interpreter)}\n{program}"
    line = os.fsencode(f"#!{' '.join(interpreter)} {FLAGS}")
    if len(line) <= _LONGEST_INTERPRETER_LINE and len(line.split()) == 2:
        return line + os.fsencode(f"\n{program}\n")
    return os.fsencode(f'{_WRAPPER}{shlex.join([*interpreter, FLAGS, "-c", program])} "$@"\n')
