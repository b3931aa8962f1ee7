"""From a command line to a job: its script, its options from every source, and its environment."""

import errno
import os
import sys

from ....common.ids import random_name
from ....common.input_files import MIB, STDIN, read_bounded
from ....common.protocol.jobs import JobSpec, changed_context
from ....common.protocol.user_master import Problem, Submit, Submitted
from ....common.text import printable
from ...client import Client, RequestError
from ..shared.command import CommandError, UsageError, failure_text, warn
from ..shared.formats import full_range
from ..shared.values import is_number
from .option_files import default_requests, directives, with_included_files
from .options import UNKNOWN_OPTION, OptionLine, Options
from .script_text import as_unix_script
from .unheeded import unheeded

_EMPTY_SCRIPT, _UNREADABLE_SCRIPT = 4, 14  # Grid Engine's exit codes
_LARGEST_SCRIPT = 8 * MIB
_UNSUITABLE = "no suitable queues"
_ORIGIN_VARIABLES = (b"HOME", b"LOGNAME", b"MAIL", b"PATH", b"SHELL", b"TZ")


def prepare(
    command_line: OptionLine, *, interactive: bool, own: dict[bytes, bytes] | None = None
) -> tuple[Submit, Options]:
    """`own` is the submitter's environment, if not the one that this process started with."""
    defaults = with_included_files(default_requests())
    given = with_included_files([command_line])
    options = Options(defaults + given)
    words = command_line.operands
    if options.is_on("-b", default=interactive) or (interactive and not words):
        if not words and not interactive:
            raise UsageError("command required for a binary job", UNKNOWN_OPTION)
        spec = options.spec.replace(name=options.spec.name or _command_name(words))
    else:
        path, words = (words[0], words[1:]) if words else ("-", [])
        name = "STDIN" if path == "-" else path
        script, warnings = as_unix_script(_read_script(path), name)
        given = with_included_files(directives(script, options.prefix, name)) + given
        options = Options(defaults + given)
        options.warnings += warnings
        spec = options.spec.replace(
            name=options.spec.name or os.path.basename(name),
            script=script,
            script_path=os.fsencode(name),
        )
    check_predecessors(spec)
    has_script = spec.script is not None
    options.warnings += unheeded(options, given, interactive=interactive, has_script=has_script)
    if options.context_changes:
        spec = spec.replace(context=changed_context({}, options.context_changes))
    own = own_environment() if own is None else own
    spec = spec.replace(
        words=[os.fsencode(word) for word in words],
        directory=directory_of(options),
        environment=exported_variables(options, own),
        origin=_origin(own),
        interactive=interactive,
    )
    request = Submit(
        token=random_name(),
        spec=spec,
        now=options.is_on("-now", default=interactive),
        verify=options.is_on("-w"),
        tethered=interactive,
    )
    return request, options


def submit(client: Client, request: Submit, when_busy: str) -> Submitted:
    try:
        submitted = client.ask(request, Submitted)
    except RequestError as error:
        if error.problem == Problem.BUSY:
            raise CommandError(f"{when_busy}\n{error}; to queue it anyway, use -now n") from None
        reason = failure_text(error)
        if error.problem == Problem.UNSUITABLE:
            reason = f"error: {_UNSUITABLE}\n{reason.removeprefix(f'{_UNSUITABLE}: ')}"
        raise _refusal(reason) from None
    warn(submitted.warnings)  # before the id, which Nextflow takes from both streams' last line
    return submitted


def verify(client: Client, spec: JobSpec) -> int:
    """`-w v`: say whether the job could run, without submitting it."""
    from ....common.protocol.alteration import Verified, Verify

    try:
        answer = client.ask(Verify(job=spec.replace(script=b"", environment={})), Verified)
    except RequestError as error:
        raise _refusal(failure_text(error)) from None
    if answer.never:
        raise _refusal("\n".join([*answer.never, f"verification: {_UNSUITABLE}"]))
    warn(answer.warnings)
    print("verification: found suitable queue(s)")
    return 0


