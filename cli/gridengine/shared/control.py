"""What qdel, qhold, qrls and qmod share: naming jobs, and Grid Engine's words for each outcome."""

from ....common.ids import random_name
from ....common.protocol.user_master import (
    Action,
    Control,
    Controlled,
    Effect,
    JobList,
    ListJobs,
    Outcome,
    Selector,
)
from ....common.text import printable
from ...client import Client
from .command import CommandError, UsageError, take_option
from .formats import task_count, task_list
from .values import is_number, parse_list, parse_task_range

JOB_LIST_HELP = (
    "A JOB is an id, ID.TASKS, ID -t TASKS, or a name or pattern. TASKS is N[-M[:STEP]]."
)
WHOLE_JOBS_ONLY = 4  # Grid Engine's exit code

_HOLD_TEXTS = dict.fromkeys((Effect.DONE, Effect.REGISTERED, Effect.ALREADY), "modified hold of {}")
_WAITING = (
    "Modify operation can not be applied on job-array task {job}.{tasks} in pending/hold state"
)
_TEXTS = {
    Action.DELETE: {
        Effect.DONE: "{user} has deleted {}",
        Effect.REGISTERED: "{user} has registered the {} for deletion",
        Effect.ALREADY: "{} is already in deletion",
    },
    Action.HOLD: _HOLD_TEXTS,
    Action.RELEASE: _HOLD_TEXTS,
    Action.SUSPEND: {
        Effect.DONE: "{user} - suspended {}",
        Effect.REGISTERED: "{user} - suspended {}",
        Effect.ALREADY: "{user} - {} is already suspended",
        Effect.NOT_APPLICABLE: _WAITING,
    },
    Action.RESUME: {
        Effect.DONE: "{user} - unsuspended {}",
        Effect.REGISTERED: "{user} - unsuspended {}",
        Effect.ALREADY: "{user} - {} is already unsuspended",
        Effect.NOT_APPLICABLE: _WAITING,
    },
    Action.CLEAR_ERROR: {
        Effect.DONE: "{user}@{host} cleared error state of {}",
        Effect.ALREADY: "Job {job} is not in error state",
        Effect.NOT_APPLICABLE: "Job {job} is not in error state",
    },
    Action.RESCHEDULE: {
        Effect.REGISTERED: "{how} rescheduling of {}",
        Effect.ALREADY: "{} is ending already",
        Effect.NOT_APPLICABLE: _WAITING,
    },
}
_QMOD_ACTIONS = (Action.SUSPEND, Action.RESUME, Action.CLEAR_ERROR, Action.RESCHEDULE)


class Targets:
    """A command line of jobs, with options anywhere among them."""

    def __init__(self, arguments: list[str], arities: dict[str, int]) -> None:
        self.selectors: list[Selector] = []
        self.options: dict[str, list[str]] = {}
        at, names_jobs = 0, False
        while at < len(arguments):
            if not arguments[at].startswith("-"):
                self.selectors += map(_selector, parse_list(arguments[at]))
                at, names_jobs = at + 1, True
                continue
            option, given = take_option(arguments, at, {**arities, "-t": 1, "-u": 1})
            if option == "-t":
                self._narrow_last(given[0])
            self.options.setdefault(option, []).extend(given)
            at += 1 + len(given)
        self.users = parse_list(*self.options.get("-u", []))
        # An unset shell variable must not turn `-u ada "$JOB"` into all of ada's jobs.
        if (names_jobs and not self.selectors) or ("-u" in self.options and not self.users):
            raise UsageError("the list of jobs or of users is empty; is a shell variable unset?")
        if not self.selectors and not self.users:
            raise UsageError("name a job, or a user with -u; qstat lists the jobs")

    def _narrow_last(self, tasks: str) -> None:
        if not self.selectors:
            raise UsageError("-t narrows the job before it; write JOB -t TASKS")
        self.selectors.append(_with_tasks(self.selectors.pop().job, tasks))


def _selector(word: str) -> Selector:
    if word[0] not in "0123456789":  # no name starts with a digit, but it may have dots
        return Selector(job=word)
    job, dot, tasks = word.partition(".")
    if not is_number(job):
        raise UsageError(f'"{word}" is an invalid job-task identifier; write ID or ID.TASK')
    return _with_tasks(job, tasks) if dot else Selector(job=job)


