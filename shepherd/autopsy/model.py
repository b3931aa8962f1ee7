"""The graph: threads are its nodes, and each thread's wait leads to those who could end it."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import NamedTuple

from .memory import Memory

_LONGEST_LABEL = 60
_LONGEST_PATH = 24


def _without_long_folder(word: str) -> str:
    return os.path.basename(word) if word.startswith("/") and len(word) > _LONGEST_PATH else word


PEER_WITHIN = "whose peer is in the same process"
WATCHING_FILES = "watching files for changes"
FOR_AN_ITEM = "for an item from an empty queue"
ON_A_CHANNEL = "on a channel"


class CodeOrigin(IntEnum):
    """Whose code a frame is."""

    RUNTIME = 0  # libc, an interpreter, a standard library
    LIBRARY = 1
    OWN = 2


class Frame(NamedTuple):
    function: str
    file: str  # the source, or the library if no line is known
    line: int
    origin: CodeOrigin

    @property
    def name(self) -> str:
        return self.function or os.path.basename(self.file) * (self.origin == CodeOrigin.LIBRARY)

    def __str__(self) -> str:
        file = os.path.basename(self.file) + (f":{self.line}" if self.line else "")
        return f"{self.function} ({file})" if self.function else file


class Kind(StrEnum):
    """What a thread waits for. The values are in the JSON report."""

    CHILD = "child"
    THREAD = "thread"
    SOME_THREAD = "some-thread"  # a join, of which the evidence does not give the target
    MUTEX = "mutex"  # any lock in memory
    INTERPRETER_LOCK = "interpreter-lock"
    CONDITION = "condition"  # anything that has no owner: an event, a queue, a channel
    SEMAPHORE = "semaphore"  # the same, shared between processes
    RESULT = "result"  # of a pool's work
    WORK = "work"  # an idle worker of a pool
    FILE_LOCK = "file-lock"
    PIPE = "pipe"
    FIFO = "fifo"
    SOCKET = "socket"
    CONNECTION = "connection"  # on a listening socket
    INPUT = "input"
    OUTPUT = "output"
    EVENTS = "events"  # any of several things
    REMOTE = "remote"  # a task of the job on another host
    SIGNAL = "signal"
    SLEEP = "sleep"
    RUNNING = "running"
    KERNEL = "kernel"
    STOPPED = "stopped"
    ENDED = "ended"
    UNKNOWN = "unknown"


@dataclass
class Wait:
    """Reads as "it is TEXT LINK ON", as in "it is waiting for a mutex held by thread 7"."""

    kind: Kind
    text: str
    link: str = ""
    on: list["Thread"] = field(default_factory=list)
    needs_all: bool = False  # otherwise any one of `on` can end it
    open_ended: bool = False  # so can something outside the tree
    channels: frozenset[str] = frozenset()  # descriptors as /proc links them, or shared files
    to_send: bool = False  # it has something to hand over, which no idle thread has
    is_hopeless: bool = False  # whoever should end it is known to be gone
    known_to: frozenset["Thread"] = frozenset()  # those whose code would end it, if that shows
    is_beyond: Callable[["Thread"], bool] | None = None  # the reach of that thread's code
    pool: str = ""  # the kind whose result it waits for
    is_unstarted: bool = False  # no thread of its own process is working on that result
    seen_as: "Wait | None" = None  # if `on` is only what such a wait usually means: without that


class SystemCall(NamedTuple):
    name: str
    arguments: list[int]
    stack_pointer: int
    program_counter: int


class StackCopy(NamedTuple):
    program_counter: int
    registers: dict[int, int]  # those that are known, by DWARF's numbers
    start: int
    data: bytes


class Descriptor(NamedTuple):
    link: str
    reads: bool
    writes: bool


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    executable: bool
    identity: str  # the device and inode
    path: str


@dataclass(eq=False)
class Thread:
    """The kernel's, or one that a runtime schedules by itself."""

    process: "Process" = field(repr=False)
    id: int
    name: str = ""
    noun: str = "thread"
    inner_id: int = 0  # in its own pid namespace, and so in its memory
    state: str = "S"
    wait_channel: str = ""
    call: SystemCall | None = None
    stack: StackCopy | None = field(default=None, repr=False)
    woke: bool = False  # it ran while we watched
    ends_soon: bool = False  # its wait does, so in a job that hangs it must be in a loop
    frames: list[Frame] = field(default_factory=list)  # innermost first
    wait: Wait = field(default_factory=lambda: Wait(Kind.UNKNOWN, "waiting"), repr=False)
    pool: str = ""  # the kind that it works for
    is_daemon: bool = False

    @property
    def key(self) -> str:
        return f"{self.process.pid}/{'' if self.noun == 'thread' else self.noun}{self.id}"

    @property
    def is_main(self) -> bool:
        """The JVM and Go run the main function on another thread than the process's first."""
        in_main = any(each.function == "main.main" for each in self.frames)
        return self is self.process.main or self.name == "main" != self.process.name or in_main

    @property
    def origin(self) -> CodeOrigin:
        return max((frame.origin for frame in self.frames), default=CodeOrigin.RUNTIME)

    @property
    def place(self) -> str:
        """The innermost line of the user's code, or else of a library's, and what it called."""
        origin = self.origin
        if origin == CodeOrigin.RUNTIME:
            return ""
        at = next(at for at, frame in enumerate(self.frames) if frame.origin == origin)
        own, inner = self.frames[at], [frame.name for frame in self.frames[:at]]
        inner = [name for name in inner if not name.endswith("enter__")] or inner
        called = next((name for name in inner if name.startswith("MPI_")), "".join(inner[-1:]))
        if not own.line:  # a library without lines, under the script that called it
            callers = [each for each in self.frames[at:] if each.line and each.origin == origin]
            if callers:
                return f"{own}, called from {callers[0]}"
        return f"{called}, called from {own}" if called else str(own)

    @property
    def short_label(self) -> str:
        unique = (
            self.noun == "task" and sum(it.name == self.name for it in self.process.threads) == 1
        )
        number = "" if unique or not self.id else f" {self.id}"
        name = f' "{self.name}"' if self.name and self.name != self.process.name else ""
        return f"{self.noun}{number}{name}"

    @property
    def label(self) -> str:
        process = self.process
        return process.label if self is process.main else f"{self.short_label} of {process.label}"


