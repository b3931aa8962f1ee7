"""Links that this execd dials to other execds, opened on demand and closed when unused."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import zmq

from ...common import log
from ...common.daemon.keys import KeyPair
from ...common.daemon.loop import Loop
from ...common.daemon.zmq_link import Dialer, LinkState
from ...common.errors import UserError
from ...common.protocol.master_execd import Peer
from ...common.records import Record

_UNUSED_SECONDS = 30.0
_WAITING_AT_MOST = 256


@dataclass(slots=True)
class _PeerLink:
    dialer: Dialer
    used_at: float = 0.0
    # Sent when the link comes up, which spares a new stream the wait for its client's next try.
    waiting: deque[Record] = field(default_factory=lambda: deque(maxlen=_WAITING_AT_MOST))


class Peers:
    def __init__(
        self,
        loop: Loop,
        context: zmq.Context[zmq.Socket[bytes]],
        keys: KeyPair,
        deliver: Callable[[str, Record], None],
    ) -> None:
        self._loop = loop
        self._context = context
        self._keys = keys
        self._deliver = deliver
        self._links: dict[tuple[str, str], _PeerLink] = {}
        loop.call_every(_UNUSED_SECONDS, self._close_unused)

    def __len__(self) -> int:
        return len(self._links)

    def send(self, peer: Peer, record: Record) -> None:
        link = self._links.get((peer.address, peer.key)) or self._dial(peer)
        if link:
            link.used_at = time.monotonic()
            if link.dialer.up:
                link.dialer.send([record])
            else:
                link.waiting.append(record)

    def _dial(self, peer: Peer) -> _PeerLink | None:
        def deliver(records: list[Record]) -> None:
            for record in records:
                self._deliver(peer.key, record)

        def changed(state: str) -> None:
            if state == LinkState.UP:
                link.dialer.send(link.waiting)
                link.waiting.clear()

        try:
            dialer = Dialer(
                self._loop, self._context, peer.address, self._keys, peer.key, deliver, changed
            )
        except (UserError, zmq.ZMQError) as error:
            log.error("cannot dial another execd", peer=peer.host, problem=error)
            return None
        link = self._links[peer.address, peer.key] = _PeerLink(dialer)
        return link

    def _close_unused(self) -> None:
        for name, link in list(self._links.items()):
            if time.monotonic() > link.used_at + _UNUSED_SECONDS:
                link.dialer.close()
                del self._links[name]
