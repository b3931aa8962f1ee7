"""CSV in which users' text stays text."""

import calendar
import csv
import re
import sys
from collections.abc import Iterable, Sequence

from ....common.text import printable

_MONTHS = "|".join(filter(None, [*calendar.month_name, *calendar.month_abbr, "sept"]))
# Quotes do not keep a spreadsheet from reading a formula, a number, a truth value or a date.
_NOT_TEXT = re.compile(rf"[\W\d]|(true|false)$|({_MONTHS})[\d\W]+$", re.IGNORECASE)


def as_text(text: str) -> str:
    text = printable(text)
    return f"'{text}" if _NOT_TEXT.match(text) else text


def print_csv(headings: Sequence[str], rows: Iterable[dict[str, object]]) -> None:
    # All text is quoted, since some locales' spreadsheets also split at semicolons.
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(headings)
    for row in rows:
        writer.writerow(
            as_text(cell) if isinstance(cell := row[name], str) and name != "month" else cell
            for name in headings
        )
