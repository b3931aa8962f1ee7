"""Where one host's runs live: its spool, its container, its boundary and its sockets.

All of it follows from the configuration, so any process can find it, with execd dead too.
"""

import os
from pathlib import Path

from ...common.containment import choose_root, open_container
from ...common.daemon.locks import lock_for_life
from ...common.errors import UserError
from ..boundary.steps import HostBoundary
from ..config import ExecdSettings
from .control_sockets import ControlSockets
from .jobs_unit import Holder
from .spool import Spool


class HostPaths:
    def __init__(self, settings: ExecdSettings) -> None:
        containment = settings.containment
        self.holder = Holder(containment.holder) if containment.holder else None
        if self.holder:
            root = self.holder.root(containment.backend)
        else:
            root = settings.fixed_root or choose_root(containment.backend, containment.cgroup)
        self.backend = root.backend
        self.container = open_container(root).child(settings.own_name)
        self.spool = Spool(settings.spool)
        self.sockets = ControlSockets(settings.own_name)
        self.boundary = HostBoundary(settings, self.container)
        self.tmp = self.boundary.tmp

    def take_over(self) -> None:
        """Become this host's only execd. Two would each take the other's runs for strays."""
        try:
            self.spool.lock()
        except OSError as error:
            raise UserError(
                f"cannot use the spool {self.spool.root}: {error.strerror}; set `spool` to a "
                "local folder that execd can write to"
            ) from None
        try:
            if self.holder:
                self.holder.prepare()
            self.container.create_host()
        except OSError as error:
            raise UserError(
                f"cannot make the cgroup {self.container.folder}: {error.strerror}; run as root, "
                'name a delegated cgroup under [containment], or set backend = "subreaper" there'
            ) from None
        if self.container.folder:
            os.chmod(self.container.folder, 0o711)  # whoever can open it could hold its lock
            lock_for_life(
                Path(self.container.folder),
                f"another execd is using the cgroup {self.container.folder}; stop that one first",
            )
        self.boundary.try_out()

    def health_problem(self) -> str:
        """Tries what admitting a run needs; empty if all of it works."""
        probe = self.container.child("probe")
        try:
            self.spool.probe()
            self.container.create_host()
            self.boundary.check_host()
            probe.remove()
            probe.create()
            probe.remove()
        except OSError as error:
            return describe_host_error(error, self.spool.root)
        return ""


def describe_host_error(error: OSError, likely_path: str) -> str:
    return f"cannot write {error.filename or likely_path}: {error.strerror or error}"
