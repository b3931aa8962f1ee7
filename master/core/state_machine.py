"""The master's decisions. An event and the time go in; instructions come out of `take`.

Nothing here, or in what it calls, does I/O or reads a clock.
"""

import heapq
import sys
from collections.abc import Iterable
from typing import NamedTuple

from ...common.ids import RunId
from ...common.protocol.alteration import Alter, Altered
from ...common.protocol.jobs import JobSpec, User
from ...common.protocol.master_execd import Report, RunStatus
from ...common.protocol.user_master import (
    Action,
    Advertise,
    Control,
    Done,
    Problem,
    QueuesChanged,
    Restore,
    SetHostState,
    SetQueueState,
    Submit,
    Submitted,
)
from ..model.config import MasterSettings
from ..model.outbox import Outbox
from ..model.records import (
    ClusterRecord,
    HostRecord,
    Job,
    JobRules,
    Now,
    Operation,
    OperationStep,
    RefusedError,
    Run,
)
from ..model.state import State
from ..model.tasksets import TaskSet
from ..scheduling.scheduler import Scheduler
from . import host_sessions, hosts, restore, retries, runs
from .requests.alteration import alter
from .requests.bulk_control import Operations, kill_unstored
from .requests.queue_states import set_queue_state
from .requests.submission import Predecessors, submit

TICK_SECONDS = 0.5
_START_TIMES_PER_TICK = 20_000
_SUCCESSORS_PER_SLICE = 5000
_NO_INSTRUCTIONS = Outbox()


class SavedJob(NamedTuple):
    id: int
    name: str
    owner: bytes
    submit_host: str
    submitted_at: float
    priority: int
    session: str
    needs: bytes
    rules: JobRules
    progress: list[TaskSet]  # unfinished, held, failed, restarted; then Job.holds, if any
    kib: int = 0


class Saved(NamedTuple):
    """All that a core starts from."""

    cluster: ClusterRecord
    hosts: Iterable[tuple[HostRecord, int]] = ()
    jobs: Iterable[SavedJob] = ()  # in order of id
    runs: Iterable[Run] = ()  # in order of number
    operations: Iterable[tuple[Operation, list[OperationStep]]] = ()
    charges: Iterable[tuple[str, float, float]] = ()  # for fair share: user, amount and time


