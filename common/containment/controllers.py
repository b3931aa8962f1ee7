"""The files of each resource controller, in cgroup v1 and v2."""

import errno
import os

from ..linux.files import read_counters, read_file, read_number, try_write_file, write_file
from ..protocol.tasks import Limits, Usage
from .cgroupfs import walk

CONTROLLER_OF = {"memory": "memory", "processes": "pids", "cpus": "cpu", "cores": "cpuset"}

_PERIOD_MICROSECONDS = 100_000
_SMALLEST_QUOTA = 1000
_MOST_PIDS = 1 << 22
_LIMIT_FILES = {
    True: {"memory": ["memory.max"], "pids": ["pids.max"], "cpu": ["cpu.max"]},
    False: {
        "memory": ["memory.memsw.limit_in_bytes", "memory.limit_in_bytes"],  # never below it
        "pids": ["pids.max"],
        "cpu": ["cpu.cfs_quota_us"],
    },
}


def controllers_for(limits: Limits) -> list[str]:
    given = vars(limits)
    return [name for key, name in CONTROLLER_OF.items() if given.get(key) not in (None, [])]


def set_limit(folder: str, controller: str, limits: Limits, *, v2: bool) -> None:
    if controller == "memory":
        write_file(f"{folder}/memory.{'max' if v2 else 'limit_in_bytes'}", limits.memory)
        _forbid_swap(folder, limits, v2=v2)
    elif controller == "pids":
        write_file(f"{folder}/pids.max", min(limits.processes or 0, _MOST_PIDS))
    elif controller == "cpuset":
        write_file(f"{folder}/cpuset.cpus", ",".join(map(str, limits.cores)))
    else:
        cpus = min(limits.cpus or 0, os.cpu_count() or 1)
        quota = max(_SMALLEST_QUOTA, round(cpus * _PERIOD_MICROSECONDS))
        if v2:
            write_file(f"{folder}/cpu.max", f"{quota} {_PERIOD_MICROSECONDS}")
        else:
            write_file(f"{folder}/cpu.cfs_period_us", _PERIOD_MICROSECONDS)
            try:
                write_file(f"{folder}/cpu.cfs_quota_us", quota)
            except OSError as error:
                if error.errno != errno.EINVAL:  # that says a lower quota above us already holds
                    raise


def lift_limit(folder: str, controller: str, *, v2: bool) -> None:
    for name in _LIMIT_FILES[v2].get(controller, ()):
        try_write_file(f"{folder}/{name}", "max" if v2 or controller == "pids" else -1)


def _forbid_swap(folder: str, limits: Limits, *, v2: bool) -> None:
    # A kernel without swap accounting lacks these files, which is no reason to refuse a job.
    if v2:
        try_write_file(f"{folder}/memory.swap.max", 0)
    elif not try_write_file(f"{folder}/memory.memsw.limit_in_bytes", limits.memory):
        try_write_file(f"{folder}/memory.swappiness", 0)


def inherit_cpuset(folder: str) -> None:
    """A new v1 cpuset has no cores and no memory nodes, and takes no process until it has."""
    for name in ("cpuset.cpus", "cpuset.mems"):
        if not read_file(f"{folder}/{name}").strip():
            inherited = read_file(f"{os.path.dirname(folder)}/{name}")
            write_file(f"{folder}/{name}", inherited.decode())


def listed_controllers(path: str) -> list[str]:
    return read_file(path).decode().split()


def enable_for_children(folder: str) -> None:
    """Only for a v2 cgroup that we made or were delegated."""
    available = listed_controllers(f"{folder}/cgroup.controllers")
    for controller in (*CONTROLLER_OF.values(), "io"):
        if controller in available:
            try_write_file(f"{folder}/cgroup.subtree_control", f"+{controller}")


def usage_v2(folder: str) -> Usage:
    cpu = read_counters(f"{folder}/cpu.stat")
    transfers = [word.partition(b"=") for word in read_file(f"{folder}/io.stat").split()]

    def total(wanted: bytes) -> int | None:
        return sum(int(n) for key, _, n in transfers if key == wanted) if transfers else None

    return Usage(
        user_time=cpu.get(b"user_usec", 0) / 1e6,
        system_time=cpu.get(b"system_usec", 0) / 1e6,
        read_bytes=total(b"rbytes"),
        written_bytes=total(b"wbytes"),
    )


def usage_v1(cpuacct: str) -> Usage:
    # The total is exact; its division between user and system is sampled at each tick.
    total = (read_number(f"{cpuacct}/cpuacct.usage") or 0) / 1e9
    ticks = read_counters(f"{cpuacct}/cpuacct.stat")
    system = total * ticks.get(b"system", 0) / (sum(ticks.values()) or 1)
    return Usage(user_time=total - system, system_time=system)


def peak_memory(folder: str, *, v2: bool) -> int | None:
    return read_number(f"{folder}/memory.{'peak' if v2 else 'max_usage_in_bytes'}")


def out_of_memory_kills(folder: str, *, v2: bool) -> int:
    # v1 counts a kill only in the victim's own cgroup.
    paths = [f"{folder}/memory.events"] if v2 else [f"{f}/memory.oom_control" for f in walk(folder)]
    return sum(read_counters(path).get(b"oom_kill", 0) for path in paths)
