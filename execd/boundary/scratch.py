"""Each run's TMPDIR: made for its owner, and removed with all that is in it."""

import errno
import fcntl
import hashlib
import os
import stat
from contextlib import suppress

from ...common import log
from ...common.containment import Container
from ...common.ids import RunId, random_name, run_ids
from ...common.linux.files import list_folder
from ..core.model import Allocation
from .step import Step

# A Unix socket's path has 107 bytes. A run's id may take 25, and Python's multiprocessing adds 32.
_LONGEST_ROOT = 50


def possible_roots(parent: str, name: str) -> list[str]:
    """The last is for a host that has none of them yet."""
    plain = f"{parent}/{name}"
    short = f"{parent}/nostray-{hashlib.blake2s(name.encode(), digest_size=6).hexdigest()}"
    return [plain] if len(os.fsencode(plain)) <= _LONGEST_ROOT else [plain, short]


class Scratch(Step):
    """One folder of our own inside `parent`, with a folder for each run inside that."""

    outlasts_container = True

    def __init__(self, parent: str, name: str) -> None:
        roots = possible_roots(parent, name)
        self.root = next(filter(_is_ours, roots), roots[-1])
        self._lock: int | None = None

    def path(self, run: RunId) -> str:
        return f"{self.root}/{run}"

    def check_host(self) -> None:
        """The parent is usually open to all, so what is already there may be anybody's trap."""
        if not _is_ours(self.root):
            self._unlock()
            with suppress(FileNotFoundError):
                os.rename(self.root, f"{self.root}.foreign-{random_name()}")
                log.warning("moved aside what stood in the scratch folder's place", path=self.root)
            os.mkdir(self.root, 0o711)
        if self._lock is None:
            self._keep_cleaners_out()

    def _keep_cleaners_out(self) -> None:
        """systemd-tmpfiles deletes a long job's idle files, unless a folder above them is locked.

        It is not the run's own folder, which the job may want to lock.
        """
        self._lock = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:  # a cleaner is in there now; the next run tries again
            self._unlock()

    def _unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def set_up(self, allocation: Allocation, container: Container) -> None:
        self.restore(allocation)

    def restore(self, allocation: Allocation) -> None:
        self.check_host()  # a cleaner of /tmp may have removed it
        path, owner = self.path(allocation.dispatch.run), allocation.dispatch.owner
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)
            if os.geteuid() == 0:
                os.chown(path, owner.uid, owner.gid)

    def tear_down(self, run: RunId) -> list[str]:
        return remove_if_empty(self.path(run))

    def remove_from_host(self) -> None:
        with suppress(OSError):
            if _is_ours(self.root):
                os.rmdir(self.root)

    def runs(self) -> list[RunId]:
        return run_ids(list_folder(self.root)) if _is_ours(self.root) else []


def remove_if_empty(folder: str) -> list[str]:
    """Returns the folder if it is still there."""
    try:
        os.rmdir(folder)
    except OSError as error:
        return [] if error.errno in (errno.ENOENT, errno.ENOTDIR) else [folder]
    return []


def _is_ours(root: str) -> bool:
    try:
        found = os.lstat(root)
    except OSError:
        return False
    closed = stat.S_ISDIR(found.st_mode) and not found.st_mode & 0o022
    return closed and found.st_uid == os.geteuid()
