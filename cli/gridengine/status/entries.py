"""qstat's entries: the master's rows, picked by state and spread out as the options ask."""

from ....common.protocol.user_master import JobDetail, JobRow
from ..shared.formats import task_list, task_numbers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .usage import LiveUsage


class Entry:
    """One line of a table, or one `job_list` element."""

    def __init__(self, row: JobRow, tasks: str, host: str = "", slots: int = 0) -> None:
        self.row = row
        self.tasks = tasks
        self.host = host
        self.queue = f"{row.queue}@{host}" if host else ""
        self.slots = slots or row.slots
        self.role = ""  # MASTER or SLAVE, under -g t
        self.continues = False  # the entry before it shows the same job on the same host
        self.detail: JobDetail | None = None  # under -r
        self.shows_binding = True
        self.usage: LiveUsage | None = None  # under -ext

    @property
    def priority(self) -> str:
        """From 0 to 1, as Grid Engine shows it."""
        return f"{(self.row.priority + 1024) / 2048:.5f}"


def is_running(row: JobRow) -> bool:
    return bool(row.hosts)


def is_finished(row: JobRow) -> bool:
    return row.state == "z"


def parse_states(text: str) -> set[str]:
    """The letters of -s. After h, one of u, o, s, j, d and a is a kind of hold."""
    states = set()
    while text:
        length = 2 if text[:2] in ("hu", "ho", "hs", "hj", "hd", "ha") else 1
        if length == 1 and text[0] not in "prszha":
            raise ValueError(text[0])
        states.add(text[:length])
        text = text[length:]
    return states


def in_states(row: JobRow, states: set[str]) -> bool:
    if is_finished(row):
        return "z" in states
    if "a" in states:
        return True
    own = {"p" if not is_running(row) else "s" if "s" in row.state else "r"}
    own.update(f"h{kind}" for kind in row.holds + row.waits)
    if "h" in row.state or len(own) > 1:
        own.add("h")
    return not own.isdisjoint(states)


def entries_of(row: JobRow, *, each_task: bool, each_host: bool, each_slot: bool) -> list[Entry]:
    tasks = task_list(row.tasks)
    if not is_running(row):
        if each_task and row.tasks:
            return [Entry(row, str(task)) for part in row.tasks for task in task_numbers(part)]
        return [Entry(row, tasks)]
    if each_slot:
        return [entry for host in row.hosts for entry in _slot_entries(row, tasks, host)]
    if each_host:
        return [Entry(row, tasks, host, slots) for host, slots in row.hosts.items()]
    return [Entry(row, tasks, next(iter(row.hosts)))]


def _slot_entries(row: JobRow, tasks: str, host: str) -> list[Entry]:
    roles = ["SLAVE"] * row.hosts[host] if row.parallel_environment else []
    if host == next(iter(row.hosts)):
        roles = ["MASTER", *roles[row.job_is_first_task :]]
    entries = [Entry(row, tasks, host, 1) for _ in roles]
    for index, (entry, role) in enumerate(zip(entries, roles, strict=True)):
        entry.role, entry.continues = role, index > 0
    return entries
