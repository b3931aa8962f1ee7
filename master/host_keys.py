"""The admitted hosts: one NAME.pub each, in a folder that may change while the master runs."""

import os
import time
from pathlib import Path

from ..common import log
from ..common.daemon.keys import read_key
from ..common.errors import UserError
from ..common.ids import Name

_Stamp = tuple[int, int, int]
_SETTLING_NANOSECONDS = 10**9


class HostKeys:
    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise UserError(
                f"hosts_dir {folder} is not a folder; make it, and put each host's public key "
                "in it as NAME.pub"
            )
        self.by_name: dict[str, str] = {}
        self.names: dict[str, str] = {}  # by key
        self._folder = folder
        self._folder_stamp: _Stamp | None = None
        self._files: dict[str, tuple[_Stamp, str]] = {}
        self.refresh()

    def refresh(self, thorough: bool = False) -> bool:
        """Whether the keys changed. Only `thorough` sees a file that was rewritten in place."""
        try:
            stamp = _stamp(os.stat(self._folder))
            # Just after a change, a file may be half written, or share the change's timestamp.
            settled = not 0 <= time.time_ns() - stamp[1] < _SETTLING_NANOSECONDS
            if stamp == self._folder_stamp and settled and not thorough:
                return False
            names = sorted(name for name in os.listdir(self._folder) if name.endswith(".pub"))
        except OSError as error:  # a folder that is briefly away revokes nobody
            if self._folder_stamp is not None:
                log.error("cannot read hosts_dir", path=self._folder, why=error.strerror)
            self._folder_stamp = None
            return False
        self._folder_stamp = stamp
        files = {name[: -len(".pub")]: entry for name in names if (entry := self._read(name))}
        if files == self._files:
            return False
        self._files = files
        self._index()
        return True

    def _read(self, file_name: str) -> tuple[_Stamp, str] | None:
        path, name = f"{self._folder}/{file_name}", file_name.removesuffix(".pub")
        try:
            stamp = _stamp(os.stat(path))
        except OSError:
            return None
        if name in self._files and self._files[name][0] == stamp:
            return self._files[name]
        try:
            Name(name)
            return stamp, str(read_key(Path(path)))
        except (UserError, ValueError) as error:
            log.warning("skipped a host's key", path=path, why=error)
            return stamp, ""

    def _index(self) -> None:
        names: dict[str, str] = {}
        # A key stays with the host that has it, if somebody copies it under another name.
        for name in sorted(self._files, key=lambda it: self.by_name.get(it) != self._files[it][1]):
            key = self._files[name][1]
            if key and names.setdefault(key, name) != name:
                log.warning("skipped a host's key", host=name, why=f"it is the key of {names[key]}")
        self.names = names
        self.by_name = {name: key for key, name in names.items()}


def _stamp(status: os.stat_result) -> _Stamp:
    return status.st_ino, status.st_ctime_ns, status.st_size
