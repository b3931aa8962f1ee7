"""`qstat -j` with no job: which queue instances take no work, and why jobs wait."""

from ....common.protocol.user_master import JobDetail
from ....common.text import printable
from ..shared.formats import branch, document, leaves
from ..shared.queues import QueueInstance
from .details import block

MOST_JOBS = 1000


def cluster_notes(instances: list[QueueInstance], waiting_jobs: int) -> list[str]:
    notes = []
    for each in instances:
        why = "disabled" if each.states == "d" else "temporarily not available"
        if each.states or each.used >= each.total:
            why = why if each.states else "full"
            notes.append(f'queue instance "{each.name}" dropped because it is {why}')
    if waiting_jobs > MOST_JOBS:
        notes.append(f"these are the first {MOST_JOBS} of {waiting_jobs} waiting jobs")
    return notes or ["every queue instance takes jobs"]


def _by_reason(details: list[JobDetail]) -> dict[str, list[int]]:
    jobs: dict[str, list[int]] = {}
    for detail in details:
        for reason in detail.why_waiting:
            jobs.setdefault(reason, []).append(detail.job)
    return jobs


def reason_lines(notes: list[str], details: list[JobDetail]) -> list[str]:
    lines = [*block("scheduling info:", notes), ""]
    for reason, jobs in _by_reason(details).items():
        lines.append(printable(reason))
        lines += ["\t" + ",\t".join(map(str, jobs[at : at + 8])) for at in range(0, len(jobs), 8)]
        lines.append("")
    return lines


def reason_document(notes: list[str], details: list[JobDetail]) -> list[str]:
    messages, general = [], []
    for reason, jobs in _by_reason(details).items():
        numbers = [line for job in jobs for line in branch("element", leaves(ULNG_value=job))]
        lines = branch("MES_job_number_list", numbers)
        messages += branch("element", lines + leaves(MES_message_number=0, MES_message=reason))
    for note in notes:
        general += branch("element", leaves(MES_message_number=0, MES_message=note))
    lines = branch("SME_message_list", messages) if messages else []
    return document(
        "message", branch("element", lines + branch("SME_global_message_list", general))
    )
