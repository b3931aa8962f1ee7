"""Reads a TOML file into a record, with errors that give the file, the line and the cause."""

import difflib
import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from .errors import UserError
from .input_files import MIB, decode_text, read_bounded
from .records import FormatError, Record, build, field_types

_LARGEST_FILE = 4 * MIB
_DEEPEST_NESTING = 32
# tomllib's time and memory grow with the square of the parts in one dotted key.
_OVERLONG_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{_DEEPEST_NESTING}}}"""
)


class AbsolutePath(str):
    """A path in a configuration file. A daemon's working directory must not change its meaning."""

    __slots__ = ()

    def __new__(cls, text: object) -> "AbsolutePath":
        if not isinstance(text, str) or not text.strip().startswith("/") or "\0" in text:
            raise ValueError(f'expected a path that starts with "/", found {text!r}')
        return super().__new__(cls, text.strip())


class Address(str):
    __slots__ = ()

    def __new__(cls, text: object) -> "Address":
        found = isinstance(text, str) and re.fullmatch(r"tcp://\S+:(\d{1,5})", text.strip())
        if not found or not 0 < int(found[1]) < 65536:
            raise ValueError(f'expected an address such as "tcp://127.0.0.1:6444", found {text!r}')
        return super().__new__(cls, found[0])


class Settings(Record):
    """The top of a configuration file."""

    @classmethod
    def spell_out(cls, table: dict[str, Any]) -> dict[str, Any]:
        """The table with any short forms in their full form."""
        return table

    def check(self) -> None:
        """Raise `bad_setting(...)` for what the types of the fields cannot rule out."""


S = TypeVar("S", bound=Settings)


def bad_setting(problem: str, *path: str) -> FormatError:
    error = FormatError(problem)
    error.path = list(path)
    return error


def load_settings(cls: type[S], path: Path) -> S:
    table = cls.spell_out(read_table(path))
    try:
        _refuse_unknown_keys(cls, table, [])
        settings = build(cls, table)
        settings.check()
    except FormatError as error:
        raise UserError(
            f"{path}{_line_of(read_text(path), error.path)}: {error}; correct it and try again "
            "(docs/configuration.md lists the settings)"
        ) from None
    return settings


def read_table(path: Path) -> dict[str, Any]:
    try:
        return parse_toml(read_text(path))
    except ValueError as error:
        raise UserError(
            f"{path}: {error}; the file is TOML, so write key = value, with text in plain quotes"
        ) from None


def parse_toml(text: str) -> dict[str, Any]:
    """Raises ValueError, and nothing else. What it returns is safe to walk and to print."""
    too_deep = ValueError(f"keys or values are nested more than {_DEEPEST_NESTING} deep")
    too_large = ValueError("a whole number is larger than TOML's 64 bits")
    if _OVERLONG_KEY.search(text):
        raise too_deep
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except tomllib.TOMLDecodeError:
        raise
    except ValueError:  # from int(), which refuses thousands of digits
        raise too_large from None
    level: list[Any] = [table]
    for _ in range(_DEEPEST_NESTING + 1):
        if any(type(value) is int and value.bit_length() > 63 for value in level):
            raise too_large
        nested = (each.values() if type(each) is dict else each for each in filter(_nests, level))
        level = [value for values in nested for value in values]
    if level:
        raise too_deep
    return table


def _nests(value: object) -> bool:
    return type(value) in (dict, list)


def merge_tables(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge_tables(base[key], value) if both_tables else value
    return merged


def read_text(path: Path) -> str:
    try:
        data = read_bounded(path, _LARGEST_FILE)
    except OSError as error:
        raise UserError(
            f"cannot read the configuration {path}: {error.strerror}; give its path with --config"
        ) from None
    return decode_text(data, path)


def _refuse_unknown_keys(kind: Any, value: object, path: list[str]) -> None:
    """The wire skips unknown fields; in a file, one is a misspelling that must not pass."""
    if isinstance(value, list) and getattr(kind, "__origin__", None) is list:
        for item in value:
            _refuse_unknown_keys(kind.__args__[0], item, path)
    if not isinstance(value, dict):
        return
    if getattr(kind, "__origin__", None) is dict:
        for key, item in value.items():
            _refuse_unknown_keys(kind.__args__[1], item, [*path, key])
    elif isinstance(kind, type) and issubclass(kind, Record):
        known = field_types(kind)
        for key, item in value.items():
            if key not in known:
                close = difflib.get_close_matches(key, known, 1)
                hint = f"did you mean {close[0]}?" if close else f"known: {', '.join(known)}"
                raise bad_setting(f"unknown setting ({hint})", *path, key)
            _refuse_unknown_keys(known[key], item, [*path, key])


def _line_of(text: str, path: list[str]) -> str:
    """`:LINE` of the deepest part of `path` that the file spells out; tomllib keeps no lines."""
    lines = text.split("\n")
    found = None
    for key in path:
        pattern = re.compile(rf"""^[^#]*?(?<![\w-])["']?{re.escape(key)}["']?\s*[=.\]]""")
        later = (index for index in range(found or 0, len(lines)) if pattern.match(lines[index]))
        found = next(later, found)
    return "" if found is None else f":{found + 1}"
