"""What a process has written to its memory between two readings. It is never stopped for one."""

import os
from collections.abc import Iterator

_PAGE = os.sysconf("SC_PAGE_SIZE")
_PAGES_READ, _PAGES_COPIED = (64 << 20) // _PAGE, (8 << 20) // _PAGE  # of a whole tree
_PAGES_AT_ONCE = 256
_SEARCHED_PER_PAGE_READ = 64  # much of an address space is reserved, and never used
_PUNCTUATION = b" \t\n./_-:,=%#"
_TEXT_ONLY = bytes(n if bytes([n]).isalnum() or n in _PUNCTUATION else 0 for n in range(256))
_ONES = b"\0" + b"\1" * 255
_HOLE = bytes(8)
_WRITES_IN_A_ROW = 3
_MOST_FINDINGS = 1 << 14  # of each kind, in a whole tree
_PRESENT = bytes(128) + b"\1" * 128  # by the top byte of an entry in pagemap
_TOP_BYTE = 7 if memoryview(b"\1\0").cast("H")[0] == 1 else 0
_PRIVATE, _HEAP, _SHARED = range(3)
_LONGEST_LINE = 256
_JVM_COUNTERS = b"/hsperfdata_"  # shared, and they tick
_ORDINARY_DEVICES = (b"/dev/shm/", b"/dev/zero")

Mapping = tuple[int, int, int]  # size and start in pages, and kind


class Reading:
    def __init__(self) -> None:
        self.found: set[bytes] = set()  # of what was sought
        self.written: set[bytes] = set()  # text, in a place where it was not
        self.paths: set[bytes] = set()  # in pages that have begun to change
        self.advances = False  # it fills a buffer, writes to shared memory, or is closed to us


class Pages:
    """A hash of each page, and a copy of those that change. Of a large process, a part."""

    def __init__(self, pid: int) -> None:
        self.readings = 0
        self._pid = pid
        self._hashes: dict[int, int] = {}
        self._changing: dict[int, bytes] = {}
        self._fronts: dict[int, int] = {}  # where a write ended, and how many led up to it

    def read(self, sought: list[bytes], among: int, has_threads: bool) -> Reading:
        """`among` processes share the bounds."""
        reading, before, self._hashes = Reading(), self._hashes, {}
        writes: list[tuple[int, int]] = []
        to_compare = most_copies = _PAGES_COPIED // among
        most = _MOST_FINDINGS // among
        try:
            for kind, start, data in _resident(self._pid, _PAGES_READ // among):
                text = data.translate(None, b"\0") if sought else b""  # far less to search
                reading.found.update(name for name in sought if name in text)
                for at in range(0, len(data), _PAGE):
                    address, page = start + at, data[at : at + _PAGE]
                    self._hashes[address] = hash(page)
                    if not before or before.get(address) == hash(page):
                        continue
                    reading.advances |= kind == _SHARED
                    if not to_compare:  # more would push out the copies before their next use
                        continue
                    to_compare -= 1
                    old = self._changing.pop(address, None)
                    self._changing[address] = page
                    if old is None and len(reading.paths) < most:
                        reading.paths.update(_paths_in(page))
                    if old is None and address in before:  # what it held is not known
                        continue
                    old = old or bytes(_PAGE)
                    if len(reading.written) < most:
                        reading.written.update(_texts_written(old, page))
                    # A runtime with threads may have a collector, whose garbage fills space too.
                    if (kind == _HEAP or not has_threads) and len(writes) < most:
                        writes += _stretches_written(address, old, page)
        except (OSError, OverflowError):
            reading.advances = True
        while len(self._changing) > most_copies:
            del self._changing[next(iter(self._changing))]
        # A clock or a counter is written in place; a buffer, each time from where it ended.
        self._fronts = {
            end: 1 + max(self._fronts.get(start - gap, 0) for gap in range(len(_HOLE)))
            for start, end in writes
        }
        reading.advances |= max(self._fronts.values(), default=0) >= _WRITES_IN_A_ROW
        self.readings += 1
        return reading


def _paths_in(page: bytes) -> list[bytes]:
    words = page.translate(_TEXT_ONLY).replace(b"=", b" ").replace(b"\0", b" ").split()
    return [word for word in words if b"/" in word]


def _texts_written(old: bytes, page: bytes) -> Iterator[bytes]:
    at = 0
    for text in page.translate(_TEXT_ONLY).split(b"\0"):
        if text and not old.startswith(text, at):
            yield text
        at += len(text) + 1


def _stretches_written(address: int, old: bytes, page: bytes) -> Iterator[tuple[int, int]]:
    """Unless they end in an old value, as a timer queue's do."""
    difference = int.from_bytes(old, "big") ^ int.from_bytes(page, "big")
    changed, end = difference.to_bytes(_PAGE, "big").translate(_ONES) + _HOLE, 0
    while (start := changed.find(1, end)) >= 0:
        end = changed.find(_HOLE, start)
        word = (end - 1) & ~7
        is_text = 0 not in page[max(0, min(start, end - 2)) : end].translate(_TEXT_ONLY)
        if is_text or page[word : word + 8] not in old:
            yield address + start, address + end


def _resident(pid: int, most: int) -> Iterator[tuple[int, int, bytes]]:
    """To read any other page would make the kernel allocate it, or fetch it."""
    to_search = most * _SEARCHED_PER_PAGE_READ
    with (
        open(f"/proc/{pid}/mem", "rb", 0) as memory,
        open(f"/proc/{pid}/pagemap", "rb", 0) as table,
    ):
        for size, first, kind in _writable(pid):
            for page in range(first, first + size, _PAGES_AT_ONCE):
                count = min(_PAGES_AT_ONCE, first + size - page)
                entries = os.pread(table.fileno(), 8 * count, 8 * page)
                for run in entries[_TOP_BYTE::8].translate(_PRESENT).split(b"\0"):
                    if run:
                        address = page * _PAGE
                        try:
                            yield (
                                kind,
                                address,
                                os.pread(memory.fileno(), len(run) * _PAGE, address),
                            )
                        except OSError:  # it has just been unmapped
                            pass
                    page, most = page + len(run) + 1, most - len(run)
                to_search -= count
                if most <= 0 or to_search <= 0:
                    return


def _writable(pid: int) -> list[Mapping]:
    """The smallest first. A device's memory is not touched."""
    found = []
    with open(f"/proc/{pid}/maps", "rb") as maps:
        lines = [line[:_LONGEST_LINE] for line in maps]
    if not lines:  # its first thread has ended
        raise ProcessLookupError
    for line in lines:
        span, rights, _, _, _, *rest = line.split(None, 5)
        name = b"".join(rest).strip()
        is_device = name.startswith((b"/dev/", b"/sys/", b"anon_inode:", b"socket:", b"/dmabuf"))
        if rights.startswith(b"rw") and (not is_device or name.startswith(_ORDINARY_DEVICES)):
            start, end = (int(each, 16) // _PAGE for each in span.split(b"-"))
            is_shared = rights.endswith(b"s") and _JVM_COUNTERS not in name
            kind = _SHARED if is_shared else _HEAP if name == b"[heap]" else _PRIVATE
            found.append((end - start, start, kind))
    return sorted(found)
