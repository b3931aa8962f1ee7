"""Options that come from files: a script's `#$` lines, `sge_request` files and `-@`."""

import os

from ....common.channel import cluster_request_path
from ....common.errors import UserError
from ....common.input_files import MIB, decode_text, read_bounded
from ...client import socket_path
from ..shared.command import HelpRequestedError, UsageError
from .options import ARITIES, STRAY_WORD, UNKNOWN_OPTION, OptionLine, Options

_QUOTES = "'\""
_DEEPEST_INCLUSION = 8
_MOST_FILES = 100
_MOST_WORDS = 50_000
_MOST_BYTES = MIB


class _Allowance:
    """What is left of the limits. Files that include each other share one, or they multiply."""

    def __init__(self) -> None:
        self.files, self.words, self.size = _MOST_FILES, _MOST_WORDS, _MOST_BYTES

    def spend(self, place: str, *, files: int = 0, words: int = 0, size: int = 0) -> None:
        self.files -= files
        self.words -= words
        self.size -= size
        if min(self.files, self.words, self.size) < 0:
            raise UsageError(
                f"{place}: the options are over the limit of {_MOST_FILES} files, {_MOST_WORDS} "
                f"words or {_MOST_BYTES // MIB} MiB; remove those that repeat",
                UNKNOWN_OPTION,
            )


def directives(script: bytes, prefix: str, name: str) -> list[OptionLine]:
    """As in Grid Engine, they count anywhere in the script, but only in the first column."""
    mark = os.fsencode(prefix)
    if not mark or mark not in script:
        return []
    allowance, found = _Allowance(), []
    for number, line in enumerate(script.split(b"\n"), 1):
        if line.startswith(mark):
            allowance.spend(f"{name}:{number}", size=len(line))
            found.append(_read_line(line[len(mark) :], f"{name}:{number}", allowance))
            found[-1].in_script = True
    return found


def default_requests() -> list[OptionLine]:
    paths = filter(os.path.isfile, default_request_paths())
    return [line for path in paths for line in _read_file(path, _Allowance())]


def default_request_paths() -> list[str]:
    """The cluster's, the host's, the user's and this directory's, in rising precedence."""
    paths = [os.path.expanduser("~/.sge_request"), ".sge_request"]
    if root := os.environ.get("SGE_ROOT"):
        cell = os.environ.get("SGE_CELL") or "default"
        paths.insert(0, os.path.join(root, cell, "common", "sge_request"))
    return [cluster_request_path(socket_path()), *paths]


def check_default_request(text: str) -> None:
    """Raises UserError for a `default_request` that would make every qsub fail."""
    numbered = enumerate(text.encode().split(b"\n"), 1)
    Options([_read_line(it, f"default_request:{at}", _Allowance()) for at, it in numbered])


def with_included_files(lines: list[OptionLine]) -> list[OptionLine]:
    """The same lines, with each `-@ FILE` replaced by the options in that file."""
    return _include(lines, 0, _Allowance())


def _include(lines: list[OptionLine], depth: int, allowance: _Allowance) -> list[OptionLine]:
    for line in lines:
        options = []
        for option, given in line.options:
            if option != "-@":
                options.append((option, given))
                continue
            if depth == _DEEPEST_INCLUSION:
                raise line.error(f"{given[0]} includes itself; remove that -@", UNKNOWN_OPTION)
            for included in _include(_read_file(given[0], allowance), depth + 1, allowance):
                options += [*included.options, ("-hard", [])]
        line.options = options
    return lines


def read_text_as_bytes(path: str) -> bytes:
    """Paths and variables may be any bytes, so those that are not UTF-8 pass through."""
    try:
        text = decode_text(read_bounded(path, _MOST_BYTES), path, "surrogateescape")
    except UserError as error:
        raise UsageError(str(error)) from None
    return text.encode(errors="surrogateescape")


def _read_file(path: str, allowance: _Allowance) -> list[OptionLine]:
    try:
        data = read_text_as_bytes(path)
    except OSError as error:
        raise UsageError(f"cannot read the options in {path}: {error.strerror}") from None
    allowance.spend(path, files=1, size=len(data))
    lines = enumerate(data.split(b"\n"), 1)
    return [_read_line(line, f"{path}:{at}", allowance) for at, line in lines if line]


def _read_line(text: bytes, place: str, allowance: _Allowance) -> OptionLine:
    try:
        words = split_words(os.fsdecode(text))
        allowance.spend(place, words=len(words) or 1)
        line = OptionLine(words, ARITIES, place)
    except ValueError as error:
        raise UsageError(f"{place}: {error}", STRAY_WORD) from None
    except HelpRequestedError:
        raise UsageError(f"{place}: -help belongs on the command line", UNKNOWN_OPTION) from None
    if line.operands:
        raise line.error(
            f'"{line.operands[0]}" is not an option; put quotes round a value with blanks, '
            'and start a comment with "# "',
            STRAY_WORD,
        )
    return line


def split_words(text: str, *, comments: bool = True) -> list[str]:
    """Quotes group, a backslash is plain, and `#` outside quotes starts a comment."""
    words: list[str] = []
    word: str | None = None
    characters = iter(text)
    for character in characters:
        if character == "#" and comments:
            break
        if character.isspace():
            words += [] if word is None else [word]
            word = None
        elif character in _QUOTES:
            quoted = ""
            while (following := next(characters, None)) != character:
                if following is None:
                    raise ValueError(f"the quote {character} is never closed; close it")
                quoted += following
            # In -v A="x,y" the quotes also keep the comma from starting another variable.
            keep = words[-1:] == ["-v"] and word is not None and word.endswith("=")
            word = (word or "") + (character + quoted + character if keep else quoted)
        else:
            word = (word or "") + character
    return words if word is None else [*words, word]
