"""NVIDIA's GPUs, through NVML. Only the sampler's child imports this."""

import os
from collections.abc import Callable
from typing import Any

import pynvml

from ..linux.files import read_counters, read_file
from ..protocol.tasks import Gpu

_MAJOR = 195  # of /dev/nvidiaN
_MIG_MINORS = "/proc/driver/nvidia-caps/mig-minors"
_DEVICE_MAJORS = "/proc/devices"

Reader = Callable[[], Gpu]


def find_gpus() -> list[Reader]:
    """Empty where there is no driver. Raises OSError if there is one, and it does not work."""
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded):
        return []
    except pynvml.NVMLError as error:
        raise OSError(f"NVML says: {error}") from None
    readers = []
    for index in range(count):
        # One that has fallen off the bus has no handle, and the others keep their numbers.
        handle = _ask(pynvml.nvmlDeviceGetHandleByIndex, index)
        if handle is None or not (gpu := _describe(handle)):
            continue
        minor = _ask(pynvml.nvmlDeviceGetMinorNumber, handle)  # not the index
        devices = [] if minor is None else [os.makedev(_MAJOR, minor)]
        gpu = gpu.replace(name=str(index), devices=devices)
        mig_mode = _ask(pynvml.nvmlDeviceGetMigMode, handle)
        if mig_mode and mig_mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
            readers += _mig_instances(handle, gpu, minor)
        else:
            readers.append(_reader(handle, gpu))
    return readers


def _ask(call: Callable[..., Any], *arguments: object) -> Any:
    """None for what this card or driver cannot tell."""
    try:
        return call(*arguments)
    except pynvml.NVMLError:
        return None


def _describe(handle: object) -> Gpu | None:
    uuid = _ask(pynvml.nvmlDeviceGetUUID, handle)
    model = _ask(pynvml.nvmlDeviceGetName, handle) or ""
    return Gpu(name=uuid, uuid=uuid, vendor="nvidia", model=model) if uuid else None


def _mig_instances(handle: object, card: Gpu, minor: int | None) -> list[Reader]:
    """Each needs the card's own device, and two capability devices of its own."""
    minors = read_counters(_MIG_MINORS)
    rows = [line.split() for line in read_file(_DEVICE_MAJORS).splitlines()]
    major = next((int(row[0]) for row in rows if row[1:] == [b"nvidia-caps"]), None)
    readers = []
    for index in range(_ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0):
        instance = _ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, index)
        if instance is None or not (gpu := _describe(instance)):
            continue
        part = f"gpu{minor}/gi{_ask(pynvml.nvmlDeviceGetGpuInstanceId, instance)}"
        compute = f"{part}/ci{_ask(pynvml.nvmlDeviceGetComputeInstanceId, instance)}"
        names = [f"{each}/access".encode() for each in (part, compute)]
        if major is not None and all(name in minors for name in names):
            capabilities = [os.makedev(major, minors[name]) for name in names]
            gpu = gpu.replace(devices=[*card.devices, *capabilities])
        readers.append(_reader(instance, gpu))
    return readers


def _reader(handle: object, gpu: Gpu) -> Reader:
    def read() -> Gpu:
        rates = _ask(pynvml.nvmlDeviceGetUtilizationRates, handle)
        use = None if rates is None else rates.gpu
        for engine in (
            pynvml.nvmlDeviceGetEncoderUtilization,
            pynvml.nvmlDeviceGetDecoderUtilization,
        ):
            if use is not None and (video := _ask(engine, handle)):  # it runs no kernel
                use = max(use, video[0])
        # The first version counts the driver's own reserve as used.
        memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2) or _ask(
            pynvml.nvmlDeviceGetMemoryInfo, handle
        )
        milliwatts = _ask(pynvml.nvmlDeviceGetPowerUsage, handle)
        return gpu.replace(
            use=None if use is None else use / 100,
            memory=memory and memory.used,
            memory_total=memory and memory.total,
            power=None if milliwatts is None else milliwatts / 1000,
        )

    return read
