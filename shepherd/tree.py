"""One process tree, as the subreaper above it sees it: its container and its descendants."""

import os
import resource
import time
from collections.abc import Callable

from ..common.containment import Container
from ..common.linux import procfs, syscalls
from ..common.linux.files import read_counters
from ..common.linux.syscalls import signal
from ..common.protocol.execd_shepherd import ContainerRef
from ..common.protocol.tasks import ProcessNote, Reason, TaskResult, Usage

MOST_NOTES = 50

_REAPED_AT_ONCE = 512  # a storm of exits must not keep us from killing
_BLOCK_BYTES = 512
_ANY_KIND_OF_CHILD = 0x40000000  # __WALL: clone can make us a child that sends no SIGCHLD
_EVERY_CHANGE = os.WNOHANG | os.WUNTRACED | os.WCONTINUED | _ANY_KIND_OF_CHILD
_STILL_TIMEOUT = 0.05
_HELD_AFTER = 3.0
_FOR_EVER = float("inf")
_COUNTERS = ("minflt", "majflt", "inblock", "oublock", "nvcsw", "nivcsw")
_TRANSFER_COUNTERS = (b"wchar:", b"read_bytes:", b"write_bytes:")


class Tree:
    """The caller has one thread, is a subreaper, and has no children but the tree and helpers."""

    def __init__(self, container: Container) -> None:
        self.container = container
        self._own_pid = os.getpid()
        self._helpers: dict[int, Callable[[], None]] = {}
        self._told_to_stop: set[int] = set()
        self._killing = False
        self._reaped_user_time = self._reaped_system_time = 0.0
        self._counters = dict.fromkeys(("maxrss", *_COUNTERS), 0)

    @property
    def has_helpers(self) -> bool:
        return bool(self._helpers)

    def start_helper(
        self, title: str, work: Callable[[], None], keep: list[int], on_exit: Callable[[], None]
    ) -> int:
        """Run `work` outside the tree, in a child that can be killed if the job makes it slow."""

        def run() -> None:
            os.setsid()
            syscalls.die_with(self._own_pid)
            syscalls.close_descriptors(keep)
            syscalls.set_title(title)
            work()

        pid = syscalls.fork_to(run)
        self._helpers[pid] = on_exit
        return pid

    def kill_helper(self, pid: int) -> None:
        if pid in self._helpers:
            os.kill(pid, signal.SIGKILL)

    def reap(self) -> list[tuple[int, int]]:
        """Pids and wait statuses of the children that have ended, stopped or continued."""
        changes: list[tuple[int, int]] = []
        for _ in range(_REAPED_AT_ONCE):
            try:
                pid, status, used = os.wait4(-1, _EVERY_CHANGE)
            except ChildProcessError:
                return changes
            if not pid:
                return changes
            if pid not in self._helpers:
                changes.append((pid, status))
            if os.WIFEXITED(status) or os.WIFSIGNALED(status):
                if pid in self._helpers:
                    self._helpers.pop(pid)()
                else:
                    self._count(used)
        os.kill(self._own_pid, signal.SIGCHLD)  # come back for the rest
        return changes

    def _count(self, used: resource.struct_rusage) -> None:
        self._reaped_user_time += used.ru_utime
        self._reaped_system_time += used.ru_stime
        self._counters["maxrss"] = max(self._counters["maxrss"], used.ru_maxrss)
        for name in _COUNTERS:
            self._counters[name] += getattr(used, f"ru_{name}")

    def _children(self) -> list[int]:
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT | _ANY_KIND_OF_CHILD)
        except ChildProcessError:
            return []
        return [pid for pid in procfs.children_of(self._own_pid) if pid not in self._helpers]

    def is_empty(self) -> bool:
        """A proof: each descendant has an ancestor among our children, whom only we can reap."""
        return not self._children() and not self.container.pids()

    def members(self) -> list[int]:
        if self.container.folder:
            return self.container.pids()
        return self.family()

    def family(self) -> list[int]:
        """Slower than `members`, but with zombies, and any process that root moved elsewhere."""
        pids = procfs.with_descendants(self._children()) + self.container.pids()
        return list(dict.fromkeys(pids))

    def notes(self) -> list[ProcessNote]:
        notes = map(procfs.note, self.family()[:MOST_NOTES])
        return [note for note in notes if note]

    def signal_together(self, number: int, choose: Callable[[list[int]], list[int]] = list) -> None:
        """Signal those of the members that `choose` picks, and continue them, as at one instant.

        Signalled one by one, a shell could see its child die and run its next line.
        """
        try:
            self._hold_still()
            chosen = choose(self.members())[::-1]
            self._send(chosen, number, *([signal.SIGCONT] if self.container.folder else []))
        finally:
            self.thaw()

    def _hold_still(self) -> None:
        """A process that has yet to stop runs no more code of its own, but may be in a fork."""
        deadline, pause = time.monotonic() + _STILL_TIMEOUT, 0.0002
        while not (self.freeze() and self.container.is_still()) and time.monotonic() < deadline:
            time.sleep(pause)
            pause *= 2

    def _send(self, pids: list[int], *numbers: int) -> None:
        procfs.signal_members(pids, self.members, *numbers)

    def kill(self) -> None:
        """One pass. Call `kill_children` after each reaping, and this at intervals, until empty."""
        self.container.kill()
        if not self.container.folder and not self._killing:
            self._killing = True
            self._hold_still()
            # Children first: a parent's death can orphan a process group, which continues it.
            self._send(self.members()[::-1], signal.SIGKILL)
        self.kill_children()
        if not self.container.folder:
            self._send(self.members(), signal.SIGKILL)

    def kill_children(self) -> None:
        """Quick enough to catch a process that forks and exits in a loop, as no walk is."""
        for pid in reversed(self._children()):
            try:
                os.kill(pid, signal.SIGKILL)
            except PermissionError:
                pass

    def kill_and_wait(self, timeout: float = _FOR_EVER) -> None:
        """For a process that has nothing else to attend to."""
        began = next_pass = time.monotonic()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        self.reap()
        while not self.is_empty() and (now := time.monotonic()) - began < timeout:
            if now >= next_pass:
                self.kill()
                next_pass = now + min(max(now - began, 0.01), 1.0)
            self.kill_children()
            signal.sigtimedwait([signal.SIGCHLD], max(0, next_pass - time.monotonic()))
            self.reap()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def freeze(self) -> bool:
        """Returns whether it took hold. If not, try again or thaw."""
        if self.container.folder:
            return self.container.freeze()
        members, running = self.members(), []
        for pid in members:
            # One in state D stops as it comes out, and a parent in vfork waits there for its child.
            halted = "TtZXD" if pid in self._told_to_stop else "ZX"
            if any(thread.state not in halted for thread in procfs.threads_of(pid)):
                running.append(pid)
        # A shell with job control sees its job stop, and moves on, unless it has stopped first.
        unstopped = set(running)
        now = [pid for pid in running if not _is_job_of_one_of(pid, unstopped)]
        self._send(now, signal.SIGSTOP)
        self._told_to_stop.update(now)
        return not running and self.members() == members

    def thaw(self) -> None:
        if self.container.folder:
            self.container.thaw()
        else:
            # Children first, or a shell with job control would find them stopped.
            self._send(self.members()[::-1], signal.SIGCONT)
            self._told_to_stop.clear()

    def cpu_time(self, container: Container) -> float:
        """So far. `container` is the tree's own or its run's, and counts if it can."""
        usage = container.usage()
        if usage.user_time or usage.system_time:
            return usage.user_time + usage.system_time
        stats = filter(None, map(procfs.stat_of, self.members()))
        living = sum(stat.cpu_time + stat.reaped_cpu_time for stat in stats)
        return living + self._reaped_user_time + self._reaped_system_time

    def moved_bytes(self) -> int:
        """Changes as a living process, or a child that one has reaped, writes or uses storage."""
        counts = [read_counters(f"/proc/{pid}/io") for pid in self.members()]
        return sum(count.get(name, 0) for count in counts for name in _TRANSFER_COUNTERS)

    def usage(self) -> Usage:
        """Once it is empty. A cgroup also counts children whose parent never waited for them."""
        counted = self.container.usage()
        times = max(
            (counted.user_time, counted.system_time),
            (self._reaped_user_time, self._reaped_system_time),
            key=sum,
        )
        return Usage(
            user_time=times[0],
            system_time=times[1],
            peak_memory=self._counters["maxrss"] * 1024 or None,
            read_bytes=max(counted.read_bytes or 0, self._counters["inblock"] * _BLOCK_BYTES),
            written_bytes=max(counted.written_bytes or 0, self._counters["oublock"] * _BLOCK_BYTES),
            counters=dict(self._counters),
        )


