"""From a job template to a Submit, by way of qsub's own options."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from ...common.ids import random_name
from ...common.protocol.jobs import JobSpec, TaskRange
from ...common.protocol.user_master import Submit
from ..gridengine.shared.command import CommandError, HelpRequestedError, UsageError
from ..gridengine.submit.option_files import default_request_paths, read_text_as_bytes, split_words
from ..gridengine.submit.options import QSUB_ARITIES, OptionLine, Options
from ..gridengine.submit.submission import prepare
from .errors import Code, DrmaaError
from .template import HOLD, Template
from .times import parse_duration, parse_start_time
from .warnings import Warnings

_IMPLIED = ["-b", "y", "-shell", "n", "-w", "e"]
_STREAMS = {
    "drmaa_input_path": "stdin",
    "drmaa_output_path": "stdout",
    "drmaa_error_path": "stderr",
}
_LIMITS = {"h_rt": ("drmaa_wct_hlimit", "drmaa_duration_hlimit"), "s_rt": ("drmaa_wct_slimit",)}
_AS_OPTIONS = (
    *("drmaa_remote_command", "drmaa_native_specification", "drmaa_job_category", "drmaa_wd"),
    *(name for names in _LIMITS.values() for name in names),
)
_PATH_MAX = 4096
_PLACEHOLDERS = {"$drmaa_hd_ph$": "$HOME", "$drmaa_wd_ph$": ".", "$drmaa_incr_ph$": "$TASK_ID"}


class Surroundings(NamedTuple):
    """The host program's, at the time of a call. The directory is empty if it was removed."""

    directory: str
    environment: tuple[str, ...]


class _Prepared(NamedTuple):
    """A request, and all that it was made from but for the arguments and plain attributes."""

    request: Submit
    around: Surroundings
    options: list[str | None]
    default_paths: list[str]
    defaults: list[bytes | None]


class Submissions:
    """qsub's code looks at its own process, so this one takes on the host's surroundings.

    Most programs submit many jobs with the same options, which are then read only once.
    """

    def __init__(self) -> None:
        self.warnings = Warnings()
        self._lock = threading.Lock()
        self._environment: tuple[str, ...] | None = None
        self._variables: dict[bytes, bytes] = {}
        self._last: _Prepared | None = None

    def make(
        self, template: Template, array: TaskRange | None, session: str, around: Surroundings
    ) -> Submit:
        with self._lock:
            last = self._last
            if (
                last
                and (last.around, last.options) == (around, _option_texts(template))
                and last.defaults == list(map(_content, last.default_paths))
                and os.access(around.directory, os.X_OK, effective_ids=True)
            ):
                request = last.request
                arguments = map(os.fsencode, template.get_vector("drmaa_v_argv"))
                changes = {"words": [request.spec.words[0], *arguments]}
            else:
                # A copy, or another thread's change could be remembered under the old options.
                request, changes = self._prepare(template.copy(), around), {}
            spec = request.spec.replace(
                array=array, session=session, **changes, **_attributes(request.spec, template)
            )
        if template.get("drmaa_duration_slimit"):
            self.warnings.add(["drmaa_duration_slimit has no effect: use drmaa_wct_slimit"])
        return request.replace(token=random_name(), spec=spec)

    def _prepare(self, template: Template, around: Surroundings) -> Submit:
        self._last = None
        self._adopt(around.environment)
        paths = [os.path.join(around.directory, path) for path in default_request_paths()]
        versions, defaults = list(map(_version, paths)), list(map(_content, paths))
        with _inside(around.directory) as entered:
            try:
                line = _command_line(template)
                request, options = prepare(line, interactive=False, own=self._variables)
            except (UsageError, CommandError) as error:
                raise _refused(str(error)) from None
        submits_nothing = options.is_on("-verify") or options.only_checks
        if options.spec.array or options.is_on("-sync") or submits_nothing:
            raise _refused(
                "-t, -sync, -w v and -verify have no meaning in DRMAA; "
                "use drmaa_run_bulk_jobs and drmaa_wait"
            )
        if not entered and options.directory and options.directory[0] not in "/~$":
            raise _refused("the current directory cannot be entered; give an absolute one")
        self.warnings.add(options.warnings)
        origin = {**request.spec.origin, b"SGE_O_WORKDIR": os.fsencode(around.directory)}
        request = request.replace(spec=request.spec.replace(origin=origin))
        # `prepare` read the files for itself, and may have found one half written.
        read_alike = None not in defaults and versions == list(map(_version, paths))
        reachable = entered and all(len(os.fsencode(path)) < _PATH_MAX for path in paths)
        if (
            reachable
            and read_alike
            and not _depends_on_more(request.spec, options, template, defaults)
        ):
            self._last = _Prepared(request, around, _option_texts(template), paths, defaults)
        return request

    def _adopt(self, environment: tuple[str, ...]) -> None:
        if environment != self._environment:
            entries = (os.fsencode(entry).partition(b"=") for entry in environment)
            self._variables = {name: value for name, equals, value in entries if name and equals}
            self._environment = environment
            os.environb.clear()
            os.environb.update(self._variables)
            time.tzset()


def _option_texts(template: Template) -> list[str | None]:
    return list(map(template.scalars.get, _AS_OPTIONS))