class Core:
    def __init__(self, settings: MasterSettings, saved: Saved, now: Now) -> None:
        self.state = state = State(settings, saved.cluster, saved.charges, now)
        state.cluster.whole_needs_from = (
            state.cluster.whole_needs_from or state.cluster.last_job + 1
        )
        for record, highest_sent in saved.hosts:
            state.add_host(record, highest_sent)
        # All of them first: after qalter, a job may wait for a later one.
        state.jobs.update((job.id, _revive(state, job)) for job in saved.jobs)
        for job in state.jobs.values():
            state.add_job(job)
        for run in saved.runs:
            state.add_run(state.jobs[run.id.job], run)
            for name, allocation in run.shares.items():
                if allocation.abandoned:
                    runs.await_lease(state, run, state.hosts[name])
        self.operations = Operations(state, saved.operations)
        self.scheduler = Scheduler(state, self.operations.prepare_start, runs.start_run)
        self._ticked_at = now.monotonic

    @property
    def busy(self) -> bool:
        """Whether `work` has more to do."""
        state = self.state
        placing = self.scheduler.busy and not state.starts_nothing
        is_behind = self.operations or state.met_dependencies or state.name_waits.busy
        return placing or (bool(is_behind or state.task_waits.busy) and not state.halted)

    @property
    def has_instructions(self) -> bool:
        return self.state.out != _NO_INSTRUCTIONS or bool(self.operations)

    def take(self) -> Outbox:
        self.operations.store_progress()
        out, self.state.out = self.state.out, Outbox()
        return out

    # Hosts

    def admit(self, keys: dict[str, str], now: Now) -> None:
        hosts.admit(self._at(now), keys)

    def report(self, route: bytes, name: str, report: Report, now: Now) -> None:
        host_sessions.on_report(self._at(now), route, name, report)

    def status(self, route: bytes, status: RunStatus, now: Now) -> None:
        state = self._at(now)
        host = state.sessions[route]
        # After a restore, a Forget must wait until the host's runs have been adopted.
        if state.cluster.halted or host.highest_sent < state.cluster.restored_at:
            return
        (runs.on_status_while_stalled if state.stalled else runs.on_status)(state, host, status)

    def fail_undispatched(self, run: RunId, why: str) -> None:
        """For a new run that no host has been told of."""
        if run in self.state.runs:
            runs.fail_undispatched(self.state, self.state.runs[run], why)

    def disconnected(self, route: bytes, never_sent: list[RunId], now: Now) -> None:
        state = self._at(now)
        if host := state.sessions.get(route):
            host_sessions.close_session(state, host, "the connection is closed or full")
            for run_id in never_sent:
                if (run := host.runs.get(run_id)) and not run.shares[host.name].phase:
                    runs.on_absent(state, run, host)

    # Users. Each raises RefusedError before it changes anything.

    def submit(
        self, user: User, host: str, request: Submit, after: Predecessors, now: Now
    ) -> Submitted:
        state = self._at(now)
        _refuse_if(state.starts_nothing)
        return submit(state, user, host, request, after, self.scheduler)

    def alter(
        self, user: User, host: str, old: JobSpec, request: Alter, after: Predecessors, now: Now
    ) -> Altered:
        state = self._at(now)
        _refuse_if(state.starts_nothing)
        return alter(state, user, host, state.jobs[request.job], old, request, after)

    def control(self, user: User, host: str, control: Control, now: Now) -> None:
        state = self._at(now)
        if state.stalled and not state.cluster.halted and control.action == Action.DELETE:
            killed = kill_unstored(state, user, host, control)
            raise RefusedError(
                Problem.UNREACHABLE,
                f"running tasks told to end: {killed}. But qmaster cannot store the deletion, so "
                f"repeat it later: {state.stalled}",
            )
        _refuse_if(state.halted)
        self.operations.begin(user, host, control)

    def set_host_state(self, user: User, request: SetHostState, now: Now) -> Done:
        self._require_manager(user, "change a host's state")
        hosts.set_state(self._running_at(now), request, user.name)
        return Done()

    def set_queue_state(
        self, user: User, host: str, request: SetQueueState, now: Now
    ) -> QueuesChanged:
        self._require_manager(user, "disable or enable a queue")
        return set_queue_state(self._running_at(now), request, user.name, host)

    def advertise(self, user: User, request: Advertise, now: Now) -> Done:
        self._require_manager(user, "advertise hosts")
        count = hosts.advertise(self._running_at(now), request)
        return Done(text=f"{count} of {len(request.hosts)} hosts are recorded as offline")

    def restore(self, user: User, host: str, request: Restore, now: Now) -> Done:
        self._require_manager(user, "restore the cluster")
        state = self._at(now)
        if state.stalled:
            raise RefusedError(Problem.UNREACHABLE, state.stalled)
        if not state.cluster.halted:
            return Done(text="the master is not halted, so there is nothing to restore")
        summary = (
            f"the runs on the hosts are adopted, new ids start well ahead, and the backup's "
            f"{len(state.jobs)} jobs are held, since they may have run: `qrls` or `qdel` them"
        )
        if request.dry_run:
            return Done(text=f"if you go on, {summary}")
        hold = Control(action=Action.HOLD, users=["*"], id=f"restore {state.cluster.last_run}")
        self.operations.begin(user, host, hold, for_owners=True)
        restore.resume(state)
        return Done(text=summary)

    # Time

    def tick(self, now: Now) -> None:
        """Call every TICK_SECONDS."""
        state = self._at(now)
        # Time for which the master itself was stopped says nothing about the hosts.
        elapsed = min(now.monotonic - self._ticked_at, 4 * TICK_SECONDS)
        self._ticked_at = now.monotonic
        hosts.check_hosts(state, elapsed)
        retries.end_pauses(state)
        self.scheduler.tick()
        if not state.halted:
            runs.expire_leases(state)
        for _ in range(min(_START_TIMES_PER_TICK, len(state.start_times))):
            if state.start_times[0][0] > now.wall:
                break
            state.meet_dependency(heapq.heappop(state.start_times)[1])

    def work(self, now: Now) -> None:
        """A bounded amount of bulk work and placement. Call after a turn's events."""
        state = self._at(now)
        if state.halted:
            return
        if self.operations:
            self.operations.advance()
        for _ in range(min(_SUCCESSORS_PER_SLICE, len(state.met_dependencies))):
            state.meet_dependency(state.met_dependencies.popleft())
        state.name_waits.advance()
        state.task_waits.advance()
        if not state.short_of_room:
            self.scheduler.work()

    def configure(self, settings: MasterSettings, now: Now) -> None:
        self._at(now).configure(settings)
        self.scheduler.reset()

    def _at(self, now: Now) -> State:
        self.state.now = now
        return self.state

    def _running_at(self, now: Now) -> State:
        _refuse_if(self.state.halted)
        return self._at(now)

    def _require_manager(self, user: User, purpose: str) -> None:
        if not self.state.is_manager(user):
            text = f"{user.name} must be a manager to {purpose}; `qconf -sm` lists the managers"
            raise RefusedError(Problem.DENIED, text)


def _refuse_if(problem: str) -> None:
    if problem:
        raise RefusedError(Problem.UNREACHABLE, f"qmaster cannot take this request: {problem}")


def _revive(state: State, saved: SavedJob) -> Job:
    unfinished, held, failed, restarted, *holds = saved.progress
    return Job(
        id=saved.id,
        name=saved.name,
        owner=state.owner_for(saved.owner),
        submit_host=sys.intern(saved.submit_host),
        submitted_at=saved.submitted_at,
        priority=saved.priority,
        session=sys.intern(saved.session),
        job_class=state.job_class_for(saved.needs),
        rules=saved.rules,
        unfinished=unfinished,
        held=held,
        failed=failed,
        restarted=restarted,
        holds=tuple(holds) or None,
        kib=saved.kib,
    )
