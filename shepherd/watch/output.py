"""Watches a tree's output from a helper process, which a slow reader or file can hold up.

Output to a pipe or terminal passes through the helper. Output files are watched in place.
"""

import mmap
import os
import select
import stat
import time
from collections.abc import Callable

from ...common.linux import syscalls
from ...common.protocol.jobs import User
from ..start.child_setup import switch_user
from ..start.spawn import OpenedOutput
from ..start.stdio import Handover
from ..tree import Tree
from .done_when import Matcher, PatternError, limit_matching_time

TAIL_BYTES = 4000

_TITLE = "nostray-output"
_CHUNK_BYTES = 1 << 16  # for more, malloc maps fresh pages on every read
_PAUSE_MS = 200
_PROGRESS, _BUSY, _DONE, _FINISHING, _LOST = range(5)
_TAIL_START = 40


class OutputWatch:
    """The helper writes what it sees into a shared page, which costs it no system call."""

    def __init__(self, tree: Tree, pattern: bytes | None) -> None:
        self.running = False
        self._tree = tree
        self._pattern = pattern
        self._page = mmap.mmap(-1, _TAIL_START + TAIL_BYTES)
        self._words = memoryview(self._page)[:_TAIL_START].cast("Q")
        self._finish_fd: int | None = None

    @property
    def progress(self) -> int:
        """Changes whenever there is output."""
        return self._words[_PROGRESS]

    @property
    def busy(self) -> bool:
        """The helper is held up. A job that waits for a slow reader is not a silent one."""
        return bool(self._words[_BUSY])

    @property
    def done(self) -> bool:
        return bool(self._words[_DONE])

    @property
    def failed(self) -> bool:
        """The helper is gone before its time, so silence would prove nothing."""
        return not self.running and not self._words[_FINISHING]

    @property
    def lost(self) -> bool:
        """Some output could not be written, and the tree has no way to know."""
        return bool(self._words[_LOST])

    @property
    def tail(self) -> bytes:
        return self._page[_TAIL_START:].lstrip(b"\0")

    def pass_through(self, routes: dict[int, int], handover: Handover | None = None) -> None:
        """Copy from each descriptor to the other. The caller then closes its own copies."""
        finish, self._finish_fd = os.pipe()

        def work() -> None:
            if handover:
                handover[1](handover[0])
            self._copy(routes, finish)

        self._start(work, [finish, *routes, *routes.values(), *(handover[:1] if handover else ())])
        os.close(finish)

    def follow(self, outputs: list[OpenedOutput], owner: User, interval: float) -> None:
        self._start(lambda: self._follow(outputs, owner, interval), [])

    def finish(self) -> None:
        """The tree is empty: pass on what is left, even if a stranger still holds a pipe."""
        if self._finish_fd is not None:
            os.close(self._finish_fd)
            self._finish_fd = None
        else:
            self.abandon()

    def abandon(self) -> None:
        if self.running:
            self._tree.kill_helper(self._pid)

    def _start(self, work: Callable[[], None], keep: list[int]) -> None:
        self._pid = self._tree.start_helper(_TITLE, work, keep, self._exited)
        self.running = True

    def _exited(self) -> None:
        self.running = False

    # The rest runs in the helper.

    def _copy(self, routes: dict[int, int], finish: int) -> None:
        matchers = self._matchers(list(routes))
        poll = select.poll()
        for fd in (finish, *routes):
            os.set_blocking(fd, False)
            poll.register(fd, select.POLLIN)
        pause = None
        while routes:
            ready = [fd for fd, _ in poll.poll(pause)]
            pause = _PAUSE_MS if ready and matchers else None
            if not ready:
                self._match(matchers, None, b"")
            finishing = finish in ready
            for source in list(routes) if finishing else ready:
                data = _read(source)
                if data is None and not finishing:
                    continue
                if not data or not self._pass_on(data, routes[source]):
                    # Closing the source lets the job see the broken pipe that it would have.
                    poll.unregister(source)
                    os.close(source)
                    del routes[source]
                self._match(matchers, source if data else None, data or b"")
        self._words[_FINISHING] = 1

    def _pass_on(self, data: bytes, destination: int) -> bool:
        self._words[_BUSY] = 1
        recent = data[-TAIL_BYTES:]
        self._page[_TAIL_START:] = self._page[_TAIL_START + len(recent) :] + recent
        try:
            write_waiting(destination, data)
        except ConnectionError:
            return False
        except OSError as error:  # a full disk, or a terminal that is gone, must not end the job
            if not self.lost:
                self._words[_LOST] = 1
                _complain(f"cannot pass the output on: {error.strerror}")
        finally:
            self._words[_PROGRESS] += 1
            self._words[_BUSY] = 0
        return True

    def _follow(self, outputs: list[OpenedOutput], owner: User, interval: float) -> None:
        self._words[_BUSY] = 1
        shepherd = os.getppid()
        switch_user(owner)
        syscalls.die_with(shepherd)
        opened = [(open_regular(each.path), each.size) for each in outputs if each.size is not None]
        offsets = {fd: size for fd, size in opened if fd is not None}
        matchers = self._matchers(list(offsets))
        self._modified = dict.fromkeys(offsets, 0)
        while len(offsets) == len(outputs):  # or some output is unseen, and the watch has failed
            self._words[_BUSY] = 1
            before = self.progress
            for fd in offsets:
                offsets[fd] = self._catch_up(fd, offsets[fd], matchers)
            if self.progress == before:
                self._match(matchers, None, b"")
            self._words[_BUSY] = 0
            time.sleep(interval)

    def _catch_up(self, fd: int, offset: int, matchers: dict[int, Matcher]) -> int:
        now = os.fstat(fd)
        size = now.st_size
        # `echo tick >/dev/stderr` empties the file first, so its size may never change.
        if size != offset or now.st_mtime_ns != self._modified[fd]:
            self._words[_PROGRESS] += 1
        self._modified[fd] = now.st_mtime_ns
        if size < offset:  # truncated, as by a rotation
            offset = 0
        while matchers and offset < size and (data := os.pread(fd, _CHUNK_BYTES, offset)):
            offset += len(data)
            self._match(matchers, fd, data)
        return max(size, offset)

    def _matchers(self, sources: list[int]) -> dict[int, Matcher]:
        if self._pattern is None:
            return {}
        limit_matching_time()
        try:
            return {source: Matcher(self._pattern) for source in sources}
        except PatternError as error:
            _complain(f"the done-when pattern is ignored: {error}")
            return {}

    def _match(self, matchers: dict[int, Matcher], source: int | None, data: bytes) -> None:
        """With no source, the output has paused."""
        try:
            if source is None:
                found = any(matcher.pause() for matcher in matchers.values())
            else:
                found = source in matchers and matchers[source].feed(data)
        except PatternError as error:
            _complain(f"the done-when pattern is ignored from here on: {error}")
            matchers.clear()
            return
        if found:
            self._words[_DONE] = 1
            matchers.clear()


def open_regular(path: bytes) -> int | None:
    """For reading, unless the job has put something else there."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError:
        return None
    if stat.S_ISREG(os.fstat(fd).st_mode):
        return fd
    os.close(fd)
    return None


def write_waiting(fd: int, data: bytes) -> None:
    """Whoever shares the descriptor may have made it non-blocking."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:
            poll = select.poll()
            poll.register(fd, select.POLLOUT)
            poll.poll()


def _read(fd: int) -> bytes | None:
    try:
        return os.read(fd, _CHUNK_BYTES)
    except BlockingIOError:
        return None
    except OSError:  # EIO is how a terminal ends
        return b""


def _complain(text: str) -> None:
    try:
        os.write(2, f"nostray: {text}\n".encode())
    except OSError:
        pass
