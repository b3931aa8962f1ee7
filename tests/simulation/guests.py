"""The tasks that come from outside a job: `nostray exec`, and logins. They take no slot."""

from nostray.common.ids import Name
from nostray.common.protocol.logins import LoginTask, StartLogin
from nostray.common.protocol.qrsh import EXEC, ClientGone, Enter, PeerStart, StartTask
from nostray.common.protocol.user_master import Located, Problem
from nostray.common.records import decode, encode
from nostray.execd.core.model import slave_name

from .master import key_of

_RETRY = 0.7
_TRIES = 12


class Exec:
    """`nostray exec` on any host, with what that host's execd does for it."""

    def __init__(self, world, tree, user, serial):
        dispatch, run = tree.shepherd.dispatch, tree.run
        self._world, self._user = world, user
        self._home = world.random.choice(list(world.machines.values()))
        self._target = world.machines[world.random.choice(dispatch.grants).peer.host]
        token, host = Name(f"{EXEC}{serial}"), self._target.name
        self._task = slave_name(token)
        self._enter = Enter(job=run.job, array_index=run.array_index, host=host, task=self._task)
        self._request = StartTask(
            job=run.job, array_task=run.array_index, host=host, task=token, words=[b"work"]
        )
        self._run = self._shepherd = None
        self._over = False
        self._tries = 0

    def act(self):
        self._tries += self._shepherd is None
        if self._over or self._tries > _TRIES:
            return
        self._world.time.after(_RETRY, self.act)
        self._shepherd = self._target.shepherds.get((self._run, self._task)) or self._shepherd
        at_work = self._shepherd and self._shepherd.alive and not self._shepherd.result
        if (execd := self._home.execd) and not at_work:
            execd.post(execd.link.ask, self._user, encode(self._enter), self._located)

    def _located(self, body):
        answer, execd, target = decode(body), self._home.execd, self._target.execd
        if not isinstance(answer, Located):
            self._over |= answer.problem != Problem.UNREACHABLE
            return
        self._run = self._run or answer.run
        self._over |= answer.run != self._run
        if self._shepherd and self._shepherd.result:
            message = ClientGone(run=self._run, task=self._task, uid=self._user.uid)
        else:
            resume = bool(self._shepherd and self._shepherd.forked)
            request = self._request.replace(resume=resume)
            message = PeerStart(run=self._run, uid=self._user.uid, request=request)
            self._request = self._request.replace(repeated=True)
        if execd and target and not self._over:
            self._world.network.carry(execd, target, [message], self._deliver, target)

    def _deliver(self, target, records):
        for record in records:
            self._world.time.note(target.name, "<-", record)
            target.relay.receive(key_of(self._home.name), record, self._answered)

    def _answered(self, _):
        self._over = True


class Login:
    """sshd's PAM helper, which asks its own host's execd until the task has started."""

    def __init__(self, world, tree, root, serial):
        dispatch = tree.shepherd.dispatch
        self._world, self._root = world, root
        self._machine = world.machines[world.random.choice(dispatch.grants).peer.host]
        self._request = StartLogin(run=tree.run, uid=dispatch.owner.uid, token=Name(str(serial)))
        self._tries = 0

    def act(self):
        self._tries += 1
        if self._tries <= _TRIES:
            self._world.time.after(_RETRY, self.act)
            if execd := self._machine.execd:
                execd.post(self._ask, execd)

    def _ask(self, execd):
        answer = execd.logins.answer(self._request, self._root)
        self._request = self._request.replace(repeated=True)
        if not isinstance(answer, LoginTask) or answer.pid:
            self._tries = _TRIES
