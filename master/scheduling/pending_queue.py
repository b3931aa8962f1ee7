"""The jobs that may start, in the order in which they are tried."""

import heapq

from ..model.job_class import JobClass
from ..model.records import Job
from ..model.state import State, id_in, rank_of


class PendingQueue:
    def __init__(self, state: State) -> None:
        self._state = state
        self.ranks: dict[JobClass, list[int]] = {}  # heaps; jobs that cannot start are skipped
        self.heads: list[tuple[int, JobClass]] = []  # a heap; see `_list_head`
        self._listed_as: dict[JobClass, int] = {}

    def __len__(self) -> int:
        return sum(map(len, self.ranks.values()))

    def take_in(self) -> None:
        state = self._state
        while state.queue_changes:
            job = state.queue_changes.popleft()
            if job.id in state.jobs:
                heapq.heappush(self.ranks.setdefault(job.job_class, []), rank_of(job))
                self._list_head(job.job_class)
            else:
                self._shed_stale_entries(job.job_class)

    def pop_head(self) -> JobClass | None:
        """The class stays out of `heads` until `put_back`. None if the entry was stale."""
        rank, job_class = heapq.heappop(self.heads)
        if rank != self._listed_as.get(job_class):
            return None
        if self.ranks.get(job_class, [])[:1] == [rank]:
            return job_class
        self.put_back(job_class)
        return None

    def put_back(self, job_class: JobClass) -> None:
        self._listed_as.pop(job_class, None)
        self._list_head(job_class)

    def first_in(self, job_class: JobClass) -> Job | None:
        return self._state.jobs.get(id_in(self.ranks[job_class][0]))

    def drop_first(self, job_class: JobClass) -> None:
        if job := self.first_in(job_class):
            job.queued = False
        heapq.heappop(self.ranks[job_class])

    def _list_head(self, job_class: JobClass) -> None:
        """An entry of `heads` counts only while its rank is the class's `_listed_as`."""
        ranks = self.ranks.get(job_class)
        if not ranks:
            self.ranks.pop(job_class, None)
            self._listed_as.pop(job_class, None)
        elif ranks[0] < self._listed_as.get(job_class, ranks[0] + 1):
            self._listed_as[job_class] = ranks[0]
            heapq.heappush(self.heads, (ranks[0], job_class))

    def _shed_stale_entries(self, job_class: JobClass) -> None:
        """On a full cluster nothing reads the heaps, and deleted jobs would pile up in them."""
        jobs, ranks = self._state.jobs, self.ranks.get(job_class, [])
        if len(ranks) > 2 * job_class.jobs:
            self.ranks[job_class] = sorted(rank for rank in ranks if id_in(rank) in jobs)
            self._list_head(job_class)
        if len(self.heads) > 2 * len(jobs):
            self.heads = sorted({it for it in self.heads if it[0] == self._listed_as.get(it[1])})
