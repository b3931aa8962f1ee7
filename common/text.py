"""Keeps what users wrote as plain text in terminals and logs."""


def printable(text: str | bytes) -> str:
    """One line, with control characters and undecodable bytes spelled as escapes."""
    if isinstance(text, bytes):
        text = text.decode(errors="backslashreplace")
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def some_of(names: list[str], most: int, unnamed: int = 0) -> str:
    """As in "a, b and 3 more"."""
    more = len(names[most:]) + unnamed
    return ", ".join(names[:most]) + (f" and {more} more" if more else "")


def without_ci_commands(text: str) -> str:
    """CI runners obey `::` at the start of a line of the log, and `##[` and its kin anywhere."""
    for start in ("##[", "##vso[", "##teamcity["):
        text = text.replace(start, f"#\\x23{start[2:]}")
    lines = text.split("\n")
    return "\n".join(
        it.replace("::", ":\\x3a", 1) if it.lstrip()[:2] == "::" else it for it in lines
    )
