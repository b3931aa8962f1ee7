"""Answers users' requests, from the core and the database."""

from collections.abc import Callable, Hashable
from functools import partial

from ...common import VERSION
from ...common.protocol.alteration import Alter, Resubmit, Verify
from ...common.protocol.jobs import User
from ...common.protocol.master_execd import Answer, Phase, Question, Reply
from ...common.protocol.qrsh import Enter, Visitor
from ...common.protocol.usage import SumUsage
from ...common.protocol.user_master import (
    Advertise,
    AskHost,
    Control,
    Controlled,
    DescribeCluster,
    DescribeJobs,
    DescribeMaster,
    Failure,
    ListJobs,
    ListQuotas,
    Locate,
    Located,
    MasterStatus,
    Problem,
    ReadAccounting,
    ReadEvents,
    Restore,
    Selector,
    SetHostState,
    SetQueueState,
    Submit,
    Submitted,
)
from ...common.records import Record, encode
from ..core.requests.submission import NextInLineError, Predecessors
from ..core.requests.validation import validate
from ..core.state_machine import Core
from ..db import accounting
from ..db.store import Store, control_token, submit_token
from ..db.usage import sum_usage
from ..model.outbox import Outbox
from ..model.records import Now, RefusedError
from . import alteration, listings
from .names import find_predecessors
from .request_queue import Asked, RequestQueue
from .waiters import Ticket, Waiters

_HOST_ANSWER_SECONDS = 20.0
_ROOM_SECONDS = 5.0
_WAITING_FOR_ROOM = 16
_STEPS_PER_REQUEST = 150
_JOBS_WATCHED = 1000  # a poll for more is woken by every event
_NO_PREDECESSORS = Predecessors([], [])
CHANGING = (Submit, Resubmit, Alter, Control, SetHostState, SetQueueState, Advertise, Restore)


