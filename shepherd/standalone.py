"""The guard and the shepherd of one command, with no daemon.

    caller ─▶ guard ─▶ shepherd ─▶ command

The caller, the guard and the command share a process group. The shepherd has a session of its
own, so it outlives a SIGKILL to that group; the guard outlives the shepherd. The caller cannot be
the guard, since it may have children from before its exec, as in `nostray run CMD > >(tee log)`.
"""

import _socket
import _thread
import mmap
import os
import select
import time

from ..common.channel import Channel
from ..common.containment import Container
from ..common.linux import syscalls
from ..common.linux.files import read_file
from ..common.linux.procfs import stat_of
from ..common.linux.syscalls import signal
from ..common.protocol.execd_shepherd import Stop, TaskState
from ..common.protocol.tasks import Reason
from .last_resort import with_last_resort
from .loop import EventLoop
from .start.buffering import UNBUFFERED
from .start.child_setup import apply_limits
from .start.spawn import Reporter, execute
from .start.stdio import Stdio
from .supervise.rules import Rules
from .supervise.supervisor import STUCK_AFTER, Supervisor
from .tree import Tree, end_orphaned_tree

# All that end a process by default, but SIGKILL and the two that our own writes can raise.
FORWARDED_SIGNALS = signal.valid_signals() - {
    *(signal.SIGKILL, signal.SIGPIPE, signal.SIGXFSZ),
    *(signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT),
    *(signal.SIGCHLD, signal.SIGURG, signal.SIGWINCH),
}
ENDED_BY_US = (Reason.TIME_LIMIT, Reason.HUNG, Reason.SHEPHERD_LOST)
OUTPUT_TIMEOUT = 5.0

_SENT_TO_GROUP = 0x80
_STOP_SPREADS_IN = 0.2
_EXITS_WITHIN = 1.0


class Command:
    """What the shepherd needs. Make it with all signals blocked, and call `start`."""

    def __init__(
        self,
        program: bytes,
        argv: list[bytes],
        container: Container,
        rules: Rules,
        stdio: Stdio,
        signal_mask: set[int],
        parent: int | None,
    ) -> None:
        """`parent` is a pidfd of a process that the tree must not outlive."""
        self.parent = parent
        self.program = program
        self.argv = argv
        self.container = container
        self.rules = rules
        self.stdio = stdio
        self.signal_mask = signal_mask
        self.caller = os.getpid()
        self.group = os.getpgrp()
        self.output_lost = mmap.mmap(-1, 1)  # its one byte is final when the guard has exited

    def start(self) -> Channel:
        """Returns the source of TaskStates. It ends when the output has all been passed on."""
        ours, theirs = _socket.socketpair()
        signals, self._signals = os.pipe()

        def guard() -> None:
            ours.close()
            os.close(self._signals)
            with_last_resort(self.container.ref, lambda: _keep(self, Channel(theirs), signals))

        self.guard = syscalls.fork_to(guard)
        theirs.close()
        os.close(signals)
        self.stdio.close()
        return Channel(ours)

    def forward(self, number: int) -> None:
        """Pass on a signal that the caller received, unless the command received it too."""
        _tell(self._signals, number)


def _tell(pipe: int, byte: int) -> None:
    try:
        os.write(pipe, bytes([byte]))
    except BrokenPipeError:
        pass


def _keep(command: Command, caller: Channel, signals: int) -> None:
    syscalls.become_subreaper()
    from_guard, to_shepherd = os.pipe()
    finished = mmap.mmap(-1, 1)

    def shepherd() -> None:
        os.close(to_shepherd)
        with_last_resort(command.container.ref, _Shepherd(command, caller, from_guard).run)
        if _thread._count():  # a mute file system can hold one, and so our exit, for ever
            finished[0] = 1
            syscalls.point_at_null(0, 1, 2)
            syscalls.close_descriptors([])

    pid = syscalls.fork_to(shepherd)
    syscalls.set_title("nostray-keeper")
    os.close(from_guard)
    command.stdio.close()
    syscalls.point_at_null(0, 1, 2)
    if status := _pass_signals_until_exit(pid, signals, to_shepherd, finished):
        tree = Tree(command.container)
        result = end_orphaned_tree(tree, status, STUCK_AFTER)
        state = TaskState(shepherd_pid=pid, owner_uid=os.getuid())
        if not tree.is_empty():
            caller.send(state.replace(stuck=tree.notes(), provisional=result))
            tree.kill_and_wait()
        remove_when_empty(command.container)
        caller.send(state.replace(result=result))


def _pass_signals_until_exit(
    shepherd: int, signals: int, to_shepherd: int, finished: mmap.mmap
) -> int:
    """Nothing in a signal says whether it went to the whole group. If it did, we have it too."""
    children = syscalls.open_signals(signal.SIGCHLD)
    poll = select.poll()
    for fd in (children, signals):
        poll.register(fd, select.POLLIN)
    poll.register(to_shepherd, 0)  # for its closing
    while not (ended := os.waitpid(shepherd, os.WNOHANG))[0]:
        ready = dict(poll.poll())
        if to_shepherd in ready:
            poll.unregister(to_shepherd)
            if finished[0] and not signal.sigtimedwait([signal.SIGCHLD], _EXITS_WITHIN):
                return 0
        elif signals in ready:
            numbers = os.read(signals, 64)
            if not numbers:
                poll.unregister(signals)
            for number in numbers:
                to_group = signal.sigtimedwait([number], 0) is not None
                _tell(to_shepherd, number | (_SENT_TO_GROUP if to_group else 0))
        syscalls.read_signals(children)
    return ended[1]


