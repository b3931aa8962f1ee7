"""What a supervisor is told about its tree, by a cluster's shepherd or by `nostray run`."""

from ...common.protocol.jobs import User
from ...common.protocol.tasks import Limits, MemoryShare, Watch
from ...common.records import Record


class Rules(Record):
    limits: Limits
    watch: Watch
    grace: float  # for leftovers
    keeps_leftovers: bool = False
    standalone: bool = False  # every ending starts with SIGTERM and that grace, not with SIGKILL
    ends_on_sigterm: bool = False  # to the caller of a standalone command
    shared_watch: bool = False
    memory_share: MemoryShare | None = None
    owner: User | None = None  # of the output files
    stdin: str = ""  # as a link in /proc names it
    outputs: list[str] = []  # pipes and terminals, named likewise
