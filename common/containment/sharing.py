"""How the runs of a host share it: CPU weights, memory in use, and devices that are denied."""

import os
from collections.abc import Collection
from contextlib import suppress

from ..linux.files import read_number, write_file
from ..protocol.tasks import Limits
from . import device_filter, v1
from .base import Container

_NEW_WEIGHT = 100
_V1_SHARES_PER_WEIGHT = 1024 / _NEW_WEIGHT  # the two defaults


def set_cpu_weight(container: Container, weight: int) -> None:
    """From 1 to 10000, for a new container, which has 100."""
    folder = _v1_folder(container, "cpu")
    if weight == _NEW_WEIGHT:
        return
    if folder:
        v1.Cpu(folder).shares = round(weight * _V1_SHARES_PER_WEIGHT)
    else:
        write_file(f"{container.folder}/cpu.weight", weight)


def deny_devices(container: Container, devices: Collection[int]) -> None:
    """For the container and all beneath it. Raises OSError where that cannot be done."""
    if folder := _v1_folder(container, "devices"):
        for device in devices:
            v1.Devices(folder).deny_character_device(device)
    else:
        assert container.folder
        device_filter.attach(container.folder, devices)


def exempt_from_denial(task: Container) -> dict[str, str]:
    """Returns the folders that the task is then to join."""
    folders = dict(task.ref.folders)
    if not folders.pop("devices", None):
        deny_devices(task, [])
    return folders


def _v1_folder(container: Container, controller: str) -> str | None:
    if folder := container.ref.folders.get(controller):
        with suppress(FileExistsError):
            os.mkdir(folder, 0o755)
    return folder


def unreclaimable_memory(container: Container) -> int:
    """What it holds, with its children, apart from caches."""
    cgroup = container.memory_cgroup()
    return cgroup.held()[0] if cgroup else 0


def enclosing_memory_limit(container: Container) -> int | None:
    """The lowest of the cgroups above it."""
    if folder := container.ref.folders.get("memory"):
        counters = v1.Memory(os.path.dirname(folder)).read("stat") or {}
        return counters.get("hierarchical_memory_limit")
    limits = []
    folder = container.folder or "/"
    while os.path.exists(f"{(folder := os.path.dirname(folder))}/cgroup.procs") and folder != "/":
        limits.append(read_number(f"{folder}/memory.max"))
    return min(filter(None, limits), default=None)


def limit_total_memory(host: Container, size: int) -> None:
    """In place of any earlier limit, and with no swap."""
    if folder := host.ref.folders.get("memory"):
        memory = v1.Memory(folder)
        memory.try_write("use_hierarchy", True)  # before Linux 5.11 it can be off
        if memory.read("limit_in_bytes") == size:
            return
        memory.limit(None)
    host.set_limits(Limits(memory=size))
