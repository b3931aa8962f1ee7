"""Runs a make-believe task in the launcher, so that its shepherds find the interpreter warm.

Python writes to much that it uses for the first few times: it fills caches, looks up symbols, and
rewrites code. Each shepherd would otherwise copy those pages, and do that work again.
"""

import _socket
import os
import select
import time

from ...common.ids import Name, RunId
from ...common.protocol.execd_shepherd import ContainerRef, Launch, OutputFile
from ...common.protocol.jobs import User
from ...common.protocol.tasks import Limits, MemoryShare, Watch
from ...common.records import decode_as, encode
from ..loop import EventLoop
from ..start.fast_spawn import QuickStarter
from .heap import gather_code
from .task import ClusterTask

_ROUNDS = 9  # Python 3.11 rewrites a function at its eighth call, and again at the next
_PATIENCE = 2.0  # a task that cannot store its result waits for execd to take it
_NO_FOLDER = "/proc/self/stat"  # it exists, but takes no file and no attribute


def rehearse(backend: str) -> None:
    """Nothing is run or left: the container cannot exist, so the child ends as it tries to join."""
    folders = {key: f"{_NO_FOLDER}/{key}" for key in ("unified", "freezer", "memory")}
    kind = "cgroup1" if backend == "cgroup1" else "cgroup2"
    launch = Launch(
        run=RunId.of(1, 0, 1),
        task=Name("rehearsal"),
        owner=User(name="", uid=os.getuid(), gid=os.getgid(), group=""),
        container=ContainerRef(backend=kind, folders=folders, depth=3),
        result_path=os.devnull,
        argv=[_NO_FOLDER.encode()],
        environment={b"PATH": b""},
        stdout=OutputFile(path=os.devnull.encode()),
        memory_share=MemoryShare(size=1, total=1 << 40, requested=False),
        limits=Limits(),
        watch=Watch(),
        leftover_grace=0.0,
    )
    try:
        gather_code(lambda: _play(encode(launch)))
        for _ in range(_ROUNDS):
            _play(encode(launch))
    except OSError:  # a real launch will say what the host is short of
        pass


def _play(record: bytes) -> None:
    def skip_ahead() -> None:
        loop.unwatch(execd.fileno())
        loop.run_timers(time.monotonic() + 1)

    listener, execd = _socket.socket(_socket.AF_UNIX), _socket.socket(_socket.AF_UNIX)
    listener.bind("")
    listener.listen()
    execd.setblocking(False)  # any user can fill the backlog
    execd.connect(listener.getsockname())
    loop = EventLoop()
    loop.after(_PATIENCE, _give_up)
    loop.watch(execd.fileno(), skip_ahead, select.POLLOUT)
    launch = decode_as(Launch, record)
    ClusterTask(loop, listener, launch, QuickStarter(), claim=_open_existing).run()
    execd.close()


def _give_up() -> None:
    raise TimeoutError


def _open_existing(path: str) -> int:
    return os.open(path, os.O_WRONLY)
