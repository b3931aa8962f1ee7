"""Moves the sshd of one connection into a login's task.

The helper does this itself, to its own parent. No pid is taken on anybody's word, and no job can
freeze the helper between its check and its move, for that pid to be reused.
"""

import os
import re
import resource
from contextlib import suppress

from ...common.containment import open_container
from ...common.errors import UserError
from ...common.linux.files import read_file, try_write_file, write_file
from ...common.linux.procfs import signal_members
from ...common.protocol.logins import LoginTask
from ...common.signals import signal

# Not FSIZE, with which a user could keep sshd from recording the login.
_RLIMITS = ("AS", "CORE", "CPU", "DATA", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK")


def has_started(task: LoginTask) -> bool:
    """Its first process has the job's limits once it runs its program."""
    return read_file(f"/proc/{task.pid}/comm") == b"sleep\n"


def move_parent(sshd: int, task: LoginTask) -> None:
    container = open_container(task.container)
    limits = _rlimits_of(task.pid)
    cores = os.sched_getaffinity(task.pid)
    oom_score = int(read_file(f"/proc/{task.pid}/oom_score_adj"))
    if not container.contains(task.pid):
        raise UserError("the job is ending")
    for entry in container.entry_files(born_inside=False):
        _check_is_parent(sshd)
        write_file(os.path.join(os.path.dirname(entry), "cgroup.procs"), sshd)
    _check_is_parent(sshd)
    os.sched_setaffinity(sshd, cores)  # after the move, which resets it
    try_write_file(f"/proc/{sshd}/oom_score_adj", oom_score)
    for kind, limit in limits.items():
        with suppress(PermissionError):  # its hard limit is lower already, and cannot be raised
            resource.prlimit(sshd, kind, limit)
    signal_members([task.pid], container.pids, signal.SIGTERM)  # sshd keeps the task now
    if not container.contains(sshd):
        raise UserError("the job is ending")


def _rlimits_of(pid: int) -> dict[int, tuple[int, int]]:
    """prlimit would need CAP_SYS_RESOURCE even to read them. The rows are in order of number."""
    rows = read_file(f"/proc/{pid}/limits").splitlines()[1:]
    limits = {}
    for kind in (getattr(resource, f"RLIMIT_{name}") for name in _RLIMITS):
        soft, hard = re.findall(rb"\d+|unlimited", rows[kind])
        limits[kind] = (_amount(soft), _amount(hard))
    return limits


def _amount(text: bytes) -> int:
    return int(text) if text.isdigit() else resource.RLIM_INFINITY


def _check_is_parent(sshd: int) -> None:
    if os.getppid() != sshd or sshd == 1:
        raise UserError("its sshd has ended")
