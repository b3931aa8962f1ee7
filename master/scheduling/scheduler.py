"""Starts waiting jobs: by priority, then age, keeping room for those that it must pass over."""

from collections.abc import Callable

from ..model.job_class import JobClass
from ..model.records import Host, Job
from ..model.state import State, rank_of
from .pending_queue import PendingQueue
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
        self.queue = PendingQueue(state)
        self.walking = False
        self._steps = 0
        self._passed_over: list[JobClass] = []  # out of `queue.heads` until the walk ends
        self._considered = 0  # of those, for a reservation
        self._reservations = 0
        self._available = FreeResources(state.pool, state.pool_used)

    def work(self, before: int | None = None) -> None:
        """Start what fits, of the jobs that rank `before`."""
        state, queue = self._state, self.queue
        queue.take_in()
        if not self.walking:
            self.walking, state.may_place = True, False
            self._available = FreeResources(state.pool, state.pool_used)
        self._steps = 0
        while queue.heads and state.open_hosts:
            if self._steps > _STEPS_PER_TURN or (before and queue.heads[0][0] > before):
                return
            self._steps += 1
            if job_class := queue.pop_head():
                self._visit(job_class)
            queue.take_in()
        if before is None:
            self._end_walk()

    def plan_now(self, job: Job) -> Placement | None:
        """Room for a job that will not wait, once those ahead of it have had their turn."""
        self.work(before=rank_of(job))
        return self._fit(job.job_class) if self._state.open_hosts else None

    def _end_walk(self) -> None:
        for job_class in self._passed_over:
            self.queue.put_back(job_class)
        self._passed_over.clear()
        self._considered = self._reservations = 0
        self._available.reserved.clear()
        self.walking = False

    def _visit(self, job_class: JobClass) -> None:
        if job := self._first_in(job_class):
            placement = self._fit(job_class)
            if placement is None:
                self._passed_over.append(job_class)
                return
            self._steps += _STEPS_PER_START * len(placement.slots)
            self._start_run(self._state, job, placement)
        self.queue.put_back(job_class)

    def _first_in(self, job_class: JobClass) -> Job | None:
        """The first job in the queue if it may start; otherwise it leaves the queue."""
        state = self._state
        if job := self.queue.first_in(job_class):
            self._catch_up(job)
            if job.id in state.jobs and state.next_position(job) is not None:
                return job
        self.queue.drop_first(job_class)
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
