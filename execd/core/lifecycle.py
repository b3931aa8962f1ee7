"""Takes one run through its `stages`. No I/O: each step follows from the run's present state."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ...common.ids import Name
from ...common.jobs.stopping import KILL_NOW, NEVER, as_decided, decide_stop, stop_of
from ...common.protocol.execd_shepherd import Stop
from ...common.protocol.master_execd import Kill
from ...common.protocol.qrsh import StartTask
from ...common.protocol.tasks import LaunchStep, Reason, TaskResult, Watch
from . import stages
from .events import (
    ContinueShepherd,
    HealthChanged,
    Instruction,
    KillContainer,
    LaunchTask,
    RecordEnding,
    Remove,
    RestoreRecord,
    TellMaster,
    TellShepherd,
    WakeAt,
)
from .model import EPILOG, MASTER_TASK, PE_START, PE_STOP, PROLOG, TEARDOWN, Allocation, Run, Task

_FIRST_TIMEOUT_SECONDS = 0.5
_LONGEST_TIMEOUT_SECONDS = 30.0


@dataclass(frozen=True)
class LocalHost:
    """What the core needs to know of its host."""

    name: str
    cluster: str
    boot_id: str
    spool_id: str
    gpus: tuple[str, ...] = ()
    gpu_ids: dict[str, str] = field(default_factory=dict)  # by every name that each GPU has
    denies_gpus: bool = False
    cores: tuple[tuple[int, ...], ...] = ()  # of each, its threads
    has_prolog: bool = False
    has_epilog: bool = False

    @property
    def epoch(self) -> str:
        return f"{self.boot_id}/{self.spool_id}"


class Lifecycle:
    def __init__(self, host: LocalHost) -> None:
        self.host = host
        self.now = 0.0
        self.sick = ""
        self.instructions: list[Instruction] = []

    def emit(self, instruction: Instruction) -> None:
        self.instructions.append(instruction)

    def set_health(self, problem: str) -> None:
        if bool(problem) != bool(self.sick):
            self.emit(HealthChanged(problem))
        self.sick = problem

    def advance(self, run: Run) -> None:
        if not run.kill:
            self._end_if_due(run)
        if self.now >= run.force_at:
            self._force(run)
        stage = None
        while stage != run.stage:  # a stage's work may also end the run
            stage = run.stage
            if (work := _WORK.get(stage)) and work(self, run):
                run.step(stages.WORK_DONE)
        if not run.kill:
            self._judge_again_in_time(run)
        status = run.status(self.now)
        if run.reported is None or vars(status) != vars(run.reported):
            run.reported = status
            self.emit(TellMaster(status))

    def launch(self, run: Run, name: Name, request: StartTask | None = None) -> None:
        assert run.dispatch
        earlier = run.tasks.get(name)
        run.tasks[name] = Task(
            name, request=request, launches=earlier.launches + 1 if earlier else 1
        )
        allocation = Allocation(dispatch=run.dispatch, devices=run.devices)
        lease = None if name in TEARDOWN else run.lease_until
        self.emit(LaunchTask(allocation, name, request, lease))

    def stop(self, run: Run, task: Task, order: Stop, stored: float = NEVER) -> None:
        """Does nothing unless it brings the deadline forward. `stored` is from an earlier execd."""
        if not task.is_job:  # neither a user's signal nor a job's delay is for root's prolog
            order = Stop(reason=order.reason, detail=order.detail)
        watch = run.watch if task.is_job else Watch()
        first, deadline = decide_stop(order, watch, self.now, stored)
        if task.has_shepherd and deadline < task.deadline:
            task.deadline = deadline
            self.emit(
                TellShepherd(run.id, task.name, as_decided(order, first, deadline - self.now))
            )
            self._force_by(run, deadline + _FIRST_TIMEOUT_SECONDS)

    def send_back(self, run: Run, why: str) -> None:
        if not run.kill:
            run.sent_back = True
            self.end(run, Kill(run=run.id, reason=Reason.LAUNCH_FAILED, detail=why))

    def end(self, run: Run, kill: Kill, stored: float = NEVER) -> None:
        """Begin the run's end. The first cause stands; a later order can only hurry it."""
        if not run.step(stages.END) and (kill.echo or run.stage != stages.STOPPING):
            return
        order = stop_of(kill)
        _, deadline = decide_stop(order, run.watch, self.now, stored)
        if deadline >= run.deadline:
            return
        run.kill, run.deadline = run.kill or kill, deadline
        master = run.tasks.get(MASTER_TASK)
        # A master task's result says as much.
        if run.has_record and not (master and master.over and not run.sent_back):
            self.emit(RecordEnding(run.kill, run.sent_back, deadline))
        shepherded = [task for task in run.tasks.values() if task.has_shepherd]
        for task in shepherded:
            if task.name not in TEARDOWN:
                self.stop(run, task, order, deadline)
        # After the Stop, so that a shepherd knows the cause when its task dies.
        if shepherded and deadline <= self.now and run.tasks.keys().isdisjoint(TEARDOWN):
            self.emit(KillContainer(run.id))

    def _force_by(self, run: Run, time: float) -> None:
        if time < run.force_at:
            run.force_at = time
            self.emit(WakeAt(run.id, time))

    def _force(self, run: Run) -> None:
        """Kills for the shepherds that are late, and again each time they are twice as late."""
        told = [task for task in run.tasks.values() if task.has_shepherd and task.deadline < NEVER]
        late = [task for task in told if self.now >= task.deadline + _FIRST_TIMEOUT_SECONDS]
        for task in late:
            self.emit(TellShepherd(run.id, task.name, KILL_NOW))
            self.emit(ContinueShepherd(run.id, task.name))
            if self.now < run.deadline:
                self.emit(KillContainer(run.id, task.name))
        if late and self.now >= run.deadline:
            self.emit(KillContainer(run.id))
        run.force_at = NEVER
        self._force_by(run, min((self._next_look(task) for task in told), default=NEVER))

    def _next_look(self, task: Task) -> float:
        lateness = min(self.now - task.deadline, _LONGEST_TIMEOUT_SECONDS)
        first = task.deadline + _FIRST_TIMEOUT_SECONDS
        return first if first > self.now else self.now + lateness

    def _end_if_due(self, run: Run) -> None:
        master = run.tasks.get(MASTER_TASK)
        if master and master.over:
            # An interactive job's shepherd stays until its client has all the output.
            self._end_with(run, MASTER_TASK)
        elif doomed := _early_result(run):
            run.early_result = doomed
            self.end(run, Kill(run=run.id, reason=doomed.reason, detail=doomed.detail))
        elif run.lease_until is not None and self.now >= run.lease_until:
            detail = "the master did not renew this rerunnable job's lease in time"
            self.end(run, Kill(run=run.id, reason=Reason.LEASE_EXPIRED, detail=detail))

    def _judge_again_in_time(self, run: Run) -> None:
        """One timer serves however many slave tasks end before it."""
        due = [time for time in run.earliest_hangs().values() if time > self.now]
        if due and not self.now < run.judged_again_at <= min(due):
            run.judged_again_at = min(due)
            self.emit(WakeAt(run.id, run.judged_again_at))

    # Each stage's work. It is repeated at every event, until it returns True.

    def _see_through(self, run: Run, name: Name, due: object) -> bool:
        """Launch a hook once, if it is due. Returns whether there is no more to wait for."""
        if due and name not in run.tasks:
            self.launch(run, name)
        return name not in run.tasks or run.tasks[name].over

    def _prolog(self, run: Run) -> bool:
        if not (run.dispatch and self._see_through(run, PROLOG, self.host.has_prolog)):
            return False
        if PROLOG not in run.tasks and not run.no_prolog:
            # It was removed since the admission. If it is put back, it is not for this run.
            record = Allocation(dispatch=run.dispatch, devices=run.devices, no_prolog=True)
            self.emit(RestoreRecord(record.replace(made_again=run.record_was_lost)))
        if problem := hook_problem(run, PROLOG):
            if not run.verdict_of(PROLOG):
                self.set_health(problem)
            self.send_back(run, problem)
        return not problem

    def _may_start(self, run: Run) -> bool:
        if not run.dispatch or run.head != run.here or run.want.suspended:
            return False
        return run.dispatch.start or run.want.start

    def _pe_start(self, run: Run) -> bool:
        if not (run.dispatch and self._may_start(run)):
            return False
        if not self._see_through(run, PE_START, run.dispatch.start_command):
            return False
        if problem := hook_problem(run, PE_START):
            self._fail_start(run, problem)
        return not problem

    def _master_task(self, run: Run) -> bool:
        if MASTER_TASK not in run.tasks and self._may_start(run):
            self.launch(run, MASTER_TASK)
        return False  # only an end leads on

    def _empty_trees(self, run: Run) -> bool:
        return all(task.over or task.name in TEARDOWN for task in run.tasks.values())

    def _pe_stop(self, run: Run) -> bool:
        began = PE_START in run.tasks or MASTER_TASK in run.tasks
        command = run.dispatch and run.dispatch.stop_command
        due = command and began and _owes_teardown(run) and EPILOG not in run.tasks
        return self._see_through(run, PE_STOP, due)

    def _epilog(self, run: Run) -> bool:
        if not self._see_through(run, EPILOG, self.host.has_epilog and _owes_teardown(run)):
            return False
        if (problem := hook_problem(run, EPILOG)) and not run.verdict_of(EPILOG):
            self.set_health(problem)
        self.emit(Remove(run.id, None))
        return True

    def _fail_start(self, run: Run, problem: str) -> None:
        task = run.tasks[PE_START]
        assert task.result
        step = task.result.failed_step or LaunchStep.HOOK
        task.result = TaskResult(reason=Reason.LAUNCH_FAILED, failed_step=step, detail=problem)
        self._end_with(run, PE_START)

    def _end_with(self, run: Run, name: Name) -> None:
        result = run.result_of(name)
        assert result
        if result.failed_step == LaunchStep.HOST:
            self.set_health(f"job {run.id.label} could not start: {result.detail}")
            self.send_back(run, result.detail)
        else:
            self.end(run, Kill(run=run.id, reason=result.reason, detail=result.detail))


