"""Decides whether a tree is getting anywhere. In any doubt, it is."""

from ...common.channel import CLUSTER_CLIENT, TASK_CLIENT
from ...common.linux import sock_diag
from ...common.linux.sock_diag import Socket
from ..tree import Tree
from .daemons import DaemonWork, far_ends
from .polling import PollingFilter
from .snapshot import ProcessView, sockets_among, take_snapshot
from .traffic import Arrivals, BriefConnections, TcpBytes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .gpus import GpuWatch

_IDLE_CPU_SHARE = 0.01
_POLLING_CPU_SHARE = 0.05  # a tree that uses more is at work, whatever it starts
_IDLE_CPU_FLOOR = 0.025  # /proc counts in ticks of 10 ms
_IDLE_BYTES_PER_SECOND = 16


class Activity:
    """Small amounts add up over `span`, so a job that works in rare bursts is active too."""

    def __init__(
        self, tree: Tree, span: float, slave_tasks_watched: bool, gpus: "GpuWatch | None"
    ) -> None:
        self._gpus = gpus
        self._tree = tree
        self._span = span
        self._slave_tasks_watched = slave_tasks_watched
        self._polling = PollingFilter()
        self._arrivals = Arrivals()
        self._tcp_bytes = TcpBytes()
        self._brief_connections = BriefConnections()
        self._daemon_work = DaemonWork()
        self._totals = (0.0, 0)
        self._sampled_at = self._active_at = 0.0
        self._cpu, self._bytes = 0.0, 0

    def close(self) -> None:
        """Until the next sample."""
        self._arrivals.close()

    def quiet_for(self, now: float) -> float:
        """Takes a sample. `now` is on the watchdog's clock."""
        before = self._totals
        # A serial job's work may be in what it left running over ssh, which nobody else watches.
        own = self._tree.container
        counted = own if self._slave_tasks_watched else own.limited
        self._totals = self._tree.cpu_time(counted), self._tree.moved_bytes()
        cpu = abs(self._totals[0] - before[0])
        self._cpu += cpu
        self._bytes += abs(self._totals[1] - before[1])
        seconds, self._sampled_at = now - self._sampled_at, now
        doubtful_cpu = min(cpu, _POLLING_CPU_SHARE * seconds)
        if self._adds_up(doubtful_cpu) or self._gpus_work():
            self._look_away()  # a close look is dear, so a busy tree gets none
        elif not self._look_closely(now, doubtful_cpu):
            return now - self._active_at
        self._active_at, self._cpu, self._bytes = now, 0.0, 0
        self._brief_connections.start_again()
        return 0.0

    def _adds_up(self, doubtful_cpu: float = 0.0) -> bool:
        return (
            self._cpu - doubtful_cpu > max(_IDLE_CPU_SHARE * self._span, _IDLE_CPU_FLOOR)
            or self._bytes > _IDLE_BYTES_PER_SECOND * self._span
        )

    def _gpus_work(self) -> bool:
        if not self._gpus:
            return False
        self._gpus.start_if_in_use()
        return self._gpus.is_starting or self._gpus.worked_at > self._active_at

    def _look_away(self) -> None:
        for part in (self._polling, self._tcp_bytes, self._brief_connections, self._daemon_work):
            part.reset()

    def _look_closely(self, now: float, doubtful_cpu: float) -> bool:
        views = take_snapshot(self._tree.members())
        change = self._polling.compare(views)
        self._cpu -= min(change.polling_cpu, doubtful_cpu)
        own = {inode for view in views.values() for inode in sockets_among(view.descriptors)}
        tcp = sock_diag.tcp_sockets() if own else {}
        sockets = tcp | (sock_diag.unix_sockets() if own - tcp.keys() else {})
        connections = {n: tcp[n] for n in own & tcp.keys() if not tcp[n].listening}
        to_execd = {n for n in own & sockets.keys() if _leads_to_execd(sockets[n])}
        peers = far_ends(_awaited(views, to_execd), sockets) - own
        daemon_cpu, daemon_bytes = self._daemon_work.since(views, peers, sockets)
        self._cpu += daemon_cpu
        self._bytes += change.read + self._tcp_bytes.since(connections) + daemon_bytes
        self._brief_connections.sample(change.woke)
        quiet = now - self._active_at
        return (
            self._arrivals.any_since(views, to_execd | connections.keys(), change.woke)
            or self._adds_up()
            or self._daemon_work.unseen
            or any(self._awaits_job(sockets[n]) for n in to_execd if sockets[n].peer not in own)
            # Judged late, since one coincidence proves little.
            or (quiet >= self._span and self._brief_connections.are_the_trees(quiet))
        )

    def _awaits_job(self, socket: Socket) -> bool:
        """Its work may be queued, or on another host."""
        return socket.name.startswith(CLUSTER_CLIENT) or not self._slave_tasks_watched


def _leads_to_execd(socket: Socket) -> bool:
    return socket.name.startswith((CLUSTER_CLIENT, TASK_CLIENT))


def _awaited(views: dict[int, ProcessView], left_out: set[int]) -> list[int]:
    """Standard streams lead to whoever started the tree, and not to a daemon that serves it."""
    return [
        inode
        for view in views.values()
        if any(thread.may_await_socket for thread in view.threads.values())
        for inode, fd in sockets_among(view.descriptors).items()
        if fd > 2 and inode not in left_out
    ]
