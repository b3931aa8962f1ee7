"""The process that the caller sees: it starts the shepherd, passes signals on, and reports."""

import _thread
import os
import select

from ...common.containment import Container
from ...common.errors import UserError
from ...common.linux import syscalls
from ...common.linux.syscalls import signal
from ...common.protocol.execd_shepherd import TaskState
from ...common.protocol.tasks import ProcessNote, Reason, TaskResult
from ...common.records import FormatError
from ...shepherd.standalone import (
    ENDED_BY_US,
    FORWARDED_SIGNALS,
    OUTPUT_TIMEOUT,
    Command,
    remove_when_empty,
)
from ...shepherd.supervise.rules import Rules
from ..endings import OWN_FAILURE
from . import report
from .container import make_container
from .options import HELP, Options
from .streams import Detour, reserve_standard_descriptors

_JOB_CONTROL = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_USUAL_GRACE = 5.0


def main(arguments: list[str]) -> int:
    try:
        options = Options(arguments)
        if options.help:
            print(HELP)
            return 0
        # Nothing is buffered, and tidying up the interpreter would add a tenth to our cost.
        os._exit(_run(options))
    except UserError as error:
        raise UserError(str(error), OWN_FAILURE) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        text = f"cannot supervise the command: {error.strerror}; check memory and process limits"
        raise UserError(text, OWN_FAILURE) from None


def _run(options: Options) -> int:
    reserve_standard_descriptors()
    parent = _open_parent() if options.die_with_parent else None
    report_file = None if options.report is None else report.ReportFile(options.report)
    junit_file = None if options.junit is None else report.JunitFile(options.junit)
    detour = Detour(options.watch.needs_output)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, exit statuses would be discarded
    mask = syscalls.block_all_signals()
    root, container = make_container(options)
    missing = root.guarantees_missing() if options.verbose or report_file else []
    if options.verbose:
        report.describe_backend(container, missing)

    attendant = _Attendant(options, container, detour, mask, parent)
    result, stuck = attendant.wait()

    def write_reports(status: int, again: bool = False) -> str:
        failure = ""
        if report_file and (report_file.is_own_file or not again):
            about = (container.ref.backend, missing, attendant.autopsy_data)
            failure = report_file.write(options, result, stuck, status, *about)
        if junit_file and (junit_file.is_own_file or not again):
            failure = junit_file.write(options, result, status) or failure
        return failure

    status = report.status_of(result, stuck)
    failure = write_reports(status)  # first, since a slow reader may hold up what follows
    attendant.restore_signals()
    if not stuck and not attendant.wait_for_output() and not status:
        failure = "the command succeeded, but some of its output could not be written"
        write_reports(OWN_FAILURE, again=True)
    if failure:
        status = OWN_FAILURE
    if stuck or result.reason in ENDED_BY_US:  # a stalled reader of stderr may be the hang
        _exit_after(OUTPUT_TIMEOUT, status)
    attendant.finish_showing()
    report.explain(result, stuck)
    if failure:
        report.say(failure)
    if options.verbose:
        report.describe_usage(result)
    if result.signal == signal.SIGINT and attendant.interrupted:
        # A shell ends its loop or script after Ctrl-C only if its child died of the signal.
        os.kill(os.getpid(), signal.SIGINT)
    return status


def _open_parent() -> int | None:
    """A pidfd, since the parent-death signal comes even if only the thread that forked us ends."""
    parent = os.getppid()
    try:
        pidfd = syscalls.pidfd_open(parent)
    except OSError:  # an old kernel, a seccomp filter, or a parent outside our pid namespace
        syscalls.die_with(parent)
        return None
    if os.getppid() != parent:
        raise UserError("the process that started nostray has died, so the command does not start")
    return pidfd


def _is_heeded(number: int, mask: set[int]) -> bool:
    """Whether our caller left this signal to have an effect."""
    return number not in mask and signal.getsignal(number) != signal.SIG_IGN


def _exit_after(seconds: float, status: int) -> None:
    signal.signal(signal.SIGALRM, lambda *_: os._exit(status))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.setitimer(signal.ITIMER_REAL, seconds)


