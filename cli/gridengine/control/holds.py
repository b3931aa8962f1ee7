"""What qhold and qrls share."""

from ..shared.command import UsageError
from ..shared.control import JOB_LIST_HELP, Targets, control

_FAILURE = 3  # Grid Engine's exit code


def usage(summary: str, example: str) -> str:
    return f"""[-h KINDS] [-u USER,...] [JOB...]
{summary}
{JOB_LIST_HELP}
Example: {example}

  -h KINDS   any of u (user, the default), o (operator) and s (system)
Only a manager can set or lift o and s, or lift a hold that a manager has set."""


def change_hold(action: str, arguments: list[str]) -> int:
    targets = Targets(arguments, {"-h": 1})
    kinds = set("".join(targets.options.get("-h", ["u"]))) - {","}
    if not kinds or kinds - set("uos"):
        raise UsageError("the kinds of hold are u, o and s, as in -h u or -h os")
    return control(action, targets, holds="".join(sorted(kinds)), failure=_FAILURE)
