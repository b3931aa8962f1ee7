"""Lets one thread of a root shepherd open only what the job's owner could.

More would tell the owner about others' files, and where NFS squashes root, root can open less.
The thread stays root's in all else, so the owner can neither signal nor trace it.
"""

import ctypes
import os
from collections.abc import Callable

from ....common.linux.procfs import status_in
from ....common.protocol.jobs import User

# libc's setgroups changes every thread.
_SYS_SETGROUPS = {"x86_64": 116, "aarch64": 159, "riscv64": 159, "ppc64le": 81, "s390x": 206}
_libc = ctypes.CDLL(None)


def with_rights_of(owner: User | None, pids: list[int], work: Callable[[], None]) -> None:
    """The owner's groups are those of the first of `pids` that is the owner's."""
    if owner is None or os.geteuid() or not owner.uid:
        return work()
    own_groups = os.getgroups()
    _take(owner.uid, owner.gid, _groups_of(owner, pids))
    try:
        work()
    finally:
        _take(0, os.getegid(), own_groups)


def _take(uid: int, gid: int, groups: list[int]) -> None:
    if call := _SYS_SETGROUPS.get(os.uname().machine):
        count = ctypes.c_long(len(groups))
        _libc.syscall(ctypes.c_long(call), count, (ctypes.c_uint * len(groups))(*groups))
    _libc.setfsgid(gid)
    _libc.setfsuid(uid)


def _groups_of(owner: User, pids: list[int]) -> list[int]:
    for pid in pids:
        rows = status_in(f"/proc/{pid}")
        if set(map(int, rows.get(b"Uid", b"").split())) == {owner.uid}:
            return list(map(int, rows[b"Groups"].split()))
    return []
