"""The container's interface, which as it stands is also the subreaper back end."""

from collections.abc import Iterable

from ..linux.files import write_file
from ..protocol.execd_shepherd import ContainerRef
from ..protocol.tasks import Limits, Usage
from .memory import MemoryCgroup

NO_LIMITS = Limits()
_TASK_DEPTH = 3


class Container:
    """Under the subreaper back end the kernel keeps no list: the tree is a shepherd's descendants.

    A container holds no state but its name, so any process can act on one at any time.
    """

    def __init__(self, ref: ContainerRef) -> None:
        self.ref = ref
        self._run: Container | None = None

    def child(self, name: str) -> "Container":
        folders = {key: f"{folder}/{name}" for key, folder in self.ref.folders.items()}
        return type(self)(self.ref.replace(folders=folders, depth=self.ref.depth + 1))

    @property
    def limited(self) -> "Container":
        """The container that bears the limits on this one: a task's run, or else itself."""
        if self.ref.depth < _TASK_DEPTH:
            return self
        if not self._run:
            folders = {key: folder.rpartition("/")[0] for key, folder in self.ref.folders.items()}
            self._run = type(self)(self.ref.replace(folders=folders, depth=self.ref.depth - 1))
        return self._run

    @property
    def folder(self) -> str | None:
        """The cgroup that decides membership."""
        return None

    def create(self, limits: Limits = NO_LIMITS, *, measure_memory: bool = False) -> None:
        """FileExistsError if it exists. On any other OSError, nothing is left of it.

        Memory is measured, at some cost, only under a limit or with `measure_memory`.
        """

    def ref_under(self, limits: Limits) -> ContainerRef:
        """For a shepherd: without the hierarchies in which a run with these limits has nothing."""
        return self.ref

    def set_limits(self, limits: Limits) -> None:
        """Again, after `lift_limits`: those that it was created with."""

    def lift_limits(self) -> None:
        """All but the binding to cores."""

    def create_host(self) -> None:
        """Create, unless it exists, a container whose children take limits."""

    def exists(self) -> bool:
        return False

    def children(self) -> list[str]:
        return []

    def pids(self) -> list[int]:
        return []

    def contains(self, pid: int) -> bool:
        return pid in self.pids()

    def kill(self) -> None:
        """One pass, which does not wait. Repeat it until `remove` succeeds."""

    def remove(self, likely_children: Iterable[str] = ()) -> bool:
        """True when it is gone, False while it is busy. Naming its children spares a listing."""
        return True

    @property
    def birthplace(self) -> str | None:
        """The v2 cgroup, if there is one, which clone3 can put a new process straight into."""
        return None

    def entry_files(self, *, born_inside: bool) -> list[str]:
        """A process with one thread joins the container and its limits by writing 0 to each."""
        return []

    def join(self, *, born_inside: bool = False) -> None:
        for path in self.entry_files(born_inside=born_inside):
            write_file(path, 0)

    def freeze(self) -> bool:
        """Returns whether it took hold. If not, try again or thaw."""
        return True

    def is_still(self) -> bool:
        """After `freeze`: whether even the system calls that were under way have come to rest."""
        return self.freeze()

    def thaw(self) -> None:
        """Undo `freeze`."""

    def usage(self) -> Usage:
        return Usage()

    def memory_cgroup(self) -> MemoryCgroup | None:
        return None

    def enforces(self) -> list[str]:
        """The fields of Limits that work for a child of this container."""
        return ["cores", "cpu_time", "rlimits"]

    def guarantees_missing(self) -> list[str]:
        return [
            "A tree escapes if its shepherd and its keeper are both killed.",
            "A process that changes to another user, as with sudo, may be beyond SIGKILL.",
            "Suspension uses SIGSTOP, which a job can see and undo.",
            *self._limits_missing(),
        ]

    def _limits_missing(self) -> list[str]:
        enforced = self.enforces()
        names = {"memory": "Memory", "processes": "Process count", "cpus": "CPU quota"}
        return [f"{names[key]} limits are not enforced." for key in names if key not in enforced]
