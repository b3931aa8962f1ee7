"""AMD's GPUs, from the files of the kernel's driver."""

import os
from collections.abc import Callable
from functools import partial

from ..linux.files import list_folder, read_counters, read_file, read_number
from ..protocol.tasks import Gpu

_MAJOR = 226  # of /dev/dri/renderDN


def find_gpus(classes: str = "/sys/class") -> list[Callable[[], Gpu]]:
    """In the order of the driver's nodes, which is how ROCm numbers them."""
    nodes = f"{classes}/kfd/kfd/topology/nodes"
    readers: list[Callable[[], Gpu]] = []
    for node in sorted(filter(str.isdigit, list_folder(nodes)), key=int):
        properties = read_counters(f"{nodes}/{node}/properties")  # empty for one that is denied us
        minor = properties.get(b"drm_render_minor")
        if not minor or not properties.get(b"simd_count"):  # a CPU
            continue
        folder = f"{classes}/drm/renderD{minor}/device"
        serial = properties.get(b"unique_id")
        uuid = f"GPU-{serial:016x}" if serial else ""
        # Some cards have no serial number, and the partitions of one card can share theirs.
        if not uuid or any(read().uuid == uuid for read in readers):
            uuid = f"renderD{minor}"
        gpu = Gpu(
            name=str(len(readers)),
            uuid=uuid,
            vendor="amd",
            model=read_file(f"{folder}/product_name").decode(errors="replace").strip(),
            devices=[os.makedev(_MAJOR, minor)],
        )
        readers.append(partial(_read, folder, gpu))
    return readers


def _read(folder: str, gpu: Gpu) -> Gpu:
    percent = read_number(f"{folder}/gpu_busy_percent")
    meters = [
        read_number(f"{folder}/hwmon/{monitor}/{name}")
        for monitor in list_folder(f"{folder}/hwmon")
        for name in ("power1_average", "power1_input")
    ]
    microwatts = next((value for value in meters if value is not None), None)
    return gpu.replace(
        use=None if percent is None else percent / 100,
        memory=read_number(f"{folder}/mem_info_vram_used"),
        memory_total=read_number(f"{folder}/mem_info_vram_total"),
        power=None if microwatts is None else microwatts / 1e6,
    )
