"""What execd keeps on disk, so that the next execd can carry on.

    state               the spool's id, its generation and the mark
    runs/RUN/           allocation, ending, lease, script, pe_hostfile, TASK.result, TASK.stop
                        and ID.spec, if it is large: the job's runs link to one, and one script;
                        after an ssh login, the files of common/jobs/login_files.py
    wills/              each qrsh client's disconnect action
    damaged/            files that could not be read, set aside

Only `state` is synced. The rest has to outlive execd but not the kernel: after a reboot the runs
are lost in any case.
"""

import errno
import functools
import os
import struct
import time
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary
from zlib import crc32

from ...common import log
from ...common.daemon.locks import lock_for_life
from ...common.errors import UserError
from ...common.ids import Name, RunId, random_name, run_ids
from ...common.jobs.stopping import NEVER
from ...common.linux.files import list_folder, write_all
from ...common.protocol.execd_shepherd import Stop
from ...common.protocol.jobs import JobSpec, User
from ...common.protocol.master_execd import Dispatch, Kill
from ...common.protocol.tasks import Reason, TaskResult
from ...common.records import FormatError, NewerFormatError, Record, decode_as, encode
from ..core.events import Found
from ..core.model import Allocation

R = TypeVar("R", bound=Record)

_RESULT_SUFFIX = ".result"
_STOP_SUFFIX = ".stop"
_STATE_BYTES = 512  # padded, so that it is rewritten in place, in one sector, on a full disk too
_STATE_HEADER = struct.Struct(">HI")  # the length and the checksum
_ENDED_ALLOCATION = "allocation.ended"
PROBE_BYTES = 1 << 16
_UNWRITABLE = (errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.EIO)
_ACL_VERSION, _ACL_ENTRY, _NO_ID = struct.pack("<I", 2), struct.Struct("<HHI"), 0xFFFFFFFF


class SpoolState(Record):
    cluster: str
    host: str
    spool_id: str
    generation: int
    mark: int


class Ending(Record):
    kill: Kill
    sent_back: bool = False
    deadline: float | None = None  # for SIGKILL, on CLOCK_BOOTTIME


class TaskStop(Record):
    stop: Stop
    deadline: float


class Lease(Record):
    until: float


