"""Decides which processes are strays. In any doubt, a process is not one."""

import os
import re
from dataclasses import dataclass, replace
from functools import cache

from ...common.containment.discovery import is_inside_job
from ...common.linux.files import list_folder, read_file
from ...common.linux.procfs import Stat, user_ids_in
from .clients import find_clients

_USUAL_FIRST_USER = 1000
_SYSTEMD_DYNAMIC_USERS = range(61184, 65520)
_NOBODY = (65534, 65535, 4294967294, 4294967295)
# Without pam_systemd, what these start for users stays in their own cgroup.
_SERVICES_THAT_START_USERS_WORK = re.compile(r"(sshd?|crond?|atd|(serial-)?getty|user)(@.*)?")
# Ours, and the per-job supervisors of the schedulers that may share the host.
_SUPERVISORS = (b"nostray-", b"slurmstepd", b"sge_shepherd")
_ENDING_WITH_PARENT = (b"nostray-keeper", b"nostray-warden", b"nostray-drmaa")
_OF_CONTAINERS = ("docker", "libpod", "kubepods", "crio", "cri-containerd", "lxc", "machine.slice")


@dataclass(frozen=True, slots=True)
class Process:
    pid: int
    parent: int
    group: int
    session: int
    terminal: int
    started: int
    name: bytes
    uid: int  # the real one
    dead: bool
    cgroups: tuple[str, ...]
    is_client: bool = False  # of an execd, or piped to one, so a job may end with it


def read_processes() -> dict[int, Process]:
    found = map(_read_process, filter(str.isdigit, list_folder("/proc")))
    processes = {process.pid: process for process in found if process}
    names = {pid: each.name for pid, each in processes.items() if not each.dead}
    # Root's too: a user's shell may be waiting for `sudo qrsh`.
    outside = [pid for pid in names if not any(map(is_inside_job, processes[pid].cgroups))]
    for pid in find_clients(names, outside):
        processes[pid] = replace(processes[pid], is_client=True)
    return processes


def _read_process(pid: str) -> Process | None:
    text = read_file(f"/proc/{pid}/stat")
    uids = user_ids_in(f"/proc/{pid}")
    cgroups = os.fsdecode(read_file(f"/proc/{pid}/cgroup")).splitlines()
    if not text or not uids:
        return None
    stat, fields = Stat(text), text.rpartition(b")")[2].split()
    return Process(
        pid=stat.pid,
        parent=stat.parent,
        group=int(fields[2]),
        session=int(fields[3]),
        terminal=int(fields[4]),
        started=stat.start_time,
        name=stat.name,
        uid=uids[0],
        dead=stat.dead,
        cgroups=tuple(line.split(":", 2)[-1] for line in cgroups),
    )


def find_strays(processes: dict[int, Process], caller: int) -> list[Process]:
    own = _lineage(processes[caller], processes)[0]
    sessions = {each.session for each in own}
    terminals = {each.terminal for each in own} - {0}
    # Below an ordinary user's tmux or sshd, everything is the caller's. Below init it is not.
    relatives = {each.pid for each in own if is_ordinary_user(each.uid)}
    own_cgroups = set(processes[caller].cgroups)

    clients = _clients_and_their_support(processes)

    def is_stray(process: Process) -> bool:
        if process.dead or not is_ordinary_user(process.uid) or process.pid in clients:
            return False
        if any(map(is_inside_job, process.cgroups)):
            return False
        if any(map(_is_managed, set(process.cgroups) - own_cgroups)):
            return False
        line, is_whole = _lineage(process, processes)
        return is_whole and not (
            process.session in sessions
            or process.terminal in terminals
            or any(each.pid in relatives or each.name.startswith(_SUPERVISORS) for each in line)
        )

    return sorted(filter(is_stray, processes.values()), key=lambda each: (each.uid, each.pid))


def _clients_and_their_support(processes: dict[int, Process]) -> set[int]:
    """A client would die of a broken pipe without its pipeline, or of SIGHUP without its shell."""
    living = [each for each in processes.values() if not each.dead]
    # `nostray run` and `nostray up` need no execd, and what they started ends with them.
    callers = {each.parent for each in living if each.name in _ENDING_WITH_PARENT} - {1}
    clients = [each for each in living if each.is_client or each.pid in callers]
    groups = {each.group for each in clients}
    pipelines = {each.pid for each in processes.values() if each.group in groups}
    return pipelines.union(it.pid for each in clients for it in _lineage(each, processes)[0])


def _lineage(process: Process, processes: dict[int, Process]) -> tuple[list[Process], bool]:
    """The process and its ancestors, and whether they reach the top.

    /proc is not read in an instant. A parent that is missing, or younger than its child, has
    ended meanwhile, and the child may have passed to a shepherd.
    """
    line = [process]
    while line[-1].parent and len(line) <= len(processes):
        parent = processes.get(line[-1].parent)
        if parent is None or parent.started > line[-1].started:
            return line, False
        line.append(parent)
    return line, not line[-1].parent


def _is_managed(cgroup: str) -> bool:
    """Whether systemd or a container daemon runs it as a service."""
    names = cgroup.split("/")
    services = [name.removesuffix(".service") for name in names if name.endswith(".service")]
    return (
        "init.scope" in names
        or any(name.startswith(_OF_CONTAINERS) for name in names)
        or bool(services and not _SERVICES_THAT_START_USERS_WORK.fullmatch(services[0]))
    )


def is_ordinary_user(uid: int) -> bool:
    # UID_MAX is no guide: directory services hand out ids far above it.
    return uid >= _first_user() and uid not in _SYSTEMD_DYNAMIC_USERS and uid not in _NOBODY


@cache
def _first_user() -> int:
    setting = re.search(rb"(?m)^\s*UID_MIN\s+(\d+)", read_file("/etc/login.defs"))
    return max(1, int(setting[1])) if setting else _USUAL_FIRST_USER
