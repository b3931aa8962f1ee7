"""Where a job's files are: worked out by execd to start it, and by commands to find its output."""

import os
import sys

from ..ids import RunId
from ..protocol.execd_shepherd import OutputFile
from ..protocol.jobs import JobSpec, OutputFiles, User

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    IsFolder = Callable[[bytes], bool]

_PATH_ENCODING = sys.getfilesystemencoding()
_LONGEST_PATH = 4096


class JobPaths:
    """As one host reads a job's options. Only that host can tell the home folder."""

    def __init__(self, spec: JobSpec, owner: User, run: RunId, host: str) -> None:
        self._spec = spec
        self._owner = owner
        self._run = run
        self._host = host

    def here(self, by_host: dict[str, bytes]) -> bytes:
        return by_host.get(self._host, by_host.get("", b""))

    @property
    def directory(self) -> bytes | None:
        return self._spec.directory and self.expand(self._spec.directory)

    def outputs(self, prefix: str = "") -> tuple[OutputFile, OutputFile | None]:
        """For stdout, and for stderr unless it shares that."""
        spec = self._spec
        stderr = None if spec.join_streams else self._output(spec.stderr, f"{prefix}e")
        return self._output(spec.stdout, f"{prefix}o"), stderr

    def output_files(self) -> OutputFiles | None:
        """None for an interactive job, and for paths too long to have been opened."""
        files, directory = [each for each in self.outputs() if each], self.directory
        paths, names = [each.path for each in files], [each.default_name for each in files]
        if self._spec.interactive or max(map(len, [directory or b"", *paths])) > _LONGEST_PATH:
            return None
        return OutputFiles(directory=directory, paths=paths, default_names=names)

    def _output(self, paths: dict[str, bytes], kind: str) -> OutputFile:
        task = f".{self._run.array_index}" if self._spec.array else ""
        return OutputFile(
            path=self.expand(self.here(paths)),
            default_name=encoded(f"{self._spec.name}.{kind}{self._run.job}{task}"),
        )

    def expand(self, path: bytes) -> bytes:
        """By plain prefix, as Grid Engine does. `expand_home` does the rest."""
        if b"$" not in path:
            return path
        values = {
            b"$USER": self._owner.name,
            b"$JOB_ID": self._run.job,
            b"$HOSTNAME": self._host,
            b"$TASK_ID": self._run.array_index,
            b"$JOB_NAME": self._spec.name,  # last, since it may itself hold a "$"
        }
        for name, value in values.items():
            path = path.replace(name, encoded(str(value)))
        return path


def expand_home(path: bytes, home: bytes) -> bytes:
    if path == b"~" or path.startswith(b"~/"):
        path = b"$HOME" + path[1:]
    return path.replace(b"$HOME", home)


def working_directory(given: bytes | None, home: bytes) -> bytes:
    return home if given is None else os.path.join(b"/", expand_home(given, home))


def resolve(
    directory: bytes, home: bytes, path: bytes, default_name: bytes, is_folder: "IsFolder"
) -> bytes:
    whole = os.path.join(directory, expand_home(path, home))
    in_folder = default_name and (not path or is_folder(whole))
    return os.path.join(whole, default_name) if in_folder else whole


def encoded(text: str) -> bytes:
    """A job's name may hold characters that this host's locale lacks."""
    try:
        return text.encode(_PATH_ENCODING, "surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="surrogateescape")
