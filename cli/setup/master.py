"""Sets up the master."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...common.daemon.keys import ensure_key_pair
from ...common.errors import UserError
from ...master.db.store import ensure_database
from ...master.model.config import MasterSettings
from ..addresses import split_address
from ..config_files import FIRST_QUEUES
from . import paths
from .changes import Machine, ask
from .join import Join
from .listening import AUTO, Listen, as_others_dial
from .units import install_units, keep_running, template

_FIRST = {
    **paths.MASTER_FILES,
    "managers": ["root"],
    **FIRST_QUEUES,
}


@dataclass(frozen=True)
class MasterPlan:
    text: str
    settings: MasterSettings
    join: Join


def plan_master(machine: Machine, changes: dict[str, Any], listen: Listen | None) -> MasterPlan:
    """Makes the key and the database, which the join string comes from, and nothing else."""
    if listen and listen.host == AUTO:
        raise UserError("--listen auto is for nodes; give the master's IP address or name", 2)
    text, settings = machine.draft(MasterSettings, paths.MASTER_CONFIG, _FIRST, changes)
    if listen:
        changes = {"listen": listen.address(split_address(settings.listen)[1]), **changes}
        text, settings = machine.draft(MasterSettings, paths.MASTER_CONFIG, _FIRST, changes)
    _refuse_second_master(machine, settings)
    machine.make_folder(paths.MASTER_STATE, 0o700)  # systemd gives it to the master's user
    key_file, database = map(machine.to_be_made, (settings.key_file, settings.database))
    with _as_owner_of(key_file.parent):
        key = ensure_key_pair(key_file).public
    with _as_owner_of(database.parent):
        cluster = ensure_database(database)
    return MasterPlan(text, settings, Join(cluster, str(key), as_others_dial(str(settings.listen))))


def install_master(machine: Machine, plan: MasterPlan, commands: str) -> None:
    machine.write(paths.MASTER_CONFIG, plan.text)
    machine.make_folder(Path(plan.settings.hosts_dir))
    machine.write(paths.SYSUSERS, template("sysusers.conf"))
    if machine.is_live and ask("getent", "passwd", "nostray").returncode:
        machine.run("systemd-sysusers", str(paths.SYSUSERS))
    install_units(machine, [paths.MASTER_UNIT], commands)


def start_master(machine: Machine, commands: str) -> None:
    keep_running(machine, paths.MASTER_UNIT, [paths.MASTER_CONFIG, Path(commands, "nostray")])


def _refuse_second_master(machine: Machine, settings: MasterSettings) -> None:
    if machine.at(paths.EXECD_CONFIG).exists() and not machine.at(settings.database).exists():
        raise UserError(
            f"this host belongs to a cluster already, and has no database at {settings.database}; "
            f"put a backup there, or remove {paths.EXECD_CONFIG} and the spool to start a new one"
        )


@contextmanager
def _as_owner_of(folder: Path) -> Iterator[None]:
    """Root must not follow links in a folder of the master's, nor leave its own files there."""
    user, group, status = os.geteuid(), os.getegid(), folder.stat()
    if user == 0:
        os.setegid(status.st_gid)
        os.seteuid(status.st_uid)
    try:
        yield
    finally:
        os.seteuid(user)
        os.setegid(group)
