"""Each run's TMPDIR: made for its owner, and removed with all that is in it."""

import errno
import os
import stat
from contextlib import suppress

from ...common import log
from ...common.containment import Container
from ...common.ids import RunId, random_name
from ..core.model import Allocation
from .step import Step


class Scratch(Step):
    """One folder of our own inside `parent`, with a folder for each run inside that."""

    outlasts_container = True

    def __init__(self, parent: str, name: str) -> None:
        self.root = f"{parent}/{name}"

    def path(self, run: RunId) -> str:
        return f"{self.root}/{run}"

    def check_host(self) -> None:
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
        try:
            os.rmdir(self.path(run))
        except OSError as error:
            return [] if error.errno in (errno.ENOENT, errno.ENOTDIR) else [self.path(run)]
        return []

    def remove_from_host(self) -> None:
        with suppress(OSError):
            if self._is_ours():
                os.rmdir(self.root)

    def runs(self) -> list[RunId]:
        runs = []
        with suppress(OSError):
            for name in os.listdir(self.root) if self._is_ours() else []:
                with suppress(ValueError):
                    runs.append(RunId(name))
        return runs
