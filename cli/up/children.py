"""Waits for a child as its stand-in: signals go on to it, and its status becomes ours."""

import os
import select
import signal

from ...common.linux.syscalls import die_with, open_signals

ENDING_SIGNALS = {signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP}
AWAITED_SIGNALS = {*ENDING_SIGNALS, signal.SIGCHLD, signal.SIGALRM}


def leave_inherited_children() -> None:
    """Returns in a process with no descendants, so that all that it comes to have are its own.

    A process keeps its children through exec, as with `nostray up > >(tee log)`.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return
    original = os.getpid()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED_SIGNALS)
    if pid := os.fork():
        os._exit(attend(pid))
    die_with(original)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def await_any(fds: list[int], seconds: float | None, events: int = select.POLLIN) -> list[int]:
    """Those that are ready; none if the time is up. None is no limit."""
    poll = select.poll()
    for fd in fds:
        poll.register(fd, events)
    return [fd for fd, _ in poll.poll(seconds and max(0, seconds) * 1000)]


def read_unless_ended(
    fd: int, also: int | None = None, seconds: float | None = None
) -> bytes | None:
    """Waits for input. Empty at its end, or once one of ENDING_SIGNALS has come.

    None if `also` is ready first, or the time is up.

    The signals must be blocked. A handler that raised could do so twice, or just as the input ends,
    and so inside the code that clears up.
    """
    signals = open_signals(*ENDING_SIGNALS)
    try:
        ready = await_any([fd, signals] if also is None else [fd, signals, also], seconds)
        if signals in ready:
            return b""
        return os.read(fd, select.PIPE_BUF) if fd in ready else None
    finally:
        os.close(signals)


def attend(child: int, timeout: int = 0) -> int:
    """AWAITED_SIGNALS must be blocked. With `timeout`, SIGKILL follows a SIGTERM or SIGHUP."""
    while (status := _reap(child)) is None:
        arrived = signal.sigwaitinfo(AWAITED_SIGNALS)
        if arrived.si_signo == signal.SIGALRM:
            os.kill(child, signal.SIGKILL)
        elif arrived.si_signo in (signal.SIGTERM, signal.SIGHUP):
            os.kill(child, arrived.si_signo)
            signal.alarm(timeout)
        elif arrived.si_signo in ENDING_SIGNALS and arrived.si_pid:  # or the terminal told it too
            os.kill(child, arrived.si_signo)
    signal.alarm(0)
    return status


def _reap(child: int) -> int | None:
    """Reaps whatever has ended, orphans too. Returns the child's status once it has."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == 0:
            return None
        if pid == child:
            code = os.waitstatus_to_exitcode(status)
            if code == -signal.SIGINT:
                raise KeyboardInterrupt  # so that we die of it too, after clearing up
            return code if code >= 0 else 128 - code
