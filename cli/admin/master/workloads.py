"""Reads the jobs of `nostray simulate`: Standard Workload Format, or a cluster's accounting."""

import gzip
import math
import sqlite3
import zlib
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ....common.errors import UserError
from ....common.protocol.jobs import JobSpec, ParallelRequest, User
from ....common.protocol.master_execd import HostFacts
from ....common.protocol.user_master import (
    Accounting,
    AccountingRecord,
    ReadAccounting,
)
from ....common.records import FormatError, decode_as
from ....master.model.records import HostRecord
from ....master.simulator import SimulatedJob
from ...client import Client
from ...gridengine.shared.queues import describe_cluster

ANY_HOSTS = "simulated"  # the parallel environment of jobs whose file says only how wide they are
_SQLITE = b"SQLite format 3\0"
_LONGEST_LINE = 1 << 16
_LARGEST_NUMBER = 1e10
_FIELDS_READ = 12


@dataclass
class Workload:
    jobs: list[SimulatedJob] = field(default_factory=list)
    skipped: int = 0
    hosts: dict[str, HostFacts] = field(default_factory=dict)  # if the source knows them
    is_accounting: bool = False


def read_file(path: Path) -> Workload:
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_SQLITE)) == _SQLITE:
                return _read_database(path)
    try:
        opener = gzip.open if path.suffix == ".gz" else open
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as text:
            return _read_swf(path, iter(lambda: str(text.readline(_LONGEST_LINE)), ""))
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path} cannot be unpacked ({error}); fetch it again") from None


def read_cluster() -> Workload:
    client = Client()
    hosts = {row.host: row.facts for row in describe_cluster(client).hosts if row.facts}
    records = (it for page in client.pages(ReadAccounting(), Accounting) for it in page.records)
    return _from_accounting(records, hosts)


def _read_swf(path: Path, lines: Iterable[str]) -> Workload:
    workload = Workload()
    for number, line in enumerate(lines, 1):
        if not (words := line.partition(";")[0].split()):
            continue
        try:
            id, submitted, _, run_time, given, _, _, asked, estimate, _, _, user = (
                _number(word) for word in words[:_FIELDS_READ]
            )
        except ValueError:
            raise UserError(
                f"{path}:{number}: this is not the Standard Workload Format, in which a job is a "
                f"line of {_FIELDS_READ} numbers or more; give such a file as UTF-8, or a backup "
                "of the master's database"
            ) from None
        slots = int(asked if asked > 0 else given)
        if min(run_time, slots, estimate) <= 0 or submitted < 0:
            workload.skipped += 1
        else:
            group = words[_FIELDS_READ] if len(words) > _FIELDS_READ else ""
            owner = _user(str(int(user)) if user >= 0 else "unknown", group)
            spec = _swf_spec(slots, estimate)
            workload.jobs.append(SimulatedJob(int(id), owner, spec, submitted, run_time))
    return workload


def _number(word: str) -> float:
    if not abs(number := float(word)) < _LARGEST_NUMBER:
        raise ValueError(word)
    return number


@cache
def _user(name: str, group: str) -> User:
    return User(name=name, uid=1 + zlib.crc32(name.encode()), gid=1, group=group)


@cache
def _swf_spec(slots: int, estimate: float) -> JobSpec:
    parallel = ParallelRequest(pattern=ANY_HOSTS, least=slots, most=slots)
    return JobSpec(
        name="job", words=[b"job"], parallel=parallel, resources={"h_rt": f"{estimate:f}"}
    )


def _read_database(path: Path) -> Workload:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as db:
            hosts = [decode_as(HostRecord, it) for (it,) in db.execute("SELECT record FROM hosts")]
            rows = db.execute("SELECT record FROM accounting ORDER BY id")
            records = (decode_as(AccountingRecord, it) for (it,) in rows)
            return _from_accounting(records, {it.name: it.facts for it in hosts})
    except (sqlite3.Error, FormatError) as error:
        raise UserError(
            f"cannot read {path} as the master's database ({error}); make one with `nostray backup`"
        ) from None


def _from_accounting(records: Iterable[AccountingRecord], hosts: dict[str, HostFacts]) -> Workload:
    workload = Workload(
        hosts={name: it for name, it in hosts.items() if it.slots}, is_accounting=True
    )
    for record in records:
        run, slots = record.run, sum(record.hosts.values())
        if not record.result.started_at:
            workload.skipped += 1
            continue
        spec = JobSpec(
            name="job",
            words=[b"job"],
            resources=record.resources,
            project=record.project,
            priority=record.priority,
        )
        if name := record.parallel_environment:
            spec = spec.replace(parallel=ParallelRequest(pattern=name, least=slots, most=slots))
        id = f"{run.job}.{run.array_index}" if run.array_index else run.job
        run_time = max(record.result.wall_time, math.ulp(record.submitted_at))
        workload.jobs.append(SimulatedJob(id, record.owner, spec, record.submitted_at, run_time))
    workload.jobs.sort(key=lambda job: [int(part) for part in str(job.id).split(".")])
    return workload
