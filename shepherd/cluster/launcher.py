"""The launcher: a small, warm process that forks a shepherd for each launch that execd sends.

It imports here all that a shepherd will ever need, since an upgrade may replace the files.
"""

import _socket
import gc
import os
import re  # noqa: F401  (for done_when)
import sys

from ...common.containment import v1  # noqa: F401  (for a v1 cgroup's counters)
from ...common.linux import syscalls
from ...common.linux.fd_passing import receive_descriptors
from ...common.linux.syscalls import signal
from ...common.protocol.execd_shepherd import Launch
from ...common.records import decode_as, prepare_all
from ..last_resort import with_last_resort
from ..loop import EventLoop
from ..start.fast_spawn import QuickStarter
from ..watch import gpus  # noqa: F401  (for the watchdog)
from ..watch.progress import activity  # noqa: F401  (likewise)
from .guard import guard_task
from .heap import plug_holes
from .pool import ShepherdPool
from .rehearsal import rehearse
from .task import ClusterTask


def main() -> None:
    """Standard input is the socket from execd. The first argument is the back end."""
    # Even when stopped, or it would hold the launches in flight for ever. A fork clears this.
    syscalls.die_with(os.getppid())
    syscalls.block_all_signals()
    syscalls.restore_default_actions()
    syscalls.set_title(f"nostray-launcher {sys.argv[1]}")
    execd = _socket.socket(fileno=os.dup(0))
    syscalls.point_at_null(0, 1)
    pool = ShepherdPool()
    prepare_all()
    rehearse(sys.argv[1])
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # a shepherd leaves its result in a file
    plug_holes()
    gc.freeze()
    while (descriptors := receive_descriptors(execd, 2)) is not None:
        if descriptors and not pool.hand_over(descriptors):
            _fork_shepherd(descriptors, pool)
        for fd in descriptors:
            os.close(fd)


def _fork_shepherd(descriptors: list[int], pool: ShepherdPool) -> None:
    try:
        pool.forked(syscalls.fork_to(lambda: _serve(descriptors, pool)))
    except OSError as error:  # execd sees the socket close with no result file, and tries again
        print(f"nostray-launcher: cannot fork: {error.strerror}", file=sys.stderr)


def _serve(first: list[int], pool: ShepherdPool) -> None:
    # Not a session: the kernel may share the CPU out by session, and then the shepherds of tasks
    # that are already dead would hold up the deaths of the rest.
    os.setpgid(0, 0)
    syscalls.close_descriptors(first)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    syscalls.become_subreaper()
    starter = QuickStarter()
    descriptors: list[int] | None = first
    while descriptors and _tend(*_unpack(*descriptors), starter):
        descriptors = pool.await_launch()


def _tend(listener: _socket.socket, launch: Launch, starter: QuickStarter) -> bool:
    """Returns whether this process is fit for another launch."""
    if launch.container.backend == "subreaper":
        return with_last_resort(launch.container, lambda: guard_task(listener, launch))
    syscalls.set_title(f"nostray-shepherd {launch.run.label}")
    return with_last_resort(
        launch.container, lambda: ClusterTask(EventLoop(), listener, launch, starter).run()
    )


def _unpack(listener: int, record: int) -> tuple[_socket.socket, Launch]:
    launch = decode_as(Launch, os.pread(record, os.fstat(record).st_size, 0))
    os.close(record)
    return _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, listener), launch
