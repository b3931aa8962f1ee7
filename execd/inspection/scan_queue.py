"""Runs process scanners: one at a time for each user, so that nobody waits for another."""

import socket
import subprocess
from collections import deque
from collections.abc import Callable

from ...common.bootstrap import python_command
from ...common.daemon.loop import Loop
from ...common.protocol.user_master import Failure, Problem
from ...common.records import Record, encode
from ..net.connection import Connection
from . import scanner

Respond = Callable[[bytes], None]

_WAITING_PER_USER = 16
_CHILDREN_FOR_USERS = 8
_CHILDREN_IN_ALL = 64  # reached only if SIGKILL does not end them
_REAP_SECONDS = 0.05


class ScanQueue:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        # The first of each queue is under way. A scan is outlined only when its turn comes.
        self._queues: dict[int, deque[tuple[Callable[[], Record], Respond, str]]] = {}
        self._children = 0

    def __len__(self) -> int:
        return sum(map(len, self._queues.values()))

    def ask(
        self,
        uid: int,
        is_manager: bool,
        outline: Callable[[], Record],
        respond: Respond,
        module: str = scanner.__name__,
    ) -> None:
        """The child runs that module's `main`, which calls `scanner.serve`."""
        queue = self._queues.get(uid)
        if queue and len(queue) < _WAITING_PER_USER:
            queue.append((outline, respond, module))
        elif queue or self._children >= (_CHILDREN_IN_ALL if is_manager else _CHILDREN_FOR_USERS):
            text = "too many commands are looking at this host's processes; try again in a moment"
            respond(encode(Failure(problem=Problem.OVER_LIMIT, text=text)))
        else:
            self._queues[uid] = deque([(outline, respond, module)])
            self._start(uid)

    def _start(self, uid: int) -> None:
        outline, _, module = self._queues[uid][0]
        try:
            child, ours = _spawn(module)
        except OSError as error:
            self._finish(uid, _failure(f"cannot start a process to look: {error.strerror}"))
            return
        self._children += 1
        answers: list[bytes] = []

        def received(frames: list[bytes]) -> None:
            answers.extend(frames)
            if answers:
                connection.close()

        def closed() -> None:
            child.kill()
            self._reap(child, _REAP_SECONDS)
            problem = "reading this host's processes failed or hung; see execd's log"
            self._finish(uid, answers.pop() if answers else _failure(problem))

        connection = Connection(self._loop, ours, received, closed)
        connection.send(outline())
        self._loop.call_later(scanner.TIMEOUT_SECONDS, connection.close)

    def _finish(self, uid: int, answer: bytes) -> None:
        queue = self._queues[uid]
        _, respond, _ = queue.popleft()
        if queue:
            self._start(uid)
        else:
            del self._queues[uid]
        respond(answer)

    def _reap(self, child: "subprocess.Popen[bytes]", pause: float) -> None:
        if child.poll() is None:
            later = min(2 * pause, scanner.TIMEOUT_SECONDS)
            self._loop.call_later(pause, lambda: self._reap(child, later))
        else:
            self._children -= 1


def _spawn(module: str) -> tuple["subprocess.Popen[bytes]", socket.socket]:
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    command = python_command(module)
    with theirs:
        try:
            # In execd's session, it would share execd's priority.
            child = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, start_new_session=True
            )
        except OSError:
            ours.close()
            raise
    return child, ours


def _failure(text: str) -> bytes:
    return encode(Failure(problem=Problem.UNREACHABLE, text=text))
