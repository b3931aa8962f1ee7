"""Installs the systemd units, and starts or restarts the daemons. The holder is never restarted."""

from pathlib import Path

from ...common import VERSION
from .changes import Machine, ask
from .paths import UNITS

_TEMPLATES = Path(__file__).parents[2] / "systemd"


def template(name: str) -> str:
    return (_TEMPLATES / name).read_text()


def install_units(machine: Machine, names: list[str], commands: str) -> None:
    # With the release in it, a unit changes at an upgrade, which restarts its daemon.
    header = f"# Written by `nostray setup`, release {VERSION}. Change it with `systemctl edit`.\n"
    for name in names:
        machine.write(UNITS / name, header + template(name).replace("@COMMANDS@", commands))
    if any(UNITS / name in machine.written for name in names):
        machine.run("systemctl", "daemon-reload")


def keep_running(machine: Machine, unit: str, depends_on: list[Path]) -> None:
    """Has the daemon running now and after a boot, and started since `depends_on` were written."""
    _enable(machine, unit)
    if not machine.is_live:
        return
    remedy = f"`journalctl -u {unit}` says why"
    if ask("systemctl", "is-active", unit).returncode:
        machine.run("systemctl", "start", unit, remedy=remedy)
    elif machine.written & {UNITS / unit, *depends_on}:
        machine.run("systemctl", "restart", unit, remedy=remedy)


def _enable(machine: Machine, unit: str) -> None:
    """As `systemctl enable` does, which needs a systemd where --root may have none."""
    machine.link(UNITS / "multi-user.target.wants" / unit, UNITS / unit)
