"""Keeps a job's use of memory from ending its neighbours, also while execd is dead or late.

A shepherd ends only its own job, and ranks it against what the others have noted on their cgroups.

A job can be too quick for that, and the kernel then chooses one process by its score. So a job with
a request is always in one of two states: seen to be beyond it, with the highest score; or fenced,
by a limit of what the others have left, so that the kernel chooses among its processes alone.
"""

import os
import time

from ...common.containment.memory import MemoryCgroup, explain_shortage, share_now
from ...common.jobs import memory_shares
from ...common.linux.files import read_file
from ...common.linux.namespaces import Visit
from ...common.protocol.execd_shepherd import Launch, Stop
from ...common.protocol.tasks import NO_WARNING, Reason
from ..loop import EventLoop
from ..supervise.supervisor import Supervisor

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 4.0
_PAUSE_PER_COST = 20
_NOTE_LASTS = 10.0
_SHARE, _ENDING = "share", "ending"
_FILES_AT_ONCE = 64
_CORES = os.cpu_count() or 1
_PAGE = os.sysconf("SC_PAGE_SIZE")


class ShareWatch:
    def __init__(
        self, loop: EventLoop, supervisor: Supervisor, launch: Launch, visit: Visit
    ) -> None:
        self.is_freeing = False
        self._loop = loop
        self._supervisor = supervisor
        self._shm = launch.private_shm
        self._visit = visit
        self._began = time.monotonic()
        self._was_beyond = False
        self._scores_due = self._began + _FIRST_PAUSE
        self._cgroup: MemoryCgroup | None = None
        if share := launch.memory_share:
            self._share = share
            self._can_pass_request = share.requested and not share.limited
            loop.after(0 if self._can_pass_request else _FIRST_PAUSE, self._look)

    def stopping(self, reason: str) -> None:
        """What the run holds is about to be free, so no other job need end for it."""
        if reason == Reason.OUT_OF_MEMORY and (own := self._own()):
            own.leave_note(_ENDING, 0)

    def ended(self, reason: str) -> None:
        """Shared memory outlasts its processes, and execd may not be there to remove it."""
        self.stopping(reason)
        if reason != Reason.OUT_OF_MEMORY or not self._shm:
            return
        tree = self._supervisor.tree
        try:
            helper = tree.start_helper("nostray-cleaner", self._free, [], self._freed)
        except OSError:
            return
        self.is_freeing = True
        self._loop.after(_NOTE_LASTS, lambda: tree.kill_helper(helper))

    def _free(self) -> None:
        self._visit.drop_segments()
        for _, _, files, folder in os.fwalk(self._shm):  # which follows no link
            for name in files:
                try:
                    os.unlink(name, dir_fd=folder)
                except OSError:
                    pass

    def _freed(self) -> None:
        self.is_freeing = False

    def _own(self) -> MemoryCgroup | None:
        self._cgroup = self._cgroup or self._supervisor.tree.container.limited.memory_cgroup()
        return self._cgroup

    def _look(self) -> None:
        """Again as soon as the job could be beyond its share, with the host out of memory."""
        own = self._own()
        if not own or self._supervisor.state.result:
            return
        self._share = share = share_now(self._share, own)
        own.leave_note(_SHARE, share.size)
        line = memory_shares.last_line(share.total)
        (all_held, all_doubt), (held, own_doubt) = own.parent().held(), own.held()
        beyond = held + own_doubt > share.size
        if self._can_pass_request and not beyond:
            self._fence(own, others=all_held - held)
        if share.requested:
            self._keep_scores(beyond=beyond)
        if self._can_pass_request and beyond and own.limit():
            own.move_limit(None)
        began = time.thread_time()
        if self._is_condemned(own) or (
            held > share.size and all_held >= line and self._is_greediest(own, line)
        ):
            self.stopping(Reason.OUT_OF_MEMORY)
            detail = explain_shortage(share, held)
            stop = Stop(reason=Reason.OUT_OF_MEMORY, detail=detail, signal=NO_WARNING)
            self._supervisor.stop(stop)
            return
        room = line - all_held - all_doubt
        if not share.requested:  # with one, its fence and its scores must follow the host
            room = max(room, share.size - held - own_doubt)
        pause = min(memory_shares.seconds_to_take(room, _CORES), _LONGEST_PAUSE)
        self._loop.within(max(pause, _cost_of_work_since(began)), self._look)

    def _fence(self, own: MemoryCgroup, others: int) -> None:
        share, wanted = self._share, None
        if own.has_siblings():
            # Below what is charged, the write would wait for page cache to be written back.
            wanted = max(memory_shares.fence(share, max(0, others)), own.charged())
        present = own.limit()
        close_enough = memory_shares.margin(share.total) // 16
        if wanted != present and not (wanted and present and abs(wanted - present) < close_enough):
            own.move_limit(wanted)

    def _is_condemned(self, own: MemoryCgroup) -> bool:
        """By another of its shepherds. A hook that starts after that is to run."""
        note = own.read_note(_ENDING)
        return note is not None and note[0] > self._began

    def _is_greediest(self, own: MemoryCgroup, line: int) -> bool:
        """A run too young to have a note is taken to have no share. An old note has no shepherd."""
        recently, staying, holdings = time.monotonic() - _NOTE_LASTS, [], {}
        for run in own.parent().children():
            ending, share = run.read_note(_ENDING), run.read_note(_SHARE)
            if ending and ending[0] > recently:
                continue
            staying.append(run.held()[0])
            if not share or share[0] > recently:
                holdings[run.folder] = staying[-1], share[1] if share else 0
        # A job that is alone may have every last byte.
        if sum(map(bool, staying)) < 2 or sum(staying) < line:
            return False
        return memory_shares.furthest_beyond(holdings) == own.folder

    def _keep_scores(self, *, beyond: bool) -> None:
        if beyond == self._was_beyond and time.monotonic() < self._scores_due:
            return
        self._was_beyond, began = beyond, time.thread_time()
        members = self._supervisor.tree.members
        wanted = ((pid, self._score_for(pid, beyond)) for pid in members())
        wrong = [it for it in wanted if read_file(_score_file(it[0])) not in (b"", it[1])]
        changed = False
        for start in range(0, len(wrong), _FILES_AT_ONCE):
            # An open file stays with its process, so a pid that is still listed was not reused.
            opened = [(_open_score(pid), pid, to) for pid, to in wrong[start:][:_FILES_AT_ONCE]]
            still = set(members())
            for fd, pid, score in opened:
                if fd is not None:
                    changed |= pid in still and _try_write(fd, score)
                    os.close(fd)
        # A child that was forked meanwhile has the old score.
        pause = max(0 if changed else _LONGEST_PAUSE / 2, _cost_of_work_since(began))
        self._scores_due = time.monotonic() + pause

    def _score_for(self, pid: int, beyond: bool) -> bytes:
        if beyond:
            return b"%d\n" % memory_shares.FIRST_VICTIM
        pages = read_file(f"/proc/{pid}/statm").split()
        mapped = int(pages[2]) * _PAGE if pages else 0
        return b"%d\n" % memory_shares.oom_score_adj(self._share, mapped)


def _cost_of_work_since(began: float) -> float:
    return min(_PAUSE_PER_COST * (time.thread_time() - began), _LONGEST_PAUSE)


def _score_file(pid: int) -> str:
    return f"/proc/{pid}/oom_score_adj"


def _open_score(pid: int) -> int | None:
    try:
        return os.open(_score_file(pid), os.O_WRONLY)
    except OSError:
        return None


def _try_write(fd: int, text: bytes) -> bool:
    try:
        return bool(os.write(fd, text))
    except OSError:
        return False
