"""Reads from /proc what each process and thread of a tree is doing."""

import os
import stat
import time

from ...common.linux import procfs
from ...common.linux.files import list_folder, read_link
from ...common.protocol.jobs import User
from ...common.records import Record
from ...common.text import printable

_MOST_PROCESSES = 200
_SAMPLE_SECONDS = 0.1
_GPU_DEVICES = ("/dev/nvidia", "/dev/dri/", "/dev/kfd", "/dev/accel/")


class Subject(Record):
    detail: str
    first_pid: int
    pids: list[int]  # parents before their children
    output_links: list[str] = []  # pipes and terminals, as links in /proc name them
    output_files: list[bytes] = []
    tail: bytes = b""
    owner: User | None = None


class Thread:
    def __init__(self, pid: int, now: procfs.Stat, cpu_before: float) -> None:
        self.id = now.pid
        self.name = printable(now.name)
        self.state = now.state
        self.wait_channel = procfs.wait_channel(pid, now.pid)
        self.spinning = now.cpu_time > cpu_before and now.state == "R"
        self.frames: list[str] = []  # Python's, innermost first

    @property
    def activity(self) -> str:
        words = {"R": "running", "S": "sleeping", "D": "blocked", "Z": "ended", "I": "sleeping"}
        word = "spinning" if self.spinning else words.get(self.state, "stopped")
        asleep = self.wait_channel and self.state in "SDI"
        return f"{word} in {self.wait_channel}" if asleep else word


class Process:
    def __init__(self, now: procfs.Stat, cpu_before: dict[int, float]) -> None:
        self.pid = now.pid
        self.parent = now.parent
        note = procfs.note(now.pid)
        self.command = note.command if note else printable(now.name)
        self.threads = [
            Thread(now.pid, thread, cpu_before.get(thread.pid, 0))
            for thread in procfs.threads_of(now.pid)
        ]
        self.reads: set[str] = set()
        self.writes: set[str] = set()
        for fd in list_folder(f"/proc/{now.pid}/fd"):
            self._note_descriptor(f"/proc/{now.pid}/fd/{fd}")

    def _note_descriptor(self, path: str) -> None:
        try:
            mode = os.lstat(path).st_mode  # the link's mode says how it was opened
        except OSError:
            return
        (self.writes if mode & stat.S_IWUSR else self.reads).add(read_link(path))

    @property
    def label(self) -> str:
        return f"process {self.pid} ({self.command[:60]})"

    @property
    def gpus(self) -> list[str]:
        return sorted(link for link in self.reads | self.writes if link.startswith(_GPU_DEVICES))


def gather(pids: list[int]) -> list[Process]:
    pids = pids[:_MOST_PROCESSES]
    before = {thread.pid: thread.cpu_time for pid in pids for thread in procfs.threads_of(pid)}
    time.sleep(_SAMPLE_SECONDS)
    found = [Process(now, before) for now in map(procfs.stat_of, pids) if now]
    return [process for process in found if process.threads]
