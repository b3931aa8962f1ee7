"""The options that the admin commands share."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from ...common.errors import UserError
from ...common.protocol.user_master import Selector
from ...common.units import parse_duration
from ...master.model.matching.patterns import check_patterns
from ..gridengine.shared.command import UsageError
from ..gridengine.shared.control import Targets

SYSTEM_FOLDER = Path("/etc/nostray")

FAILED = 1
BAD_USAGE = 2
INCOMPLETE = 3  # a host did not answer, or something is left


def new_parser(name: str, description: str, example: str, statuses: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"nostray {name}",
        description=f"{description} Exit status: {statuses}.",
        epilog=f"example: nostray {name} {example}".rstrip(),
        allow_abbrev=False,
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115 (it was closed, as by >&-)
    # A job's name may hold characters that the terminal's encoding lacks.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    return parser


def add_local(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--local", action="store_true", help="this host only; needs no master, and as root no execd"
    )
    add_config(parser, "the execd's configuration; implies --local")


def add_config(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument("--config", type=Path, metavar="F", help=meaning)


def add_job_or_pid(parser: argparse.ArgumentParser, of_job: str, of_pid: str) -> None:
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("job", nargs="?", metavar="JOB", help=of_job)
    subject.add_argument("--pid", type=whole_number, metavar="N", help=of_pid)


def add_host_timeout(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--timeout", type=period, default=5.0, metavar="T", help="for each host (default: 5s)"
    )


def add_list(parser: argparse.ArgumentParser, option: str, meaning: str) -> None:
    """An option that can be repeated, or take several values between commas."""
    parser.add_argument(
        f"--{option}",
        dest=f"{option}s",
        type=_words,
        action="extend",
        default=[],
        metavar=option.upper(),
        help=meaning,
    )


def _words(text: str) -> list[str]:
    # An unset shell variable must not turn `--user "$NAME"` into every user.
    if not all(words := text.split(",")):
        raise argparse.ArgumentTypeError("a name is empty")
    return words


def duration(text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def period(text: str) -> float:
    if not 0 < (seconds := duration(text)) <= 1e9:
        raise argparse.ArgumentTypeError("expected a time above zero, such as 2s")
    return seconds


def whole_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and 0 < len(text.lstrip("0")) < 19):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def selectors(words: list[str]) -> list[Selector]:
    """As qdel reads them: ID, ID.TASKS, a name or a pattern."""
    if not all(word.strip(", ") and not word.startswith("-") for word in words):
        raise UserError("a job's name is empty, or starts with '-'; give its id", BAD_USAGE)
    try:
        return Targets(words, {}).selectors if words else []
    except UsageError as error:
        raise UserError(str(error), BAD_USAGE) from None


def require_valid(patterns: Sequence[str]) -> None:
    """Of hosts or of users."""
    try:
        check_patterns(patterns)
    except ValueError as error:
        raise UserError(str(error), BAD_USAGE) from None


def execd_config(given: Path | None) -> Path:
    """That of the execd which the other commands talk to."""
    socket = Path(os.environ.get("NOSTRAY_SOCKET") or ".")
    if given is None and socket.suffix == ".sock" and socket.with_suffix(".toml").exists():
        return socket.with_suffix(".toml")
    return given or _config("node1.toml", "execd.toml")


def master_config(given: Path | None) -> Path:
    return given or _config("master.toml", "master.toml")


def _config(in_private_cluster: str, in_system: str) -> Path:
    folder = os.environ.get("NOSTRAY_DIR")
    return Path(folder, in_private_cluster) if folder else SYSTEM_FOLDER / in_system
