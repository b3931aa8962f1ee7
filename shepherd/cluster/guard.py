"""The subreaper above a shepherd. If the shepherd dies, its tree falls to the guard."""

import _socket
import mmap
import os

from ...common.containment import open_container
from ...common.linux import syscalls
from ...common.linux.files import read_to_end
from ...common.linux.syscalls import signal
from ...common.protocol.execd_shepherd import Launch
from ...common.protocol.tasks import TaskResult
from ...common.records import FormatError, decode, encode
from ..last_resort import with_last_resort
from ..loop import EventLoop
from ..start.fast_spawn import QuickStarter
from ..tree import Tree, end_orphaned_tree
from .task import ClusterTask


def guard_task(listener: _socket.socket, launch: Launch) -> bool:
    """Holds the listener until the tree is gone, since execd has no other way to know.

    Returns whether this process is left as it began.
    """
    lifeline, held = os.pipe()
    finished = mmap.mmap(-1, 1)

    def shepherd() -> None:
        os.close(held)
        os.setsid()
        syscalls.become_subreaper()
        syscalls.set_title(f"nostray-shepherd {launch.run.label}")
        task = ClusterTask(EventLoop(), listener, launch, QuickStarter(), guard=lifeline)
        if not with_last_resort(launch.container, task.run):
            # The tree is empty, but a mute file system can hold a thread or a helper for ever.
            finished[0] = 1
            os.kill(os.getppid(), signal.SIGCHLD)

    syscalls.set_title(f"nostray-keeper {launch.run.label}")
    pid = syscalls.fork_to(shepherd)
    while not (ended := os.waitpid(pid, os.WNOHANG))[0] and not finished[0]:
        signal.sigwait([signal.SIGCHLD])
    if finished[0]:
        return False
    status = ended[1]
    result = end_orphaned_tree(Tree(open_container(launch.container)), status)
    if status:
        _store_unless_whole(launch.result_path, result)
    listener.close()
    os.close(lifeline)
    os.close(held)
    return True


def _store_unless_whole(path: str, result: TaskResult) -> None:
    """An absent file stays absent: that tells execd that nothing started."""
    try:
        with open(path, "r+b", buffering=0) as file:
            try:
                decode(read_to_end(file.fileno()))
            except FormatError:
                file.truncate(0)
                os.pwrite(file.fileno(), encode(result), 0)
    except OSError:
        pass
