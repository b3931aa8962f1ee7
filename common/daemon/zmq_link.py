"""Links between daemons: ZeroMQ with CURVE, carrying batches of records.

Sending never blocks. What a link cannot take is dropped, and the protocols above recover.
"""

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator

import msgpack
import zmq
from zmq.utils import z85
from zmq.utils.monitor import recv_monitor_message

from .. import log
from ..errors import UserError
from ..records import (
    MAX_MESSAGE_BYTES,
    FormatError,
    Record,
    UnknownRecordError,
    decode,
    encode,
    pack,
)
from .keys import KeyPair
from .loop import Loop, has_input

_BATCH_BYTES = 1 << 20
_MAX_FRAME_BYTES = MAX_MESSAGE_BYTES + 2 * _BATCH_BYTES
_LARGE_RECORD_BYTES = 1 << 16
_QUEUED_BATCHES = 1000
_BATCHES_PER_TURN = 64
_HEARTBEAT_MS = 2000
_HEARTBEAT_TIMEOUT_MS = 8000
_REDIAL_AFTER_REFUSAL = 1.0
_MONITOR_NUMBERS = itertools.count()
# By the id of a living record: however many connections it is queued for, they share one copy.
_LARGE_FRAMES: dict[int, zmq.Frame] = {}
# Plain numbers, since an enum's arithmetic costs more than a send.
_NOBLOCK, _NOBLOCK_MORE = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)


def new_context() -> zmq.Context[zmq.Socket[bytes]]:
    context = zmq.Context()
    context.set(zmq.MAX_SOCKETS, 32768)  # the default of 1,023 is less than one wide job needs
    return context


class Listener:
    """The accepting side. At most one for each context, since it answers the context's ZAP.

    `admits` is asked at the handshake only, so `deliver` must check the key of each batch.
    It gets the connection's route, the peer's public key, and the records.
    """

    def __init__(
        self,
        loop: Loop,
        context: zmq.Context[zmq.Socket[bytes]],
        address: str,
        keys: KeyPair,
        admits: Callable[[str], bool],
        deliver: Callable[[bytes, str, list[Record]], None],
        malformed: Callable[[bytes, FormatError], None] | None = None,
    ) -> None:
        self._loop = loop
        self._admits = admits
        self._deliver = deliver
        self._malformed = malformed
        # Without a ZAP handler in place, libzmq would admit every key.
        self._zap = context.socket(zmq.REP)
        self._zap.bind("inproc://zeromq.zap.01")
        self._socket = _new_socket(context, zmq.ROUTER, keys)
        self._socket.curve_server = True
        self._socket.zap_domain = b"nostray"
        self._socket.router_mandatory = True
        self._socket.backlog = 4096
        self._socket.ipv6 = "[" in address
        try:
            self._socket.bind(address)
        except zmq.ZMQError as error:
            raise UserError(
                f"cannot listen on {address}: {zmq.strerror(error.errno or 0)}; stop what uses "
                'that port, or set another address, as in listen = "tcp://127.0.0.1:6444"'
            ) from None
        self.address = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)
        loop.watch_socket(self._zap, self._answer_handshake)
        loop.watch_socket(self._socket, self._receive)

    def send(self, route: bytes, records: Iterable[Record]) -> bool:
        """False if the connection is closed or full, and something was dropped."""
        self._loop.stir(self._socket)
        try:
            for batch in _pack(records):
                self._socket.send(route, _NOBLOCK_MORE)
                self._socket.send(batch, _NOBLOCK)
        except zmq.ZMQError:
            return False
        return True

    def _answer_handshake(self) -> None:
        version, request, _, address, _, mechanism, *credentials = self._zap.recv_multipart()
        key = z85.encode(credentials[0]) if mechanism == b"CURVE" else b""
        admitted = self._admits(key.decode())
        if not admitted:
            log.warning("refused an unknown key", key=key, address=address)
        status = b"200" if admitted else b"400"
        self._zap.send_multipart([version, request, status, b"", key, b""])

    def _receive(self) -> None:
        for _ in range(_BATCHES_PER_TURN):
            route = self._socket.recv(_NOBLOCK)
            frame = last = self._socket.recv(_NOBLOCK, copy=False)
            while last.more:
                last = self._socket.recv(_NOBLOCK, copy=False)
            key = str(frame.get("User-Id"))
            try:
                records = _unpack(frame.bytes)
            except FormatError as error:
                log.warning("dropped a malformed message", key=key, problem=error)
                if self._malformed:
                    self._malformed(route, error)
            else:
                self._deliver(route, key, records)
            if not has_input(self._socket):
                return


class LinkState:
    UP = "up"
    DOWN = "down"
    REFUSED = "refused"  # the listener does not admit our key
    WRONG_KEY = "wrong-key"  # the handshake broke off, as it does when we hold the wrong key


_STATE_AFTER: dict[int, str] = {
    zmq.EVENT_HANDSHAKE_SUCCEEDED: LinkState.UP,
    zmq.EVENT_DISCONNECTED: LinkState.DOWN,
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: LinkState.REFUSED,
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: LinkState.WRONG_KEY,
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL: LinkState.WRONG_KEY,
}


