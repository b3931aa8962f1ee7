"""The jobs that ended last, for `qstat -s z`. nipype waits until it sees its job there."""

from typing import NamedTuple

from ....common.protocol.jobs import TaskRange
from ..records import Job

KEPT = 5000
LISTED = 1000


class FinishedJob(NamedTuple):
    id: int
    name: str
    owner: str
    submitted_at: float
    slots: int
    project: str
    array: TaskRange | None

    @classmethod
    def of(cls, job: Job) -> "FinishedJob":
        needs = job.job_class.needs
        slots = needs.parallel.least if needs.parallel else 1
        return cls(
            job.id,
            job.name,
            job.owner.name,
            job.submitted_at,
            slots,
            needs.project,
            job.rules.array,
        )
