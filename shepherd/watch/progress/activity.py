"""The verdict: cheap counters first, and a close look only while they show next to nothing."""

import time

from ....common.channel import CLUSTER_CLIENT, TASK_CLIENT
from ....common.linux import sock_diag
from ....common.linux.sock_diag import Socket
from ....common.protocol.jobs import User
from ...tree import Tree
from .aside import Aside
from .connections import BriefConnections
from .crowding import CoreWaits
from .daemons import DaemonWork, far_ends
from .disks import Disks
from .polling import PollingFilter
from .repetition import READINGS_PER_SPAN, Repetition
from .snapshot import ProcessSnapshot, sockets_among, take_snapshot
from .traffic import Arrivals, TcpBytes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..gpus import GpuWatch

_IDLE_CPU_SHARE = 0.01
_POLLING_CPU_SHARE = 0.05  # a tree that uses more is at work, whatever it starts
_STARVED_SHARE = 0.5  # of the span, spent waiting for a core
_IDLE_CPU_FLOOR = 0.025  # /proc counts in ticks of 10 ms
_BUSY_CPU_FLOOR = 0.1  # in one sample
_IDLE_BYTES_PER_SECOND = 16
_OUR_CPU_SHARE = 0.005  # for close looks, unless that leaves fewer than a span needs
_PATIENCE = 0.02  # a slower look gives its verdict to the next sample


class _CloseLook:
    """What is remembered of a tree for as long as its counters stay low."""

    def __init__(self, span: float, owner: User | None) -> None:
        self.has_begun = False
        self.polling = PollingFilter()
        self.arrivals = Arrivals()
        self.tcp_bytes = TcpBytes()
        self.daemon_work = DaemonWork(span)
        self.core_waits = CoreWaits()
        self.disks = Disks()
        self.repetition = Repetition(span, owner)
        self.connections = BriefConnections()


