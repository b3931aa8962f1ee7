"""Python's stacks, and what its standard library's frames say that a thread is waiting for."""

import functools
import re

from .....common.text import printable
from ...evidence.channels import Channels
from ...evidence.waits import for_children
from ...model import Kind, Process, Thread, Wait
from .cpython import Interpreter, PythonFrame
from .frames import (
    attributes_in,
    awaited_object,
    frames_of,
    inner_names,
    standard_name,
    would_call,
)
from .reach import objects_in_reach
from .tasks import Tasks

_MOST_COMPARED = 20  # objects whose users are looked for
_THREAD_ID_IN_PTHREAD = (0x2D0, 0xD0, 0x30)  # glibc on x86-64 and on others; musl
_LOCKS = (b"_thread.lock", b"_thread.RLock")
_RUNS_LOOP = "asyncio/base_events:_run_once"
_POOL_WORKERS = {
    "concurrent/futures/thread:_worker",
    "concurrent/futures/process:_process_worker",
    "multiprocessing/pool:worker",
}
_AWAITS_POOL = re.compile(
    r"concurrent/futures/(_base:(result|exception|wait|as_completed)|process:(shutdown|_python_exit))"
    r"|multiprocessing/pool:(wait|next|join)"
)
_AWAITS_CHILD = re.compile(r"subprocess:_wait|multiprocessing/popen_\w+:(wait|poll)")


def thread_with(process: Process, ident: int) -> Thread | None:
    ids = (process.memory.number(ident + offset) for offset in _THREAD_ID_IN_PTHREAD)
    return next(filter(None, map(process.thread_known_as, ids)), None)