def _content(path: str) -> bytes | None:
    """None for a file that cannot be read: that refuses a job, and an absent one does not."""
    # `access` first, since `isfile` takes an exception to find that there is none.
    if not (os.access(path, os.F_OK, effective_ids=True) and os.path.isfile(path)):
        return b""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return None


def _version(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _depends_on_more(
    spec: JobSpec, options: Options, template: Template, defaults: list[bytes | None]
) -> bool:
    """On a script, a category's file, the date, the user database, or a file that `-@` names."""
    native = os.fsencode(template.get("drmaa_native_specification"))
    first_folder = (options.directory or "").partition("/")[0]
    return bool(
        spec.script is not None
        or template.get("drmaa_job_category")
        or spec.not_before is not None
        or "HOME" not in os.environ
        or (first_folder.startswith("~") and first_folder != "~")
        or any(b"@" in text for text in (native, *defaults) if text)
    )


@contextmanager
def _inside(directory: str) -> Iterator[bool]:
    entered = False
    with suppress(OSError):
        os.chdir(directory)
        entered = True
    try:
        yield entered
    finally:
        os.chdir("/")  # or the host's file system could not be unmounted


def _refused(text: str) -> DrmaaError:
    return DrmaaError(Code.DENIED_BY_DRM, text)


def _command_line(template: Template) -> OptionLine:
    if not (command := template.get("drmaa_remote_command")):
        raise _refused("there is nothing to run; set drmaa_remote_command")
    line = OptionLine(_IMPLIED, QSUB_ARITIES)
    if category := template.get("drmaa_job_category"):
        options = _category_options(category)
        line.options += _read(options, f"job category {category}", comments=True).options
        line.options.append(("-hard", []))
    line.options += _read(
        template.get("drmaa_native_specification"), "native specification", comments=False
    ).options
    line.options.append(("-hard", []))
    if directory := template.get("drmaa_wd"):
        line.options.append(("-wd", [_fill_placeholders(directory)]))
    for resource, names in _LIMITS.items():
        if limits := [parse_duration(text) for text in map(template.get, names) if text]:
            line.options.append(("-l", [f"{resource}={min(limits)}"]))
    line.operands = [command, *template.get_vector("drmaa_v_argv")]
    return line


def _read(text: str, place: str, *, comments: bool) -> OptionLine:
    try:
        line = OptionLine(split_words(text, comments=comments), QSUB_ARITIES, place)
    except ValueError as error:
        raise _refused(f"{place}: {error}") from None
    except HelpRequestedError:
        raise _refused(f"{place}: -help belongs on qsub's command line") from None
    if line.operands:
        raise _refused(f'{place}: "{line.operands[0]}" is not an option of qsub; see qsub -help')
    return line


def _category_options(category: str) -> str:
    """From lines of `NAME OPTIONS`. The user's win, unless the cell's name starts with "!"."""
    cell = os.path.join(os.environ.get("SGE_ROOT", "/"), os.environ.get("SGE_CELL") or "default")
    paths = os.path.join(cell, "common", "qtask"), os.path.expanduser("~/.qtask")
    of_cell, of_user = map(_read_categories, paths)
    for options in (of_cell.get(f"!{category}"), of_user.get(category), of_cell.get(category)):
        if options is not None:
            return options
    raise _refused(f'unknown job category "{category}"; define it in {" or ".join(paths)}')


def _read_categories(path: str) -> dict[str, str]:
    try:
        lines = [line.split(None, 1) for line in os.fsdecode(read_text_as_bytes(path)).split("\n")]
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except UsageError as error:
        raise _refused(str(error)) from None
    except OSError as error:
        raise _refused(f"cannot read the job categories in {path}: {error.strerror}") from None
    return {words[0]: "".join(words[1:]) for words in lines if words}


def _attributes(spec: JobSpec, template: Template) -> dict[str, object]:
    """An attribute that is set wins over the same option from anywhere else."""
    changes: dict[str, object] = {}
    given = template.scalars
    for name in given.keys() & _STREAMS.keys():
        if path := _without_host(given[name]):
            changes[_STREAMS[name]] = {"": os.fsencode(_fill_placeholders(path))}
    if job_name := given.get("drmaa_job_name"):
        changes["name"] = job_name
    if joined := given.get("drmaa_join_files"):
        changes["join_streams"] = joined == "y"
    if state := given.get("drmaa_js_state"):
        changes["hold"] = state == HOLD
    if start := given.get("drmaa_start_time"):
        changes["not_before"] = parse_start_time(start)
    if addresses := template.get_vector("drmaa_v_email"):
        changes["mail_to"] = addresses
    if given.get("drmaa_block_email") == "1":
        changes["mail_events"] = ""
    if variables := template.get_vector("drmaa_v_env"):
        entries = (os.fsencode(entry).partition(b"=") for entry in variables)
        changes["environment"] = spec.environment | {name: value for name, _, value in entries}
    return changes


def _without_host(text: str) -> str:
    """The host in `[HOST]:PATH` matters only to a system that transfers files."""
    host, colon, path = text.partition(":")
    return path if colon and "/" not in host else text


def _fill_placeholders(path: str) -> str:
    for placeholder, meaning in _PLACEHOLDERS.items():
        path = path.replace(placeholder, meaning)
    return path
