"""Undoes what another system's editor adds to a script, none of which a shell can run."""

from ..shared.command import UsageError

_UTF8_MARK = b"\xef\xbb\xbf"
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")


def as_unix_script(data: bytes, name: str) -> tuple[bytes, list[str]]:
    """The script, and warnings. Its first line tells whether its CRs are line ends or data."""
    if data.startswith(_UTF16_MARKS):
        try:
            data = data.decode("utf-16").encode()
        except UnicodeError:
            raise UsageError(f"{name}: this is damaged UTF-16; save it as UTF-8") from None
    data = data.removeprefix(_UTF8_MARK)
    if not data.strip():
        return data, [f"{name} is empty, so the job will do nothing"]
    first_line = data.partition(b"\n")[0]
    if 0 in first_line:
        raise UsageError(f"{name}:1: this is not UTF-8 text; save the script as UTF-8")
    text, nul, _ = data.partition(b"\0")  # an archive may follow the script
    if b"\r" in first_line and not nul:
        if b"\r" in first_line.rstrip(b"\r"):
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return b"\n".join(line.rstrip(b"\r") for line in data.split(b"\n")), []
    if (at := text.find(b"\r\n")) < 0 or (nul and at > len(first_line)):
        return data, []
    line = text.count(b"\n", 0, at) + 1
    problem = "this line ends with CR, which a shell takes for part of its last word"
    return data, [f"{name}:{line}: {problem}; unless that is meant, run dos2unix on the script"]
