"""Finds the back end that this process can use, and the cgroups to make containers beneath."""

import os

from ..errors import UserError
from ..linux.files import read_file, read_link
from ..protocol.execd_shepherd import ContainerRef
from .cgroups import NAME_PREFIX, UNIFIED
from .controllers import CONTROLLER_OF

BACKENDS = ("auto", "cgroup2", "cgroup1", "subreaper")

HIERARCHIES = {
    "cgroup2": (UNIFIED, "devices", *CONTROLLER_OF.values()),
    "cgroup1": ("freezer", "cpuacct", "devices", *CONTROLLER_OF.values()),
}
_SLURM_JOB_PREFIX = "job_"
_SLURM_SCOPE = "slurmstepd.scope/"


def choose_root(backend: str = "auto", cgroup: str | None = None) -> ContainerRef:
    """This process's own cgroup in each hierarchy, or in one of them the delegated `cgroup`."""
    if backend not in BACKENDS:
        raise UserError(f"no back end is named {backend!r}; choose from {', '.join(BACKENDS)}")
    if read_link("/proc/self") != str(os.getpid()):  # its pids would name other processes here
        raise UserError(
            "/proc is missing, or belongs to another pid namespace; mount this namespace's own, "
            "as `unshare --mount-proc` does"
        )
    if backend == "subreaper":
        if cgroup is not None:
            raise UserError("the subreaper back end uses no cgroup; leave out one of the two")
        return ContainerRef(backend=backend)
    own = own_cgroups()
    given = {} if cgroup is None else _delegated_folders(cgroup, own)
    usable = {key: folder for key, folder in (own | given).items() if _is_writable(folder)}
    for name, hierarchies in HIERARCHIES.items():
        takes_given = not given or any(key in given for key in hierarchies)
        if backend in ("auto", name) and hierarchies[0] in usable and takes_given:
            folders = {key: usable[key] for key in hierarchies if key in usable}
            return ContainerRef(backend=name, folders=folders, delegated=bool(given))
    if given:
        raise UserError(
            f"the {backend} back end cannot use {cgroup}; give a cgroup v2 folder for cgroup2, "
            "or one in the v1 freezer hierarchy for cgroup1"
        )
    if backend == "auto":
        return ContainerRef(backend="subreaper")
    folder = own.get(HIERARCHIES[backend][0])
    cause = f"{folder} is not writable" if folder else "its hierarchy is not mounted"
    raise UserError(
        f"the {backend} back end is not usable: {cause}; run as root, give a delegated cgroup, "
        "or choose the back end auto"
    )


def own_cgroups() -> dict[str, str]:
    """The folder that this process is in, by v1 controller or "unified"."""
    paths = {}
    for line in os.fsdecode(read_file("/proc/self/cgroup")).splitlines():
        _, names, path = line.split(":", 2)
        paths.update(dict.fromkeys(names.split(",") if names else [UNIFIED], path))
    folders = {}
    for keys, root, mount_point in mounts():
        for key in paths.keys() & keys:
            # A container's mount may show only part of a hierarchy, and need not include us.
            if _is_within(paths[key], root) and "/../" not in f"{paths[key]}/":
                folders[key] = os.path.normpath(f"{mount_point}/{paths[key][len(root) :]}")
    return folders


def is_inside_job(folder: str) -> bool:
    """Whether a cgroup belongs to a job of ours or of Slurm's, which must not be left."""
    # Since Slurm 26.05 a job's folder has an opaque name, so it is known by its place.
    if folder.partition(_SLURM_SCOPE)[2].partition("/")[2].startswith("step_"):
        return True
    return any(
        name.startswith((NAME_PREFIX, _SLURM_JOB_PREFIX))
        and not name.endswith((".service", ".slice", ".scope"))
        for name in folder.split("/")
    )


def mounts() -> list[tuple[list[str], str, str]]:
    """Of each cgroup mount: its controllers or "unified", the cgroup at its top, and its folder."""
    found = []
    for line in read_file("/proc/self/mountinfo").splitlines():
        if b" - cgroup" in line:
            fields = os.fsdecode(line).split(" ")
            keys = [UNIFIED] if fields[-3] == "cgroup2" else fields[-1].split(",")
            root, mount_point = (field.replace("\\040", " ") for field in fields[3:5])
            found.append((keys, root, mount_point))
    return found


def _delegated_folders(cgroup: str, own: dict[str, str]) -> dict[str, str]:
    folder = os.path.realpath(cgroup)
    keys = [key for names, _, at in mounts() if _is_within(folder, at) for key in names]
    if not keys or not os.path.isfile(f"{folder}/cgroup.procs"):
        raise UserError(f"{cgroup} is not a cgroup; give an existing folder under /sys/fs/cgroup")
    if not _is_writable(folder):
        raise UserError(f"the cgroup {cgroup} is not writable; have it delegated to this user")
    for key in own.keys() & keys:
        if is_inside_job(own[key]) and not _is_within(folder, own[key]):
            raise UserError(
                f"the cgroup {cgroup} lies outside the job that this command runs in; "
                f"give none, or one beneath {own[key]}"
            )
    return dict.fromkeys(keys, folder)


def _is_within(path: str, top: str) -> bool:
    return f"{path}/".startswith(f"{top.rstrip('/')}/")


def _is_writable(folder: str) -> bool:
    return os.access(folder, os.W_OK) and os.access(f"{folder}/cgroup.procs", os.W_OK)
