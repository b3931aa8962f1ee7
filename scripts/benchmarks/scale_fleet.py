"""Simulated hosts. Each has its own key and connection, and speaks the real protocol."""

import itertools
import os
import resource
import time
from collections.abc import Callable, Iterable

import zmq

from nostray.common.daemon.keys import KeyPair
from nostray.common.daemon.loop import Loop
from nostray.common.daemon.zmq_link import Dialer, LinkState, new_context
from nostray.common.ids import RunId, random_name
from nostray.common.protocol.jobs import JobSpec
from nostray.common.protocol.master_execd import (
    Dispatch,
    Forget,
    HostFacts,
    HostLoad,
    Kill,
    Phase,
    Reply,
    Report,
    Request,
    Resync,
    Roster,
    RunStatus,
)
from nostray.common.protocol.tasks import Reason, TaskResult, Usage
from nostray.common.protocol.user_master import Done, SetHostState, Submit, Submitted
from nostray.common.records import Record, decode, encode
from nostray.execd.host.users import look_up_user
from tests.cluster import Cluster

_REPORT_INTERVAL = 60.0  # as declared; they report whenever they are told to
_SUBMISSIONS_AT_ONCE = 500
_SUBMISSIONS_PER_REPORT = 20_000
_HOSTS_PER_CONTEXT = 250  # closing a socket takes longer, the more its context has


def info_with(slots: int) -> HostFacts:
    return HostFacts(slots=slots, address="tcp://127.0.0.1:1", cpus=64, memory=256 << 30)


class _FleetLoop(Loop):
    def run_until(self, condition: Callable[[], object], what: str, seconds: float = 300) -> None:
        deadline = time.monotonic() + seconds

        def check() -> None:
            assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
            if condition():
                self.stop()

        self._running = True
        self.run(check)


class FakeHost:
    def __init__(self, fleet: "Fleet", name: str, keys: KeyPair, slots: int) -> None:
        self.name = name
        self.runs: dict[RunId, RunStatus] = {}
        self._fleet = fleet
        self._info = info_with(slots)
        self._mark = 0
        node = fleet.node
        self.link = Dialer(
            fleet.loop,
            fleet.some_context(),
            node.master,
            keys,
            node.master_key,
            self._receive,
            self._changed,
        )

    def report(self) -> None:
        now = time.monotonic()
        report = Report(
            cluster=self._fleet.node.cluster,
            host=self.name,
            boot_id="simulated",
            spool_id="simulated",
            generation=1,
            sent_at=now,
            interval=_REPORT_INTERVAL,
            mark=self._mark,
            facts=self._info,
            load=HostLoad(load=now % 64, memory_used=int(now * 1e6) % self._info.memory),
            runs=list(self.runs.values()),
        )
        self._fleet.unanswered.add(self)
        self.link.send([report])

    def finish(self, run: RunId, reason: str = Reason.EXIT) -> RunStatus:
        result = TaskResult(reason=reason, exit_code=0, started_at=time.time())
        gone = RunStatus(run=run, phase=Phase.GONE, reason=reason, result=result, usage=Usage())
        self.runs[run] = gone
        return gone

    def _changed(self, state: str) -> None:
        if state == LinkState.UP:
            self.report()

    def _receive(self, records: list[Record]) -> None:
        self.link.send([answer for record in records for answer in self._obey(record)])

    def _obey(self, record: Record) -> list[RunStatus]:
        fleet = self._fleet
        match record:
            case Dispatch(run=run) if run.number > self._mark:
                self._mark = run.number
                fleet.started += 1
                self.runs[run] = running = RunStatus(run=run, phase=Phase.RUNNING)
                return [running, self.finish(run)] if fleet.started <= fleet.brief else [running]
            case Roster():
                fleet.unanswered.discard(self)
                self._mark = max(self._mark, record.as_of)
                wanted = {want.run for want in record.wanted}
                live = [run for run, it in self.runs.items() if it.phase != Phase.GONE]
                omitted = [run for run in live if run.number <= record.as_of and run not in wanted]
                return [self.finish(run, Reason.JOB_GONE) for run in omitted]
            case Kill():
                return [self.finish(record.run, record.reason)]
            case Forget():
                fleet.forgotten += bool(self.runs.pop(record.run, None))
            case Resync():
                self.report()
            case Reply():
                fleet.replies[record.id] = record.body
        return []


class Fleet:
    """Joins a cluster, whose real host it drains. It acts only inside its own methods."""

    def __init__(self, cluster: Cluster, hosts: int, slots: int) -> None:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        assert most > 5 * hosts, f"{hosts} hosts need a hard `ulimit -n` of over {5 * hosts}"
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        cluster.ask(SetHostState(hosts=["node1"], state="drained"), Done)
        self.node = cluster.settings("node1")
        self.loop = _FleetLoop()
        self._contexts = [new_context() for _ in range(0, hosts, _HOSTS_PER_CONTEXT)]
        self.replies: dict[int, bytes] = {}
        self.started = self.forgotten = 0  # runs
        self.brief = 0  # runs end at once until this many have started; later ones run on
        self._request_ids = itertools.count(1)
        keys = {f"sim{n}": KeyPair(zmq.curve_keypair()[1].decode()) for n in range(hosts)}
        for name, pair in keys.items():
            (cluster.dir / "hosts" / f"{name}.pub").write_text(pair.public)
        self.hosts = [FakeHost(self, name, pair, slots) for name, pair in keys.items()]
        self.unanswered: set[FakeHost] = set()
        self.await_connections()

    def close(self) -> None:
        for context in self._contexts:
            context.destroy(linger=0)

    def some_context(self) -> zmq.Context[zmq.Socket[bytes]]:
        self._contexts.append(self._contexts.pop(0))
        return self._contexts[0]

    def await_connections(self) -> None:
        """For every host to report on a new connection, and be answered."""
        self.unanswered.update(self.hosts)
        self.loop.run_until(lambda: not self.unanswered, "every host to connect")

    def report_round(self) -> None:
        for host in self.hosts:
            host.report()
        self.loop.run_until(lambda: not self.unanswered, "the answers to a round of reports")

    def finish_runs(self) -> None:
        for host in self.hosts:
            host.link.send([host.finish(run) for run in list(host.runs)])
        self.loop.run_until(lambda: not any(host.runs for host in self.hosts), "the runs to end")

    def ask(self, requests: Iterable[Record]) -> list[Record]:
        """All at once, as many commands on one host would."""
        user = look_up_user(os.geteuid(), os.getegid())
        sent = [Request(id=next(self._request_ids), user=user, body=encode(it)) for it in requests]
        assert self.hosts[0].link.send(sent)
        self.loop.run_until(lambda: len(self.replies) == len(sent), "the master's replies")
        return [decode(self.replies.pop(request.id)) for request in sent]

    def submit(self, spec: JobSpec, count: int) -> None:
        for done in range(0, count, _SUBMISSIONS_AT_ONCE):
            if done % _SUBMISSIONS_PER_REPORT == 0:  # or the hosts would count as silent
                self.report_round()
            batch = range(min(_SUBMISSIONS_AT_ONCE, count - done))
            answers = self.ask(Submit(token=random_name(), spec=spec) for _ in batch)
            assert all(isinstance(answer, Submitted) for answer in answers), answers[-1]
