"""The pipes and terminals that a shepherd lends to its task, and to the watch on its output."""

import os
from collections.abc import Callable

from ...common.linux.files import read_link

Handover = tuple[int, Callable[[int], None]]  # a socket, and what the watch first does with it


class Stdio:
    def __init__(self) -> None:
        self.streams: dict[int, int] = {}  # the task's ends, by the number that each has there
        self.routes: dict[int, int] = {}  # watched output is copied from each key to its value
        self.handover: Handover | None = None

    def link_of(self, number: int) -> str:
        """What the task will have as descriptor `number`, as a link in /proc names it."""
        return read_link(f"/proc/self/fd/{self.streams.get(number, number)}")

    def divert(self, number: int, destination: int) -> int:
        """Pass a stream through a pipe that is watched. Returns the pipe's other end."""
        source, self.streams[number] = os.pipe()
        self.routes[source] = os.dup(destination)
        return source

    def give_to(self, uid: int) -> None:
        """Or the task could not open /dev/stdout."""
        if os.geteuid() == 0:
            for fd in self.streams.values():
                os.fchown(fd, uid, -1)

    def close(self) -> None:
        """Once the task and the watch have their own copies."""
        for fd in {*self.streams.values(), *self.routes, *self.routes.values()}:
            os.close(fd)
        if self.handover:
            os.close(self.handover[0])
