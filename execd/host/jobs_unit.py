"""The systemd unit that holds a host's jobs and shepherds, so that execd's own can restart."""

import os
import subprocess
from contextlib import suppress

from ...common.containment.cgroups import UNIFIED
from ...common.containment.discovery import HIERARCHIES, mounts, own_cgroups
from ...common.errors import UserError
from ...common.linux.files import read_file, write_file
from ...common.protocol.execd_shepherd import ContainerRef

_LEAF = "supervisor"
_SYSTEMD_V1 = "name=systemd"
_UNMANAGED_IN_V1 = ("freezer", "cpuset")  # every unit is at the top of these
_SYSTEMCTL_SECONDS = 60


class Holder:
    """`cgroup` is the unit's, as `systemctl show` gives it: the same under v1, v2 and both."""

    def __init__(self, cgroup: str) -> None:
        self._cgroup = cgroup
        self._unit = os.path.basename(cgroup)
        self._folders = {
            key: mount_point if key in _UNMANAGED_IN_V1 else f"{mount_point}{cgroup}"
            for keys, root, mount_point in reversed(mounts())
            for key in keys
            if root == "/"
        }

    def root(self, backend: str) -> ContainerRef:
        for name, hierarchies in HIERARCHIES.items():
            if backend in ("auto", name) and hierarchies[0] in self._folders:
                folders = {key: self._folders[key] for key in hierarchies if key in self._folders}
                return ContainerRef(backend=name, folders=folders, delegated=True)
        raise UserError(
            f"no cgroup hierarchy here suits {self._unit} and the back end {backend}; "
            'mount cgroup v2, and set backend = "auto" under [containment]'
        )

    def prepare(self) -> None:
        """Controllers can be enabled only beneath a v2 cgroup that holds no process itself."""
        self.check_delegation()
        for folder in self._tracked_folders():
            with suppress(FileExistsError):
                os.mkdir(f"{folder}/{_LEAF}")
            for pid in read_file(f"{folder}/cgroup.procs").split():
                with suppress(ProcessLookupError):
                    write_file(f"{folder}/{_LEAF}/cgroup.procs", int(pid))

    def take_in(self, pid: int) -> None:
        """Moves a child of ours out of execd's unit, in every hierarchy that systemd manages."""
        tracked = self._tracked_folders()
        for folder in dict.fromkeys(self._folders.values()):
            if folder in tracked:
                write_file(f"{folder}/{_LEAF}/cgroup.procs", pid)
            elif folder.endswith(self._cgroup) and os.path.isdir(folder):
                write_file(f"{folder}/cgroup.procs", pid)

    def holds_us(self) -> bool:
        tracked = tuple(f"{folder}/" for folder in self._tracked_folders())
        return any(f"{own}/".startswith(tracked) for own in own_cgroups().values())

    def check_delegation(self) -> None:
        command = ["systemctl", "show", "-pActiveState,ControlGroup,Delegate", "--", self._unit]
        try:
            shown = subprocess.run(
                command, capture_output=True, text=True, check=True, timeout=_SYSTEMCTL_SECONDS
            ).stdout.splitlines()
        except (OSError, subprocess.SubprocessError):
            raise UserError(
                f"systemd does not answer for {self._unit}; on a host without systemd, remove "
                "`holder` under [containment]"
            ) from None
        # A unit that is stopping will kill all that is in it; only its ExecStop has business there.
        running = "ActiveState=active" in shown or self.holds_us()
        if not running or f"ControlGroup={self._cgroup}" not in shown:
            raise UserError(
                f"no unit is running in the cgroup {self._cgroup}; run `systemctl start "
                f"{self._unit}`, or correct `holder` under [containment]"
            )
        if "Delegate=yes" not in shown:
            raise UserError(
                f"{self._unit} lacks Delegate=yes, so systemd could undo jobs' limits at any "
                f"reload; see `systemctl cat {self._unit}`"
            )

    def _tracked_folders(self) -> list[str]:
        """Those by which systemd tells which unit a process belongs to."""
        return [self._folders[key] for key in (UNIFIED, _SYSTEMD_V1) if key in self._folders]
