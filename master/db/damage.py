"""Tells a damaged database from a full one, and says what to do about it."""

import sqlite3
from zlib import crc32

from ...common.errors import UserError
from ...common.protocol.jobs import JobSpec
from ...common.records import FormatError, decode_as, encode

NO_USE_RESTARTING = 78  # EX_CONFIG; the master's unit does not restart it after this
DAMAGED_JOB = "its record in the master's database is damaged; delete it, and submit it again"

# The checksum is the record's last field, and one that a reader of JobSpec skips.
_CHECKSUM_KEY = b"\xa8checksum\xc4\x04"
_CHECKSUM_BYTES = 4


def is_damage(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    bad_text = isinstance(error, UnicodeDecodeError) or "Could not decode" in str(error)
    bad_page = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    return bad_page or bad_text or isinstance(error, FormatError)


def describe_damage(database: str, error: Exception) -> str:
    return f"{database} is damaged ({error}); with the master stopped, put a backup in its place"


def cannot_load(database: str, error: Exception) -> UserError:
    if isinstance(error, sqlite3.Error) and not is_damage(error):
        return UserError(f"cannot use {database}: {error}; check its disk, and the free space")
    return UserError(describe_damage(database, error), NO_USE_RESTARTING)


def encode_spec(spec: JobSpec) -> bytes:
    """With a checksum: most of a spec is script, where a wrong byte would decode, and run."""
    body = encode(spec.replace(checksum=bytes(_CHECKSUM_BYTES)))[:-_CHECKSUM_BYTES]
    return body + crc32(body).to_bytes(_CHECKSUM_BYTES)


def decode_spec(blob: object) -> JobSpec:
    if not isinstance(blob, bytes):
        raise FormatError("the spec is missing")
    body, checksum = blob[:-_CHECKSUM_BYTES], blob[-_CHECKSUM_BYTES:]
    if body.endswith(_CHECKSUM_KEY) and crc32(body) != int.from_bytes(checksum):
        raise FormatError("the checksum is wrong")
    return decode_as(JobSpec, blob)
