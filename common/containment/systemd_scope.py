"""Asks systemd for a delegated cgroup, which is what limits need under cgroup v2."""

import os
import subprocess
import time

from ..errors import UserError
from ..ids import random_name
from ..linux.files import write_file
from .cgroups import UNIFIED
from .discovery import is_inside_job, own_cgroups

_TIMEOUT = 30.0
_START_UNIT = (
    "call org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager "
    "StartTransientUnit ssa(sv)a(sa(sv)) {unit} fail 3 "
    "PIDs au 1 {pid} Delegate b true CollectMode s inactive-or-failed 0"
)


def enter_scope() -> str:
    """Move this process into a new scope, and return its path for `choose_root`.

    systemd removes the scope when the last process in it has ended.
    """
    if any(map(is_inside_job, own_cgroups().values())):
        raise UserError("a scope would leave the job that this command runs in; drop --scope")
    unit = f"nostray-{random_name()}.scope"
    _ask_systemd(unit)
    deadline = time.monotonic() + _TIMEOUT
    while not (folder := own_cgroups().get(UNIFIED, "")).endswith(f"/{unit}"):
        if time.monotonic() > deadline:
            raise UserError(f"systemd did not start {unit}; see its journal, or drop --scope")
        time.sleep(0.002)
    # Controllers can be enabled only beneath a cgroup that holds no process itself.
    os.mkdir(f"{folder}/supervisor")
    write_file(f"{folder}/supervisor/cgroup.procs", 0)
    return folder


def _ask_systemd(unit: str) -> None:
    manager = "--user" if os.geteuid() else "--system"
    command = ["busctl", manager, *_START_UNIT.format(unit=unit, pid=os.getpid()).split()]
    try:
        answer = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT
        )
        problem = answer.stderr.decode(errors="replace").strip() if answer.returncode else None
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = str(error)
    if problem is not None:
        raise UserError(
            f"systemd gave no scope ({problem}); --scope needs a running systemd, and for an "
            "ordinary user a login session. Without one, give a delegated cgroup with --cgroup"
        )
