"""Looks up the members of the Unix groups that the settings name.

A directory server can take for ever to answer, so `getent` asks it, in a child that can be killed.
"""

import subprocess
import time
from collections.abc import Iterable
from pathlib import Path

from ..common.errors import UserError
from ..common.linux.syscalls import memfd_create
from .model.config import MasterSettings

_TIMEOUT = 20.0


class GroupLookup:
    def __init__(self, settings: MasterSettings, config: Path) -> None:
        self._settings = settings
        self._config = config
        self._deadline = time.monotonic() + _TIMEOUT
        self._child: subprocess.Popen[bytes] | None = None
        if groups := settings.unix_groups():
            # A pipe would stop the child at 64 KiB, with nobody reading yet.
            self._output = open(memfd_create("groups"), "w+b")  # noqa: SIM115
            try:
                self._child = subprocess.Popen(
                    ["getent", "group", "--", *groups],
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=subprocess.DEVNULL,
                )
            except OSError as error:
                self._output.close()
                raise UserError(f"cannot run getent to look up groups: {error.strerror}") from None

    def poll(self) -> MasterSettings | None:
        """The settings with their groups' members, or None as yet. Raises UserError."""
        if self._child is None:
            return self._settings
        if self._child.poll() is None:
            if time.monotonic() < self._deadline:
                return None
            self.cancel()
            raise UserError(
                f"looking up the Unix groups of {self._config} took over {_TIMEOUT:.0f} s; "
                "check that `getent group NAME` answers on this host"
            )
        with self._output as output:
            output.seek(0)
            members = dict(_groups_in(output.read().decode(errors="replace").splitlines()))
        for group, path in self._settings.unix_groups().items():
            if group not in members:
                raise UserError(
                    f'{self._config}: {".".join(path)}: unknown Unix group "{group}"; '
                    f"correct it, or check `getent group {group}` on this host"
                )
        return self._settings.replace(group_members=members)

    def wait(self) -> MasterSettings:
        while (settings := self.poll()) is None:
            time.sleep(0.01)
        return settings

    def cancel(self) -> None:
        if self._child:
            self._child.kill()  # `subprocess` reaps it later; waiting here could block
            self._output.close()


def _groups_in(lines: Iterable[str]) -> Iterable[tuple[str, frozenset[str]]]:
    for line in lines:
        fields = line.split(":")
        yield fields[0], frozenset(fields[-1].split(","))
