"""The two cgroup back ends.

One hierarchy decides membership, and every container has a folder in it. In a v1 hierarchy that
only limits, a folder is made only if a limit needs it, and a task joins that of its run. What is
on disk says which, so a restarted execd needs no record of it.
"""

import os
from collections.abc import Iterable

from ..linux.files import read_counters, read_file, try_write_file
from ..linux.procfs import signal_members
from ..linux.syscalls import signal
from ..protocol.execd_shepherd import ContainerRef
from ..protocol.tasks import Limits, Usage
from . import controllers
from .base import NO_LIMITS, Container
from .cgroupfs import pids_beneath, remove_one, remove_tree, subfolders, walk
from .memory import MemoryCgroup, MemoryCgroupV1

UNIFIED = "unified"
NAME_PREFIX = "nostray-"

_SWEEPS_WHILE_FROZEN = 4
_OF_ANY_RUN = ("cpuacct", "memory", "cpu", "devices")  # v1 folders that need no limit to be made


class CgroupContainer(Container):
    _MEMBERSHIP: str

    @property
    def folder(self) -> str:
        return self.ref.folders[self._MEMBERSHIP]

    def _other_folders(self) -> list[str]:
        """Controllers that are mounted together share a folder."""
        return [each for each in dict.fromkeys(self.ref.folders.values()) if each != self.folder]

    def create(self, limits: Limits = NO_LIMITS, *, measure_memory: bool = False) -> None:
        os.mkdir(self.folder, 0o755)
        try:
            limiting = controllers.controllers_for(limits)
            self._make_folders(["cpuacct", *limiting, *(["memory"] if measure_memory else [])])
            for controller in limiting:
                self._set_limit(controller, limits)
        except OSError:
            self.remove()
            raise

    def ref_under(self, limits: Limits) -> ContainerRef:
        used = (self._MEMBERSHIP, *_OF_ANY_RUN, *controllers.controllers_for(limits))
        folders = self.ref.folders
        return self.ref.replace(folders={key: folders[key] for key in used if key in folders})

    def create_host(self) -> None:
        self._make_folders(list(self.ref.folders))

    def _make_folders(self, hierarchies: list[str]) -> None:
        for folder in {self.ref.folders[key] for key in hierarchies if key in self.ref.folders}:
            from . import v1  # here, and so before `nostray run` forks its shepherd

            try:
                os.mkdir(folder, 0o755)
            except FileExistsError:
                pass
            if folder == self.ref.folders.get("cpuset"):
                v1.CpuSet(folder).inherit()

    def set_limits(self, limits: Limits) -> None:
        for controller in controllers.controllers_for(limits):
            self._set_limit(controller, limits)

    def lift_limits(self) -> None:
        for controller in controllers.CONTROLLER_OF.values():
            v1 = self.ref.folders.get(controller)
            controllers.lift_limit(v1 or self.folder, controller, v2=not v1)

    def _set_limit(self, controller: str, limits: Limits) -> None:
        """A limit that `enforces` did not promise is left out; the caller announces that."""
        if controller in self.ref.folders:
            controllers.set_limit(self.ref.folders[controller], controller, limits, v2=False)
        elif controller in controllers.listed_controllers(f"{self.folder}/cgroup.controllers"):
            controllers.set_limit(self.folder, controller, limits, v2=True)

    def exists(self) -> bool:
        return os.path.isdir(self.folder)

    def children(self) -> list[str]:
        # A removal that was cut short may have left a folder in any one hierarchy.
        folders = [self.folder, *self._other_folders()]
        return sorted({name for folder in folders for name in subfolders(folder)})

    def pids(self) -> list[int]:
        return pids_beneath(self.folder)

    def remove(self, likely_children: Iterable[str] = ()) -> bool:
        for name in likely_children:
            remove_one(f"{self.folder}/{name}")
        # Membership goes first. A launch in flight joins that first too, so it either fails or
        # finds its limits still in place.
        if not remove_one(self.folder):
            if self.pids():
                return False
            self._remove_nested()
            if not remove_tree(self.folder):
                return False
        return all([remove_tree(folder) for folder in self._other_folders()])  # noqa: C419

    def _remove_nested(self) -> None:
        """A killed `nostray run` or `up` inside the job leaves folders in the other hierarchies.

        Where the job had no folder of its own, those lie beside it, under the same unique name.
        """
        names = [os.path.basename(folder) for folder in walk(self.folder)[1:]]
        for name in [name for name in names if name.startswith(NAME_PREFIX)]:
            for folder in self._other_folders():
                for _ in range(self.ref.depth):
                    folder = os.path.dirname(folder)
                    remove_tree(f"{folder}/{name}")

    def _other_entry_files(self) -> list[str]:
        # Writing 0 to `tasks` moves one thread, the caller, which needs no RCU grace period.
        folders, run_folders = self.ref.folders, self.limited.ref.folders
        joined = {own: run_folders[key] for key, own in folders.items()}
        if (counting := folders.get("cpuacct")) and os.access(counting, os.F_OK):
            joined[counting] = counting  # only there can a task have a folder of its own
        del joined[self.folder]
        return [f"{folder}/tasks" for folder in joined.values() if os.access(folder, os.F_OK)]

    def _kill_while_frozen(self) -> None:
        # A freeze is not instant. Sweep again for the children of forks that were under way.
        killed: set[int] = set()
        for _ in range(_SWEEPS_WHILE_FROZEN):
            fresh = [pid for pid in self.pids() if pid not in killed]
            if not fresh:
                return
            signal_members(fresh, self.pids, signal.SIGKILL)
            killed.update(fresh)

    def memory_cgroup(self) -> MemoryCgroup | None:
        if v1 := self.ref.folders.get("memory"):
            return MemoryCgroupV1(v1) if os.access(v1, os.F_OK) else None
        return MemoryCgroup(self.folder)

    def enforces(self) -> list[str]:
        usable = {*self.ref.folders, *self._unified_controllers()}
        limits = {key for key, name in controllers.CONTROLLER_OF.items() if name in usable}
        return sorted(limits.union(super().enforces()))

    def _unified_controllers(self) -> list[str]:
        return []

    def guarantees_missing(self) -> list[str]:
        return self._limits_missing()


