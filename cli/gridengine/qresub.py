"""qresub: submit copies of unfinished jobs."""

from ...common.ids import random_name
from ...common.protocol.alteration import Resubmit, Resubmitted
from ...common.protocol.user_master import Problem
from ...common.text import printable
from ..client import Client, RequestError
from .shared.command import UsageError, command, warn
from .shared.control import WHOLE_JOBS_ONLY, Targets, job_ids
from .submit.submission import announcement

_USAGE = """[-h u] JOB...
Submits a copy of each of your jobs, waiting or running. A JOB is an id, or a name or pattern.
Example: qresub 17

  -h u   hold the copy until qrls"""


@command("qresub", _USAGE)
def main(arguments: list[str]) -> int:
    targets = Targets(arguments, {"-h": 1})
    holds = set("".join(targets.options.get("-h", [])))
    if holds - set("uUn"):
        raise UsageError("-h takes u, or n for none; qhold sets the other kinds of hold")
    client, status = Client(), 0
    ids, unknown = job_ids(client, targets)
    for job in ids:
        request = Resubmit(token=random_name(), job=job, hold="u" in holds)
        try:
            copy = client.ask(request, Resubmitted)
        except RequestError as error:
            if error.problem == Problem.UNREACHABLE:
                raise
            print(error)
            status = WHOLE_JOBS_ONLY
            continue
        warn(copy.warnings)
        print(announcement(copy.job, copy.spec))
    for word in unknown:
        print(printable(f'job "{word}" does not exist'))
    return WHOLE_JOBS_ONLY if unknown else status