def job_label(job: int, spec: JobSpec) -> str:
    return f"{job}.{full_range(spec.array)}" if spec.array else str(job)


def announcement(job: int, spec: JobSpec) -> str:
    kind = "job-array" if spec.array else "job"
    return f'Your {kind} {job_label(job, spec)} ("{printable(spec.name)}") has been submitted'


def _refusal(reason: str) -> CommandError:
    return CommandError(f"Unable to run job: {reason}\nExiting.")


def check_predecessors(spec: JobSpec) -> None:
    """`ID.TASK` would pass for an unknown name, and the job would start without waiting."""
    for word in (*spec.after_jobs, *spec.after_tasks):
        job, dot, _ = word.partition(".")
        if dot and is_number(job):
            raise _refusal(
                f'denied: job "{word}" not found; only a whole job can be awaited, so write {job}'
            )


def print_unsubmitted(spec: JobSpec) -> int:
    """`-verify`: show what would be submitted."""
    from ..status.details import spec_lines

    print("\n".join(spec_lines(spec)))
    return 0


def own_environment() -> dict[bytes, bytes]:
    """As the caller gave it. Python adds LC_CTYPE to `os.environ` in the C locale."""
    with open("/proc/self/environ", "rb") as file:
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    return {name: value for name, equals, value in entries if name and equals}


def exported_variables(options: Options, own: dict[bytes, bytes]) -> dict[bytes, bytes]:
    exported = dict(own) if options.is_on("-V") else {}
    for name, value in options.variables.items():
        key = os.fsencode(name)
        exported[key] = own.get(key, b"") if value is None else os.fsencode(value)
    return exported


def directory_of(options: Options) -> bytes | None:
    path = options.directory
    if path is None:
        return None
    if path.partition("/")[0] == "$HOME":  # no shell has read a directive
        path = "~" + path.removeprefix("$HOME")
    path = os.path.expanduser(path)
    if not os.path.isabs(path):
        current = _current_directory()
        if current is None:
            raise UsageError("the current directory has been removed; change to one that exists")
        path = current if path == os.curdir else os.path.join(current, path.removeprefix("./"))
    return os.fsencode(path)


def _current_directory() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None


def _origin(own: dict[bytes, bytes]) -> dict[bytes, bytes]:
    origin = {b"SGE_O_" + name: own[name] for name in _ORIGIN_VARIABLES if name in own}
    if (current := _current_directory()) is not None:
        origin[b"SGE_O_WORKDIR"] = os.fsencode(current)
    return origin


def _command_name(words: list[str]) -> str:
    """The program's name, where that makes a job name. The user did not choose it."""
    if not words:
        return "QRLOGIN"
    program = os.path.basename("".join(words[0].replace(";", " ").split()[:1]))
    reserved = program.lower() in ("", "none", "all", "template") or program[0].isdigit()
    fits = program.isprintable() and not set(program) & set(":@*?\\")
    return program if fits and not reserved else "COMMAND"


def _read_script(path: str) -> bytes:
    problem = "Unable to read script file because of error:"
    try:
        if path == "-":
            script = read_bounded(STDIN, _LARGEST_SCRIPT) if sys.stdin else b""
        else:
            script = read_bounded(path, _LARGEST_SCRIPT)
    except OSError as error:
        if error.errno == errno.EFBIG:
            name = printable(error.filename)
            raise _refusal(f"{name}: {error.strerror} for a script; keep data in files") from None
        raise CommandError(
            f"{problem} error opening {printable(path)}: {error.strerror}\n"
            "Give the path of a script, or use -b y to run a command.",
            _UNREADABLE_SCRIPT,
        ) from None
    if not script and path == "-":
        raise CommandError(f"{problem} no input read from stdin", _EMPTY_SCRIPT)
    if script.startswith(b"\x7fELF"):
        raise CommandError(
            f"{problem} {printable(path)} is a compiled program; submit it with -b y",
            _UNREADABLE_SCRIPT,
        )
    return script
