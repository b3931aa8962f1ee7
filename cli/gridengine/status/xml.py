"""qstat's listings as XML."""

from ....common.protocol.jobs import JobSpec
from ..shared.formats import branch, document, leaf, leaves, slot_range, xml_time
from .entries import Entry, is_running

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..shared.queues import QueueInstance, QueueSummary


def job_document(entries: list[Entry]) -> list[str]:
    running = [line for entry in entries if entry.queue for line in _job(entry, with_queue=True)]
    return _document(running, entries, with_queue=True)


def queue_document(instances: "list[QueueInstance]", entries: list[Entry]) -> list[str]:
    by_queue: dict[str, list[str]] = {}
    for entry in entries:
        if entry.queue:
            by_queue.setdefault(entry.queue, []).extend(_job(entry, with_queue=False))
    queues = []
    for each in instances:
        lines = leaves(name=each.name, qtype=each.kind, slots_used=each.used)
        lines += leaves(slots_resv=0, slots_total=each.total)
        if each.load is not None:
            lines += leaves(load_avg=f"{each.load:.5f}", arch=each.arch)
        if each.states:
            lines += leaves(state=each.states)
        queues += branch("Queue-List", lines + by_queue.get(each.name, []))
    return _document(queues, entries, with_queue=False)


def summary_document(summaries: "list[QueueSummary]") -> list[str]:
    queues = []
    for each in summaries:
        lines = leaves(name=each.name)
        if each.load is not None:
            lines += leaves(load=f"{each.load:.5f}")
        lines += leaves(used=each.used, resv=0, available=each.available, total=each.total)
        lines += leaves(temp_disabled=each.paused, manual_intervention=each.out_of_service)
        queues += branch("cluster_queue_summary", lines)
    return document("job_info", queues)


def _document(running: list[str], entries: list[Entry], *, with_queue: bool) -> list[str]:
    waiting = [line for e in entries if not e.queue for line in _job(e, with_queue=with_queue)]
    return document("job_info", branch("queue_info", running) + branch("job_info", waiting))


def _job(entry: Entry, *, with_queue: bool) -> list[str]:
    row = entry.row
    lines = leaves(JB_job_number=row.job, JAT_prio=entry.priority, JB_name=row.name)
    lines += leaves(JB_owner=row.owner, state=row.state)
    moment = xml_time(row.started_at or row.submitted_at)
    lines.append(leaf("JAT_start_time" if is_running(row) else "JB_submission_time", moment))
    if with_queue:
        lines += leaves(queue_name=entry.queue)
    if entry.role:
        lines += leaves(master=entry.role)
    lines += leaves(slots=entry.slots)
    if entry.tasks:
        lines += leaves(tasks=entry.tasks)
    if entry.spec:
        lines += _requests(entry, entry.spec)
    return branch("job_list", lines, state="running" if is_running(row) else "pending")


def _requests(entry: Entry, spec: JobSpec) -> list[str]:
    row = entry.row
    lines = leaves(full_job_name=row.name)
    if spec.parallel:
        lines.append(leaf("requested_pe", slot_range(spec.parallel), name=spec.parallel.pattern))
    if is_running(row) and row.parallel_environment:
        lines.append(leaf("granted_pe", row.slots, name=row.parallel_environment))
    for name, value in spec.resources.items():
        lines.append(leaf("hard_request", value, name=name, resource_contribution="0.000000"))
    lines += [leaf("soft_request", value, name=name) for name, value in spec.soft_resources.items()]
    lines += [leaf("hard_req_queue", queue) for queue in spec.queues]
    return lines + [leaf("predecessor_jobs_req", job) for job in spec.after_jobs]