@dataclass(eq=False)
class Process:
    pid: int
    parent: int
    name: str
    command: str
    threads: list[Thread] = field(default_factory=list)  # the main thread first
    children: list["Process"] = field(default_factory=list, repr=False)
    tree: list["Process"] = field(default_factory=list, repr=False)
    descriptors: dict[int, Descriptor] = field(default_factory=dict)
    mappings: list[Mapping] = field(default_factory=list, repr=False)
    memory: Memory = field(default_factory=Memory)
    rank: int | None = None  # in a parallel job
    orphan: bool = False
    forked: bool = False  # and has run no program of its own since
    in_background: bool = False  # a shell started it with &
    ending: str = ""  # of a zombie

    @property
    def main(self) -> Thread:
        return self.threads[0]

    @property
    def living_threads(self) -> list[Thread]:
        return [thread for thread in self.threads if thread.state not in "ZX"]

    @property
    def living_children(self) -> list["Process"]:
        return [child for child in self.children if not child.ending]

    @property
    def label(self) -> str:
        words = self.command.split(" ")
        command = " ".join(
            [*map(os.path.basename, words[:1]), *map(_without_long_folder, words[1:])]
        )
        cut = command if len(command) <= _LONGEST_LABEL else f"{command[: _LONGEST_LABEL - 3]}..."
        return f"process {self.pid} ({cut})"

    def thread_known_as(self, inner_id: int) -> Thread | None:
        return next((each for each in self.threads if each.inner_id == inner_id != 0), None)
