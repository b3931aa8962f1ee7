"""Turns a shepherd's child into a cluster task: its session, user, directory, files and limits.

All of it runs inside the container, so a name server or a file system that hangs holds up only
a process that can be killed.
"""

import fcntl
import os
import pwd
import resource
import stat
import termios

from ..common.protocol.jobs import User
from ..common.protocol.shepherds import Launch, OutputFile
from ..common.protocol.tasks import LaunchStep, Limits
from . import linux
from .files import try_write_file
from .linux import signal
from .spawn import OpenedOutput, Reporter, execute

_USUAL_OPEN_FILES = 1024  # select() fails on higher descriptors
_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY


def become_task(launch: Launch, streams: dict[int, int], reporter: Reporter) -> None:
    """`streams` gives the relay's descriptors, by the number that each is to have."""
    os.setsid()
    os.umask(0o022)
    linux.point_at_null(0, 1, 2)
    for number, fd in streams.items():
        os.dup2(fd, number)
    linux.close_descriptors([reporter.fd])
    if launch.relay and launch.terminal:
        fcntl.ioctl(1, termios.TIOCSCTTY, 0)
    try_write_file("/proc/self/oom_score_adj", 0)
    if launch.private_shm:
        _mount_private_shm(launch.private_shm, reporter)

    account = _look_up(launch.owner, reporter)
    try:
        switch_user(launch.owner)
    except OSError as error:
        reporter.fail(
            LaunchStep.USER,
            f"can't become user {launch.owner.name}: {error.strerror}; "
            "only an execd that runs as root can run the jobs of other users",
        )
    directory = _enter_directory(launch, account, reporter)
    paths = {b"SGE_CWD_PATH": directory}
    if not launch.relay:
        paths |= _open_streams(launch, account[b"HOME"], directory, reporter)
    environment = launch.environment | account
    for variable in (b"SGE_CWD_PATH", b"SGE_STDIN_PATH", b"SGE_STDOUT_PATH", b"SGE_STDERR_PATH"):
        if environment.get(variable) == b"":
            environment[variable] = paths.get(variable, b"/dev/null")

    name = (launch.argv[0] if launch.argv else b"") or account[b"SHELL"]
    argv = [b"-" + os.path.basename(name) if launch.login else name, *launch.argv[1:]]
    _set_rlimit(resource.RLIMIT_NOFILE, _USUAL_OPEN_FILES, -1)
    apply_limits(launch.limits, reporter)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    execute(reporter, name, argv, environment)


def switch_user(owner: User) -> None:
    if os.geteuid() == 0:
        try:
            os.initgroups(owner.name, owner.gid)
        except PermissionError:  # a user namespace can forbid it, even to its root
            if owner.uid != 0:
                raise
        os.setgid(owner.gid)
    os.setuid(owner.uid)


def _mount_private_shm(folder: str, reporter: Reporter) -> None:
    try:
        linux.mount_privately(folder, "/dev/shm")
    except OSError as error:
        reporter.fail(
            LaunchStep.HOST,
            f"can't mount {folder} as a private /dev/shm: {error.strerror}; "
            "run execd as root with CAP_SYS_ADMIN, or turn that setting off",
        )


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


def _enter_directory(launch: Launch, account: dict[bytes, bytes], reporter: Reporter) -> bytes:
    home = account[b"HOME"]
    directory = home if launch.directory is None else _expand_home(launch.directory, home)
    try:
        os.chdir(directory)
    except (OSError, ValueError) as error:
        reporter.fail(
            LaunchStep.DIRECTORY,
            f"can't chdir to {os.fsdecode(directory)}: {_cause(error)}; "
            "create it on this host, or choose another directory with -wd or -cwd",
        )
    return directory


def _expand_home(path: bytes, home: bytes) -> bytes:
    if path == b"~" or path.startswith(b"~/"):
        path = b"$HOME" + path[1:]
    return path.replace(b"$HOME", home)


def _open_streams(
    launch: Launch, home: bytes, directory: bytes, reporter: Reporter
) -> dict[bytes, bytes]:
    def resolve(output: OutputFile) -> bytes:
        path = os.path.join(directory, _expand_home(output.path, home))
        in_folder = output.default_name and os.path.isdir(path)
        return os.path.join(path, output.default_name) if in_folder else path

    stdout = stderr = resolve(launch.stdout)
    _open_as(1, stdout, reporter)
    if launch.stderr is None:
        os.dup2(1, 2)
    else:
        stderr = resolve(launch.stderr)
        _open_as(2, stderr, reporter)
    stdin = os.path.join(directory, _expand_home(launch.stdin, home))
    _open_as(0, stdin, reporter)
    return {b"SGE_STDIN_PATH": stdin, b"SGE_STDOUT_PATH": stdout, b"SGE_STDERR_PATH": stderr}


def _open_as(number: int, path: bytes, reporter: Reporter) -> None:
    try:
        fd = os.open(path, _APPEND if number else os.O_RDONLY | os.O_NOCTTY, 0o666)
    except (OSError, ValueError) as error:
        kind, option = (("input", "-i"), ("output", "-o"), ("output", "-e"))[number]
        reporter.fail(
            LaunchStep.STREAMS,
            f'can\'t open {kind} file "{os.fsdecode(path)}": {_cause(error)}; '
            f"check the path and its permissions on this host, or give another with {option}",
        )
    opened = os.fstat(fd)
    if number and stat.S_ISREG(opened.st_mode):
        reporter.tell(OpenedOutput(path=path, size=opened.st_size))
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
            _set_rlimit(getattr(resource, f"RLIMIT_{name}"), *values)
    except (OSError, ValueError, AttributeError, TypeError) as error:
        reporter.fail(LaunchStep.LIMITS, f"can't set {what}: {_cause(error)}; change the request")


def _set_rlimit(which: int, soft: int, hard: int) -> None:
    """-1 keeps the inherited value. Nothing goes above the hard limit that execd was given."""

    def lower(one: int, other: int) -> int:
        return min((n for n in (one, other) if n >= 0), default=resource.RLIM_INFINITY)

    inherited_soft, inherited_hard = resource.getrlimit(which)
    hard = lower(hard, inherited_hard)
    resource.setrlimit(which, (lower(inherited_soft if soft < 0 else soft, hard), hard))


def _cause(error: Exception) -> str:
    return (error.strerror if isinstance(error, OSError) else None) or str(error)
