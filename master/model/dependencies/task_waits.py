"""Finds the next task of a job that follows arrays task by task, in slices.

Arrays with gaps can block each other's gaps, so that the search must look at every task. What it
has passed is kept in `Job.ruled_out`, which may lack any task but must never hold one that could
start: whatever may free a task calls `reconsider`.
"""

from collections.abc import Callable

from ..records import Job
from ..tasksets import ALL_TASKS, TaskSet
from ..work import SLICE, Turns

_STEPS_AT_ONCE = 100  # a step is a look at one set
_STEPS_PER_JOB = 10
_MOST_EDGES = 64


class TaskWaits:
    def __init__(self, jobs: dict[int, Job], enqueue: Callable[[Job], None]) -> None:
        self._jobs = jobs
        self._enqueue = enqueue
        self._searches: Turns[int, Job] = Turns()

    @property
    def busy(self) -> bool:
        return bool(self._searches)

    def blocked_tasks(self, job: Job) -> list[TaskSet]:
        return [self._jobs[id].unfinished for id in job.rules.after_tasks if id in self._jobs]

    def next_position(self, job: Job, steps: int = _STEPS_AT_ONCE) -> int | None:
        """None also if it is not found yet. `advance` then goes on, and enqueues the job."""
        others = [job.ruled_out, job.held, job.failed, job.paused, *self.blocked_tasks(job)]
        position, is_found = job.waiting.search_outside(others, 2 + steps // len(others))
        if position is None:
            job.ruled_out = ALL_TASKS
            return None
        job.ruled_out |= TaskSet.span(0, position)
        if is_found:
            return position
        self.search_later(job)
        return None

    def reconsider(self, job: Job, tasks: TaskSet) -> None:
        if len(tasks.edges) > _MOST_EDGES:
            tasks = TaskSet.span(tasks.edges[0], tasks.edges[-1])
        edges = (job.ruled_out - tasks).edges
        if len(edges) > _MOST_EDGES:
            edges = edges[:2] + edges[-2:]
        job.ruled_out = TaskSet.from_edges(edges)

    def search_later(self, job: Job) -> None:
        self._searches.add(job.owner.uid, job.id, job)

    def advance(self) -> None:
        steps = SLICE
        while self._searches and steps > 0:
            job = self._searches.next()
            self._searches.remove(job.owner.uid, job.id)
            steps -= _STEPS_PER_JOB + 2 * len(job.rules.after_tasks)
            if job.id not in self._jobs:
                continue
            if self.next_position(job) is None and job.ruled_out is not ALL_TASKS:
                steps -= SLICE // 10
                self.next_position(job, SLICE // 10)
            self._enqueue(job)
