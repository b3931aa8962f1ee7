"""What a host tells the master about itself."""

import os
from collections.abc import Sequence

import psutil

from ...common import VERSION
from ...common.linux.files import read_file
from ...common.protocol.master_execd import HostFacts, HostLoad
from ...common.protocol.tasks import Gpu
from ..config import ARCH, ExecdSettings
from .paths import HostPaths


def host_info(settings: ExecdSettings, host_paths: HostPaths) -> HostFacts:
    return HostFacts(
        slots=settings.slots,
        address=settings.peer_address,
        backend=host_paths.backend,
        arch=ARCH,
        cpus=psutil.cpu_count() or 0,
        cores=len(usable_cores()),
        sockets=_sockets(),
        memory=psutil.virtual_memory().total,
        job_memory=host_paths.boundary.memory.total,
        gpus=len(host_paths.boundary.gpus.table.by_id),
        resources=settings.resources,
        enforces=host_paths.container.enforces(),
        release=VERSION,
        takes_shared_specs=True,
        next_master_key=settings.next_master_key or "",
        sends_mail=os.path.isfile(settings.sendmail) and os.access(settings.sendmail, os.X_OK),
    )


def usable_cores() -> tuple[tuple[int, ...], ...]:
    """Of each core, the threads that this process may run on."""
    cores: dict[bytes | int, list[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = read_file(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings or cpu, []).append(cpu)
    return tuple(map(tuple, cores.values()))


def host_load(gpus: Sequence[Gpu] = ()) -> HostLoad:
    memory, swap = psutil.virtual_memory(), psutil.swap_memory()
    load = HostLoad(
        load=os.getloadavg()[1],
        memory_used=memory.total - memory.available,
        swap=swap.total,
        swap_used=swap.used,
    )
    return load.replace(gpus=list(gpus)) if gpus else load


def _sockets() -> int:
    with open("/proc/cpuinfo") as details:
        return len({line for line in details if line.startswith("physical id")}) or 1
