"""qhold and qrls: keep jobs from starting, and release them."""

from ....common.protocol.user_master import Action
from ..shared.command import UsageError, command
from ..shared.control import JOB_LIST_HELP, Targets, control

_FAILURE = 3  # Grid Engine's exit code


def _usage(summary: str, example: str) -> str:
    return f"""[-h KINDS] [-u USER,...] [JOB...]
{summary}
{JOB_LIST_HELP}
Example: {example}

  -h KINDS   any of u (user, the default), o (operator) and s (system)
Only a manager can set or lift o and s, or lift a hold that a manager has set."""


@command(
    "qhold", _usage("Keeps jobs from starting, until qrls. A running job runs on.", "qhold 17")
)
def qhold(arguments: list[str]) -> int:
    return _change_hold(Action.HOLD, arguments)


@command("qrls", _usage("Lifts the hold of qhold or qsub -h, but not -hold_jid.", "qrls 17"))
def qrls(arguments: list[str]) -> int:
    return _change_hold(Action.RELEASE, arguments)


def _change_hold(action: str, arguments: list[str]) -> int:
    targets = Targets(arguments, {"-h": 1})
    kinds = set("".join(targets.options.get("-h", ["u"]))) - {","}
    if not kinds or kinds - set("uos"):
        raise UsageError("the kinds of hold are u, o and s, as in -h u or -h os")
    return control(action, targets, holds="".join(sorted(kinds)), failure=_FAILURE)
