"""The autopsy's child. It publishes after each stage, so a stage that hangs costs only itself.

Shepherds of earlier releases start `main` too: its name and its arguments must stay.
"""

import _socket
import encodings.utf_16
import encodings.utf_32  # noqa: F401
import os
import re
import resource
import sys
import time
import warnings
from collections.abc import Callable

from ...common.channel import Channel
from ...common.jobs.autopsy import ranges
from ...common.linux import procfs, syscalls
from ...common.linux.files import read_number, read_to_end
from ...common.protocol.autopsy import AutopsyResult, Subject
from ...common.records import decode_as
from ...common.text import printable
from ..start.child_setup import switch_user
from ..watch.output import TAIL_BYTES, open_regular
from . import buffers, graph, report
from .cause import LikelyCause, find_cause
from .evidence import processes
from .evidence.channels import Channels
from .evidence.waits import explain_waits
from .memory import Reader
from .model import CodeOrigin, Kind, Process, Thread
from .stacks import go, java, loops, node
from .stacks.native import NativeStacks
from .stacks.python import py_spy
from .stacks.python.runtime import find_interpreter, is_python
from .stacks.python.threads import PythonProcess

_MOST_MEMORY = 2 << 30
_LONGEST_PROMPT = 80
_MOST_TAILS = 6
_DEATH = re.compile(
    rb"^(Exception in thread |thread '.*panicked at |Process \S+:(?=\r?\nTraceback)).*",
    re.MULTILINE,
)
_LAST_SHARE = 0.8  # of the time, after which no further process is read
_PRESERVING_SECONDS = 0.25
_ENDED = "The autopsy outlasted {}."


def main() -> None:
    seconds = float(sys.argv[1])
    subject_fd, findings_fd, access_fd = map(int, sys.argv[2:5])
    syscalls.set_title("nostray-autopsy")
    warnings.simplefilter("ignore")  # those about the job's source would quote it, unescaped
    subject = decode_as(Subject, read_to_end(subject_fd))
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if not 0 <= resource.getrlimit(resource.RLIMIT_DATA)[0] < _MOST_MEMORY:
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, _MOST_MEMORY))
    findings = Channel(_socket.socket(fileno=findings_fd))
    reader = Reader(_socket.socket(fileno=access_fd))
    for fd in (findings_fd, access_fd):
        os.set_inheritable(fd, False)
    Autopsy(subject, reader, findings.send, seconds).take()
    os._exit(0)


