"""The life of one tree, from its start until it is proven empty. `phases` has its outline."""

import os
import select
import time
from collections.abc import Callable

from ...common.containment import Container
from ...common.jobs.stopping import NEVER, decide_stop
from ...common.linux import syscalls
from ...common.linux.syscalls import signal
from ...common.protocol.autopsy import AutopsyResult
from ...common.protocol.execd_shepherd import Examine, Stop, Suspend, TaskState, TimeLimits
from ...common.protocol.tasks import (
    NO_WARNING,
    LaunchStep,
    Reason,
    TaskResult,
)
from ...common.records import Record
from ..loop import EventLoop
from ..start.spawn import FirstProcess, Program
from ..start.stdio import Handover
from ..tree import Tree
from ..watch import watchdog
from ..watch.memory import MemoryWatch
from ..watch.output import OutputWatch
from . import phases
from .examiner import Examiner
from .graceful import GracefulSignal
from .leftovers import Leftovers
from .outcome import ResultBuilder
from .rules import Rules
from .suspension import Suspension

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..start.fast_spawn import QuickStart

STUCK_AFTER = 5.0

_OTHER_HOSTS_READ_IN = 3.0
_FIRST_RETRY, _SLOWEST_RETRY = 0.002, 1.0
_GRACE_POLL = 0.1  # a process that was put in the container from outside sends us no SIGCHLD
_KEPT_POLL = 1.0
_SHARED_FLAGS = {watchdog.IDLE: "idle", watchdog.SILENCE: "silent", watchdog.GPU_IDLE: "gpus_idle"}
_HARD_LIMITS = (watchdog.TIMEOUT, watchdog.CPU_TIME)
_NOTICES = (signal.SIGUSR1, signal.SIGUSR2)


