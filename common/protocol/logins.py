"""Between sshd's PAM helper and the execd of its own host, which answers only root."""

from ..ids import Name, RunId
from ..records import Record
from .execd_shepherd import ContainerRef
from .master_execd import Peer

MANAGERS_FILE = "managers"  # in the spool


class ListLoginRuns(Record):
    """Answered with LoginRuns."""

    uid: int


class LoginRun(Record):
    run: RunId
    name: str
    suspended: bool
    peers: list[Peer]  # its hosts
    variables: dict[bytes, bytes]  # nostray's own
    login_files: str = ""  # the folder that is to hold those of -v and -V, if the job has any


class LoginRuns(Record):
    """That user's runs on the host that are not ending, the newest first."""

    host: str
    runs: list[LoginRun]
    unknown: int = 0  # runs that have lost their record, and may be anybody's


class StartLogin(Record):
    """Makes a task for a login to be moved into. Repeat it until the LoginTask has a pid."""

    run: RunId
    uid: int
    token: Name
    repeated: bool = False  # an earlier copy was sent, and may have started the task


class LoginTask(Record):
    container: ContainerRef
    pid: int = 0  # its first process, which has the limits that the login is to get


class Managers(Record):
    """Kept on disk, so that they can log in with execd dead."""

    names: list[str]
