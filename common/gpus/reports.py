"""The parent's side of the sampler, for execd and for a shepherd."""

import _socket

from ..bootstrap import python_command
from ..protocol.tasks import Gpu
from ..records import Record, decode_as

_LARGEST_REPORT = 1 << 17


class GpuReport(Record):
    """Every GPU that the sampler may use, as it is now."""

    gpus: list[Gpu] = []
    problem: str = ""  # why a driver that is there gives nothing


def sampler_command(interval: float) -> list[str]:
    return [*python_command("nostray.common.gpus.sampler"), str(interval)]


def open_line() -> tuple[_socket.socket, _socket.socket]:
    """Our end, which never blocks, and the one for the sampler's standard input."""
    ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    ours.setblocking(False)
    return ours, theirs


def receive_reports(line: _socket.socket) -> tuple[list[GpuReport], bool]:
    """Those that have come, and whether the sampler has ended."""
    reports = []
    try:
        while data := line.recv(_LARGEST_REPORT):
            reports.append(decode_as(GpuReport, data))
    except BlockingIOError:
        return reports, False
    return reports, True


def named(gpus: list[Gpu], name: str) -> Gpu | None:
    """As CUDA_VISIBLE_DEVICES names one: by its number, its UUID, or a unique start of that."""
    found = [gpu for gpu in gpus if name in (gpu.name, gpu.uuid)]
    found = found or [gpu for gpu in gpus if name and gpu.uuid.startswith(name)]
    return found[0] if len(found) == 1 else None