class Spool:
    def __init__(self, root: str) -> None:
        self.root = root
        self.disconnect_actions = f"{root}/wills"
        self._generation_stored = True
        self._specs: WeakValueDictionary[str, JobSpec] = WeakValueDictionary()

    def lock(self) -> None:
        try:
            self.make_folders()
        except OSError as error:  # the probe will say so, and the host's jobs can still be killed
            if error.errno not in _UNWRITABLE or not os.path.isdir(self.root):
                raise
        lock_for_life(
            Path(self.root), f"another execd is using the spool {self.root}; stop that one first"
        )

    def make_folders(self) -> None:
        # Owners pass through to their own scripts, and can list nothing.
        for folder, mode in (
            (self.root, 0o711),
            (f"{self.root}/runs", 0o711),
            (self.disconnect_actions, 0o700),
        ):
            os.makedirs(folder, mode, exist_ok=True)

    def begin_generation(self, cluster: str, host: str) -> SpoolState:
        path = f"{self.root}/state"
        state = self._read_state(path) or SpoolState(
            cluster=cluster, host=host, spool_id=random_name(), generation=0, mark=0
        )
        if (state.cluster, state.host) != (cluster, host):
            raise UserError(
                f"the spool {self.root} belongs to host {state.host} of cluster {state.cluster}; "
                "correct `host` and `cluster`, or give this execd an empty spool"
            )
        self._state = state.replace(generation=state.generation + 1)
        self._generation_stored = False
        with suppress(OSError):  # the probe tries again, and the host is sick until that works
            self.write_mark(state.mark)
        return self._state

    def write_mark(self, mark: int) -> None:
        self._state = self._state.replace(mark=mark)
        data = encode(self._state)
        fd = os.open(f"{self.root}/state", os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.write(fd, (_STATE_HEADER.pack(len(data), crc32(data)) + data).ljust(_STATE_BYTES))
            os.fdatasync(fd)
        finally:
            os.close(fd)
        if not self._generation_stored:
            _sync_folder(self.root)  # the file may be new
            self._generation_stored = True

    def probe(self) -> None:
        """Raises OSError unless a new run's files would fit."""
        self.make_folders()
        if not self._generation_stored:
            self.write_mark(self._state.mark)
        path = f"{self.root}/probe"
        try:
            _write(path, bytes(PROBE_BYTES))
        finally:
            with suppress(OSError):
                os.unlink(path)

    def run_folder(self, run: RunId) -> str:
        return f"{self.root}/runs/{run}"

    def script_path(self, run: RunId) -> str:
        return f"{self.run_folder(run)}/script"

    def hostfile_path(self, run: RunId) -> str:
        return f"{self.run_folder(run)}/pe_hostfile"

    def result_path(self, run: RunId, task: Name) -> str:
        return f"{self.run_folder(run)}/{task}{_RESULT_SUFFIX}"

    def hook_log(self, run: RunId, hook: Name) -> str:
        return f"{self.run_folder(run)}/{hook}.log"

    def write_run(self, allocation: Allocation, is_head: bool) -> None:
        """The allocation goes last: where it stands whole, the rest does."""
        dispatch = allocation.dispatch
        folder = self.run_folder(dispatch.run)
        with suppress(FileExistsError):
            os.mkdir(folder, 0o711)
        if dispatch.spec_id:
            self._link_from_sibling(dispatch, ["script"] * is_head)
        script = self.script_path(dispatch.run)
        # A running shell reads its script as it goes, so one that is still there is left alone.
        if is_head and dispatch.spec.script is not None and not os.path.exists(script):
            _write(script, dispatch.spec.script, 0o500, dispatch.owner)
        if dispatch.parallel_environment:
            lines = (
                f"{grant.peer.host} {grant.slots} {dispatch.queue}@{grant.peer.host} UNDEFINED\n"
                for grant in dispatch.grants
            )
            _write(self.hostfile_path(dispatch.run), "".join(lines).encode(), 0o644)
        if dispatch.spec_id:
            if not os.path.exists(path := self._spec_path(dispatch.run, dispatch.spec_id)):
                self.write(path, dispatch.spec)
            slim = dispatch.replace(spec=JobSpec(name=dispatch.spec.name))
            allocation = allocation.replace(dispatch=slim)
        self.write(f"{folder}/allocation", allocation)

    def write_for(self, reader: User | None, path: str, data: bytes) -> None:
        """For that user to read, or else for all."""
        _write(f"{path}.new", data, 0o400 if reader else 0o644, reader)
        os.rename(f"{path}.new", path)

    def _spec_path(self, run: RunId, spec_id: Name) -> str:
        return f"{self.run_folder(run)}/{spec_id}.spec"

    def _link_from_sibling(self, dispatch: Dispatch, others: list[str]) -> None:
        """The spec is written after the script, so a run that has the one has all of the other."""
        spec, folder = f"{dispatch.spec_id}.spec", self.run_folder(dispatch.run)
        for run in self.list_runs():
            sibling = self.run_folder(run)
            if run.job == dispatch.run.job and os.path.exists(f"{sibling}/{spec}"):
                for name in (*others, spec):
                    with suppress(OSError):  # it is being dropped; a copy will do
                        os.link(f"{sibling}/{name}", f"{folder}/{name}")
                return

    def _with_whole_spec(self, allocation: Allocation | None) -> Allocation | None:
        if allocation is None or not (id := allocation.dispatch.spec_id):
            return allocation
        path = self._spec_path(allocation.dispatch.run, id)
        if not (spec := self._specs.get(id) or self.read(JobSpec, path)):
            return None
        self._specs[id] = spec
        return allocation.replace(dispatch=allocation.dispatch.replace(spec=spec))

    def write_ending(self, kill: Kill, sent_back: bool, deadline: float) -> None:
        folder = self.run_folder(kill.run)
        try:
            self.write(
                f"{folder}/ending", Ending(kill=kill, sent_back=sent_back, deadline=deadline)
            )
        except OSError:
            os.rename(f"{folder}/allocation", f"{folder}/{_ENDED_ALLOCATION}")  # needs no space

    def write_task_stop(self, run: RunId, task: Name, stop: Stop, deadline: float) -> None:
        record = TaskStop(stop=stop, deadline=deadline)
        self.write(f"{self.run_folder(run)}/{task}{_STOP_SUFFIX}", record)

    def write_lease(self, run: RunId, until: float) -> None:
        _write(f"{self.run_folder(run)}/lease", encode(Lease(until=until)), in_place=True)

    def write_result(self, run: RunId, task: Name, result: TaskResult) -> None:
        # Even if the run's folder was deleted: only this file keeps the task from starting again.
        with suppress(FileExistsError):
            os.mkdir(self.run_folder(run), 0o711)
        _write(self.result_path(run, task), encode(result))

    def read_result(self, run: RunId, task: Name) -> tuple[bool, TaskResult | None]:
        """Whether the task ever began, and its result if it left one."""
        try:
            with open(self.result_path(run, task), "rb", buffering=0) as file:
                return True, decode_as(TaskResult, file.read())
        except (FileNotFoundError, NotADirectoryError):
            return False, None
        except (OSError, FormatError):
            return True, None

    def holds_result(self, run: RunId, task: Name) -> bool:
        """More than the one byte with which a shepherd claims room."""
        try:
            return os.stat(self.result_path(run, task)).st_size > 1
        except OSError:
            return False

    def has_run(self, run: RunId) -> bool:
        return os.path.isdir(self.run_folder(run))

    def drop_run(self, run: RunId) -> None:
        """The allocation goes first: left without its results, it would look yet to be started."""
        folder = self.run_folder(run)
        for name in sorted(os.listdir(folder), key=lambda name: name != "allocation"):
            os.unlink(f"{folder}/{name}")
        os.rmdir(folder)

    def list_runs(self) -> list[RunId]:
        return run_ids(list_folder(f"{self.root}/runs"))

    def read_run(self, run: RunId) -> tuple[Found, list[Name]]:
        """The run's own records, and the tasks that have a result file."""
        folder = self.run_folder(run)
        try:
            names = os.listdir(folder)
        except OSError as error:
            if not isinstance(error, FileNotFoundError):
                self.set_aside(folder, error)
            return Found(run), []
        name = "allocation" if "allocation" in names else _ENDED_ALLOCATION
        found = Found(run, self._with_whole_spec(self.read(Allocation, f"{folder}/{name}")))
        if lease := self.read(Lease, f"{folder}/lease"):
            found.lease_until = lease.until
        if ending := self.read(Ending, f"{folder}/ending"):
            found.kill, found.sent_back = ending.kill, ending.sent_back
            found.deadline = ending.deadline or NEVER
        elif "ending" in names or _ENDED_ALLOCATION in names:
            found.kill = Kill(run=run, reason=Reason.JOB_GONE)
        tasks = []
        for name in names:
            with suppress(ValueError):
                if name.endswith(_RESULT_SUFFIX):
                    tasks.append(Name(name.removesuffix(_RESULT_SUFFIX)))
                elif name.endswith(_STOP_SUFFIX) and (
                    it := self.read(TaskStop, f"{folder}/{name}")
                ):
                    found.task_stops[Name(name.removesuffix(_STOP_SUFFIX))] = it.stop, it.deadline
        return found, tasks

    def write(self, path: str, record: Record) -> None:
        _write(f"{path}.new", encode(record))
        os.rename(f"{path}.new", path)

    def read(self, kind: type[R], path: str) -> R | None:
        try:
            return decode_as(kind, Path(path).read_bytes())
        except FileNotFoundError:
            return None
        except (OSError, FormatError) as error:
            self.set_aside(path, error)
            return None

    def _read_state(self, path: str) -> SpoolState | None:
        """Only this file, under its checksum, can say that the spool is a later release's."""
        try:
            data = Path(path).read_bytes()
            size, checksum = _STATE_HEADER.unpack_from(data)
            data = data[_STATE_HEADER.size :][:size]
            if crc32(data) != checksum:
                raise FormatError("the checksum is wrong")
            return decode_as(SpoolState, data)
        except FileNotFoundError:
            return None
        except NewerFormatError as error:
            raise UserError(f"{path}: {error}") from None
        except (OSError, FormatError, struct.error) as error:
            self.set_aside(path, error)
            return None

    def set_aside(self, path: str, problem: Exception) -> None:
        name = os.path.relpath(path, self.root).replace("/", "-")
        target = f"{self.root}/damaged/{name}.{time.time_ns()}"
        log.error("set a damaged spool file aside", path=path, moved_to=target, problem=problem)
        with suppress(OSError):
            os.makedirs(os.path.dirname(target), 0o700, exist_ok=True)
            os.rename(path, target)


def _sync_folder(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def _let_read(fd: int, user: User) -> None:
    """By an access control list: a file's owner could make it writable, and fill the spool."""
    read_and_run = 0o5
    entries = (
        (0x01, read_and_run, _NO_ID),  # the file's owner
        (0x02, read_and_run, user.uid),
        (0x04, 0, _NO_ID),  # its group
        (0x10, read_and_run, _NO_ID),  # the mask
        (0x20, 0, _NO_ID),  # others
    )
    acl = _ACL_VERSION + b"".join(_ACL_ENTRY.pack(*entry) for entry in entries)
    try:
        os.setxattr(fd, "system.posix_acl_access", acl)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        _warn_of_no_acls()
        os.fchown(fd, user.uid, user.gid)  # any mode that let the user in would let others read it


@functools.cache
def _warn_of_no_acls() -> None:
    log.warning("the spool's file system has no POSIX ACLs, so a job can write to its script there")


def _write(
    path: str, data: bytes, mode: int = 0o600, reader: User | None = None, in_place: bool = False
) -> None:
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | (0 if in_place else os.O_TRUNC), mode)
    try:
        if reader and os.geteuid() == 0:
            _let_read(fd, reader)
        write_all(fd, data)
    finally:
        os.close(fd)
