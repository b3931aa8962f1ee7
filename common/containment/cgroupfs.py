"""Walking and removing trees of cgroups, which others may be changing meanwhile."""

import errno
import os

from ..linux.files import read_file


def subfolders(folder: str) -> list[str]:
    try:
        if os.stat(folder).st_nlink == 2:  # spares listing some dozens of control files
            return []
        with os.scandir(folder) as entries:
            return [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []


def walk(top: str) -> list[str]:
    """`top` and every cgroup beneath it, parents first."""
    found = [top]
    for folder in found:
        found += [f"{folder}/{name}" for name in subfolders(folder)]
    return found


def pids_beneath(top: str) -> list[int]:
    listed = (pid for folder in walk(top) for pid in read_file(f"{folder}/cgroup.procs").split())
    # A process of another pid namespace is listed as 0, which to kill(2) means our own group.
    return [int(pid) for pid in dict.fromkeys(listed) if pid != b"0"]


def remove_one(folder: str) -> bool:
    try:
        os.rmdir(folder)
    except OSError as error:
        return error.errno in (errno.ENOENT, errno.ENODEV)
    return True


def remove_tree(top: str) -> bool:
    if not os.access(top, os.F_OK) or remove_one(top):
        return True
    for folder in reversed(walk(top)[1:]):
        remove_one(folder)
    return remove_one(top)
