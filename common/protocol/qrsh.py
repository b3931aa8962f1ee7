"""A qrsh stream: between its two ends, the client and the shepherd, and the execds between."""

from ..ids import Name, RunId
from ..records import Record
from .jobs import Terminal
from .tasks import TaskResult

STDIN, STDOUT, STDERR = 0, 1, 2
# A slave task whose name begins with one of these takes no slot.
SSH, EXEC, LOGIN = "ssh-", "exec-", "login-"
THIS_HOST = "localhost"  # as a task's host, unless the job has a host of that name


# End to end, inside StreamData


class Chunk(Record):
    stream: int
    offset: int
    data: bytes  # empty is the end of the stream, and takes up one offset


class Ack(Record):
    """Everything before `offset` was written out, so the sender may drop it and read on."""

    stream: int
    offset: int
    closed: bool = False  # nobody reads it any more; let the writer see a broken pipe


class Sync(Record):
    """What one end holds; the other sends again from there.

    The client sends it at intervals and on each connection, and the shepherd answers.
    """

    received: dict[int, int]
    acks: list[Ack]
    terminal: Terminal | None = None  # the client's window size


class Exit(Record):
    """The tree is empty. Output may still follow, up to the end of each stream."""

    result: TaskResult


# Between either end and its execd


class StreamData(Record):
    payload: bytes


class StartTask(Record):
    """`qrsh -inherit`. Repeats are harmless: the client chose `task`, which starts only once."""

    job: int
    array_task: int  # 0 outside arrays
    host: str
    task: Name
    words: list[bytes]
    use_shell: bool = True
    environment: dict[bytes, bytes] = {}
    directory: bytes | None = None  # None is the job's
    stdin: bool = True
    terminal: Terminal | None = None
    resume: bool = False  # the shepherd has answered before; only reconnect
    repeated: bool = False  # an earlier copy was sent, and may have started the task


class JoinJob(Record):
    """Connect to the master task of the caller's interactive job, once that runs."""

    job: int


class TaskOver(Record):
    """There is no shepherd to talk to: the task was refused, or has ended."""

    text: str = ""
    result: TaskResult | None = None
    refused: bool = False


# `nostray exec` may be called on a host that has no part in the job.


class Enter(Record):
    """From the client's execd to the master, which sends a Visitor and answers with Located."""

    job: int
    array_index: int
    host: str
    task: Name


class Visitor(Record):
    """From the master: the execd with this key may start and reach this one task."""

    run: RunId
    task: Name
    key: str


# Between execds. The client's execd dials, and the task's execd answers on that connection.


class PeerStart(Record):
    run: RunId
    uid: int
    request: StartTask


class PeerData(Record):
    run: RunId
    task: Name
    uid: int
    payload: bytes


class ClientGone(Record):
    """The qrsh client is known to be dead or done. Repeated until a PeerOver answers it."""

    run: RunId
    task: Name
    uid: int


class PeerOver(Record):
    run: RunId
    task: Name
    over: TaskOver
