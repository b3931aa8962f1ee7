"""The jobs, what they do when they run, and what their owners and the admin ask for."""

import itertools
from dataclasses import dataclass

from nostray.common.ids import Name
from nostray.common.protocol.alteration import Alter, Altered
from nostray.common.protocol.execd_shepherd import Stop
from nostray.common.protocol.jobs import JobSpec, ParallelRequest, TaskRange, User
from nostray.common.protocol.qrsh import SSH, ClientGone, PeerStart, StartTask
from nostray.common.protocol.tasks import (
    ERROR_STATE,
    RUN_AGAIN,
    VERDICTS,
    LaunchStep,
    Reason,
    TaskResult,
)
from nostray.common.protocol.user_master import (
    Action,
    Control,
    Controlled,
    Done,
    Effect,
    Restore,
    Selector,
    Submit,
    Submitted,
)
from nostray.common.records import decode, encode
from nostray.execd.core.events import KillTask
from nostray.execd.core.model import MASTER_TASK, PE_START, PROLOG, is_slave, slave_name

from .guests import Exec, Login
from .master import key_of

OWNER = User(name="alice", uid=1000, gid=1000, group="alice")
STRANGER = User(name="bob", uid=1001, gid=1001, group="bob")
ADMIN = User(name="root", uid=0, gid=0, group="root")
NOTIFY_DELAY = 6.0
_QRSH_RETRY = 0.7


@dataclass
class JobPlan:
    """A job as its owner meant it."""

    spec: JobSpec
    endless: bool
    verdicts: dict  # what its prolog or its script exits with every time, while the faults last

    @property
    def tasks(self):
        return range(1, self.spec.array.last + 1) if self.spec.array else [0]


class Users:
    def __init__(self, world):
        self.plans = {}  # by name
        self.jobs = []  # acknowledged
        self.well_behaved = False
        self._restored = False
        self._world = world
        self._random = world.random
        self._serial = itertools.count(1)

    def ask(self, user, request, answered=lambda answer: None):
        execds = [it.execd for it in self._world.machines.values() if it.execd]
        if execds:
            execd = self._random.choice(execds)
            self._world.time.note("user", request)
            execd.post(execd.link.ask, user, encode(request), lambda body: answered(decode(body)))

    def submit(self):
        random, name = self._random, f"job{next(self._serial)}"
        spec = JobSpec(name=name, words=[b"work"], rerunnable=random.random() < 0.6)
        spec = spec.replace(notify=random.random() < 0.4)
        kind = random.choice(("serial", "array", "parallel", "parallel"))
        if kind == "array":
            spec = spec.replace(array=TaskRange(first=1, last=random.randint(2, 3)))
        elif kind == "parallel":
            slots = random.randint(2, len(self._world.machines))
            spec = spec.replace(parallel=ParallelRequest(pattern="mpi", least=slots, most=slots))
        elif random.random() < 0.5:
            spec = spec.replace(resources={"gpu": "1"})
        verdicts = {}
        if random.random() < 0.15:
            verdicts[random.choice((PROLOG, MASTER_TASK))] = random.choice(VERDICTS)
        self.plans[name] = JobPlan(spec, random.random() < 0.25, verdicts)

        def answered(answer):
            if isinstance(answer, Submitted):
                self.jobs.append(answer.job)
                self._world.referee.acknowledged(answer.job)

        self.ask(OWNER, Submit(token=Name(name), spec=spec), answered)

    def control(self, action, job, user=OWNER, **options):
        referee = self._world.referee
        referee.asked(action, job, options)
        restores, binding = referee.restores, not referee.unadopted

        def answered(answer):
            done = isinstance(answer, Controlled) and restores == referee.restores and binding
            if done and action == Action.DELETE and answer.outcomes[0].effect != Effect.DENIED:
                referee.deleted.add(job)

        selectors, token = [Selector(job=str(job))], str(next(self._serial))
        self.ask(user, Control(action=action, selectors=selectors, id=token, **options), answered)

    def carry_on_from_backup(self):
        """`nostray restore`, until it is known to have worked."""
        if not self._restored:
            self.ask(ADMIN, Restore(), self._note_restore)
            self._world.time.after(3, self.carry_on_from_backup)

    def _note_restore(self, answer):
        self._restored |= isinstance(answer, Done)

    def meddle(self):
        if not self.jobs:
            return
        if self._random.random() < 0.3:
            self._kill_a_slave_task()
        job = self._random.choice(self.jobs[-4:])
        if self._random.random() < 0.2:
            self._alter(job)
        action, options = self._random.choice(_MEDDLING)
        self._world.time.count("user", " ".join([action, *options]), job)
        self.control(action, job, **options)
        if action == Action.SUSPEND and self._random.random() < 0.5:  # second thoughts, twice
            for again in (Action.RESUME, Action.SUSPEND):
                self._world.time.after(1 + self._world.moment(), self.control, again, job)

    def _alter(self, job):
        def answered(answer):
            if isinstance(answer, Altered):
                self._world.time.count("user", "altered", job)
                if restores == referee.restores:
                    referee.altered(job, change)

        referee = self._world.referee
        change, restores = self._random.choice(_ALTERATIONS), referee.restores
        referee.altering(job, change)
        changes = JobSpec(name="", **change)
        self.ask(ADMIN, Alter(job=job, changes=changes, changed_fields=list(change)), answered)

    def _kill_a_slave_task(self):
        machines = [machine for machine in self._world.machines.values() if machine.execd]
        trees = [tree for it in machines for tree in it.container.trees() if is_slave(tree.task)]
        if trees:
            tree, grace = self._random.choice(trees), self._random.choice((0.0, 2.0))
            stop, execd = Stop(reason=Reason.DELETED, signal=15, grace=grace), tree.machine.execd
            self._world.time.count("user", "kill task", tree)
            self._world.referee.task_doomed(tree, grace)
            execd.post(execd.executor.handle, KillTask(tree.run, tree.task, stop))

    def behaviour_of(self, shepherd):
        """How a task would end by itself, and after how long."""
        random, task = self._random, shepherd.task
        unlucky = not self.well_behaved and random.random() < 0.1
        seconds = random.choice((0.01, 1, 8)) * random.random()
        plan = self.plans[shepherd.dispatch.spec.name]
        if task in plan.verdicts and not self.well_behaved:
            self._world.time.count("user", f"{task} exits {plan.verdicts[task]}", shepherd.run)
            return _exit(plan.verdicts[task]), seconds / 100
        if is_slave(task):
            result = TaskResult(reason=Reason.OUT_OF_MEMORY) if unlucky else _exit(0)
            return result, random.choice((seconds, None, None))
        if task != MASTER_TASK:
            fails = (
                shepherd.machine.prolog_fails if task == PROLOG else task == PE_START and unlucky
            )
            return _exit(int(fails)), seconds / 10
        if unlucky:
            failure = TaskResult(reason=Reason.LAUNCH_FAILED, failed_step=LaunchStep.DIRECTORY)
            return random.choice((_exit(RUN_AGAIN), _exit(ERROR_STATE), failure)), seconds
        return _exit(random.randrange(RUN_AGAIN)), None if plan.endless else seconds

    def start_slaves(self, tree):
        dispatch = tree.shepherd.dispatch
        if tree.task != MASTER_TASK:
            return
        random, world = self._random, self._world
        kinds = [""] * random.randint(1, 4) if dispatch.parallel_environment else []
        clients = []
        for kind in kinds + [SSH] * (random.random() < 0.3):
            host = random.choice(dispatch.grants).peer.host
            clients.append(Qrsh(world, tree, host, Name(f"{kind}{next(self._serial)}")))
        for guest, user in ((Exec, OWNER), (Exec, STRANGER), (Login, ADMIN)):
            if random.random() < 0.15:
                clients.append(guest(world, tree, user, f"{user.name}{next(self._serial)}"))
        for client in clients:
            world.time.after(random.choice((0, 4)) * random.random(), client.act)