class Activity:
    """Small amounts add up over `span`, so a job that works in rare bursts is active too."""

    def __init__(
        self,
        tree: Tree,
        span: float,
        slave_tasks_watched: bool,
        gpus: "GpuWatch | None",
        owner: User | None,
    ) -> None:
        self._owner = owner
        self._gpus = gpus
        self._tree = tree
        self._span = span
        self._slave_tasks_watched = slave_tasks_watched
        self._aside = Aside()
        self._look: _CloseLook | None = None
        self._totals = (0.0, 0)
        self._sampled_at = self._active_at = self._quiet = 0.0
        self._cpu, self._bytes, self._starved = 0.0, 0, 0.0
        self._doubtful_cpu = 0.0  # since the last close look, which may put it down to polling
        self._next_look = 0.0

    def close(self) -> None:
        """Until the next sample."""
        self._look = None

    def quiet_for(self, now: float) -> float:
        """As far as samples prove it; this takes one. `now` is on the watchdog's clock."""
        gpus_work = self._gpus_work()
        # Even /proc/PID/io waits for a lock that the job can hold, as in an exec.
        self._aside.call(lambda: self._sample(now, gpus_work), _PATIENCE)
        return self._quiet if now - self._sampled_at < self._span else 0.0

    def _gpus_work(self) -> bool:
        if not self._gpus:
            return False
        self._gpus.start_if_in_use()
        return self._gpus.is_starting or self._gpus.worked_at > self._active_at

    # The rest runs aside.

    def _sample(self, now: float, gpus_work: bool) -> None:
        look = self._look = self._look or _CloseLook(self._span, self._owner)
        before, began = self._totals, time.monotonic()
        # A serial job's work may be in what it left running over ssh, which nobody else watches.
        own = self._tree.container
        counted = own if self._slave_tasks_watched else own.limited
        self._totals = self._tree.cpu_time(counted), self._tree.moved_bytes()
        cpu = abs(self._totals[0] - before[0])
        self._cpu += cpu
        self._bytes += abs(self._totals[1] - before[1])
        seconds, self._sampled_at = now - self._sampled_at, now
        is_busy = cpu > max(_POLLING_CPU_SHARE * seconds, _BUSY_CPU_FLOOR)
        self._doubtful_cpu += 0.0 if is_busy else min(cpu, _POLLING_CPU_SHARE * seconds)
        if self._adds_up() or gpus_work:
            self._look = None
        elif is_busy or now < self._next_look:
            return
        elif not self._look_closely(look, now) and look.has_begun:
            if now - self._active_at < self._span or look.connections.are_strangers():
                self._quiet = max(0.0, now - self._active_at)
                return
            self._quiet = 0.0
            if look.connections.put_to_test(self._span, lambda: self._look is look):
                return  # the next sample covers the time that this took
        # A first look proves nothing, having nothing to compare with.
        # What a long look saw may be as recent as its end. A freeze would make it seem longer.
        self._active_at = now + min(time.monotonic() - began, self._span)
        self._quiet = self._cpu = self._doubtful_cpu = self._starved = 0.0
        self._bytes = 0
        look.connections, look.has_begun = BriefConnections(), True

    def _adds_up(self) -> bool:
        return (
            self._cpu - self._doubtful_cpu > max(_IDLE_CPU_SHARE * self._span, _IDLE_CPU_FLOOR)
            or self._bytes > _IDLE_BYTES_PER_SECOND * self._span
            or self._starved > _STARVED_SHARE * self._span
        )

    def _look_closely(self, look: _CloseLook, now: float) -> bool:
        began = time.process_time()
        shows_progress = self._shows_progress(look, now)
        rest = (time.process_time() - began) / _OUR_CPU_SHARE
        self._next_look = now + min(rest, self._span / READINGS_PER_SPAN)
        return shows_progress

    def _shows_progress(self, look: _CloseLook, now: float) -> bool:
        views = take_snapshot(self._tree.members())
        change = look.polling.compare(views)
        self._cpu -= min(change.polling_cpu, self._doubtful_cpu)
        self._doubtful_cpu = 0.0
        look.connections.sample(change.workers)
        look.repetition.sample(views, change.woken)
        crosses = self._quiet < self._span <= now - self._active_at
        is_new = look.repetition.is_broken(views, now, at_once=crosses)
        own = {inode for view in views.values() for inode in sockets_among(view.descriptors)}
        listeners = look.repetition.listeners - own
        tcp = sock_diag.tcp_sockets() if own else {}
        sockets = tcp | (sock_diag.unix_sockets() if own - tcp.keys() or listeners else {})
        connections = {n: tcp[n] for n in own & tcp.keys() if not tcp[n].listening}
        to_execd = {n for n in own & sockets.keys() if _leads_to_execd(sockets[n])}
        peers = far_ends(_awaited(views, to_execd), sockets) - own
        daemon_cpu, daemon_bytes = look.daemon_work.since(views, peers, listeners, sockets, now)
        self._cpu += daemon_cpu
        self._starved += look.core_waits.longest_since([*views, *look.daemon_work.followed])
        self._bytes += change.read + look.tcp_bytes.since(connections) + daemon_bytes
        blocked = any(it.may_await_disk for view in views.values() for it in view.threads.values())
        return (
            look.arrivals.any_since(views, to_execd | connections.keys(), bool(change.workers))
            or is_new
            or change.runs
            or (blocked and look.disks.are_busy(now))
            or self._adds_up()
            or look.daemon_work.unseen
            or any(self._awaits_job(sockets[n]) for n in to_execd if sockets[n].peer not in own)
        )

    def _awaits_job(self, socket: Socket) -> bool:
        """Its work may be queued, or on another host."""
        return socket.name.startswith(CLUSTER_CLIENT) or not self._slave_tasks_watched


def _leads_to_execd(socket: Socket) -> bool:
    return socket.name.startswith((CLUSTER_CLIENT, TASK_CLIENT))


def _awaited(views: dict[int, ProcessSnapshot], left_out: set[int]) -> list[int]:
    """Standard streams lead to whoever started the tree, and not to a daemon that serves it."""
    return [
        inode
        for view in views.values()
        if any(thread.may_await_socket for thread in view.threads.values())
        for inode, fd in sockets_among(view.descriptors).items()
        if fd > 2 and inode not in left_out
    ]
