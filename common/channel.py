"""Records over a Unix stream socket, each behind a four-byte length."""

import _socket
import os

from .records import MAX_MESSAGE_BYTES, FormatError, Record, decode, encode

# How a command's socket to execd is named, so that a watchdog can tell what it waits for.
CLUSTER_CLIENT, TASK_CLIENT = b"\0nostray-client-", b"\0nostray-task-client-"
# The name of one that it holds from then on, so that it is no stray while execd restarts.
CLIENT_BADGE = b"\0nostray-badge-"

_HEADER_BYTES = 4
_READ_BYTES = 1 << 17
_BULK_FRAME_BYTES = 1 << 16
_BULK_BUFFER_BYTES = 1 << 20
_LONGEST_SOCKET_PATH = 107


class Channel:
    """Works on a blocking or a non-blocking socket. A broken connection reads as its end."""

    def __init__(self, connection: _socket.socket) -> None:
        self.socket = connection
        self._incoming = bytearray()
        self._outgoing = bytearray()
        self._is_bulk = False

    def fileno(self) -> int:
        return self.socket.fileno()

    def close(self) -> None:
        self.socket.close()

    @property
    def unsent_bytes(self) -> int:
        return len(self._outgoing)

    @property
    def unread_bytes(self) -> int:
        return len(self._incoming)

    def send(self, record: Record) -> None:
        self.send_encoded(encode(record))

    def send_encoded(self, data: bytes) -> None:
        header = len(data).to_bytes(_HEADER_BYTES, "big")
        if len(data) >= _BULK_FRAME_BYTES and not self._outgoing:
            self._expect_bulk()
            try:  # which spares a copy of what the socket takes at once
                sent = self.socket.sendmsg([header, data], [], _socket.MSG_NOSIGNAL)
            except (BlockingIOError, ConnectionError):
                sent = 0
            self._outgoing += header[sent:]
            self._outgoing += memoryview(data)[max(0, sent - _HEADER_BYTES) :]
        else:
            self._outgoing += header
            self._outgoing += data
        self.flush()

    def _expect_bulk(self) -> None:
        if not self._is_bulk:
            self._is_bulk = True
            self.socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF, _BULK_BUFFER_BYTES)
            # Once it has freed a block this large, glibc keeps such memory for the next frame,
            # and no longer faults every page of each in anew. See M_MMAP_THRESHOLD in mallopt(3).
            bytes(2 * _BULK_BUFFER_BYTES)

    def flush(self) -> None:
        """Write what the socket takes. Call again when it is writable, while bytes are unsent."""
        try:
            while self._outgoing:
                del self._outgoing[: self.socket.send(self._outgoing, _socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._outgoing.clear()

    def receive(self) -> list[Record] | None:
        """Read once. Returns the records now complete, or None at the end of the connection."""
        frames = self.receive_encoded()
        return None if frames is None else [decode(frame) for frame in frames]

    def receive_encoded(self) -> list[bytes] | None:
        try:
            data = self.socket.recv(_BULK_BUFFER_BYTES if self._is_bulk else _READ_BYTES)
        except BlockingIOError:
            return []
        except ConnectionError:
            return None
        if not data:
            return None
        buffer = self._incoming
        if not buffer and int.from_bytes(data[:_HEADER_BYTES]) == len(data) - _HEADER_BYTES:
            return [data[_HEADER_BYTES:]]
        buffer += data
        frames = []
        while len(buffer) >= _HEADER_BYTES:
            size = int.from_bytes(buffer[:_HEADER_BYTES], "big")
            if size > MAX_MESSAGE_BYTES:
                raise FormatError(
                    f"a message of {size} bytes is over the limit of {MAX_MESSAGE_BYTES}"
                )
            if size >= _BULK_FRAME_BYTES:
                self._expect_bulk()
            end = _HEADER_BYTES + size
            if len(buffer) < end:
                break
            frames.append(bytes(memoryview(buffer)[_HEADER_BYTES:end]))
            del buffer[:end]
        return frames


def connect_to_path(connection: _socket.socket, path: str) -> None:
    _use_path(connection, path, bind=False)


def bind_to_path(connection: _socket.socket, path: str) -> None:
    _use_path(connection, path, bind=True)


def _use_path(connection: _socket.socket, path: str, *, bind: bool) -> None:
    use = connection.bind if bind else connection.connect
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        use(path)
        return
    # A socket address holds 108 bytes; a descriptor of the folder stands in for a longer path.
    folder = os.open(os.path.dirname(path), os.O_PATH | os.O_DIRECTORY)
    try:
        use(f"/proc/self/fd/{folder}/{os.path.basename(path)}")
    finally:
        os.close(folder)


def peer_credentials(connection: _socket.socket) -> tuple[int, int, int]:
    """The pid, uid and gid of the other end, as the kernel recorded them."""
    raw = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    pid, uid, gid = memoryview(raw).cast("I")
    return pid, uid, gid


def cluster_request_path(socket: str) -> str:
    """Where a command finds the cluster's defaults for jobs, given its execd's socket."""
    return f"{socket}.sge_request"
