"""Turns a shepherd's child into a cluster task: its session, user, directory, files and limits.

All of it runs inside the container, so a name server or a file system that hangs holds up only
a process that can be killed.
"""

import _socket
import fcntl
import os
import pwd
import resource
import stat
import termios
from collections.abc import Callable

from ...common.jobs import job_paths
from ...common.linux import syscalls
from ...common.linux.fd_passing import send_descriptors
from ...common.linux.files import try_write_file
from ...common.linux.syscalls import signal
from ...common.protocol.execd_shepherd import Launch
from ...common.protocol.jobs import User
from ...common.protocol.tasks import LaunchStep, Limits
from .buffering import UNBUFFERED
from .shells import with_startup
from .spawn import Findings, OpenedOutput, Reporter, execute

USUAL_OPEN_FILES = 1024  # select() fails on higher descriptors
APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY
READ = os.O_RDONLY | os.O_NOCTTY

_PATH_VARIABLES = (b"SGE_STDIN_PATH", b"SGE_STDOUT_PATH", b"SGE_STDERR_PATH", b"SGE_CWD_PATH")


class StartPlan:
    """A launch with its paths, program and environment worked out for the owner's account."""

    def __init__(
        self, launch: Launch, account: dict[bytes, bytes], is_folder: Callable[[bytes], bool]
    ) -> None:
        self.directory = job_paths.working_directory(launch.directory, account[b"HOME"])

        def resolve(given: bytes, default_name: bytes = b"") -> bytes:
            home = account[b"HOME"]
            return job_paths.resolve(self.directory, home, given, default_name, is_folder)

        self.streams = [b"/dev/null"] * 3
        if not launch.relay:
            outputs = (launch.stdout, launch.stderr or launch.stdout)
            self.streams = [
                resolve(launch.stdin),
                *(resolve(each.path, each.default_name) for each in outputs),
            ]
        self.environment = launch.environment | account
        if launch.watch.needs_output:
            self.environment = UNBUFFERED | self.environment
        for variable, path in zip(_PATH_VARIABLES, [*self.streams, self.directory], strict=True):
            if self.environment.get(variable) == b"":
                self.environment[variable] = path
        self.program = (launch.argv[0] if launch.argv else b"") or _shell_for(launch, account)
        shown = b"-" + os.path.basename(self.program) if launch.login else self.program
        self.argv = [shown, *launch.argv[1:]]
        if launch.startup:
            self.argv = with_startup(launch, self.argv, self.environment)


def become_task(launch: Launch, streams: dict[int, int], reporter: Reporter) -> None:
    """`streams` are the shepherd's pipes or terminal, by the number that each is to have."""
    os.setsid()
    os.umask(0o022)
    syscalls.point_at_null(0, 1, 2)
    for number, fd in streams.items():
        os.dup2(fd, number)
    syscalls.close_descriptors([reporter.fd])
    if launch.relay and launch.terminal:
        fcntl.ioctl(1, termios.TIOCSCTTY, 0)
    try_write_file("/proc/self/oom_score_adj", launch.oom_score_adj)

    reporter.step = LaunchStep.USER  # nothing from here on is the host's fault
    account = _look_up(launch.owner, reporter)
    try:
        switch_user(launch.owner)
    except OSError as error:
        reporter.fail(
            LaunchStep.USER,
            f"can't become user {launch.owner.name}: {error.strerror}; "
            "only an execd that runs as root can run the jobs of other users",
        )
    reporter.step = LaunchStep.PROGRAM
    folders: list[bytes] = []

    def is_folder(path: bytes) -> bool:
        folders.extend([path] if os.path.isdir(path) else [])
        return path in folders

    _enter_directory(job_paths.working_directory(launch.directory, account[b"HOME"]), reporter)
    plan = StartPlan(launch, account, is_folder)
    if not launch.relay:
        _open_streams(launch, plan, streams, reporter)
    reporter.tell(Findings(account=account, groups=os.getgroups(), folders=folders))
    open_files = bounded_rlimit(resource.RLIMIT_NOFILE, USUAL_OPEN_FILES, -1)
    resource.setrlimit(resource.RLIMIT_NOFILE, open_files)
    apply_limits(launch.limits, reporter)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    execute(reporter, plan.program, plan.argv, plan.environment)


def switch_user(owner: User) -> None:
    if os.geteuid() == 0:
        try:
            os.initgroups(owner.name, owner.gid)
        except PermissionError:  # a user namespace can forbid it, even to its root
            if owner.uid != 0:
                raise
        os.setgid(owner.gid)
    os.setuid(owner.uid)


