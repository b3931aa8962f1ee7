"""qmod: suspend and resume jobs, clear their error state, and disable and enable queues."""

from ...common.protocol.user_master import Action, Effect, QueuesChanged, SetQueueState
from ...common.text import printable
from ..client import Client
from .shared.command import UsageError, command, take_option, warn
from .shared.control import JOB_LIST_HELP, Targets, control
from .shared.values import parse_list

_USAGE = f"""-sj|-usj|-cj JOB... | -d|-e QUEUE[@HOST]...
{JOB_LIST_HELP}
Example: qmod -cj 17

  -sj    suspend, on all the job's hosts
  -usj   resume
  -cj    clear the error state (Eqw), so that the job runs again
  -d     disable: the queue's jobs run on, and no other starts there (managers only)
  -e     enable"""
_ACTIONS = {
    **dict.fromkeys(("-sj", "-s"), Action.SUSPEND),
    **dict.fromkeys(("-usj", "-us"), Action.RESUME),
    **dict.fromkeys(("-cj", "-c"), Action.CLEAR_ERROR),
}


@command("qmod", _USAGE)
def main(arguments: list[str]) -> int:
    if "-d" in arguments or "-e" in arguments:
        return _change_queues(arguments)
    targets = Targets(arguments, dict.fromkeys([*_ACTIONS, "-f"], 0))
    actions = {_ACTIONS[option] for option in targets.options if option in _ACTIONS}
    if len(actions) != 1:
        raise UsageError("give one of -sj, -usj, -cj, -d and -e")
    if "-f" in targets.options:
        warn(["-f has no effect: a host that is not heard from obeys when it returns"])
    return control(actions.pop(), targets)


def _change_queues(arguments: list[str]) -> int:
    known = dict.fromkeys([*_ACTIONS, "-d", "-e", "-f"], 0)
    options = {take_option([it], 0, known)[0] for it in arguments if it.startswith("-")}
    queues = parse_list(*(it for it in arguments if it not in options))
    if len(options - {"-f"}) > 1:
        raise UsageError("give one of -sj, -usj, -cj, -d and -e")
    if not queues:
        raise UsageError("name a queue, as in all.q or all.q@node1; qstat -f lists them")
    if "-f" in options:
        warn(["-f has no effect: a queue's state needs no word from its hosts"])
    answer = Client().ask(SetQueueState(queues=queues, disabled="-d" in options), QueuesChanged)
    state = "disabled" if "-d" in options else "enabled"
    texts = {
        Effect.DONE: '{user}@{host} changed state of "{name}" ({state})',
        Effect.ALREADY: 'Queue instance "{name}" is already in the specified state: {state}',
        Effect.NOT_FOUND: 'invalid queue or job "{name}"',
    }
    for it in answer.outcomes:
        line = texts[it.effect].format(user=answer.user, host=answer.host, name=it.job, state=state)
        print(printable(line))
    return int(any(it.effect == Effect.NOT_FOUND for it in answer.outcomes))
