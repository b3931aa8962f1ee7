"""Sums over the accounting, which the master makes a page at a time."""

from ..records import Record

GROUPINGS = ("user", "project", "queue", "job")


class SumUsage(Record):
    """Answered with a UsagePage. Rows of different pages with the same key are to be added."""

    by: list[str]  # of GROUPINGS
    edges: list[float]  # rising; a period lies between two neighbours, and other time is left out
    users: list[str] = []  # names; empty is all
    projects: list[str] = []
    queues: list[str] = []
    cursor: str = ""


class UsageRow(Record):
    user: str = ""
    project: str = ""
    queue: str = ""
    job: int = 0
    name: str = ""
    period: int = 0
    sums: list[float]  # in the order of master.model.history.usage.Sums


class UsagePage(Record):
    rows: list[UsageRow]
    unreadable: int = 0  # damaged records
    progress: float = 1.0  # from 0 to 1
    next: str = ""
