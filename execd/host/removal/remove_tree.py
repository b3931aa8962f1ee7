"""Removes a folder that a user controlled, as root, without ever leaving it.

It works by descriptor, follows no link and enters no mount. Each subfolder is first moved up to
the top, so no depth exhausts the descriptors or the stack, and ".." is never trusted.
"""

import errno
import itertools
import os
import stat
import sys

from ....common import log

_FOLDER_FLAGS = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW


def remove_tree(path: str) -> list[str]:
    """Returns what it left, and why."""
    parent_path, name = os.path.split(path)
    parent = os.open(parent_path, _FOLDER_FLAGS)
    try:
        remover = _Remover(_mount_id(parent))
        remover.remove(parent, name)
        return remover.left
    finally:
        os.close(parent)


class _Remover:
    def __init__(self, mount: int) -> None:
        self._mount = mount
        self._fresh_names = (f"{os.urandom(6).hex()}-{n}" for n in itertools.count())
        self.left: list[str] = []

    def remove(self, parent: int, name: str) -> None:
        top = self._enter(parent, name)
        if top is None:
            return
        try:
            folders = self._clear(top, top)
            while folders:
                folder_name = folders.pop()
                if (folder := self._enter(top, folder_name)) is not None:
                    folders += self._clear(folder, top)
                    os.close(folder)
                    self._remove_emptied(top, folder_name)
        finally:
            os.close(top)
        self._remove_emptied(parent, name)

    def _enter(self, parent: int, name: str) -> int | None:
        try:
            handle = os.open(name, _FOLDER_FLAGS, dir_fd=parent)
        except OSError as error:
            self._note(name, error)
            return None
        try:
            # By mount id, since a bind mount from the same file system has the same device.
            if _mount_id(handle) != self._mount:
                raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
            _open_up(handle)
            return os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=handle)
        except OSError as error:
            self._note(name, error)
            return None
        finally:
            os.close(handle)

    def _clear(self, folder: int, top: int) -> list[str]:
        """Unlink the files in `folder`; returns the names that its subfolders now have in `top`."""
        subfolders = []
        for name in os.listdir(folder):
            try:
                os.unlink(name, dir_fd=folder)
            except IsADirectoryError:
                if folder == top:
                    subfolders.append(name)
                elif moved := self._move_up(folder, name, top):
                    subfolders.append(moved)
            except OSError as error:
                self._note(name, error)
        return subfolders

    def _move_up(self, folder: int, name: str, top: int) -> str | None:
        if (checked := self._enter(folder, name)) is None:  # moving needs write access to it
            return None
        os.close(checked)
        fresh = next(self._fresh_names)
        try:
            os.rename(name, fresh, src_dir_fd=folder, dst_dir_fd=top)
        except OSError as error:
            self._note(name, error)
            return None
        return fresh

    def _remove_emptied(self, parent: int, name: str) -> None:
        try:
            os.rmdir(name, dir_fd=parent)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY or not self.left:
                self._note(name, error)

    def _note(self, name: str, error: OSError) -> None:
        if error.errno == errno.EBUSY:
            self.left.append(f"{name} is a mount point; unmount it")
        elif error.errno != errno.ENOENT:
            self.left.append(f"{name}: {error.strerror}")


def _open_up(handle: int) -> None:
    """An execd that is not root is barred from a mode-000 folder like anyone else."""
    if os.geteuid() != 0 and os.fstat(handle).st_mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(f"/proc/self/fd/{handle}", stat.S_IRWXU)


def _mount_id(fd: int) -> int:
    with open(f"/proc/self/fdinfo/{fd}") as details:
        return next(int(line.split()[1]) for line in details if line.startswith("mnt_id:"))


def remove_and_log(path: str) -> None:
    for problem in remove_tree(path)[:20]:
        log.error("left something in a scratch folder", path=path, problem=problem)


def main() -> None:
    remove_and_log(sys.argv[1])
