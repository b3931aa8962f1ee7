"""cgroupspy's controllers for one v1 folder.

Import this only where such a folder exists, so that `nostray run` does without it elsewhere.
"""

import errno
import os

from cgroupspy import controllers
from cgroupspy.contenttypes import DeviceAccess
from cgroupspy.interfaces import IntegerFile

from ..linux.files import read_file, write_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _InFolder:
    """In place of cgroupspy's tree of nodes, which would read every cgroup on the host."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def get_property(self, filename: bytes) -> str:
        return read_file(f"{self._folder}/{filename.decode()}").decode().strip()

    def set_property(self, filename: bytes, value: object) -> None:
        # Its own would create a file that this kernel lacks, and name none in an error.
        write_file(f"{self._folder}/{filename.decode()}", value)

    def read(self, name: str) -> "Any":
        """None if the cgroup has gone, or this kernel lacks the file."""
        try:
            return getattr(self, name)
        except ValueError:
            return None

    def try_write(self, name: str, value: object) -> bool:
        try:
            setattr(self, name, value)
        except OSError:
            return False
        return True


class Memory(_InFolder, controllers.MemoryController):  # type: ignore[misc]
    def limit(self, size: int | None) -> None:
        """From no limit, or back to none: that with swap can never be below that without."""
        if size is None:
            self.try_write("memsw_limit_in_bytes", None)
            self.try_write("limit_in_bytes", None)
            return
        self.limit_in_bytes = size
        # A kernel without swap accounting is no reason to refuse a job.
        if not self.try_write("memsw_limit_in_bytes", size):
            self.try_write("swappiness", 0)


class Cpu(_InFolder, controllers.CpuController):  # type: ignore[misc]
    def limit(self, quota: int, period: int) -> None:
        self.cfs_period_us = period
        try:
            self.cfs_quota_us = quota
        except OSError as error:
            if error.errno != errno.EINVAL:  # that says a lower quota above us already holds
                raise


class CpuAccount(_InFolder, controllers.CpuAcctController):  # type: ignore[misc]
    pass


class CpuSet(_InFolder, controllers.CpuSetController):  # type: ignore[misc]
    def inherit(self) -> None:
        """A new one has no cores and no memory nodes, and takes no process until it has."""
        parent = CpuSet(os.path.dirname(self._folder))
        for name in ("cpus", "mems"):
            if not getattr(self, name):
                setattr(self, name, getattr(parent, name))


class Pids(_InFolder, controllers.Controller):  # type: ignore[misc]
    most = IntegerFile("pids.max")  # cgroupspy has no class for this controller

    def lift(self) -> None:
        try:
            self.set_property(b"pids.max", "max")
        except OSError:
            pass


class Devices(_InFolder, controllers.DevicesController):  # type: ignore[misc]
    def deny_character_device(self, device: int) -> None:
        self.deny = DeviceAccess(DeviceAccess.TYPE_CHAR, os.major(device), os.minor(device))
