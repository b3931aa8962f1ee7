"""The task's side of a qrsh stream: between the client's execd and a shepherd on this host."""

from collections.abc import Callable

from ...common import log
from ...common.ids import Name, RunId
from ...common.protocol.master_execd import Dispatch
from ...common.protocol.qrsh import (
    EXEC,
    LOGIN,
    ClientGone,
    PeerData,
    PeerOver,
    PeerStart,
    StreamData,
    TaskOver,
    Visitor,
)
from ...common.records import Record
from ..core.events import ClientLeft, SlaveRequested, TellClient
from ..core.model import LONGEST_SLAVE_TOKEN, MASTER_TASK, Run, guest_kind, is_slave, slave_name
from ..executor import Executor

Reply = Callable[[Record], object]

_VISITORS_KEPT = 256


class TaskRelay:
    """Holds only the way back to each task's client, which that client's next message restores."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._ways_back: dict[tuple[RunId, Name], Reply] = {}
        self._visitors: dict[RunId, dict[Name, str]] = {}  # the key for each `nostray exec` task

    def __len__(self) -> int:
        return len(self._ways_back)

    def admits(self, key: str) -> bool:
        return any(
            run.dispatch and (_is_host(run.dispatch, key) or _is_submitter(run.dispatch, key))
            for run in self._executor.core.runs.values()
        ) or any(key in keys.values() for keys in self._visitors.values())

    def expect(self, visitor: Visitor) -> None:
        keys = self._visitors.setdefault(visitor.run, {})
        keys[visitor.task] = visitor.key
        if len(keys) > _VISITORS_KEPT:  # if the oldest is still there, it asks the master again
            del keys[next(iter(keys))]

    def receive(self, key: str, message: Record, reply: Reply) -> None:
        if isinstance(message, PeerStart) and len(message.request.task) <= LONGEST_SLAVE_TOKEN:
            task = slave_name(message.request.task)
        elif isinstance(message, PeerData | ClientGone):
            task = message.task
        else:
            return
        run = self._executor.core.runs.get(message.run)
        if run and run.dispatch is None and not run.kill:
            return  # its record is on its way from the master; the client tries again
        visitor = self._visitors.get(message.run, {}).get(task)
        if run and guest_kind(task) == EXEC and visitor != key:
            return  # the master's word is on its way, or the client's execd will ask for it
        if not (run and _may_reach(run, task, key, message.uid, visitor)):
            if run and run.dispatch:
                log.warning(
                    "refused a stream", job=run.id.label, task=task, uid=message.uid, key=key
                )
            fresh = isinstance(message, PeerStart) and not message.request.resume
            over = TaskOver(text="the job no longer runs on that host", refused=fresh)
            reply(PeerOver(run=message.run, task=task, over=over))
        elif task in run.tasks and not run.tasks[task].over:
            self._to_living_task(run, task, message, reply)
        else:
            self._to_absent_task(run, task, message, reply)

    def _to_living_task(self, run: Run, task: Name, message: Record, reply: Reply) -> None:
        self._ways_back[run.id, task] = reply
        if isinstance(message, PeerData):
            self._executor.shepherds.tell(run.id, task, StreamData(payload=message.payload))
        elif isinstance(message, ClientGone):
            self._executor.handle(ClientLeft(run.id, task))

    def _to_absent_task(self, run: Run, task: Name, message: Record, reply: Reply) -> None:
        began, result = self._executor.host_paths.spool.read_result(run.id, task)
        if isinstance(message, PeerStart) and not began and not message.request.resume:
            self._ways_back[run.id, task] = reply
            self._executor.handle(SlaveRequested(run.id, task, message.request))
            # The stream's first message is right behind, and needs the shepherd.
            self._executor.flush()
            if task not in run.tasks:
                self._ways_back.pop((run.id, task), None)
        else:
            over = TaskOver(result=result, text="" if result else "the task is gone from that host")
            reply(PeerOver(run=run.id, task=task, over=over))

    def from_shepherd(self, run: RunId, task: Name, payload: bytes) -> None:
        if reply := self._ways_back.get((run, task)):
            reply(PeerData(run=run, task=task, uid=0, payload=payload))

    def tell_client(self, tell: TellClient) -> None:
        if reply := self._ways_back.pop((tell.run, tell.task), None):
            reply(PeerOver(run=tell.run, task=tell.task, over=tell.over))

    def forget_ended(self) -> None:
        runs = self._executor.core.runs
        self._visitors = {run: keys for run, keys in self._visitors.items() if run in runs}
        for run, task in list(self._ways_back):
            if run not in runs or task not in runs[run].tasks:
                del self._ways_back[run, task]


def _may_reach(run: Run, task: Name, key: str, uid: int, visitor: str | None) -> bool:
    dispatch = run.dispatch
    if dispatch is None or uid != dispatch.owner.uid:
        return False
    if task == MASTER_TASK:
        return _is_submitter(dispatch, key)
    if guest_kind(task) == EXEC:
        return key == visitor
    return is_slave(task) and guest_kind(task) != LOGIN and _is_host(dispatch, key)


def _is_host(dispatch: Dispatch, key: str) -> bool:
    return any(grant.peer.key == key for grant in dispatch.grants)


def _is_submitter(dispatch: Dispatch, key: str) -> bool:
    return dispatch.spec.interactive and dispatch.submitter.key == key
