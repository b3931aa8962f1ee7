"""The core's instructions: what to store, and what to send once that is durable."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...common.ids import Name, RunId
from ...common.protocol.jobs import JobSpec, User
from ...common.protocol.tasks import TaskResult
from ...common.protocol.user_master import (
    AccountingRecord,
    Controlled,
    JobEvent,
    Submitted,
    TaskError,
)
from ...common.records import Record
from .records import Host, Job, Operation, OperationStep, Run


class NewJob(NamedTuple):
    job: Job
    spec: JobSpec
    token: str
    answer: Submitted


class SendDispatch(NamedTuple):
    """An order to make a Dispatch. That needs the job's spec, which the core does not hold."""

    run: RunId
    job: int
    queue: Name
    fields: dict[str, Any]  # of the Dispatch, but for those that follow from the spec
    slots: int
    first: bool  # no copy of it can have left before
    resources: dict[str, str] | None = None  # the run's, if the job's have been altered since
    to_first_release: bool = False


class OccasionKind:
    BEGAN = "began"
    SUSPENDED = "suspended"
    AGAIN = "again"  # a run is over, and its task waits for another
    ERROR = "error"  # the same, in Eqw
    ENDED = "ended"  # a task, for good
    DELETED = "deleted"  # tasks that waited
    OVER = "over"  # the whole job


class Occasion(NamedTuple):
    """Something that may call for mail."""

    kind: str
    job: Job
    run: Run | None = None
    result: TaskResult | None = None
    deleted: int = 0


class LogLine(NamedTuple):
    event: str
    details: dict[str, object]
    warning: bool = False


@dataclass(slots=True)
class Outbox:
    """A job, run or host is stored as it is when this is applied, or deleted if it is no more."""

    cluster_changed: bool = False
    new_jobs: list[NewJob] = field(default_factory=list)
    altered: list[tuple[Job, JobSpec]] = field(default_factory=list)
    occasions: list[Occasion] = field(default_factory=list)
    jobs: dict[int, Job] = field(default_factory=dict)
    runs: dict[RunId, Run] = field(default_factory=dict)
    hosts: dict[str, Host] = field(default_factory=dict)
    marks: dict[str, Host] = field(default_factory=dict)  # only `highest_sent` has changed
    charged: set[str] = field(default_factory=set)  # users whose rate of use has changed
    accounting: list[AccountingRecord] = field(default_factory=list)
    errors: list[tuple[int, TaskError]] = field(default_factory=list)
    events: list[tuple[int, Job, JobEvent]] = field(default_factory=list)
    operations: list[tuple[int, str, Operation | OperationStep]] = field(default_factory=list)
    answers: list[tuple[User, str, Controlled]] = field(default_factory=list)

    messages: list[tuple[bytes, Record | SendDispatch]] = field(default_factory=list)
    closed_routes: list[bytes] = field(default_factory=list)
    log: list[LogLine] = field(default_factory=list)