_WORK: dict[str, Callable[[Lifecycle, Run], bool]] = {
    stages.PROLOG: Lifecycle._prolog,
    stages.READY: Lifecycle._may_start,
    stages.PE_START: Lifecycle._pe_start,
    stages.RUNNING: Lifecycle._master_task,
    stages.STOPPING: Lifecycle._empty_trees,
    stages.PE_STOP: Lifecycle._pe_stop,
    stages.EPILOG: Lifecycle._epilog,
}


def _owes_teardown(run: Run) -> bool:
    return run.dispatch is not None and run.has_record and not run.rebooted


def _early_result(run: Run) -> TaskResult | None:
    """Of a batch job's master task that has ended, while SIGKILL is emptying its tree."""
    master = run.tasks.get(MASTER_TASK)
    if not (master and master.state and run.dispatch) or run.dispatch.spec.interactive:
        return None
    result = master.state.provisional
    return result if master.state.exited and result and not result.failed_step else None


def hook_problem(run: Run, name: Name) -> str:
    result = run.result_of(name)
    if result is None or (result.reason == Reason.EXIT and result.exit_code == 0):
        return ""
    how = f"exit code {result.exit_code}" if result.reason == Reason.EXIT else result.reason
    what = "the parallel environment's start command" if name == PE_START else f"the {name}"
    return f"{what} failed for job {run.id.label}: {result.detail or how}"