class Qrsh:
    """`qrsh -inherit` or ssh inside a master task, with the will that its execd keeps for it."""

    def __init__(self, world, tree, host, token):
        self._world = world
        self._tree = tree
        self._target = world.machines[host]
        self._task = slave_name(token)
        self._request = StartTask(
            job=tree.run.job,
            array_task=tree.run.array_index,
            host=host,
            task=token,
            words=[b"work"],
        )
        self._shepherd = None
        self._finished = self._over = False

    def act(self):
        run, execd, target = self._tree.run, self._tree.machine.execd, self._target.execd
        at_home = execd and execd.core.runs.get(run)
        if self._over or (execd and not self._tree.alive and (not at_home or at_home.gone)):
            return
        self._world.time.after(_QRSH_RETRY, self.act)
        if not (at_home and at_home.dispatch and target) or execd.stopped:
            return
        if self._hear(target):
            message = ClientGone(run=run, task=self._task, uid=OWNER.uid)
        elif self._shepherd and self._shepherd.alive:
            return
        else:
            request = self._request.replace(resume=self._shepherd is not None)
            message = PeerStart(run=run, uid=OWNER.uid, request=request)
            self._request = self._request.replace(repeated=True)
        self._world.network.carry(execd, target, [message], self._deliver, target)

    def _hear(self, target):
        """Takes what the task's shepherd has to say. Returns whether this qrsh has ended."""
        shepherd = self._target.shepherds.get((self._tree.run, self._task))
        if shepherd and shepherd.forked and target.name not in self._world.network.cut_off:
            self._shepherd = shepherd
            # Its exit status passes through execd, behind the state that says as much.
            run = shepherd.keeps_leftovers and target.core.runs.get(shepherd.run)
            known = run and run.tasks.get(self._task)
            exited = known and known.state and known.state.exited
            self._finished |= bool(shepherd.result or exited)
        return self._finished or not self._tree.at_work

    def _deliver(self, target, records):
        for record in records:
            self._world.time.note(target.name, "<-", record)
            target.relay.receive(key_of(self._tree.machine.name), record, self._answered)

    def _answered(self, answer):
        over = answer.over
        self._over |= bool(over.refused or over.result or self._shepherd or not self._tree.alive)


def _exit(code):
    return TaskResult(reason=Reason.EXIT, exit_code=code)


_ALTERATIONS = [
    {"priority": 9},
    {"rerunnable": True},
    {"rerunnable": False},
    {"max_running": 1},
    {"resources": {"gpu": "1"}},
    {"resources": {"h_rt": "9000"}},
]
_MEDDLING = [
    (Action.DELETE, {}),
    (Action.DELETE, {"force": True}),
    (Action.DELETE, {"grace": 3.0}),
    (Action.DELETE, {"grace": 0.0}),
    (Action.DELETE, {}),
    (Action.SUSPEND, {}),
    (Action.SUSPEND, {}),
    (Action.RESUME, {}),
    (Action.HOLD, {}),
    (Action.RELEASE, {}),
    (Action.CLEAR_ERROR, {}),
    (Action.RESCHEDULE, {"force": True}),
]
