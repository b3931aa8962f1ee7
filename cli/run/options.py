"""Reads the command line. argparse alone would take a third of the start-up time."""

import os
from collections.abc import Callable

from ...common.containment import BACKENDS
from ...common.errors import UserError
from ...common.protocol.tasks import Limits, Watch
from ...common.text import printable
from ...common.units import parse_duration, parse_number, parse_size
from ...shepherd.watch.done_when import Matcher, PatternError

HELP = """\
usage: nostray run [OPTION...] [--] COMMAND [ARGUMENT...]

Run COMMAND. When it ends, or is ended, none of its processes is left.

  --grace D          time from SIGTERM to SIGKILL (default 5s); if given, a SIGTERM
                     to nostray ends the whole tree
  --report FILE      write the reason, usage, leftovers and autopsy as JSON
  --junit FILE       write JUnit XML: one case, which fails with the autopsy
  --verbose          name the back end, what it cannot give, and the usage
  --argv0 NAME       show COMMAND this as its own name, as in -bash
  --die-with-parent  end it all if the process that started nostray dies

End it, with an autopsy, when:
  --timeout D        it has run for D
  --cpu-time D       its processes have used D of CPU time between them
  --idle D           it had no output, and next to no CPU or I/O, for D
  --silence D        it had no output for D, however busy
  --gpu-idle D       its GPUs did no work for D; it is warned at half of that
  --done-when REGEX  a line of output matched, and it is still running after
  --linger D         this long (default 10s)
  --on-hang warn     for the last four, only print the autopsy (default kill)

Limits on all its processes together:
  --memory SIZE      as in 512M or 1.5G
  --max-procs N      processes and threads
  --cpus N           a CPU quota, in cores
  --cores LIST       bind to these cores, as in 0-3,8

Containment:
  --backend NAME     auto (default), cgroup2, cgroup1 or subreaper
  --cgroup PATH      work beneath this delegated cgroup
  --scope            ask systemd for one

Durations read 90, 1.5s, 10m, 2h30m or 01:30:00.
Status: COMMAND's; 128+N for signal N; 124 for a time limit or a hang; 125 if
nostray fails; 126 or 127 if COMMAND cannot be run or found."""

_SMALLEST_MEMORY = 1 << 20
_MOST_CORES = 1 << 16


def _positive_duration(text: str) -> float:
    if not (seconds := parse_duration(text)):
        raise ValueError("give a duration above 0, or leave the option out")
    return seconds


def _memory(text: str) -> int:
    if (size := parse_size(text)) < _SMALLEST_MEMORY:
        raise ValueError(f"{text!r} is less than 1M; a number with no letter counts bytes")
    return size


