"""What a futex stands for, and who owns it, as far as glibc's structures and the stack tell."""

import re
import struct

from ..model import ON_A_CHANNEL, CodeOrigin, Kind, Thread, Wait

_PRIVATE, _COMMAND = 0x80, 0x7F
_WAIT, _LOCK_PI, _WAIT_BITSET, _LOCK_PI2 = 0, 6, 9, 13
_CONTENDED = 2
_OWNER_BITS, _HAS_WAITERS = 0x3FFFFFFF, 0x80000000
_MUTEX = struct.Struct("IIiIi")  # pthread_mutex_t: lock, count, owner, users, kind
_LARGEST_PID = 1 << 22

_OPENMP = re.compile(r"/lib(g|i)?omp")
_GOMP_CONTENDED = 0xFFFFFFFF  # libgomp is stripped, but only its locks wait on this value
_ON_FUTEX = "waiting on a futex"
_TO_SEND = "for room in a channel"
_IN_AN_OBJECT = ("on a condition variable", "on a semaphore", "for a future's value", _ON_FUTEX)
# The first that a frame matches: a channel is made of a condition variable, and that of a mutex.
_PRIMITIVES = [
    (r"runtime\.chansend|(mpsc|mpmc|crossbeam_channel).*::send", Kind.CONDITION, _TO_SEND),
    (r"mpsc|mpmc|crossbeam_channel|runtime\.(chan|selectgo)", Kind.CONDITION, ON_A_CHANNEL),
    (r"thread::scoped::scope$", Kind.SOME_THREAD, "for a thread to end,"),
    (r"(?i)barrier", Kind.CONDITION, "at a barrier"),
    (r"std::(__basic_)?future|__future_base", Kind.CONDITION, "for a future's value"),
    (r"WaitGroup", Kind.CONDITION, "on a WaitGroup"),
    (
        r"pthread_cond_|condition_variable|Condvar|\*Cond\)",
        Kind.CONDITION,
        "on a condition variable",
    ),
    (r"^_*(new_)?sem_\w*wait|counting_semaphore", Kind.CONDITION, "on a semaphore"),
    (r"(?i)rwlock|shared_mutex|RWMutex", Kind.MUTEX, "for a read-write lock"),
    (r"(?i)mutex", Kind.MUTEX, "for a mutex"),
]


def wait_on_futex(thread: Thread, arguments: list[int]) -> Wait:
    process = thread.process
    address, operation, expected = arguments[0], arguments[1], arguments[2] & 0xFFFFFFFF
    command, shared = operation & _COMMAND, not operation & _PRIVATE
    # The kernel clears a thread's id at its end, and wakes this word as a shared futex.
    joined = process.thread_known_as(expected) if shared and expected > _CONTENDED else None
    if joined and joined is not thread and command in (_WAIT, _WAIT_BITSET):
        return Wait(Kind.THREAD, "waiting to join", "", [joined])
    data = process.memory.read(address, _MUTEX.size).ljust(_MUTEX.size, b"\0")
    lock, count, owner, users, kind = _MUTEX.unpack(data)
    robust = command in (_LOCK_PI, _LOCK_PI2) or bool(lock & _HAS_WAITERS)
    locked = lock & _OWNER_BITS == owner if robust else lock == expected == _CONTENDED
    if locked and 0 < owner < _LARGEST_PID and 0 < users < 1 << 12 > count and 0 <= kind < 1 << 10:
        for each in process.tree if shared else [process]:
            if (holder := each.thread_known_as(owner)) and holder.state not in "ZX":
                return Wait(Kind.MUTEX, "waiting for a mutex", "held by", [holder])
        if command == _WAIT and owner > 1 << 8 and not shared:
            gone = "was left behind at the fork" if process.forked else "has ended"
            text = f"waiting for a mutex whose holder, thread {owner}, {gone}"
            return Wait(Kind.MUTEX, text, is_hopeless=True)
    files = frozenset(
        each.identity for each in process.mappings if each.start <= address < each.end
    )
    if shared and expected == 0 and files:
        text = "waiting on a semaphore or lock that processes share"
        return Wait(Kind.SEMAPHORE, text, channels=files)
    return Wait(Kind.CONDITION, _ON_FUTEX)


def name_by_stack(thread: Thread) -> None:
    """Once it has native frames, they say what kind of thing a bare futex is."""
    if thread.wait.text == _ON_FUTEX and (wait := wait_named_by(thread)):
        thread.wait = wait
        if "read-write" in wait.text and (writer := _writer_of_lock(thread)):
            wait.link, wait.on = "held by", [writer]


def waits_in_named_object(thread: Thread) -> bool:
    """Whether its futex is part of an object that others must have to wake it.

    That of a channel is its own, and OpenMP's are found through the runtime.
    """
    is_own = {frame.origin for frame in thread.frames} == {CodeOrigin.RUNTIME, CodeOrigin.OWN}
    return is_own and thread.wait.text.endswith(_IN_AN_OBJECT)


def wait_named_by(thread: Thread) -> Wait | None:
    inner = []
    for frame in thread.frames:
        if frame.origin == CodeOrigin.OWN:
            break
        inner.append(frame.function)
    for pattern, kind, words in _PRIMITIVES:
        if any(re.search(pattern, function) for function in inner):
            return Wait(kind, f"waiting {words}", to_send=words == _TO_SEND)
    if any(_OPENMP.search(frame.file) for frame in thread.frames[:3]) and thread.place:
        if thread.call and thread.call.arguments[2] & 0xFFFFFFFF == _GOMP_CONTENDED:
            return Wait(Kind.MUTEX, "waiting for an OpenMP lock or critical section")
        return Wait(Kind.CONDITION, "waiting for other threads of its OpenMP team")
    return None


def _writer_of_lock(thread: Thread) -> Thread | None:
    """pthread_rwlock_t has its two futexes at 8 and 12, padding, and its writer at 24."""
    if not thread.call or not any("pthread_rwlock" in frame.function for frame in thread.frames):
        return None
    process = thread.process
    return process.thread_known_as(process.memory.number((thread.call.arguments[0] & ~7) + 16))
