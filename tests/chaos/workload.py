"""Keeps the cluster busy through qsub and qdel, and looks for strays of jobs that left qstat."""

import itertools
import shutil
from dataclasses import dataclass
from pathlib import Path

from . import processes
from .site import run_cgroups

_KINDS = ("serial", "serial", "array", "array", "parallel", "parallel", "deserter")
_ENDLESS = 600
_SUBMISSIONS_AT_ONCE = 3


@dataclass
class Job:
    name: str
    kind: str
    tasks: tuple[int, ...]
    exit_code: int
    doomed: bool = False  # it never ends by itself, and is deleted
    id: int | None = None  # once qsub has acknowledged it


class Workload:
    def __init__(self, site, timers, random):
        self.jobs = []
        self.submitting = True
        self.idle = False
        self.listings = 0
        self._site = site
        self._timers = timers
        self._random = random
        self._unfinished = set()  # acknowledged, and not yet seen to have left qstat
        self._submissions = 0
        self._ledger = site.folder / "ledger"
        self._ledger.touch()
        self._visits = itertools.count()
        for name in ("job.sh", "login.py"):
            shutil.copy(Path(__file__).with_name(name), site.folder)
        self._list()

    def ledger(self):
        return [tuple(line.split()) for line in self._ledger.read_text().splitlines()]

    def top_up(self):
        room = len(self._unfinished) + self._submissions < 3 * len(self._site.hosts)
        if self.submitting and room and self._submissions < _SUBMISSIONS_AT_ONCE:
            self._submit()

    def _submit(self):
        random, folder = self._random, self._site.folder
        kind = _KINDS[len(self.jobs) % len(_KINDS)]
        tasks = (1, 2, 3) if kind == "array" else (0,)
        job = Job(
            f"job{len(self.jobs)}", kind, tasks, random.randint(2, 90), random.random() < 0.15
        )
        options = ["-terse", "-N", job.name, "-S", "/bin/bash", "-j", "y", "-o", folder / "output"]
        if kind == "array":
            options += ["-t", "1-3"]
        elif kind != "serial":
            options += ["-pe", "mpi", random.randint(2, len(self._site.hosts))]
        seconds = _ENDLESS if job.doomed else round(random.uniform(0, 2), 2)
        script = [folder / "job.sh", folder, job.name, kind, seconds, job.exit_code]

        def answered(status, text):
            if status == 0:
                job.id = int(text.split()[-1].partition(".")[0])
                self._unfinished.add(job.id)
            if job.doomed and job.id:
                self._timers.after(random.uniform(0, 4), self._delete, job.id)
            self._timers.after(0.2 * bool(status), self._submission_over)

        self.jobs.append(job)
        self._submissions += 1
        self._command(["qsub", *options, *script], answered)

    def _submission_over(self):
        self._submissions -= 1

    def _delete(self, job):
        def answered(status, text):
            if status and "does not exist" not in text:
                self._timers.after(0.3, self._delete, job)

        self._command(["qdel", job], answered)

    def _list(self):
        known = {job.id for job in self.jobs if job.id}
        quiet = not self.submitting and not self._submissions

        def answered(status, text):
            self._timers.after(0.5, self._list)
            if status == 0:
                rows = [line.split() for line in text.splitlines()[2:]]
                self.listings += 1
                self.idle = quiet and not rows
                self._check_gone(known - {int(row[0]) for row in rows})
                self._visit([row[0] for row in rows if row[4] == "r"])
                self._delete_unacknowledged({row[2]: int(row[0]) for row in rows})

        self._command(["qstat"], answered)

    def _visit(self, running):
        """A guest is refused, or it ends with the job. One that stayed would be left behind."""
        if not (running and self.submitting):
            return
        random, folder, number = self._random, self._site.folder, next(self._visits)
        kind = ("exec", "login")[number % 2]
        guest = ["bash", folder / "job.sh", folder, kind, "guest", random.choice((0, 600)), number]
        if kind == "exec":
            words = ["nostray", "exec", random.choice(running), "--"]
        else:
            host = random.choice(self._site.hosts)
            words = ["python", folder / "login.py", folder / f"{host}.sock", folder / host]
        self._command([*words, *guest], lambda *_: None)

    def _check_gone(self, gone):
        self._unfinished -= gone
        strays = [(process.job, process) for process in processes.living()]
        strays += [(int(path.name.split(".")[0]), path) for path in run_cgroups(self._site.folder)]
        self._site.problems += [
            f"job {job} has left qstat, but not {stray}" for job, stray in strays if job in gone
        ]

    def _delete_unacknowledged(self, listed):
        """A qsub that was cut off may have made a job all the same."""
        for job in self.jobs:
            if job.doomed and job.id is None and job.name in listed:
                self._command(["qdel", listed[job.name]], lambda *_: None)

    def _command(self, words, done):
        self._site.command(self._random.choice(self._site.hosts), words, done)
