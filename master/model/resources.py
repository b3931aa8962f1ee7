"""The resources that `-l` can name, and how their values are read."""

import difflib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from ...common.units import parse_duration, parse_number, parse_size

T = TypeVar("T")

_LARGEST_COUNT = 1 << 31
ALIASES = {
    "a": "arch",
    "h": "hostname",
    "mf": "mem_free",
    "vf": "virtual_free",
    "s": "slots",
    "p": "num_proc",
    "q": "qname",
    "mt": "mem_total",
    "exclusive": "excl",
}
# Listings show these, but `-l` does not take them. Each has a short name too.
SHOWN_ONLY = {
    "load_avg": "la",
    "np_load_avg": "nla",
    "mem_used": "mu",
    "swap_free": "sf",
    "swap_total": "st",
    "swap_used": "su",
    "virtual_total": "vt",
    "virtual_used": "vu",
    "m_socket": "m_socket",
    "m_thread": "m_thread",
    "seq_no": "seq",
    "rerun": "re",
}
RLIMITS = {"vmem": "AS", "data": "DATA", "stack": "STACK", "fsize": "FSIZE", "core": "CORE"}
MEMORY_REQUESTS = ("mem_free", "virtual_free", "m_mem_free", "ram_free", "tmem")


def _time(text: str) -> float:
    seconds = parse_duration(text)
    if text[-1].isalpha():
        # Grid Engine reads 30m as 30 million seconds, so no meaning of it would be safe.
        minutes, rest = divmod(round(seconds), 60)
        clock = f"{minutes // 60:02}:{minutes % 60:02}:{rest:02}"
        raise ValueError(f"a time limit takes no unit: write {clock}, or {seconds:.0f} (seconds)")
    return seconds


def _count(text: str) -> float:
    amount = parse_number(text)
    if amount is None or amount > _LARGEST_COUNT or amount != int(amount):
        raise ValueError("write a whole number, as in 2")
    return amount


def _number(text: str) -> float:
    amount = parse_number(text)
    if amount is None or amount > _LARGEST_COUNT:
        raise ValueError("write a number, as in 1.5")
    return amount


def _positive(read: Callable[[str], float]) -> Callable[[str], float]:
    def read_positive(text: str) -> float:
        if (amount := read(text)) <= 0:
            raise ValueError("it must be above zero; leave it out for no limit")
        return amount

    return read_positive


def _text(text: str) -> str:
    if not text:
        raise ValueError("it needs a value")
    return text


def _flag(text: str) -> str:
    if text.lower() not in ("", "true", "1", "false", "0"):
        raise ValueError("write true or false")
    return "false" if text.lower() in ("false", "0") else "true"


def _regex(text: str) -> str:
    try:
        re.compile(_text(text).encode())
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"it is not a regular expression ({error})") from None
    return text


def _hang_action(text: str) -> str:
    if text not in ("kill", "warn"):
        raise ValueError("write kill or warn")
    return text


Reader = Callable[[str], float | str]
SITE_KINDS: dict[str, Reader] = {
    "count": _count,
    "size": parse_size,
    "memory": parse_size,
    "text": _text,
    "flag": _flag,
}
# A site may define these otherwise.
REDEFINABLE = {*MEMORY_REQUESTS, "tscratch", "excl", "qname", "num_proc", "m_core", "mem_total"}
REDEFINABLE |= {"s_rss", "mf", "vf", "exclusive", "p", "q", "mt"}
_PLACING: dict[str, Reader] = {
    "arch": _text,
    "hostname": _text,
    "qname": _text,
    "excl": _flag,
    "num_proc": _count,
    "m_core": _count,
    "slots": _positive(_count),
    "gpu": _count,
    "h_vmem": _positive(parse_size),
    "h_rss": _positive(parse_size),
    "on_hang": _hang_action,
    **dict.fromkeys((*MEMORY_REQUESTS, "tscratch", "mem_total"), parse_size),
}
_LIMITING: dict[str, Reader] = {
    **dict.fromkeys(("h_rt", "s_rt", "h_cpu", "s_cpu"), _positive(_time)),
    **{f"{kind}_{name}": parse_size for kind in "hs" for name in RLIMITS if name != "vmem"},
    "s_vmem": _positive(parse_size),
    "s_rss": _positive(parse_size),
    "max_procs": _positive(_count),
    "cpus": _positive(_number),
    "idle": _positive(parse_duration),
    "gpu_idle": _positive(parse_duration),
    "silence": _positive(parse_duration),
    "linger": parse_duration,
    "done_when": _regex,
}
BUILT_IN = {**_PLACING, **_LIMITING}
RESERVED_NAMES = {*BUILT_IN, *ALIASES, "memory", "cores"} - REDEFINABLE
# To leave one of these out is to ask for no limit, where for any other it is to ask for none.
LIMITS = {*_LIMITING, "h_vmem", "h_rss"}


@dataclass(slots=True)
class Values:
    """A job's resources by their full names. One that is INFINITY is left out."""

    amounts: dict[str, float] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)

    @property
    def patterns(self) -> list[str]:
        """Those that a host's own values must match."""
        return [text for name, text in self.texts.items() if name not in _LIMITING]


def full_names(written: Mapping[str, T]) -> dict[str, T]:
    return {ALIASES.get(name, name): text for name, text in written.items()}


def for_placement(written: Mapping[str, str], limits: bool = False) -> dict[str, str]:
    """Without those that only bound a task; but with `limits`, those that a queue could bound."""
    named = full_names(written)
    left_out = ("done_when",) if limits else _LIMITING
    return {name: named[name] for name in sorted(named) if name not in left_out}


def read_values(written: Mapping[str, str], site_kinds: Mapping[str, str]) -> Values:
    """Raises ValueError, with the text for the user."""
    values = Values()
    for name, text in full_names(written).items():
        reader = SITE_KINDS[site_kinds[name]] if name in site_kinds else BUILT_IN.get(name)
        if reader is None:
            raise ValueError(_why_not_taken(name, site_kinds))
        if text.strip().lower() == "infinity" and reader not in (_text, _regex):
            continue
        try:
            value = reader(text if reader is _regex else text.strip())
        except ValueError as error:
            problem = str(error)
            if name in ("h_rt", "s_rt", "h_cpu", "s_cpu") and "not a duration" in problem:
                problem = "write seconds, or hours:minutes:seconds, as in 01:30:00"
            raise ValueError(f'bad value "{text[:80]}" for {name}: {problem}') from None
        if isinstance(value, str):
            values.texts[name] = value
        else:
            values.amounts[name] = value
    return values


def _why_not_taken(name: str, site_kinds: Mapping[str, str]) -> str:
    if name in SHOWN_ONLY or name in SHOWN_ONLY.values():
        return (
            f'resource "{name}" is only shown, and cannot be requested; '
            "`qconf -sc` marks those that are requestable"
        )
    close = difflib.get_close_matches(name.lower(), [*BUILT_IN, *site_kinds], 1)
    hint = f"did you mean {close[0]}?" if close else "a site defines its own in master.toml"
    return f'unknown resource "{name}"; {hint}'


def add_amounts(totals: dict[str, float], amounts: Mapping[str, float], sign: int = 1) -> None:
    for name, amount in amounts.items():
        totals[name] = totals.get(name, 0) + sign * amount
