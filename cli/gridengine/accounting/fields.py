"""A finished run as the fields of Grid Engine's accounting file, and that file's lines."""

import os

from ....common.protocol.user_master import AccountingRecord
from ....common.text import printable
from ...endings import Ending
from ..shared.command import CommandError
from ..shared.formats import request_list

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    Fields = dict[str, Any]

GIB = 1 << 30
SIZE_COUNTERS = ("ru_maxrss", "ru_ixrss", "ru_ismrss", "ru_idrss", "ru_isrss")  # in KiB
COUNTERS = tuple(
    f"ru_{name}"
    for name in (
        *("minflt", "majflt", "nswap", "inblock", "oublock", "msgsnd", "msgrcv", "nsignals"),
        *("nvcsw", "nivcsw"),
    )
)
# In the order of the file. `mem` is in GiB-seconds, `io` in GiB, and `maxvmem` in bytes.
_FORMATS = {
    **dict.fromkeys(("qname", "hostname", "group", "owner", "jobname"), "s"),
    "jobnumber": ".0f",
    "account": "s",
    **dict.fromkeys(("priority", "qsub_time", "start_time", "end_time", "failed"), ".0f"),
    **dict.fromkeys(("exit_status", "ru_wallclock"), ".0f"),
    **dict.fromkeys(("ru_utime", "ru_stime"), "f"),
    **dict.fromkeys((*SIZE_COUNTERS, *COUNTERS), ".0f"),
    **dict.fromkeys(("project", "department", "granted_pe"), "s"),
    **dict.fromkeys(("slots", "taskid"), ".0f"),
    **dict.fromkeys(("cpu", "mem", "io"), "f"),
    "category": "s",
    "iow": "f",
    "pe_taskid": "s",
    "maxvmem": "f",
    **dict.fromkeys(("arid", "ar_sub_time"), ".0f"),
} | {"ru_maxrss": "f", "ru_inblock": "f"}
HEADER = ["# Version: 8.1.9", "# ", "# DO NOT MODIFY THIS FILE MANUALLY!", "# "]
_LONGEST_LINE = 1 << 20
_LARGEST_NUMBER = 1e19
_LATEST_TIME = 1e11


def fields_of(record: AccountingRecord) -> "Fields":
    """`record` is among them, for what Grid Engine has no field for."""
    result, usage, ending = record.result, record.result.usage, Ending(record.result)
    slots = sum(record.hosts.values())
    category = [f"-l {request_list(dict(sorted(record.resources.items())))}"] * bool(
        record.resources
    )
    if record.parallel_environment:
        category.append(f"-pe {record.parallel_environment} {slots}")
    return {
        "record": record,
        "qname": record.queue,
        "hostname": next(iter(record.hosts), "UNKNOWN"),
        "group": record.owner.group,
        "owner": record.owner.name,
        "jobname": record.name,
        "jobnumber": record.run.job,
        "account": record.account,
        "priority": record.priority,
        "qsub_time": int(record.submitted_at),
        "start_time": int(result.started_at or 0),
        "end_time": int(record.ended_at),
        "failed": int(ending.failed.split()[0]),
        "exit_status": ending.status,
        "ru_wallclock": result.wall_time,
        "ru_utime": usage.user_time,
        "ru_stime": usage.system_time,
        **{name: usage.counters.get(name[3:], 0) for name in (*SIZE_COUNTERS, *COUNTERS)},
        "project": record.project or "NONE",
        "department": "defaultdepartment",
        "granted_pe": record.parallel_environment or "NONE",
        "slots": slots,
        "taskid": record.run.array_index,
        "cpu": usage.user_time + usage.system_time,
        "mem": usage.memory_seconds(result.wall_time, len(record.hosts)) / GIB,
        "io": ((usage.read_bytes or 0) + (usage.written_bytes or 0)) / GIB,
        "category": " ".join(category) or "NONE",
        "iow": 0,
        "pe_taskid": "NONE",
        "maxvmem": usage.peak_memory or 0,
        "arid": 0,
        "ar_sub_time": 0,
    }


def file_line(fields: "Fields") -> str:
    texts = (format(fields[name], spec) for name, spec in _FORMATS.items())
    return ":".join(printable(text).replace(":", r"\x3a") for text in texts)


def read_file(path: str) -> "Iterator[Fields]":
    with open(path, "rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), 1):
            if line.strip() and not line.startswith(b"#"):
                try:
                    yield _read_line(line)
                except ValueError as error:
                    raise CommandError(
                        f"error: {path}:{number}: {error}; give a Grid Engine accounting file, "
                        "or delete that line"
                    ) from None


def _read_line(line: bytes) -> "Fields":
    if len(line) == _LONGEST_LINE:
        raise ValueError(f"the line is longer than {_LONGEST_LINE} bytes")
    words = line.rstrip().split(b":")
    if len(words) < len(_FORMATS):  # other kinds of Grid Engine have more
        raise ValueError(f"the line has {len(words)} fields, and not {len(_FORMATS)}")
    fields: Fields = {}
    for (name, spec), word in zip(_FORMATS.items(), words, strict=False):
        if spec == "s":  # Grid Engine writes a colon as the byte 255
            fields[name] = os.fsdecode(word.replace(b"\xff", b":"))
            continue
        try:
            amount = float(word)
        except ValueError:
            amount = float("nan")
        if not abs(amount) < (_LATEST_TIME if name.endswith("_time") else _LARGEST_NUMBER):
            raise ValueError(f"{name} is not a number in Grid Engine 8.1.9's units")
        fields[name] = amount if spec == "f" else int(amount)
    return fields
