"""nostray-pam: what sshd runs as root, through pam_exec, to put a login into its user's job.

    account   check    may this user log in?
    session   choose   which job? Leave its variables for pam_env; exit with 1 if there is none
    session   adopt    move sshd into it. This step alone lets a login pass, and else refuses it

Only the session's steps are run by the process that goes on to start the login. Under
keyboard-interactive, `check` is run by one that is thrown away.
"""

import os
import pwd
import time

from ...common.errors import UserError
from ...common.ids import RunId, random_name
from ...common.jobs.login_files import way_to_hook
from ...common.linux.files import read_file
from ...common.protocol.logins import (
    MANAGERS_FILE,
    ListLoginRuns,
    LoginRuns,
    LoginTask,
    Managers,
    StartLogin,
)
from ...common.protocol.user_master import Problem
from ...common.records import FormatError, decode_as
from ...common.text import printable
from ..client import Client, RequestError, connect
from . import login_variables

ALLOW, REFUSE = "allow", "refuse"  # users who have no job here

_PASS, _FAIL = 0, 1
_SECONDS, _MANAGERS_SECONDS = 45.0, 5.0
_POLL_SECONDS = 0.005


class Login:
    def __init__(self, user: pwd.struct_passwd, policy: str, socket: str, spool: str) -> None:
        self.is_manager = user.pw_name in _managers(spool)
        self._user = user
        self._needs_job = policy != ALLOW
        self._spool = spool
        self._client = Client(socket)
        self._file = login_variables.path_beside(socket)
        self._seconds = _MANAGERS_SECONDS if self.is_manager else _SECONDS
        self._sshd = os.getppid()

    def check(self) -> int:
        if self._needs_job and not self.is_manager:
            self._check_has_job(self._runs())
        return _PASS

    def choose(self) -> int:
        here = self._runs()
        runs = [run for run in here.runs if not run.suspended]
        # A manager who comes to mend a host must not be held by a job that happens to be on it.
        chosen = None if self.is_manager else next(iter(runs), None)
        if len(runs) > (chosen is not None):
            from .source_job import run_at_source  # slow to import

            chosen = run_at_source(self._client.path, here.host, runs) or chosen
        if chosen is None:
            return _FAIL
        if chosen.login_files:
            way = way_to_hook(chosen.login_files, self._user.pw_shell)
            chosen = chosen.replace(variables=chosen.variables | way)
        login_variables.leave(self._file, self._sshd, chosen, self._seconds)
        return _PASS

    def adopt(self) -> int:
        if run := login_variables.collect(self._file, self._sshd):
            self._move_into(run)
            label = run.label if run.array_index else run.job
            print(f"nostray: this login is part of job {label}, and ends with it.")
        elif not self.is_manager:
            self._check_may_stay_outside()
        return _PASS

    def _runs(self) -> LoginRuns:
        if self.is_manager:
            connect(self._client.path, 0).close()  # a Client would wait for a dead execd
        return self._client.ask(ListLoginRuns(uid=self._user.pw_uid), LoginRuns, self._seconds)

    def _check_has_job(self, here: LoginRuns) -> None:
        if not here.runs:
            raise UserError(
                f"{self._user.pw_name} has no job on {here.host}, which takes only logins into "
                "a job; start one with qrsh or qsub"
            )

    def _check_may_stay_outside(self) -> None:
        try:
            here = self._runs()
        except RequestError as error:
            unattended = error.problem == Problem.UNREACHABLE and not self._needs_job
            if unattended and not _spool_has_job_of(self._spool, self._user.pw_uid):
                return
            raise
        if self._needs_job:
            self._check_has_job(here)
        if here.runs and all(run.suspended for run in here.runs):
            raise UserError(f"your job on {here.host} is suspended; log in when it is resumed")
        if here.runs or here.unknown:
            raise UserError("it could not be put into your job; try again")

    def _move_into(self, run: RunId) -> None:
        from .adoption import has_started, move_parent

        request = StartLogin(run=run, uid=self._user.pw_uid, token=random_name())
        began = time.monotonic()
        while not has_started(task := self._client.ask(request, LoginTask, self._seconds)):
            request = request.replace(repeated=True)
            waited = time.monotonic() - began
            if waited > self._seconds:
                raise UserError(f"job {run.job} did not take it in time; try again")
            time.sleep(max(_POLL_SECONDS, waited / 10))
        move_parent(self._sshd, task)


def main(arguments: list[str]) -> int:
    steps = {"check": Login.check, "choose": Login.choose, "adopt": Login.adopt}
    if len(arguments) != 4 or arguments[0] not in steps or "PAM_USER" not in os.environ:
        raise UserError("sshd runs this; `nostray setup node --pam` sets that up", 2)
    step, *settings = arguments
    outside = _FAIL if step == "choose" else _PASS
    try:
        user = pwd.getpwnam(os.environ["PAM_USER"])
    except KeyError:
        return _FAIL
    # An sshd of a user's own can start nothing that the user could not, and stays where it is.
    if user.pw_uid == 0 or os.geteuid() != 0:
        return outside
    login = Login(user, *settings)
    try:
        return steps[step](login)
    except Exception as error:  # whatever it is, a manager gets in, and nobody else does
        if login.is_manager:
            return outside
        print(f"nostray: login refused: {printable(_explain(error))}")
        return _FAIL


def _explain(error: Exception) -> str:
    if isinstance(error, RequestError) and error.problem == Problem.UNREACHABLE:
        return "this host's execd does not answer; try again, or tell an administrator"
    if isinstance(error, UserError):
        return str(error)
    return f"it could not be put into your job ({error}); try again, or tell an administrator"


def _managers(spool: str) -> list[str]:
    try:
        return decode_as(Managers, read_file(f"{spool}/{MANAGERS_FILE}")).names
    except FormatError:
        return []


def _spool_has_job_of(root: str, uid: int) -> bool:
    """A run whose record cannot be read may be anybody's."""
    from ...execd.core.model import Allocation  # slow to import
    from ...execd.host.spool import Spool

    spool = Spool(root)
    records = (read_file(f"{spool.run_folder(run)}/allocation") for run in spool.list_runs())
    try:
        return any(decode_as(Allocation, it).dispatch.owner.uid == uid for it in records if it)
    except FormatError:
        return True