class Supervisor:
    """The caller is a subreaper with all signals blocked. It turns the loop and reads `state`."""

    def __init__(
        self,
        loop: EventLoop,
        container: Container,
        rules: Rules,
        *,
        before_judging: Callable[[], None] = lambda: None,
        on_first_stopped: Callable[[bool], None] = lambda _: None,
        on_gpu_warning: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.phase = phases.NEW
        self.state = TaskState(
            shepherd_pid=os.getpid(), owner_uid=rules.owner.uid if rules.owner else os.getuid()
        )
        self.tree = Tree(container)
        self.first: FirstProcess | None = None
        self.output: OutputWatch | None = None  # of what passes through a pipe or terminal
        self.watchdog = watchdog.Watchdog(
            loop,
            self.tree,
            rules.watch,
            rules.limits.cpu_time,
            self._rule_changed,
            shared=rules.shared_watch,
            owner=rules.owner,
        )
        self._loop = loop
        self._rules = rules
        self._before_judging = before_judging
        self._on_first_stopped = on_first_stopped
        self._on_gpu_warning = on_gpu_warning
        self._memory = MemoryWatch(loop, container, self._ran_out_of_memory)
        self._result_builder = ResultBuilder(
            self.tree, rules.limits, self._memory, rules.memory_share
        )
        self._graceful = GracefulSignal(loop, self.tree, rules.stdin)
        self._leftovers = Leftovers(loop, self.tree, rules.stdin)
        self._suspension = Suspension(loop, self.tree, self._suspension_changed)
        self._examiner = Examiner(loop, self.tree, rules)
        self._deadline = NEVER  # for SIGKILL
        self._sigchld = syscalls.open_signals(signal.SIGCHLD)
        loop.watch(self._sigchld, self._reap)

    def close(self) -> None:
        os.close(self._sigchld)
        if self.first:
            self.first.line.close()

    def _update(self, **changes: object) -> None:
        self.state = self.state.replace(**changes)

    def _step(self, event: str) -> bool:
        """Returns whether the event counts in the present phase."""
        following = phases.TRANSITIONS[event][self.phase]
        self.phase = following or self.phase
        return following is not None

    # Starting

    def start(
        self,
        program: Program,
        routes: dict[int, int],
        quick: "QuickStart | None" = None,
        handover: Handover | None = None,
    ) -> None:
        """Output to be watched passes along `routes`, or goes to files, which are followed."""
        if not self._step(phases.START):
            return
        self._program = program
        self._result_builder.begin()
        try:
            if routes:
                self.output = self._new_output_watch()
                self.output.pass_through(routes, handover)
            self.first = FirstProcess(self.tree.container, program, quick)
        except OSError as error:
            self.refuse(f"can't start a process: {error.strerror}; check memory and process limits")
            return
        self._examiner.first, self._examiner.output = self.first, self.output
        self._update(pid=self.first.pid, exited=False)
        if self._rules.watch.needs_output:
            self._loop.watch(self.first.line.fileno(), self._await_exec)
        elif quick and (quick.own_oom_score or quick.pipes):  # the line closes at the exec
            self._loop.watch(self.first.line.fileno(), self._await_exec, select.POLLHUP)
        self.watchdog.resume()

    @property
    def may_start_again(self) -> bool:
        """After a quick start, until it is known to have reached the job."""
        waiting = not (self.state.exited or self.state.result)
        return waiting and self.first is not None and self.first.may_need_ordinary_start()

    def refuse(self, detail: str) -> None:
        """Start nothing, through the host's fault."""
        self._finish(
            TaskResult(reason=Reason.LAUNCH_FAILED, failed_step=LaunchStep.HOST, detail=detail)
        )

    def _new_output_watch(self) -> OutputWatch:
        self.watchdog.outputs.append(OutputWatch(self.tree, self._rules.watch.done_when))
        return self.watchdog.outputs[-1]

    def _await_exec(self) -> None:
        assert self.first
        if not self.first.read_reports():
            return
        self._loop.unwatch(self.first.line.fileno())
        wanted = self._rules.watch.needs_output and self.phase == phases.RUNNING
        if wanted and self.first.outputs and self._rules.owner:
            interval = watchdog.sampling_interval(self._rules.watch)
            try:
                self._new_output_watch().follow(self.first.outputs, self._rules.owner, interval)
            except OSError:  # the watch then counts as failed, and the job runs on
                pass

    # Orders

    def handle(self, order: Record) -> None:
        if self.state.result:
            return
        if isinstance(order, Stop):
            self.stop(order, examine=order.reason == Reason.HUNG)
        elif isinstance(order, Examine) and self.phase == phases.RUNNING:
            self._examine(order.detail or "examined on request", self._warn)
        elif isinstance(order, Suspend) and self.phase == phases.RUNNING:
            self._set_suspended(order)
        elif isinstance(order, TimeLimits) and self.phase == phases.RUNNING:
            self._set_time_limits(order)

    def stop(self, order: Stop, *, examine: bool = False) -> None:
        """The first reason stands. A later order can only cut an autopsy or a grace short."""
        if self._step(phases.HURRY):
            self._kill_by(self._decide(order)[1])
        elif self._step(phases.STOP):
            self._result_builder.stop = order
            if self.first is None:
                self._finish(TaskResult(reason=order.reason, detail=order.detail))
            elif examine:
                self._examiner.cut_short()
                self._examine(order.detail or order.reason, self._signal_after_autopsy)
            else:
                self._signal(*self._decide(order))

    def _decide(self, order: Stop, *, examined: bool = False) -> tuple[int, float]:
        watch, now = self._rules.watch, time.monotonic()
        usual = self._rules.grace if self._rules.standalone else None
        return decide_stop(order, watch, now, self._deadline, examined=examined, usual_grace=usual)

    def terminate(self, detail: str, group_told: int | None) -> None:
        """As at a time limit. The sender may have signalled one process group itself."""
        self._graceful.group_told = group_told
        self.stop(Stop(reason=Reason.SIGNAL, detail=detail))

    def signal_first(self, number: int, send: Callable[[int, int], None]) -> None:
        """Its pid, and its group's, cannot be reused before we have reaped it."""
        if self.first and not self.state.exited:
            try:
                send(self.first.pid, number)
            except (ProcessLookupError, PermissionError):
                pass

    def _set_suspended(self, order: Suspend) -> None:
        watch = self._rules.watch
        self.watchdog.count_pauses(order.clock_runs)
        if not order.suspended:
            self._suspension.resume()
        elif not self._suspension.wanted:
            if watch.notify:
                self.signal_first(signal.SIGUSR1, os.killpg)
            self._suspension.suspend(watch.notify_delay if watch.notify else 0)

    def _suspension_changed(self, suspended: bool) -> None:
        self._update(suspended=suspended)
        self._examiner.suspended = suspended
        if suspended:
            self.watchdog.pause()
        elif self.phase == phases.RUNNING:
            self.watchdog.resume()

    # The watchdog

    def _set_time_limits(self, limits: TimeLimits) -> None:
        if self.watchdog.set_time_limits(limits):
            self._loop.cancel(self._enforce_soft_limit)
            self._result_builder.soft_limit = ""

    def _rule_changed(self, rule: str, detail: str | None) -> None:
        if self._rules.shared_watch and rule in _SHARED_FLAGS:
            self._update(**{_SHARED_FLAGS[rule]: detail is not None})
        elif detail is None:
            return
        elif self.phase != phases.RUNNING:
            stop = self._result_builder.stop
            if rule in _HARD_LIMITS and stop and stop.reason == Reason.DELETED:
                self._kill()  # or a deletion with a long grace would be a way round the limit
        elif rule == watchdog.SOFT_TIMEOUT:
            self._result_builder.soft_limit = detail
            self.signal_first(signal.SIGUSR1, os.killpg)
            self._loop.after(self._rules.watch.notify_delay, self._enforce_soft_limit)
        elif rule in _HARD_LIMITS:
            self.stop(Stop(reason=Reason.TIME_LIMIT, detail=detail), examine=True)
        elif rule == watchdog.GPU_UNKNOWN:
            self._warn(detail)
        elif rule == watchdog.GPU_WARNING:
            self._examine(detail, self._warn)
            self._on_gpu_warning(detail)
        elif self._rules.watch.warn_only:
            self._examine(detail, self._warn)
        else:
            self.stop(Stop(reason=Reason.HUNG, detail=detail), examine=True)

    def _ran_out_of_memory(self) -> None:
        """With no grace: what is left would carry on with half a result."""
        self.stop(Stop(reason=Reason.OUT_OF_MEMORY, signal=NO_WARNING))

    def _enforce_soft_limit(self) -> None:
        if self.phase == phases.RUNNING:
            self._result_builder.stop = Stop(
                reason=Reason.TIME_LIMIT, detail=self._result_builder.soft_limit
            )
            self._kill()

    # Autopsies

    def examine_on_request(self, with_data: bool, answer: Callable[[AutopsyResult], None]) -> None:
        """It leaves no trace in the state or the result."""
        if not self.first or self.state.result:
            answer(AutopsyResult())
        else:
            self._examiner.answer(with_data, answer)

    def _examine(self, detail: str, then: Callable[[str], None]) -> None:
        def done(findings: AutopsyResult) -> None:
            self._result_builder.autopsy = findings.text
            self._update(findings=findings.replace(before_kill=self.phase != phases.RUNNING))
            then(findings.text)

        self._examiner.examine(detail, done)

    def _warn(self, text: str) -> None:
        self._update(autopsy=text)

    def _signal_after_autopsy(self, text: str) -> None:
        if self._rules.standalone:  # shown at once, since a CI runner may not wait out the grace
            self._warn(text)
        if self._rules.shared_watch:  # the first rank to die takes the other hosts' with it
            self._loop.after(_OTHER_HOSTS_READ_IN, self._signal_examined)
        else:
            self._signal_examined()

    def _signal_examined(self) -> None:
        if self._result_builder.stop:
            self._signal(*self._decide(self._result_builder.stop, examined=True))

    # Ending

    def _signal(self, number: int, deadline: float) -> None:
        if number == signal.SIGKILL or not 0 < number < signal.NSIG:
            self._kill()
        elif self._step(phases.NOTIFY if number in _NOTICES else phases.SIGNAL):
            self._suspension.resume()
            if number in _NOTICES:  # as in Grid Engine; mpirun passes them on by itself
                self.signal_first(number, os.killpg)
            elif self.first:
                self._graceful.send(number, self.first.pid, deadline)
            self._kill_by(deadline)

    def _kill_by(self, deadline: float) -> None:
        self._deadline = min(deadline, self._deadline)
        self._loop.after(self._deadline - time.monotonic(), self._kill)

    def _kill(self) -> None:
        if not self._step(phases.KILL):
            return
        self._killing_since = time.monotonic()
        self._leftovers.cancel()
        self._graceful.cancel()
        if not self.state.exited:  # otherwise it concludes behind the kill
            self._examiner.cut_short()
        if not self._result_builder.stop:
            self._leftovers.remember(self.tree.members())
        self.tree.kill()
        self._suspension.resume()
        self._loop.after(_FIRST_RETRY, self._kill_again)

    def _kill_again(self) -> None:
        self._reap()
        if self.state.result:
            return
        waited = time.monotonic() - self._killing_since
        self._loop.after(min(max(waited, 5 * _FIRST_RETRY), _SLOWEST_RETRY), self._kill_again)
        self.tree.kill()
        if waited >= STUCK_AFTER and (stuck := self.tree.notes()) != self.state.stuck:
            self._update(stuck=stuck, provisional=self._result())

    def _reap(self) -> None:
        syscalls.read_signals(self._sigchld)
        ended = None
        for pid, status in self.tree.reap():
            if self.first and pid == self.first.pid and not self.state.exited:
                if os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
                    self._on_first_stopped(os.WIFSTOPPED(status))
                else:
                    self._update(exited=True)
                    ended = status
        if ended is not None:
            self._before_judging()  # execd sends a Stop, then kills: that SIGKILL is not the job's
            if self.first and self.first.needs_ordinary_start() and self.phase == phases.RUNNING:
                self._loop.unwatch(self.first.line.fileno())
                self.first.line.close()
                self.start(self._program, {})
                return
            self._result_builder.first_ended(ended)
        if self.state.result:
            return
        if self.state.exited and self.tree.is_empty():
            self._finish(self._result())
        elif self.phase == phases.KILLING:
            self.tree.kill_children()
        elif self.state.exited and self._rules.keeps_leftovers and self.phase == phases.RUNNING:
            self._loop.after(_KEPT_POLL, self._reap)
            if ended is not None:
                self._update(provisional=self._result())
        elif self.state.exited:
            self._loop.after(_GRACE_POLL, self._reap)
            if ended is not None and self._step(phases.EXIT):
                self._end_leftovers(ended)

    def _end_leftovers(self, status: int) -> None:
        now = time.monotonic()
        grace = min(self._rules.grace, self._deadline - now)
        self._suspension.resume()
        self.watchdog.pause()
        if grace > 0 and (self._rules.standalone or not os.WIFSIGNALED(status)):
            self._leftovers.ask_to_end(grace)
            self._kill_by(now + grace)
        elif self._rules.shared_watch and not self._result_builder.stop:
            # The news goes out first, or the other hosts would wait for this tree to die.
            self._leftovers.remember(self.tree.members())
            self._update(provisional=self._result())
            self._kill_by(now + _FIRST_RETRY)
        else:
            self._kill()

    def _result(self) -> TaskResult:
        assert self.first
        self.first.read_reports()
        return self._result_builder.result(self.first.failure, self._leftovers)

    def _finish(self, result: TaskResult) -> None:
        if not self._step(phases.FINISH):
            return
        self._loop.cancel(self._kill, self._kill_again, self._reap, self._enforce_soft_limit)
        self._leftovers.cancel()
        self._graceful.cancel()
        self._memory.close()
        self._suspension.resume()
        self.watchdog.pause()
        self._examiner.conclude()
        if self._result_builder.autopsy:
            result = result.replace(autopsy=self._result_builder.autopsy)
        for output in self.watchdog.outputs:
            output.finish()
        self._update(result=result, stuck=[], provisional=None)
