"""A DRMAA session: its requests to the master, and the thread that follows its events."""

import re
import threading
import time
from enum import IntEnum
from typing import TypeVar

from ...common.errors import UserError
from ...common.ids import random_name
from ...common.protocol.jobs import TaskRange
from ...common.protocol.user_master import (
    Action,
    Control,
    Controlled,
    DescribeJobs,
    Effect,
    Events,
    JobDetails,
    JobList,
    JobRow,
    ListJobs,
    Problem,
    ReadEvents,
    Selector,
    Submit,
    Submitted,
)
from ...common.records import Record
from ..client import Client, RequestError, socket_path
from ..endings import ABORTED
from ..gridengine.shared.formats import task_numbers
from .errors import Code, DrmaaError
from .job_table import JobTable, ids_of, split_id
from .warnings import Warnings

R = TypeVar("R", bound=Record)

_CONTACT = re.compile(r"session=([!-~]{1,512})")
_OUTAGE_SECONDS = 60.0
_RETRY_SECONDS = 0.2
_CODES = {
    Problem.UNREACHABLE: Code.DRM_COMMUNICATION_FAILURE,
    Problem.BUSY: Code.TRY_LATER,
    Problem.NOT_FOUND: Code.INVALID_JOB,
}


class JobState(IntEnum):
    """As drmaa.h numbers them."""

    QUEUED_ACTIVE = 0x10
    SYSTEM_ON_HOLD = 0x11
    USER_ON_HOLD = 0x12
    RUNNING = 0x20
    USER_SUSPENDED = 0x22
    DONE = 0x30
    FAILED = 0x40


class Session:
    """Any number of threads may use it at once."""

    def __init__(self, contact: str) -> None:
        rejoined = _CONTACT.fullmatch(contact)
        if contact and not rejoined:
            raise DrmaaError(
                Code.INVALID_CONTACT_STRING,
                f'"{contact}" is not a contact; give none for a new session, or session=NAME',
            )
        self.name = rejoined[1] if rejoined else random_name()
        self.contact = f"session={self.name}"
        self.jobs = JobTable()
        self._path = socket_path()
        self._idle = [Client(self._path)]
        try:
            cursor = self._catch_up(self._idle[0], rejoined=bool(rejoined))
        except RequestError as error:
            raise DrmaaError(_CODES.get(error.problem, Code.DRMS_INIT_FAILED), str(error)) from None
        threading.Thread(target=self._follow, args=(cursor,), daemon=True).start()

    def submit(self, request: Submit, warnings: Warnings) -> list[str]:
        now, array = time.time(), request.spec.array
        submitted = self._ask(request, Submitted)
        warnings.add(submitted.warnings)
        ids = ids_of(submitted.job, [array] if array else [])
        self.jobs.add(ids, now)
        return ids

    def control_all(self, action: str) -> None:
        """Jobs that the action does not apply to are passed over."""
        self._ask(Control(action=action, session=self.name, id=random_name()), Controlled)

    def control(self, id: str, action: str) -> None:
        job, task = split_id(id)
        selector = Selector(job=str(job), tasks=TaskRange(first=task, last=task) if task else None)
        answer = self._ask(
            Control(action=action, selectors=[selector], id=random_name()), Controlled
        )
        effects = {outcome.effect for outcome in answer.outcomes}
        if Effect.NOT_FOUND in effects:
            raise _no_such_job(id)
        if Effect.DENIED in effects:
            why = max(it.why for it in answer.outcomes) or "it is another user's; ask a manager"
            raise DrmaaError(Code.AUTH_FAILURE, f"job {id}: {why}")
        if action == Action.SUSPEND and Effect.DONE not in effects:
            raise DrmaaError(Code.SUSPEND_INCONSISTENT_STATE, f"job {id} is not running")
        if action == Action.RESUME and Effect.DONE not in effects:
            raise DrmaaError(Code.RESUME_INCONSISTENT_STATE, f"job {id} is not suspended")

    def state(self, id: str) -> JobState:
        status = self.jobs.status(id)
        if status is None:
            if row := self._row(*split_id(id)):
                return self._state_of(row)
            try:  # it has left the list, so its event is on the way
                status = self.jobs.await_status(id, time.monotonic() + _OUTAGE_SECONDS)
            except DrmaaError:
                text = f"job {id} is over, but the master has not said how it ended; ask again"
                raise DrmaaError(Code.DRM_COMMUNICATION_FAILURE, text) from None
        if status is None:
            raise _no_such_job(id)
        return JobState.FAILED if status & ABORTED else JobState.DONE

    def _row(self, job: int, task: int) -> JobRow | None:
        request = ListJobs(users=["*"], jobs=[job])
        while True:
            page = self._ask(request, JobList)
            for row in page.rows:
                if not task or any(task in task_numbers(tasks) for tasks in row.tasks):
                    return row
            if not page.next:
                return None
            request = request.replace(cursor=page.next)

    def _state_of(self, row: JobRow) -> JobState:
        if row.run:
            return JobState.USER_SUSPENDED if "s" in row.state else JobState.RUNNING
        if "E" in row.state:
            return JobState.FAILED
        if "h" not in row.state:
            return JobState.QUEUED_ACTIVE
        details = self._ask(DescribeJobs(jobs=[str(row.job)]), JobDetails).jobs
        return (
            JobState.SYSTEM_ON_HOLD if details and details[0].waits_for else JobState.USER_ON_HOLD
        )

    def _ask(self, request: Record, expected: type[R]) -> R:
        """Rides out a restart: most callers take any error for the failure of their job."""
        try:
            client = self._idle.pop()
        except IndexError:
            client = Client(self._path)
        deadline = time.monotonic() + _OUTAGE_SECONDS
        try:
            while True:
                try:
                    return client.ask(request, expected)
                except RequestError as error:
                    if error.problem != Problem.UNREACHABLE or time.monotonic() > deadline:
                        code = _CODES.get(error.problem, Code.DENIED_BY_DRM)
                        raise DrmaaError(code, str(error)) from None
                time.sleep(_RETRY_SECONDS)
        finally:
            self._idle.append(client)

    def _catch_up(self, client: Client, rejoined: bool) -> int:
        """Learns what the session has done so far, and returns the cursor to go on from."""
        if rejoined:
            for page in client.pages(ListJobs(session=self.name), JobList):
                for row in page.rows:
                    self.jobs.add(ids_of(row.job, row.tasks), row.submitted_at)
        # After the list, so that a job that ends meanwhile is in one or the other.
        request = ReadEvents(cursor=0, session=self.name, wait=False)
        while (answer := client.ask(request, Events)).events:
            self.jobs.record(answer)
            request = request.replace(cursor=answer.cursor)
        return answer.cursor

    def _follow(self, cursor: int) -> None:
        client = Client(self._path)
        while True:
            as_of = self.jobs.await_unfinished()
            try:
                answer = client.wait_for(ReadEvents(cursor=cursor, session=self.name), Events)
            except (UserError, OSError):  # such as too many connections; the events will keep
                time.sleep(5 * _RETRY_SECONDS)
            else:
                self.jobs.record(answer, as_of)
                cursor = answer.cursor


def _no_such_job(id: str) -> DrmaaError:
    return DrmaaError(Code.INVALID_JOB, f"job {id} is over, or never existed; see qacct -j")
