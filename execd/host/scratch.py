"""Each run's TMPDIR and private /dev/shm: made for its owner, and removed once it is empty."""

import errno
import os
import stat
import subprocess
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from ...common import log
from ...common.bootstrap import python_command
from ...common.daemon.loop import Loop
from ...common.ids import RunId, random_name
from ...common.linux.syscalls import pidfd_open
from ...common.protocol.jobs import User
from .io_thread import IoThread

_REMOVERS_AT_ONCE = 4
_REMOVER = f"{__package__}.remove_tree"


class Scratch:
    """One folder of our own inside `parent`, with a folder for each run inside that."""

    def __init__(self, parent: str, name: str) -> None:
        self.root = f"{parent}/{name}"

    def path(self, run: RunId) -> str:
        return f"{self.root}/{run}"

    def claim_root(self) -> None:
        """The parent is usually open to all, so what is already there may be anybody's trap."""
        if self._is_ours():
            return
        with suppress(FileNotFoundError):
            os.rename(self.root, f"{self.root}.foreign-{random_name()}")
            log.warning("moved aside what stood in the place of the scratch folder", path=self.root)
        os.mkdir(self.root, 0o711)

    def _is_ours(self) -> bool:
        try:
            found = os.lstat(self.root)
        except OSError:
            return False
        closed = stat.S_ISDIR(found.st_mode) and not found.st_mode & 0o022
        return closed and found.st_uid == os.geteuid()

    def make(self, run: RunId, owner: User) -> None:
        self.claim_root()  # a cleaner of /tmp may have removed it
        with suppress(FileExistsError):
            os.mkdir(self.path(run), 0o700)
            if os.geteuid() == 0:
                os.chown(self.path(run), owner.uid, owner.gid)

    def runs(self) -> list[RunId]:
        runs = []
        with suppress(OSError):
            for name in os.listdir(self.root) if self._is_ours() else []:
                with suppress(ValueError):
                    runs.append(RunId(name))
        return runs


class ScratchRemover:
    """One that is not empty goes to a child process, since a job can make that very slow."""

    def __init__(self, loop: Loop, io_thread: IoThread) -> None:
        self._loop = loop
        self._io_thread = io_thread
        self._waiting: deque[tuple[str, Callable[[], None]]] = deque()
        self._running = 0

    def remove(self, path: str, done: Callable[[], None]) -> None:
        def tried(error: OSError | None) -> None:
            if error is None or error.errno in (errno.ENOENT, errno.ENOTDIR):
                done()
            else:
                self._waiting.append((path, done))
                self._start_more()

        self._io_thread.add(lambda: os.rmdir(path), tried)

    def _start_more(self) -> None:
        while self._waiting and self._running < _REMOVERS_AT_ONCE:
            path, done = self._waiting.popleft()
            try:
                self._start(path, done)
            except OSError as error:
                log.error("cannot remove a scratch folder", path=path, problem=error)
                done()

    def _start(self, path: str, done: Callable[[], None]) -> None:
        child = subprocess.Popen(
            [*python_command(_REMOVER), path],
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # without execd's priority
        )
        pidfd = pidfd_open(child.pid)
        self._running += 1

        def finish() -> None:
            if child.poll() is None:
                return
            self._loop.unwatch(pidfd)
            os.close(pidfd)
            self._running -= 1
            done()
            self._start_more()

        self._loop.watch(pidfd, finish)
