"""A daemon's log: one line per event on stderr, with `key=value` details."""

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
        stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(now))
        prefix = f"{stamp}.{int(now % 1 * 1000):03d} {level} "
    pairs = "".join([f" {key}={_quoted(value)}" for key, value in details.items()])
    # A full disk or a closed pipe under the log must not stop a daemon from killing.
    try:
        os.write(sys.stderr.fileno(), f"{prefix}{printable(event)}{pairs}\n".encode())
    except OSError:
        pass


def _quoted(value: object) -> str:
    text = printable(value if isinstance(value, bytes) else str(value))
    if text and " " not in text and '"' not in text:
        return text
    return '"' + text.replace('"', '\\"') + '"'