def _look_up(owner: User, reporter: Reporter) -> dict[bytes, bytes]:
    """The variables that describe the owner. A uid that has no entry here still runs."""
    entry = None
    try:
        entry = pwd.getpwnam(owner.name)
    except KeyError:
        try:
            entry = pwd.getpwuid(owner.uid)
        except KeyError:
            pass
    if entry and entry.pw_uid != owner.uid:
        reporter.fail(
            LaunchStep.USER,
            f"user {owner.name} has uid {entry.pw_uid} on this host, but {owner.uid} where the "
            "job was submitted; give users the same ids on every host",
        )
    name = os.fsencode(entry.pw_name if entry else owner.name)
    return {
        b"HOME": os.fsencode(entry.pw_dir if entry else "") or b"/",
        b"SHELL": os.fsencode(entry.pw_shell if entry else "") or b"/bin/sh",
        b"USER": name,
        b"LOGNAME": name,
    }


def _shell_for(launch: Launch, account: dict[bytes, bytes]) -> bytes:
    """A service account gets no prompt. Its commands run, as they would in a script."""
    barred = os.path.basename(account[b"SHELL"]) in (b"nologin", b"false")
    return b"/bin/sh" if barred and launch.argv[1:] else account[b"SHELL"]


def _enter_directory(directory: bytes, reporter: Reporter) -> None:
    try:
        os.chdir(directory)
    except (OSError, ValueError) as error:
        reporter.fail(
            LaunchStep.DIRECTORY,
            f"can't chdir to {os.fsdecode(directory)}: {_cause(error)}; "
            "create it on this host, or choose another directory with -wd or -cwd",
        )


def _open_streams(
    launch: Launch, plan: StartPlan, given: dict[int, int], reporter: Reporter
) -> None:
    unseen = []
    for number, output in ((1, launch.stdout), (2, launch.stderr)):
        if output is None or (number == 2 and output.shared and plan.streams[1] == plan.streams[2]):
            os.dup2(1, 2)
        elif output.shared:
            _hand_over(number, plan.streams[number], reporter)
        elif number not in given:
            path = plan.streams[number]
            _open_as(number, path, reporter)
            opened = os.fstat(number)
            size = opened.st_size if stat.S_ISREG(opened.st_mode) else None
            reporter.tell(OpenedOutput(path=path, size=size))
            unseen += [path] if size is None else []
    if unseen and launch.watch.needs_output:
        text = b"nostray: the rules for hangs are off: %s is not a regular file\n"
        try:
            os.write(2, text % unseen[0])
        except OSError as error:
            name = os.fsdecode(plan.streams[2])
            detail = f'can\'t write to "{name}": {_cause(error)}; give another file with -e'
            reporter.fail(LaunchStep.STREAMS, detail)
    _open_as(0, plan.streams[0], reporter)


def _hand_over(number: int, path: bytes, reporter: Reporter) -> None:
    """The stream stays the watch's pipe, and the watch gets the file; see output_files.py."""
    pipe, watch = os.dup(number), _socket.socket(fileno=os.dup(0))
    _open_as(number, path, reporter)
    send_descriptors(watch, number)
    watch.close()
    os.dup2(pipe, number)
    os.close(pipe)


def _open_as(number: int, path: bytes, reporter: Reporter) -> None:
    try:
        fd = os.open(path, APPEND if number else READ, 0o666)
    except (OSError, ValueError) as error:
        kind, option = (("input", "-i"), ("output", "-o"), ("output", "-e"))[number]
        reporter.fail(
            LaunchStep.STREAMS,
            f'can\'t open {kind} file "{os.fsdecode(path)}": {_cause(error)}; '
            f"check the path and its permissions on this host, or give another with {option}",
        )
    os.dup2(fd, number)
    os.close(fd)


def apply_limits(limits: Limits, reporter: Reporter) -> None:
    """Those that belong to a process, and that its children inherit."""
    try:
        if limits.cores:
            what = f"the binding to cores {limits.cores}"
            os.sched_setaffinity(0, limits.cores)
        for name, values in limits.rlimits.items():
            what = f"the limit {name}"
            which = getattr(resource, f"RLIMIT_{name}")
            resource.setrlimit(which, bounded_rlimit(which, *values))
    except (OSError, ValueError, AttributeError, TypeError) as error:
        reporter.fail(LaunchStep.LIMITS, f"can't set {what}: {_cause(error)}; change the request")


def bounded_rlimit(which: int, soft: int, hard: int) -> tuple[int, int]:
    """-1 keeps the inherited value. Nothing goes above the hard limit that execd was given."""

    def lower(one: int, other: int) -> int:
        return min((n for n in (one, other) if n >= 0), default=resource.RLIM_INFINITY)

    inherited_soft, inherited_hard = resource.getrlimit(which)
    hard = lower(hard, inherited_hard)
    return lower(inherited_soft if soft < 0 else soft, hard), hard


def _cause(error: Exception) -> str:
    return (error.strerror if isinstance(error, OSError) else None) or str(error)
