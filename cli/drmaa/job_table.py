"""What a session knows of its jobs, shared by the threads that submit, follow and wait.

A job is named as DRMAA names it: `7`, or `7.2` for a task of an array.
"""

import re
import threading
import time
from collections import OrderedDict
from collections.abc import Callable

from ...common.protocol.jobs import TaskRange
from ...common.protocol.user_master import EventKind, Events
from ..gridengine.shared.formats import task_numbers
from .errors import Code, DrmaaError
from .status import NEVER_RAN, WaitResult, ending_of

_JOB_ID = re.compile(r"([1-9][0-9]{0,17})(?:\.([1-9][0-9]{0,17}))?")


def split_id(id: str) -> tuple[int, int]:
    """The job, and the task or 0."""
    if not (match := _JOB_ID.fullmatch(id)):
        raise DrmaaError(Code.INVALID_ARGUMENT, f'"{id}" is not a job id, such as 7 or 7.2')
    return int(match[1]), int(match[2] or 0)


def ids_of(job: int, tasks: list[TaskRange]) -> list[str]:
    return [f"{job}.{task}" for each in tasks for task in task_numbers(each)] or [str(job)]


class JobTable:
    """A deadline is on the monotonic clock, and None is never."""

    def __init__(self) -> None:
        lock = threading.Lock()
        self._ended = threading.Condition(lock)
        self._added = threading.Condition(lock)
        self._unfinished: dict[str, int] = {}  # each with the count of additions before it
        self._additions = 0
        self._statuses: dict[str, int] = {}  # kept for the whole session
        self._unreaped: OrderedDict[str, WaitResult] = OrderedDict()
        self._submitted_at: dict[str, float] = {}  # until reaped

    def add(self, ids: list[str], submitted_at: float) -> None:
        with self._added:
            for id in ids:
                # Its ending may have overtaken the answer to its submission.
                if id not in self._statuses:
                    self._unfinished[id] = self._additions
                if id in self._unfinished or id in self._unreaped:
                    self._submitted_at[id] = submitted_at
            self._additions += 1
            self._added.notify()

    def await_unfinished(self) -> int:
        """Blocks until there is a job to follow. Returns the `as_of` for events asked for now."""
        with self._added:
            self._added.wait_for(lambda: self._unfinished)
            return self._additions

    def record(self, answer: Events, as_of: int = 0) -> None:
        with self._ended:
            for event in answer.events:
                if event.kind == EventKind.ENDED:
                    ending = ending_of(event.result)
                    for id in ids_of(event.job, event.tasks):
                        self._end(id, ending)
            if answer.finished:  # these are gone, and so are their events, from a trimmed log
                for id in [id for id, added in self._unfinished.items() if added < as_of]:
                    self._end(id, NEVER_RAN)
            self._ended.notify_all()

    def status(self, id: str) -> int | None:
        return self._statuses.get(id)

    def await_status(self, id: str, deadline: float) -> int | None:
        """None if the job is not this session's."""
        with self._ended:
            self._wait(lambda: id not in self._unfinished, deadline)
            return self._statuses.get(id)

    def reap(self, id: str | None, deadline: float | None) -> tuple[str, int, list[str]]:
        """The id, status and usage of this job, or with None of the first to end."""
        with self._ended:
            if id is None:
                self._wait(lambda: bool(self._unreaped) or not self._unfinished, deadline)
                if not self._unreaped:
                    raise DrmaaError(Code.INVALID_JOB, "the session has no job left to wait for")
                id = next(iter(self._unreaped))
            self._wait(lambda: id not in self._unfinished, deadline)
            if id not in self._unreaped:
                why = "was waited for already" if id in self._statuses else "is not this session's"
                raise DrmaaError(Code.INVALID_JOB, f"job {id} {why}")
            ending = self._unreaped.pop(id)
            return id, ending.status, ending.usage(self._submitted_at.pop(id, None))

    def synchronize(self, ids: list[str] | None, deadline: float | None, dispose: bool) -> None:
        """With None, waits for every job that the session has at this moment.

        As in Grid Engine, a job that the session does not know counts as ended.
        """
        with self._ended:
            ids = [*self._unreaped, *self._unfinished] if ids is None else ids
            awaited = list(ids)

            def all_ended() -> bool:
                while awaited and awaited[-1] not in self._unfinished:
                    awaited.pop()
                return not awaited

            self._wait(all_ended, deadline)
            for id in ids if dispose else []:
                self._unreaped.pop(id, None)
                self._submitted_at.pop(id, None)

    def _end(self, id: str, ending: WaitResult) -> None:
        if id not in self._statuses:
            self._unfinished.pop(id, None)
            self._statuses[id] = ending.status
            self._unreaped[id] = ending

    def _wait(self, condition: Callable[[], bool], deadline: float | None) -> None:
        seconds = None if deadline is None else deadline - time.monotonic()
        if not self._ended.wait_for(condition, seconds):
            raise DrmaaError(Code.EXIT_TIMEOUT, "the time ran out before the job's ending came")
