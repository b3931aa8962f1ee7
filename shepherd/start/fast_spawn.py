"""Starts a plain task with no fork of Python, when its owner has just run another.

It takes the steps of `child_setup.become_task`, but only where all goes well. On any failure
nothing of the job has run, and the shepherd starts it in the ordinary way, which explains.
"""

import os
import resource
import time

from ...common.containment import Container
from ...common.linux.syscalls import signal
from ...common.protocol.execd_shepherd import Launch
from ...common.protocol.jobs import User
from ...common.protocol.tasks import Limits
from . import syscall_list
from .child_setup import APPEND, READ, USUAL_OPEN_FILES, StartPlan, bounded_rlimit
from .spawn import ALIVE, Findings, OpenedOutput, candidates
from .syscall_list import LINE, Call, CallList, pack

_FRESH_SECONDS = 10.0  # how late a change to a user's groups or home can be noticed
_LEAST_MEMORY = 32 << 20  # well above the largest arguments that execve takes
_NEXT_FD = LINE + 1
_LAST_FD = (1 << 31) - 1
_CLOSE = ("close", _NEXT_FD)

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


class _OomScore:
    """Processes that share memory share this too, so we bear the job's value until its exec."""

    def __init__(self) -> None:
        self.is_lent = False
        self._fd = -1
        self._own = 0

    def lend(self, score: int) -> None:
        if self._fd < 0:
            self._fd = os.open("/proc/self/oom_score_adj", os.O_RDWR)
        self._own = int(os.pread(self._fd, 16, 0))
        if score != self._own:
            os.write(self._fd, b"%d" % score)
            self.is_lent = True

    def take_back(self) -> None:
        if self.is_lent:
            self.is_lent = False
            try:
                os.write(self._fd, b"%d" % self._own)
            except OSError:
                pass


def _calls_to_become(owner: User, groups: list[int]) -> list[Call]:
    """What is the same for each task of one owner."""
    calls: list[Call] = [("setsid",), ("umask", 0o022)]
    if os.geteuid() == 0:
        calls += ("setgroups", len(groups), pack("I", groups)), ("setgid", owner.gid)
    open_files = bounded_rlimit(resource.RLIMIT_NOFILE, USUAL_OPEN_FILES, -1)
    return [
        *calls,
        ("setuid", owner.uid),
        ("setrlimit", resource.RLIMIT_NOFILE, pack("q", list(open_files))),
    ]


class QuickStarter:
    """One for the life of a shepherd. It remembers what ordinary starts looked up."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int, int], tuple[float, Findings, list[Call]]] = {}
        self._oom_score = _OomScore()

    def learn(self, owner: User, findings: Findings) -> None:
        now = time.monotonic()
        self._known = {key: known for key, known in self._known.items() if known[0] > now}
        if syscall_list.is_usable():
            calls = _calls_to_become(owner, findings.groups)
            self._known[owner.name, owner.uid, owner.gid] = now + _FRESH_SECONDS, findings, calls

    def prepare(self, launch: Launch, pipes: dict[int, int]) -> "QuickStart | None":
        """`pipes` are a relayed task's streams, by the number that each is to have."""
        owner = launch.owner
        known = self._known.get((owner.name, owner.uid, owner.gid))
        if known is None or time.monotonic() > known[0]:
            return None
        _, findings, as_owner = known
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
        return QuickStart(launch, plan, environment, as_owner, pipes, self._oom_score)


class QuickStart:
    def __init__(
        self,
        launch: Launch,
        plan: StartPlan,
        environment: list[bytes],
        as_owner: list[Call],
        pipes: dict[int, int],
        oom_score: _OomScore,
    ) -> None:
        files = [] if launch.relay else plan.streams[1:]
        self.outputs = [OpenedOutput(path=path, size=0) for path in files]
        self.pipes = pipes
        self.oom_score = oom_score
        self._launch = launch
        self._plan = plan
        self._environment = environment
        self._as_owner = as_owner
        self._memory = CallList()

    def start(self, container: Container, line: int) -> int | None:
        launch, plan = self._launch, self._plan
        calls: list[Call] = [
            ("dup3", line, LINE, os.O_CLOEXEC),
            ("write", LINE, ALIVE, 1),
            ("dup2", 0, 2),  # a shepherd's 0 and 1 are /dev/null
        ]
        for number, fd in self.pipes.items():
            calls.append(("dup2", fd, number))
        calls.append(("close_range", _NEXT_FD, _LAST_FD))  # so each open below returns _NEXT_FD
        for path in container.entry_files(born_inside=True):
            calls += ("open", os.fsencode(path), os.O_WRONLY), ("write", _NEXT_FD, b"0", 1), _CLOSE
        calls += self._as_owner
        calls.append(("chdir", plan.directory))
        if not launch.relay:
            calls += self._open_streams()
        calls.append(("rt_sigprocmask", signal.SIG_SETMASK, bytes(8), 0, 8))
        argv, environment = self._memory.strings(plan.argv), self._memory.strings(self._environment)
        for program in candidates(plan.program, plan.environment):
            calls.append(("execve", program, argv, environment))
        try:
            self.oom_score.lend(launch.oom_score_adj)
            pid = self._memory.start(calls, container.birthplace)
        except OSError:
            pid = None
        if pid is None:
            self.memory_is_ours_again()
        return pid

    def memory_is_ours_again(self) -> None:
        self.oom_score.take_back()

    def _open_streams(self) -> list[Call]:
        stdin, stdout, stderr = streams = self._plan.streams
        # If a later call failed, the other end of a FIFO would not wait for a second open.
        calls: list[Call] = [("refuse_fifo", path) for path in dict.fromkeys(streams)]
        calls += ("open", stdout, APPEND, 0o666), ("dup2", _NEXT_FD, 1), _CLOSE
        if self._launch.stderr is None:
            calls.append(("dup2", 1, 2))
        else:
            calls += ("open", stderr, APPEND, 0o666), ("dup2", _NEXT_FD, 2), _CLOSE
        calls += ("open", stdin, READ), ("dup2", _NEXT_FD, 0), _CLOSE
        return calls
