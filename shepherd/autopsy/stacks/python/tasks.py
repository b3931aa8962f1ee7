"""asyncio's suspended tasks, which are on no thread, and what each of them awaits."""

import re
from collections import Counter

from .....common.text import printable
from ...evidence.channels import Channels
from ...evidence.waits import child_known_as, for_children
from ...model import Kind, Thread, Wait
from .cpython import MOST_FRAMES, Interpreter, PythonFrame
from .frames import (
    attributes_in,
    awaited_object,
    frames_of,
    inner_names,
    standard_name,
    would_call,
)

_MOST_OBJECTS = 300_000  # that are searched for coroutines
_MOST_TASKS = 500
_MOST_COMPARED = 50  # unlike stacks
_WORDS_IN_TASK = 24
_LONG_SLEEP = 60
_AWAITS_TASKS = re.compile(r"asyncio/(tasks:(_wait|wait_for)|taskgroups:_+aexit)")
_AWAITS_DESCRIPTOR = re.compile(r"asyncio/(streams|subprocess|base_\w+|selector_events):")


class Tasks:
    def __init__(self, loop: Thread, python: Interpreter, channels: Channels) -> None:
        self._loop = loop
        self._python = python
        self._channels = channels
        self.stacks: dict[Thread, list[PythonFrame]] = {}
        self._by_coroutine: dict[int, Thread] = {}
        self._entered: dict[int, Counter[Thread]] = {}  # by `async with`
        self._wakers: dict[tuple[int, str], frozenset[Thread]] = {}

    def add(self, loop_stack: list[PythonFrame]) -> None:
        self._find()
        for task, stack in self.stacks.items():
            task.wait = self._wait_of(task, stack)
        starts = [it for it in loop_stack if standard_name(it).endswith(":run_until_complete")]
        first = [task for frame in starts[:1] for task in self._among(self._python.slots(frame))]
        if awaited := first or list(self.stacks):
            self._loop.wait = Wait(Kind.THREAD, "running an event loop for", "", awaited)

    def _find(self) -> None:
        python, process = self._python, self._loop.process
        coroutines = python.suspended_coroutines(_MOST_OBJECTS)
        awaits = {each: python.awaited_by(frame) for each, frame in coroutines.items()}
        inner = set(awaits.values())
        outermost = [
            it for it in coroutines if it not in inner and python.type_of(it) == b"coroutine"
        ]
        for number, each in enumerate(reversed(outermost[:_MOST_TASKS]), 1):
            task = Thread(process, number, printable(coroutines[each].function), noun="task")
            self._by_coroutine[each] = task
            stack = self.stacks.setdefault(task, [])
            while each in coroutines and len(stack) < MOST_FRAMES:
                stack.insert(0, coroutines[each])
                each = awaits[each]
            task.frames = frames_of(stack)
            process.threads.append(task)
            for manager in (it for frame in stack for it in python.managers_in(frame)):
                self._entered.setdefault(manager, Counter())[task] += 1
            for frame in stack:  # `async with` takes the method before it waits for the lock
                if standard_name(frame) == "asyncio/locks:__aenter__":
                    self._entered.get(python.first_argument(frame), Counter())[task] -= 1

    def _among(self, values: list[int]) -> list[Thread]:
        """The unfinished tasks among these objects, and in those that are lists or sets."""
        python = self._python
        values = [python.content_of(each) for each in values]
        values += [each for value in values for each in python.members_of(value)]
        tasks = [each for each in values if python.type_of(each).endswith(b"Task")]
        fields = (it for each in tasks for it in python.memory.words(each, _WORDS_IN_TASK))
        return list(dict.fromkeys(filter(None, map(self._by_coroutine.get, fields))))

    def _wait_of(self, task: Thread, stack: list[PythonFrame]) -> Wait:
        python, inner = self._python, inner_names(stack)
        if awaited := [each for each in self._tasks_awaited_in(stack) if each is not task]:
            return Wait(Kind.THREAD, "waiting for", "", awaited)
        if "asyncio/tasks:sleep" in inner:
            task.ends_soon = python.integer(python.first_argument(stack[0])) <= _LONG_SLEEP
            return Wait(Kind.SLEEP, "sleeping")
        if "asyncio/base_events:serve_forever" in inner:
            return Wait(Kind.CONNECTION, "serving for ever")
        if any(map(_AWAITS_DESCRIPTOR.match, inner)) and (wait := self._on_transport(stack)):
            return wait
        if "asyncio/threads:to_thread" in inner:
            return Wait(Kind.RESULT, "waiting for a result", pool="concurrent")
        target, words, methods = awaited_object(python, stack)
        is_lock = python.type_of(target) == b"Lock"
        if "asyncio/locks:acquire" in inner and (holders := +self._entered.get(target, Counter())):
            text = "waiting for a lock" if is_lock else f"waiting {words}"
            return Wait(Kind.MUTEX, text, "held by", list(holders))
        if (target, words) not in self._wakers and len(self._wakers) < _MOST_COMPARED:
            self._wakers[target, words] = frozenset(
                it for it, its in self.stacks.items() if would_call(python, its, target, methods)
            )
        known_to = self._wakers.get((target, words), frozenset())
        if is_lock:
            return Wait(Kind.MUTEX, "waiting for a lock", known_to=known_to)
        wait = Wait(Kind.CONDITION, f"waiting {words}", known_to=known_to)
        wait.to_send = "asyncio/queues:put" in inner
        return wait

    def _tasks_awaited_in(self, stack: list[PythonFrame]) -> list[Thread]:
        python = self._python
        future = python.awaited_by(stack[0])
        values = [future]
        if python.type_of(future) == b"_GatheringFuture":
            values = [python.attributes(future).get("_children", 0)]
        elif _AWAITS_TASKS.match(standard_name(stack[0])):
            group = attributes_in(python, stack[:1], "asyncio/taskgroups:.*")
            values = [group.get("_tasks", 0)] if group else python.slots(stack[0])[:1]
        return self._among(values)

    def _on_transport(self, stack: list[PythonFrame]) -> Wait | None:
        python, process = self._python, self._loop.process
        if pid := attributes_in(python, stack, "asyncio/base_subprocess:_wait").get("_pid"):
            return for_children(child_known_as(process, python.integer(pid)))
        stream = attributes_in(python, stack, "asyncio/streams:(_wait_for_data|drain)")
        transport = python.attributes(stream.get("_transport", 0))
        if fd := transport.get("_sock_fd") or transport.get("_fileno"):
            writing = "asyncio/streams:drain" in inner_names(stack)
            return self._channels.wait_on(process, python.integer(fd), writing)
        return self._loop.wait if self._loop.wait.channels else None
