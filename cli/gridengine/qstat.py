"""qstat: list jobs and queues."""

from ...common.protocol.user_master import (
    DescribeJobs,
    JobDetail,
    JobDetails,
    JobList,
    JobRow,
    ListJobs,
)
from ...common.text import printable
from ..client import Client
from .shared.command import CommandError, UsageError, command, read_options, warn
from .shared.formats import branch, document, leaf, print_lines, task_numbers
from .shared.values import is_number, parse_list
from .status.columns import Columns
from .status.entries import Entry, entries_of, in_states, is_finished, is_running, parse_states

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .shared.queues import QueueInstance
    from .status.selection import Selection

_USAGE = """[options]
Lists your unfinished jobs, and prints nothing if there are none. qacct says how jobs ended.
Example: qstat -u '*' -s r

  -j JOB[.TASK],...  all about these jobs, and why they wait
  -j                 why each job waits
  -u USER,...        the jobs of these users; '*' is everyone
  -s STATES          only jobs that are p(ending), r(unning), s(uspended), h(eld), a(ny of
                     those) or z (finished). Held by: hu, ho, hs a user, operator or the
                     system; hj, hd a job or its tasks; ha a start time
  -q QUEUE,...       only these queues, and the jobs that run or could run there
  -l NAME=VALUE,...  only queues that could grant this
  -pe NAME,...       only queues with one of these parallel environments
  -U USER,...        only queues that one of these users may use
  -qs STATES         only queues that are d(isabled), u(nheard), in a(larm) or in E(rror)
  -f                 list each queue instance, with its jobs; -ne leaves out the empty ones
  -F [NAME,...]      the same, with its resources
  -explain STATES    the same, with why it is in one of these states
  -g c               one line for each queue
  -g d               one line for each waiting array task
  -g t, -t           one line for each slot of a parallel job
  -r                 add each job's full name and requests; -ncb leaves out its binding
  -ext, -pri, -urg   add its project and usage, its priority, or its urgency
  -xml               print XML"""
_ARITIES = {
    **dict.fromkeys(("-ext", "-f", "-ncb", "-ne", "-pri", "-r", "-t", "-urg", "-xml"), 0),
    **dict.fromkeys(("-explain", "-g", "-l", "-pe", "-q", "-qs", "-s", "-u", "-U"), 1),
    **dict.fromkeys(("-F", "-j"), -1),
}
_FULL = {"-f", "-F", "-explain"}
_NARROWING = {"-l", "-pe", "-q", "-U"}
# What these ask for, -j shows anyway.
_WITHIN_DETAILS = {"-j", "-xml", "-explain", "-ext", "-f", "-ncb", "-r"}


@command("qstat", _USAGE)
def main(arguments: list[str]) -> int:
    given = read_options(arguments, _ARITIES)
    if unknown := set("".join(given.get("-g", []))) - set("cdt"):
        raise UsageError(f'invalid option argument "-g {min(unknown)}"; -help lists the options')
    try:
        states = {it for text in given.get("-s", ["a"]) for it in parse_states(text)}
    except ValueError as error:
        raise UsageError(f'invalid option argument "-s {error}"; -help lists the options') from None
    client = Client()
    if "-j" not in given:
        print_lines(_listing(client, given, states))
        return 0
    heeded = _WITHIN_DETAILS if given["-j"] else _WITHIN_DETAILS | {"-u"}
    warn([f"{option} has no effect with -j" for option in given if option not in heeded])
    if given["-j"]:
        print_lines(_details(client, parse_list(*given["-j"]), as_xml="-xml" in given))
    else:
        print_lines(_why_jobs_wait(client, given))
    return 0


def _details(client: Client, words: list[str], *, as_xml: bool) -> list[str]:
    tasks: dict[str, set[int]] = {}  # 0 is all
    for word in words:
        job, _, task = word.partition(".")
        is_task = is_number(job) and is_number(task)
        tasks.setdefault(job if is_task else word, set()).add(int(task) if is_task else 0)
    details = [_only(it, tasks.get(str(it.job), {0})) for it in _describe(client, list(tasks))]
    if as_xml and not details:
        names = [f"    {leaf('ST_name', word)}" for word in words]
        return ["<?xml version='1.0'?>", "<unknown_jobs >", *names, "</unknown_jobs>"]
    if not details:
        raise CommandError(f"Following jobs do not exist: \n{printable(', '.join(words))}")
    usage = {}
    if running := [row for detail in details for row in detail.rows if row.run]:
        from .status.usage import ask_for_usage

        usage = ask_for_usage(client, running)
    if as_xml:
        from .status.details_xml import detail_element

        elements = [line for detail in details for line in detail_element(detail, usage)]
        return document("detailed_job_info", branch("djob_info", elements))
    from .status.details import detail_lines

    return [line for detail in details for line in detail_lines(detail, usage)]


def _only(detail: JobDetail, tasks: set[int]) -> JobDetail:
    if 0 in tasks or not detail.spec.array:
        return detail
    rows = [
        row
        for row in detail.rows
        if any(task in task_numbers(part) for part in row.tasks for task in tasks)
    ]
    return detail.replace(rows=rows, errors=[it for it in detail.errors if it.task in tasks])


