"""Grid Engine's spellings of times, task ranges and XML."""

import time

from ....common.protocol.jobs import ParallelRequest, TaskRange
from ....common.text import printable

RULE = "=" * 62


def table_time(moment: float) -> str:
    return time.strftime("%m/%d/%Y %H:%M:%S", time.localtime(moment))


def xml_time(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(moment))


def task_numbers(tasks: TaskRange) -> range:
    return range(tasks.first, tasks.last + 1, tasks.step)


def task_count(ranges: list[TaskRange]) -> int:
    return sum(len(task_numbers(tasks)) for tasks in ranges)


def full_range(tasks: TaskRange) -> str:
    return f"{tasks.first}-{tasks.last}:{tasks.step}"


def task_list(ranges: list[TaskRange]) -> str:
    """`7`, `5,9` or `5-9:2`."""
    parts = []
    for tasks in ranges:
        numbers = task_numbers(tasks)
        if len(numbers) > 2:
            parts.append(full_range(tasks.replace(last=numbers[-1])))
        else:
            parts += map(str, numbers)
    return ",".join(parts)


def slot_range(request: ParallelRequest) -> str:
    if request.most == request.least:
        return str(request.least)
    return f"{request.least}-{request.most or 9999999}"


def escaped(value: object) -> str:
    text = printable(value if isinstance(value, bytes) else str(value))
    for character, entity in (("&", "amp"), ("<", "lt"), (">", "gt"), ('"', "quot"), ("'", "apos")):
        text = text.replace(character, f"&{entity};")
    return text


def leaf(tag: str, value: object, **attributes: str) -> str:
    return f"{_opening(tag, attributes)}{escaped(value)}</{tag}>"


def leaves(**values: object) -> list[str]:
    return [leaf(tag, value) for tag, value in values.items()]


def branch(tag: str, lines: list[str], **attributes: str) -> list[str]:
    """One element on each line: some clients read this XML with patterns."""
    return [_opening(tag, attributes), *(f"  {line}" for line in lines), f"</{tag}>"]


def document(tag: str, lines: list[str]) -> list[str]:
    return ["<?xml version='1.0'?>", *branch(tag, lines)]


def _opening(tag: str, attributes: dict[str, str]) -> str:
    written = "".join(f' {name}="{escaped(value)}"' for name, value in attributes.items())
    return f"<{tag}{written}>"


def print_lines(lines: list[str]) -> None:
    if lines:
        print("\n".join(lines))
