"""The real master on an in-memory database, with a clock and hosts that a test moves by hand."""

import itertools
from collections import Counter

from nostray.common.ids import random_name
from nostray.common.protocol.jobs import JobSpec, ParallelRequest, TaskRange, User
from nostray.common.protocol.master_execd import (
    Dispatch,
    HostFacts,
    Phase,
    Reply,
    Report,
    Request,
    Resync,
    RunStatus,
)
from nostray.common.protocol.tasks import TaskResult
from nostray.common.protocol.user_master import (
    Control,
    DescribeCluster,
    DescribeJobs,
    ListJobs,
    ReadAccounting,
    Selector,
    Submit,
    Submitted,
)
from nostray.common.records import build, decode, encode
from nostray.master.core.state_machine import TICK_SECONDS
from nostray.master.db.store import Store
from nostray.master.model.config import MasterSettings
from nostray.master.model.records import Now
from nostray.master.service import Master

ALICE = User(name="alice", uid=1000, gid=1000, group="alice")
BOB = User(name="bob", uid=1001, gid=1001, group="bob")
BOSS = User(name="boss", uid=1002, gid=1002, group="boss")
ROOT = User(name="root", uid=0, gid=0, group="root")
INTERVAL = 5.0

_ENVIRONMENTS = {
    "mpi": {"allocation_rule": "$round_robin"},
    "smp": {"allocation_rule": "$pe_slots"},
    "fill": {"allocation_rule": "$fill_up", "job_is_first_task": True},
    "pairs": {"allocation_rule": 2, "control_slaves": False},
}
_numbers = itertools.count(1)


def settings_with(**changes):
    table = {
        "database": "/unused",
        "key_file": "/unused",
        "hosts_dir": "/unused",
        "managers": ["boss"],
        "queues": {"all.q": {"parallel_environments": list(_ENVIRONMENTS)}},
        "parallel_environments": _ENVIRONMENTS,
    }
    settings = build(MasterSettings, MasterSettings.spell_out(table | changes))
    settings.check()
    return settings


def parallel(environment, least, most=0):
    return ParallelRequest(pattern=environment, least=least, most=most or least)


def tasks(first, last=0, step=1):
    return TaskRange(first=first, last=last or first, step=step)


def spec_with(**fields):
    return JobSpec(**{"name": "job", "words": [b"true"], **fields})


class FakeHost:
    """Says what the test tells it to, and collects what the master sends."""

    def __init__(self, site, name, **facts):
        self.site, self.name = site, name
        self.facts = HostFacts(**{"slots": 2, "address": f"tcp://{name}:1", **facts})
        self.boot_id, self.spool_id, self.generation = "boot", "spool", 1
        self.mark = 0
        self.runs = {}
        self.reconnect()

    def reconnect(self):
        self.route = f"{self.name}-{next(_numbers)}".encode()
        self.inbox = self.site.inboxes[self.route] = []

    def reboot(self):
        self.boot_id, self.generation, self.runs = random_name(), self.generation + 1, {}
        self.reconnect()

    def send(self, *records):
        checked = [decode(encode(record)) for record in records]
        self.site.master.receive(self.route, self.name, checked, self.site.now)
        self.site.settle()

    def build_report(self, **changes):
        return Report(
            cluster=self.site.cluster,
            host=self.name,
            boot_id=self.boot_id,
            spool_id=self.spool_id,
            generation=self.generation,
            sent_at=self.site.now.monotonic,
            interval=INTERVAL,
            mark=self.mark,
            facts=self.facts,
            runs=list(self.runs.values()),
        ).replace(**changes)

    def report(self, **changes):
        self.send(self.build_report(**changes))

    def take(self, kind):
        taken = [record for record in self.inbox if isinstance(record, kind)]
        self.inbox[:] = [record for record in self.inbox if not isinstance(record, kind)]
        return taken

    def say(self, run, phase, **fields):
        self.mark = max(self.mark, run.number)
        status = self.runs[run] = RunStatus(run=run, phase=phase, **fields)
        if phase == Phase.GONE:
            del self.runs[run]
        self.send(status)

    def admit(self):
        """Accept every dispatch in the inbox, and return their runs."""
        dispatches = self.take(Dispatch)
        for dispatch in dispatches:
            self.say(dispatch.run, Phase.RUNNING if dispatch.start else Phase.READY)
        return [dispatch.run for dispatch in dispatches]

    def finish(self, run, reason="exit", usage=None, **result):
        result = {"exit_code": 0} if reason == "exit" and not result else result
        outcome = TaskResult(reason=reason, **result)
        self.say(run, Phase.GONE, reason=reason, result=outcome, usage=usage)


