"""`nostray usage`: its options, and the choice between totals and one job."""

import argparse

from ....common.protocol.usage import GROUPINGS
from .. import options
from ..jobs.inspect import one_selector
from . import one_job, periods, totals

_KEYS = (*GROUPINGS, "month")


def main(arguments: list[str]) -> int:
    given = _parse(arguments)
    if given.job is not None:
        return one_job.show(one_selector(given.job), given)
    return totals.show(given)


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = options.new_parser(
        "usage",
        "Sum the slot-, memory- and GPU-hours of finished jobs, asked for beside used. For one "
        "job or array, give the request that would have fitted.",
        "--by project,month --since 2025-01 --csv",
        "1 if there is no such finished job, 3 if damaged records were left out",
    )
    parser.add_argument("job", nargs="?", metavar="JOB", help="an id, ID.TASKS or a name")
    parser.add_argument("--csv", action="store_true", help="print CSV")
    parser.add_argument(
        "--by", type=_keys, action="extend", help=f"any of {','.join(_KEYS)} (default: user)"
    )
    for option, meaning in (("--since", "from the start"), ("--until", "to the end")):
        text = f"{meaning} of this YYYY-MM or YYYY-MM-DD"
        parser.add_argument(option, type=periods.parse_date, metavar="DATE", help=text)
    for name in ("user", "project", "queue"):
        options.add_list(parser, name, f"only this {name}")
    given = parser.parse_args(arguments)
    if given.csv and given.json:
        parser.error("give --csv or --json, not both")
    of_totals = given.by, given.since, given.until, given.users, given.projects, given.queues
    if given.job is not None and any(of_totals):
        parser.error("--by, --since, --until, --user, --project and --queue go without JOB")
    if given.since and given.until and given.since.start >= given.until.end:
        parser.error("--since is after --until")
    given.by = list(dict.fromkeys(given.by or ["user"]))
    return given


def _keys(text: str) -> list[str]:
    if not set(keys := text.split(",")) <= set(_KEYS):
        raise argparse.ArgumentTypeError(f"{text!r}: write any of {','.join(_KEYS)}")
    return keys
