"""qstat's listings as XML."""

from ....common.protocol.user_master import JobDetail
from ..shared.formats import binding, branch, document, leaf, leaves, requests, slot_range, xml_time
from .columns import Columns
from .entries import Entry, is_finished, is_running

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..shared.queues import QueueInstance, QueueSummary

# In the order of QueueSummary.by_state.
_STATE_TAGS = (
    "suspend_manual suspend_threshold suspend_on_subordinate suspend_calendar unknown load_alarm "
    "disabled_manual disabled_calendar ambiguous orphaned error"
)


def job_document(entries: list[Entry], columns: Columns) -> list[str]:
    running = [line for it in entries if it.queue for line in _job(it, columns, with_queue=True)]
    return _document(running, entries, columns, with_queue=True)


def queue_document(
    notes: "dict[QueueInstance, list[str]]", entries: list[Entry], columns: Columns
) -> list[str]:
    """`notes` has each instance to show, with the elements that it gains."""
    by_queue: dict[str, list[str]] = {}
    for entry in entries:
        if entry.queue:
            by_queue.setdefault(entry.queue, []).extend(_job(entry, columns, with_queue=False))
    queues = []
    for each, elements in notes.items():
        lines = leaves(name=each.name, qtype=each.kind, slots_used=each.used)
        lines += leaves(slots_resv=0, slots_total=each.total)
        if each.load is not None:
            lines += leaves(load_avg=f"{each.load:.5f}", arch=each.arch)
        if each.states:
            lines += leaves(state=each.states)
        queues += branch("Queue-List", lines + elements + by_queue.get(each.name, []))
    return _document(queues, entries, columns, with_queue=False)


def summary_document(summaries: "list[QueueSummary]", columns: Columns) -> list[str]:
    queues = []
    for each in summaries:
        lines = leaves(name=each.name)
        if each.load is not None:
            lines += leaves(load=f"{each.load:.5f}")
        lines += leaves(used=each.used, resv=0, available=each.available, total=each.total)
        lines += leaves(temp_disabled=each.paused, manual_intervention=each.out_of_service)
        if columns.extended:
            lines += map(leaf, _STATE_TAGS.split(), each.by_state.values())
        queues += branch("cluster_queue_summary", lines)
    return document("job_info", queues)


def _document(
    running: list[str], entries: list[Entry], columns: Columns, *, with_queue: bool
) -> list[str]:
    rest = [
        line for e in entries if not e.queue for line in _job(e, columns, with_queue=with_queue)
    ]
    return document("job_info", branch("queue_info", running) + branch("job_info", rest))


def _job(entry: Entry, columns: Columns, *, with_queue: bool) -> list[str]:
    row = entry.row
    lines = leaves(JB_job_number=row.job, JAT_prio=entry.priority) + columns.priority_leaves(entry)
    lines += leaves(JB_name=row.name, JB_owner=row.owner)
    if columns.extended:
        lines += leaves(JB_project=row.project, JB_department="defaultdepartment")
    lines += leaves(state=row.state)
    if columns.has_time:
        moment = xml_time(row.started_at or row.submitted_at)
        lines.append(leaf("JAT_start_time" if is_running(row) else "JB_submission_time", moment))
    lines += columns.usage_leaves(entry)
    if with_queue:
        lines += leaves(queue_name=entry.queue)
    if entry.role:
        lines += leaves(master=entry.role)
    lines += leaves(slots=entry.slots)
    if entry.tasks:
        lines += leaves(tasks=entry.tasks)
    if entry.detail:
        lines += _requests(entry, entry.detail)
    state = "running" if is_running(row) else "zombie" if is_finished(row) else "pending"
    return branch("job_list", lines, state=state)


def _requests(entry: Entry, detail: JobDetail) -> list[str]:
    row, spec = entry.row, detail.spec
    lines = leaves(full_job_name=row.name)
    if spec.parallel:
        lines.append(leaf("requested_pe", slot_range(spec.parallel), name=spec.parallel.pattern))
    if is_running(row) and row.parallel_environment:
        lines.append(leaf("granted_pe", row.slots, name=row.parallel_environment))
    for name, value in requests(spec.resources).items():
        lines.append(leaf("hard_request", value, name=name, resource_contribution="0.000000"))
    for name, value in requests(spec.soft_resources).items():
        lines.append(leaf("soft_request", value, name=name))
    lines += [leaf("hard_req_queue", queue) for queue in spec.queues]
    lines += [leaf("predecessor_jobs_req", job) for job in spec.after_jobs]
    lines += [leaf("predecessor_jobs", job) for job in detail.waits_for]
    return lines + leaves(binding=binding(spec)) if entry.shows_binding else lines
