"""The limits and counters of each resource controller: v2's files, and v1 through cgroupspy."""

import os

from ..linux.files import read_counters, read_file, try_write_file, write_file
from ..protocol.tasks import Limits, Usage

CONTROLLER_OF = {"memory": "memory", "processes": "pids", "cpus": "cpu", "cores": "cpuset"}

_PERIOD_MICROSECONDS = 100_000
_SMALLEST_QUOTA = 1000
_MOST_PIDS = 1 << 22


def controllers_for(limits: Limits) -> list[str]:
    given = vars(limits)
    return [name for key, name in CONTROLLER_OF.items() if given.get(key) not in (None, [])]


def set_limit(folder: str, controller: str, limits: Limits, *, v2: bool) -> None:
    processes = min(limits.processes or 0, _MOST_PIDS)
    cpus = min(limits.cpus or 0, os.cpu_count() or 1)
    quota = max(_SMALLEST_QUOTA, round(cpus * _PERIOD_MICROSECONDS))
    if v2:
        name, value = {
            "memory": ("max", limits.memory),
            "pids": ("max", processes),
            "cpuset": ("cpus", ",".join(map(str, limits.cores))),
            "cpu": ("max", f"{quota} {_PERIOD_MICROSECONDS}"),
        }[controller]
        write_file(f"{folder}/{controller}.{name}", value)
        if controller == "memory":  # a kernel without swap accounting lacks this file
            try_write_file(f"{folder}/memory.swap.max", 0)
        return
    from . import v1

    if controller == "memory":
        v1.Memory(folder).limit(limits.memory)
    elif controller == "pids":
        v1.Pids(folder).most = processes
    elif controller == "cpuset":
        v1.CpuSet(folder).cpus = limits.cores
    else:
        v1.Cpu(folder).limit(quota, _PERIOD_MICROSECONDS)


def lift_limit(folder: str, controller: str, *, v2: bool) -> None:
    if controller == "cpuset":
        return
    if v2:
        try_write_file(f"{folder}/{controller}.max", "max")
        return
    from . import v1

    if controller == "memory":
        v1.Memory(folder).limit(None)
    elif controller == "pids":
        v1.Pids(folder).lift()
    else:
        v1.Cpu(folder).try_write("cfs_quota_us", None)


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
    from . import v1

    # The total is exact; its division between user and system is sampled at each tick.
    account = v1.CpuAccount(cpuacct)
    total, ticks = (account.read("usage") or 0) / 1e9, account.read("acct_stat") or {}
    system = total * ticks.get("system", 0) / (sum(ticks.values()) or 1)
    return Usage(user_time=total - system, system_time=system)