class PythonProcess:
    def __init__(self, process: Process, interpreter: Interpreter, channels: Channels) -> None:
        self._channels = channels
        self._users: dict[tuple[int, ...], frozenset[Thread]] = {}
        self._process = process
        self._python = interpreter
        self._by_ident: dict[int, Thread] = {}
        self._by_state: dict[int, Thread] = {}
        self._stacks: dict[Thread, list[PythonFrame]] = {}
        self._in_reach: dict[Thread, set[int] | None] = {}
        self._holders: dict[int, list[Thread]] | None = None

    def add_stacks(self) -> None:
        for ident, state in self._python.thread_states().items():
            if thread := thread_with(self._process, ident):
                self._by_ident[ident] = self._by_state[state] = thread
                self._take_stack(thread, self._python.stack(state))
        loops = [it for it, stack in self._stacks.items() if _RUNS_LOOP in inner_names(stack)]
        for thread, stack in self._stacks.items():
            thread.wait = self._wait_of(thread, stack) or thread.wait
        for loop in [each for each in loops if each.state == "S"][:1]:
            Tasks(loop, self._python, self._channels).add(self._stacks[loop])

    def _take_stack(self, thread: Thread, stack: list[PythonFrame]) -> None:
        names = list(map(standard_name, stack))
        if "multiprocessing/process:_bootstrap" in names:  # the rest is its parent's, from the fork
            stack = stack[: names.index("multiprocessing/process:_bootstrap") + 1]
        self._stacks[thread] = stack
        thread.frames = frames_of(stack)
        thread.pool = next((_pool_of(it) for it in names[: len(stack)] if it in _POOL_WORKERS), "")
        own = attributes_in(self._python, stack, "threading:_bootstrap_inner")
        if own and thread is not self._process.main:
            thread.name = printable(self._python.text(own.get("_name", 0))) or thread.name
        thread.is_daemon = not own or bool(self._python.integer(own.get("_daemonic", 0)))

    def _wait_of(self, thread: Thread, stack: list[PythonFrame]) -> Wait | None:
        kind, inner = thread.wait.kind, inner_names(stack)
        if kind in (Kind.STOPPED, Kind.KERNEL):
            return None
        if holder := self._holder_of_interpreter(thread):
            text = "waiting for Python's global lock"
            return Wait(Kind.INTERPRETER_LOCK, text, "held by", [holder])
        if any(map(_AWAITS_CHILD.fullmatch, inner)):  # with a timeout, it sleeps and looks again
            pid = self._python.integer(
                attributes_in(self._python, stack, _AWAITS_CHILD.pattern).get("pid", 0)
            )
            family = [each for each in self._process.tree if each.main.inner_id == pid != 0]
            return for_children([each for each in family if not each.ending])
        if _is_idle_worker(inner) and kind in (Kind.CONDITION, Kind.SEMAPHORE, Kind.PIPE):
            return Wait(Kind.WORK, "waiting for work")
        return self._wait_in_lock(thread, stack, inner) if kind == Kind.CONDITION else None

    def _wait_in_lock(
        self, thread: Thread, stack: list[PythonFrame], inner: list[str]
    ) -> Wait | None:
        if call := next(filter(_AWAITS_POOL.fullmatch, inner), ""):
            return self._wait_for_result(stack, _pool_of(call))
        if "threading:join" in inner:
            ident = self._python.integer(
                attributes_in(self._python, stack, "threading:join").get("_ident", 0)
            )
            if joined := self._by_ident.get(ident):
                return Wait(Kind.THREAD, "waiting to join", "", [joined])
        if inner[:1] == ["threading:_shutdown"]:
            awaited = [each for each in self._stacks if not each.is_daemon]
            if awaited := [each for each in awaited if each is not thread]:
                text = "at the end of its program, and waiting for"
                return Wait(Kind.THREAD, text, "non-daemon", awaited, needs_all=True)
        if inner[:1] == ["threading:wait"]:
            target, words, methods = awaited_object(self._python, stack)
            wait = Wait(Kind.CONDITION, f"waiting {words}", to_send="queue:put" in inner)
            wait.known_to = self._callers_of(target, methods)
            wait.is_beyond = functools.partial(self._is_beyond, target) if target else None
            return wait
        return self._wait_for_lock(thread, stack[0]) if stack and thread.call else None

    def _wait_for_result(self, stack: list[PythonFrame], pool: str) -> Wait:
        future, words, methods = awaited_object(self._python, stack)
        for worker, its in self._stacks.items() if future else ():
            item = attributes_in(self._python, its, "concurrent/futures/thread:run")
            if item.get("future") == future:
                link = "from its pool's busy worker,"
                return Wait(Kind.THREAD, "waiting for a result", link, [worker])
        if setters := self._callers_of(future, methods):
            return Wait(Kind.CONDITION, f"waiting {words}", known_to=setters)
        unstarted = self._python.type_of(future) == b"Future"
        return Wait(Kind.RESULT, "waiting for a result", pool=pool, is_unstarted=unstarted)

    def _callers_of(self, target: int, methods: set[str]) -> frozenset[Thread]:
        key, stacks = (target, *map(hash, sorted(methods))), self._stacks.items()
        if key not in self._users and len(self._users) < _MOST_COMPARED:
            self._users[key] = frozenset(
                it for it, stack in stacks if would_call(self._python, stack, target, methods)
            )
        return self._users.get(key, frozenset())

    def _is_beyond(self, target: int, thread: Thread) -> bool:
        if thread not in self._in_reach:
            self._in_reach[thread] = objects_in_reach(self._python, self._stacks.get(thread, []))
        found = self._in_reach[thread]
        return found is not None and target not in found

    def _holder_of_interpreter(self, thread: Thread) -> Thread | None:
        """The futex is in the lock's condition variable; before that are a holder and a flag."""
        call = thread.call
        if not call or call.name != "futex" or not call.arguments[3] or not thread.woke:
            return None
        words = self._process.memory.words((call.arguments[0] & ~7) - 72, 9)
        for interval, state, locked in zip(words, words[1:], words[2:], strict=False):
            if state in self._by_state and 0 < interval < 1 << 32 and locked & 0xFFFFFFFF == 1:
                return self._by_state[state] if self._by_state[state] is not thread else None
        return None

    def _wait_for_lock(self, thread: Thread, frame: PythonFrame) -> Wait | None:
        assert thread.call
        python, word, futex = self._python, self._process.memory.word, thread.call.arguments[0]
        values = python.slots(frame)
        values += [word(each + 24) for each in values if _is_method(python.type_of(each))]
        # The futex is the lock's semaphore; from 3.13 the waiter's own, after the lock's address.
        locks = [
            each
            for each in values
            if python.type_of(each) in _LOCKS
            and (word(each + 16) == futex or word(futex - 8) == each + 16)
        ]
        if not locks:
            return None
        if python.type_of(locks[0]) == b"_thread.RLock":
            holders = [each for each in [self._by_ident.get(word(locks[0] + 24))] if each]
        else:
            holders = list(self._holders_by_lock().get(locks[0], []))
            for each in self._stacks:  # `with` takes the method before it waits for the lock
                if each in holders and self._is_entering(each, locks[0]):
                    holders.remove(each)
        if len(holders) == 1:
            return Wait(Kind.MUTEX, "waiting for a lock", "held by", holders)
        takers = self._callers_of(locks[0], {"acquire", "release"})
        return Wait(Kind.MUTEX, "waiting for a lock", known_to=takers)

    def _is_entering(self, thread: Thread, lock: int) -> bool:
        """A second `with` of one lock in a frame, or an `acquire` inside it, waits for itself."""
        call, word, stack = thread.call, self._process.memory.word, self._stacks[thread]
        if not call or call.name != "futex" or lock not in self._locks_in_with(stack[0]).values():
            return False
        return word(lock + 16) == call.arguments[0] or word(call.arguments[0] - 8) == lock + 16

    def _holders_by_lock(self) -> dict[int, list[Thread]]:
        """A plain lock has no owner, but `with` keeps its `__exit__` on the frame's stack.

        A stale slot, above the live ones, can point to another frame's, in reused memory.
        """
        if self._holders is None:
            self._holders = {}
            frames = [
                (self._locks_in_with(frame), thread)
                for thread, stack in self._stacks.items()
                for frame in stack
            ]
            seen: set[int] = set()
            for locks, thread in sorted(frames, key=lambda each: len(each[0])):
                for method in locks.keys() - seen:
                    self._holders.setdefault(locks[method], []).append(thread)
                seen.update(locks)
        return self._holders

    def _locks_in_with(self, frame: PythonFrame) -> dict[int, int]:
        """By the address of each one's `__exit__`, or of its slot."""
        python, memory = self._python, self._process.memory
        slots, found = python.slots(frame), {}
        for at, value in enumerate(slots):
            kind = python.type_of(value)
            if (
                _is_method(kind)
                and memory.text(memory.word(memory.word(value + 16))) == b"__exit__"
            ):
                found[value] = memory.word(value + 24)
            elif python.minor >= 14 and kind == b"method_descriptor" and slots[at + 1 :]:
                found |= (
                    {frame.address + 8 * at: slots[at + 1]}
                    if python.text(memory.word(value + 24)) == "__exit__"
                    else {}
                )
        return found


def _pool_of(standard: str) -> str:
    return standard.partition("/")[0]


def _is_method(kind: bytes) -> bool:
    return kind in (b"builtin_function_or_method", b"builtin_method")


def _is_idle_worker(inner: list[str]) -> bool:
    at = next((at for at, name in enumerate(inner) if name in _POOL_WORKERS), None)
    return at is not None and (at == 0 or inner[at - 1].endswith(":get"))
