"""The client's side of a qrsh stream: between a qrsh on this host and its task's execd."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from ...common.ids import Name, RunId
from ...common.protocol.jobs import User
from ...common.protocol.master_execd import Peer
from ...common.protocol.qrsh import (
    EXEC,
    THIS_HOST,
    ClientGone,
    Enter,
    JoinJob,
    PeerData,
    PeerOver,
    PeerStart,
    StartTask,
    StreamData,
    TaskOver,
)
from ...common.protocol.user_master import Failure, Locate, Located, Problem
from ...common.records import FormatError, Record, decode, encode
from ..core.model import LONGEST_SLAVE_TOKEN, MASTER_TASK, Run, guest_kind, slave_name
from ..executor import Executor
from ..net.local_socket import Caller
from ..net.master_link import MasterLink
from .disconnect_actions import DisconnectActions, Will
from .membership import run_of_caller

_SILENCE_SECONDS = 5.0


@dataclass(slots=True)
class _Stream:
    caller: Caller
    run: RunId
    task: Name
    peer: Peer
    established: bool  # its shepherd is known to have existed
    heard_at: float


class ClientRelay:
    def __init__(
        self,
        executor: Executor,
        master: MasterLink,
        disconnect_actions: DisconnectActions,
        send: Callable[[Peer, Record], None],
    ) -> None:
        self._executor = executor
        self._master = master
        self._disconnect_actions = disconnect_actions
        self._send = send
        self._by_caller: dict[Caller, _Stream] = {}
        self._by_task: dict[tuple[RunId, Name], _Stream] = {}
        self._early: dict[Caller, StreamData | None] = {}  # while the master is asked where
        self._farewells: dict[tuple[RunId, Name], Will] = {}
        self._renewing: set[tuple[RunId, Name]] = set()

    def __len__(self) -> int:
        return len(self._by_caller)

    def start_task(self, caller: Caller, request: StartTask) -> None:
        stream = self._by_caller.get(caller)
        if stream is None and request.task.startswith(EXEC):
            self._enter(caller, request)
        elif stream := stream or self._open_slave_stream(caller, request):
            self._send(stream.peer, PeerStart(run=stream.run, uid=caller.user.uid, request=request))

    def join_job(self, caller: Caller, request: JoinJob) -> None:
        if caller not in self._by_caller and caller not in self._early:
            self._await_master(caller)
            self._locate(caller, request.job)

    def _await_master(self, caller: Caller) -> None:
        if caller not in self._early:
            self._early[caller] = None
            caller.on_close.append(lambda: self._early.pop(caller, None))  # type: ignore[arg-type]

    def from_client(self, caller: Caller, data: StreamData) -> None:
        stream = self._by_caller.get(caller)
        if stream is None:
            if caller in self._early:
                self._early[caller] = data
            return
        uid = caller.user.uid
        self._send(
            stream.peer, PeerData(run=stream.run, task=stream.task, uid=uid, payload=data.payload)
        )
        if time.monotonic() > stream.heard_at + _SILENCE_SECONDS:
            # A host that is lost, or has forgotten the job, says nothing. The master knows.
            stream.heard_at = time.monotonic()
            if stream.task == MASTER_TASK:
                self._locate(caller, stream.run.job)
            elif guest_kind(stream.task) == EXEC:
                self._renew_visit(
                    caller.user,
                    stream.peer,
                    stream.run,
                    stream.task,
                    lambda: caller.connection.send(TaskOver(text="the job is over")),
                )

    def from_peer(self, key: str, message: Record) -> None:
        if not isinstance(message, PeerData | PeerOver):
            return
        name = message.run, message.task
        action = self._farewells.get(name)
        if isinstance(message, PeerOver) and action and action.peer and action.peer.key == key:
            self._discharge(action)
        stream = self._by_task.get(name)
        if stream is None or stream.peer.key != key:
            return
        stream.heard_at = time.monotonic()
        if isinstance(message, PeerData):
            stream.established = True
            if not stream.caller.connection.congested:
                stream.caller.connection.send(StreamData(payload=message.payload))
        # Before the start has arrived there, "no such task" only means "not yet".
        elif stream.established or message.over.refused or message.over.result:
            stream.caller.connection.send(message.over)

    def execute(self, action: Will) -> None:
        """Tell a dead client's task's host, until it answers or the master knows the run's end."""
        assert action.gone
        assert action.peer
        if guest_kind(action.gone.task) == EXEC:
            self._take_leave(action, action.peer, action.gone)
            return
        run = self._executor.core.runs.get(action.gone.run)
        if run is None:  # the master ends it everywhere
            self._discharge(action)
            return
        first_try = (run.id, action.gone.task) not in self._farewells
        self._farewells[run.id, action.gone.task] = action
        # The master's one Kill for each host is quicker than a farewell for each task.
        if not (first_try and run.kill and self._master.registered):
            self._send(action.peer, action.gone)

    def _discharge(self, action: Will) -> None:
        assert action.gone
        self._farewells.pop((action.gone.run, action.gone.task), None)
        self._disconnect_actions.discharge(action.key)

    def _enter(self, caller: Caller, request: StartTask) -> None:
        """`nostray exec`: the master checks the owner, and has the task's host admit us."""
        task = slave_name(request.task[:LONGEST_SLAVE_TOKEN])

        def answered(answer: Record) -> None:
            if isinstance(answer, Located) and caller in self._early:
                gone = ClientGone(run=answer.run, task=task, uid=caller.user.uid)
                self._disconnect_actions.register(caller, peer=answer.head, gone=gone)
                now = time.monotonic()
                self._add(_Stream(caller, answer.run, task, answer.head, request.resume, now))
                self.start_task(caller, request)
                if data := self._early.pop(caller):
                    self.from_client(caller, data)
            elif not isinstance(answer, Failure):
                pass
            elif request.repeated and answer.problem == Problem.NOT_FOUND:
                caller.connection.send(TaskOver(text=answer.text))
            elif not (request.repeated and answer.problem == Problem.UNREACHABLE):
                caller.connection.send(answer)

        self._await_master(caller)
        enter = Enter(job=request.job, array_index=request.array_task, host=request.host, task=task)
        self._ask_master(caller, enter, answered)

    def _take_leave(self, action: Will, peer: Peer, gone: ClientGone) -> None:
        if (gone.run, gone.task) in self._farewells:
            self._renew_visit(
                action.user, peer, gone.run, gone.task, lambda: self._discharge(action)
            )
        self._farewells[gone.run, gone.task] = action
        self._send(peer, gone)

    def _renew_visit(
        self, user: User, peer: Peer, run: RunId, task: Name, if_over: Callable[[], None]
    ) -> None:
        """An execd that has restarted admits no visitor until the master names it again."""

        def answered(body: bytes) -> None:
            self._renewing.discard((run, task))
            answer = read_answer(body)
            if isinstance(answer, Located):
                is_over = answer.run != run
            else:
                is_over = isinstance(answer, Failure) and answer.problem != Problem.UNREACHABLE
            if is_over:
                if_over()

        if (run, task) not in self._renewing:
            self._renewing.add((run, task))
            enter = Enter(job=run.job, array_index=run.array_index, host=peer.host, task=task)
            self._master.ask(user, encode(enter), answered)

    def _open_slave_stream(self, caller: Caller, request: StartTask) -> _Stream | None:
        run = run_of_caller(self._executor, caller, request.job, request.array_task)
        if run and run.dispatch is None and not run.kill:
            return None  # its record is on its way from the master; the client tries again
        if isinstance(peer := self._target(run, request), str):
            # A shepherd that execd has only just adopted may not have given its pid yet.
            if run or not self._adopting(request.job):
                caller.connection.send(TaskOver(text=peer, refused=not request.resume))
            return None
        assert run
        task = slave_name(request.task)
        self._disconnect_actions.register(
            caller, peer=peer, gone=ClientGone(run=run.id, task=task, uid=caller.user.uid)
        )
        return self._add(_Stream(caller, run.id, task, peer, request.resume, time.monotonic()))

    def _adopting(self, job: int) -> bool:
        return any(
            task.state is None
            for run in self._executor.core.runs.values()
            if run.id.job == job
            for task in run.job_tasks()
        )

    def _target(self, run: Run | None, request: StartTask) -> Peer | str:
        """The host that is asked for, or why it cannot be had."""
        if run is None:
            return (
                f"the caller is not a process of job {request.job} "
                f"on {self._executor.settings.host}; "
                "run qrsh -inherit from inside the job"
            )
        if run.dispatch is None or (run.kill and not request.resume):
            return "the job is ending"
        if len(request.task) > LONGEST_SLAVE_TOKEN:
            return f"a task's name may have {LONGEST_SLAVE_TOKEN} characters at most"
        peers = [grant.peer for grant in run.dispatch.grants]
        is_here = request.host == THIS_HOST and all(peer.host != THIS_HOST for peer in peers)
        return _find_host(peers, run.here if is_here else request.host) or (
            "the job has no slots there; use one of its hosts, which $PE_HOSTFILE lists: "
            + ", ".join(peer.host for peer in peers[:20])
        )

    def _locate(self, caller: Caller, job: int) -> None:
        self._ask_master(caller, Locate(job=job), lambda answer: self._located(caller, job, answer))

    def _ask_master(self, caller: Caller, request: Record, then: Callable[[Record], None]) -> None:
        def answered(body: bytes) -> None:
            caller.request_id = None
            then(read_answer(body))

        if caller.request_id is None:
            caller.request_id = self._master.ask(caller.user, encode(request), answered)

    def _located(self, caller: Caller, job: int, answer: Record) -> None:
        if isinstance(answer, Located) and caller in self._early:
            stream = self._add(
                _Stream(caller, answer.run, MASTER_TASK, answer.head, True, time.monotonic())
            )
            # Only frees the shepherd sooner: the job's disconnect action covers a lost message.
            gone = ClientGone(run=stream.run, task=MASTER_TASK, uid=caller.user.uid)
            caller.on_close.append(lambda: self._send(stream.peer, gone))
            if data := self._early.pop(caller):
                self.from_client(caller, data)
        elif isinstance(answer, Failure) and answer.problem == Problem.UNREACHABLE:
            if caller in self._early:
                self._locate(caller, job)
        elif isinstance(answer, Failure):
            over = answer.problem == Problem.NOT_FOUND
            caller.connection.send(TaskOver(text=answer.text) if over else answer)

    def _add(self, stream: _Stream) -> _Stream:
        def remove() -> None:
            del self._by_caller[stream.caller]
            if self._by_task.get((stream.run, stream.task)) is stream:
                del self._by_task[stream.run, stream.task]

        self._by_caller[stream.caller] = self._by_task[stream.run, stream.task] = stream
        stream.caller.on_close.append(remove)
        return stream


def read_answer(body: bytes) -> Record:
    try:
        return decode(body)
    except FormatError as error:
        return Failure(problem=Problem.INVALID, text=f"cannot read the master's answer: {error}")


def _find_host(peers: list[Peer], name: str) -> Peer | None:
    """MPI launchers may shorten a host's name, or lengthen it."""
    for peer in peers:
        if peer.host == name:
            return peer
    short = name.lower().partition(".")[0]
    similar = [peer for peer in peers if peer.host.lower().partition(".")[0] == short]
    return similar[0] if len(similar) == 1 else None
