"""Makes the command's container, or says why its limits cannot be had."""

import fcntl
import os
import time

from ...common.containment import Container, choose_root, open_container
from ...common.containment.memory import NO_V1_LIMIT
from ...common.errors import UserError
from ...common.ids import random_name
from ...common.linux.files import is_locked, read_counters
from .options import Options, option_for

_PREFIX = "nostray-run-"
_ABANDONED_AFTER = 60


def make_container(options: Options) -> tuple[Container, Container]:
    """Returns its parent, and the container."""
    cgroup = options.cgroup
    if options.scope:
        from ...common.containment.systemd_scope import enter_scope  # slow to import

        cgroup = enter_scope()
    root = open_container(choose_root(options.backend, cgroup))
    try:
        return root, _make_beneath(root, options)
    except OSError as error:
        fallback = open_container(choose_root("subreaper"))
        if options.backend == "auto" and cgroup is None and not _unenforced(fallback, options):
            return fallback, fallback
        raise UserError(
            f"cannot set up the cgroup {error.filename}: {error.strerror}; "
            "check the limits against those of its parent, or give another parent with --cgroup"
        ) from None


def _make_beneath(root: Container, options: Options) -> Container:
    _refuse_unenforced(root, options)
    _remove_abandoned(root)
    container = root.child(f"{_PREFIX}{int(time.time())}-{random_name()}")
    reports = options.report is not None or options.verbose
    container.create(options.limits, measure_memory=reports or _may_run_out(root))
    # In each hierarchy, since another run may share only one of them with us.
    for folder in filter(os.path.isdir, set(container.ref.folders.values())):
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)  # until all three of us are gone
    return container


def _may_run_out(root: Container) -> bool:
    """Only a memory cgroup tells of the kernel's kills. Under v1 one is too dear for every run."""
    if v1 := root.ref.folders.get("memory"):
        limit = read_counters(f"{v1}/memory.stat").get(b"hierarchical_memory_limit", NO_V1_LIMIT)
        return limit < NO_V1_LIMIT
    return True


def _unenforced(root: Container, options: Options) -> list[str]:
    return [option_for(name) for name in vars(options.limits) if name not in root.enforces()]


def _refuse_unenforced(root: Container, options: Options) -> None:
    if not (missing := _unenforced(root, options)):
        return
    if root.ref.backend == "subreaper":
        cause = "the subreaper back end has no cgroup"
    else:
        cause = f"the controller is not available beneath {root.folder}"
    if root.ref.delegated:
        remedy = "have it delegated there, and keep processes out of that cgroup itself"
    else:
        remedy = "add --scope under systemd, or give a delegated cgroup with --cgroup"
    raise UserError(f"cannot enforce {' or '.join(missing)}: {cause}; {remedy}")


def _remove_abandoned(root: Container) -> None:
    """Empty cgroups of runs whose supervisors were all killed at once. Nothing is killed here."""
    for name in root.children():
        made_at = name.removeprefix(_PREFIX).partition("-")[0]
        if name.startswith(_PREFIX) and made_at.isdecimal():
            old = root.child(name)
            is_old = int(made_at) < time.time() - _ABANDONED_AFTER
            folders = (it for it in old.ref.folders.values() if os.access(it, os.R_OK))
            if is_old and not any(is_locked(it, by_readers=True) for it in folders):
                old.remove()
