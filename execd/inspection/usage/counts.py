"""Counts a run's processes, CPU time and memory.

A job decides how long this takes, so none of it may run in execd's loop.
"""

import os
from collections.abc import Iterable

from ....common.containment import Container
from ....common.linux.files import read_file, read_link
from ....common.linux.procfs import boot_id, descendants, stat_of

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


def this_machine() -> str:
    """Equal wherever a pid means the same process."""
    return f"{boot_id()}/{read_link('/proc/self/ns/pid')}"


def members(container: Container, shepherds: Iterable[int]) -> list[int]:
    if container.exists():
        return container.pids()
    return [pid for shepherd in shepherds if shepherd for pid in descendants(shepherd)]


def resident_memory(pid: int) -> int:
    fields = read_file(f"/proc/{pid}/statm").split()
    return int(fields[1]) * _PAGE_BYTES if fields else 0


def memory_held(container: Container, shepherds: list[int]) -> int:
    """Only a cgroup counts once the pages that forked workers share."""
    cgroup = container.memory_cgroup()
    held = cgroup.use()[0] if cgroup else 0
    return held or sum(map(resident_memory, members(container, shepherds)))


def cpu_time(container: Container, shepherds: list[int], of_ended_tasks: float) -> float:
    """A run's total on this host. A cgroup remembers its ended tasks; without one, execd does."""
    usage = container.usage()
    if counted := usage.user_time + usage.system_time:
        return counted
    living = filter(None, map(stat_of, members(container, shepherds)))
    reapers = filter(None, map(stat_of, shepherds))
    return (
        of_ended_tasks
        + sum(stat.cpu_time + stat.reaped_cpu_time for stat in living)
        + sum(stat.reaped_cpu_time for stat in reapers)
    )
