"""Ends runs on a host whose execd is not running."""

import time
from contextlib import ExitStack, closing, suppress

from ...common.channel import Channel
from ...common.protocol.execd_shepherd import ResultTaken, Stop, TaskState
from ...common.protocol.tasks import Reason, TaskResult
from ...common.records import FormatError, Record
from ..host.control_sockets import ControlSocket
from ..host.paths import HostPaths
from ..host.removal.remove_tree import remove_and_log
from .sigcont import continue_holders

_PAUSE_SECONDS = 0.01
_GREETING_SECONDS = 0.2


def end_all_runs(host_paths: HostPaths, detail: str, timeout: float) -> bool:
    """True when no shepherd, process, container or scratch folder of the host is left."""
    deadline = time.monotonic() + timeout
    # The second frees a shepherd that has a result and cannot store it.
    orders = [Stop(reason=Reason.HOST_LOST, detail=detail), ResultTaken()]
    while shepherds := tell_shepherds(dict.fromkeys(host_paths.sockets.find(), orders)):
        host_paths.container.kill()
        if time.monotonic() > deadline:
            break
        time.sleep(_PAUSE_SECONDS)
    while not (is_removed := host_paths.container.remove()):
        host_paths.container.kill()
        if time.monotonic() > deadline:
            break
        time.sleep(_PAUSE_SECONDS)
    # What SIGKILL has not ended never runs again, and nobody may come after us to clear up.
    boundary = host_paths.boundary
    for run in boundary.runs():
        with suppress(OSError):
            for folder in boundary.tear_down(run):
                remove_and_log(folder)
    boundary.remove_from_host()
    return is_removed and not shepherds


def tell_shepherds(
    orders: dict[ControlSocket, list[Record]],
) -> dict[ControlSocket, TaskResult | None]:
    """Returns those that are ours and alive, each with its result if its tree was empty already.

    A shepherd keeps only its newest connection, so repeat this until it has had its effect. An
    execd that starts just now loses its connection to us, and makes a new one.
    """
    channels: dict[ControlSocket, Channel] = {}
    with ExitStack() as opened:
        for control, records in orders.items():
            with suppress(BlockingIOError):
                if connected := control.connect():
                    channels[control] = Channel(opened.enter_context(closing(connected)))
                    for record in records:
                        channels[control].send(record)
        if channels:
            continue_holders(list(channels))
        deadline = time.monotonic() + _GREETING_SECONDS
        return {control: _result_told(channel, deadline) for control, channel in channels.items()}


def _result_told(channel: Channel, deadline: float) -> TaskResult | None:
    channel.socket.settimeout(max(deadline - time.monotonic(), 1e-6))
    with suppress(TimeoutError, FormatError):
        while (records := channel.receive()) == []:
            pass
        if records and isinstance(records[0], TaskState):
            return records[0].result
    return None
