"""Sets up a host's execd."""

import shlex
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...common.config import merge_tables, read_table
from ...common.daemon.keys import ensure_key_pair
from ...common.errors import UserError
from ...execd.boundary.scratch import possible_roots
from ...execd.config import ARCH, ExecdSettings
from ..addresses import split_address
from ..client import DEFAULT_SOCKET
from ..sge_root import drmaa_library, write_sge_root
from ..up.places import is_noexec
from . import paths
from .changes import Machine
from .listening import Listen, as_others_dial, execd_address
from .units import install_units, keep_running, template

# Jobs are found by these. Under other values, those that run now would be nobody's.
_IDENTITY = ("host", "cluster", "spool", "containment")


@dataclass(frozen=True)
class NodePlan:
    text: str
    settings: ExecdSettings


def plan_node(
    machine: Machine, first: dict[str, Any], changes: dict[str, Any], listen: Listen | None
) -> NodePlan:
    """Changes nothing. `first` counts only when the host has no configuration yet."""
    path = machine.at(paths.EXECD_CONFIG)
    before = read_table(path) if path.exists() else None
    if before is None and "master" not in changes:
        raise UserError("give the join string that `nostray setup master` printed", 2)
    first = {
        "host": socket.gethostname().partition(".")[0],
        "key_file": str(paths.EXECD_KEY),
        "containment": {"holder": paths.HOLDER_CGROUP},
        **first,
    }
    _, settings = machine.draft(ExecdSettings, paths.EXECD_CONFIG, first, changes)
    if before is not None:
        _refuse_new_identity(before, merge_tables(before, changes))
    if listen or (before is None and "listen" not in changes):
        port = split_address(settings.listen)[1]
        own = execd_address(listen, port, settings.master)
        if settings.advertise or as_others_dial(own) != own:
            changes = {"advertise": as_others_dial(own), **changes}
        changes = {"listen": own, **changes}
    root = machine.at(settings.sge_root)
    if machine.is_live and is_noexec(next(each for each in (root, *root.parents) if each.exists())):
        raise UserError(
            f"{root} is on a file system that is mounted noexec, and the commands must run from "
            "it; choose another place, as with --set 'execd.sge_root=\"/opt/nostray/sge\"'"
        )
    return NodePlan(*machine.draft(ExecdSettings, paths.EXECD_CONFIG, first, changes))


def install_node(machine: Machine, plan: NodePlan, profile: bool) -> str:
    """All but starting it. Returns the host's public key."""
    settings = plan.settings
    machine.write(paths.EXECD_CONFIG, plan.text)
    key = ensure_key_pair(machine.to_be_made(settings.key_file)).public
    _install_commands(machine, settings, profile)
    machine.write(paths.NEEDRESTART, template("needrestart.conf"))
    roots = possible_roots(settings.scratch, settings.own_name)
    exempt = "".join(f'x "{root}"\n' for root in roots).replace("%", "%%")
    machine.write(
        paths.TMPFILES, f"# Jobs' scratch folders, also while execd is stopped.\n{exempt}"
    )
    install_units(machine, [paths.HOLDER_UNIT, paths.EXECD_UNIT], settings.commands)
    return key


def start_node(machine: Machine, plan: NodePlan) -> None:
    program = Path(plan.settings.commands, "nostray")
    keep_running(machine, paths.EXECD_UNIT, [paths.EXECD_CONFIG, program])


def _install_commands(machine: Machine, settings: ExecdSettings, profile: bool) -> None:
    model, root = machine.scratch / "sge", Path(settings.sge_root)
    write_sge_root(model)
    machine.copy_tree(model, root)
    variables = {"SGE_ROOT": str(root), "SGE_CELL": "default"}
    if settings.socket != DEFAULT_SOCKET:
        variables["NOSTRAY_SOCKET"] = settings.socket
    if library := drmaa_library(model):
        variables["DRMAA_LIBRARY_PATH"] = str(root / library.relative_to(model))
    lines = [f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()]
    lines.append(f'export PATH={shlex.quote(settings.commands)}:"$PATH"\n')
    # A job's login shell has read /etc/profile, which sets PATH anew.
    ssh = shlex.quote(str(root / "utilbin" / ARCH))
    lines.append(f'[ -z "${{SGE_JOB_SPOOL_DIR:-}}" ] || export PATH={ssh}:"$PATH"\n')
    script = root / "default" / "common" / "settings.sh"
    machine.write(script, "".join(lines))
    if profile:
        # Another SGE_ROOT is a private cluster's, or a real Grid Engine's.
        ours, source = shlex.quote(str(root)), shlex.quote(str(script))
        machine.write(paths.PROFILE, f'case "${{SGE_ROOT:-}}" in "" | {ours}) . {source} ;; esac\n')


def _refuse_new_identity(before: dict[str, Any], after: dict[str, Any]) -> None:
    for name in _IDENTITY:
        if before.get(name) != after.get(name):
            raise UserError(
                f"this would change `{name}` from {before.get(name, 'its default')} to "
                f"{after[name]}, and execd would lose track of this host's jobs; to go ahead, "
                f"end them with `systemctl stop nostray-jobs`, remove {paths.EXECD_CONFIG} and "
                "the spool, and run this again"
            )
