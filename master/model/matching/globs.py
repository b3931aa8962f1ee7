"""Shell wildcards, any number of them in one pass over a text.

Each character of each glob is a bit of one integer, and each character of the text moves all the
bits at once. Nothing backtracks, so no choice of glob or text makes matching slow.
"""

from collections.abc import Iterator
from typing import NamedTuple

_NAMED_CLASSES = {  # pairs of first and last character
    "alnum": "09AZaz",
    "alpha": "AZaz",
    "blank": "\t\t  ",
    "cntrl": "\x01\x1f\x7f\x7f",
    "digit": "09",
    "graph": "!~",
    "lower": "az",
    "print": " ~",
    "punct": "!/:@[`{~",
    "space": "\t\r  ",
    "upper": "AZ",
    "xdigit": "09AFaf",
}


class _Class(NamedTuple):
    """One character: `[a-c]`, `[^a-c]` or `?`."""

    negated: bool
    ranges: tuple[tuple[str, str], ...]

    def holds(self, character: str) -> bool:
        return self.negated != any(first <= character <= last for first, last in self.ranges)


_ANY = _Class(negated=True, ranges=())
_Piece = str | _Class | None  # a plain character, a class, or a star


def has_wildcards(word: str) -> bool:
    return "*" in word or "?" in word or "[" in word


class Globs:
    def __init__(self) -> None:
        self._next = 1
        self._starts = 0
        self._stars = 0  # the states that any character keeps
        self._plain: dict[str, int] = {}
        self._classes: dict[_Class, int] = {}
        self._entered: dict[str, int] = {}  # by ASCII character, the states that it can enter

    def add(self, word: str) -> int:
        """The bit that stands for `word` in `matching`. Raises ValueError."""
        pieces = list(_pieces(word))
        state = self._next
        self._starts |= state
        for piece in pieces:
            if piece is None:
                self._stars |= state
                continue
            state <<= 1
            if isinstance(piece, str):
                self._plain[piece] = self._plain.get(piece, 0) | state
            else:
                self._classes[piece] = self._classes.get(piece, 0) | state
        self._next = state << 1
        self._entered.clear()
        return state

    def matching(self, text: str) -> int:
        """Has the bit of each word that matches the whole text, among other bits."""
        states, stars, known = self._starts, self._stars, self._entered
        for character in text:
            if not states:
                break
            entered = known.get(character)
            if entered is None:
                entered = self._entered_by(character)
            states = (states << 1 & entered) | (states & stars)
        return states

    def _entered_by(self, character: str) -> int:
        states = self._plain.get(character, 0)
        for characters, bits in self._classes.items():
            if characters.holds(character):
                states |= bits
        if character.isascii():
            self._entered[character] = states
        return states


def as_sqlite_glob(word: str) -> str:
    """SQLite's GLOB has no escapes, no named classes and no `[!`. Raises ValueError."""
    return "".join(map(_in_sqlite, _pieces(word)))


def _in_sqlite(piece: _Piece) -> str:
    if piece is None:
        return "*"
    if isinstance(piece, str):
        return f"[{piece}]" if piece in "*?[" else piece
    if piece == _ANY:
        return "?"
    # "]", "-" and "^" mean themselves only in some places, so they are cut off the ranges' ends.
    spans = ""
    for first, last in piece.ranges:
        while first in "]^-":
            first = chr(ord(first) + 1)
        while last in "]^-":
            last = chr(ord(last) - 1)
        spans += f"{first}-{last}" if first <= last else ""
    bracket, caret, dash = (it * (piece.holds(it) != piece.negated) for it in "]^-")
    # No name holds \x01, which keeps the class from being empty or starting with "^".
    return f"[{'^' * piece.negated}{bracket}\x01{spans}{caret}{dash}]"


def _pieces(word: str) -> Iterator[_Piece]:
    if not has_wildcards(word):  # Grid Engine then takes a backslash as it stands
        yield from word
        return
    at = 0
    while at < len(word):
        piece: _Piece
        if word[at] == "[":
            piece, at = _read_class(word, at + 1)
        elif word[at] in "*?":
            piece, at = None if word[at] == "*" else _ANY, at + 1
        else:
            piece, at = _read_character(word, at)
        yield piece


def _read_character(word: str, at: int) -> tuple[str, int]:
    at += word[at] == "\\"
    if at == len(word):
        raise ValueError("a backslash has nothing after it")
    return word[at], at + 1


def _read_class(word: str, at: int) -> tuple[_Class, int]:
    negated = word.startswith(("!", "^"), at)
    at += negated
    ranges: list[tuple[str, str]] = []
    while not (ranges and word.startswith("]", at)):
        if at == len(word):
            raise ValueError('a "[" is never closed')
        if word.startswith("[:", at):
            name = word[at + 2 : at + 10].partition(":]")[0]
            if name not in _NAMED_CLASSES or not word.startswith(f"[:{name}:]", at):
                raise ValueError('"[:" starts no class such as [:digit:]')
            ends = _NAMED_CLASSES[name]
            ranges += zip(ends[::2], ends[1::2], strict=True)
            at += len(name) + 4
            continue
        first, at = _read_character(word, at)
        last = first
        if word.startswith("-", at) and word[at + 1 : at + 2] not in ("", "]"):
            last, at = _read_character(word, at + 1)
        ranges.append((first, last))
    return _Class(negated, tuple(ranges)), at + 1
