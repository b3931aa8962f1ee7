"""Each run's own /dev/shm and System V IPC, which its tasks on this host share.

    /run/nostray-CLUSTER-HOST.shm/    a tmpfs: logind's RemoveIPC sweeps all beneath /dev/shm
        RUN/                          what its tasks see as /dev/shm
        RUN.ipc                       a link to its IPC namespace; see common/linux/namespaces.py
        RUN.pin                       that namespace, if no one shepherd could hold it throughout

None of it lives in execd, and a run with one task costs no mount in the host's namespace.
"""

import errno
import fcntl
import glob
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ...common.containment import Container
from ...common.errors import UserError
from ...common.ids import RunId, run_ids
from ...common.linux import namespaces
from ...common.linux.files import list_folder
from ...common.linux.namespaces import SHM
from ...common.protocol.execd_shepherd import Launch
from ..config import ExecdSettings
from ..core.model import MASTER_TASK, Allocation
from .scratch import Scratch, remove_if_empty
from .step import Step, TaskStart

_ABANDONED_AFTER_SECONDS = 300
_OWN_FOLDERS = ("scratch", "spool", "socket", "sge_root")
# The memory cgroup bounds each job. A smaller size would let one job fill it for all.
_TMPFS_OPTIONS = "mode=700,size=100%,nr_inodes=0"


class SharedMemory(Step):
    outlasts_container = True

    def __init__(self, settings: ExecdSettings) -> None:
        self.root = f"/run/{settings.own_name}.shm"
        self._settings = settings
        self._of_0_1 = Scratch(SHM, settings.own_name)  # where that release's jobs have theirs
        self._is_on = False
        self._lock: int | None = None

    def path(self, run: RunId) -> str:
        return f"{self.root}/{run}"

    def try_out(self) -> None:
        if self._settings.private_shm is False:
            self.missing = "Jobs share the host's /dev/shm and System V IPC: `private_shm` is off."
        elif obstacle := self._obstacle():
            if self._settings.private_shm:
                raise UserError(f"`private_shm` cannot be on: {obstacle}; or leave it out")
            self.missing = f"Jobs share the host's /dev/shm and System V IPC: {obstacle}."
        self._is_on = not self.missing

    def _obstacle(self) -> str:
        if os.geteuid() != 0:
            return "run execd as root"
        for name in _OWN_FOLDERS:
            if f"{os.path.realpath(getattr(self._settings, name))}/".startswith(f"{SHM}/"):
                return f"move `{name}` out of {SHM}"
        try:
            self._mount()
            _remove_abandoned()
            _in_own_thread(self._do_as_a_task_does)
        except OSError as error:
            return f"let execd mount and make namespaces ({error.strerror})"
        return ""

    def _do_as_a_task_does(self) -> None:
        _unlink(link := f"{self.root}/probe")
        visit = namespaces.Visit()
        try:
            visit.enter(self.root, link)
        finally:
            visit.leave()

    def _mount(self) -> None:
        """And lock it, which tells other execds on this machine that it is in use."""
        while self._lock is None or not os.path.ismount(self.root):
            if self._lock is not None:
                os.close(self._lock)
                self._lock = None
            if not os.path.ismount(self.root):
                os.makedirs(self.root, 0o700, exist_ok=True)
                try:
                    namespaces.mount_tmpfs(self.root, _TMPFS_OPTIONS)
                except OSError:
                    with suppress(OSError):
                        os.rmdir(self.root)
                    raise
            self._lock = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(self._lock, fcntl.LOCK_SH)

    def check_host(self) -> None:
        if self._is_on:
            self._mount()

    def set_up(self, allocation: Allocation, container: Container) -> None:
        if self._is_on:
            path = self.path(allocation.dispatch.run)
            with suppress(FileExistsError):
                os.mkdir(path)
            os.chmod(path, 0o1777)  # from outside, only root can pass through the folder above

    def fit(self, launch: Launch, start: TaskStart) -> Launch:
        if start.is_host_hook:
            return launch
        path = self.path(launch.run)
        if not os.path.isdir(path):  # a run that began without its own goes on without
            older = launch.run in self._of_0_1.runs()
            return launch.replace(private_shm=self._of_0_1.path(launch.run)) if older else launch
        # The master task outlasts all others but the parallel environment's stop command.
        if start.task != MASTER_TASK or start.allocation.dispatch.stop_command:
            _pin_unless_held(f"{path}.ipc", f"{path}.pin")
        return launch.replace(private_shm=path, private_ipc=f"{path}.ipc")

    def tear_down(self, run: RunId) -> list[str]:
        path = self.path(run)
        if not os.path.isdir(path):
            return self._of_0_1.tear_down(run) if run in self._of_0_1.runs() else []
        _unlink(f"{path}.ipc")
        _unlink(f"{path}.pin")
        return remove_if_empty(path)

    def runs(self) -> list[RunId]:
        return run_ids(list_folder(self.root)) + self._of_0_1.runs()

    def remove_from_host(self) -> None:
        remove_mount(self.root)
        self._of_0_1.remove_from_host()


def remove_mount(root: str) -> None:
    with suppress(OSError):  # its execd may have mounted it in another namespace
        namespaces.unmount(root)
    with suppress(OSError):
        os.rmdir(root)


def _remove_abandoned() -> None:
    """A cluster that was killed outright leaves its mounts, and every task would copy them."""
    # A folder that is no mount point here may be one in another namespace, which rmdir would undo.
    for root in filter(os.path.ismount, glob.glob("/run/nostray-*.shm")):
        with suppress(OSError):
            folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                unused_for = time.time() - os.fstat(folder).st_mtime
                if unused_for > _ABANDONED_AFTER_SECONDS and not os.listdir(folder):
                    remove_mount(root)
            finally:
                os.close(folder)


def _pin_unless_held(link: str, pin: str) -> None:
    if os.path.exists(link):
        return
    if os.path.islink(link):  # its shepherd was killed
        _unlink(link)
    _unlink(pin)
    os.close(os.open(pin, os.O_CREAT | os.O_RDONLY, 0o600))
    _in_own_thread(lambda: namespaces.pin_new_ipc(pin))
    with suppress(FileExistsError):  # the master task's shepherd came first: the pin goes unused
        os.symlink(pin, link)


def _unlink(path: str) -> None:
    """This also drops the copies of a pin that other jobs' mount namespaces hold."""
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        namespaces.unmount(path)
        os.unlink(path)


def _in_own_thread(work: Callable[[], None]) -> None:
    """The namespaces that it enters end with it."""
    try:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(work).result()
    except RuntimeError as error:  # the host is out of processes
        raise OSError(errno.EAGAIN, str(error)) from None
