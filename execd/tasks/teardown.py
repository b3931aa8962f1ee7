"""Ends runs on a host whose execd is not running."""

import time
from contextlib import suppress

from ...common.channel import Channel
from ...common.protocol.execd_shepherd import ResultTaken, Stop
from ...common.protocol.tasks import Reason
from ..host.control_sockets import ControlSocket
from ..host.paths import HostPaths
from ..host.remove_tree import remove_and_log
from .sigcont import continue_holders

_PAUSE_SECONDS = 0.01


def end_all_runs(host_paths: HostPaths, detail: str, timeout: float) -> bool:
    """True when no shepherd, process, container or scratch folder of the host is left."""
    deadline = time.monotonic() + timeout
    stop = Stop(reason=Reason.HOST_LOST, detail=detail)
    told: dict[ControlSocket, Channel] = {}
    try:
        while shepherds := [each for each in host_paths.sockets.find() if _stop(each, stop, told)]:
            continue_holders(shepherds)
            host_paths.container.kill()
            if time.monotonic() > deadline:
                break
            time.sleep(_PAUSE_SECONDS)
    finally:
        for channel in told.values():
            channel.close()
    while not host_paths.container.remove():
        host_paths.container.kill()
        if time.monotonic() > deadline:
            return False
        time.sleep(_PAUSE_SECONDS)
    boundary = host_paths.boundary
    for run in boundary.runs():
        with suppress(OSError):
            for folder in boundary.tear_down(run):
                remove_and_log(folder)
    boundary.remove_from_host()
    return not shepherds


def _stop(control: ControlSocket, stop: Stop, told: dict[ControlSocket, Channel]) -> bool:
    """False if it is not a living shepherd of ours."""
    if channel := told.get(control):
        if channel.receive_encoded() is not None:  # one with much to say must not wait for us
            channel.send(ResultTaken())  # frees one that has a result and cannot store it
            return True
        # It has gone, or a newer caller displaced us, perhaps before the Stop was there to read.
        told.pop(control).close()
    try:
        connected = control.connect()
    except BlockingIOError:
        return False
    if connected:
        told[control] = Channel(connected)
        told[control].send(stop)
    return connected is not None
