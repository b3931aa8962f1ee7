"""execd's session with the master, on a ZeroMQ link."""

import time
from collections.abc import Callable

import zmq

from ...common import log
from ...common.daemon.keys import KeyPair
from ...common.daemon.loop import Loop
from ...common.daemon.zmq_link import Dialer, LinkState
from ...common.protocol.master_execd import Report
from ...common.records import Record
from ..config import ExecdSettings
from ..core.master_session import MasterSession

_OTHER_KEY_SECONDS = 0.25
_LINK_PROBLEMS = {
    LinkState.REFUSED: "it does not admit this host's key; copy the key's .pub file into its "
    "hosts_dir as HOST.pub",
    LinkState.WRONG_KEY: "the handshake failed; check `master_key`, and that the master is running",
}


class MasterLink(MasterSession):
    def __init__(
        self,
        loop: Loop,
        context: zmq.Context[zmq.Socket[bytes]],
        settings: ExecdSettings,
        keys: KeyPair,
        make_report: Callable[[], Report],
        obey: Callable[[Record], None],
    ) -> None:
        super().__init__(
            settings.cluster, settings.master, time.monotonic, loop.call_later, make_report, obey
        )
        self._master_keys = list(filter(None, (settings.master_key, settings.next_master_key)))
        self._is_changing_key = False
        self._dialer = Dialer(
            loop, context, settings.master, keys, settings.master_key, self.receive, self._changed
        )

    def flush(self) -> None:
        """Call when the turn's changes are on disk."""
        outbox = self.take_outbox(self._dialer.up)
        if outbox and not self._dialer.send(outbox):
            self.send_failed()

    def announce(self, problem: str) -> None:
        if problem:
            log.warning("no master", address=self._address, problem=problem)
        else:
            log.info("connected to the master", address=self._address)

    def _changed(self, state: str) -> None:
        if state == LinkState.UP:
            self.connected()
        elif state in _LINK_PROBLEMS:
            self.disconnected(_LINK_PROBLEMS[state])
        else:
            self.link_failed()
        if state == LinkState.WRONG_KEY and self._master_keys[1:] and not self._is_changing_key:
            self._is_changing_key = True
            self._call_later(_OTHER_KEY_SECONDS, self._try_other_key)

    def _try_other_key(self) -> None:
        self._is_changing_key = False
        if not self._dialer.up:
            self._master_keys.reverse()
            self._dialer.try_server_key(self._master_keys[0])
