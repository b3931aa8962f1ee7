"""Notes in /run of what root's private clusters mount there, so that a later `up` can clear up.

An `up` inside a job is killed with its guard when that job ends. Its mounts go with the job's mount
namespace, but their folders stay. By itself such a folder does not show whether it is a mount point
in another namespace, which rmdir would undo.
"""

import os
from contextlib import suppress
from pathlib import Path

from ...common.daemon.locks import lock_for_life
from ...common.errors import UserError
from ...common.linux.files import is_locked
from ...execd.boundary.shared_memory import SharedMemory, remove_mount
from .cluster_dir import ClusterFolder

_RUN = Path("/run")


def _note_of(folder: ClusterFolder) -> Path:
    return _RUN / f"{folder.nodes[0].own_name}.up"


def note_mounts(folder: ClusterFolder) -> None:
    """Call before forking the guard, which then shares the lock."""
    paths = [str(folder.path), *(SharedMemory(node).root for node in folder.nodes)]
    with suppress(OSError, UserError):  # whoever cannot write there mounts nothing there
        _note_of(folder).write_bytes(b"\0".join(map(os.fsencode, paths)))
        lock_for_life(_note_of(folder), "")


def forget_mounts(folder: ClusterFolder) -> None:
    with suppress(OSError):
        _note_of(folder).unlink()


def remove_abandoned_mounts() -> None:
    for note in _RUN.glob("nostray-*.up"):
        with suppress(OSError):
            cluster, *roots = os.fsdecode(note.read_bytes()).split("\0")
            # Daemons can outlive the note's lock, and jobs their execd's; a cluster that lives
            # may have a /tmp of its own.
            is_held = is_locked(note) or any(is_locked(root, by_readers=True) for root in roots)
            if roots and not is_held and _is_gone(cluster):
                for root in roots:
                    remove_mount(root)
                note.unlink()


def _is_gone(folder: str) -> bool:
    """Any other error is raised: it proves nothing."""
    try:
        os.stat(folder)
    except FileNotFoundError:
        return True
    return False
