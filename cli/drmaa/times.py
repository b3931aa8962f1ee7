"""DRMAA's spellings of a start time and of a duration. Each parser raises ValueError."""

import re
import time
from collections.abc import Iterator
from datetime import date, datetime, timedelta, timezone

_START = re.compile(
    r"(?:(?:(?:(?P<year>\d\d|\d{4})/)?(?P<month>\d\d?)/)?(?P<day>\d\d?)\s+)?"
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d))?"
    r"(?:\s*(?P<sign>[-+])(?P<zone_hours>\d\d?):(?P<zone_minutes>[0-5]\d))?",
    re.ASCII,
)
_DURATION = re.compile(r"\d{1,9}(:\d{1,9}){0,2}", re.ASCII)
_START_FORM = "write a time that exists, as [[[[CC]YY/]MM/]DD] hh:mm[:ss] [{-|+}UU:uu]"
_DAYS_BETWEEN_LEAP_DAYS = 8 * 366


def parse_duration(text: str) -> int:
    if not _DURATION.fullmatch(text.strip()):
        raise ValueError("write [[HOURS:]MINUTES:]SECONDS")
    return sum(int(part) * 60**place for place, part in enumerate(reversed(text.split(":"))))


def parse_start_time(text: str, now: float | None = None) -> float:
    """Seconds since the epoch. A date that is left out, or cut short, is the next that fits."""
    now = time.time() if now is None else now
    if not (match := _START.fullmatch(text.strip())):
        raise ValueError(_START_FORM)
    given = {name: int(part) for name, part in match.groupdict().items() if part and name != "sign"}
    try:
        zone = None
        if match["sign"]:
            offset = timedelta(hours=given["zone_hours"], minutes=given["zone_minutes"])
            zone = timezone(-offset if match["sign"] == "-" else offset)
        if len(match["year"] or "") == 2:
            given["year"] += time.gmtime(now).tm_year // 100 * 100
        clock = given["hour"], given["minute"], given.get("second", 0)
        for day in _fitting_days(given, datetime.fromtimestamp(now, zone).date()):
            moment = datetime(day.year, day.month, day.day, *clock, tzinfo=zone).timestamp()
            # "Now", written to the minute or read a moment later, must not mean tomorrow.
            if "year" in given or moment > now - 60:
                return moment
    except (ValueError, OverflowError):
        pass
    raise ValueError(_START_FORM)


def _fitting_days(given: dict[str, int], today: date) -> Iterator[date]:
    if "year" in given:
        yield date(given["year"], given["month"], given["day"])
        return
    for ahead in range(-1, _DAYS_BETWEEN_LEAP_DAYS):
        day = today + timedelta(days=ahead)
        if (given.get("month", day.month), given.get("day", day.day)) == (day.month, day.day):
            yield day
