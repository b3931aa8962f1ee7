"""What an autopsy's child is told, and what it finds. It may be of a later release."""

from ..ids import RunId
from ..records import Record
from .jobs import User


class Subject(Record):
    detail: str
    first_pid: int
    pids: list[int]  # parents before their children
    reaper: int = 0  # the shepherd, whose children the tree's orphans become
    output_links: list[str] = []  # pipes and terminals, as links in /proc name them
    output_files: list[bytes] = []
    tail: bytes = b""
    owner: User | None = None
    notes: list[str] = []  # sentences to print after the cause
    suspended: bool = False
    parallel: bool = False  # other hosts have parts of the same job
    with_data: bool = False


class Standstill(Record):
    """Ranks or processes that have come to rest in the same place."""

    what: str  # "in f (a.c:3), sleeping", with nothing that differs between hosts
    count: int
    ranks: list[int] = []


class AutopsyResult(Record):
    text: str = ""  # as printed
    cause: str = ""  # empty if the evidence gives none
    is_deadlock: bool = False
    before_kill: bool = False  # and not as a warning
    standstills: list[Standstill] = []
    data: str = ""  # JSON: the cause, the graph and the stacks


class ExamineRun(Record):
    """From a user to an execd: take autopsies of this run's tasks now. Answered with Autopsies."""

    run: RunId
    with_data: bool = False


class Autopsies(Record):
    by_task: dict[str, AutopsyResult] = {}


class TakeAutopsy(Record):
    """From execd to a shepherd, which answers with AutopsyResult, and keeps no record of it."""

    with_data: bool = False