class _Attendant:
    def __init__(
        self,
        options: Options,
        container: Container,
        detour: Detour,
        mask: set[int],
        parent: int | None,
    ) -> None:
        self.interrupted = False
        self.autopsy_data = ""
        self._format = report.autopsy_format()
        self._detour = detour
        self._mask = mask
        self._autopsy = self._unshown = ""
        self._showing = _thread.allocate_lock()
        rules = Rules(
            limits=options.limits,
            watch=options.watch,
            grace=_USUAL_GRACE if options.grace is None else options.grace,
            ends_on_sigterm=options.grace is not None and _is_heeded(signal.SIGTERM, mask),
            standalone=True,
            stdin=detour.link_of(0),
            outputs=[detour.link_of(1), detour.link_of(2)],
        )
        argv = [os.fsencode(word) for word in options.command]
        program = argv[0]
        if options.argv0 is not None:
            argv[0] = os.fsencode(options.argv0)
        self._command = Command(program, argv, container, rules, detour, mask, parent)
        try:
            self._states = self._command.start()
        except OSError:
            container.remove()
            raise
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _JOB_CONTROL - mask)

    def wait(self) -> tuple[TaskResult, list[ProcessNote]]:
        """Until the tree is empty, or is known to have processes that SIGKILL does not end."""
        signals = syscalls.open_signals(*FORWARDED_SIGNALS, signal.SIGWINCH)
        poll = select.poll()
        for fd in (signals, self._states.fileno()):
            poll.register(fd, select.POLLIN)
        while True:
            ready = dict(poll.poll())
            self._pass_on(syscalls.read_signals(signals))
            if self._states.fileno() not in ready:
                continue
            for state in self._receive():
                result = state.result or (state.provisional if state.stuck else None)
                found = state.findings
                self.autopsy_data = found.data if found else ""
                is_warning = not (found and found.before_kill)
                self._show(result.autopsy if result else state.autopsy, is_warning)
                if result:
                    return result, state.stuck

    def restore_signals(self) -> None:
        """The command is over, so a signal can have its usual effect on us again."""
        syscalls.read_signals(syscalls.open_signals(*FORWARDED_SIGNALS))
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def wait_for_output(self) -> bool:
        """Returns whether all of it could be written."""
        os.waitpid(self._command.guard, 0)
        return not self._command.output_lost[0]

    def _pass_on(self, received: set[int]) -> None:
        self.interrupted |= signal.SIGINT in received
        for number in received:
            if number == signal.SIGWINCH:
                self._detour.follow_window()
            else:
                self._command.forward(number)

    def _receive(self) -> list[TaskState]:
        try:
            states = self._states.receive()
        except FormatError:  # the shepherd died in mid-message, and the guard's followed
            states = None
        if states is None:
            return [self._do_without_supervisors()]
        return [state for state in states if isinstance(state, TaskState)]

    def _do_without_supervisors(self) -> TaskState:
        container = self._command.container
        ended = container.folder and remove_when_empty(container, kill=True)
        detail = "its shepherd and its keeper are both gone"
        result = TaskResult(
            reason=Reason.SHEPHERD_LOST,
            detail=detail if ended else f"{detail}, and its processes may still be running",
        )
        return TaskState(shepherd_pid=0, owner_uid=os.getuid(), result=result)

    def _show(self, autopsy: str, is_warning: bool) -> None:
        """From a thread, or a full stderr would hold up signals, the report and our exit."""
        if not autopsy or autopsy == self._autopsy:
            return
        self._autopsy, self._unshown = autopsy, self._format(autopsy, is_warning)
        if self._showing.acquire(blocking=False):
            try:
                _thread.start_new_thread(self._say_and_release, (self._unshown,))
            except RuntimeError:  # at the limit on processes
                self._say_and_release(self._unshown)
            self._unshown = ""

    def _say_and_release(self, text: str) -> None:
        report.show(text)
        self._showing.release()

    def finish_showing(self) -> None:
        with self._showing:
            if self._unshown:
                report.show(self._unshown)
