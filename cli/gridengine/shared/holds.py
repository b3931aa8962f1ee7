"""What qhold and qrls share."""

from .command import UsageError
from .control import JOB_LIST_HELP, Targets, control

_FAILURE = 3  # Grid Engine's exit code


def usage(summary: str, example: str) -> str:
    return f"[-h u] [-u USER,...] [JOB...]\n{summary}\n{JOB_LIST_HELP}\nExample: {example}"


def change_hold(action: str, arguments: list[str]) -> int:
    targets = Targets(arguments, {"-h": 1})
    if any(kind != "u" for kind in targets.options.get("-h", [])):
        raise UsageError("there is only one kind of hold; write -h u, or leave it out")
    return control(action, targets, failure=_FAILURE)
