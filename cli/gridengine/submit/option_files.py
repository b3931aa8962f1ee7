"""Options that come from files: a script's `#$` lines, `sge_request` files and `-@`."""

import os

from ..shared.command import HelpRequestedError, UsageError
from .options import ARITIES, STRAY_WORD, UNKNOWN_OPTION, OptionLine

_QUOTES = "'\""
_UTF8_MARK = b"\xef\xbb\xbf"
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")
_DEEPEST_INCLUSION = 8


def as_unix_text(data: bytes, name: str) -> bytes:
    """Undo what a Windows editor adds, none of which a shell can run.

    Mixed line endings stay, since the script may carry binary data or mean its CRs.
    """
    if data.startswith(_UTF16_MARKS):
        try:
            data = data.decode("utf-16").encode()
        except UnicodeError:
            raise UsageError(f"{name}: this is damaged UTF-16; save it as UTF-8") from None
    data = data.removeprefix(_UTF8_MARK)
    if b"\n" not in data:
        return data.replace(b"\r", b"\n")
    return data.replace(b"\r\n", b"\n") if data.count(b"\r\n") == data.count(b"\n") else data


def directives(script: bytes, prefix: str, name: str) -> list[OptionLine]:
    """As in Grid Engine, they count anywhere in the script, but only in the first column."""
    mark = os.fsencode(prefix)
    if not mark or mark not in script:
        return []
    return [
        _read_line(line[len(mark) :], f"{name}:{number}")
        for number, line in enumerate(script.split(b"\n"), 1)
        if line.startswith(mark)
    ]


def default_requests() -> list[OptionLine]:
    paths = filter(os.path.isfile, default_request_paths())
    return [line for path in paths for line in _read_file(path)]


def default_request_paths() -> list[str]:
    """The cell's, the user's and this directory's defaults, in rising precedence."""
    paths = [os.path.expanduser("~/.sge_request"), ".sge_request"]
    if root := os.environ.get("SGE_ROOT"):
        cell = os.environ.get("SGE_CELL") or "default"
        paths.insert(0, os.path.join(root, cell, "common", "sge_request"))
    return paths


def with_included_files(lines: list[OptionLine], depth: int = 0) -> list[OptionLine]:
    """The same lines, with each `-@ FILE` replaced by the options in that file."""
    for line in lines:
        options = []
        for option, given in line.options:
            if option != "-@":
                options.append((option, given))
                continue
            if depth == _DEEPEST_INCLUSION:
                raise line.error(f"{given[0]} includes itself; remove that -@", UNKNOWN_OPTION)
            for included in with_included_files(_read_file(given[0]), depth + 1):
                options += [*included.options, ("-hard", [])]
        line.options = options
    return lines


def _read_file(path: str) -> list[OptionLine]:
    try:
        with open(path, "rb") as file:
            data = as_unix_text(file.read(), path)
    except OSError as error:
        raise UsageError(f"cannot read the options in {path}: {error.strerror}") from None
    return [_read_line(line, f"{path}:{at}") for at, line in enumerate(data.split(b"\n"), 1)]


def _read_line(text: bytes, place: str) -> OptionLine:
    try:
        line = OptionLine(split_words(os.fsdecode(text)), ARITIES, place)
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
