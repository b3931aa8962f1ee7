"""One chaos run, from the command line to the verdict. This is `scripts/chaos`."""

import argparse
import os
import random
import sched
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from nostray.cli.client import Client
from nostray.common.errors import UserError
from nostray.common.protocol.user_master import Accounting, ReadAccounting

from .faults import Faults
from .sandbox import run_in_sandbox
from .site import Site, remove_site
from .verdict import judge
from .workload import Workload

TOOLS = ("ip", "nft", "nsenter", "mount")
_PAUSE = 0.02
_SECONDS_BETWEEN_FAULTS = 0.2
_TIMEOUT = 150
_GUESTS = ("exec", "login", "ssh")
_FAULTS_FOR_EVERY_GUEST = 200  # a shorter run may miss a kind by chance


class Timers(sched.scheduler):
    def after(self, delay, action, *arguments):
        self.enter(delay, 0, action, arguments)


class Trial:
    def __init__(self, folder, options):
        self._options = options
        self._random = random.Random(options.seed)
        self._timers = Timers()
        self._site = site = Site(folder, options.hosts, options.backend)
        for daemon in site.daemons:
            site.start(daemon)
        self._work = Workload(site, self._timers, self._random)
        self._faults = Faults(site, self._timers, self._random)

    def run(self):
        began, site = time.monotonic(), self._site
        self._torment()
        self._work.submitting = False
        self._wait("the faults to be undone", lambda: not self._faults.in_effect)
        self._wait("every job to leave qstat", lambda: self._work.idle)
        if not self._wait("the hosts to be clean", lambda: not site.remains()):
            site.problems += [f"left behind: {thing}" for thing in site.remains()]
        for log in site.folder.glob("*.log"):
            _, found, rest = log.read_text(errors="replace").partition("Traceback")
            if found:
                site.problems.append(f"{log.name} holds a traceback: {found}{rest[:3000]}")
        if not site.problems:
            self._settle_accounts()
        for problem in site.problems:
            print("FAILED:", problem)
        outcome = "failed" if site.problems else "passed"
        faults, seconds = self._faults.counts.total(), time.monotonic() - began
        print(f"{outcome}: {faults} faults in {seconds:.0f} s, on the {site.backend} back end")
        if site.problems and not self._options.keep:
            print("to keep the logs, run it again with --keep DIR")
        return int(bool(site.problems))

    def _torment(self):
        counts = self._faults.counts
        while counts.total() < self._options.faults and not self._site.problems:
            due = time.monotonic() + self._random.expovariate(1 / _SECONDS_BETWEEN_FAULTS)
            # Faults wait for the work, or on a slow machine they would hit an idle cluster.
            self._wait("jobs to start", lambda due=due: self._may_strike(due))
            if self._wait("a target", self._faults.strike) and counts.total() % 100 == 0:
                print(f"{counts.total()} faults, {len(self._work.jobs)} jobs", flush=True)

    def _may_strike(self, due):
        return time.monotonic() > due and self._tasks_started() > self._faults.counts.total() / 2

    def _tasks_started(self):
        return sum(event == "start" for event, *_ in self._work.ledger())

    def _wait(self, what, condition):
        deadline = time.monotonic() + _TIMEOUT
        while not self._site.problems:
            self._site.children.reap()
            self._timers.run(blocking=False)
            self._work.top_up()
            if condition():
                return True
            if time.monotonic() > deadline:
                self._site.problems.append(f"waited {_TIMEOUT} s for {what}")
            time.sleep(_PAUSE)
        return False

    def _settle_accounts(self):
        with closing(Client(str(self._site.folder / "node1.sock"))) as client:
            records = [
                it for page in client.pages(ReadAccounting(), Accounting) for it in page.records
            ]
        jobs = self._work.jobs
        self._site.problems += judge(
            jobs, self._work.ledger(), records, self._faults.lost_shepherds
        )
        guests = Counter(
            kind
            for event, name, task in self._work.ledger()
            for kind in _GUESTS
            if event == "start" and kind in (name, task.partition("-")[0])
        )
        if self._options.faults >= _FAULTS_FOR_EVERY_GUEST:
            self._site.problems += [f"no {it} task started" for it in _GUESTS if not guests[it]]
        figures = {
            **dict(sorted(self._faults.counts.items())),
            **Counter(f"{job.kind} jobs acknowledged" for job in jobs if job.id),
            "qsub calls that failed": sum(job.id is None for job in jobs),
            "tasks started, slave tasks included": self._tasks_started(),
            **{f"{kind} tasks started": count for kind, count in guests.items()},
            **Counter(f"runs ended: {record.result.reason}" for record in records),
            "qstat listings checked for strays": self._work.listings,
        }
        for what, count in figures.items():
            print(f"{count:6} {what}")


def main():
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    options = _parse()
    folder = options.keep or Path(tempfile.mkdtemp(prefix="nostray-chaos-"))
    print(f"seed {options.seed}, in {folder}", flush=True)

    def work():
        try:
            return Trial(folder, options).run()
        except UserError as error:
            print(f"scripts/chaos: {error}", file=sys.stderr)
            return 2

    try:
        return run_in_sandbox(work, lambda: remove_site(folder, bool(options.keep)))
    except PermissionError as error:
        sys.exit(f"scripts/chaos: {error.strerror}; run it as root, outside a container")


def _parse():
    parser = argparse.ArgumentParser(
        prog="scripts/chaos",
        description="Run real daemons and jobs in namespaces of their own, under random SIGKILL, "
        "SIGSTOP and partitions, and check the guarantees. Needs root.",
    )
    add = parser.add_argument
    add("faults", type=int, nargs="?", default=1000, help="default: 1000")
    add("--hosts", type=int, default=3, metavar="N", help="from 2 to 100 (default: 3)")
    add("--backend", choices=("auto", "cgroup2", "cgroup1", "subreaper"), default="auto")
    add("--seed", type=int, default=random.randrange(1 << 32), help="timing varies all the same")
    add("--keep", type=Path, metavar="DIR", help="a new folder, in which the logs are left")
    options = parser.parse_args()
    if options.faults < 1 or not 2 <= options.hosts <= 100:
        parser.error("give at least 1 fault, and from 2 to 100 hosts")
    if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
        parser.error(f"cannot find {', '.join(missing)}; install iproute2, nftables and util-linux")
    if options.keep:
        try:
            options.keep = options.keep.absolute()
            options.keep.mkdir()
        except OSError as error:
            parser.error(f"cannot make {options.keep}: {error.strerror}; name a new folder")
    return options


if __name__ == "__main__":
    sys.exit(main())
