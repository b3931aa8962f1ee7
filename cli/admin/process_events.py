"""The kernel's process connector: every fork, exec and exit on the machine."""

import errno
import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from pyroute2.netlink import NETLINK_CONNECTOR, NLMSG_DONE
from pyroute2.netlink.connector import cn_proc

from ...common.errors import UserError

FORK, EXEC, EXIT, LOST = "fork", "exec", "exit", "lost"

_SO_RCVBUFFORCE = 33
_BUFFER_BYTES = 8 << 20
_ANSWER_SECONDS = 2.0
_EVENTS_AT_ONCE = 1000
_KIND = slice(36, 40)
_ERROR = slice(52, 56)


@dataclass(frozen=True, slots=True)
class ProcessEvent:
    kind: str
    at: float  # seconds since the epoch
    pid: int = 0
    parent: int = 0  # of a fork
    status: int = 0  # of an exit, as wait(2) gives it


class ProcessEvents:
    """pyroute2 reads the messages. The socket is ours, to size its buffer and see it overflow."""

    def __init__(self) -> None:
        self._epoch = time.time() - time.monotonic()
        try:
            self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_CONNECTOR)
        except OSError as error:
            raise _unavailable(error) from None
        try:
            self._subscribe()
        except OSError as error:
            self._socket.close()
            raise _unavailable(error) from None

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        # An older kernel goes on making events unless it is told to stop.
        with suppress(OSError):
            self._control(cn_proc.PROC_CN_MCAST_IGNORE)
        self._socket.close()

    def read(self) -> Iterator[ProcessEvent]:
        """Some of those that are waiting. Threads are left out."""
        for _ in range(_EVENTS_AT_ONCE):
            try:
                data = self._socket.recv(1024)
            except BlockingIOError:
                return
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                yield ProcessEvent(LOST, time.time())
            else:
                if event := self._decode(data):
                    yield event

    def _subscribe(self) -> None:
        try:
            self._socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER_BYTES)
        except PermissionError:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        self._socket.bind((0, cn_proc.CN_IDX_PROC))
        self._control(cn_proc.PROC_CN_MCAST_LISTEN)
        # Inside a container, the kernel ignores the request without a word.
        deadline = time.monotonic() + _ANSWER_SECONDS
        while (left := deadline - time.monotonic()) > 0:
            self._socket.settimeout(left)
            data = self._socket.recv(1024)
            answer = cn_proc.proc_event_base(data)
            answer.decode()
            if answer["what"] == cn_proc.PROC_EVENT_NONE and answer["ack"] == os.getpid() + 1:
                if number := int.from_bytes(data[_ERROR], sys.byteorder):
                    raise OSError(number, os.strerror(number))
                self._socket.setblocking(False)
                return
        raise TimeoutError

    def _control(self, action: int) -> None:
        message = cn_proc.proc_event_control()
        message["header"]["type"] = NLMSG_DONE
        message.update(
            idx=cn_proc.CN_IDX_PROC, val=cn_proc.CN_VAL_PROC, ack=os.getpid(), len=4, action=action
        )
        message.encode()
        self._socket.send(message.data)

    def _decode(self, data: bytes) -> ProcessEvent | None:
        kind = int.from_bytes(data[_KIND], sys.byteorder)
        if kind not in (cn_proc.PROC_EVENT_FORK, cn_proc.PROC_EVENT_EXEC, cn_proc.PROC_EVENT_EXIT):
            return None
        message = cn_proc.ProcEventMarshal.msg_map[kind](data)
        message.decode()
        at = self._epoch + message["timestamp_ns"] / 1e9
        who = "child" if kind == cn_proc.PROC_EVENT_FORK else "process"
        pid = message[f"{who}_tgid"]
        if pid != message[f"{who}_pid"]:
            return None
        if kind == cn_proc.PROC_EVENT_FORK:
            return ProcessEvent(FORK, at, pid, parent=message["parent_tgid"])
        if kind == cn_proc.PROC_EVENT_EXEC:
            return ProcessEvent(EXEC, at, pid)
        return ProcessEvent(EXIT, at, pid, status=message["exit_code"])


def _unavailable(error: OSError) -> UserError:
    return UserError(
        f"process events are unavailable ({error.strerror or 'the kernel does not answer'}); they "
        "need root, outside any container, and a kernel with CONFIG_PROC_EVENTS"
    )
