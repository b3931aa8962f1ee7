"""Keeps what users wrote as plain text in terminals and logs."""


def printable(text: str | bytes) -> str:
    """One line, with control characters and undecodable bytes spelled as escapes."""
    if isinstance(text, bytes):
        text = text.decode(errors="backslashreplace")
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
