"""Grid Engine's patterns: globs, joined by `!`, `&` and `|` in that precedence, and parentheses.

Whatever takes a pattern from outside calls `check_patterns`. Matching itself never fails: a
malformed pattern, which an earlier release may have stored, matches only its own text.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from .globs import Globs, as_sqlite_glob, has_wildcards

LONGEST_PATTERN = 1024
LONGEST_LIST = 4096  # characters in all the patterns of one list; plain names do not count
_DEEPEST_NESTING = 32
_OPERATORS = "!&|()"
_SPECIAL = frozenset(_OPERATORS + "*?[")


def matches(pattern: str, text: str) -> bool:
    """For queues, users, parallel environments and resource values."""
    return pattern in ("*", text) or _compiled((pattern,)).matches(text)


def matches_any(patterns: Sequence[str], text: str) -> bool:
    return "*" in patterns or _compiled(tuple(patterns)).matches(text)


def matches_host(patterns: Sequence[str], host: str) -> bool:
    """Host names have no case."""
    return "*" in patterns or _compiled(tuple(patterns), fold=True).matches(host.lower())


def hosts_in_queue(patterns: Iterable[str], queue: str) -> list[str]:
    """The host patterns of those `QUEUE[@HOST]` patterns that name this queue."""
    halves = (pattern.partition("@") for pattern in patterns)
    return [host or "*" for name, _, host in halves if matches(name or "*", queue)]


def is_literal(pattern: str) -> bool:
    return _SPECIAL.isdisjoint(pattern)


def check_patterns(patterns: Iterable[str]) -> None:
    """Raises ValueError, with the text for the user."""
    expressions = [pattern for pattern in patterns if not is_literal(pattern)]
    _check_size(expressions)
    for pattern in expressions:
        try:
            _Parser(pattern, Globs()).whole()
        except ValueError as error:
            raise ValueError(
                f'"{pattern[:80]}" is not a valid pattern: {error}; '
                "write one such as (node*|gpu[1-4])&!node7"
            ) from None


def check_queue_patterns(patterns: Iterable[str]) -> None:
    """The two sides of `QUEUE@HOST` are patterns of their own."""
    check_patterns(half for pattern in patterns for half in pattern.partition("@")[::2])


def _check_size(patterns: list[str]) -> None:
    sizes = [len(pattern) for pattern in patterns]
    if max(sizes, default=0) > LONGEST_PATTERN or sum(sizes) > LONGEST_LIST:
        raise ValueError(
            f"a pattern may have {LONGEST_PATTERN} characters, and those of one list "
            f"{LONGEST_LIST} together; use wildcards, or list plain names with commas"
        )


class _All(NamedTuple):
    """Holds if all its parts do; or, when negated, unless they do. `a|b` is `!(!a&!b)`."""

    present: int = 0  # the bits of the globs that must match
    absent: int = 0
    inner: "tuple[_All, ...]" = ()
    negated: bool = False

    def holds(self, matching: int) -> bool:
        if matching & (self.present | self.absent) != self.present:
            return self.negated
        for part in self.inner:
            if not part.holds(matching):
                return self.negated
        return not self.negated

    def opposite(self) -> "_All":
        if not self.inner and not self.negated and (self.present | self.absent).bit_count() == 1:
            return _All(present=self.absent, absent=self.present)
        return self._replace(negated=not self.negated)


def _all_of(parts: list[_All]) -> _All:
    if len(parts) == 1:
        return parts[0]
    present = absent = 0
    inner: list[_All] = []
    for part in parts:
        if part.negated:
            inner.append(part)
        else:
            present, absent = present | part.present, absent | part.absent
            inner += part.inner
    return _All(present, absent, tuple(inner))


def _any_of(parts: list[_All]) -> _All:
    return _all_of([part.opposite() for part in parts]).opposite()


class _Parser:
    def __init__(self, pattern: str, globs: Globs) -> None:
        self._tokens = ["", *reversed(_tokens(pattern))]  # the next is last; "" is the end
        self._globs = globs

    def whole(self) -> _All:
        expression = self._alternatives(0)
        if self._tokens[-1] == ")":
            raise ValueError('a ")" closes nothing')
        self._expect_end("")
        return expression

    def _take(self, token: str) -> bool:
        return self._tokens[-1] == token and bool(self._tokens.pop())

    def _expect_end(self, end: str) -> None:
        if (token := self._tokens.pop()) != end:
            problem = f'"&" or "|" is missing before "{token[:40]}"'
            raise ValueError(problem if token else 'a "(" is never closed')

    def _alternatives(self, depth: int) -> _All:
        if depth > _DEEPEST_NESTING:
            raise ValueError(f"its parentheses are more than {_DEEPEST_NESTING} deep")
        alternatives: list[_All] = []
        while not alternatives or self._take("|"):
            parts = [self._operand(depth)]
            while self._take("&"):
                parts.append(self._operand(depth))
            alternatives.append(_all_of(parts))
        return _any_of(alternatives)

    def _operand(self, depth: int) -> _All:
        negated = False
        while self._take("!"):
            negated = not negated
        token = self._tokens.pop()
        if token == "(":
            operand = self._alternatives(depth + 1)
            self._expect_end(")")
        elif token in _OPERATORS:
            raise ValueError(
                "a name is missing " + (f'before "{token}"' if token else "at its end")
            )
        else:
            operand = _All(present=self._globs.add(token))
        return operand.opposite() if negated else operand


def _tokens(pattern: str) -> list[str]:
    tokens, start = [], 0
    for at, character in enumerate(pattern):
        if character in _OPERATORS and pattern[at - 1 : at + 1] != "[!":
            tokens += [pattern[start:at].strip(), character]
            start = at + 1
    return list(filter(None, [*tokens, pattern[start:].strip()]))


class _Compiled:
    """A list of patterns, which costs one pass over a text however long the list is."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._texts = frozenset(patterns)
        self._globs = Globs()
        expressions = []
        for pattern in patterns:
            try:
                if not is_literal(pattern):
                    expressions.append(_Parser(pattern, self._globs).whole())
            except ValueError:
                continue
        self._expression = _any_of(expressions)

    def matches(self, text: str) -> bool:
        return text in self._texts or self._expression.holds(self._globs.matching(text))


