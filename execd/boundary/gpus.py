"""A run can open its own GPUs and no others, and so sees them numbered from 0."""

from dataclasses import replace

from ...common.containment import Container
from ...common.containment.sharing import deny_devices, exempt_from_denial
from ...common.gpus.reports import GpuReport
from ...common.protocol.execd_shepherd import Launch
from ..config import ExecdSettings
from ..core.lifecycle import LocalHost
from ..core.model import Allocation, Devices
from .gpu_table import GpuTable, ask_drivers
from .step import Step, TaskStart

_CUDA, _ROCR = b"CUDA_VISIBLE_DEVICES", b"ROCR_VISIBLE_DEVICES"
# AMD's runtime applies one after another, so one that came with -V would hide the job's GPU.
_MASKS = (_CUDA, _ROCR, b"HIP_VISIBLE_DEVICES", b"GPU_DEVICE_ORDINAL")


class Gpus(Step):
    def __init__(self, settings: ExecdSettings, container: Container) -> None:
        self.table = GpuTable(settings, [])
        self._container = container
        self._settings = settings
        self._found = GpuReport()
        self._denies = False

    def try_out(self) -> None:
        if self._settings.gpus != []:
            self.discover()
        self.reconfigure(self._settings)

    def discover(self) -> None:
        """Blocks, and takes effect at the next `reconfigure`."""
        found = ask_drivers()
        # Cards that have stopped answering may still be some job's, and must stay denied.
        if not (found.problem and self._found.gpus):
            self._found = found

    def reconfigure(self, settings: ExecdSettings) -> None:
        self._settings = settings
        self.table = GpuTable(settings, self._found.gpus)
        gpus = self.table.by_id.values()
        notes = [f"GPUs cannot be found: {self._found.problem}."] if self._found.problem else []
        obstacle = self._obstacle() if gpus else ""
        if obstacle:
            notes.append(f"A job can open other jobs' GPUs: {obstacle}.")
        if blind := [gpu.name for gpu in gpus if not gpu.card or gpu.card.use is None]:
            notes.append(f"No driver tells the use of GPU {', '.join(blind)}, so gpu_idle is off.")
        self._denies = bool(gpus) and not obstacle
        self.missing = " ".join(notes)

    def _obstacle(self) -> str:
        if not self._container.folder:
            return "denial needs root and a cgroup back end"
        if unknown := [gpu.name for gpu in self.table.by_id.values() if not gpu.has_devices]:
            return f"no driver knows GPU {', '.join(unknown)}; name its files in `gpu_devices`"
        probe = self._container.child("probe")
        try:
            probe.remove()
            probe.create()
            deny_devices(probe, [0])
        except OSError as error:
            return f"denial needs root, and v1's devices controller or BPF ({error.strerror})"
        finally:
            probe.remove()
        return ""

    def check_host(self) -> None:
        self.table.devices_of_others([])

    def describe(self, host: LocalHost) -> LocalHost:
        names = tuple(gpu.name for gpu in self.table.by_id.values())
        return replace(host, gpus=names, gpu_ids=self.table.ids, denies_gpus=self._denies)

    def set_up(self, allocation: Allocation, container: Container) -> None:
        if allocation.devices.others_denied and (
            others := self.table.devices_of_others(self.ids_of(allocation.devices))
        ):
            deny_devices(container, sorted(others))

    def fit(self, launch: Launch, start: TaskStart) -> Launch:
        devices, watch = start.allocation.devices, launch.watch
        if start.is_host_hook:  # a prolog may check or reset any GPU
            if self._denies or devices.others_denied:
                folders = exempt_from_denial(start.run_container.child(start.task))
                used = {key: folders[key] for key in launch.container.folders if key in folders}
                return launch.replace(container=launch.container.replace(folders=used))
        elif watch.idle is not None or watch.gpu_idle is not None:
            gpu_idle = watch.gpu_idle if devices.gpus else None  # a queue's is for GPU jobs
            return launch.replace(watch=watch.replace(gpus=self.ids_of(devices), gpu_idle=gpu_idle))
        return launch

    def ids_of(self, devices: Devices) -> list[str]:
        return devices.gpu_ids or [self.table.ids.get(name, name) for name in devices.gpus]

    def masks(self, devices: Devices) -> tuple[bytes, ...]:
        """The variables that a job does not inherit."""
        return _MASKS if self.table.by_id or devices.gpus else ()

    def variables(self, devices: Devices, *, for_host_hook: bool) -> dict[bytes, bytes]:
        if not self.masks(devices):
            return {}
        cards = self.table.cards
        by_uuid = {card.uuid: card.name for card in cards}
        ids = self.ids_of(devices)
        names = [by_uuid.get(id, name) for id, name in zip(ids, devices.gpus, strict=True)]
        renumbered = devices.others_denied and not for_host_hook
        if renumbered:  # a MIG instance has no number
            names = [name if name.startswith("MIG-") else str(at) for at, name in enumerate(names)]
        listed = ",".join(names).encode()
        if cards and cards[0].vendor == "amd":
            return {_ROCR: listed}
        # Left alone, CUDA numbers the fastest first, and NVML goes by bus.
        order = {b"CUDA_DEVICE_ORDER": b"PCI_BUS_ID"} if cards and not renumbered else {}
        return {_CUDA: listed, **order}
