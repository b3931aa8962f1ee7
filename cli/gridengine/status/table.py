"""qstat's tables, column for column as Grid Engine prints them."""

from ....common.protocol.jobs import JobSpec
from ....common.text import printable
from ..shared.formats import slot_range, table_time
from .entries import Entry, is_running

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..shared.queues import QueueInstance, QueueSummary

JOB_COLUMNS = "job-ID  prior   name       user         state submit/start at     "
_PENDING_BANNER = ["", "#" * 76, " - PENDING JOBS" * 5, "#" * 76]


def job_table(entries: list[Entry], *, roles: bool) -> list[str]:
    if not entries:
        return []
    header = f"{JOB_COLUMNS}{'queue':31}{'master' if roles else 'slots'} ja-task-ID "
    lines = [header, "-" * len(header.rstrip())]
    for entry in entries:
        lines += entry_lines(entry, f"{entry.queue:30.30} ", roles=roles)
    return lines


def queue_table(
    instances: "list[QueueInstance]", entries: list[Entry], *, roles: bool
) -> list[str]:
    by_queue: dict[str, list[str]] = {}
    for entry in entries:
        by_queue.setdefault(entry.queue, []).extend(entry_lines(entry, "", roles=roles))
    lines = ["queuename                      qtype resv/used/tot. load_avg arch          states"]
    for each in instances:
        load = "-NA-" if each.load is None else f"{each.load:.2f}"
        lines.append("-" * 81)
        lines.append(
            f"{each.name:30} {each.kind:5} {each.slots:14} {load:8} {each.arch:13} {each.states}"
        )
        lines += by_queue.get(each.name, [])
    return lines + (_PENDING_BANNER + by_queue[""] if "" in by_queue else [])


def summary_table(summaries: "list[QueueSummary]") -> list[str]:
    lines = [
        "CLUSTER QUEUE                   CQLOAD   USED    RES  AVAIL  TOTAL aoACDS  cdsuE  ",
        "-" * 80,
    ]
    for each in summaries:
        load = "-NA-" if each.load is None else f"{each.load:.2f}"
        counts = (each.used, 0, each.available, each.total, each.paused, each.out_of_service)
        lines.append(f"{each.name:30} {load:>7} " + "".join(f"{count:6} " for count in counts))
    return lines


def entry_lines(entry: Entry, queue: str, *, roles: bool) -> list[str]:
    row = entry.row
    start = " " * len(JOB_COLUMNS)
    if not entry.continues:
        # Clients count fields, so a user name from a directory service must not split in two.
        name, owner = (printable(text).replace(" ", "_") for text in (row.name, row.owner))
        moment = table_time(row.started_at or row.submitted_at)
        start = f"{row.job:7} {entry.priority} {name:10.10} {owner:12.12} {row.state:5} {moment} "
    role_or_slots = f"{entry.role:6}" if roles else f"{entry.slots:5}"
    tasks = "" if entry.continues else entry.tasks
    line = f"{start}{queue}{role_or_slots} {tasks or ' ' * 7}"
    return [line, *_request_lines(entry, entry.spec)] if entry.spec else [line]


def _request_lines(entry: Entry, spec: JobSpec) -> list[str]:
    row = entry.row
    lines = [f"Full jobname:     {row.name}"]
    if is_running(row):
        lines.append(f"Master Queue:     {row.queue}@{next(iter(row.hosts))}")
    if spec.parallel:
        lines.append(f"Requested PE:     {spec.parallel.pattern} {slot_range(spec.parallel)}")
    if is_running(row) and row.parallel_environment:
        lines.append(f"Granted PE:       {row.parallel_environment} {row.slots}")
    hard = [f"{name}={value} (0.000000)" for name, value in spec.resources.items()]
    soft = [f"{name}={value}" for name, value in spec.soft_resources.items()]
    for title, items in (("Hard Resources:", hard), ("Soft Resources:", soft)):
        lines += [f"{'' if at else title:18}{item}" for at, item in enumerate(items or [""])]
    if spec.queues:
        lines.append(f"Hard requested queues: {', '.join(spec.queues)}")
    if spec.after_jobs:
        lines.append(f"Predecessor Jobs (request): {', '.join(spec.after_jobs)}")
    return [f"       {printable(line)}" for line in lines]