class Dialer:
    """The connecting side. It reconnects for ever, and tells `changed` of each LinkState."""

    def __init__(
        self,
        loop: Loop,
        context: zmq.Context[zmq.Socket[bytes]],
        address: str,
        keys: KeyPair,
        server_key: str,
        deliver: Callable[[list[Record]], None],
        changed: Callable[[str], None],
    ) -> None:
        self._loop = loop
        self._context = context
        self._address = address
        self._keys = keys
        self._server_key = server_key
        self._deliver = deliver
        self._changed = changed
        self._closed = False
        self._drops = 0
        self.up = False
        self._open()

    def send(self, records: Iterable[Record]) -> bool:
        """False if the link is down or full, and something was dropped."""
        if not self.up:
            return False
        self._loop.stir(self._socket)
        try:
            for batch in _pack(records):
                self._socket.send(batch, _NOBLOCK)
        except zmq.Again:
            return False
        return True

    def try_server_key(self, key: str) -> None:
        if not self._closed and not self.up:
            self._server_key = key
            self._drops += 1
            self._discard()
            self._open()

    def close(self) -> None:
        self._closed = True
        self._discard()

    def _open(self) -> None:
        self._socket = _new_socket(self._context, zmq.DEALER, self._keys)
        self._socket.curve_serverkey = self._server_key.encode()
        self._socket.immediate = True  # nothing waits for a later connection, to arrive stale
        self._socket.reconnect_ivl = 50
        self._socket.reconnect_ivl_max = 1000
        self._socket.ipv6 = "[" in self._address
        # pyzmq's default monitor address is made from a descriptor number, which gets reused.
        self._monitor = self._socket.get_monitor_socket(
            sum(_STATE_AFTER), f"inproc://monitor-{next(_MONITOR_NUMBERS)}"
        )
        self._loop.watch_socket(self._monitor, self._note_event)
        self._loop.watch_socket(self._socket, self._receive)
        try:
            self._socket.connect(self._address)
        except zmq.ZMQError as error:
            self._discard()
            raise UserError(
                f"cannot connect to {self._address}: {zmq.strerror(error.errno or 0)}; "
                "write the address as tcp://HOST:PORT"
            ) from None

    def _discard(self) -> None:
        self.up = False
        self._socket.disable_monitor()
        for socket in (self._monitor, self._socket):
            self._loop.unwatch_socket(socket)
            socket.close(linger=0)

    def _note_event(self) -> None:
        state = _STATE_AFTER[recv_monitor_message(self._monitor)["event"]]
        self.up = state == LinkState.UP
        if state == LinkState.DOWN:
            # libzmq gives up for good after a refusal or a protocol error.
            self._drops += 1
            drops = self._drops
            self._loop.call_later(_REDIAL_AFTER_REFUSAL, lambda: self._redial(drops))
        self._changed(state)

    def _redial(self, drops: int) -> None:
        if not self._closed and not self.up and drops == self._drops:
            self._discard()
            self._open()

    def _receive(self) -> None:
        for _ in range(_BATCHES_PER_TURN):
            try:
                records = _unpack(self._socket.recv(_NOBLOCK))
            except zmq.Again:
                return
            except FormatError as error:
                log.warning("dropped a malformed message", address=self._address, problem=error)
            else:
                self._deliver(records)
            if self._closed or not has_input(self._socket):
                return


def _new_socket(
    context: zmq.Context[zmq.Socket[bytes]], kind: int, keys: KeyPair
) -> zmq.Socket[bytes]:
    socket = context.socket(kind)
    socket.curve_secretkey = keys.secret.encode()
    socket.curve_publickey = keys.public.encode()
    socket.linger = 0
    socket.maxmsgsize = _MAX_FRAME_BYTES
    socket.sndhwm = _QUEUED_BATCHES
    # libzmq aborts the process if a heartbeat meets a connection whose input it has stopped for a
    # full queue. Peers are admitted daemons, and each bounds what it has outstanding.
    socket.rcvhwm = 0
    socket.heartbeat_ivl = _HEARTBEAT_MS
    socket.heartbeat_timeout = socket.handshake_ivl = _HEARTBEAT_TIMEOUT_MS
    socket.connect_timeout = _HEARTBEAT_TIMEOUT_MS
    return socket


def _pack(records: Iterable[Record]) -> Iterator[bytes | zmq.Frame]:
    batch: list[bytes] = []
    size = 0
    for record in records:
        frame = _LARGE_FRAMES.get(id(record))
        if frame is None and len(encoded := encode(record)) >= _LARGE_RECORD_BYTES:
            frame = _LARGE_FRAMES[id(record)] = zmq.Frame(pack([encoded]), copy=True)
            weakref.finalize(record, _LARGE_FRAMES.pop, id(record))
        if frame is None:
            batch.append(encoded)
            size += len(encoded)
        if batch and (frame is not None or size >= _BATCH_BYTES):
            yield pack(batch)
            batch, size = [], 0
        if frame is not None:
            yield frame
    if batch:
        yield pack(batch)


def _unpack(frame: bytes) -> list[Record]:
    try:
        batch = msgpack.unpackb(frame)
    except (ValueError, msgpack.UnpackException):
        batch = None
    if type(batch) is not list or not all(type(item) is bytes for item in batch):
        raise FormatError("not a batch of records")
    records = []
    for item in batch:
        try:
            records.append(decode(item))
        except UnknownRecordError as error:  # from the next release; the rest still counts
            log.warning("skipped a message", problem=error)
    return records
