"""qstat: list unfinished jobs and queues."""

from ...common.protocol.user_master import DescribeJobs, JobDetail, JobDetails, JobList, ListJobs
from ...common.text import printable
from ..client import Client
from .shared.command import CommandError, UsageError, command, read_options
from .shared.formats import branch, document, leaf, print_lines
from .shared.queues import describe_cluster, matching_instances, queue_summaries
from .shared.values import parse_list
from .status import table, xml
from .status.details import detail_element, detail_lines
from .status.entries import Entry, entries_of, in_states
from .status.usage import ask_for_usage, usage_lines

_USAGE = """[options]
Lists your unfinished jobs, and prints nothing if there are none. qacct has the finished ones.
Example: qstat -u '*' -s r

  -j JOB,...     all about these jobs, and why they wait
  -u USER,...    the jobs of these users; '*' is everyone
  -s p|r|s|h|a   only pending, running, suspended or held jobs, or all; letters combine
  -q QUEUE,...   only jobs that run, or could run, in these queues
  -f             list each queue instance, with its jobs; -ne leaves out the empty ones
  -g c           one line for each queue
  -g d           one line for each waiting array task
  -g t, -t       one line for each slot of a parallel job
  -r             add each job's full name and requests
  -xml           print XML"""
_ARITIES = {
    **dict.fromkeys(("-f", "-ne", "-r", "-t", "-xml"), 0),
    **dict.fromkeys(("-g", "-j", "-q", "-s", "-u"), 1),
}
# In -s, z is finished jobs, of which none is listed; u, o, j and d follow h as kinds of hold.
_LETTERS = {"-g": "cdt", "-s": "prshazuojd"}


@command("qstat", _USAGE)
def main(arguments: list[str]) -> int:
    given = read_options(arguments, _ARITIES)
    for option, known in _LETTERS.items():
        if unknown := set("".join(given.get(option, []))) - set(known):
            raise UsageError(
                f'invalid option argument "{option} {min(unknown)}"; -help lists the options'
            )
    client = Client()
    if "-j" in given:
        print_lines(_details(client, parse_list(*given["-j"]), as_xml="-xml" in given))
    else:
        print_lines(_listing(client, given))
    return 0


def _details(client: Client, jobs: list[str], *, as_xml: bool) -> list[str]:
    details = _describe(client, jobs)
    if as_xml and not details:
        names = [f"    {leaf('ST_name', job)}" for job in jobs]
        return ["<?xml version='1.0'?>", "<unknown_jobs >", *names, "</unknown_jobs>"]
    if as_xml:
        elements = [line for detail in details for line in detail_element(detail)]
        return document("detailed_job_info", branch("djob_info", elements))
    if not details:
        raise CommandError(f"Following jobs do not exist: \n{printable(', '.join(jobs))}")
    allocations = ask_for_usage(client, details)
    return [line for each in details for line in detail_lines(each, usage_lines(each, allocations))]


def _describe(client: Client, jobs: list[str]) -> list[JobDetail]:
    pages = client.pages(DescribeJobs(jobs=jobs), JobDetails) if jobs else ()
    return [detail for page in pages for detail in page.jobs]


def _listing(client: Client, given: dict[str, list[str]]) -> list[str]:
    as_xml = "-xml" in given
    grouping = "".join(given.get("-g", [])) + "t" * ("-t" in given)
    patterns = parse_list(*given.get("-q", []))
    instances = []
    if patterns or "-f" in given or "c" in grouping:
        instances = matching_instances(describe_cluster(client), patterns)
        if patterns and not instances:
            raise CommandError(
                f'error: no queue matches "{",".join(patterns)}"; qconf -sql lists them'
            )
    if "c" in grouping:
        summaries = queue_summaries(instances)
        return (xml.summary_document if as_xml else table.summary_table)(summaries)
    entries = _entries(client, given, patterns, grouping)
    roles = "t" in grouping
    if "-f" not in given:
        return xml.job_document(entries) if as_xml else table.job_table(entries, roles=roles)
    if "-ne" in given:
        occupied = {entry.queue for entry in entries}
        instances = [each for each in instances if each.name in occupied]
    if as_xml:
        return xml.queue_document(instances, entries)
    return table.queue_table(instances, entries, roles=roles)


def _entries(
    client: Client, given: dict[str, list[str]], queues: list[str], grouping: str
) -> list[Entry]:
    request = ListJobs(users=parse_list(*given.get("-u", [])), queues=queues)
    states = "".join(given.get("-s", ["a"])).replace("hs", "h").replace("ha", "h")
    entries = [
        entry
        for page in client.pages(request, JobList)
        for row in page.rows
        if in_states(row, states)
        for entry in entries_of(
            row, each_task="d" in grouping, each_host="-f" in given, each_slot="t" in grouping
        )
    ]
    if "-r" in given:
        jobs = list(dict.fromkeys(str(entry.row.job) for entry in entries))
        specs = {detail.job: detail.spec for detail in _describe(client, jobs)}
        for entry in entries:
            entry.spec = None if entry.continues else specs.get(entry.row.job)
    return entries
