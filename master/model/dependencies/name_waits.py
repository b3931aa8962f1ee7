"""`-hold_jid NAME`, where the name stands for too many jobs to list them for each follower.

Such a job waits until its owner has no earlier job of that name. Followers share one cursor, which
moves up the ids and rests at each job of the name until that is over.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from ..matching.patterns import JobNames
from ..records import Job
from ..work import SLICE, Turns

_Key = tuple[int, tuple[str, ...]]  # the owner, and the names
_IDS_PER_STEP = 8
_STEPS_PER_RELEASE = 4


@dataclass(slots=True, eq=False)
class _Wait:
    key: _Key
    followers: deque[int] = field(default_factory=deque)  # rising; some may have been deleted
    living: int = 0
    cursor: int = 0  # no job below it has one of the names
    is_resting: bool = False  # the job at the cursor has
    names: JobNames | None = None  # while it moves


class NameWaits:
    def __init__(self, jobs: dict[int, Job], release: Callable[[int], None]) -> None:
        self._jobs = jobs
        self._release = release
        self._waits: dict[_Key, _Wait] = {}
        self._resting_at: dict[int, set[_Wait]] = {}
        self._moving: Turns[_Key, _Wait] = Turns()

    @property
    def busy(self) -> bool:
        return bool(self._moving)

    def add(self, job: Job) -> None:
        """Followers must come in order of id. `release` is called once for each."""
        key = _key_of(job)
        if key not in self._waits:
            self._waits[key] = _Wait(key)
            self._moving.add(key[0], key, self._waits[key])
        wait = self._waits[key]
        wait.followers.append(job.id)
        wait.living += 1

    def awaited_by(self, job: Job) -> list[int]:
        """The earliest job that it waits for, once that is known."""
        wait = self._waits.get(_key_of(job)) if job.rules.after_names else None
        return [wait.cursor] if wait and wait.is_resting and wait.cursor < job.id else []

    def remove(self, job: Job) -> None:
        """Call for every job that has left `jobs`."""
        for resting in sorted(self._resting_at.pop(job.id, ()), key=lambda it: it.key):
            resting.is_resting = False
            self._moving.add(resting.key[0], resting.key, resting)
        wait = self._waits.get(_key_of(job)) if job.rules.after_names else None
        if wait and wait.followers[0] <= job.id:
            wait.living -= 1
            if not wait.living:
                self._drop(wait)
            elif len(wait.followers) > 2 * wait.living:
                wait.followers = deque(filter(self._jobs.__contains__, wait.followers))

    def withdraw(self, job: Job) -> bool:
        """For a job that is to wait for its names no longer. Returns whether it still did."""
        wait = self._waits.get(_key_of(job))
        if not wait or job.id not in wait.followers:
            return False
        wait.followers.remove(job.id)
        wait.living -= 1
        if not wait.living:
            self._drop(wait)
        return True

    def advance(self) -> None:
        """Do one slice."""
        steps = SLICE
        while self._moving and steps > 0:
            wait = self._moving.next()
            steps = self._move(wait, steps - 1)
            while wait.living and wait.followers[0] <= wait.cursor and steps > -SLICE:
                steps -= _STEPS_PER_RELEASE
                if (id := wait.followers.popleft()) in self._jobs:
                    wait.living -= 1
                    self._release(id)
            if not wait.living:
                self._drop(wait)
            elif wait.is_resting and wait.followers[0] > wait.cursor:
                self._moving.remove(wait.key[0], wait.key)
                wait.names = None

    def _move(self, wait: _Wait, steps: int) -> int:
        """Up to the next job of the name. Returns the steps that are left."""
        if wait.is_resting:
            return steps
        (uid, words), jobs, last = wait.key, self._jobs, wait.followers[-1]
        if wait.names is None:
            wait.names = JobNames(words, brackets_too=True)
            steps -= wait.names.cost
        start, stop = wait.cursor, min(last, wait.cursor + SLICE)
        for id in filter(jobs.__contains__, range(start, stop)):
            steps -= 1
            if jobs[id].owner.uid == uid:
                steps -= wait.names.cost_for(jobs[id].name)
                if wait.names.stand_for(jobs[id].name):
                    wait.is_resting = True
                    self._resting_at.setdefault(id, set()).add(wait)
            if wait.is_resting or steps <= 0:
                wait.cursor = id if wait.is_resting else id + 1
                return steps
        wait.cursor = stop
        if last - stop > 4 * len(jobs):  # the ids are sparse, so look the next one up
            wait.cursor = min(filter(stop.__le__, jobs), default=last)
            steps -= len(jobs) // _IDS_PER_STEP
        return steps - (stop - start) // _IDS_PER_STEP

    def _drop(self, wait: _Wait) -> None:
        del self._waits[wait.key]
        self._moving.remove(wait.key[0], wait.key)
        self._resting_at.get(wait.cursor, set()).discard(wait)


def _key_of(job: Job) -> _Key:
    return job.owner.uid, tuple(job.rules.after_names)
