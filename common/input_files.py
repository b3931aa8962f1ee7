"""Reads a file that a person named, which may be huge or, like /dev/zero, have no end."""

import errno

from .errors import UserError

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


def decode_text(data: bytes, name: object, errors: str = "strict") -> str:
    """Of a file of settings or options, with any system's line ends. Raises UserError."""
    try:
        text = data.decode("utf-8-sig", errors)
        at = data.find(b"\0")  # UTF-16 with no byte order mark is valid UTF-8
    except UnicodeDecodeError as error:
        text, at = "", error.start
    if at >= 0:
        line = data.count(b"\n", 0, at) + 1
        raise UserError(f"{name}:{line}: this is not UTF-8; save the file as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")
