"""Columns, colour and JSON. Colour and cutting to the width happen only on a terminal."""

import json
import os
import re
import shutil
import sys
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from ...common.records import Record
from ...common.text import printable
from ...common.units import format_duration

BOLD, DIM, RED, GREEN, YELLOW = "1", "2", "31", "32", "33"

_ASCII = str.maketrans("├└│─…▁▂▃▄▅▆▇█", "|`|-~_.-:=+*#")
_BARS = "▁▂▃▄▅▆▇█"
_GAP = "  "
_FOLDERS = re.compile(r"(?<!\S)/(?:[^/\s]+/)+")


class TableRow(NamedTuple):
    cells: Sequence[str]
    colour: str = ""


def terminal_width() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def paint(text: str, colour: str) -> str:
    wanted = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\x1b[{colour}m{text}\x1b[0m" if colour and wanted and sys.stdout.isatty() else text


def fit(text: str, width: int | None) -> str:
    if width is not None and cell_len(text) > width:
        text = set_cell_size(text, max(0, width - 1)) + "…"
    return text if sys.stdout.encoding.lower().startswith("utf") else text.translate(_ASCII)


def table(headings: str, rows: Iterable[TableRow], *, cut: bool = True) -> list[str]:
    """A heading that starts with ">" is set to the right. Only the last column is ever cut."""
    names = headings.split()
    header = TableRow([name.lstrip(">").replace("_", " ") for name in names], BOLD)
    plain = [
        TableRow([printable(cell) for cell in row.cells], row.colour) for row in (header, *rows)
    ]
    widths = [max(cell_len(row.cells[at]) for row in plain) for at in range(len(names) - 1)]
    widths.append(0)
    limit = terminal_width() if cut else None
    lines = []
    for row in plain:
        padded = [
            _pad(cell, width, right=name.startswith(">"))
            for cell, width, name in zip(row.cells, widths, names, strict=True)
        ]
        line = _GAP.join(padded).rstrip()
        if limit and cell_len(line) > limit:  # the end of a path tells the most
            line = _GAP.join([*padded[:-1], _FOLDERS.sub("…/", padded[-1])]).rstrip()
        lines.append(paint(fit(line, limit), row.colour))
    return lines


def _pad(cell: str, width: int, right: bool) -> str:
    room = " " * (width - cell_len(cell))
    return room + cell if right else cell + room


def print_lines(lines: Iterable[str]) -> None:
    sys.stdout.writelines(f"{line}\n" for line in lines)


def warn(command: str, text: str) -> None:
    sys.stdout.flush()
    print(f"nostray {command}: {printable(text)}", file=sys.stderr)


def print_json(value: object, *, one_line: bool = False) -> None:
    print(json.dumps(value, default=_plain, indent=None if one_line else 2), flush=True)


def print_outcome(text: str, as_json: bool, **details: object) -> None:
    if as_json:
        print_json({"text": text, **details})
    else:
        print(printable(text))


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    assert isinstance(value, Record)
    return {
        name: {_key(key): item for key, item in field.items()} if type(field) is dict else field
        for name, field in value.fields().items()
    }


def _key(key: object) -> object:
    return _plain(key) if isinstance(key, bytes) else key


def sparkline(values: Sequence[float], top: float) -> str:
    """Only a value of next to nothing gets the lowest bar."""
    steps = len(_BARS) - 1
    levels = (0 if value <= top / 100 else max(1, round(steps * value / top)) for value in values)
    return fit("".join(_BARS[min(level, steps)] for level in levels), None)


def short_duration(seconds: float) -> str:
    """At most two units, as in `0.4s`, `3m20s` and `2d5h`."""
    if seconds < 10:
        return f"{seconds:.1f}s"
    unit = 3600 if seconds >= 86400 else 60 if seconds >= 3600 else 1
    return format_duration(seconds // unit * unit)


def percent(cores: float | None) -> str:
    return "-" if cores is None else f"{100 * cores:.0f}"


def clock_time(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")