class Autopsy:
    def __init__(
        self,
        subject: Subject,
        reader: Reader,
        publish: Callable[[AutopsyResult], None],
        seconds: float,
    ) -> None:
        # While this interpreter started, a shell may have begun its next command.
        self._had_first = subject.first_pid in subject.pids
        present = [pid for pid in subject.pids if procfs.stat_of(pid)]
        self._subject = subject = subject.replace(pids=procfs.with_descendants(present))
        self._reader = reader
        self._publish = publish
        self._deadline = time.monotonic() + seconds * _LAST_SHARE
        self._tails = {"Last output": subject.tail}
        self._remarks: dict[str, list[int]] = {}  # the processes, by what there is to say of them
        self._tree = processes.list_processes(subject.pids, subject.first_pid, subject.reaper)

    def take(self) -> None:
        """Changes this process's user to the job's owner, before it reads what the job controls."""
        subject, tree = self._subject, self._tree
        self._report("The processes could not be read in time.")
        self._channels = channels = Channels(
            tree, subject.output_links, {os.getpid(), subject.reaper}
        )
        if subject.owner:
            parent = os.getppid()
            switch_user(subject.owner)
            syscalls.die_with(parent)
        processes.watch(tree, self._reader)
        self._for_each(tree, self._open)
        for path in dict.fromkeys(subject.output_files):
            self._tails[f"Last output in {printable(path)}"] = _read_tail(path)
        channels.prompt = next(filter(None, map(_prompt_in, self._tails.values())), "")
        explain_waits(tree, channels)
        readable = [process for process in self._most_telling_first() if process.memory.readable]
        self._native = NativeStacks(self._reader)
        self._report("No stack could be read in time.")
        self._preserve_until = time.monotonic() + _PRESERVING_SECONDS
        self._for_each([each for each in readable if not java.is_java(each)], self._preserve)
        self._for_each([each for each in readable if is_python(each)], self._add_python)
        self._for_each([each for each in readable if java.is_java(each)], self._add_java)
        self._report("Native stacks could not be read: that failed, or took too long.")
        self._for_each(
            [it for it in self._most_telling_first() if it.memory.readable], self._add_native
        )
        self._for_each(readable, node.link_to_threads)
        self._for_each(readable, self._add_unwritten)
        self._for_each(readable, loops.find_loops)
        self._report()

    def _for_each(self, chosen: list[Process], step: Callable[[Process], None]) -> None:
        for process in chosen:
            if time.monotonic() > self._deadline:
                self._remark(process, "There was no time to read all of {}.")
                continue
            try:
                step(process)
            except Exception as error:  # a job's memory can be anything; the other processes count
                self._remark(process, f"Reading {{}} failed ({type(error).__name__}).")

    def _remark(self, process: Process, sentence: str) -> None:
        """Whatever failed on a process that has ended, the end is why."""
        sentence = _ENDED if processes.has_ended(process) else sentence
        self._remarks.setdefault(sentence, []).append(process.pid)

    def _most_telling_first(self) -> list[Process]:
        """One of each kind of standstill before the second of any, in case time runs out."""
        groups = graph.alike([process.main for process in self._tree])
        turns = {each.process: turn for group in groups for turn, each in enumerate(group)}
        return sorted(turns, key=turns.__getitem__)

    def _open(self, process: Process) -> None:
        if processes.users_of(process) - {os.getuid()}:  # root, too, reads only its own
            self._remark(
                process, "The memory of {} is another user's: try `nostray autopsy --pid`."
            )
            return
        processes.open_memory(process, self._reader)
        if not process.memory.readable and processes.has_memory(process):
            scope = read_number("/proc/sys/kernel/yama/ptrace_scope")
            why = "it has changed its group, or made itself private"
            if scope and process.mappings:
                why = f"kernel.yama.ptrace_scope is {scope}; ask as root"
                why += ", or start it under `nostray run`" if scope == 1 else ""
            self._remark(process, f"The memory and stacks of {{}} could not be read: {why}.")

    def _preserve(self, process: Process) -> None:
        if time.monotonic() < self._preserve_until:
            self._native.preserve(process, may_stop=not self._subject.suspended)

    def _add_unwritten(self, process: Process) -> None:
        if held := buffers.held_by_c_library(process):
            self._remark(process, "Output of {} is still in a buffer; `stdbuf -oL` prevents that.")
            if held not in self._tails.values() and len(self._tails) < _MOST_TAILS:
                self._tails[f"Unwritten output of process {process.pid}"] = held
        elif process.main.wait.kind != Kind.REMOTE and buffers.may_hold_output(process):
            self._remark(process, "Output of {} may still be in a buffer, as it has no terminal.")

    def _add_python(self, process: Process) -> None:
        if interpreter := find_interpreter(process):
            PythonProcess(process, interpreter, self._channels).add_stacks()
        elif not py_spy.add_stacks(process):
            remedy = "for a Python other than 3.8 to 3.14, pip install 'nostray[stacks]'"
            self._remark(process, f"No Python stacks of {{}}: {remedy}.")

    def _add_java(self, process: Process) -> None:
        if self._subject.suspended or process.main.state in "Tt" or not java.add_threads(process):
            self._remark(process, "The JVM in {} gave no thread dump.")

    def _add_native(self, process: Process) -> None:
        threads = [each for each in process.living_threads if _needs_native_stack(each)]
        self._native.add(process, threads, may_stop=not self._subject.suspended)
        if go.is_go(process) and (image := self._native.image_of(process)):
            with image:
                if not go.add_goroutines(process, image, self._channels):
                    self._remark(process, "No goroutines of {}: it was linked without symbols.")
        own = [each for each in process.main.frames if each.origin == CodeOrigin.OWN]
        if not self._native.available:
            remedy = "install libdw (libdw1 on Debian, elfutils-libs on RHEL)"
            self._remark(process, f"No native stacks of {{}}: {remedy}.")
        elif own and not any(frame.line for frame in own):
            self._remark(process, "No lines for {}: build it with -g, and do not strip it.")

    def _job_has_ended(self) -> bool:
        first = [each for each in self._tree if each.pid == self._subject.first_pid]
        return all(map(processes.has_ended, first if self._had_first else self._tree))

    def _report(self, unfinished: str = "") -> None:
        subject = self._subject
        if subject.suspended:
            cause = LikelyCause("the job is suspended")
        else:
            cause = find_cause(self._tree, subject.first_pid, subject.parallel)
            if self._job_has_ended():
                why = "the job ended during its autopsy. What follows was read before that"
                cause = LikelyCause(why, involved=cause.culprits + cause.involved)
            for process in {each.process for each in cause.culprits}:
                if processes.has_ended(process):
                    self._remark(process, _ENDED)
            if cause.culprits:
                cause.text += next(filter(None, map(_death_in, self._tails.values())), "")
        notes = [*subject.notes, *([unfinished] if unfinished else [])]
        for sentence, pids in self._remarks.items():
            noun = "process" if len(set(pids)) == 1 else "processes"
            notes.append(sentence.replace("{}", f"{noun} {ranges(pids)}"))
        self._publish(report.write(subject, self._tree, cause, notes, self._tails))


def _needs_native_stack(thread: Thread) -> bool:
    """The JVM's own code has no unwind tables, and its dump has said all."""
    in_jvm = thread.frames and java.is_java(thread.process)
    return thread.noun == "thread" and not in_jvm and thread.wait.kind != Kind.REMOTE


def _prompt_in(tail: bytes) -> str:
    return printable(tail.rpartition(b"\n")[2][-_LONGEST_PROMPT:].strip())


def _death_in(tail: bytes) -> str:
    """A thread or a worker that has died is in no graph, but its runtime has said so."""
    found = _DEATH.search(tail)
    line = found and printable(found[0][:_LONGEST_PROMPT].rstrip(b": \r"))
    return f'. Its output tells of an earlier failure: "{line}"' if found else ""


def _read_tail(path: bytes) -> bytes:
    fd = open_regular(path)
    if fd is None:
        return b""
    return os.pread(fd, TAIL_BYTES, max(0, os.fstat(fd).st_size - TAIL_BYTES))
