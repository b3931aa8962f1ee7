"""qalter: change what an unfinished job asks for."""

import os
from collections.abc import Iterator

from ....common.protocol.alteration import Alter, Altered
from ....common.protocol.user_master import Action, DescribeJobs, JobDetails, Problem
from ....common.text import printable
from ...client import Client, RequestError
from ..shared.command import UsageError, command, take_option, warn
from ..shared.control import Targets, control, job_ids
from ..shared.values import is_number
from ..submit.option_files import with_included_files
from ..submit.options import QSUB_ARITIES, UNKNOWN_OPTION, OptionLine, Options
from ..submit.submission import (
    check_predecessors,
    directory_of,
    exported_variables,
    own_environment,
)
from ..submit.unheeded import unheeded

_USAGE = """[options] [-u USER,...] [JOB...] [-- ARGUMENT...]
Changes waiting jobs. A JOB is an id, or a name or pattern.
Example: qalter -l h_rt=8:00:00,h_vmem=4G 17

The options are qsub's, and each replaces what the job had: -l its whole list of resources.
  -h KINDS   u, o or s sets a hold; U, O or S lifts it; n lifts the user's
  -w v       change nothing, and say whether the job can ever run; -w p also says why it waits
A manager can change a running job's time limit, with -l h_rt=TIME or -l s_rt=TIME."""
_ONLY_AT_SUBMISSION = ("-C", "-b", "-clear", "-now", "-shell", "-sync", "-t", "-terse", "-verify")
_ARITIES = {
    **{name: count for name, count in QSUB_ARITIES.items() if name not in _ONLY_AT_SUBMISSION},
    "-h": 1,
    "-u": 1,
}
_ARGUMENTS = "--"
# In Grid Engine's order and words: the options, the fields that they set, and what is modified.
_CHANGES = (
    (("-p",), ("priority",), ()),
    (("-A",), ("account",), ("account",)),
    (("-cwd", "-wd"), ("directory",), ("working directory",)),
    (("-binding",), ("bind_cores", "bind_slots"), ("binding",)),
    (("-e",), ("stderr",), ("stderr path list",)),
    (("-i",), ("stdin",), ("stdin path list",)),
    (("-l",), ("resources",), ("hard resource list",)),
    (("-soft -l",), ("soft_resources",), ("soft resource list",)),
    (("-m",), ("mail_events",), ("mail options",)),
    (("-M",), ("mail_to",), ("mail list",)),
    (("-N",), ("name",), ("job name",)),
    (("-hold_jid",), ("after_jobs",), ("job id hold list",)),
    (("-hold_jid_ad",), ("after_tasks",), ("job id hold array list",)),
    (("-notify",), ("notify",), ("notify behaviour",)),
    (("-R",), (), ("reservation behaviour",)),
    (("-j",), ("join_streams",), ("output merge behaviour",)),
    (("-o",), ("stdout",), ("stdout path list",)),
    (("-P",), ("project",), ("project",)),
    (("-pe",), ("parallel",), ("parallel environment", "slot range")),
    (("-q",), ("queues",), ("hard queue list",)),
    (("-soft -q",), ("soft_resources",), ("soft queue list",)),
    (("-masterq",), ("master_queues",), ("master hard queue list",)),
    (("-S",), ("shell",), ("shell list",)),
    (("-v", "-V"), ("environment",), ("environment",)),
    ((_ARGUMENTS,), ("words",), ("script arguments",)),
    (("-a",), ("not_before",), ("start time",)),
    (("-r",), ("rerunnable",), ("restart behaviour",)),
    (("-ac", "-dc", "-sc"), (), ("context",)),
    (("-tc",), ("max_running",), ("task concurrency",)),
)
_NEVER = "job can never run"


@command("qalter", _USAGE)
def main(arguments: list[str]) -> int:
    end = arguments.index(_ARGUMENTS) if _ARGUMENTS in arguments else len(arguments)
    words, others = _separate(arguments[:end])
    line = OptionLine(words, _ARITIES)
    options = Options(with_included_files([line]))
    if end < len(arguments):
        options.given[_ARGUMENTS] = arguments[end + 1 :]
    targets = Targets(others, {"-h": 1})
    if not options.given and "-h" not in targets.options:
        raise UsageError("nothing to change; give an option, as in qalter -N new_name 17")
    warn(unheeded(options, [line], interactive=False, has_script=True))
    hold_changes = _hold_changes("".join(targets.options.get("-h", [])))
    if options.only_checks:
        return _verify(Client(), targets, says_why=options.given["-w"] == ["p"])
    # A hold comes first and a release last, so that the job cannot start unchanged in between.
    status = _change_holds(Action.HOLD, hold_changes, targets)
    if options.given and not status:
        status = _alter(Client(), targets, options)
    return status or _change_holds(Action.RELEASE, hold_changes, targets)


