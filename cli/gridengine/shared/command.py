"""What the Grid Engine commands share: errors in Grid Engine's words, and reading arguments."""

import sys

from ....common import VERSION
from ....common.errors import UserError
from ....common.protocol.user_master import Problem
from ....common.text import printable
from ...client import RequestError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Main = Callable[[list[str]], int]
    Option = tuple[str, list[str]]


_UNREACHABLE = "unable to send message to qmaster"


class CommandError(UserError):
    """Printed on stderr as it stands, with no prefix."""


class UsageError(UserError):
    """A wrong option or value. Printed after the command's name."""


class HelpRequestedError(Exception):
    """`-help` was among the options."""


def command(name: str, usage: str) -> "Callable[[Main], Main]":
    """Makes a command's `main` answer `-help` and report errors as Grid Engine does."""

    def wrap(run: "Main") -> "Main":
        def main(arguments: list[str]) -> int:
            try:
                return run(arguments)
            except HelpRequestedError:
                # Tools tell the kinds of Grid Engine apart by this first line.
                print(f"SGE 8.1.9\nnostray {VERSION}\nusage: {name} {usage}")
                return 0
            except UsageError as error:
                complain(f"{name}: {printable(str(error))}")
                return error.status
            except CommandError as error:
                complain(str(error))
                return error.status
            except RequestError as error:
                complain(f"error: {failure_text(error)}")
                return 1

        return main

    return wrap


def complain(text: str) -> None:
    """Print on stderr, in order with stdout when both lead to one place."""
    if sys.stdout:
        sys.stdout.flush()
    if sys.stderr:
        print("\n".join(map(printable, text.split("\n"))), file=sys.stderr)


def warn(warnings: list[str]) -> None:
    for warning in warnings:
        complain(f"warning: {printable(warning)}")


def failure_text(error: RequestError) -> str:
    # Without the word "qmaster", Kaldi takes a failure of `qstat -j` for the end of its job.
    if error.problem == Problem.UNREACHABLE and _UNREACHABLE not in str(error):
        return f"{_UNREACHABLE}: {error}"
    return str(error)


def take_option(words: list[str], at: int, arities: dict[str, int], status: int = 1) -> "Option":
    """The option at `words[at]` and its values. An arity of -1 is one value that may be absent."""
    option = words[at]
    if option in ("-help", "--help"):
        raise HelpRequestedError
    if option not in arities:
        raise UsageError(f'invalid option argument "{option}"; -help lists the options', status)
    count = arities[option]
    count += option == "-binding" and words[at + 1 : at + 2] in (["set"], ["env"], ["pe"])
    if count < 0:
        count = int(at + 1 < len(words) and not words[at + 1].startswith("-"))
    values = words[at + 1 : at + 1 + count]
    if len(values) < count:
        wanted = "argument" if count == 1 else f"{count} arguments"
        raise UsageError(f"{option} option must have {wanted}", status)
    return option, values


def read_options(words: list[str], arities: dict[str, int]) -> dict[str, list[str]]:
    """For commands with no operands. The values of a repeated option accumulate."""
    given: dict[str, list[str]] = {}
    at = 0
    while at < len(words):
        option, values = take_option(words, at, arities)
        given.setdefault(option, []).extend(values)
        at += 1 + len(values)
    return given
