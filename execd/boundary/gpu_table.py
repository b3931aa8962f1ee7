"""Which GPUs this host gives out, and which devices each one is."""

import os
import select
import stat
import subprocess
from dataclasses import dataclass

from ...common.gpus.reports import GpuReport, named, open_line, receive_reports, sampler_command
from ...common.protocol.tasks import Gpu
from ..config import ExecdSettings

_DISCOVERY_SECONDS = 60.0  # the first call to a driver starts each card, which takes seconds


def ask_drivers() -> GpuReport:
    """Blocks until the drivers have answered, or are given up on."""
    ours, theirs = open_line()
    try:
        try:
            child = subprocess.Popen(sampler_command(_DISCOVERY_SECONDS), stdin=theirs.fileno())
        finally:
            theirs.close()
        poll = select.poll()
        poll.register(ours, select.POLLIN)
        poll.poll(1000 * _DISCOVERY_SECONDS)
        reports, _ = receive_reports(ours)
        child.kill()
        child.wait(1 if reports else 0.1)
    except subprocess.TimeoutExpired:  # it is stuck in the driver, and is reaped if it comes out
        pass
    except OSError as error:
        return GpuReport(problem=f"cannot start the sampler: {error.strerror}")
    finally:
        ours.close()
    return reports[0] if reports else GpuReport(problem="the driver does not answer")


@dataclass(frozen=True)
class HostGpu:
    name: str  # as in `gpus`
    card: Gpu | None  # as its driver knows it
    files: tuple[str, ...]  # from `gpu_devices`

    @property
    def id(self) -> str:
        """The same however `gpus` names it."""
        return self.card.uuid if self.card else " ".join(self.files) or self.name

    @property
    def has_devices(self) -> bool:
        return bool(self.files or (self.card and self.card.devices))

    def devices(self) -> list[int]:
        """Raises OSError for a file that is no device."""
        if not self.files:
            return self.card.devices if self.card else []
        return [_device_number(path) for path in self.files]


def _device_number(path: str) -> int:
    try:
        found = os.stat(path)
        problem = "" if stat.S_ISCHR(found.st_mode) else "not a character device"
    except OSError as error:
        problem = str(error.strerror)
    if problem:
        raise OSError(0, f"{problem}; correct `gpu_devices`", f"a device rule for {path}")
    return found.st_rdev


class GpuTable:
    def __init__(self, settings: ExecdSettings, cards: list[Gpu]) -> None:
        names = settings.gpus
        if names is None:
            names = list(settings.gpu_devices) or [card.name for card in cards]
        listed = [
            HostGpu(name, named(cards, name), tuple(settings.gpu_devices.get(name, ())))
            for name in names
        ]
        self.cards = cards
        self.by_id = {gpu.id: gpu for gpu in listed}  # its number and its UUID are one GPU
        # A run's record may name a GPU in a way that `gpus` no longer does.
        self.ids = {name: card.uuid for card in cards for name in (card.name, card.uuid)}
        self.ids |= {gpu.name: gpu.id for gpu in listed}

    def devices_of_others(self, own_ids: list[str]) -> set[int]:
        """With those of the GPUs that are not given out, or a job's numbers would count them."""
        devices = {card.uuid: card.devices for card in self.cards}
        devices |= {gpu.id: gpu.devices() for gpu in self.by_id.values()}
        own = {device for id in own_ids for device in devices.get(id, ())}
        return {device for each in devices.values() for device in each} - own
