"""Python's stacks, and what its standard library's frames say that a thread is waiting for."""

import re

from ....common.text import printable
from ..evidence.waits import for_children
from ..model import Frame, Kind, Origin, Process, Thread, Wait
from .cpython import MOST_FRAMES, Interpreter, PythonFrame

_MOST_OBJECTS = 300_000  # that are searched for coroutines
_MOST_TASKS = 500
_THREAD_ID_IN_PTHREAD = (0x2D0, 0xD0, 0x30)  # glibc on x86-64 and on others; musl
_STANDARD = re.compile(r"/lib(?:64)?/python\d\.\d+t?/(?!.*-packages/)(.*)\.py$|^<frozen (.*)>")
_LIBRARY = re.compile(r"/(site|dist)-packages/|/bin/py\.?test$")
_LOCKS = (b"_thread.lock", b"_thread.RLock")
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
_AWAITS_TASKS = re.compile(r"asyncio/(tasks:(_wait|wait_for|_wait_for_one)|taskgroups:_+aexit)")
_AWAITS_DESCRIPTOR = re.compile(r"asyncio/(streams|subprocess|base_\w+|selector_events):")
_OWNERLESS = {  # the outermost of the standard library's frames
    "queue:get": "for an item from an empty queue",
    "queue:put": "for room in a full queue",
    "queue:join": "for a queue's items to be marked done",
    "threading:acquire": "on a semaphore",
    "threading:wait": "on an event, a condition or a barrier",
    "threading:wait_for": "on a condition",
}


def frame_of(function: str, file: str, line: int) -> Frame:
    origin = Origin.LIBRARY if _LIBRARY.search(file) else Origin.OWN
    if standard := _STANDARD.search(file):
        origin, package = Origin.RUNTIME, (standard[1] or standard[2]).partition("/")[0]
        package = "futures" if package == "concurrent" else package
        function = function if "." in function else f"{package}.{function}"
    return Frame(printable(function), printable(file), line, origin)


def thread_with(process: Process, ident: int) -> Thread | None:
    ids = (process.memory.number(ident + offset) for offset in _THREAD_ID_IN_PTHREAD)
    return next(filter(None, map(process.thread_known_as, ids)), None)


def _standard_name(frame: PythonFrame) -> str:
    """As in `threading:join`; empty outside the standard library."""
    found = _STANDARD.search(frame.file)
    return f"{found[1] or found[2]}:{frame.function.rpartition('.')[2]}" if found else ""


def _inner_names(stack: list[PythonFrame]) -> list[str]:
    """Of the standard library's frames that the program has called into."""
    names = [*map(_standard_name, stack), ""]
    return names[: names.index("")]


