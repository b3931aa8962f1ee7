"""The processes of the sandbox, as its process 1 sees them."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND
_STOP_SECONDS = 2


class Process(NamedTuple):
    pid: int
    parent: int
    command: str

    @property
    def title(self):
        return self.command.partition(" ")[0]

    @property
    def job(self):
        """The JOB_ID in its environment, which every process of the workload keeps."""
        with suppress(OSError):
            for entry in Path(f"/proc/{self.pid}/environ").read_bytes().split(b"\0"):
                if entry.startswith(b"JOB_ID="):
                    return int(entry.partition(b"=")[2])
        return None


def look_at(pid):
    """None if it is dead."""
    with suppress(OSError):
        state, parent = _status(pid)[:2]
        command = Path(f"/proc/{pid}/cmdline").read_bytes().replace(b"\0", b" ")
        if state not in "ZX":
            return Process(pid, int(parent), command.decode(errors="replace").strip())
    return None


def living():
    assert os.getpid() == 1, "outside the sandbox, these would be other people's processes"
    pids = sorted(int(name) for name in os.listdir("/proc") if name.isdigit())
    return [process for pid in pids if pid != 1 and (process := look_at(pid))]


def freeze(pidfd, pid):
    """Returns the process once SIGSTOP has taken hold, or None."""
    send(pidfd, signal.SIGSTOP)
    deadline = time.monotonic() + _STOP_SECONDS
    with suppress(OSError):
        while time.monotonic() < deadline and (state := _status(pid)[0]) != "Z":
            if state == "T":
                return look_at(pid)
            time.sleep(0.001)
    return None


def _status(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def send(pidfd, number):
    with suppress(ProcessLookupError):
        signal.pidfd_send_signal(pidfd, number)


def kill_all():
    """Returns whether there were any."""
    found = living()
    for process in found:
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGKILL)
    return bool(found)


class Children:
    def __init__(self):
        self._on_exit = {}

    def spawn(self, words, environment, output, on_exit):
        pid = os.posix_spawnp(
            str(words[0]),
            [str(word) for word in words],
            environment,
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_OPEN, 1, str(output), _APPEND, 0o644),
                (os.POSIX_SPAWN_DUP2, 1, 2),
            ],
            setsid=True,
            setsigdef=[signal.SIGPIPE],
        )
        self._on_exit[pid] = on_exit
        return pid

    def reap(self):
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if on_exit := self._on_exit.pop(ended[0], None):
                    on_exit(os.waitstatus_to_exitcode(ended[1]))
