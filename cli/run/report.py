"""Says how the command ended: on stderr, in the report file, and in the exit status."""

import os
import stat
from collections.abc import Callable

from ...common.containment import Container
from ...common.errors import UserError
from ...common.linux.files import write_all
from ...common.protocol.tasks import ProcessNote, Reason, TaskResult
from ...common.text import printable, without_ci_commands
from ...common.units import format_duration, format_size
from ...shepherd.watch.output import write_waiting
from ..endings import OWN_FAILURE, Ending
from .options import Options

_REPORT_FORMAT = 1


def say(text: str) -> None:
    show(_plain(text))


def _plain(text: str, _is_warning: bool = False) -> str:
    return f"nostray run: {without_ci_commands(text)}\n"


def autopsy_format() -> Callable[[str, bool], str]:
    for variable, name in (("GITHUB_ACTIONS", "for_github"), ("GITLAB_CI", "for_gitlab")):
        if os.environ.get(variable) == "true":
            from . import ci  # now, since the command may upgrade us

            chosen: Callable[[str, bool], str] = getattr(ci, name)
            return chosen
    return _plain


def show(text: str) -> None:
    try:
        write_waiting(2, text.encode(errors="backslashreplace"))
    except OSError:  # a closed stderr must not change the status
        pass


def status_of(result: TaskResult, stuck: list[ProcessNote]) -> int:
    return OWN_FAILURE if stuck else Ending(result).run_status


def explain(result: TaskResult, stuck: list[ProcessNote]) -> None:
    """Says nothing after a clean run."""
    if result.reason == Reason.LAUNCH_FAILED:
        say(result.detail)
    elif result.detail:
        say(f"{result.reason}: {result.detail}")
    if result.leftovers:
        count = len(result.leftovers) + result.more_leftovers
        lines = [f"ended {count} leftover process{'es' if count > 1 else ''}:"]
        lines += [f"{note.pid} {note.command}" for note in result.leftovers]
        lines += [f"and {result.more_leftovers} more"] if result.more_leftovers else []
        say("\n  ".join(lines))
    if stuck:
        lines = ["SIGKILL has not ended these processes; the shepherd stays until they are gone:"]
        lines += [
            f"{note.pid} {note.command} (state {note.state}, waiting in {note.wait_channel or '?'})"
            for note in stuck
        ]
        say("\n  ".join(lines))


def describe_backend(container: Container, missing: list[str]) -> None:
    where = f", in {container.folder}" if container.folder else ""
    say("\n  ".join([f"back end {container.ref.backend}{where}", *missing]))


def describe_usage(result: TaskResult) -> None:
    usage = result.usage
    sizes = [usage.peak_memory, usage.read_bytes, usage.written_bytes]
    peak, read, written = ("unknown" if size is None else format_size(size) for size in sizes)
    say(
        f"wall {format_duration(result.wall_time)}, user {format_duration(usage.user_time)}, "
        f"system {format_duration(usage.system_time)}, peak memory {peak}, "
        f"read {read}, written {written}"
    )


class _File:
    """Opened before the command starts, so that a bad path does not cost a run."""

    def __init__(self, path: str, option: str) -> None:
        self._path = path
        self._option = option
        try:
            self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
            self.is_own_file = stat.S_ISREG(os.fstat(self._fd).st_mode)
            for stream in (1, 2):
                if self.is_own_file and os.path.sameopenfile(self._fd, stream):
                    os.dup2(stream, self._fd, inheritable=False)  # /dev/stdout: share its offset
                    self.is_own_file = False
            if self.is_own_file:
                os.ftruncate(self._fd, 0)
        except OSError as error:
            raise UserError(self._cannot_write(error)) from None

    def _write(self, text: str) -> str:
        """Returns why it failed, if it did."""
        try:
            if self.is_own_file:
                self._start_afresh()
            write_all(self._fd, text.encode())
            os.close(os.dup(self._fd))  # a file server reports its errors here
        except OSError as error:
            return self._cannot_write(error)
        return ""

    def _start_afresh(self) -> None:
        """The command may have written to the file, or removed it, as `git clean` does."""
        if not os.path.lexists(self._path):
            self._fd = os.open(
                self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o666
            )
        os.ftruncate(self._fd, 0)

    def _cannot_write(self, error: OSError) -> str:
        return (
            f"cannot write the report {printable(self._path)}: {error.strerror}; "
            f"give another path to {self._option}"
        )


class ReportFile(_File):
    def __init__(self, path: str) -> None:
        import json  # slow to import; done now, since the command may upgrade Python

        self._dumps, self._loads = json.dumps, json.loads
        super().__init__(path, "--report")

    def write(
        self,
        options: Options,
        result: TaskResult,
        stuck: list[ProcessNote],
        status: int,
        backend: str,
        missing: list[str],
        autopsy_data: str,
    ) -> str:
        watch = options.watch
        report = {
            "format": _REPORT_FORMAT,
            **result.fields(),
            "autopsy_data": self._loads(autopsy_data or "null"),
            "usage": {name: it for name, it in result.usage.fields().items() if name != "curve"},
            "leftovers": [note.fields() for note in result.leftovers],
            "stuck": [note.fields() for note in stuck],
            "status": status,
            "command": [os.fsencode(word).decode(errors="replace") for word in options.command],
            "limits": vars(options.limits),
            "watch": vars(watch)
            | ({"done_when": printable(watch.done_when)} if watch.done_when else {}),
            "backend": backend,
            "guarantees_missing": missing,
        }
        return self._write(f"{self._dumps(report, indent=2)}\n")


class JunitFile(_File):
    def __init__(self, path: str) -> None:
        from .ci import junit

        self._junit = junit
        super().__init__(path, "--junit")

    def write(self, options: Options, result: TaskResult, status: int) -> str:
        return self._write(self._junit(options.command, result, status))