def _separate(arguments: list[str]) -> tuple[list[str], list[str]]:
    """qsub's options, and the words that name jobs and holds."""
    words: list[str] = []
    others: list[str] = []
    at = 0
    while at < len(arguments):
        if arguments[at] in _ONLY_AT_SUBMISSION:
            text = f'invalid option argument "{arguments[at]}"; it is only for a new job'
            raise UsageError(text, UNKNOWN_OPTION)
        taken = arguments[at : at + 1]
        if taken[0].startswith("-"):
            taken += take_option(arguments, at, _ARITIES, UNKNOWN_OPTION)[1]
        is_qsubs = taken[0].startswith("-") and taken[0] not in ("-h", "-u")
        (words if is_qsubs else others).extend(taken)
        at += len(taken)
    return words, others


def _hold_changes(letters: str) -> dict[str, str]:
    kinds = set(letters.replace("n", "U")) - {","}
    if kinds - set("uosUOS"):
        raise UsageError("-h takes u, o or s to set a hold, and U, O, S or n to lift one")
    return {
        Action.HOLD: "".join(sorted(filter(str.islower, kinds))),
        Action.RELEASE: "".join(sorted(filter(str.isupper, kinds))).lower(),
    }


def _change_holds(action: str, changes: dict[str, str], targets: Targets) -> int:
    return control(action, targets, holds=changes[action]) if changes[action] else 0


def _alter(client: Client, targets: Targets, options: Options) -> int:
    check_predecessors(options.spec)
    chosen = [it for it in _CHANGES if not options.given.keys().isdisjoint(it[0])]
    request = Alter(
        job=0,
        changes=options.spec.replace(
            words=[os.fsencode(word) for word in options.given.get(_ARGUMENTS, [])],
            directory=directory_of(options),
            environment=exported_variables(options, own_environment()),
        ),
        changed_fields=[field for _, fields, _ in chosen for field in fields],
        context_changes=options.context_changes,
        verify=options.is_on("-w"),
    )
    subjects = [subject for *_, each in chosen for subject in each]
    ids, unknown = job_ids(client, targets)
    status = _report_unknown(unknown)
    for job in ids:
        try:
            answer = client.ask(request.replace(job=job), Altered)
        except RequestError as error:
            if error.problem == Problem.UNREACHABLE:
                raise
            print(f"denied: {error}" if error.problem == Problem.NOT_FOUND else error)
            status = 1
            continue
        warn(answer.warnings)
        for text in _describe(request.replace(job=job), answer, subjects):
            print(printable(text))
    return status


def _describe(request: Alter, answer: Altered, subjects: list[str]) -> Iterator[str]:
    spec, job = request.changes, request.job
    if "priority" in request.changed_fields:
        caller = f"{answer.user}@{answer.host}"
        yield f"{caller} sets scheduling priority of job {job} to {spec.priority}"
    predecessors = {
        "job id hold list": (spec.after_jobs, answer.waits_for),
        "job id hold array list": (spec.after_tasks, answer.waits_for_tasks),
    }
    for subject in subjects:
        yield f"modified {subject} of job {job}"
        if subject in predecessors:
            named, blocking = predecessors[subject]
            exited = sorted({int(word) for word in named if is_number(word)} - {*blocking})
            yield f"   blocking jobs: {','.join(map(str, blocking)) or 'NONE'}"
            yield f"   exited jobs:   {','.join(map(str, exited)) or 'NONE'}"


def _report_unknown(words: list[str]) -> int:
    for word in words:
        print(printable(f'denied: job "{word}" does not exist'))
    return int(bool(words))


def _verify(client: Client, targets: Targets, *, says_why: bool) -> int:
    ids, unknown = job_ids(client, targets)
    status, unseen = 0, set(ids)
    pages = client.pages(DescribeJobs(jobs=list(map(str, ids))), JobDetails) if ids else ()
    for detail in (detail for page in pages for detail in page.jobs):
        unseen.discard(detail.job)
        never = [it for it in detail.why_waiting if it.startswith(_NEVER)]
        for reason in detail.why_waiting if says_why else never:
            print(printable(f"Job {detail.job}: {reason}"))
        if not (waiting := [row for row in detail.rows if row.run is None]):
            print("verification: job is already running or is held")
        elif never:
            print("verification: no suitable queues")
            status = 1
        else:
            print(f"verification: found possible assignment with {waiting[0].slots} slots")
    return _report_unknown([*unknown, *map(str, sorted(unseen))]) or status
