"""qmod: suspend and resume jobs, and clear their error state."""

from ...common.protocol.user_master import Action
from .shared.command import UsageError, command, warn
from .shared.control import JOB_LIST_HELP, Targets, control

_USAGE = f"""-sj|-usj|-cj JOB...
{JOB_LIST_HELP}
Example: qmod -cj 17

  -sj    suspend, on all the job's hosts
  -usj   resume
  -cj    clear the error state (Eqw), so that the job runs again"""
_ACTIONS = {
    **dict.fromkeys(("-sj", "-s"), Action.SUSPEND),
    **dict.fromkeys(("-usj", "-us"), Action.RESUME),
    **dict.fromkeys(("-cj", "-c"), Action.CLEAR_ERROR),
}


@command("qmod", _USAGE)
def main(arguments: list[str]) -> int:
    if "-d" in arguments or "-e" in arguments:
        raise UsageError("queues cannot be disabled; use `nostray drain` and `nostray resume`")
    targets = Targets(arguments, dict.fromkeys([*_ACTIONS, "-f"], 0))
    actions = {_ACTIONS[option] for option in targets.options if option in _ACTIONS}
    if len(actions) != 1:
        raise UsageError("give one of -sj, -usj and -cj")
    if "-f" in targets.options:
        warn(["-f has no effect: a host that is not heard from obeys when it returns"])
    return control(actions.pop(), targets)
