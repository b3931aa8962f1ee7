"""Durations and sizes, as people write and read them."""

_SECONDS_IN = {"d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0}
_BYTES_IN = {
    **{letter: 1000**power for power, letter in enumerate("kmgt", 1)},
    **{letter: 1024**power for power, letter in enumerate("KMGT", 1)},
}
_LONGEST_SECONDS = 1e10
_LARGEST_BYTES = 1 << 62


def parse_number(text: str) -> float | None:
    """A plain non-negative decimal. `float` alone would also take `nan`, `1_0` and `-1`."""
    if not text or text[0] not in "0123456789." or text.strip("0123456789.eE+-"):
        return None
    try:
        return float(text)
    except ValueError:
        return None


def parse_duration(text: str) -> float:
    """Seconds, from `90`, `1.5s`, `250ms`, `10m`, `2h30m` or `01:30:00`."""
    plain = text.strip()
    seconds = _parse_clock(plain) if ":" in plain else _parse_suffixed(plain)
    if seconds is None or seconds > _LONGEST_SECONDS:
        raise ValueError(f"{text!r} is not a duration: write 90, 1.5s, 10m, 2h30m or 01:30:00")
    return seconds


def _parse_clock(text: str) -> float | None:
    parts = [parse_number(part or "0") for part in text.split(":")]
    match parts:
        case [float(hours), float(minutes), float(seconds)]:
            return hours * 3600 + minutes * 60 + seconds
    return None


def _parse_suffixed(text: str) -> float | None:
    if text.endswith("ms"):
        milliseconds = parse_number(text[:-2])
        return None if milliseconds is None else milliseconds / 1000
    if text[-1:] not in _SECONDS_IN:
        return parse_number(text)
    total = 0.0
    for unit, seconds in _SECONDS_IN.items():
        if unit in text:
            digits, _, text = text.partition(unit)
            amount = parse_number(digits)
            if amount is None:
                return None
            total += amount * seconds
    return None if text else total


def parse_size(text: str) -> int:
    """Bytes. As in Grid Engine, `k m g t` are powers of 1000 and `K M G T` powers of 1024."""
    plain = text.strip()
    factor = _BYTES_IN.get(plain[-1:], 1)
    amount = parse_number(plain if factor == 1 else plain[:-1])
    if amount is None or amount * factor > _LARGEST_BYTES:
        raise ValueError(
            f"{text!r} is not a size: write bytes, or a number with K, M, G or T, as in 1.5G"
        )
    return int(amount * factor)


class Duration(float):
    """A record field that takes seconds or any spelling of `parse_duration`."""

    def __new__(cls, value: object) -> "Duration":
        return super().__new__(cls, parse_duration(str(value)))


class Size(int):
    """A record field that takes any spelling of `parse_size`."""

    def __new__(cls, value: object) -> "Size":
        return super().__new__(cls, parse_size(str(value)))


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{round(seconds, 3 if seconds < 1 else 1):g}s"
    rest, text = round(seconds), ""
    for unit, size in _SECONDS_IN.items():
        amount, rest = divmod(rest, int(size))
        if amount:
            text += f"{amount}{unit}"
    return text


def format_size(size: float) -> str:
    for letter in "TGMK":
        if size >= _BYTES_IN[letter]:
            return f"{size / _BYTES_IN[letter]:.1f}{letter}"
    return f"{size:.0f}B"