@lru_cache(maxsize=512)
def _compiled(patterns: tuple[str, ...], *, fold: bool = False) -> _Compiled:
    return _Compiled([pattern.lower() for pattern in patterns] if fold else patterns)


def name_glob(word: str) -> str | None:
    """SQLite's GLOB for a pattern of job names, or None if `word` is a plain name.

    Job names may hold operators, so these patterns are globs alone. They may hold brackets too,
    so a pattern also stands for the name that is spelled as it is.
    """
    try:
        return as_sqlite_glob(word) if has_wildcards(word) else None
    except ValueError:
        return None


def check_name_patterns(words: Iterable[str]) -> None:
    """Raises ValueError, with the text for the user."""
    patterns = list(filter(has_wildcards, words))
    _check_size(patterns)
    for word in patterns:
        if _is_no_name(word) and name_glob(word) is None:
            raise ValueError(f'"{word[:80]}" is not a valid pattern; write one such as step[1-4]*')


def _is_no_name(word: str) -> bool:
    return "*" in word or "?" in word


class JobNames:
    """Says which of some names and patterns stand for a job that is to be acted on.

    Brackets alone make no pattern here, or deleting `fold[1]` would delete `fold1` too.
    """

    def __init__(self, words: Iterable[str], brackets_too: bool = False) -> None:
        """`brackets_too` is for those who only look at jobs, or wait for them."""
        self._words = set(words)
        self._globs = Globs()
        patterns = (it for it in self._words if brackets_too or _is_no_name(it))
        self._by_bit = {self._globs.add(it): it for it in patterns if name_glob(it)}
        self._bits = sum(self._by_bit)
        self.cost = len(self._words) + 2 * sum(map(len, self._by_bit.values()))  # in steps

    @property
    def has_patterns(self) -> bool:
        return bool(self._bits)

    def cost_for(self, name: str) -> int:
        """The steps that one name takes. Only ASCII characters' classes are remembered."""
        if not self._bits:
            return 0
        return len(name) // 3 if name.isascii() else len(name) * (1 + self.cost // 16)

    def stand_for(self, name: str) -> bool:
        return name in self._words or bool(self._globs.matching(name) & self._bits)

    def words_for(self, name: str) -> set[str]:
        words, bits = {name}, self._globs.matching(name) & self._bits
        while bits:
            words.add(self._by_bit[bits & -bits])
            bits &= bits - 1
        return words


def job_id(word: str) -> int | None:
    """The id that `word` spells, or None if it is a name."""
    return int(word) if word.isascii() and word.isdigit() and len(word) < 19 else None
