"""The SQLite database: opening it, loading a core from it, and applying a core's instructions."""

import contextlib
import os
import sqlite3
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from pathlib import Path

from ...common.errors import UserError
from ...common.ids import random_name
from ...common.jobs.job_paths import JobPaths
from ...common.protocol.jobs import JobSpec
from ...common.protocol.user_master import AccountingRecord
from ...common.records import FormatError, Record, decode, decode_as, encode, pack
from ..core.state_machine import Saved, SavedJob
from ..model.job_class import needs_of
from ..model.outbox import NewJob, Outbox
from ..model.records import (
    PLAIN_RULES,
    ClusterRecord,
    HostRecord,
    Job,
    Operation,
    OperationStep,
    Run,
)
from ..model.state import State
from .damage import cannot_load, decode_spec, encode_spec, is_damage
from .disk_space import CHECKPOINT_PAGES, DiskSpace, Reserve
from .saved_jobs import saved_jobs
from .schema import APPLICATION_ID, LATER_TABLES, SCHEMA, SCHEMA_VERSION

_Edges = tuple[tuple[int, ...], ...]

_CACHED_SPECS = 16
_CACHED_BYTES = 32 << 20
_LARGEST_OUTLINE = 1024
_OUTLINE = (
    *("name", "project", "account", "resources", "array", "interactive"),
    *("directory", "stdout", "stderr", "join_streams"),
)
_ANSWER_BYTES_PER_USER = 16 << 20  # of those that made no job
_BYTES_PER_ROW = 256
_WAL_BYTES_KEPT = 16 << 20
_CACHE_KIB = 8 << 10  # the inner pages of a long queue, and those that a busy turn changes
_PAGE_BYTES = 2048  # of a new database; a submission writes a page of each table and index


def ensure_database(path: Path) -> str:
    """Make the database if there is none, and return its cluster id."""
    with contextlib.closing(Store.open(path)) as store:
        return str(store.cluster().cluster)


