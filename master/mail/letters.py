"""Words each mail."""

import time

from ...common.jobs.autopsy import likely_cause
from ...common.protocol.tasks import Reason, TaskResult, Usage
from ...common.records import Record
from ...common.signals import signal_name
from ...common.text import printable
from ...common.units import format_duration, format_size
from ..model.outbox import Occasion, OccasionKind
from ..model.records import Job

_FAILURES_NAMED = 10
_LONGEST_DETAIL = 1000
_TITLES = {
    OccasionKind.BEGAN: "Started",
    OccasionKind.SUSPENDED: "Suspended",
    OccasionKind.AGAIN: "Rescheduled",
    OccasionKind.ERROR: "Set in error state",
}

Letter = tuple[str, list[str]]  # the subject, and the lines


class ArrayTally(Record):
    """What an array's summary needs, and which mails it has had. Stored: only add to it."""

    told: list[str] = []  # kinds of occasion
    endings: dict[str, int] = {}  # how many tasks had each
    failures: list[str] = []  # the first few
    aborted: int = 0
    deleted: int = 0  # while they waited
    wall_time: float = 0.0
    cpu_time: float = 0.0
    peak_memory: int = 0

    def with_run(self, result: TaskResult) -> "ArrayTally":
        usage = result.usage
        return self.replace(
            wall_time=self.wall_time + result.wall_time,
            cpu_time=self.cpu_time + usage.user_time + usage.system_time,
            peak_memory=max(self.peak_memory, usage.peak_memory or 0),
        )

    def with_ending(self, task: int, result: TaskResult) -> "ArrayTally":
        ending = "failed" if result.exit_code else "succeeded"
        ending = result.reason if is_aborted(result) else ending
        failures = self.failures
        if ending != "succeeded" and len(failures) < _FAILURES_NAMED:
            cause = likely_cause(result.autopsy)[:_LONGEST_DETAIL]
            failures = [*failures, f"task {task}: {_reason(result)}" + (cause and f". {cause}")]
        return self.replace(
            endings=self.endings | {ending: self.endings.get(ending, 0) + 1},
            failures=failures,
            aborted=self.aborted + is_aborted(result),
        )


def is_aborted(result: TaskResult) -> bool:
    return result.reason != Reason.EXIT


def about_run(occasion: Occasion, now: float) -> Letter:
    job, run, result = occasion.job, occasion.run, occasion.result
    assert run
    title = _TITLES.get(occasion.kind) or (
        "Aborted" if result and is_aborted(result) else "Complete"
    )
    label = f"Job-array task {run.id.label}" if job.rules.array else f"Job {job.id}"
    fields = [("User", job.owner.name), ("Queue", run.queue), ("Host", ",".join(run.shares))]
    if result is None:
        fields.append(("Time", _moment(now)))
    else:
        fields += [("Start Time", _moment(result.started_at))] * bool(result.started_at)
        fields += [("End Time", _moment(now)), ("Reason", _reason(result))]
        fields += [("Wallclock Time", format_duration(result.wall_time)), *_usage(result.usage)]
    lines = _table(fields)
    if result and (cause := likely_cause(result.autopsy)):
        lines += ["", f"Likely cause: {cause}"]
    if occasion.kind == OccasionKind.ERROR:
        lines += ["", f"It waits in Eqw. Run it again with qmod -cj {job.id}, or qdel {job.id}."]
    if job.rules.array:
        lines += ["", "This is the first such task. The others get no mail of their own."]
    return f"{label} ({job.name}) {title}", lines


def about_array(job: Job, tally: ArrayTally, now: float) -> Letter:
    counts = [f"{count} {ending}" for ending, count in sorted(tally.endings.items())]
    counts += [f"{tally.deleted} deleted while waiting"] * bool(tally.deleted)
    fields = [
        ("User", job.owner.name),
        ("End Time", _moment(now)),
        ("Tasks", ", ".join(counts)),
        ("Wallclock Time", f"{format_duration(tally.wall_time)} in all"),
        ("CPU Time", f"{format_duration(tally.cpu_time)} in all"),
        ("Peak Memory", f"{format_size(tally.peak_memory)} in one task" * bool(tally.peak_memory)),
    ]
    lines = _table(fields)
    if tally.failures:
        lines += ["", "The first that went wrong:", *(f" {it}" for it in tally.failures)]
    title = "Aborted" if tally.aborted or tally.deleted else "Complete"
    lines += ["", f"qacct -j {job.id} has every task."]
    return f"Job-array {job.id} ({job.name}) {title}", lines


def as_message(letter: Letter, recipients: list[str]) -> bytes:
    """The library folds and encodes the headers. `printable` leaves it no line break."""
    from email.message import EmailMessage  # most masters never need it

    subject, lines = letter
    message = EmailMessage()
    message["To"] = ", ".join(recipients)
    message["Subject"] = printable(subject)
    message["Auto-Submitted"] = "auto-generated"
    message.set_content("\n".join(map(printable, [subject, *lines])), cte="quoted-printable")
    return message.as_bytes()


def _reason(result: TaskResult) -> str:
    parts = [] if result.reason in (Reason.EXIT, Reason.SIGNAL) else [result.reason]
    if result.signal is not None:
        parts.append(f"signal {signal_name(result.signal)}")
    elif result.exit_code is not None:
        parts.append(f"exit code {result.exit_code}")
    return ", ".join(parts) + (result.detail and f": {result.detail[:_LONGEST_DETAIL]}")


def _usage(usage: Usage) -> list[tuple[str, str]]:
    sizes = {
        "Peak Memory": usage.peak_memory,
        "Read": usage.read_bytes,
        "Written": usage.written_bytes,
    }
    return [
        ("User Time", format_duration(usage.user_time)),
        ("System Time", format_duration(usage.system_time)),
        *((name, format_size(size)) for name, size in sizes.items() if size is not None),
    ]


def _table(fields: list[tuple[str, str]]) -> list[str]:
    return [f" {name + ':':16}{value}" for name, value in fields if value]


def _moment(wall: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(wall))
