"""Grid Engine's wildcards."""

from fnmatch import fnmatchcase


def matches(pattern: str, text: str) -> bool:
    """For hosts, queues, users and resource values: `*`, `?`, `[...]`, `a|b` and `!a`."""
    return pattern in ("*", text) or any(
        fnmatchcase(text, choice.removeprefix("!")) != choice.startswith("!")
        for choice in pattern.split("|")
    )


def matches_any(patterns: list[str], text: str) -> bool:
    return any(matches(pattern, text) for pattern in patterns)


def is_literal(pattern: str) -> bool:
    return not any(special in pattern for special in "*?[|!")


def is_name_pattern(word: str) -> bool:
    """Job names may hold brackets and bars, so only `*` and `?` make a pattern of one."""
    return "*" in word or "?" in word


def matches_name(word: str, name: str) -> bool:
    return fnmatchcase(name, word) if is_name_pattern(word) else name == word


def job_id(word: str) -> int | None:
    """The id that `word` spells, or None if it is a name."""
    return int(word) if word.isascii() and word.isdigit() and len(word) < 19 else None