def _with_tasks(job: str, tasks: str) -> Selector:
    try:
        return Selector(job=job, tasks=parse_task_range(tasks))
    except ValueError as error:
        raise UsageError(f'"{job}.{tasks}" is an invalid job-task identifier; {error}') from None


def job_ids(client: Client, targets: Targets) -> tuple[list[int], list[str]]:
    """For a command that takes one whole job at a time: the ids, and the names that have none."""
    if any(selector.tasks for selector in targets.selectors):
        text = "denied: the selected option works only on jobs and not on tasks"
        raise CommandError(text, WHOLE_JOBS_ONLY)
    words = [selector.job for selector in targets.selectors]
    if not targets.users and all(map(is_number, words)):
        return list(dict.fromkeys(map(int, words))), []
    from fnmatch import fnmatchcase

    pages = client.pages(ListJobs(users=targets.users), JobList)
    names = {row.job: row.name for page in pages for row in page.rows}
    ids: dict[int, None] = {}
    unknown = []
    for word in words or ["*"]:
        if is_number(word):
            found = [int(word)] if int(word) in names or not targets.users else []
        else:
            found = [id for id, name in names.items() if name == word or fnmatchcase(name, word)]
        ids |= dict.fromkeys(sorted(found))
        unknown += [] if found else [word]
    return list(ids), unknown


def control(
    action: str, targets: Targets, *, force: bool = False, holds: str = "", failure: int = 1
) -> int:
    """Prints every outcome on stdout, as Grid Engine does. Returns `failure` if any is one."""
    request = Control(
        action=action,
        selectors=targets.selectors,
        users=targets.users,
        force=force,
        holds=holds,
        id=random_name(),
    )
    answer = Client().control(request)
    if not answer.outcomes:
        users = ",".join(targets.users) or answer.user
        print(printable(f"There is no job registered for the following users: {users}"))
        return failure
    for outcome in answer.outcomes:
        print(printable(_describe(request, answer, outcome)))
    if answer.omitted:
        print(f"and likewise for {answer.omitted} more")
    failed = any(each.effect in (Effect.NOT_FOUND, Effect.DENIED) for each in answer.outcomes)
    return failure if failed else 0


def _describe(request: Control, answer: Controlled, outcome: Outcome) -> str:
    job, tasks = outcome.job, task_list(outcome.tasks)
    if outcome.effect == Effect.NOT_FOUND:
        if request.action in _QMOD_ACTIONS:
            return f'invalid queue or job "{job}"'
        if tasks:
            return f'job "{job}" task "{tasks}" does not exist'
        if not is_number(job) and request.action == Action.DELETE:
            users = ",".join(request.users) or answer.user
            return f"The job {job} of user(s) {users} does not exist"
        return f'denied: job "{job}" does not exist'
    if outcome.effect == Effect.DENIED and outcome.why and request.action == Action.RESCHEDULE:
        return f"The job {job} {outcome.why}"
    if outcome.effect == Effect.DENIED:
        job += f".{tasks}" if tasks else ""
        return (
            f"{answer.user} - you do not have the necessary privileges to "
            f'{"delete" if request.action == Action.DELETE else "modify"} the job "{job}"; '
            + (outcome.why or "only its owner and the managers do")
        )
    text = _TEXTS[request.action].get(outcome.effect, "{} was left as it is")
    is_forced = request.force and request.action == Action.DELETE
    if is_forced and (outcome.runs or outcome.effect != Effect.DONE):
        text = "{user} forced the deletion of {}"
    subject = f"job {job}"
    if task_count(outcome.tasks) == 1:
        subject = f"job-array task {job}.{tasks}"
    elif tasks:
        subject = f"job-array tasks {tasks} of job {job}"
    how = "Forced" if request.force else "Pushed"
    line = text.format(
        subject, user=answer.user, host=answer.host, job=job, tasks=tasks or 1, how=how
    )
    return f"{line} on host {outcome.host}" if outcome.host else line
