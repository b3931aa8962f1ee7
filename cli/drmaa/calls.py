"""The calls that libdrmaa/calls.c passes on. Each takes strings, and returns strings or nothing."""

import time

from ...common.protocol.jobs import TaskRange
from ...common.protocol.user_master import Action
from .errors import Code, DrmaaError
from .job_table import split_id
from .session import Session
from .submission import Submissions, Surroundings
from .template import SCALARS, VECTORS, Template

_ANY_JOB = "DRMAA_JOB_IDS_SESSION_ANY"
_ALL_JOBS = "DRMAA_JOB_IDS_SESSION_ALL"
_ACTIONS = (Action.SUSPEND, Action.RESUME, Action.HOLD, Action.RELEASE, Action.DELETE)
_FOREVER = -1
_LONGEST_TIMEOUT = 1 << 31  # a lock refuses to wait for as long as LONG_MAX seconds


class Calls:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._submissions = Submissions()
        self.warnings = self._submissions.warnings
        self._templates: dict[str, Template] = {}

    def allocate_job_template(self, number: str) -> None:
        self._templates[number] = Template()

    def delete_job_template(self, number: str) -> None:
        self._templates.pop(number, None)

    def set_attribute(self, number: str, name: str, value: str) -> None:
        self._template(number).set(name, value)

    def get_attribute(self, number: str, name: str) -> list[str]:
        return [self._template(number).get(name)]

    def set_vector_attribute(self, number: str, name: str, *values: str) -> None:
        self._template(number).set_vector(name, list(values))

    def get_vector_attribute(self, number: str, name: str) -> list[str]:
        return self._template(number).get_vector(name)

    def get_attribute_names(self) -> list[str]:
        return list(SCALARS)

    def get_vector_attribute_names(self) -> list[str]:
        return list(VECTORS)

    def run_job(self, number: str, directory: str, *environment: str) -> list[str]:
        return self._run(number, None, Surroundings(directory, environment))

    def run_bulk_jobs(
        self, number: str, first: str, last: str, step: str, directory: str, *environment: str
    ) -> list[str]:
        array = TaskRange(first=int(first), last=int(last), step=int(step))
        if not 0 < array.first <= array.last or array.step < 1:
            text = f"{first}-{last}:{step} is not a range of tasks; count upwards from 1 or more"
            raise DrmaaError(Code.INVALID_ARGUMENT, text)
        return self._run(number, array, Surroundings(directory, environment))

    def control(self, id: str, action: str) -> None:
        if int(action) not in range(len(_ACTIONS)):
            raise DrmaaError(Code.INVALID_ARGUMENT, f"{action} is not a DRMAA_CONTROL_ action")
        if id == _ALL_JOBS:
            self._session.control_all(_ACTIONS[int(action)])
        else:
            self._session.control(id, _ACTIONS[int(action)])

    def job_ps(self, id: str) -> list[str]:
        return [str(self._session.state(id))]

    def synchronize(self, timeout: str, dispose: str, *ids: str) -> None:
        chosen = None if _ALL_JOBS in ids else [_checked(id) for id in ids]
        self._session.jobs.synchronize(chosen, _deadline(timeout), dispose != "0")

    def wait(self, id: str, timeout: str) -> list[str]:
        chosen = None if id == _ANY_JOB else _checked(id)
        ended, status, usage = self._session.jobs.reap(chosen, _deadline(timeout))
        return [ended, str(status), *usage]

    def _run(self, number: str, array: TaskRange | None, around: Surroundings) -> list[str]:
        request = self._submissions.make(self._template(number), array, self._session.name, around)
        return self._session.submit(request, self.warnings)

    def _template(self, number: str) -> Template:
        if (template := self._templates.get(number)) is None:
            text = "that job template is of an earlier session; allocate a new one"
            raise DrmaaError(Code.INVALID_ARGUMENT, text)
        return template


def _checked(id: str) -> str:
    split_id(id)
    return id


def _deadline(timeout: str) -> float | None:
    seconds = int(timeout)
    if seconds < _FOREVER:
        text = f"{seconds} is not a timeout; give seconds, or DRMAA_TIMEOUT_WAIT_FOREVER"
        raise DrmaaError(Code.INVALID_ARGUMENT, text)
    return None if seconds == _FOREVER else time.monotonic() + min(seconds, _LONGEST_TIMEOUT)
