"""Starts waiting jobs: by priority, then age, keeping room for those that it must pass over."""

import heapq
from collections.abc import Callable

from ..model.job_class import JobClass
from ..model.records import Host, Job
from ..model.state import State, id_in, rank_of
from .pending_reasons import why_never
from .placement import FreeResources, Placement, fit

_STEPS_PER_TURN = 4000  # a step is about the cost of looking at one host
_STEPS_PER_START = 16
_RESERVATIONS = 8


class Scheduler:
    """Walks down the first job of each queue. A long walk is spread over several turns."""

    def __init__(
        self,
        state: State,
        catch_up: Callable[[Job], None],
        start_run: Callable[[State, Job, Placement], None],
    ) -> None:
        self._state = state
        self._catch_up = catch_up
        self._start_run = start_run
        self.walking = False
        self._steps = 0
        self._passed_over: list[JobClass] = []  # out of `state.heads` until the walk ends
        self._considered = 0  # of those, for a reservation
        self._reservations = 0
        self._available = FreeResources(state.pool, state.pool_used)

    def work(self, before: int | None = None) -> None:
        """Start what fits, of the jobs that rank `before`."""
        state = self._state
        if not self.walking:
            self.walking, state.may_place = True, False
            self._available = FreeResources(state.pool, state.pool_used)
        self._steps = 0
        while state.heads and state.open_hosts:
            if self._steps > _STEPS_PER_TURN or (before and state.heads[0][0] > before):
                return
            self._visit(*heapq.heappop(state.heads))
        if before is None:
            self._end_walk()

    def plan_now(self, job: Job) -> Placement | None:
        """Room for a job that will not wait, once those ahead of it have had their turn."""
        self.work(before=rank_of(job))
        return self._fit(job.job_class) if self._state.open_hosts else None

    def _end_walk(self) -> None:
        for job_class in self._passed_over:
            job_class.listed_as = None
            self._state.list_head(job_class)
        self._passed_over.clear()
        self._considered = self._reservations = 0
        self._available.reserved.clear()
        self.walking = False

    def _visit(self, rank: int, job_class: JobClass) -> None:
        self._steps += 1
        if rank != job_class.listed_as:
            return
        if job_class.queue and job_class.queue[0] == rank and (job := self._first_in(job_class)):
            placement = self._fit(job_class)
            if placement is None:
                self._passed_over.append(job_class)
                return
            self._steps += _STEPS_PER_START * len(placement.slots)
            self._start_run(self._state, job, placement)
        job_class.listed_as = None
        self._state.list_head(job_class)

    def _first_in(self, job_class: JobClass) -> Job | None:
        """The first job in the queue if it may start; otherwise it leaves the queue."""
        state, rank = self._state, job_class.queue[0]
        if job := state.jobs.get(id_in(rank)):
            self._catch_up(job)
            if job.id in state.jobs and state.next_position(job) is not None:
                return job
        # Catching up can change the heap. Then this job stays in it until its next turn.
        if job_class.queue and job_class.queue[0] == rank:
            heapq.heappop(job_class.queue)
            if job:
                job.queued = False
        return None

    def _fit(self, job_class: JobClass) -> Placement | None:
        if why_never(self._state, job_class):
            return None
        hosts = self._state.open_hosts
        placement = fit(job_class.choices, hosts, self._available)
        # Reserving looks at every host, so it is put off until somebody could take the room.
        if placement and self._reserve():
            placement = fit(job_class.choices, hosts, self._available)
        if placement is None or job_class.needs.parallel:
            self._steps += len(hosts)
        return placement

    def _reserve(self) -> bool:
        """Keep, on the hosts nearest to having it, what the jobs passed over are waiting for."""
        state, before = self._state, self._reservations
        if before == _RESERVATIONS or self._considered == len(self._passed_over):
            return False
        waiting = [it for it in self._passed_over[self._considered :] if not why_never(state, it)]
        self._considered = len(self._passed_over)
        if not waiting:
            return False
        hosts = [host for host in state.hosts.values() if host.condition[0] == "up"]
        hosts.sort(key=_busyness)
        self._steps += len(hosts)
        for job_class in waiting:
            if placement := fit(
                job_class.choices, hosts, FreeResources(state.pool, idle=True, smallest=True)
            ):
                self._available.reserve(placement)
                self._reservations += 1
                if self._reservations == _RESERVATIONS:
                    break
        return self._reservations > before


def _busyness(host: Host) -> tuple[float, str]:
    return host.used.get("slots", 0) - host.capacity["slots"], host.name
