"""What a job asks for."""

from ..records import Record


class User(Record):
    """A caller, as the kernel named them to their own host's execd."""

    name: str
    uid: int
    gid: int
    group: str


class TaskRange(Record):
    first: int
    last: int
    step: int = 1


class ParallelRequest(Record):
    pattern: str
    least: int
    most: int | None  # None: as many as there are
    sizes: list[TaskRange] = []  # of `-pe smp 1,2,4-6`: only these; their steps are not read


class Terminal(Record):
    rows: int
    columns: int


class OutputFiles(Record):
    """Where a run writes: stdout, and then stderr unless it shares that. See OutputFile."""

    directory: bytes | None  # None is the owner's home
    paths: list[bytes]
    default_names: list[bytes]


class JobSpec(Record):
    """A submission. With a script, `words` are its arguments; without, they are the command.

    An interactive job with no words runs the owner's login shell.
    """

    name: str
    words: list[bytes] = []
    script: bytes | None = None
    script_path: bytes = b""  # as submitted, for display
    use_shell: bool = True  # without a script: join the words and give them to a shell
    shell: dict[str, bytes] = {}  # this and the three streams go by host; "" is any other host
    stdin: dict[str, bytes] = {}
    stdout: dict[str, bytes] = {}
    stderr: dict[str, bytes] = {}
    join_streams: bool = False
    directory: bytes | None = None  # absolute; None is the owner's home
    environment: dict[bytes, bytes] = {}  # from -v and -V
    origin: dict[bytes, bytes] = {}  # the SGE_O_* variables, except SGE_O_HOST

    queues: list[str] = []  # patterns, each QUEUE or QUEUE@HOST
    master_queues: list[str] = []  # the same, for the head host
    resources: dict[str, str] = {}  # as written; the master reads the values
    soft_resources: dict[str, str] = {}
    parallel: ParallelRequest | None = None
    bind_cores: int = 0  # cores of its own on each host
    bind_slots: bool = False  # a core for each slot, which it shares if the host has too few
    array: TaskRange | None = None
    max_running: int | None = None  # array tasks at once

    hold: bool = False
    after_jobs: list[str] = []  # ids or name patterns
    after_tasks: list[str] = []  # arrays whose task i comes before our task i
    not_before: float | None = None  # seconds since the epoch
    priority: int = 0
    rerunnable: bool | None = None  # None: the queue decides
    notify: bool = False
    project: str = ""
    account: str = "sge"
    context: dict[str, str] = {}  # notes for qstat -j
    mail_events: str = ""  # Grid Engine's letters: begin, end, abort and suspend
    mail_to: list[str] = []  # empty is the owner
    session: str = ""  # groups a client's jobs, for bulk control and events

    interactive: bool = False  # its streams go to the qrsh that submitted it
    terminal: Terminal | None = None


def changed_context(context: dict[str, str], changes: list[str]) -> dict[str, str]:
    """Each change is "+NAME=VALUE", "-NAME", or "=" to remove every name."""
    context = dict(context)
    for change in changes:
        name, _, value = change[1:].partition("=")
        if change.startswith("+"):
            context[name] = value
        elif change.startswith("-"):
            context.pop(name, None)
        else:
            context.clear()
    return context
