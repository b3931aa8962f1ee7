"""The three readings that need the right to trace a process, and a way to ask an ancestor for them.

Under Yama only an ancestor has that right, and the autopsy's child is a sibling of the tree. So
the shepherd reads on its behalf, in a thread, since each reading can wait for a lock of the job's.
"""

import _socket
import _thread
import ctypes
import os
import sys
import time

from ...common.linux.files import read_to_end
from ...common.linux.procfs import user_ids_in
from ...common.linux.syscalls import memfd_create

MEMORY, SYSTEM_CALL, SNAPSHOT = b"memory", b"syscall", b"snapshot"
REGISTER_BYTES = 512
STACK_BYTES = 1 << 17
# Where the stack pointer is among the registers that ptrace gives.
STACK_POINTER = {"x86_64": 19, "aarch64": 31}.get(os.uname().machine)

_SEIZE, _INTERRUPT, _DETACH, _GET_SIGNAL, _GET_REGISTERS = 0x4206, 0x4207, 17, 0x4202, 0x4204
_SET_REGISTER = 6
_GENERAL_REGISTERS = 1
_EVENT_STOP = 128
_STOPS_WITHIN = 1.0
# x86-64's calls that a stop fails with EINTR, though they have done nothing: those on sockets with
# a timeout, epoll_wait, sigtimedwait, semop, io_getevents and io_uring_enter. See signal(7).
_FAILED_BY_A_STOP = {0, 1, 19, 20, 40, 42, 43, 44, 45, 46, 47, 275, 288, 299, 307}
_FAILED_BY_A_STOP |= {232, 281, 441, 128, 65, 220, 208, 426}
_RESULT, _CALL = 10, 15  # among its registers
_EINTR, _RESTART_UNLESS_HANDLED = 2**64 - 4, -514


def open_reading(kind: bytes, pid: int, thread: int) -> int:
    """A descriptor to read it from. Raises OSError."""
    folder = f"/proc/{pid}/task/{thread}"
    if kind == SNAPSHOT:
        return _as_file(_snapshot(folder, thread))
    if kind == MEMORY:
        return os.open(f"{folder}/mem", os.O_RDONLY)
    fd = os.open(f"{folder}/syscall", os.O_RDONLY)
    try:
        return _as_file(read_to_end(fd))  # this file checks its reader, and not its opener
    finally:
        os.close(fd)


def serve(line: _socket.socket, pids: list[int], uid: int) -> None:
    """Answers until the other end is closed, for those of `pids` that are wholly the user's."""
    members = set(pids)

    def allowed(pid: int, thread: int) -> bool:
        # The kernel gives the file to root when a process has, or once had, other privileges.
        folder = f"/proc/{pid}/task/{thread}"
        ids = user_ids_in(folder)[:3]
        owner = os.stat(f"{folder}/mem").st_uid
        return pid in members and owner == uid and ids == [uid] * 3

    def answer(request: bytes) -> None:
        kind, *numbers = request.split()
        pid, thread = map(int, numbers)
        if not allowed(pid, thread):
            raise PermissionError
        fd = open_reading(kind, pid, thread)
        try:
            if not allowed(pid, thread):  # it ran a set-user-id program meanwhile
                raise PermissionError
            rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, fd.to_bytes(4, sys.byteorder))
            line.sendmsg([b"+"], [rights])
        finally:
            os.close(fd)

    try:
        while request := line.recv(64):
            try:
                answer(request)
            except (OSError, ValueError, RuntimeError):
                line.send(b"-")
    except OSError:
        pass
    finally:
        line.close()


def _as_file(data: bytes) -> int:
    fd = memfd_create("reading")
    os.pwrite(fd, data, 0)
    return fd


def _snapshot(folder: str, thread: int) -> bytes:
    """The registers and the top of the stack, as they were at one moment.

    The tracer is a thread of its own: a tracee that is slow to stop cannot be let go in any other
    way than by its tracer's end.
    """
    taken: list[bytes] = []
    done = _thread.allocate_lock()

    def trace() -> None:
        try:
            taken.append(_stop_and_copy(folder, thread))
        except (OSError, OverflowError):
            pass
        finally:
            done.release()

    done.acquire()
    _thread.start_new_thread(trace, ())
    done.acquire()
    if not taken:
        raise PermissionError
    return taken[0]


def _stop_and_copy(folder: str, thread: int) -> bytes:
    """Seizing sends no SIGSTOP, so the tracee runs on even if we are killed in here."""
    libc = ctypes.CDLL(None)

    def ptrace(request: int, address: int = 0, data: int = 0) -> bool:
        return not libc.ptrace(*map(ctypes.c_long, (request, thread, address, data)))

    if STACK_POINTER is None or not ptrace(_SEIZE) or not ptrace(_INTERRUPT):
        raise PermissionError
    registers, signal = (ctypes.c_uint64 * (REGISTER_BYTES // 8))(), (ctypes.c_int * 32)()
    place = (ctypes.c_uint64 * 2)(ctypes.addressof(registers), REGISTER_BYTES)
    deadline = time.monotonic() + _STOPS_WITHIN
    # Not waitpid: in a shepherd, the main thread would take the news first.
    while not ptrace(_GET_SIGNAL, 0, ctypes.addressof(signal)):
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.0002)
    try:
        ptrace(_GET_REGISTERS, _GENERAL_REGISTERS, ctypes.addressof(place))
        failed = registers[_RESULT] == _EINTR and registers[_CALL] in _FAILED_BY_A_STOP
        if failed and os.uname().machine == "x86_64":  # it entered the call as we came
            ptrace(_SET_REGISTER, 8 * _RESULT, _RESTART_UNLESS_HANDLED)
        memory = os.open(f"{folder}/mem", os.O_RDONLY)
        try:
            return bytes(registers) + os.pread(memory, STACK_BYTES, registers[STACK_POINTER])
        finally:
            os.close(memory)
    finally:
        # If a signal stopped it before we did, that signal must still reach it.
        ptrace(_DETACH, 0, 0 if signal[2] >> 8 == _EVENT_STOP else signal[0])
