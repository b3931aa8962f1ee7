"""Changes in the folders that a tree works in. No counter shows a deletion, a rename or a chmod."""

import os
import stat

from ....common.linux.files import read_file, read_link
from .snapshot import ProcessSnapshot

_MOST_ENTRIES, _MOST_OF_ONE_FOLDER, _MOST_MENTIONS = 4096, 512, 256
_KERNELS = (b"/proc/", b"/sys/", b"/dev/")
_PROGRAMS = (b"/usr/", b"/lib/", b"/bin/", b"/sbin/", b"/etc/")  # every process mentions these

Listing = dict[bytes, tuple[int, int]]  # the time of the last change, and a file's size


class Folders:
    """Working folders and open ones, with those beneath; and any that the tree mentions."""

    def __init__(self) -> None:
        self.names: set[bytes] = set()
        self._mentioned: dict[bytes, int] = {}
        self._listings: dict[tuple[int, int], Listing] = {}

    def mention(self, pid: int, path: bytes) -> None:
        """What may be the path of a folder, or of a file in one."""
        if path and len(self._mentioned) < _MOST_MENTIONS:
            path = os.path.normpath(os.path.join(_working_folder(pid), path))
            if not (path + b"/").startswith(_PROGRAMS):
                self._mentioned[path] = pid

    def changes(self, views: list[ProcessSnapshot]) -> dict[bytes, bool]:
        """By name; false if it is likely a neighbour's doing.

        That is any change in a folder for everybody, such as /tmp, and a file's growth, since the
        tree's own writing is counted. But a folder in which it names a missing file may be where
        somebody prepares that file, unless it is the working folder, which neighbours share.
        """
        changes: dict[bytes, bool] = {}
        queue = [
            (view.pid, path, True)
            for view in views
            for path in (_working_folder(view.pid), *map(os.fsencode, view.descriptors.values()))
            if _may_be_work(path)
        ][:_MOST_MENTIONS]
        awaited = set()
        for path, mentioner in list(self._mentioned.items()):
            # A script's commands end, and what they named is then looked for as the script sees it.
            for pid in (mentioner, *(view.pid for view in views)):
                if working := _working_folder(pid):
                    break
            if not os.path.isdir(seen := _as_seen_by(pid, path)):
                path = os.path.dirname(path)
                if working and path != working and not os.path.lexists(seen):
                    awaited.add(path)
            queue += [(pid, path, False)] if _may_be_work(path) else []
        listings: dict[tuple[int, int], Listing] = {}
        left, names = _MOST_ENTRIES, set[bytes]()
        mounts = _mount_points(views[0].pid) if views else {}
        for pid, path, descends in queue:
            try:
                folder = os.stat(_as_seen_by(pid, path))
                key, is_public = (folder.st_dev, folder.st_ino), folder.st_mode & stat.S_ISVTX
                if key in listings or not stat.S_ISDIR(folder.st_mode):
                    continue
                most = min(left, _MOST_OF_ONE_FOLDER)
                entries = _entries(_as_seen_by(pid, path), most, mounts.get(path, set()))
            except OSError:
                continue
            left -= len(entries)
            new = listings[key] = {name: _state(each) for name, each in entries.items()}
            new[b""] = _state(folder)
            descends &= not is_public
            names.update(entries if descends else ())
            old = self._listings.get(key, new)
            for name in old.keys() & new.keys():
                is_subfolder = name and stat.S_ISDIR(entries[name].st_mode)
                if old[name] != new[name] and (descends or not is_subfolder):
                    is_own = not is_public and (old[name][1] == new[name][1] or path in awaited)
                    changes[name] = is_own or changes.get(name, False)
            if old[b""] != new[b""]:
                changes |= dict.fromkeys(old.keys() ^ new.keys(), not is_public)
            if descends and len(queue) < _MOST_ENTRIES // 4:
                queue += [
                    (pid, os.path.join(path, name), True)
                    for name, each in entries.items()
                    if stat.S_ISDIR(each.st_mode) and each.st_dev == folder.st_dev
                ]
        self._listings, self.names = listings, names
        return {name: is_own for name, is_own in changes.items() if name or is_own}


def _may_be_work(path: bytes) -> bool:
    is_kernels = (path + b"/").startswith(_KERNELS) and not path.startswith(b"/dev/shm")
    return path.startswith(b"/") and path != b"/" and not is_kernels


def _working_folder(pid: int) -> bytes:
    return os.fsencode(read_link(f"/proc/{pid}/cwd"))


def _as_seen_by(pid: int, path: bytes) -> bytes:
    return b"/proc/%d/root%s" % (pid, path)


def _state(entry: os.stat_result) -> tuple[int, int]:
    return entry.st_ctime_ns, entry.st_size if stat.S_ISREG(entry.st_mode) else 0


def _mount_points(pid: int) -> dict[bytes, set[bytes]]:
    """By folder. One that the tree has no use for may be dead, and would never answer us."""
    found: dict[bytes, set[bytes]] = {}
    for line in read_file(f"/proc/{pid}/mountinfo").split(b"\n"):
        path = b"".join(line.split(b" ")[4:5])
        for escaped in b" \t\n\\":
            path = path.replace(b"\\%03o" % escaped, bytes([escaped]))
        folder, name = os.path.split(path)
        found.setdefault(folder, set()).add(name)
    return found


def _entries(path: bytes, most: int, left_out: set[bytes]) -> dict[bytes, os.stat_result]:
    found = {}
    with os.scandir(path) as entries:
        for _, entry in zip(range(most), entries, strict=False):
            try:
                if entry.name not in left_out:
                    found[entry.name] = entry.stat(follow_symlinks=False)
            except OSError:
                pass
    return found