def back_up(database: Path, destination: Path) -> None:
    """Copy the database as of one moment to a new file, without holding up a running master."""
    try:
        os.close(os.open(destination, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    except OSError as error:
        raise UserError(f"cannot make {destination}: {error.strerror}; name a new file") from None
    try:
        source = sqlite3.connect(f"{database.absolute().as_uri()}?mode=ro", uri=True)
        with contextlib.closing(source), contextlib.closing(sqlite3.connect(destination)) as copy:
            source.backup(copy)
    except sqlite3.Error as error:
        destination.unlink()
        raise UserError(
            f"cannot back up {database}: {error}; run this as the master's user, on its host, "
            "with room for the copy"
        ) from None


class Store:
    """Writes join one transaction, which lasts until `commit` or `rollback`."""

    def __init__(self, connection: sqlite3.Connection, path: Path | None = None) -> None:
        self.db = connection
        self.name = str(path or "the database")
        self.space = DiskSpace(connection, path)
        self._damaged_jobs: set[int] = set()
        self._specs: dict[int, JobSpec] = {}
        self._spec_bytes: dict[int, int] = {}
        self._outlines: dict[int, JobSpec] = {}  # of jobs with runs: what accounting needs
        self._answers: defaultdict[int, deque[tuple[str, int]]] = defaultdict(deque)  # by uid
        self._answer_bytes: Counter[int] = Counter()
        self._check_or_create()

    @classmethod
    def in_memory(cls) -> "Store":
        return cls(sqlite3.connect(":memory:"))

    @classmethod
    def open(cls, path: Path) -> "Store":
        try:
            _make_private(path)
            with contextlib.ExitStack() as on_failure:
                db = on_failure.enter_context(contextlib.closing(sqlite3.connect(path)))
                store = cls(db, path)
                db.execute("PRAGMA journal_mode = WAL")
                db.execute("PRAGMA synchronous = FULL")
                db.execute(f"PRAGMA wal_autocheckpoint = {CHECKPOINT_PAGES}")
                db.execute(f"PRAGMA journal_size_limit = {_WAL_BYTES_KEPT}")
                db.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
                on_failure.pop_all()
        except OSError as error:
            raise UserError(
                f"cannot open the database {path}: {error.strerror}; its folder must exist, and "
                "both must belong to the master's user"
            ) from None
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if not is_damage(error) and Reserve(path).release():  # the log's index needs room
                return cls.open(path)
            raise cannot_load(str(path), error) from None
        return store

    def close(self) -> None:
        self.db.close()

    def commit(self) -> None:
        self.db.commit()

    def rollback(self) -> None:
        for kept in self._specs, self._spec_bytes, self._outlines:
            kept.clear()  # the same ids will be given to other jobs
        self.db.rollback()

    def cluster(self) -> ClusterRecord:
        return decode_as(ClusterRecord, self.db.execute("SELECT record FROM cluster").fetchone()[0])

    def load(self) -> Saved:
        hosts = self.db.execute(
            "SELECT record, highest_sent FROM hosts JOIN marks ON host = name ORDER BY name"
        )
        runs = self.db.execute("SELECT record FROM runs ORDER BY number")
        charges = self.db.execute("SELECT CAST(user AS BLOB), amount + 0.0, at + 0.0 FROM charges")
        cluster = self.cluster()
        jobs = saved_jobs(self.db, self._damaged_jobs)
        first = cluster.whole_needs_from or cluster.last_job + 1
        return Saved(
            cluster=cluster,
            hosts=[(decode_as(HostRecord, record), mark) for record, mark in hosts],
            jobs=(job if job.id >= first else self._with_whole_needs(job) for job in jobs),
            runs=[decode_as(Run, record) for (record,) in runs],
            operations=self._saved_operations(),
            charges=[(user.decode(errors="replace"), amount, at) for user, amount, at in charges],
        )

    def spec(self, job: int) -> JobSpec | None:
        """None if the job's record is damaged."""
        spec = self._specs.get(job)
        if spec is None and job not in self._damaged_jobs:
            row = self.db.execute("SELECT spec FROM specs WHERE job = ?", (job,)).fetchone()
            with contextlib.suppress(FormatError):
                spec = decode_spec(row and row[0])
                self._cache(job, spec, len(row[0]))
        return spec

    def spec_to_run(self, job: int) -> JobSpec | None:
        """As `spec`, but the run's accounting will not have to read it again."""
        spec = self.spec(job)
        if spec and job not in self._outlines:
            given = vars(spec)
            outline = {name: given[name] for name in _OUTLINE if name in given}
            if len(pack(outline)) <= _LARGEST_OUTLINE:
                self._outlines[job] = JobSpec(**outline)
        return spec

    def first_answer(self, uid: int, token: str) -> Record | None:
        query = "SELECT record FROM answers WHERE uid = ? AND token = ?"
        row = self.db.execute(query, (uid, token)).fetchone()
        return row and decode(row[0])

    def keep_answer(self, uid: int, token: str, answer: Record, at: float) -> None:
        job, record = getattr(answer, "job", None), encode(answer)
        self.db.execute(
            "INSERT OR REPLACE INTO answers (at, uid, token, job, record) VALUES (?, ?, ?, ?, ?)",
            (at, uid, token, job, record),
        )
        if job is None:
            self._bound_answers(uid, token, len(record) + 2 * len(token) + _BYTES_PER_ROW)

    def _bound_answers(self, uid: int, token: str, size: int) -> None:
        """Or a loop of `qdel` would fill the disk."""
        kept = self._answers[uid]
        while kept and self._answer_bytes[uid] + size > _ANSWER_BYTES_PER_USER:
            oldest, freed = kept.popleft()
            self._answer_bytes[uid] -= freed
            query = "DELETE FROM answers WHERE uid = ? AND token = ? AND job IS NULL"
            self.db.execute(query, (uid, oldest))
        kept.append((token, size))
        self._answer_bytes[uid] += size

    def add_jobs(self, new_jobs: list[NewJob], state: State) -> None:
        """Comes before `write`, and before anything that needs their specs."""
        for job, spec, token, answer in new_jobs:
            self.db.execute(
                "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (
                    *(job.id, job.name, job.owner.name, encode(job.owner), str(job.submit_host)),
                    *(job.submitted_at, job.priority, job.session, job.job_class.key),
                    None if job.rules is PLAIN_RULES else encode(job.rules),
                    pack(_edges(job)),
                ),
            )
            self.put_spec(job, spec, state)
            self.keep_answer(job.owner.uid, submit_token(token), answer, job.submitted_at)

    def alter_jobs(self, altered: list[tuple[Job, JobSpec]], state: State) -> None:
        """As `add_jobs`."""
        for job, spec in altered:
            self.db.execute(
                "UPDATE jobs SET name = ?, priority = ?, needs = ?, rules = ? WHERE id = ?",
                (job.name, job.priority, job.job_class.key, encode(job.rules), job.id),
            )
            self.put_spec(job, spec, state)
            if not job.rules.mail:
                self.db.execute("DELETE FROM array_tallies WHERE job = ?", (job.id,))

    def put_spec(self, job: Job, spec: JobSpec, state: State) -> None:
        blob = encode_spec(spec)
        self.db.execute("INSERT OR REPLACE INTO specs VALUES (?, ?)", (job.id, blob))
        state.set_size(job, len(blob))
        self._cache(job.id, spec, len(blob))
        self._outlines.pop(job.id, None)

    def write(self, out: Outbox, state: State) -> None:
        if out.cluster_changed:
            self.db.execute("UPDATE cluster SET record = ?", (encode(state.cluster),))
        if out.accounting or out.errors or out.events:
            self._write_history(out, state.now.wall)
        if out.operations or out.answers:
            self._write_operations(out, state.now.wall)
        if out.marks or out.hosts:
            self._write_hosts(out, state)
        if out.charged:
            users = state.fair_share.users
            self.db.executemany(
                "INSERT OR REPLACE INTO charges VALUES (?, ?, ?)",
                [(user, users[user].amount, users[user].at) for user in out.charged],
            )
        if out.runs:
            self._write_runs(out, state)
        if out.jobs:
            self._write_jobs(out, state)

    def _write_runs(self, out: Outbox, state: State) -> None:
        living, over = [], []
        for id, run in out.runs.items():
            if id in state.runs:
                living.append((str(id), id.number, encode(run)))
                continue
            over.append((str(id),))
            if not ((job := state.jobs.get(job_id := id.job)) and job.runs):
                self._outlines.pop(job_id, None)
        if over:
            self.db.executemany("DELETE FROM runs WHERE id = ?", over)
        if living:
            self.db.executemany("INSERT OR REPLACE INTO runs VALUES (?, ?, ?)", living)

    def _write_jobs(self, out: Outbox, state: State) -> None:
        changed, ended = [], []
        for edges, first, last in _stretches(out.jobs, state):
            if edges is None:
                ended.append((first, last))
            else:
                changed.append((pack(edges), first, last))
        if changed:
            self.db.executemany("UPDATE jobs SET progress = ? WHERE id BETWEEN ? AND ?", changed)
        if ended:
            self.db.executemany("DELETE FROM jobs WHERE id BETWEEN ? AND ?", ended)
            self.db.executemany("DELETE FROM specs WHERE job BETWEEN ? AND ?", ended)
            self.db.executemany("DELETE FROM task_errors WHERE job BETWEEN ? AND ?", ended)
            for id in [id for id in self._specs if id not in state.jobs]:
                del self._specs[id], self._spec_bytes[id]

    def _write_history(self, out: Outbox, now: float) -> None:
        if out.accounting:
            rows = [(now, *self._accounting_row(record)) for record in out.accounting]
            self.db.executemany("INSERT INTO accounting VALUES (NULL, ?, ?, ?, ?, ?, ?)", rows)
        for job_id, error in out.errors:
            row = (job_id, error.task, encode(error))
            self.db.execute("INSERT OR REPLACE INTO task_errors VALUES (?, ?, ?)", row)
        if out.events:
            self.db.executemany(
                "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)",
                [
                    (id, now, job.id, job.owner.uid, job.session or None, encode(event))
                    for id, job, event in out.events
                ],
            )

    def _accounting_row(self, record: AccountingRecord) -> tuple[object, ...]:
        job = record.run.job
        spec = self._outlines.get(job) or self.spec(job) or JobSpec(name=record.name)
        paths = JobPaths(spec, record.owner, record.run, next(iter(record.hosts), ""))
        whole = record.replace(
            project=spec.project,
            account=spec.account,
            resources=vars(record).get("resources", spec.resources),
            output=paths.output_files(),
        )
        return job, record.run.array_index, record.name, record.owner.name, encode(whole)

    def _write_operations(self, out: Outbox, now: float) -> None:
        for uid, id, record in out.operations:
            row = (uid, id, encode(record))
            self.db.execute("INSERT INTO operations VALUES (NULL, ?, ?, ?)", row)
        for user, id, answer in out.answers:
            self.db.execute("DELETE FROM operations WHERE uid = ? AND token = ?", (user.uid, id))
            self.keep_answer(user.uid, control_token(id), answer, now)

    def _write_hosts(self, out: Outbox, state: State) -> None:
        marks = []
        for name, host in (out.marks | out.hosts).items():
            key = str(name)
            if name not in state.hosts:
                self.db.execute("DELETE FROM hosts WHERE name = ?", (key,))
                self.db.execute("DELETE FROM marks WHERE host = ?", (key,))
                continue
            marks.append((key, host.highest_sent))
            if name in out.hosts:
                row = (key, encode(host.record))
                self.db.execute("INSERT OR REPLACE INTO hosts VALUES (?, ?)", row)
        self.db.executemany("INSERT OR REPLACE INTO marks VALUES (?, ?)", marks)

    def _with_whole_needs(self, job: SavedJob) -> SavedJob:
        spec = self.spec(job.id)
        return job._replace(needs=needs_of(spec)) if spec else job

    def _saved_operations(self) -> list[tuple[Operation, list[OperationStep]]]:
        found: dict[tuple[int, str], tuple[Operation, list[OperationStep]]] = {}
        rows = self.db.execute("SELECT uid, token, record FROM operations ORDER BY id")
        for uid, id, record in rows:
            if (uid, id) in found:
                found[uid, id][1].append(decode_as(OperationStep, record))
            else:
                found[uid, id] = decode_as(Operation, record), []
        return list(found.values())

    def _cache(self, job: int, spec: JobSpec, size: int) -> None:
        specs, sizes = self._specs, self._spec_bytes
        specs[job], sizes[job] = spec, size
        while len(specs) > _CACHED_SPECS or (
            len(specs) > 1 and sum(sizes.values()) > _CACHED_BYTES
        ):
            del specs[oldest := next(iter(specs))], sizes[oldest]

    def _check_or_create(self) -> None:
        (application,) = self.db.execute("PRAGMA application_id").fetchone()
        (version,) = self.db.execute("PRAGMA user_version").fetchone()
        if not self.db.execute("SELECT 1 FROM sqlite_master").fetchone():
            self.db.executescript(
                f"PRAGMA page_size = {_PAGE_BYTES}; BEGIN IMMEDIATE; {SCHEMA} "
                f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {SCHEMA_VERSION};"
            )
            record = ClusterRecord(cluster=random_name())
            self.db.execute("INSERT INTO cluster VALUES (1, ?)", (encode(record),))
            self.db.commit()
        elif application != APPLICATION_ID:
            raise UserError(
                f"{self.name} is not a nostray database; correct the path in `database`"
            )
        elif version > SCHEMA_VERSION:
            raise UserError(
                f"{self.name} has schema version {version}, and this release reads up to "
                f"{SCHEMA_VERSION}; upgrade nostray here, or restore an earlier backup"
            )
        self.db.executescript(LATER_TABLES)


def submit_token(token: str) -> str:
    return f"submit {token}"


def control_token(id: str) -> str:
    return f"control {id}"


def _make_private(path: Path) -> None:
    """Specs hold users' environments. SQLite gives its other files the mode of this one."""
    if not path.exists():
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
    for file in (path, Path(f"{path}-wal"), Path(f"{path}-shm")):
        if file.is_file() and file.stat().st_mode & 0o077:
            file.chmod(0o600)


def _edges(job: Job) -> _Edges:
    edges = job.unfinished.edges, job.held.edges, job.failed.edges, job.restarted.edges
    return (*edges, *(it.edges for it in job.holds)) if job.holds else edges


def _stretches(jobs: dict[int, Job], state: State) -> Iterator[tuple[_Edges | None, int, int]]:
    """The edges, or None for jobs that are over, and the first and last id that have them.

    A bulk operation leaves neighbours alike, and a statement costs more than the row it changes.
    """
    shared, first, last = None, 0, -1
    for id, job in jobs.items():
        edges = _edges(job) if id in state.jobs else None
        if id != last + 1 or edges != shared:
            if first <= last:
                yield shared, first, last
            shared, first = edges, id
        last = id
    if first <= last:
        yield shared, first, last
