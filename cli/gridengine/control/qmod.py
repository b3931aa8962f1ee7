"""qmod: suspend and resume jobs, clear their error state, and disable and enable queues."""

from ....common.protocol.user_master import (
    Action,
    Effect,
    JobList,
    ListJobs,
    QueuesChanged,
    SetQueueState,
)
from ....common.text import printable
from ...client import Client
from ..shared.command import UsageError, command, take_option, warn
from ..shared.control import JOB_LIST_HELP, Targets, control
from ..shared.values import parse_list

_USAGE = f"""[-f] -sj|-usj|-cj|-rj JOB... | -d|-e|-sq|-usq|-rq|-cq QUEUE[@HOST]...
{JOB_LIST_HELP}
Example: qmod -cj 17

  -sj    suspend, on all the job's hosts
  -usj   resume
  -cj    clear the error state (Eqw), so that the job runs again
  -rj    kill a job and queue it again; with -f, even one that is not rerunnable
For managers:
  -d     disable: the queue's jobs run on, and no other starts there
  -e     enable
  -sq    disable, and suspend the queue's jobs
  -usq   enable, and resume the queue's jobs
  -rq    as -rj, for the queue's jobs
  -cq    nothing, since a queue has no error state"""
_ACTIONS = {
    **dict.fromkeys(("-sj", "-s"), Action.SUSPEND),
    **dict.fromkeys(("-usj", "-us"), Action.RESUME),
    **dict.fromkeys(("-cj", "-c"), Action.CLEAR_ERROR),
    **dict.fromkeys(("-rj", "-r"), Action.RESCHEDULE),
}
_DISABLES = {"-d": True, "-e": False, "-sq": True, "-usq": False}
_FOR_ITS_JOBS = {"-sq": Action.SUSPEND, "-usq": Action.RESUME, "-rq": Action.RESCHEDULE}
_FOR_QUEUES = {*_DISABLES, *_FOR_ITS_JOBS, "-cq"}
_GIVE_ONE = "give one of -sj, -usj, -cj, -rj, -d, -e, -sq, -usq, -rq and -cq"


@command("qmod", _USAGE)
def main(arguments: list[str]) -> int:
    if not _FOR_QUEUES.isdisjoint(arguments):
        return _change_queues(arguments)
    targets = Targets(arguments, dict.fromkeys([*_ACTIONS, "-f"], 0))
    actions = {_ACTIONS[option] for option in targets.options if option in _ACTIONS}
    if len(actions) != 1:
        raise UsageError(_GIVE_ONE)
    force = "-f" in targets.options and Action.RESCHEDULE in actions
    if "-f" in targets.options and not force:
        warn(["-f has no effect: a host that is not heard from obeys when it returns"])
    return control(actions.pop(), targets, force=force)


def _change_queues(arguments: list[str]) -> int:
    known = dict.fromkeys([*_ACTIONS, *_FOR_QUEUES, "-f"], 0)
    options = {take_option([it], 0, known)[0] for it in arguments if it.startswith("-")}
    queues = parse_list(*(it for it in arguments if it not in options))
    option, *others = options - {"-f"}
    if others:
        raise UsageError(_GIVE_ONE)
    if not queues:
        raise UsageError("name a queue, as in all.q or all.q@node1; qstat -f lists them")
    force = "-f" in options and option == "-rq"
    if "-f" in options and not force:
        warn(["-f has no effect: a queue's state needs no word from its hosts"])
    if option == "-cq":
        warn(["-cq has no effect: a sick host returns by itself; nostray hosts says what it lacks"])
    if option in _DISABLES:
        status = _set_state(queues, disabled=_DISABLES[option])
    else:
        status = _report_unknown(queues)
    if option in _FOR_ITS_JOBS and not status and (running := _running_in(queues)):
        return control(_FOR_ITS_JOBS[option], Targets(running, {}), force=force)
    return status


def _report_unknown(queues: list[str]) -> int:
    from ..configuration.cell import Cell  # slow to import

    cell = Cell(Client())
    unknown = [pattern for pattern in queues if not cell.named([pattern])]
    for pattern in unknown:
        print(printable(f'invalid queue or job "{pattern}"'))
    return int(bool(unknown))


def _running_in(queues: list[str]) -> list[str]:
    pages = Client().pages(ListJobs(users=["*"], queues=queues), JobList)
    return [row.run.label for page in pages for row in page.rows if row.run]


def _set_state(queues: list[str], *, disabled: bool) -> int:
    answer = Client().ask(SetQueueState(queues=queues, disabled=disabled), QueuesChanged)
    state = "disabled" if disabled else "enabled"
    texts = {
        Effect.DONE: '{user}@{host} changed state of "{name}" ({state})',
        Effect.ALREADY: 'Queue instance "{name}" is already in the specified state: {state}',
        Effect.NOT_FOUND: 'invalid queue or job "{name}"',
    }
    for it in answer.outcomes:
        line = texts[it.effect].format(user=answer.user, host=answer.host, name=it.job, state=state)
        print(printable(line))
    return int(any(it.effect == Effect.NOT_FOUND for it in answer.outcomes))