def _is_count(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 10


def _count(text: str) -> int:
    if not _is_count(text) or not int(text):
        raise ValueError(f"{text!r} is not a whole number from 1 to 999999999")
    return int(text)


def _quota(text: str) -> float:
    cores = parse_number(text)
    if cores is None or not 0.01 <= cores <= _MOST_CORES:
        raise ValueError(f"{text!r} is not a number of cores from 0.01 up, such as 0.5 or 4")
    return cores


def _cores(text: str) -> list[int]:
    cores: set[int] = set()
    for part in text.split(","):
        ends = part.split("-", 1)
        if not all(map(_is_count, ends)) or not int(ends[0]) <= int(ends[-1]) < _MOST_CORES:
            raise ValueError(f"{text!r} is not a list of cores, such as 0-3,8")
        cores.update(range(int(ends[0]), int(ends[-1]) + 1))
    if missing := cores - os.sched_getaffinity(0):
        raise ValueError(f"core {min(missing)} is not available here; `taskset -pc $$` lists them")
    return sorted(cores)


def _pattern(text: str) -> bytes:
    if not text:
        raise ValueError("an empty pattern would match any output")
    if "[[:" in text:
        raise ValueError("Python's expressions have no [[:name:]]; write \\d, \\s, \\w or [a-z]")
    try:
        matcher = Matcher(os.fsencode(text))
    except PatternError as error:
        raise ValueError(
            f"{text!r} is {error}; put \\ before a literal ( [ * or the like"
        ) from None
    if matcher.feed(b"\n") and matcher.feed(b"\1\n"):
        raise ValueError(f"{text!r} would match any output; look for a stray | * or ?")
    return os.fsencode(text)


def _one_of(text: str, choices: tuple[str, ...]) -> str:
    if text not in choices:
        raise ValueError(f"{text!r} is not one of {', '.join(choices)}")
    return text


# The part of Options that each one sets, its field there, and how its value is read.
_VALUED: dict[str, tuple[str, str, Callable[[str], object]]] = {
    "--timeout": ("watch", "timeout", _positive_duration),
    "--idle": ("watch", "idle", _positive_duration),
    "--silence": ("watch", "silence", _positive_duration),
    "--gpu-idle": ("watch", "gpu_idle", _positive_duration),
    "--done-when": ("watch", "done_when", _pattern),
    "--linger": ("watch", "linger", parse_duration),
    "--on-hang": ("watch", "warn_only", lambda text: _one_of(text, ("kill", "warn")) == "warn"),
    "--memory": ("limits", "memory", _memory),
    "--max-procs": ("limits", "processes", _count),
    "--cpus": ("limits", "cpus", _quota),
    "--cores": ("limits", "cores", _cores),
    "--cpu-time": ("limits", "cpu_time", _positive_duration),
    "--grace": ("", "grace", parse_duration),
    "--report": ("", "report", str),
    "--junit": ("", "junit", str),
    "--argv0": ("", "argv0", str),
    "--backend": ("", "backend", lambda text: _one_of(text, BACKENDS)),
    "--cgroup": ("", "cgroup", str),
}
_FLAGS = {
    "--die-with-parent": "die_with_parent",
    "--scope": "scope",
    "--verbose": "verbose",
    "--help": "help",
    "-h": "help",
}


class Options:
    def __init__(self, arguments: list[str]) -> None:
        self.watch = Watch()
        self.limits = Limits()
        self.grace: float | None = None
        self.report: str | None = None
        self.junit: str | None = None
        self.backend = "auto"
        self.cgroup: str | None = None
        self.argv0: str | None = None
        self.die_with_parent = self.scope = self.verbose = self.help = False
        self.command = list(arguments)
        while self.command and self.command[0].startswith("-"):
            if (word := self.command.pop(0)) == "--":
                break
            self._take(word)
        if not self.help:
            self._check()
        if self.watch.minds_gpus:
            self._name_gpus()
        if self.watch.idle is not None:
            from ...shepherd.watch.progress import activity  # noqa: F401  (as for `gpus`)

    def _take(self, word: str) -> None:
        if word in _FLAGS:
            setattr(self, _FLAGS[word], True)
            return
        name, equals, text = word.partition("=")
        if name not in _VALUED:
            raise UserError(f"no option named {printable(word)}; `nostray run --help` lists them")
        if not equals:
            if self.command[:1] in ([], ["--"]):
                raise UserError(f"{name} needs a value")
            text = self.command.pop(0)
        part, field, read = _VALUED[name]
        try:
            value = read(text)
        except ValueError as error:
            raise UserError(f"{name}: {error}") from None
        if part:
            field, value = part, getattr(self, part).replace(**{field: value})
        setattr(self, field, value)

    def _name_gpus(self) -> None:
        from ...shepherd.watch import gpus  # noqa: F401  (a shepherd imports nothing itself)

        masks = (os.environ.get(f"{vendor}_VISIBLE_DEVICES") for vendor in ("ROCR", "CUDA", "HIP"))
        if mask := next(filter(None, masks), None):
            self.watch = self.watch.replace(gpus=[name.strip() for name in mask.split(",")])

    def _check(self) -> None:
        if not self.command:
            raise UserError("no command was given; write nostray run [OPTION...] -- COMMAND")
        if "linger" in vars(self.watch) and self.watch.done_when is None:
            raise UserError("--linger counts from a match of --done-when; give that too")
        if self.scope and self.cgroup is not None:
            raise UserError("--scope makes a cgroup and --cgroup names one; give one of the two")


def option_for(limit: str) -> str:
    return next(name for name, (_, field, _) in _VALUED.items() if field == limit)
