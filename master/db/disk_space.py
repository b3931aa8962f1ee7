"""Room that the master holds back on its disk, so that it can still delete jobs on a full one."""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path

CHECKPOINT_PAGES = 2000

_RESERVE_BYTES = 32 << 20
_SHARE_OF_FREE_SPACE = 4  # on a small disk the reserve is at most one part in so many
# It is given up in parts, since whatever filled the disk may take the first.
_PARTS = 4
_SMALLEST_PART = 128 << 10
_PROBE_BYTES = 1 << 20
_LARGEST_VACUUM = 16 << 20  # it stops the master while it copies this much


class Reserve:
    """A file beside the database that only takes up room. Nothing here raises."""

    def __init__(self, database: Path) -> None:
        self._path = Path(f"{database}.reserve")
        self._part = 0

    @property
    def size(self) -> int:
        return _size_of(self._path)

    @property
    def room(self) -> int:
        """What would be free without it."""
        try:
            disk = os.statvfs(self._path.parent)
        except OSError:
            return 0
        blocks = disk.f_bavail if os.geteuid() else disk.f_bfree
        return blocks * disk.f_frsize + self.size

    def grow(self) -> None:
        if (size := self.size) >= _RESERVE_BYTES:
            return
        wanted = min(_RESERVE_BYTES, self.room // _SHARE_OF_FREE_SPACE)
        if wanted > size:
            self._part = 0
            with suppress(OSError):
                fd = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
                try:
                    os.posix_fallocate(fd, 0, wanted)
                finally:
                    os.close(fd)

    def release(self, extra: int = 0) -> bool:
        """Give up one part, and `extra` bytes. False if there was nothing left."""
        size = self.size
        self._part = self._part or max(-(-size // _PARTS), _SMALLEST_PART)
        try:
            os.truncate(self._path, max(0, size - self._part - extra))
        except OSError:
            return False
        return size > 0


class DiskSpace:
    """Call its methods outside any transaction. A database in memory has no reserve."""

    def __init__(self, db: sqlite3.Connection, path: Path | None) -> None:
        self._db = db
        self._path = path
        self._reserve = path and Reserve(path)
        self._room_needed = 0  # to count as no longer full
        (self._usual_erasure,) = db.execute("PRAGMA secure_delete").fetchone()

    def keep_reserve(self) -> None:
        if self._reserve:
            self._reserve.grow()

    def draw_on_reserve(self) -> bool:
        """After a write has failed. False if that leaves nothing to try."""
        if not self._reserve:
            return False
        self._room_needed = max(self._room_needed, self._reserve.size)
        with suppress(sqlite3.Error):
            # After a checkpoint the log is written over, and so takes no more room. But one
            # that cannot finish would only use up what the log could have had.
            growth = self._awaiting_checkpoint()
            fits = growth + _SMALLEST_PART < self._reserve.room
            if not self._reserve.release(growth if fits else 0):
                return False
            self._db.execute(f"PRAGMA wal_autocheckpoint = {int(fits)}")
            # Some builds of SQLite write zeros over all that is deleted, by way of the log.
            self._db.execute("PRAGMA secure_delete = FAST")
            if fits:
                self._db.execute("PRAGMA wal_checkpoint")
        return True

    def has_room_again(self) -> bool:
        try:
            if self._reserve and not self._regain(self._reserve):
                return False
            self._db.execute(
                "INSERT OR REPLACE INTO specs VALUES (0, zeroblob(?))", (_PROBE_BYTES,)
            )
            self._db.commit()
            self._db.execute("DELETE FROM specs WHERE job = 0")
            self._db.commit()
        except sqlite3.Error:
            self._db.rollback()
            return False
        self._db.execute(f"PRAGMA wal_autocheckpoint = {CHECKPOINT_PAGES}")
        self._db.execute(f"PRAGMA secure_delete = {self._usual_erasure}")
        self._room_needed = 0
        return True

    def _regain(self, reserve: Reserve) -> bool:
        """Whether there is more room than at the failure, counting what deleted jobs have left."""
        unused = self._bytes("freelist_count")
        used = self._bytes("page_count") - unused
        if unused > 2 * _PROBE_BYTES and used < min(_LARGEST_VACUUM, reserve.room // 2):
            reserve.release(2 * used)
            self._db.execute("VACUUM")
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            unused = 0
        room = reserve.room - self._awaiting_checkpoint()
        # A write that failed has left the log as long as the disk allowed.
        log = _size_of(Path(f"{self._path}-wal")) - CHECKPOINT_PAGES * self._bytes_per_page()
        if (
            room < 0
            or room + unused + max(0, log - _PROBE_BYTES) < self._room_needed + _PROBE_BYTES
        ):
            return False
        self._db.execute("PRAGMA wal_checkpoint")
        return True

    def _awaiting_checkpoint(self) -> int:
        """By how much the database's own file has yet to grow."""
        assert self._path
        return max(0, self._bytes("page_count") - _size_of(self._path))

    def _bytes(self, counter: str) -> int:
        return int(self._db.execute(f"PRAGMA {counter}").fetchone()[0]) * self._bytes_per_page()

    def _bytes_per_page(self) -> int:
        return int(self._db.execute("PRAGMA page_size").fetchone()[0])


def _size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0
