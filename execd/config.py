"""execd's configuration file."""

import os
import platform

from ..common.config import AbsolutePath, Address, Settings, bad_setting
from ..common.containment.discovery import BACKENDS
from ..common.daemon.keys import PublicKey
from ..common.ids import Name
from ..common.protocol.execd_shepherd import ContainerRef
from ..common.records import Record
from ..common.units import Duration, Size

_GRID_ENGINE_MACHINES = {"x86_64": "amd64", "aarch64": "arm64"}
ARCH = f"lx-{_GRID_ENGINE_MACHINES.get(platform.machine(), platform.machine())}"
_LEAST_MEMORY = 16 << 20


class ContainmentSettings(Record):
    backend: str = "auto"
    holder: AbsolutePath | None = None  # the cgroup of the systemd unit that holds the jobs
    cgroup: AbsolutePath | None = None  # or a delegated cgroup to work beneath
    folders: dict[str, AbsolutePath] = {}  # or the parent in each hierarchy, spelled out
    delegated: bool = False  # whether those folders are ours to enable controllers in


class ExecdSettings(Settings):
    host: Name
    cluster: Name
    master: Address
    master_key: PublicKey
    next_master_key: PublicKey | None = None  # also accepted, while the master's key is rotated
    key_file: AbsolutePath
    listen: Address = Address("tcp://127.0.0.1:6445")
    advertise: Address | None = None  # what other execds dial, if not `listen`
    socket: AbsolutePath = AbsolutePath("/run/nostray/execd.sock")
    spool: AbsolutePath = AbsolutePath("/var/spool/nostray")
    scratch: AbsolutePath = AbsolutePath("/tmp")
    sge_root: AbsolutePath = AbsolutePath("/var/lib/nostray/sge")
    pid_file: AbsolutePath | None = None
    metrics: Address | None = None

    slots: int = len(os.sched_getaffinity(0))
    memory: Size | None = None  # for all jobs together; by default all there is, less a reserve
    gpus: list[str] | None = None  # by default all that the drivers know
    gpu_devices: dict[str, list[AbsolutePath]] = {}
    resources: dict[str, str] = {}
    containment: ContainmentSettings = ContainmentSettings()

    sendmail: AbsolutePath = AbsolutePath("/usr/sbin/sendmail")
    prolog: str = ""
    epilog: str = ""
    hook_timeout: Duration = Duration(120)
    health_check: str = ""
    health_interval: Duration = Duration(300)
    health_timeout: Duration = Duration(60)
    private_shm: bool | None = None  # by default on, where it can be
    leftover_grace: Duration = Duration(2)
    report_interval: Duration = Duration(5)
    sick_retry: Duration = Duration(10)
    connections_per_user: int = 4096

    def check(self) -> None:
        if self.slots < 0:
            raise bad_setting("expected 0 or more; a submit host has 0", "slots")
        for name in (
            *("hook_timeout", "health_interval", "health_timeout"),
            *("report_interval", "sick_retry", "connections_per_user"),
        ):
            if getattr(self, name) <= 0:
                raise bad_setting("expected more than 0", name)
        if self.memory is not None and self.memory < _LEAST_MEMORY:
            raise bad_setting('expected "16M" or more; a bare number counts bytes', "memory")
        self._check_gpus()
        if self.peer_address.startswith(("tcp://*", "tcp://0.0.0.0", "tcp://[::]")):
            raise bad_setting(
                'other hosts cannot dial this; add advertise = "tcp://HOST:PORT"', "listen"
            )
        if self.containment.backend not in BACKENDS:
            raise bad_setting(f"expected one of {', '.join(BACKENDS)}", "containment", "backend")
        if self.containment.folders and self.containment.backend == "auto":
            raise bad_setting("name the backend that these belong to", "containment", "folders")
        if self.containment.holder and (self.containment.cgroup or self.containment.folders):
            raise bad_setting("give this, or cgroup, or folders", "containment", "holder")
        if self.private_shm and os.geteuid() != 0:
            raise bad_setting("this needs an execd that runs as root", "private_shm")

    def _check_gpus(self) -> None:
        if self.gpus and len(set(self.gpus)) < len(self.gpus):
            raise bad_setting("a GPU is listed twice", "gpus")
        for name, files in self.gpu_devices.items():
            if self.gpus is not None and name not in self.gpus:
                raise bad_setting("this GPU is not in `gpus`", "gpu_devices", name)
            if not files:
                raise bad_setting('expected its files, as in ["/dev/nvidia0"]', "gpu_devices", name)

    @property
    def peer_address(self) -> str:
        return self.advertise or self.listen

    @property
    def own_name(self) -> str:
        """Names this host's container and scratch folder, among other clusters' and hosts'."""
        return f"nostray-{self.cluster}-{self.host}"

    @property
    def commands(self) -> str:
        return f"{self.sge_root}/bin/{ARCH}"

    @property
    def fixed_root(self) -> ContainerRef | None:
        if not self.containment.folders:
            return None
        folders = {name: str(path) for name, path in self.containment.folders.items()}
        return ContainerRef(
            backend=self.containment.backend, folders=folders, delegated=self.containment.delegated
        )