def _describe(client: Client, jobs: list[str], *, brief: bool = False) -> list[JobDetail]:
    pages = client.pages(DescribeJobs(jobs=jobs, brief=brief), JobDetails) if jobs else ()
    return [detail for page in pages for detail in page.jobs]


def _why_jobs_wait(client: Client, given: dict[str, list[str]]) -> list[str]:
    from .status import waiting
    from .status.selection import Selection

    rows = _rows(client, ListJobs(users=parse_list(*given.get("-u", []))), {"p"})
    jobs = list(dict.fromkeys(str(row.job) for row in rows))
    notes = waiting.cluster_notes(Selection(client, {}).instances, len(jobs))
    show = waiting.reason_document if "-xml" in given else waiting.reason_lines
    return show(notes, _describe(client, jobs[: waiting.MOST_JOBS]))


def _listing(client: Client, given: dict[str, list[str]], states: set[str]) -> list[str]:
    from .status import table, xml

    as_xml = "-xml" in given
    grouping = "".join(given.get("-g", [])) + "t" * ("-t" in given)
    columns = Columns(extended="-ext" in given, urgency="-urg" in given, priority="-pri" in given)
    selection = None
    if given.keys() & {*_FULL, *_NARROWING, "-qs"} or "c" in grouping:
        from .status import selection as selecting

        selection = selecting.Selection(client, given)
    if selection and "c" in grouping:
        from .shared.queues import queue_summaries

        summaries = queue_summaries(selection.instances)
        return (xml.summary_document if as_xml else table.summary_table)(summaries, columns)
    entries = _entries(client, given, _selected_rows(client, given, states, selection), grouping)
    roles = "t" in grouping
    if not selection or _FULL.isdisjoint(given):
        if as_xml:
            return xml.job_document(entries, columns)
        return table.job_table(entries, columns, roles=roles)
    occupied = {entry.queue for entry in entries}
    notes = {
        each: _notes(selection, each, given)
        for each in selection.instances
        if "-ne" not in given or each.name in occupied
    }
    if as_xml:
        return xml.queue_document(notes, entries, columns)
    return table.queue_table(notes, entries, columns, roles=roles)


def _notes(selection: "Selection", each: "QueueInstance", given: dict[str, list[str]]) -> list[str]:
    """What -explain and -F add under a queue instance."""
    as_xml, notes = "-xml" in given, []
    if selection.explained.intersection(each.states):
        tag = "message" if "E" in each.states else "load_alarm_reason"
        notes.append(leaf(tag, each.explanation) if as_xml else each.explanation)
    if selection.cell and "-F" in given:
        from .configuration.complexes import chosen, instance_values

        for it in chosen(instance_values(selection.cell, each), parse_list(*given["-F"])):
            notes.append(
                leaf("resource", it.text, name=it.name, type=it.source) if as_xml else str(it)
            )
    return notes


def _selected_rows(
    client: Client, given: dict[str, list[str]], states: set[str], selection: "Selection | None"
) -> list[JobRow]:
    request = ListJobs(users=parse_list(*given.get("-u", [])))
    if not selection or not given.keys() & {*_NARROWING, "-qs"}:
        return _rows(client, request, states)
    if not selection.suited:
        return []
    if given.keys() & {"-l", "-pe", "-U"}:
        request = request.replace(queues=sorted({each.queue for each in selection.suited}))
    else:
        request = request.replace(queues=parse_list(*given.get("-q", [])))
    names = {each.name for each in selection.instances}
    return [
        row
        for row in _rows(client, request, states)
        if not is_running(row) or any(f"{row.queue}@{host}" in names for host in row.hosts)
    ]


def _rows(client: Client, request: ListJobs, states: set[str]) -> list[JobRow]:
    pages = client.pages(request, JobList) if states != {"z"} else ()
    rows = [row for page in pages for row in page.rows if in_states(row, states)]
    if "z" not in states:
        return rows
    # In this order, a job that ends in between is in both answers, and never in neither.
    pages = client.pages(request.replace(finished=True), JobList)
    finished = {row.job: row for page in pages for row in page.rows if is_finished(row)}
    return [*(row for row in rows if row.job not in finished), *finished.values()]


def _entries(
    client: Client, given: dict[str, list[str]], rows: list[JobRow], grouping: str
) -> list[Entry]:
    each_host = not _FULL.isdisjoint(given)
    entries = [
        entry
        for row in rows
        for entry in entries_of(
            row, each_task="d" in grouping, each_host=each_host, each_slot="t" in grouping
        )
    ]
    if "-r" in given:
        jobs = list(dict.fromkeys(str(row.job) for row in rows if not is_finished(row)))
        details = {detail.job: detail for detail in _describe(client, jobs, brief=True)}
        for entry in entries:
            entry.detail = None if entry.continues else details.get(entry.row.job)
            entry.shows_binding = "-ncb" not in given
    if "-ext" in given:
        from .status.usage import ask_for_usage

        usage = ask_for_usage(client, rows)
        for entry in entries:
            entry.usage = None if entry.continues else usage.get(entry.row.run or "")
    return entries
