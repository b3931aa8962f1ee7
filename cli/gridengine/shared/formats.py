"""Grid Engine's spellings of times, task ranges and XML."""

import time

from ....common.protocol.jobs import JobSpec, ParallelRequest, TaskRange
from ....common.text import printable
from .command import CommandError

RULE = "=" * 62
TIME_LIMITS = ("h_rt", "s_rt", "h_cpu", "s_cpu")


def table_time(moment: float) -> str:
    return time.strftime("%m/%d/%Y %H:%M:%S", time.localtime(moment))


def xml_time(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(moment))


def clock_time(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest:02}"


def size_text(size: float) -> str:
    power = min(4, max(0, int(abs(size)).bit_length() - 1) // 10)
    return f"{size / 1024**power:.3f}{('', 'K', 'M', 'G', 'T')[power]}"


def requests(resources: dict[str, str]) -> dict[str, str]:
    """With times in seconds: clients read `h_rt=01:00:00` as 1."""
    shown = dict(resources)
    for name in TIME_LIMITS:
        if name in shown and not shown[name].isdigit():
            from ....common.units import parse_duration

            try:
                shown[name] = f"{parse_duration(shown[name]):.3f}".rstrip("0").rstrip(".")
            except ValueError:  # INFINITY
                continue
    return shown


def request_list(resources: dict[str, str]) -> str:
    return ",".join(map("=".join, requests(resources).items()))


def setting_lines(width: int, settings: dict[str, object]) -> list[str]:
    return [
        f"{key + ' ':{width or 1}}{printable(str(it)) or 'NONE'}" for key, it in settings.items()
    ]


def name_lines(kind: str, names: list[str]) -> list[str]:
    if not names:
        raise CommandError(f"no {kind} defined")
    return sorted(map(printable, names))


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
    if request.sizes:
        spans = ((it.first, it.last) for it in request.sizes)
        return ",".join(f"{low}-{high}" if high > low else str(low) for low, high in spans)
    if request.most == request.least:
        return str(request.least)
    return f"{request.least}-{request.most or 9999999}"


def binding(spec: JobSpec) -> str:
    cores = "slots" if spec.bind_slots else spec.bind_cores
    return f"set linear:{cores}" if cores else "NONE"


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
