"""A run's own /dev/shm and System V IPC.

Its tasks on a host find the IPC namespace through one symbolic link, and whoever makes the link
first provides it. For most runs that is the master task's shepherd, which costs no mount on the
host; where tasks come and go, execd pins one with a bind mount.
"""

import ctypes
import errno
import os

from .files import try_write_file

SHM = "/dev/shm"

_OWN = "/proc/thread-self/ns"
_NEW_IPC, _NEW_MOUNTS = 0x8000000, 0x20000
_MS_NOSUID_NODEV = 0x2 | 0x4
_MS_BIND, _MS_PRIVATE, _MS_RECURSIVE_SLAVE = 0x1000, 0x40000, 0x4000 | 0x80000
_MNT_DETACH = 2

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mount.argtypes = [*[ctypes.c_char_p] * 3, ctypes.c_ulong, ctypes.c_char_p]
# Looked up once in the launcher, and not in each shepherd.
_FUNCTIONS = {name: getattr(_libc, name) for name in ("mount", "umount2", "setns", "unshare")}


def _call(name: str, *arguments: bytes | int | None) -> None:
    if _FUNCTIONS[name](*arguments) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Visit:
    """Takes this thread into a run's namespaces, so that every way to start a child inherits them.

    The job is then not charged for them, and its exit does not wait for their removal.
    """

    def __init__(self) -> None:
        self._homes: list[int] = []
        self._own_link = ""
        self._has_own_ipc = False
        self._root: os.stat_result | None = None

    def enter(self, shm: str, ipc_link: str) -> None:
        """`shm` is the folder to show as /dev/shm. Call `leave` after an OSError too."""
        if ipc_link:  # first, since a later pin would not show in the new mount namespace
            self._homes.append(os.open(f"{_OWN}/ipc", os.O_RDONLY))
            if not os.path.islink(ipc_link):
                self._provide_ipc(ipc_link)
            if not self._own_link:
                _join_ipc(ipc_link)
            self._has_own_ipc = True
        self._root = os.stat("/")
        self._homes.append(os.open(f"{_OWN}/mnt", os.O_RDONLY))
        _call("unshare", _NEW_MOUNTS)
        _call("mount", None, b"/", None, _MS_RECURSIVE_SLAVE, None)  # the host's still arrive
        _call("mount", os.fsencode(shm), SHM.encode(), None, _MS_BIND, None)

    def _provide_ipc(self, link: str) -> None:
        _call("unshare", _NEW_IPC)
        try:
            os.symlink(f"/proc/{os.getpid()}/ns/ipc", link)
            self._own_link = link
        except FileExistsError:
            pass

    def drop_segments(self) -> None:
        """Frees the System V memory that no process uses, if this namespace is not the host's."""
        if self._has_own_ipc:
            try_write_file("/proc/sys/kernel/shm_rmid_forced", 1)

    def leave(self) -> bool:
        """Returns whether all is as it was. It is not in a chroot, which setns undoes."""
        try:
            if self._own_link and os.path.islink(self._own_link):
                os.unlink(self._own_link)
            for home in self._homes:
                _call("setns", home, 0)
            return self._root is None or os.path.samestat(self._root, os.stat("/"))
        except OSError:
            return False
        finally:
            for home in self._homes:
                os.close(home)


def _join_ipc(link: str) -> None:
    target = os.readlink(link)
    namespace = os.open(target, os.O_RDONLY)
    try:
        # A shepherd takes its link away before it goes on to another job's namespace.
        if os.readlink(link) != target:
            raise OSError(errno.ESRCH, "the job has ended")
        _call("setns", namespace, _NEW_IPC)
    finally:
        os.close(namespace)


def pin_new_ipc(file: str) -> None:
    """The calling thread is left in the new namespace, which lasts until `file` is unmounted."""
    _call("unshare", _NEW_IPC)
    _call("mount", f"{_OWN}/ipc".encode(), os.fsencode(file), None, _MS_BIND, None)


def mount_tmpfs(folder: str, options: str) -> None:
    """What is later mounted inside it does not spread to other mount namespaces."""
    target = os.fsencode(folder)
    _call("mount", b"nostray", target, b"tmpfs", _MS_NOSUID_NODEV, options.encode())
    _call("mount", None, target, None, _MS_PRIVATE, None)


def unmount(path: str) -> None:
    _call("umount2", os.fsencode(path), _MNT_DETACH)