class Cgroup2Container(CgroupContainer):
    _MEMBERSHIP = UNIFIED

    def create(self, limits: Limits = NO_LIMITS, *, measure_memory: bool = False) -> None:
        self._enable_in_delegated_root()
        super().create(limits, measure_memory=measure_memory)
        if (measure_memory or limits.memory) and "memory" not in self.ref.folders:
            MemoryCgroup(self.folder).start_measuring()

    def create_host(self) -> None:
        self._enable_in_delegated_root()
        super().create_host()
        controllers.enable_for_children(self.folder)

    def _enable_in_delegated_root(self) -> None:
        if self.ref.delegated and self.ref.depth == 1:
            controllers.enable_for_children(os.path.dirname(self.folder))

    def _unified_controllers(self) -> list[str]:
        # Controllers cannot be enabled beneath a cgroup that holds processes itself.
        ours = self.ref.delegated and not self.ref.depth
        can_enable = ours and not read_file(f"{self.folder}/cgroup.procs")
        name = "controllers" if can_enable else "subtree_control"
        return controllers.listed_controllers(f"{self.folder}/cgroup.{name}")

    @property
    def birthplace(self) -> str:
        return self.folder

    def entry_files(self, *, born_inside: bool) -> list[str]:
        return ([] if born_inside else [f"{self.folder}/cgroup.procs"]) + self._other_entry_files()

    def kill(self) -> None:
        # cgroup.kill takes one process after another, and a later one can act on an earlier one's
        # death. A run's own cgroup stays thawed, since its epilog may start after we have crashed.
        occupied = [each for each in walk(self.folder) if read_file(f"{each}/cgroup.procs")]
        for folder in occupied:
            try_write_file(f"{folder}/cgroup.freeze", 1)
        if not try_write_file(f"{self.folder}/cgroup.kill", 1):  # before Linux 5.14
            self._kill_while_frozen()
        for folder in occupied:
            try_write_file(f"{folder}/cgroup.freeze", 0)

    def freeze(self) -> bool:
        # No process returns to user space after this, so there is nothing to wait for.
        return try_write_file(f"{self.folder}/cgroup.freeze", 1)

    def is_still(self) -> bool:
        return read_counters(f"{self.folder}/cgroup.events").get(b"frozen") != 0

    def thaw(self) -> None:
        try_write_file(f"{self.folder}/cgroup.freeze", 0)

    def usage(self) -> Usage:
        return controllers.usage_v2(self.folder)


class Cgroup1Container(CgroupContainer):
    _MEMBERSHIP = "freezer"

    def entry_files(self, *, born_inside: bool) -> list[str]:
        return [f"{self.folder}/tasks", *self._other_entry_files()]

    def kill(self) -> None:
        self.freeze()
        try:
            self._kill_while_frozen()
        finally:
            # v1 holds SIGKILL back until the thaw, and a cgroup can be frozen in its own right.
            for folder in walk(self.folder):
                try_write_file(f"{folder}/freezer.state", "THAWED")

    def freeze(self) -> bool:
        try_write_file(f"{self.folder}/freezer.state", "FROZEN")
        return read_file(f"{self.folder}/freezer.state") == b"FROZEN\n"

    def thaw(self) -> None:
        try_write_file(f"{self.folder}/freezer.state", "THAWED")

    def usage(self) -> Usage:
        cpuacct = self.ref.folders.get("cpuacct")
        return controllers.usage_v1(cpuacct) if cpuacct else Usage()