def _is_job_of_one_of(pid: int, parents: set[int]) -> bool:
    parent = procfs.parent_of(pid)
    try:
        if parent is None or parent not in parents:
            return False
        return os.getpgid(pid) != os.getpgid(parent) and os.getsid(pid) == os.getsid(parent)
    except ProcessLookupError:
        return False


def kill_own_descendants() -> list[ProcessNote]:
    """For a subreaper. Returns when none is left, but those that the kernel holds past SIGKILL.

    They run no code of their own again, and a mute file system can hold them for ever.
    """
    tree = Tree(Container(ContainerRef(backend="subreaper")))
    while killed := set(tree.family()):
        tree.kill_and_wait(_HELD_AFTER)
        left = tree.family()
        notes = [note for note in map(procfs.note, left) if note]
        if killed.issuperset(left) and {note.state for note in notes} == {"D"}:
            return notes
    return []


def end_orphaned_tree(tree: Tree, shepherd_status: int, timeout: float = _FOR_EVER) -> TaskResult:
    """For a guard, whose shepherd has died."""
    tree.kill_and_wait(timeout)
    code = os.waitstatus_to_exitcode(shepherd_status)
    fate = f"was killed by signal {-code}" if code < 0 else f"failed with status {code}"
    detail = f"its shepherd {fate}"
    return TaskResult(reason=Reason.SHEPHERD_LOST, detail=detail, usage=tree.usage())
