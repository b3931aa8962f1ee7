"""`qstat -s z`: one page of the jobs that ended last."""

from collections.abc import Callable

from ...common.protocol.user_master import JobList, JobRow
from ..model.history.finished import LISTED
from ..model.state import State

_STEPS_PER_ROW = 10


def finished_jobs(state: State, names_owner: Callable[[str], bool]) -> JobList:
    jobs = [job for job in state.finished if names_owner(job.owner)][-LISTED:]
    state.work += len(state.finished) // 4
    state.work += sum(_STEPS_PER_ROW + len(job.name) // 32 for job in jobs)
    rows = [
        JobRow(
            job=job.id,
            name=job.name,
            owner=job.owner,
            state="z",
            priority=0,
            submitted_at=job.submitted_at,
            slots=job.slots,
            tasks=[job.array] if job.array else [],
            project=job.project,
        )
        for job in sorted(jobs, key=lambda job: job.id)
    ]
    return JobList(rows=rows)