def remove_when_empty(container: Container, *, kill: bool = False) -> bool:
    """Waits some seconds at most. The kernel can take a moment to let go of an empty cgroup."""
    pause = 0.0002
    while not container.remove():
        if pause > STUCK_AFTER:
            return False
        if kill:
            container.kill()
        time.sleep(pause)
        pause *= 2
    return True


class _Shepherd:
    def __init__(self, command: Command, caller: Channel, guard: int) -> None:
        self._command = command
        self._caller: Channel | None = caller
        self._guard = guard
        self._loop = EventLoop()
        self._supervisor = Supervisor(
            self._loop, command.container, command.rules, on_first_stopped=self._first_stopped
        )
        self._sent = self._supervisor.state
        caller.socket.setblocking(False)
        self._loop.watch(guard, self._hear_guard)
        if command.parent is not None:
            self._loop.watch(command.parent, self._parent_died)

    def run(self) -> None:
        supervisor = self._supervisor
        self._start()
        while not (result := supervisor.state.result):
            self._report()
            self._loop.turn()
        remove_when_empty(self._command.container)
        if (output := supervisor.output) and result.reason in ENDED_BY_US:
            self._loop.after(OUTPUT_TIMEOUT, output.abandon)  # a stalled reader may be the hang
        self._report()
        while self._caller and (self._caller.unsent_bytes or (output and output.running)):
            self._loop.turn()
            self._report()
        self._command.output_lost[0] = bool(output and output.lost)

    def _start(self) -> None:
        syscalls.become_subreaper()
        syscalls.set_title("nostray-shepherd run")
        self._supervisor.start(self._become_command, self._command.stdio.routes)
        os.setsid()
        self._command.stdio.close()
        if first := self._supervisor.first:
            # What was sent to the group before the command was in it.
            for number in signal.sigpending() & FORWARDED_SIGNALS:
                self._supervisor.signal_first(number, os.kill)
            first.release()

    def _become_command(self, reporter: Reporter) -> None:
        command = self._command
        for number, fd in command.stdio.streams.items():
            os.dup2(fd, number)
        apply_limits(command.rules.limits, reporter)
        # Python's start-up ignores the first two, handles the third, and may set LC_CTYPE.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        pairs = [entry.partition(b"=") for entry in read_file("/proc/self/environ").split(b"\0")]
        environment = {name: value for name, _, value in pairs if name} or dict(os.environb)
        if command.rules.watch.needs_output or command.rules.watch.timeout:
            environment = UNBUFFERED | environment
        reporter.wait_for_release()  # not before the shepherd has left our process group
        signal.pthread_sigmask(signal.SIG_SETMASK, command.signal_mask)
        execute(reporter, command.program, command.argv, environment)

    def _report(self) -> None:
        caller, state = self._caller, self._supervisor.state
        if state.stuck:  # we may be here for long, and must not keep a CI runner's pipes open
            syscalls.point_at_null(0, 1, 2)
            if output := self._supervisor.output:
                output.abandon()
        if caller:
            news = state is not self._sent and (state.result or state.autopsy or state.stuck)
            if news and not caller.unsent_bytes:
                self._sent = state
                caller.send(state)
            events = select.POLLIN | (select.POLLOUT if caller.unsent_bytes else 0)
            self._loop.watch(caller.fileno(), self._hear_caller, events)

    def _hear_caller(self) -> None:
        assert self._caller
        self._caller.flush()
        if self._caller.receive() is None:
            self._loop.unwatch(self._caller.fileno())
            self._caller = None
            self._supervisor.stop(Stop(reason=Reason.SHEPHERD_LOST, detail="its caller was killed"))

    def _parent_died(self) -> None:
        assert self._command.parent is not None
        self._loop.unwatch(self._command.parent)
        detail = "the process that started nostray has died"
        self._supervisor.stop(Stop(reason=Reason.SHEPHERD_LOST, detail=detail))

    def _hear_guard(self) -> None:
        news = os.read(self._guard, 64)
        if not news:
            self._loop.unwatch(self._guard)
            self._supervisor.stop(Stop(reason=Reason.SHEPHERD_LOST, detail="its keeper was killed"))
        for byte in news:
            number, to_group = byte & ~_SENT_TO_GROUP, byte & _SENT_TO_GROUP
            if number == signal.SIGTERM and self._command.rules.ends_on_sigterm:
                group = self._command.group if to_group else None
                self._supervisor.terminate("nostray run was sent SIGTERM", group)
            else:
                send = self._send_if_outside_group if to_group else os.kill
                self._supervisor.signal_first(number, send)

    def _send_if_outside_group(self, pid: int, number: int) -> None:
        """A command that made its own group would, without us, have led the caller's."""
        if (group := os.getpgid(pid)) != self._command.group:
            (os.killpg if group == pid else os.kill)(pid, number)

    def _first_stopped(self, stopped: bool) -> None:
        if stopped:
            self._loop.after(_STOP_SPREADS_IN, self._pause_if_caller_stopped)
            self._pause_if_caller_stopped()
        else:
            self._loop.cancel(self._pause_if_caller_stopped)
            self._supervisor.watchdog.resume()

    def _pause_if_caller_stopped(self) -> None:
        """Ctrl-Z stops the caller too. A command that stops alone is hung, not suspended."""
        caller = stat_of(self._command.caller)
        if caller and caller.state == "T":
            self._supervisor.watchdog.pause()
