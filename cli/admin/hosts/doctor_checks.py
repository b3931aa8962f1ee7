"""What `nostray doctor` looks at. Nothing here changes the host."""

import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from ....common import VERSION
from ....common.containment import Container
from ....common.daemon.keys import load_key_pair
from ....common.errors import UserError
from ....common.linux.files import list_folder, read_file
from ....common.linux.syscalls import require_pidfds
from ....common.protocol.user_execd import ExecdStatus
from ....common.protocol.user_master import Cluster
from ....common.units import format_size
from ....execd.config import ExecdSettings
from ....execd.host.jobs_unit import Holder
from ....shepherd.autopsy.stacks.libdw import Libdw
from ... import sge_root
from ..display import counted
from ..process_events import ProcessEvents

OK, WARNING, FAILED, SKIPPED = "ok", "warning", "failed", "skipped"

_LITTLE_SPACE = 64 << 20
_NETWORK_FILE_SYSTEMS = ("nfs", "nfs4", "cifs", "smb3", "lustre", "gpfs", "ceph", "beegfs")
_LIMITS = {"memory": "memory", "processes": "process count", "cpus": "CPU quota"}
_NAMED_AT_MOST = 5


@dataclass(frozen=True)
class Finding:
    subject: str
    verdict: str
    text: str
    remedy: str = ""


def check_kernel() -> Iterator[Finding]:
    try:
        require_pidfds()
    except UserError as error:
        problem, _, remedy = str(error).partition("; ")
        yield Finding("kernel", FAILED, problem, remedy)
    else:
        yield Finding("kernel", OK, f"Linux {os.uname().release}")


def check_containment(container: Container) -> Iterator[Finding]:
    """`container` is the one whose children are jobs."""
    backend = container.ref.backend
    if not container.folder:
        remedy = "run as root, or in a delegated cgroup (--scope or --cgroup)"
        yield Finding("cgroups", WARNING, f"none is used: the back end is {backend}", remedy)
        return
    if not container.exists():
        remedy = "start execd, which makes it; if it runs, fix its place under [containment]"
        yield Finding("cgroups", FAILED, f"{container.folder} does not exist", remedy)
        return
    yield Finding("cgroups", OK, f"{backend}, in {container.folder}")
    enforced = container.enforces()
    if missing := [name for key, name in _LIMITS.items() if key not in enforced]:
        remedy = "give it a delegated cgroup with the memory, pids and cpu controllers: "
        remedy += "`nostray setup` does, and so does --scope"
        yield Finding("controllers", WARNING, f"no limits on {', '.join(missing)}", remedy)
    else:
        yield Finding("controllers", OK, f"limits on {', '.join(_LIMITS.values())}")


def check_delegation(settings: ExecdSettings, container: Container) -> Iterator[Finding]:
    if holder := settings.containment.holder:
        try:
            Holder(holder).check_delegation()
        except UserError as error:
            yield Finding("delegation", FAILED, str(error))
        else:
            yield Finding("delegation", OK, f"systemd delegates {holder}")
    elif container.ref.delegated:
        yield Finding("delegation", OK, "the jobs' cgroup is configured as delegated")
    elif container.folder and os.path.isdir("/run/systemd/system"):
        text = "systemd has not delegated the jobs' cgroup, and may end or move what is in it"
        yield Finding("delegation", WARNING, text, "install the units with `nostray setup`")
    elif container.folder:
        yield Finding("delegation", OK, "none is needed, since systemd is not running")


def check_keys(settings: ExecdSettings) -> Iterator[Finding]:
    path = Path(settings.key_file)
    if os.geteuid() != 0 and not os.access(path, os.R_OK) and not _is_absent(path):
        yield Finding("keys", SKIPPED, f"only execd's user can read {path}")
        return
    try:
        yield Finding("keys", OK, f"this host's public key is {load_key_pair(path).public}")
    except UserError as error:
        yield Finding("keys", FAILED, str(error))


def _is_absent(path: Path) -> bool:
    return os.access(path.parent, os.X_OK) and not os.path.lexists(path)


