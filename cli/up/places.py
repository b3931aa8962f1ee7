"""Finds folders that suit a private cluster, on a machine whose /tmp or whose --dir does not."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from ...common.daemon.locks import lock_for_life
from ...common.errors import UserError
from ...common.ids import random_name
from ...common.linux.files import is_locked

# What a run's TMPDIR adds to `scratch` must leave room for the name of a Unix socket.
_LONGEST_SCRATCH = 29
_SHORT_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")


def make_temporary_folder() -> Path:
    others = (*_SHORT_FOLDERS, os.environ.get("XDG_RUNTIME_DIR", ""), os.path.expanduser("~"))
    for parent in (tempfile.gettempdir(), *others):
        if os.access(parent, os.W_OK | os.X_OK) and not is_noexec(Path(parent)):
            return Path(tempfile.mkdtemp(prefix="nostray-", dir=parent))
    raise UserError(
        "every temporary folder is closed or mounted noexec, and the cluster's commands must run "
        "from one; give --dir, or set TMPDIR"
    )


def is_noexec(folder: Path) -> bool:
    return bool(os.statvfs(folder).f_flag & os.ST_NOEXEC)


class ScratchPath:
    """The path by which jobs know a folder: its own, or if that is too long, a link to it."""

    def __init__(self, folder: Path) -> None:
        self.path = self._folder = folder
        parents = [each for each in _SHORT_FOLDERS if os.access(each, os.W_OK | os.X_OK)]
        if len(bytes(folder)) > _LONGEST_SCRATCH and parents:
            self.path = Path(parents[0], f"nostray-{random_name()[:8]}", "tmp")

    def make(self) -> None:
        if self.path != self._folder:
            self.path.parent.mkdir(0o711)
            # systemd-tmpfiles spares what is in a locked folder. A link cannot itself be locked.
            lock_for_life(self.path.parent, f"{self.path.parent} is in use; try again")
            self.path.symlink_to(self._folder)

    def remove(self) -> None:
        if self.path != self._folder and self.path.resolve() == self._folder:
            self.path.unlink()
            self.path.parent.rmdir()
        _remove_abandoned_links()


def _remove_abandoned_links() -> None:
    """Of an `up` that was killed with its guard, as one inside a job is when that job ends."""
    for parent in _SHORT_FOLDERS:
        for folder in Path(parent).glob(f"nostray-{'[0-9a-f]' * 8}"):
            link = folder / "tmp"
            with suppress(OSError):
                is_ours = folder.lstat().st_uid == os.geteuid() and not folder.is_symlink()
                # With only its guard dead, a cluster has no lock, but its link leads somewhere.
                if is_ours and link.is_symlink() and not is_locked(folder) and not link.exists():
                    link.unlink()
                    folder.rmdir()
