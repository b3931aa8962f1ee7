"""Days and months, in the caller's time zone."""

import argparse
import time
from datetime import datetime, timedelta
from typing import NamedTuple

_FIRST_YEAR, _LAST_YEAR = 2000, 2099


class Period(NamedTuple):
    start: float
    end: float


def parse_date(text: str) -> Period:
    is_day = text.count("-") == 2
    try:
        date = datetime.strptime(text, "%Y-%m-%d" if is_day else "%Y-%m")
    except ValueError:
        date = datetime.min
    if not _FIRST_YEAR <= date.year <= _LAST_YEAR:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a month or day of this century: write 2025-03 or 2025-03-31"
        )
    following = date + timedelta(days=1) if is_day else (date + timedelta(days=31)).replace(day=1)
    return Period(date.timestamp(), following.timestamp())


def edges_between(since: Period | None, until: Period | None, monthly: bool) -> list[float]:
    start = since.start if since else 0.0
    end = until.end if until else datetime(_LAST_YEAR + 1, 1, 1).timestamp()
    years = range(_FIRST_YEAR, time.localtime().tm_year + 2) if monthly else ()
    firsts = (datetime(year, month, 1).timestamp() for year in years for month in range(1, 13))
    return [start, *(first for first in firsts if start < first < end), end]


def month_at(moment: float) -> str:
    return time.strftime("%Y-%m", time.localtime(moment))
