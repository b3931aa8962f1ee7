"""Tells systemd how a daemon is doing, by the sd_notify protocol. Without systemd it is silent."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress

from ..text import printable
from .loop import Loop

_HEARTBEAT_SECONDS = 2.0
_READY_TIMEOUT_SECONDS = 30.0


def report_to_systemd(loop: Loop, status: Callable[[], str]) -> None:
    """Call when the daemon serves. The heartbeat comes from `loop`, so a stuck loop ends it."""
    address = os.environ.pop("NOTIFY_SOCKET", "")  # no child may speak for us
    if not address:
        return
    if address.startswith("@"):
        address = f"\0{address[1:]}"
    channel = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)

    def send(news: str, timeout: float) -> None:
        channel.settimeout(timeout)
        with suppress(OSError):
            channel.sendto(f"{news}\nSTATUS={printable(status())}\n".encode(), address)

    send("READY=1", _READY_TIMEOUT_SECONDS)
    # systemd does not read while it reloads. A heartbeat can be dropped; the loop must not wait.
    loop.call_every(_heartbeat_interval(), lambda: send("WATCHDOG=1", 0))


def _heartbeat_interval() -> float:
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    if microseconds.isdecimal() and int(microseconds):
        return min(_HEARTBEAT_SECONDS, int(microseconds) / 1e6 / 4)
    return _HEARTBEAT_SECONDS
