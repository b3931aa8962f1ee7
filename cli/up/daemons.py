"""Starts a private cluster's daemons, and ends them with all that they ran."""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress

from ...common.daemon.locks import open_daemon
from ...common.errors import UserError
from ...common.linux import syscalls
from ...common.protocol.user_master import HostRow
from ...execd.health_check import NOT_YET_CHECKED
from ...execd.host.paths import HostPaths
from ...execd.tasks.teardown import end_all_runs
from ..client import Client, RequestError
from ..gridengine.shared.queues import describe_cluster
from .children import await_any, read_unless_ended
from .cluster_dir import ClusterFolder

_START_SECONDS = 60.0
_START_SECONDS_PER_HOST = 3.0
_RESTART_PAUSES = (1, 2, 4, 8, 16, 32, 60, 60, 60, 60)
_STOP_SECONDS = 5.0
_TEARDOWN_SECONDS = 30.0
_REPEATED_TEARDOWN_SECONDS = 2.0
_OF_OUR_OWN_SERVICE = ("JOURNAL_STREAM", "NOTIFY_SOCKET", "WATCHDOG_USEC")
_LOG_TAIL_BYTES = 1 << 16
_LOG_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_APPEND


def start_daemons(folder: ClusterFolder) -> None:
    """Returns when every host takes work or is sick; or, where the master is elsewhere, listens."""
    children = {_spawn(folder, daemon): daemon for daemon in folder.daemons}

    def check() -> None:
        pid, _ = os.waitpid(-1, os.WNOHANG)
        if pid in children:
            raise UserError(f"{children[pid]} did not start: {last_logged(folder, children[pid])}")

    wait_for_hosts(folder, [node.host for node in folder.nodes] if folder.has_master else [], check)


def keep_execd_running(folder: ClusterFolder, host: str, lifeline: int) -> None:
    """Until `lifeline` ends. On another host of an allocation, nobody else can start it again."""
    pidfd = open_daemon(folder.file(host, "pid"))
    for pause in _RESTART_PAUSES:
        if pidfd is not None:
            ended = _ends_first(lifeline, also=pidfd)
            os.close(pidfd)
            if ended:
                return
        if _ends_first(lifeline, seconds=pause):
            return
        print(f"nostray up: the execd on {host} has ended; starting it again", file=sys.stderr)
        pidfd = syscalls.pidfd_open(_spawn(folder, host))
    _ends_first(lifeline)


def _ends_first(lifeline: int, also: int | None = None, seconds: float | None = None) -> bool:
    while data := read_unless_ended(lifeline, also, seconds):
        pass
    return data is not None


def wait_for_hosts(folder: ClusterFolder, hosts: list[str], check: Callable[[], None]) -> None:
    """`check` raises when there is no point in waiting."""
    deadline = time.monotonic() + _START_SECONDS + _START_SECONDS_PER_HOST * len(hosts)
    while True:
        waiting, sick = _not_up(folder, hosts)
        # execd bounds a health check by itself, perhaps beyond our deadline.
        if not waiting and all(row.why != NOT_YET_CHECKED for row in sick):
            break
        check()
        if waiting and time.monotonic() > deadline:
            raise UserError(
                f"{', '.join(waiting)} did not reach the master at {folder.nodes[0].master}; "
                "give --dir to keep the logs"
            )
        time.sleep(0.02)
    for row in sick:
        print(f"nostray up: {row.host} takes no jobs for now: {row.why}", file=sys.stderr)


def last_logged(folder: ClusterFolder, daemon: str) -> str:
    with folder.file(daemon, "log").open("rb") as log:  # under --dir it may be weeks long
        log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        return log.read(_LOG_TAIL_BYTES).decode(errors="replace").strip().rpartition("\n")[2]


def stop_cluster(folder: ClusterFolder, *, has_waited: bool) -> bool:
    """Ends whichever daemon each pid file names, and then every run. False if some are left.

    The long wait for jobs to die is made only once, since what outlasts it may last for ever.
    """
    pidfds = [fd for name in folder.daemons if (fd := open_daemon(folder.file(name, "pid")))]
    for signals in ((signal.SIGTERM, signal.SIGCONT), (signal.SIGKILL,)):
        for pidfd in pidfds:
            for number in signals:
                with suppress(ProcessLookupError):
                    syscalls.pidfd_send_signal(pidfd, number)
        deadline = time.monotonic() + _STOP_SECONDS
        for pidfd in pidfds:
            await_any([pidfd], deadline - time.monotonic())
    for pidfd in pidfds:
        os.close(pidfd)
    emptied = True
    for node in folder.nodes:
        seconds = _TEARDOWN_SECONDS if emptied and not has_waited else _REPEATED_TEARDOWN_SECONDS
        emptied &= end_all_runs(HostPaths(node), "`nostray up` ended", seconds)
    for name in folder.daemons:
        for suffix in ("pid", "sock"):
            folder.file(name, suffix).unlink(missing_ok=True)
    return emptied


def _spawn(folder: ClusterFolder, daemon: str) -> int:
    program = f"{folder.nodes[0].commands}/nostray"
    role = "master" if daemon == "master" else "execd"
    argv = [program, role, "--config", str(folder.file(daemon, "toml"))]
    variables = {name: text for name, text in os.environ.items() if name not in _OF_OUR_OWN_SERVICE}

    def become_daemon() -> None:
        # posix_spawn has `setsid` only in a Python that was built against glibc 2.26 or later.
        os.setsid()
        syscalls.point_at_null(0)
        log = os.open(folder.file(daemon, "log"), _LOG_FLAGS, 0o640)
        for fd in (1, 2):
            os.dup2(log, fd)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        try:
            os.execve(program, argv, variables)
        except OSError as error:
            print(f"cannot run {program}: {error.strerror}", file=sys.stderr, flush=True)

    return syscalls.fork_to(become_daemon)


def _not_up(folder: ClusterFolder, hosts: list[str]) -> tuple[list[str], list[HostRow]]:
    """Those still to be heard from, and those that are sick."""
    # The pid files come last, so a daemon with one is listening.
    if starting := [name for name in folder.daemons if not folder.file(name, "pid").exists()]:
        return starting, []
    if not hosts:
        return [], []
    try:
        with closing(Client(folder.nodes[0].socket)) as client:
            rows = describe_cluster(client).hosts
    except RequestError:
        return hosts, []
    heard = {row.host for row in rows if row.state in ("up", "drained", "sick")}
    sick = [row for row in rows if row.state == "sick" and row.host in hosts]
    return [host for host in hosts if host not in heard], sick
