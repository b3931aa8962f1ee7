"""qstat's tables, column for column as Grid Engine prints them."""

from ....common.protocol.user_master import JobDetail
from ....common.text import printable
from ..shared.formats import binding, requests, slot_range
from .columns import Columns
from .entries import Entry, is_finished, is_running

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..shared.queues import QueueInstance, QueueSummary

_PENDING_BANNER = " - PENDING JOBS" * 5
_FINISHED_BANNER = " --  " + "  -  ".join(["FINISHED JOBS"] * 4) + "  --  "


def job_table(entries: list[Entry], columns: Columns, *, roles: bool) -> list[str]:
    if not entries:
        return []
    header = f"{columns.titles}{'queue':31}{'master' if roles else 'slots'} ja-task-ID "
    lines = [header, "-" * (len(header.rstrip()) + 5 * columns.priority)]
    for entry in entries:
        lines += entry_lines(entry, f"{entry.queue:30.30} ", columns, roles=roles)
    return lines


def queue_table(
    notes: "dict[QueueInstance, list[str]]", entries: list[Entry], columns: Columns, *, roles: bool
) -> list[str]:
    """`notes` has each instance to show, with the lines that go under it."""
    by_queue: dict[str, list[str]] = {}
    for entry in entries:
        place = _FINISHED_BANNER if is_finished(entry.row) else entry.queue or _PENDING_BANNER
        by_queue.setdefault(place, []).extend(entry_lines(entry, "", columns, roles=roles))
    header = "queuename                      qtype resv/used/tot. load_avg arch          states"
    lines = [header] if notes else []
    for each, texts in notes.items():
        load = "-NA-" if each.load is None else f"{each.load:.2f}"
        lines.append("-" * (189 if columns.extended else 81))
        lines.append(
            f"{each.name:30} {each.kind:5} {each.slots:14} {load:8} {each.arch:13} {each.states}"
        )
        lines += [f"\t{printable(text)}" for text in texts] + by_queue.get(each.name, [])
    rule = "#" * (186 if columns.extended else 76)
    for banner in (_PENDING_BANNER, _FINISHED_BANNER):
        if banner in by_queue:
            lines += ["", rule, banner, rule, *by_queue[banner]]
    return lines


def summary_table(summaries: "list[QueueSummary]", columns: Columns) -> list[str]:
    if not summaries:
        return []
    header = "CLUSTER QUEUE                   CQLOAD   USED    RES  AVAIL  TOTAL aoACDS  cdsuE  "
    if columns.extended:
        header += " ".join(f"{letter:>5}" for letter in summaries[0].by_state)
    lines = [header, "-" * (146 if columns.extended else 80)]
    for each in summaries:
        load = "-NA-" if each.load is None else f"{each.load:.2f}"
        counts = (each.used, 0, each.available, each.total, each.paused, each.out_of_service)
        lines.append(f"{each.name:30} {load:>7} " + "".join(f"{count:6} " for count in counts))
        if columns.extended:
            lines[-1] += "".join(f"{count:5} " for count in each.by_state.values())
    return lines


def entry_lines(entry: Entry, queue: str, columns: Columns, *, roles: bool) -> list[str]:
    role_or_slots = f"{entry.role:6}" if roles else f"{entry.slots:5}"
    tasks = "" if entry.continues else entry.tasks
    line = f"{columns.cells(entry)}{queue}{role_or_slots} {tasks or ' ' * 7}"
    return [line, *_request_lines(entry, entry.detail)] if entry.detail else [line]


def _request_lines(entry: Entry, detail: JobDetail) -> list[str]:
    row, spec = entry.row, detail.spec
    lines = [f"Full jobname:     {row.name}"]
    if is_running(row):
        lines.append(f"Master Queue:     {row.queue}@{next(iter(row.hosts))}")
    if spec.parallel:
        lines.append(f"Requested PE:     {spec.parallel.pattern} {slot_range(spec.parallel)}")
    if is_running(row) and row.parallel_environment:
        lines.append(f"Granted PE:       {row.parallel_environment} {row.slots}")
    hard = [f"{name}={value} (0.000000)" for name, value in requests(spec.resources).items()]
    soft = [f"{name}={value}" for name, value in requests(spec.soft_resources).items()]
    for title, items in (("Hard Resources:", hard), ("Soft Resources:", soft)):
        lines += [f"{'' if at else title:18}{item}" for at, item in enumerate(items or [""])]
    if spec.queues:
        lines.append(f"Hard requested queues: {', '.join(spec.queues)}")
    if spec.master_queues:
        lines.append(f"Master task hard requested queues: {', '.join(spec.master_queues)}")
    if spec.after_jobs:
        lines.append(f"Predecessor Jobs (request): {', '.join(spec.after_jobs)}")
    if detail.waits_for:
        lines.append(f"Predecessor Jobs: {', '.join(map(str, detail.waits_for))}")
    if entry.shows_binding:
        lines.append(f"Binding:          {binding(spec)}")
    return [f"       {printable(line)}" for line in lines]
