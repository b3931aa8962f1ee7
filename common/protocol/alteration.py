"""Requests that change, copy or try out a job: those of qalter, qresub and `-w v`."""

from ..ids import Name
from ..records import Record
from .jobs import JobSpec


class Alter(Record):
    """Give an unfinished job the `changed_fields` of `changes`."""

    job: int
    changes: JobSpec
    changed_fields: list[str]
    context_changes: list[str] = []  # in order: "+NAME=VALUE", "-NAME", or "=" for none at all
    verify: bool = False


class Altered(Record):
    user: str
    host: str
    waits_for: list[int] = []
    waits_for_tasks: list[int] = []
    warnings: list[str] = []


class Resubmit(Record):
    """Submit a copy of an unfinished job."""

    token: Name  # random; a repeat gets the same job
    job: int
    hold: bool = False


class Resubmitted(Record):
    job: int
    spec: JobSpec  # only its name and array
    warnings: list[str] = []


class Verify(Record):
    """Could this job run? A kind of its own, since an earlier master would submit a Submit."""

    job: JobSpec


class Verified(Record):
    never: list[str] = []  # why no host could run it, even if all were up and idle
    warnings: list[str] = []
