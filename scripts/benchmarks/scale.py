"""How far one master and one execd go. Prints a table, and exits 1 if a target is missed.

Run it as: scripts/bench scale [CASE...] [options]
"""

import argparse
import sys
import time
from pathlib import Path

from . import (
    scale_backlog,
    scale_hosts,
    scale_release,
    scale_requests,
    scale_scheduler,
    scale_tasks,
    scale_usage,
)

_CASES = {
    "release": lambda sizes: scale_release.rows(sizes.jobs, compare=not sizes.no_peer),
    "submit": lambda sizes: scale_release.submission_rows(sizes.jobs // 10 or 1, not sizes.no_peer),
    "backlog": lambda sizes: scale_backlog.rows(sizes.backlog),
    "requests": lambda sizes: scale_requests.rows(sizes.jobs // 10, sizes.senders),
    "hosts": lambda sizes: scale_hosts.rows(sizes.hosts, sizes.reports),
    "tasks": lambda sizes: scale_tasks.rows(sizes.tasks),
    "waiting": lambda sizes: scale_scheduler.level_rows(sizes.waiting),
    "placing": lambda sizes: scale_scheduler.fleet_rows(sizes.hosts, sizes.backlog),
    "usage": lambda sizes: scale_usage.rows(sizes.records),
    "workload": lambda sizes: scale_scheduler.workload_rows(sizes.workload),
}
_SIZES = {  # the default, the least, and the meaning
    "--jobs": (50_000, 1, "release: held jobs; submit and requests: a tenth as many"),
    "--senders": (4, 1, "requests: programs that send them"),
    "--backlog": (500_000, 2000, "backlog: jobs in the larger one; placing: jobs"),
    "--hosts": (5_000, 2, "hosts: how many, of which half are offline; placing: how many"),
    "--reports": (1_000_000, 1, "hosts: reports from those that are up"),
    "--tasks": (100_000, 10, "tasks: real tasks"),
    "--records": (1_000_000, 100, "usage: records in the longer history"),
    "--waiting": (100_000, 1000, "waiting: jobs in the longer queue"),
}


def main(arguments: list[str] | None = None) -> int:
    options = _parse(arguments)
    print("| Case | Measured | Target | Met |\n|---|---|---|---|", flush=True)
    missed = False
    for case in options.cases or _CASES:
        began = time.monotonic()
        rows = _CASES[case](options)
        print(*rows, sep="\n", flush=True)
        print(f"{case} took {time.monotonic() - began:.0f} s", file=sys.stderr)
        missed |= any(row.met is False for row in rows)
    return int(missed)


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench scale", description=__doc__.partition("\n")[0]
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(_CASES)}")
    for option, (default, _, meaning) in _SIZES.items():
        parser.add_argument(
            option, type=int, default=default, metavar="N", help=f"{meaning} ({default})"
        )
    parser.add_argument(
        "--workload", type=Path, metavar="F", help="workload: the path of KTH-SP2.swf"
    )
    parser.add_argument("--no-peer", action="store_true", help="leave Grid Engine out")
    options = parser.parse_args(arguments)
    if unknown := set(options.cases) - _CASES.keys():
        parser.error(f"no case named {min(unknown)}; choose from {', '.join(_CASES)}")
    for option, (_, least, _) in _SIZES.items():
        if getattr(options, option[2:].replace("-", "_")) < least:
            parser.error(f"{option} must be {least} or more")
    return options


if __name__ == "__main__":
    sys.exit(main())
