"""Runs a function as process 1 of new process, network and mount namespaces.

Every process that it can see or signal is then its own, orphans included, and the kernel ends
them all, with the network, when it exits. Only cgroups and files are left to remove.
"""

import ctypes
import os
import signal
import subprocess
import sys
import traceback

_NEW_MOUNTS, _NEW_PIDS, _NEW_NETWORK = 0x20000, 0x20000000, 0x40000000
_PR_SET_PDEATHSIG = 1
_INTERRUPTIONS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_LOGIN_FILES = (".bashrc", ".bash_profile", ".bash_login", ".profile", ".zshenv", ".cshrc")
_libc = ctypes.CDLL(None, use_errno=True)


def run_in_sandbox(work, clean_up):
    """Returns `work`'s status. Both sides call `clean_up`, since either may be SIGKILLed."""
    try:
        _unshare(_NEW_PIDS)
        signal.pthread_sigmask(signal.SIG_BLOCK, _INTERRUPTIONS)
        if (pid := os.fork()) == 0:
            os._exit(_be_init(work, clean_up))
        init = os.pidfd_open(pid)
        for number in _INTERRUPTIONS:
            signal.signal(number, lambda number, _: signal.pidfd_send_signal(init, number))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _INTERRUPTIONS)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        signal.pthread_sigmask(signal.SIG_BLOCK, _INTERRUPTIONS)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        return status if status >= 0 else 128 - status
    finally:
        clean_up()


def _be_init(work, clean_up):
    try:
        for number in _INTERRUPTIONS:
            signal.signal(number, _interrupt)
        _libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM), 0, 0, 0)
        _unshare(_NEW_MOUNTS | _NEW_NETWORK)
        for arguments in ("--make-rprivate /", "-t proc proc /proc", "-t tmpfs tmpfs /run"):
            subprocess.run(["mount", "--no-mtab", *arguments.split()], check=True)
        _hide_login_files()
        try:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _INTERRUPTIONS)
            return work()
        finally:
            signal.pthread_sigmask(signal.SIG_BLOCK, _INTERRUPTIONS)
            clean_up()
    except KeyboardInterrupt as interruption:
        return 128 + interruption.args[0]
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()


def _hide_login_files():
    """Or ssh's tasks would run root's own, and be killed in the middle of whatever those do."""
    for name in _LOGIN_FILES:
        if os.path.isfile(path := os.path.expanduser(f"~root/{name}")):
            subprocess.run(["mount", "--no-mtab", "--bind", os.devnull, path], check=True)


def _interrupt(number, _):
    for each in _INTERRUPTIONS:  # a terminal's Ctrl-C comes twice: directly, and passed on
        signal.signal(each, lambda *_: None)
    raise KeyboardInterrupt(number)


def _unshare(flags):
    if _libc.unshare(flags):
        number = ctypes.get_errno()
        raise OSError(number, f"cannot make namespaces: {os.strerror(number)}")