def check_spool(settings: ExecdSettings) -> Iterator[Finding]:
    spool = settings.spool
    try:
        space = os.statvfs(spool)
    except OSError as error:
        yield Finding("spool", FAILED, f"{spool}: {error.strerror}", "start execd, which makes it")
        return
    free = space.f_bavail * space.f_frsize
    if space.f_flag & os.ST_RDONLY:
        yield Finding("spool", FAILED, f"{spool} is read-only", "repair and remount its disk")
    elif not free or (space.f_files and not space.f_favail):
        yield Finding("spool", FAILED, f"{spool} is full", "free some space; the host then returns")
    elif free < _LITTLE_SPACE:
        yield Finding("spool", WARNING, f"{spool} has only {format_size(free)} free", "free more")
    else:
        yield Finding("spool", OK, f"{spool}, with {format_size(free)} free")
    if (kind := _file_system_of(spool)) in _NETWORK_FILE_SYSTEMS:
        text = f"it is on {kind}, so execd hangs whenever the file server does"
        yield Finding("spool", WARNING, text, "set `spool` to a local folder")
    if damaged := list_folder(f"{spool}/damaged"):
        text = f"execd has set aside {counted(len(damaged), 'damaged file')}"
        yield Finding("spool", WARNING, text, f"check the disk, then empty {spool}/damaged")


def _file_system_of(path: str) -> str:
    device = os.stat(path).st_dev
    wanted = f"{os.major(device)}:{os.minor(device)}"
    for line in os.fsdecode(read_file("/proc/self/mountinfo")).splitlines():
        if line.split()[2] == wanted:
            return line.partition(" - ")[2].split()[0]
    return ""


def check_execd(status: ExecdStatus) -> Iterator[Finding]:
    if status.sick:
        remedy = "mend that, and the host returns by itself"
        yield Finding("execd", FAILED, f"{status.host} takes no jobs: {status.sick}", remedy)
    else:
        yield Finding("execd", OK, f"{status.host}, pid {status.pid}, release {status.release}")
    if status.release != VERSION:
        text = f"it runs release {status.release}, and {VERSION} is installed"
        yield Finding("execd", WARNING, text, "restart it; its jobs run on")
    yield from (Finding("boundary", WARNING, text) for text in status.boundary_missing)
    if not status.boundary_missing and status.release == VERSION:
        gpus = f", and of {counted(len(status.gpus), 'GPU')}" if status.gpus else ""
        text = f"each job has its share of CPU and memory{gpus}, and its own /dev/shm and IPC"
        yield Finding("boundary", OK, text)
    if status.stuck_runs:
        text = f"SIGKILL has not emptied {counted(status.stuck_runs, 'run')}"
        yield Finding("execd", WARNING, text, "`nostray ps --local` shows what they wait for")
    if status.master_problem:
        yield Finding("master", FAILED, f"{status.master}: {status.master_problem}")


def check_cluster(cluster: Cluster, status: ExecdStatus) -> Iterator[Finding]:
    if cluster.halted:
        yield Finding("master", FAILED, f"it is halted: {cluster.halted}")
    else:
        yield Finding("master", OK, f"{status.master}, cluster {cluster.cluster}")
    unwell = [row for row in cluster.hosts if row.state not in ("up", "offline")]
    if unwell:
        names = ", ".join(f"{row.host} is {row.state}" for row in unwell[:_NAMED_AT_MOST])
        more = " and more" * (len(unwell) > _NAMED_AT_MOST)
        yield Finding("hosts", WARNING, names + more, "`nostray hosts` gives the reasons")
    else:
        up = sum(row.state == "up" for row in cluster.hosts)
        yield Finding("hosts", OK, f"{up} of {len(cluster.hosts)} are up")


def check_extras(settings: ExecdSettings | None) -> Iterator[Finding]:
    installed = sge_root.drmaa_library(Path(settings.sge_root)) if settings else None
    if installed:
        yield Finding("DRMAA", OK, str(installed))
    elif not sge_root.BUILT_LIBRARY.exists():
        remedy = "install a C compiler, then nostray again"
        yield Finding("DRMAA", WARNING, "libdrmaa was not built, so DRMAA programs fail", remedy)
    elif settings:
        text = f"libdrmaa was built, but is not in {settings.sge_root}"
        yield Finding("DRMAA", WARNING, text, "run `nostray setup` or `nostray up` again")
    else:
        yield Finding("DRMAA", OK, str(sge_root.BUILT_LIBRARY))
    try:
        Libdw()
        yield Finding("autopsies", OK, "with native stacks")
    except (OSError, AttributeError):
        remedy = "install libdw (libdw1 on Debian, elfutils-libs on RHEL)"
        yield Finding("autopsies", WARNING, "no stacks of C, C++, Fortran, Rust or Go", remedy)
    try:
        with closing(ProcessEvents()):
            yield Finding("trace", OK, "the kernel gives process events")
    except UserError as error:
        yield Finding("trace", WARNING, str(error))
