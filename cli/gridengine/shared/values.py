"""The syntax of option values. Each parser raises ValueError, saying what it expected."""

import os
import time

from ....common.protocol.jobs import ParallelRequest, TaskRange

_QUOTES = ("'", '"')
_MOST_SLOTS = 9_999_999  # how Grid Engine spells an open end
_LONGEST_NUMBER = 18  # digits; more would not fit the 64 bits of a record


def is_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= _LONGEST_NUMBER


def parse_count(text: str) -> int:
    if not is_number(text):
        raise ValueError("write a whole number")
    return int(text)


def parse_switch(text: str) -> bool:
    if text.lower() not in ("y", "yes", "n", "no"):
        raise ValueError("write y or n")
    return text[0] in "yY"


def parse_list(*texts: str) -> list[str]:
    """Items between commas or blanks."""
    return " ".join(texts).replace(",", " ").split()


def parse_priority(text: str) -> int:
    digits = text[1:] if text[:1] in ("+", "-") else text
    if not is_number(digits) or not -1023 <= int(text) <= 1024:
        raise ValueError("write a whole number from -1023 to 1024")
    return int(text)


def parse_task_range(text: str) -> TaskRange:
    """`N`, `N-M` or `N-M:STEP`. Grid Engine also reads `N:M`, which Kaldi writes, as `N-M`."""
    bounds, colon, step = text.strip().rpartition(":")
    if not colon or ("-" not in bounds and ":" not in bounds):
        bounds, step = text.strip(), "1"
    numbers = bounds.replace(":", "-").split("-")
    if len(numbers) > 2 or not all(map(is_number, [*numbers, step])) or int(step) == 0:
        raise ValueError("write one range of tasks, such as 5, 1-10 or 1-10:2")
    ends = sorted(map(int, numbers))
    return TaskRange(first=ends[0], last=ends[-1], step=int(step) if len(ends) == 2 else 1)


def parse_parallel(pattern: str, slots: str) -> ParallelRequest:
    ranges = [_parse_slot_range(pattern, each) for each in slots.split(",")]
    if len(ranges) == 1:
        return ranges[0]
    sizes = [TaskRange(first=it.least, last=it.most or max(it.least, _MOST_SLOTS)) for it in ranges]
    sizes.sort(key=lambda size: size.first)
    most = max(size.last for size in sizes) if all(it.most for it in ranges) else None
    return ParallelRequest(pattern=pattern, least=sizes[0].first, most=most, sizes=sizes)


def _parse_slot_range(pattern: str, slots: str) -> ParallelRequest:
    low, dash, high = slots.strip().partition("-")
    given = [part for part in (low, high) if part]
    if not given or not all(is_number(part) and int(part) > 0 for part in given):
        raise ValueError("write a name and its slots, such as mpi 4, mpi 2-8, mpi 2- or mpi 1,2,4")
    if dash and not high:
        return ParallelRequest(pattern=pattern, least=int(low), most=None)
    least, most = sorted((int(low or 1), int(high or low)))
    return ParallelRequest(pattern=pattern, least=least, most=most)


def parse_resources(text: str) -> dict[str, str]:
    resources = {}
    for item in _split_outside_brackets(text):
        name, equals, value = (part.strip() for part in item.partition("="))
        if not name or (equals and not value):
            raise ValueError("write NAME=VALUE, with commas and no blanks between them")
        resources[name] = value if equals else "TRUE"
    if not resources:
        raise ValueError("write NAME=VALUE")
    return resources


def _split_outside_brackets(text: str) -> list[str]:
    """A `done_when` pattern may hold blanks, and commas as in `a{1,3}`."""
    items, start, depth = [], 0, 0
    for at, character in enumerate(text):
        depth = max(0, depth + (character in "([{") - (character in ")]}"))
        separates = character.isspace() and not text.startswith("done_when=", start)
        if separates or (character == "," and not depth):
            items.append(text[start:at])
            start = at + 1
    return [item for item in (*items, text[start:]) if item]


def parse_paths(text: str) -> dict[str, bytes]:
    """`[[HOST]:]PATH,...` by host, where "" is any host."""
    paths = {}
    for item in text.split(","):
        host, colon, path = item.partition(":")
        if not colon or "/" in host:  # no host name has a slash, so that colon is the path's
            host, path = "", item
        if not path or host in paths:
            raise ValueError("write [HOST:]PATH, with at most one path for each host")
        paths[host] = os.fsencode(path)
    return paths


def parse_variables(text: str) -> dict[str, str | None]:
    """`A=1,B,C='x,y'`. None stands for the submitter's value."""
    variables: dict[str, str | None] = {}
    start = 0
    while start < len(text):
        end = comma if (comma := text.find(",", start)) >= 0 else len(text)
        name, equals, value = text[start:end].partition("=")
        if value.startswith(_QUOTES):
            value, end = _take_quoted(text, start + len(name) + 1)
        if name.strip():
            variables[name.strip()] = value if equals else None
        elif equals:
            raise ValueError("write NAME or NAME=VALUE")
        start = end + 1
    return variables


def _take_quoted(text: str, at: int) -> tuple[str, int]:
    """The value at `at`, as a shell would quote it, and where it ends."""
    parts = []
    while at < len(text) and (part := text[at]) != ",":
        if part in _QUOTES:
            if (closed := text.find(part, at + 1)) < 0:
                raise ValueError("close the quote")
            part, at = text[at + 1 : closed], closed
        parts.append(part)
        at += 1
    return "".join(parts), at


def parse_moment(text: str) -> float:
    """`[[CC]YY]MMDDhhmm[.SS]` in local time, as seconds since the epoch."""
    digits, dot, seconds = text.partition(".")
    digits += seconds if dot else "00"
    expected = ValueError("write a local time as [[CC]YY]MMDDhhmm[.SS]")
    if not is_number(digits) or len(digits) not in (10, 12, 14) or (dot and len(seconds) != 2):
        raise expected
    digits = str(time.localtime().tm_year)[: 14 - len(digits)] + digits
    month, day, hour, minute, second = (int(digits[at : at + 2]) for at in range(4, 14, 2))
    year = int(digits[:4])
    if year < 1970 or hour > 23 or minute > 59 or second > 59:
        raise expected
    moment = time.mktime((year, month, day, hour, minute, second, 0, 0, -1))
    if time.localtime(moment)[:3] != (year, month, day):  # mktime makes March of 30 February
        raise expected
    return moment


def parse_binding(text: str) -> int | None:
    """How many cores on each host. None is one for each slot."""
    strategy, *parts = text.split(":")
    if strategy == "linear" and parts in ([], ["slots"]):
        return None
    if strategy == "explicit" and parts and all(map(_is_core, parts)):
        return len(set(parts))
    numbers = {"linear": 1, "striding": 2}.get(strategy, 0)
    counts, start = parts[:numbers], parts[numbers:]
    is_whole = 0 < numbers == len(counts) and all(map(is_number, counts))
    if not is_whole or len(start) > 1 or not all(map(_is_core, start)):
        raise ValueError("write linear:N for N cores on each host, or linear:slots")
    return int(counts[0])


def _is_core(text: str) -> bool:
    socket, _, core = text.partition(",")
    return is_number(socket) and is_number(core)


def parse_mail_events(text: str, earlier: str) -> str:
    """As in Grid Engine, each -m adds to the earlier ones, unless it has an n."""
    letters = set(text) - {","}
    if not letters or letters - set("beasn"):
        raise ValueError("write any of b (begin), e (end), a (abort) and s (suspend), or n")
    return "" if "n" in letters else "".join(it for it in "abes" if it in text + earlier)