class PythonProcess:
    def __init__(self, process: Process, interpreter: Interpreter) -> None:
        self._process = process
        self._python = interpreter
        self._by_ident: dict[int, Thread] = {}
        self._by_state: dict[int, Thread] = {}
        self._stacks: dict[Thread, list[PythonFrame]] = {}
        self._holders: dict[int, list[Thread]] | None = None

    def add_stacks(self) -> None:
        for ident, state in self._python.thread_states().items():
            if thread := thread_with(self._process, ident):
                self._by_ident[ident] = self._by_state[state] = thread
                self._take_stack(thread, self._python.stack(state))
        for thread, stack in self._stacks.items():
            thread.wait = self._wait_of(thread, stack) or thread.wait
            if "asyncio/base_events:_run_once" in _inner_names(stack) and thread.state == "S":
                self._add_tasks(thread)

    def _take_stack(self, thread: Thread, stack: list[PythonFrame]) -> None:
        names = list(map(_standard_name, stack))
        if "multiprocessing/process:_bootstrap" in names:  # the rest is its parent's, from the fork
            stack = stack[: names.index("multiprocessing/process:_bootstrap") + 1]
        self._stacks[thread] = stack
        thread.frames = [frame_of(each.function, each.file, each.line) for each in stack]
        thread.is_pool_worker = not _POOL_WORKERS.isdisjoint(names[: len(stack)])
        own = self._attributes_in(stack, "threading:_bootstrap_inner")
        if own and thread is not self._process.main:
            thread.name = printable(self._python.text(own.get("_name", 0))) or thread.name
        thread.is_daemon = not own or bool(self._python.integer(own.get("_daemonic", 0)))

    def _attributes_in(self, stack: list[PythonFrame], pattern: str) -> dict[str, int]:
        """Those of `self`, in the innermost such method."""
        for frame in stack:
            if re.fullmatch(pattern, _standard_name(frame)):
                return self._python.attributes(self._python.first_argument(frame))
        return {}

    def _wait_of(self, thread: Thread, stack: list[PythonFrame]) -> Wait | None:
        kind, inner = thread.wait.kind, _inner_names(stack)
        if kind in (Kind.STOPPED, Kind.KERNEL):
            return None
        if holder := self._holder_of_interpreter(thread):
            text = "waiting for Python's global lock"
            return Wait(Kind.INTERPRETER_LOCK, text, "held by", [holder])
        if any(map(_AWAITS_CHILD.fullmatch, inner)):  # with a timeout, it sleeps and looks again
            pid = self._python.integer(
                self._attributes_in(stack, _AWAITS_CHILD.pattern).get("pid", 0)
            )
            family = [each for each in self._process.tree if each.main.inner_id == pid != 0]
            return for_children([each for each in family if not each.ending])
        if _is_idle_worker(inner) and kind in (Kind.CONDITION, Kind.SEMAPHORE, Kind.PIPE):
            return Wait(Kind.WORK, "waiting for work")
        return self._wait_in_lock(thread, stack, inner) if kind == Kind.CONDITION else None

    def _wait_in_lock(
        self, thread: Thread, stack: list[PythonFrame], inner: list[str]
    ) -> Wait | None:
        if any(map(_AWAITS_POOL.fullmatch, inner)):
            return Wait(Kind.RESULT, "waiting for a result")
        if "threading:join" in inner:
            ident = self._python.integer(
                self._attributes_in(stack, "threading:join").get("_ident", 0)
            )
            if joined := self._by_ident.get(ident):
                return Wait(Kind.THREAD, "waiting to join", "", [joined])
        if inner[:1] == ["threading:_shutdown"]:
            awaited = [each for each in self._stacks if not each.is_daemon]
            if awaited := [each for each in awaited if each is not thread]:
                text = "at the end of its program, and waiting for"
                return Wait(Kind.THREAD, text, "what is no daemon:", awaited, needs_all=True)
        if inner[:1] == ["threading:wait"]:
            words = next(_OWNERLESS[name] for name in reversed(inner) if name in _OWNERLESS)
            return Wait(Kind.CONDITION, f"waiting {words}")
        return self._wait_for_lock(thread, stack[0]) if stack and thread.call else None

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
        return Wait(Kind.MUTEX, "waiting for a lock")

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

    def _add_tasks(self, loop: Thread) -> None:
        python, process = self._python, self._process
        if any(thread.noun == "task" for thread in process.threads):
            return
        coroutines = python.suspended_coroutines(_MOST_OBJECTS)
        awaits = {each: python.awaited_by(frame) for each, frame in coroutines.items()}
        inner = set(awaits.values())
        outermost = [each for each in coroutines if each not in inner]
        ends, sleepers = [], []
        for number, each in enumerate(reversed(outermost[:_MOST_TASKS]), 1):
            stack: list[PythonFrame] = []
            while each in coroutines and len(stack) < MOST_FRAMES:
                stack.insert(0, coroutines[each])
                each = awaits[each]
            task = Thread(process, number, printable(stack[-1].function), noun="task")
            task.frames = [frame_of(it.function, it.file, it.line) for it in stack]
            task.wait = self._wait_of_task(stack, loop)
            process.threads.append(task)
            if task.wait.kind == Kind.SLEEP:
                sleepers.append(task)
            elif task.wait.kind != Kind.THREAD:
                ends.append(task)
        if awaited := ends or sleepers:
            loop.wait = Wait(Kind.THREAD, "running an event loop for", "", awaited)

    def _wait_of_task(self, stack: list[PythonFrame], loop: Thread) -> Wait:
        python, inner = self._python, _inner_names(stack)
        future = python.awaited_by(stack[0])
        if python.type_of(future) == b"_asyncio.FutureIter":
            future = self._process.memory.word(future + 16)
        for_tasks = python.type_of(future) in (b"_GatheringFuture", b"_asyncio.Task")
        if for_tasks or any(map(_AWAITS_TASKS.match, inner[:1])):
            return Wait(Kind.THREAD, "waiting for other tasks")
        if "asyncio/tasks:sleep" in inner:
            return Wait(Kind.SLEEP, "sleeping")
        if any(map(_AWAITS_DESCRIPTOR.match, inner)) and loop.wait.kind != Kind.SLEEP:
            return loop.wait
        if "asyncio/threads:to_thread" in inner:
            return Wait(Kind.RESULT, "waiting for a result")
        return Wait(Kind.CONDITION, "waiting to be woken")


def _is_method(kind: bytes) -> bool:
    return kind in (b"builtin_function_or_method", b"builtin_method")


def _is_idle_worker(inner: list[str]) -> bool:
    at = next((at for at, name in enumerate(inner) if name in _POOL_WORKERS), None)
    return at is not None and (at == 0 or inner[at - 1].endswith(":get"))
