"""Starts waiting jobs: by priority, then age, keeping room for those that it must pass over."""

import heapq
from collections.abc import Callable

from .demand import Demand
from .model import Host, Job
from .placement import Plan, Supply, fit
from .runs import start_run
from .state import State, id_in, rank_of

_STEPS_PER_TURN = 2000
_STEPS_PER_START = 8
_RESERVATIONS = 8


class Pass:
    """One walk down the waiting jobs. It looks only at the first in each line."""

    def __init__(self, state: State, catch_up: Callable[[Job], None]) -> None:
        self._state = state
        self._catch_up = catch_up
        self._supply = Supply(state.pool, dict(state.pool_used))
        self._passed_over: list[Demand] = []
        self._reservations = 0

    def run(self, before: int | None = None) -> None:
        """Start what fits, of the jobs that rank `before`. If cut short, `may_place` stays set."""
        state = self._state
        firsts = [(demand.line[0], demand.key, demand) for demand in self._lines()]
        heapq.heapify(firsts)
        steps = 0
        while firsts and state.open_hosts and (before is None or firsts[0][0] < before):
            if steps > _STEPS_PER_TURN:
                state.may_place = True
                return
            demand = heapq.heappop(firsts)[2]
            if not demand.line:
                continue
            job = self._first_in(demand)
            if job is None:
                steps += 1
            elif plan := self._fit(demand):
                steps += _STEPS_PER_START
                self._start(job, plan)
            else:
                self._passed_over.append(demand)
                continue
            if demand.line:
                heapq.heappush(firsts, (demand.line[0], demand.key, demand))
        # Jobs that lined up during the walk, when their predecessors were deleted, need another.
        state.may_place = before is not None or (steps > 0 and bool(state.open_hosts))

    def plan_now(self, job: Job) -> Plan | None:
        """Room for a job that will not wait, once those ahead of it have had their turn."""
        self.run(before=rank_of(job))
        return self._fit(job.demand) if self._state.open_hosts else None

    def _lines(self) -> list[Demand]:
        return list(self._state.lines) if self._state.open_hosts else []

    def _first_in(self, demand: Demand) -> Job | None:
        """The first job in line if it may start; otherwise it leaves the line."""
        state, rank = self._state, demand.line[0]
        if job := state.jobs.get(id_in(rank)):
            self._catch_up(job)
            if job.id in state.jobs and state.next_position(job) is not None:
                return job
            job.in_line = False
        if demand.line and demand.line[0] == rank:  # removing a job can rebuild the heap
            heapq.heappop(demand.line)
        if not demand.line:
            state.lines.pop(demand, None)
        return None

    def _fit(self, demand: Demand) -> Plan | None:
        hosts = self._state.open_hosts
        plan = fit(demand.options, hosts, self._supply)
        # Reserving looks at every host, so it is put off until somebody could take the room.
        if plan and self._reserve():
            return fit(demand.options, hosts, self._supply)
        return plan

    def _reserve(self) -> bool:
        """Keep, on the hosts nearest to having it, what the jobs passed over are waiting for."""
        before = self._reservations
        if self._passed_over and before < _RESERVATIONS:
            state = self._state
            hosts = [host for host in state.hosts.values() if host.condition[0] == "up"]
            hosts.sort(key=_busyness)
            for demand in self._passed_over:
                plan = fit(demand.options, hosts, Supply(state.pool, idle=True, smallest=True))
                if plan and self._reservations < _RESERVATIONS:
                    self._supply.reserve(plan)
                    self._reservations += 1
        self._passed_over.clear()
        return self._reservations > before

    def _start(self, job: Job, plan: Plan) -> None:
        start_run(self._state, job, plan)
        self._supply.draw_from_pool(plan)


def _busyness(host: Host) -> tuple[float, str]:
    return host.used.get("slots", 0) - host.capacity["slots"], host.name
