"""What must be done when a qrsh client dies, kept so that no restart of execd loses it.

A client's death is known only from its closed connection, or from its process being gone.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from ...common import log
from ...common.daemon.loop import Loop
from ...common.ids import Name
from ...common.linux.files import list_folder
from ...common.linux.procfs import boot_id, start_time
from ...common.protocol.jobs import User
from ...common.protocol.master_execd import Peer
from ...common.protocol.qrsh import ClientGone
from ...common.records import Record
from ..host.spool import Spool
from ..net.local_socket import Caller

_CHECK_SECONDS = 0.5


class Will(Record):
    """A disconnect action: delete the job submitted with `token`, or tell `peer` of `gone`."""

    user: User
    boot_id: str
    pid: int
    started: int | None
    token: Name | None = None
    peer: Peer | None = None
    gone: ClientGone | None = None

    @property
    def key(self) -> str:
        subject = f"{self.gone.run}-{self.gone.task}" if self.gone else self.token
        return f"{self.user.uid}-{subject}"


@dataclass(slots=True)
class _Held:
    action: Will
    caller: Caller | None  # None: from an earlier execd, and its client has not come back
    due: bool = False


class DisconnectActions:
    """`execute` is called at intervals for each action that is due, until it is discharged."""

    def __init__(self, loop: Loop, spool: Spool, execute: Callable[[Will], None]) -> None:
        self._loop = loop
        self._spool = spool
        self._held: dict[str, _Held] = {}
        self._checking = False
        self._execute = execute
        for name in list_folder(spool.disconnect_actions):
            action = spool.read(Will, f"{spool.disconnect_actions}/{name}")
            if action and action.key == name:
                self._held[name] = _Held(action, None)
        self._keep_checking()

    def __len__(self) -> int:
        return len(self._held)

    def register(
        self,
        caller: Caller,
        token: Name | None = None,
        peer: Peer | None = None,
        gone: ClientGone | None = None,
    ) -> None:
        action = Will(
            user=caller.user,
            boot_id=boot_id(),
            pid=caller.pid,
            started=caller.started,
            token=token,
            peer=peer,
            gone=gone,
        )
        held = self._held[action.key] = _Held(action, caller)
        caller.on_close.append(lambda: self._fall_due(held))
        try:
            self._spool.write(f"{self._spool.disconnect_actions}/{action.key}", action)
        except OSError as error:
            log.warning("cannot update the spool", problem=error)

    def discharge(self, key: str) -> None:
        if self._held.pop(key, None):
            with suppress(OSError):
                os.unlink(f"{self._spool.disconnect_actions}/{key}")

    def _fall_due(self, held: _Held) -> None:
        if self._held.get(held.action.key) is held:
            held.due = True
            self._execute(held.action)
            self._keep_checking()

    def _keep_checking(self) -> None:
        if not self._checking and any(held.due or not held.caller for held in self._held.values()):
            self._checking = True
            self._loop.call_later(_CHECK_SECONDS, self._check)

    def _check(self) -> None:
        self._checking = False
        for held in list(self._held.values()):
            if held.due or (held.caller is None and _is_dead(held.action)):
                held.due = True
                self._execute(held.action)
        self._keep_checking()


def _is_dead(action: Will) -> bool:
    if action.boot_id != boot_id():
        return True
    if action.pid == 0:  # it is outside our pid namespace, so its death cannot be known
        return False
    return action.started is None or start_time(action.pid) != action.started