class Site:
    def __init__(self, hosts=1, store=None, facts=None, **settings):
        self.now = Now(1000.0, 1.8e9)
        self.settings = settings_with(**settings)
        self.store = store or Store.in_memory()
        self.cluster = self.store.cluster().cluster
        self.inboxes = {}
        self.log = []
        self.hosts = [FakeHost(self, f"node{n + 1}", **facts or {}) for n in range(hosts)]
        self.handlers = FakeHost(self, "login", slots=0)
        self.checking = True
        self.restart()

    @property
    def state(self):
        return self.master.core.state

    def restart(self, reconnect=True):
        """As after SIGKILL: what was not committed is lost, and so is every connection."""
        self.store.rollback()
        keys = {host.name: f"key of {host.name}" for host in [*self.hosts, self.handlers]}
        self.master = Master(self.settings, self.store, keys, self.now, self.log.append)
        for host in [self.handlers, *self.hosts] if reconnect else [self.handlers]:
            host.reconnect()
            host.report()

    def turn(self):
        for route, records in self.master.end_turn(self.now).items():
            self.inboxes[route] += [decode(encode(record)) for record in records]
        assert not self.store.db.in_transaction

    def settle(self):
        self.turn()
        while self.master.busy:
            self.turn()
        if self.checking:
            check_tables(self.state)
            for row in self.master.core.scheduler.queue.order:
                firsts = sorted(cell[0] for cell in row.cells.values())
                assert [row.cells[it][0] for it in row.by_rank] == list(row.firsts) == firsts

    def wait(self, seconds, reporting=None):
        for step in range(round(seconds / TICK_SECONDS)):
            self.now = Now(self.now.monotonic + TICK_SECONDS, self.now.wall + TICK_SECONDS)
            self.master.tick(self.now)
            self.settle()
            if step % 4 == 0:
                for host in [self.handlers, *(self.hosts if reporting is None else reporting)]:
                    host.report()

    def ask_until_answered(self, request, user=ALICE):
        """As execd does, which repeats a request after each Resync."""
        while (answer := self.ask(request, user)) is None:
            assert self.handlers.take(Resync)
            for host in [self.handlers, *self.hosts]:
                host.report()
        return answer

    def post(self, request, user=ALICE):
        """Hand over a request without ending the turn. Returns its id."""
        envelope = Request(id=next(_numbers), user=user, body=encode(request))
        self.master.receive(self.handlers.route, self.handlers.name, [envelope], self.now)
        return envelope.id

    def answer(self, id):
        replies = [it for it in self.handlers.inbox if isinstance(it, Reply) and it.id == id]
        assert len(replies) <= 1
        self.handlers.inbox[:] = [it for it in self.handlers.inbox if it not in replies]
        return decode(replies[0].body) if replies else None

    def ask(self, request, user=ALICE):
        id = self.post(request, user)
        self.settle()
        return self.answer(id)

    def try_submit(self, user=ALICE, now=False, verify=False, **spec):
        request = Submit(token=random_name(), spec=spec_with(**spec), now=now, verify=verify)
        return self.ask(request, user)

    def submit(self, user=ALICE, **spec):
        answer = self.try_submit(user, **spec)
        assert isinstance(answer, Submitted), answer
        return answer.job

    def submit_many(self, count, **spec):
        for _ in range(count):
            self.post(Submit(token=random_name(), spec=spec_with(**spec)))
        self.settle()
        self.handlers.take(Reply)

    def control(self, action, *jobs, user=ALICE, **fields):
        selectors = [it if isinstance(it, Selector) else Selector(job=str(it)) for it in jobs]
        request = Control(action=action, selectors=selectors, id=random_name(), **fields)
        return self.ask(request, user)

    def effects(self, action, *jobs, **fields):
        return [outcome.effect for outcome in self.control(action, *jobs, **fields).outcomes]

    def pages(self, request, field, user=ALICE):
        items = []
        while True:
            page = self.ask(request, user)
            items += getattr(page, field)
            if not page.next:
                return items
            request = request.replace(cursor=page.next)

    def rows(self):
        return self.pages(ListJobs(users=["*"]), "rows")

    def states(self):
        return [(row.job, row.state) for row in self.rows()]

    def detail(self, job, user=ALICE):
        return self.ask(DescribeJobs(jobs=[str(job)]), user).jobs[0]

    def results(self, job="", user=ALICE):
        return [it.result for it in self.pages(ReadAccounting(job=str(job)), "records", user)]

    def host_states(self):
        return {row.host: row.state for row in self.pages(DescribeCluster(), "hosts")}

    def start_parallel(self, **spec):
        """A run with one slot on each host, with its master task running."""
        self.submit(parallel=parallel("mpi", len(self.hosts)), **spec)
        (run,) = {run for host in self.hosts for run in host.admit()}
        hosts = {host.name: host for host in self.hosts}
        head, *others = (hosts[name] for name in self.state.runs[run].shares)
        head.say(run, Phase.RUNNING)
        return run, head, others


def check_tables(state):
    """What must hold between any two turns."""
    for host in state.hosts.values():
        used = Counter()
        for run in host.runs.values():
            assert state.runs[run.id] is run
            used.update(run.shares[host.name].amounts)
        assert {name: amount for name, amount in host.used.items() if amount} == used
    for job in state.jobs.values():
        assert job.unfinished or job.runs
        assert not job.waiting - job.unfinished
        for run in (job.runs or {}).values():
            assert not job.waiting & job.only(run.id.array_index)
        if state.next_position(job) is not None:
            assert job.queued
