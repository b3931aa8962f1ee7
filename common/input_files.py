"""Reads a file that a person named, which may be huge or, like /dev/zero, have no end."""

import errno

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path

KIB, MIB = 1 << 10, 1 << 20
STDIN = 0

_CHUNK_BYTES = MIB


def read_bounded(source: "str | Path | int", limit: int) -> bytes:
    """All of a path or a descriptor. Past `limit` bytes it raises OSError, as for any failure."""
    parts, room = [], limit + 1
    with open(source, "rb", buffering=0, closefd=not isinstance(source, int)) as file:
        while room and (part := file.read(min(room, _CHUNK_BYTES))):
            parts.append(part)
            room -= len(part)
    if part is None:
        raise OSError(errno.EAGAIN, "it is non-blocking, and has not ended", "standard input")
    if not room:
        size = f"{limit // MIB} MiB" if limit >= MIB else f"{limit // KIB} KiB"
        name = "standard input" if isinstance(source, int) else str(source)
        raise OSError(errno.EFBIG, f"it is over the limit of {size}", name)
    return b"".join(parts)
