"""System calls that Python lacks, and the habits that all our forked processes share.

They all keep every signal blocked. A job then needs only its mask cleared, and a signal that
matters is read from a descriptor.
"""

import ctypes
import gc
import os
import sys
from collections.abc import Callable

from ..errors import UserError
from ..signals import signal as signal
from .files import list_folder, read_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

INTERNAL_ERROR = 70

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_SYS_PIDFD_SEND_SIGNAL = 424
_SYS_PIDFD_OPEN = 434
_SYS_CLONE3 = 435
_SYS_CLOSE_RANGE = 436
_SYS_PIDFD_GETFD = 438
_SYS_RT_SIGACTION = {"x86_64": 13, "aarch64": 134, "riscv64": 134, "ppc64le": 173, "s390x": 174}
CLONE_INTO_CGROUP = 1 << 33
_MFD_CLOEXEC = 1
_SIGINFO_BYTES = 128
_LAST_DESCRIPTOR = (1 << 31) - 1

# PyDLL keeps the interpreter's lock across a call, so a child of clone3 starts out holding it.
_libc = ctypes.PyDLL(None, use_errno=True)
_prctl, _syscall, _signalfd = _libc.prctl, _libc.syscall, _libc.signalfd
_slow_syscall = ctypes.CDLL(None, use_errno=True).syscall  # lets other threads run meanwhile
_long = ctypes.c_long
CloneArguments = ctypes.c_uint64 * 11
_SignalSet = ctypes.c_ulong * (128 // ctypes.sizeof(ctypes.c_ulong))
_ARGUMENTS_START, _ARGUMENTS_END = map(
    int, read_file("/proc/self/stat").rpartition(b")")[2].split()[45:47] or (0, 0)
)


def _checked(result: int) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


# A Python that was built against old headers, as conda-forge's is, has none of the next three.
def pidfd_open(pid: int) -> int:
    return _checked(_syscall(_long(_SYS_PIDFD_OPEN), _long(pid), _long(0)))


def pidfd_send_signal(pidfd: int, number: int) -> None:
    _checked(_syscall(_long(_SYS_PIDFD_SEND_SIGNAL), _long(pidfd), _long(number), None, _long(0)))


def memfd_create(name: str) -> int:
    return _checked(_libc.memfd_create(name.encode(), _MFD_CLOEXEC))


def copy_descriptor(pid: int, fd: int) -> int:
    """Another process's open file itself. It needs Linux 5.6, and the right to trace `pid`."""
    pidfd = pidfd_open(pid)
    try:
        # It waits out an exec.
        return _checked(_slow_syscall(_long(_SYS_PIDFD_GETFD), _long(pidfd), _long(fd), _long(0)))
    finally:
        os.close(pidfd)


def require_pidfds() -> None:
    """For whatever cannot do without them, before it starts anything."""
    try:
        os.close(pidfd_open(os.getpid()))
    except OSError as error:
        raise UserError(
            f"Linux {os.uname().release} gives no pidfd ({error.strerror}); use Linux 5.3 or "
            "later, with no seccomp rule against pidfd_open"
        ) from None


def become_subreaper() -> None:
    _checked(_prctl(_PR_SET_CHILD_SUBREAPER, _long(1)))


def die_with(parent: int) -> None:
    """Call after any change of user, which clears the request."""
    _prctl(_PR_SET_PDEATHSIG, _long(signal.SIGKILL))
    if os.getppid() != parent:
        os.kill(os.getpid(), signal.SIGKILL)


def set_title(title: str) -> None:
    """What `ps` shows. Importing setproctitle would take longer than the whole shepherd does."""
    room = _ARGUMENTS_END - _ARGUMENTS_START
    text = title.encode()
    if room:
        ctypes.memmove(_ARGUMENTS_START, text[: room - 1].ljust(room, b"\0"), room)
    _prctl(_PR_SET_NAME, text.partition(b" ")[0])


def block_all_signals() -> set[int]:
    """Returns the signals that were blocked before."""
    return set(signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()))


def restore_default_actions() -> None:
    """An ignored signal stays ignored across exec, and would reach every job."""
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    # glibc's posix_spawn leaves its own two signals ignored, and its sigaction refuses them.
    call = _SYS_RT_SIGACTION.get(os.uname().machine)
    if call is not None:
        for reserved in (32, 33):
            _syscall(_long(call), _long(reserved), _SignalSet(), None, _long(8))


def open_signals(*numbers: int) -> int:
    """A descriptor that is readable while one of these blocked, standard signals is pending."""
    mask = _SignalSet(sum(1 << (number - 1) for number in set(numbers)))
    return _checked(_signalfd(-1, mask, os.O_NONBLOCK | os.O_CLOEXEC))


def read_signals(fd: int) -> set[int]:
    try:
        data = os.read(fd, 32 * _SIGINFO_BYTES)
    except BlockingIOError:
        return set()
    return set(memoryview(data).cast("i")[:: _SIGINFO_BYTES // 4])


def fork_into_cgroup(folder: str) -> int:
    """Like fork, for a single-threaded process, but the child is born in a v2 cgroup.

    Moving a process there afterwards waits for an RCU grace period, some milliseconds.
    """
    cgroup = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        arguments = CloneArguments(CLONE_INTO_CGROUP, 0, 0, 0, signal.SIGCHLD)
        arguments[10] = cgroup
        return _checked(_syscall(_long(_SYS_CLONE3), arguments, _long(ctypes.sizeof(arguments))))
    finally:
        os.close(cgroup)


def fork_to(work: Callable[[], object]) -> int:
    """Run `work` in a child, which exits when it returns."""
    pid = os.fork()
    if pid == 0:
        exit_after(work)
    return pid


def exit_after(work: Callable[[], object]) -> "NoReturn":
    status = INTERNAL_ERROR
    try:
        # The collector must not close the parent's sockets here, whose numbers get reused.
        gc.freeze()
        work()
        status = 0
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(status)


def close_descriptors(keep: list[int]) -> None:
    """Close all from 3 up but `keep`, in a time that does not depend on RLIMIT_NOFILE."""
    first = 3
    for fd in [*sorted(keep), _LAST_DESCRIPTOR]:
        if fd > first and _syscall(_long(_SYS_CLOSE_RANGE), _long(first), _long(fd - 1), _long(0)):
            for each in map(int, list_folder("/proc/self/fd")):  # before Linux 5.9
                if first <= each < fd:
                    os.closerange(each, each + 1)
        first = max(first, fd + 1)


def point_at_null(*descriptors: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    for fd in descriptors:
        os.dup2(null, fd)
    os.close(null)
