"""The launcher: a small, warm process that forks a shepherd for each launch that execd sends.

It imports here all that a shepherd will ever need, since an upgrade may replace the files.
"""

import _socket
import gc
import os
import re  # noqa: F401  (for done_when)
import sys

from ..common.protocol.shepherds import Launch
from ..common.records import decode_as, prepare_all
from . import linux
from .cluster_task import ClusterTask
from .handover import receive_launch
from .keeper import keep_task
from .linux import signal


def main() -> None:
    """Standard input is the socket from execd. The one argument is the back end."""
    linux.block_all_signals()
    linux.restore_default_actions()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # a shepherd leaves its result in a file
    linux.set_title("nostray-launcher")
    execd = _socket.socket(fileno=os.dup(0))
    linux.point_at_null(0, 1)
    prepare_all()
    gc.collect()
    gc.freeze()
    needs_keeper = sys.argv[1] == "subreaper"
    while (descriptors := receive_launch(execd)) is not None:
        if descriptors:
            _fork_shepherd(descriptors, needs_keeper)


def _fork_shepherd(descriptors: list[int], needs_keeper: bool) -> None:
    try:
        linux.fork_to(lambda: _shepherd(descriptors, needs_keeper))
    except OSError as error:  # execd sees the socket close with no result file, and tries again
        print(f"nostray-launcher: cannot fork: {error.strerror}", file=sys.stderr)
    for fd in descriptors:
        os.close(fd)


def _shepherd(descriptors: list[int], needs_keeper: bool) -> None:
    os.setsid()
    linux.close_descriptors(descriptors)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    linux.become_subreaper()
    listener, launch = _unpack(*descriptors)
    if needs_keeper:
        keep_task(listener, launch)
    else:
        linux.set_title(f"nostray-shepherd {launch.run.label}")
        ClusterTask(listener, launch, None).run()


def _unpack(listener: int, record: int) -> tuple[_socket.socket, Launch]:
    launch = decode_as(Launch, os.pread(record, os.fstat(record).st_size, 0))
    os.close(record)
    return _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, listener), launch
