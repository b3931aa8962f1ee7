"""Looks for `done_when` in a stream of output, in constant memory."""

from ...common.linux.syscalls import signal

_SPECIAL = frozenset(b".^$*+?{}[]\\|()")
# With these, a line that matches on its own may fail to among its neighbours.
_SEE_PAST_LINES = (b"\\A", b"\\Z", b"\\z", b"(?!", b"(?<!", b"(?>", b"*+", b"++", b"?+", b"}+")
_LONGEST_LINE = 1 << 14
_OVERLAP = 1 << 12
_TIMEOUT = 2.0
_ESCAPE = b"\x1b"
# Colours and cursor moves, the choice of a character set that `tput sgr0` adds, and links.
_CODE = rb"\x1b(?:\[[0-?]{0,60}[ -/]?[@-~]|[()][0-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\))"
_CODE_START = rb"\x1b(?:\[[0-?]*[ -/]?|[()]|\][^\x07\x1b\n]*\x1b?)?\Z"
_LONGEST_CODE = 2004


class PatternError(Exception):
    """The pattern is wrong, or takes too long."""


class Matcher:
    """Matches the output as it is, and as it reads without its colour codes."""

    def __init__(self, pattern: bytes) -> None:
        self._pattern = pattern
        self._raw = _LineMatcher(pattern)
        self._plain: _LineMatcher | None = None  # from the first escape on
        self._unfinished = b""

    def feed(self, data: bytes) -> bool:
        if self._plain is None and _ESCAPE in data:
            import re  # as below

            self._codes, self._code_start = re.compile(_CODE), re.compile(_CODE_START)
            self._plain = _LineMatcher(self._pattern)
            vars(self._plain).update(vars(self._raw))
        if self._raw.feed(data):
            return True
        return self._plain is not None and self._plain.feed(self._without_codes(data))

    def pause(self) -> bool:
        """Output has stopped for a while, so take an unfinished line as it stands."""
        return self._raw.pause() or bool(self._plain and self._plain.pause())

    def _without_codes(self, data: bytes) -> bytes:
        text = self._codes.sub(b"", self._unfinished + data)
        cut = self._code_start.search(text, max(0, len(text) - _LONGEST_CODE))
        self._unfinished = cut[0] if cut else b""
        return text[: cut.start()] if cut else text


class _LineMatcher:
    """Matches line by line. A plain word is found without `re`, and wherever it is split."""

    def __init__(self, pattern: bytes) -> None:
        self._literal = pattern
        self._expression = None
        self._pending = b""
        self._mid_line = False
        self._sees_past_lines = any(each in pattern for each in _SEE_PAST_LINES)
        if not _SPECIAL.isdisjoint(pattern):
            import re  # slow to import; the launcher has done so before any fork

            try:
                self._expression = re.compile(pattern, re.MULTILINE)
            except (re.error, RecursionError, OverflowError) as error:
                raise PatternError(f"not a regular expression ({error})") from None

    def feed(self, data: bytes) -> bool:
        if self._expression is None:
            size = len(self._literal)
            seam = self._pending + data[:size]
            self._pending = (self._pending + data[-size:])[-size:]
            return self._literal in seam or self._literal in data
        # A terminal ends its lines with both, and a progress bar with a carriage return alone.
        data = self._pending + data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        end = data.rfind(b"\n")
        found = end >= 0 and self._search(data[:end])
        self._pending = data[end + 1 :]
        self._mid_line &= end < 0
        if len(self._pending) > _LONGEST_LINE:
            # The NUL keeps `$` from matching where the piece was cut.
            found = found or self._search(self._pending + b"\0")
            self._pending, self._mid_line = self._pending[-_OVERLAP:], True
        return found

    def pause(self) -> bool:
        return bool(self._expression and self._pending) and self._search(self._pending)

    def _search(self, text: bytes) -> bool:
        assert self._expression
        signal.setitimer(signal.ITIMER_VIRTUAL, _TIMEOUT)
        try:
            return self._search_lines(text)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def _search_lines(self, text: bytes) -> bool:
        assert self._expression
        search = self._expression.search
        # One search rules out most output, but `\s` or `[^x]` can match a newline in it.
        if not self._sees_past_lines and not search(text, self._mid_line):
            return False
        first, *others = text.split(b"\n")
        return bool(search(first, self._mid_line)) or any(map(search, others))


def limit_matching_time() -> None:
    """From now on, a search that backtracks without end raises PatternError in this process."""

    def give_up(*_: object) -> None:
        raise PatternError(f"it took over {_TIMEOUT:g}s on one piece of output")

    signal.signal(signal.SIGVTALRM, give_up)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGVTALRM])
