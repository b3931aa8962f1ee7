"""What must be true of a host before setup changes it."""

import os
import re
import stat
import sys
from pathlib import Path

from ...common.errors import UserError
from .changes import Machine, ask

_FIRST_SYSTEMD_WITH_EXIT_TYPE = 250


def check_host(machine: Machine) -> list[str]:
    """Returns warnings."""
    if machine.is_live and os.geteuid() != 0:
        raise UserError("this needs root; run it with sudo, or try a private cluster: `nostray up`")
    if machine.is_live and not Path("/run/systemd/system").is_dir():
        raise UserError(
            "systemd is not running here; prepare an image with --root DIR, or start a private "
            "cluster with `nostray up`"
        )
    places = [Path(sys.executable), Path(sys.executable).resolve(), Path(__file__).resolve()]
    if closed := closed_to_others(places):
        raise UserError(
            f"other users cannot read {closed}, and they and the master must run this Python; "
            "install with the system's: `umask 022; /usr/bin/python3 -m venv /opt/nostray`"
        )
    return _systemd_warnings() if machine.is_live else []


def closed_to_others(files: list[Path]) -> Path | None:
    for file in files:
        for folder in reversed(file.parents):
            if not folder.stat().st_mode & stat.S_IXOTH:
                return folder
        if not file.stat().st_mode & stat.S_IROTH:
            return file
    return None


def _systemd_warnings() -> list[str]:
    version = re.search(r"\d+", ask("systemctl", "--version").stdout)
    if version and int(version[0]) < _FIRST_SYSTEMD_WITH_EXIT_TYPE:
        return [
            f"systemd {version[0]} lacks ExitType=cgroup, so killing the `sleep infinity` of "
            "nostray-jobs.service ends every job on this host"
        ]
    return []
