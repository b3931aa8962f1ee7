"""Ends a tree whose supervisor has met an exception.

It calls no other code of ours that it cannot do without, since any of that may be what failed:
a function that this Python lacks fails for the guard just as it did for the shepherd.
"""

import os
import time
from collections.abc import Callable

from ..common.containment import open_container
from ..common.protocol.execd_shepherd import ContainerRef
from ..common.signals import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeVar

    T = TypeVar("T")

_TIMEOUT = 5.0  # what SIGKILL has not ended by then is for the guard or execd to report
_PAUSE = 0.001
_ANY_KIND_OF_CHILD = 0x40000000


def with_last_resort(container: ContainerRef, supervise: "Callable[[], T]") -> "T":
    """For a subreaper. An exception goes on its way once every descendant has been killed."""
    try:
        return supervise()
    except BaseException:
        try:
            open_container(container).kill()
        finally:
            _kill_descendants(container.folders.get("freezer"))
        raise


def _kill_descendants(freezer: str | None) -> None:
    """Each of them becomes our child when its parent dies."""
    deadline = time.monotonic() + _TIMEOUT
    while _reap() and time.monotonic() < deadline:
        for pid in _children():
            try:
                os.kill(pid, signal.SIGKILL)
            except PermissionError:
                pass
        for folder, _, _ in os.walk(freezer) if freezer else []:  # v1 holds SIGKILL back
            try:
                with open(f"{folder}/freezer.state", "wb") as state:
                    state.write(b"THAWED")
            except OSError:
                pass
        time.sleep(_PAUSE)


def _reap() -> bool:
    """Returns whether any child is left."""
    try:
        while os.waitpid(-1, os.WNOHANG | _ANY_KIND_OF_CHILD)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _children() -> list[int]:
    try:
        with open("/proc/thread-self/children", "rb") as listing:
            return list(map(int, listing.read().split()))
    except FileNotFoundError:  # a kernel without CONFIG_PROC_CHILDREN
        return [pid for pid in map(int, filter(str.isdigit, os.listdir("/proc"))) if _is_child(pid)]


def _is_child(pid: int) -> bool:
    try:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT | _ANY_KIND_OF_CHILD)
    except ChildProcessError:
        return False
    return True