class RequestHandlers:
    """Replies are instructions like any other, so none leaves before the turn's commit."""

    def __init__(self, core: Core, store: Store, vitals: Callable[[], dict[str, float]]) -> None:
        self._core = core
        self._state = core.state
        self._store = store
        self._vitals = vitals
        self.waiters = Waiters()
        self.queue = RequestQueue()
        self._questions: dict[int, tuple[bytes, str, float]] = {}  # route, host and deadline
        self._room_deadlines: dict[Ticket, float] = {}
        self._runs_ended = 0
        # Not from 1: a host may still answer a question that an earlier master put.
        self._last_id = int(core.state.now.wall * 1e6)

    def serve(self, ticket: Ticket, user: User, request: Record, now: Now) -> None:
        """The database must hold all earlier instructions."""
        state = self._state
        state.now, before = now, state.work + state.index.work
        try:
            answer = self._answer(ticket, user, request, now)
        except RefusedError as error:
            answer = Failure(problem=error.problem, text=str(error))
        if answer is not None:
            self.reply(ticket, answer)
        self.queue.charge(user, _STEPS_PER_REQUEST + state.work + state.index.work - before)

    def reply(self, ticket: Ticket, answer: Record) -> None:
        self._state.out.messages.append((ticket.route, Reply(id=ticket.id, body=encode(answer))))

    def follow(self, out: Outbox) -> None:
        """Answer those who were waiting for these instructions, which the database now holds."""
        for route in out.closed_routes:
            self.waiters.remove_route(route)
            self._fail_questions(route)
        if not self.waiters:
            return
        for user, id, answer in out.answers:
            for ticket, _ in self.waiters.take(("control", user.uid, id)):
                self.reply(ticket, answer)
        topics: list[Hashable] = [("place", run.job) for run in out.runs]
        topics += ["any job"] * bool(out.events)
        for _, job, _ in out.events:
            topics += [("place", job.id), ("job", job.id), ("session", job.owner.uid, job.session)]
        for topic in dict.fromkeys(topics):
            for ticket, waiter in self.waiters.take(topic):
                asked = Asked(ticket, waiter.user, waiter.request)
                if self.queue.is_due(asked):
                    self.serve(ticket, waiter.user, waiter.request, self._state.now)
                else:
                    self.queue.add(asked)

    @property
    def wants_room(self) -> bool:
        """Whether `offer_room` has work, which must come before the scheduler's."""
        state, deadlines = self._state, self._room_deadlines.values()
        return bool(deadlines) and (
            state.counters["runs_ended"] != self._runs_ended
            or min(deadlines) <= state.now.monotonic
        )

    def offer_room(self, now: Now) -> None:
        """The database must hold all earlier instructions."""
        self._runs_ended = self._state.counters["runs_ended"]
        waiting, tokens = self.waiters.take("room"), set()
        for ticket, (user, request, _) in waiting:
            assert isinstance(request, Submit)
            if (user.uid, request.token) in tokens:  # the first copy's answer is not stored yet
                self.waiters.add(ticket, user, request, ["room"])
            else:
                tokens.add((user.uid, request.token))
                self.serve(ticket, user, request, now)
        self._room_deadlines = {
            it: at for it, at in self._room_deadlines.items() if it in self.waiters
        }

    def on_answer(self, route: bytes, answer: Answer) -> None:
        if answer.id in self._questions and self._questions[answer.id][0] == route:
            del self._questions[answer.id]
            for ticket, _ in self.waiters.take(("question", answer.id)):
                reply = Reply(id=ticket.id, body=answer.body)
                self._state.out.messages.append((ticket.route, reply))

    def tick(self) -> None:
        self._fail_questions(None)

    def status(self) -> MasterStatus:
        state = self._state
        hosts: dict[str, int] = {}
        for host in state.hosts.values():
            hosts[host.condition[0]] = hosts.get(host.condition[0], 0) + 1
        sizes = {
            "jobs": len(state.jobs),
            "runs": len(state.runs),
            "hosts": len(state.hosts),
            "sessions": len(state.sessions),
            "kinds_of_job": len(state.job_classes),
            "jobs_in_line": len(self._core.scheduler.queue),
            "bulk_operations": len(self._core.operations),
            "waiting_requests": len(self.waiters),
            "queued_requests": len(self.queue),
            "questions_to_hosts": len(self._questions),
        }
        (pages,) = self._store.db.execute("PRAGMA page_count").fetchone()
        (page_size,) = self._store.db.execute("PRAGMA page_size").fetchone()
        vitals = self._vitals()
        return MasterStatus(
            cluster=state.cluster.cluster,
            release=VERSION,
            halted=state.starts_nothing,
            rss=int(vitals.get("rss", 0)),
            uptime=vitals.get("uptime", 0.0),
            longest_pause=vitals.get("longest_pause", 0.0),
            database_bytes=pages * page_size,
            sizes=sizes,
            host_states=hosts,
            counters=dict(state.counters),
        )

    def _answer(self, ticket: Ticket, user: User, request: Record, now: Now) -> Record | None:
        """None if the answer comes later."""
        core, state = self._core, self._state
        host = state.sessions[ticket.route].name if ticket.route in state.sessions else ""
        match request:
            case Submit():
                return self._submit(ticket, user, host, request, now)
            case Resubmit():
                submit = partial(self._submit, ticket, user, host, now=now)
                return alteration.resubmit(state, self._store, user, request, submit)
            case Alter():
                return alteration.alter(core, self._store, user, host, request, now)
            case Verify():
                return alteration.verify(state, user, host, request)
            case Control():
                return self._control(ticket, user, host, request, now)
            case ReadEvents():
                return self._read_events(ticket, user, request)
            case Locate():
                return self._locate(ticket, user, request)
            case Enter():
                return self._enter(user, host, request)
            case AskHost():
                self._ask_host(ticket, user, request)
                return None
            case SetHostState():
                return core.set_host_state(user, request, now)
            case SetQueueState():
                return core.set_queue_state(user, host, request, now)
            case Advertise():
                return core.advertise(user, request, now)
            case Restore():
                return core.restore(user, host, request, now)
        return self._look_up(user, request)

    def _look_up(self, user: User, request: Record) -> Record:
        store = self._store
        match request:
            case ListJobs():
                return listings.list_jobs(store, self._state, user, request)
            case DescribeJobs():
                return listings.describe_jobs(
                    store, self._state, self._core.scheduler, user, request
                )
            case ListQuotas():
                return listings.list_quotas(self._state, user, request)
            case ReadAccounting():
                return accounting.read_accounting(store, self._state, user, request)
            case SumUsage():
                return sum_usage(store, self._state, request)
            case DescribeCluster():
                return listings.describe_cluster(self._state, request)
            case DescribeMaster():
                return self.status()
        text = f"the master does not take {type(request).__name__}; use commands of its release"
        raise RefusedError(Problem.INVALID, text)

    def _submit(
        self, ticket: Ticket, user: User, host: str, request: Submit, now: Now
    ) -> Record | None:
        token, spec = submit_token(request.token), request.spec
        if first := self._store.first_answer(user.uid, token):
            return first
        validate(self._state, user, spec)
        after = _NO_PREDECESSORS
        if spec.after_jobs or spec.after_tasks:
            after = find_predecessors(self._store, self._state, user, spec)
        try:
            return self._core.submit(user, host, request, after, now)
        except RefusedError as error:
            if isinstance(error, NextInLineError) and self._wait_for_room(ticket, user, request):
                return None
            if error.problem == Problem.BUSY:  # or a late copy could start what nobody waits for
                failure = Failure(problem=error.problem, text=str(error))
                self._store.keep_answer(user.uid, token, failure, now.wall)
            raise

    def _wait_for_room(self, ticket: Ticket, user: User, request: Submit) -> bool:
        """Behind a stream of short jobs no slot is ever free when `qrsh` asks, though many end."""
        now = self._state.now.monotonic
        if ticket not in self._room_deadlines and len(self._room_deadlines) >= _WAITING_FOR_ROOM:
            return False
        if self._room_deadlines.setdefault(ticket, now + _ROOM_SECONDS) <= now:
            return False
        self.waiters.add(ticket, user, request, ["room"])
        return True

    def _control(
        self, ticket: Ticket, user: User, host: str, control: Control, now: Now
    ) -> Record | None:
        if not control.id:
            self._last_id += 1
            control = control.replace(id=f"unnamed {self._last_id}")
        elif first := self._store.first_answer(user.uid, control_token(control.id)):
            return first
        if control.token and not self._state.cluster.halted:
            job = self._job_submitted_with(user, control.token, now)
            if job is None or (control.selectors and Selector(job=job) not in control.selectors):
                return Controlled(user=user.name, host=host, outcomes=[])
            control = control.replace(selectors=[Selector(job=job)])
        # A stalled master takes no operation further, so none may be waited for.
        if self._state.stalled or not self._core.operations.is_running(user, control.id):
            self._core.control(user, host, control, now)
        self.waiters.add(ticket, user, control, [("control", user.uid, control.id)])
        return None

    def _job_submitted_with(self, user: User, token: str, now: Now) -> str | None:
        first = self._store.first_answer(user.uid, submit_token(token))
        if first is None and self._state.stalled:
            raise RefusedError(Problem.UNREACHABLE, self._state.stalled)
        if first is None:
            # A dead qrsh's Submit may still be on its way, and must not make a job.
            failure = Failure(problem=Problem.INVALID, text="the submission was withdrawn")
            self._store.keep_answer(user.uid, submit_token(token[:128]), failure, now.wall)
        return str(first.job) if isinstance(first, Submitted) else None

    def _read_events(self, ticket: Ticket, user: User, request: ReadEvents) -> Record | None:
        if self._state.cluster.halted:  # the job may be one that the restored database lacks
            raise RefusedError(Problem.UNREACHABLE, self._state.halted)
        events = accounting.read_events(self._store, self._state, user, request)
        if events.events or events.finished or not request.wait:
            return events
        if events.cursor < self._state.cluster.last_event:  # a stretch with none of these jobs'
            return events
        topics: list[Hashable] = ["any job"]
        if len(request.jobs) <= _JOBS_WATCHED:
            topics = [("job", job) for job in request.jobs if job in self._state.jobs]
        elif not events.trimmed:
            request = request.replace(cursor=events.cursor)
        self.waiters.add(ticket, user, request, topics or [("session", user.uid, request.session)])
        return None

    def _locate(self, ticket: Ticket, user: User, request: Locate) -> Record | None:
        job = self._state.jobs.get(request.job)
        if job is None:
            raise RefusedError(Problem.NOT_FOUND, f"job {request.job} is over; qacct says how")
        if job.owner.uid != user.uid or not job.rules.interactive:
            raise RefusedError(Problem.DENIED, f"job {job.id} is not an interactive job of yours")
        for run in (job.runs or {}).values():
            launched = run.shares[run.head].phase in (Phase.RUNNING, Phase.ENDING, Phase.GONE)
            if launched and run.started and not run.unharmed:
                return Located(run=run.id, head=self._state.peer(run.head))
        self.waiters.add(ticket, user, request, [("place", job.id)])
        return None

    def _enter(self, user: User, from_host: str, request: Enter) -> Located:
        state = self._state
        job = state.jobs.get(request.job)
        if job and job.owner.uid != user.uid:
            text = f"job {job.id} is not yours; only its owner, {job.owner.name}, may enter it"
            raise RefusedError(Problem.DENIED, text)
        runs = ((job and job.runs) or {}).values()
        run = next((run for run in runs if run.id.array_index == request.array_index), None)
        if run is None or request.host not in run.shares:
            text = f"job {request.job} does not run on {request.host[:128]}; qstat says where"
            raise RefusedError(Problem.NOT_FOUND, text)
        if not run.started:  # it may yet go back to the queue
            text = f"job {request.job} has not started yet; try again in a moment"
            raise RefusedError(Problem.NOT_FOUND, text)
        host = state.hosts[request.host]
        if host.route is None or not from_host:
            text = f"the execd on {host.name} does not answer; start it, and try again"
            raise RefusedError(Problem.UNREACHABLE, text)
        state.send(host, Visitor(run=run.id, task=request.task, key=state.peer(from_host).key))
        return Located(run=run.id, head=state.peer(host.name))

    def _ask_host(self, ticket: Ticket, user: User, request: AskHost) -> None:
        state = self._state
        host = state.hosts.get(request.host)
        if host is None and request.host not in state.keys:
            text = f'unknown host "{request.host[:128]}"; qhost lists the hosts'
            raise RefusedError(Problem.NOT_FOUND, text)
        if host is None or host.route is None:
            raise RefusedError(Problem.UNREACHABLE, _no_answer(request.host))
        self._last_id += 1
        id = self._last_id
        self.waiters.add(ticket, user, request, [("question", id)])
        self._questions[id] = host.route, host.name, state.now.monotonic + _HOST_ANSWER_SECONDS
        manager = state.is_manager(user)
        state.send(host, Question(id=id, user=user, is_manager=manager, body=request.body))

    def _fail_questions(self, closed_route: bytes | None) -> None:
        for id, (route, host, deadline) in list(self._questions.items()):
            if route == closed_route or deadline <= self._state.now.monotonic:
                del self._questions[id]
                for ticket, _ in self.waiters.take(("question", id)):
                    self.reply(ticket, Failure(problem=Problem.UNREACHABLE, text=_no_answer(host)))


def _no_answer(host: str) -> str:
    return f"the execd on {host} does not answer; start it, or use --local on that host"
