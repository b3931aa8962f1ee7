"""A daemon's log: one line per event on stderr, with `key=value` details."""

import functools
import os
import sys
import time

from .text import printable

_SYSLOG_PRIORITY = {"error": 3, "warning": 4, "info": 6}
_TO_JOURNAL = "JOURNAL_STREAM" in os.environ


def info(event: str, **details: object) -> None:
    _write("info", event, details)


def warning(event: str, **details: object) -> None:
    _write("warning", event, details)


def error(event: str, **details: object) -> None:
    _write("error", event, details)


def _write(level: str, event: str, details: dict[str, object]) -> None:
    # journald adds the time itself, and reads the priority from a prefix.
    if _TO_JOURNAL:
        prefix = f"<{_SYSLOG_PRIORITY[level]}>"
    else:
        now = time.time()
        prefix = f"{_stamp(int(now))}.{int(now % 1 * 1000):03d} {level} "
    pairs = ""
    for key, value in details.items():
        text = printable(value if isinstance(value, bytes) else str(value))
        if not text or " " in text or '"' in text:
            text = '"' + text.replace('"', '\\"') + '"'
        pairs += f" {key}={text}"
    # A full disk or a closed pipe under the log must not stop a daemon from killing.
    try:
        os.write(sys.stderr.fileno(), f"{prefix}{printable(event)}{pairs}\n".encode())
    except OSError:
        pass


@functools.lru_cache(maxsize=1)
def _stamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(second))
