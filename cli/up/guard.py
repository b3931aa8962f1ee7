"""The process that owns a private cluster's daemons, so that even a SIGKILLed `up` leaves nothing.

It lives in a session of its own, out of reach of whatever kills `up` and its process group, and
takes the cluster down when its pipe from `up` closes.
"""

import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ...common.errors import UserError
from ...common.linux.syscalls import become_subreaper, fork_to, point_at_null, set_title
from ...shepherd.tree import MOST_NOTES, kill_own_descendants
from .children import ENDING_SIGNALS, read_unless_ended
from .cluster_dir import ClusterFolder
from .daemons import start_daemons, stop_cluster
from .mount_notes import forget_mounts, note_mounts, remove_abandoned_mounts

_READY = b"ready"


@contextmanager
def guarded(folder: ClusterFolder, temporary: bool) -> Iterator[None]:
    """The folder's daemons run for as long as the block does, however it ends.

    Every descendant is killed afterwards, so call `leave_inherited_children` first.
    """
    become_subreaper()
    note_mounts(folder)
    their_lifeline, lifeline = os.pipe()
    news, their_news = os.pipe()

    def serve() -> None:
        os.close(lifeline)
        _serve(folder, temporary, their_lifeline, their_news)

    guard = fork_to(serve)
    os.close(their_lifeline)
    os.close(their_news)
    try:
        with open(news, "rb") as file:
            if (word := file.read()) != _READY:
                raise UserError(word.decode() or "the cluster's guard was killed; try again")
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)
        with suppress(BrokenPipeError):
            os.write(lifeline, b"x")
        os.close(lifeline)
        has_waited = False
        with suppress(ChildProcessError):
            has_waited = os.waitpid(guard, 0)[1] == 0
        _take_down(folder, has_waited=has_waited, reports=True)


def _take_down(folder: ClusterFolder, *, has_waited: bool, reports: bool) -> None:
    """For a subreaper that is above the daemons, or above whatever restarted them."""
    try:
        stop_cluster(folder, has_waited=has_waited)
    finally:
        held = kill_own_descendants()
    # Again, for a daemon that was starting and had no pid file yet.
    emptied = stop_cluster(folder, has_waited=True)
    folder.scratch.remove()
    forget_mounts(folder)
    remove_abandoned_mounts()
    if reports and (held or not emptied):
        named = [f"{it.pid} {it.command} (in {it.wait_channel or '?'})" for it in held[:MOST_NOTES]]
        left = ", ".join(named) or "every process of the jobs"
        print(f"nostray up: SIGKILL has not ended {left}", file=sys.stderr)


def _serve(folder: ClusterFolder, temporary: bool, lifeline: int, news: int) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)
    os.setsid()
    set_title(f"nostray-warden {folder.path}")
    become_subreaper()
    point_at_null(0, 1)  # whoever reads the output of `up` must not wait for us, or for a daemon
    dismissed = False
    try:
        try:
            folder.scratch.make()
            start_daemons(folder)
            word = _READY
        except (UserError, OSError) as error:
            word = str(error).encode(errors="replace")
        os.write(news, word)
        os.close(news)
        signal.signal(signal.SIGCHLD, lambda *_: _reap())
        _reap()
        dismissed = bool(read_unless_ended(lifeline))
    except BrokenPipeError:
        pass
    finally:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        _take_down(folder, has_waited=False, reports=not dismissed)
        if temporary and not dismissed:
            shutil.rmtree(folder.path, ignore_errors=True)


def _reap() -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
