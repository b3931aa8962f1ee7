"""Writes the `$SGE_ROOT` tree, where MPI launchers and jobs look for the commands."""

import shlex
import sys
from pathlib import Path

from ..execd.config import ARCH
from .main import GRID_ENGINE_COMMANDS

_LONGEST_INTERPRETER_LINE = 127  # before Linux 5.1, the kernel cuts "#!" lines there
_PROGRAM = "import sys; from nostray.cli.main import main; sys.exit(main({name!r}, sys.argv[1:]))"


def write_sge_root(root: Path) -> Path:
    """Returns the folder of the commands."""
    commands = root / "bin" / ARCH
    commands.mkdir(parents=True, exist_ok=True)
    (root / "default" / "common").mkdir(parents=True, exist_ok=True)
    for name in ("nostray", "nostray-rsh", *GRID_ENGINE_COMMANDS):
        fresh = commands / f".{name}.new"  # renamed into place, since a job may be running it
        fresh.write_text(_script(name))
        fresh.chmod(0o755)
        fresh.rename(commands / name)
    return commands


def _script(name: str) -> str:
    """With -I, no PYTHONPATH or PYTHONHOME of the user's can break a command."""
    program = _PROGRAM.format(name=name)
    line = f"#!{sys.executable} -I"
    if len(line) <= _LONGEST_INTERPRETER_LINE and len(line.split()) == 2:
        return f"{line}\n{program}\n"
    return f'#!/bin/bash -p\nexec {shlex.join([sys.executable, "-I", "-c", program])} "$@"\n'
