"""Starts a plain task with no fork of Python, when its owner has just run another.

It takes the steps of `child_setup.become_task`, but only where all goes well. On any failure
nothing of the job has run, and the shepherd starts it in the ordinary way, which explains.
"""

import errno
import os
import resource
import time

from ...common.containment import Container
from ...common.linux.files import read_file, try_write_file, write_file
from ...common.linux.syscalls import signal
from ...common.protocol.execd_shepherd import Launch
from ...common.protocol.jobs import User
from ...common.protocol.tasks import Limits
from . import syscall_list
from .child_setup import APPEND, READ, USUAL_OPEN_FILES, StartPlan, bounded_rlimit
from .spawn import ALIVE, Findings, OpenedOutput, candidates
from .syscall_list import LINE, CallList, pack

_FRESH_SECONDS = 10.0  # how late a change to a user's groups or home can be noticed
_LEAST_MEMORY = 32 << 20  # well above the largest arguments that execve takes
_OOM_SCORE = "/proc/self/oom_score_adj"
_NEXT_FD = LINE + 1
_LAST_FD = (1 << 31) - 1

# The fields that the calls below honour, or that ask nothing of the child. A launch that gives
# any other field a value starts in the ordinary way, so a new field is safe before it is listed.
_HONOURED = {
    Launch: {
        *("owner", "container", "argv", "login", "startup", "environment", "directory"),
        *("stdin", "stdout", "stderr", "limits", "relay", "relay_stdin", "keeps_leftovers"),
        *("run", "task", "result_path", "watch", "shared_watch", "leftover_grace"),
        *("lease_until", "memo", "oom_score_adj", "memory_share", "private_shm", "private_ipc"),
    },
    Limits: {"memory", "processes", "cpus", "cpu_time"},
}


def asks_for_more(record: Launch | Limits) -> bool:
    kind, given = type(record), vars(record)
    return any(given[name] != getattr(kind, name, None) for name in given.keys() - _HONOURED[kind])


class QuickStarter:
    """One for the life of a shepherd. It remembers what ordinary starts looked up."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int, int], tuple[float, Findings]] = {}

    def learn(self, owner: User, findings: Findings) -> None:
        now = time.monotonic()
        self._known = {key: known for key, known in self._known.items() if known[0] > now}
        if syscall_list.is_usable():
            self._known[owner.name, owner.uid, owner.gid] = now + _FRESH_SECONDS, findings

    def prepare(self, launch: Launch, pipes: dict[int, int]) -> "QuickStart | None":
        """`pipes` are a relayed task's streams, by the number that each is to have."""
        owner = launch.owner
        fresh_until, findings = self._known.get((owner.name, owner.uid, owner.gid), (0, None))
        if findings is None or time.monotonic() > fresh_until:
            return None
        if asks_for_more(launch) or asks_for_more(launch.limits) or launch.watch.needs_output:
            return None
        is_login = launch.keeps_leftovers and not launch.relay  # its limits are read from outside
        if is_login or LINE in pipes.values():
            return None
        # Killed for memory before its exec, the child would take with it all who share its pages.
        if launch.limits.memory is not None and launch.limits.memory < _LEAST_MEMORY:
            return None
        plan = StartPlan(launch, findings.account, findings.folders.__contains__)
        texts = [plan.program, plan.directory, *plan.streams, *plan.argv]
        environment = list(map(b"=".join, plan.environment.items()))
        malformed = b"" in plan.environment or b"=" in b"".join(plan.environment)
        if malformed or b"\0" in b"".join(texts + environment):
            return None
        return QuickStart(launch, plan, environment, findings.groups, pipes)


class QuickStart:
    def __init__(
        self,
        launch: Launch,
        plan: StartPlan,
        environment: list[bytes],
        groups: list[int],
        pipes: dict[int, int],
    ) -> None:
        files = [] if launch.relay else plan.streams[1:]
        self.outputs = [OpenedOutput(path=path, size=0) for path in files]
        self.pipes = pipes
        self._launch = launch
        self._plan = plan
        self._environment = environment
        self._groups = groups
        self._calls = CallList()
        self.own_oom_score = ""  # ours, while we have had to give it up

    def start(self, container: Container, line: int) -> int | None:
        calls, plan = self._calls, self._plan
        calls.add("dup3", line, LINE, os.O_CLOEXEC, tolerated=errno.EINVAL)  # already there
        calls.add("write", LINE, ALIVE, 1)
        calls.add("dup2", 0, 2)  # a shepherd's 0 and 1 are /dev/null
        for number, fd in self.pipes.items():
            calls.add("dup2", fd, number)
        calls.add("close_range", _NEXT_FD, _LAST_FD)  # so each open below returns _NEXT_FD
        for path in container.entry_files(born_inside=True):
            calls.add("open", os.fsencode(path), os.O_WRONLY)
            calls.add("write", _NEXT_FD, b"0", 1)
            calls.add("close", _NEXT_FD)
        calls.add("setsid")
        calls.add("umask", 0o022)
        self._switch_user(self._launch.owner)
        calls.add("chdir", plan.directory)
        if not self._launch.relay:
            self._open_streams()
        open_files = bounded_rlimit(resource.RLIMIT_NOFILE, USUAL_OPEN_FILES, -1)
        calls.add("setrlimit", resource.RLIMIT_NOFILE, pack("q", list(open_files)))
        calls.add("rt_sigprocmask", signal.SIG_SETMASK, bytes(8), 0, 8)
        argv, environment = calls.strings(plan.argv), calls.strings(self._environment)
        for program in candidates(plan.program, plan.environment):
            calls.add("execve", program, argv, environment, tolerated=errno.ENOENT)
        try:
            # Processes that share memory share this too, so we take the job's value until the exec.
            if (score := int(read_file(_OOM_SCORE) or 0)) != self._launch.oom_score_adj:
                write_file(_OOM_SCORE, self._launch.oom_score_adj)
                self.own_oom_score = str(score)
            pid = calls.start(container.birthplace)
        except OSError:
            pid = None
        if pid is None:
            self.memory_is_ours_again()
        return pid

    def memory_is_ours_again(self) -> None:
        if self.own_oom_score:
            try_write_file(_OOM_SCORE, self.own_oom_score)
            self.own_oom_score = ""

    def _switch_user(self, owner: User) -> None:
        if os.geteuid() == 0:
            self._calls.add("setgroups", len(self._groups), pack("I", self._groups))
            self._calls.add("setgid", owner.gid)
        self._calls.add("setuid", owner.uid)

    def _open_streams(self) -> None:
        # If a later call failed, the other end of a FIFO would not wait for a second open.
        for path in dict.fromkeys(self._plan.streams):
            self._calls.add("refuse_fifo", path, tolerated=errno.ENOENT)
        for number in (1, 2, 0):
            if number == 2 and self._launch.stderr is None:
                self._calls.add("dup2", 1, 2)
                continue
            self._calls.add("open", self._plan.streams[number], APPEND if number else READ, 0o666)
            self._calls.add("dup2", _NEXT_FD, number)
            self._calls.add("close", _NEXT_FD)
