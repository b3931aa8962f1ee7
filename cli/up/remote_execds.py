"""Starts a remote execd on each host of an allocation, admits it, and ends it.

A remote execd reads one line of JSON, its orders, and answers with one line. It then lasts until
its input ends, which it does when `up` is gone, however that came about.
"""

import json
import os
import select
import signal
import subprocess
import time
from contextlib import suppress
from typing import Any

from ...common.bootstrap import own_interpreter, python_command
from ...common.errors import UserError
from ..addresses import is_loopback, own_address_towards, resolve
from ..interpreter import self_contained_interpreter
from .allocation import WARNINGS, OuterJob, RemoteStart
from .children import await_any
from .cluster_dir import LOOPBACK, ClusterFolder
from .daemons import last_logged, wait_for_hosts

SUBMIT_HOST = "nostray-submit"
_PROGRAM = f"{__package__}.remote_execd"
_LOG = "outposts"
_ANSWER_SECONDS = 300.0
_STOP_SECONDS = 60.0


def address_facing(allocation: OuterJob) -> str:
    """Loopback, if every host of the allocation is this one."""
    unreachable = []
    for host in allocation.addresses.values():
        try:
            own = own_address_towards(ip := resolve(host))
            if own != ip and not is_loopback(own):
                return own
        except UserError:
            unreachable.append(host)
    if unreachable:
        raise UserError(
            f"cannot tell which of this host's addresses faces {unreachable[0]}; give --listen IP"
        )
    return LOOPBACK


class RemoteExecds:
    def __init__(self, folder: ClusterFolder, allocation: OuterJob) -> None:
        self._folder = folder
        self._launches = allocation.launches(python_command(_PROGRAM, self_contained_interpreter()))
        self._processes: list[subprocess.Popen[bytes]] = []

    def start(self, slots: int | None, backend: str, settings: dict[str, Any]) -> list[str]:
        """Returns what to tell the user, when every host takes work."""
        for number in WARNINGS:  # caught, since the user's command would inherit SIG_IGN
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda *_: None)
        node = self._folder.nodes[0]
        joining = {"cluster": node.cluster, "master": node.master, "master_key": node.master_key}
        for launch in self._launches:
            orders = {
                "host": launch.hosts[0] if launch.slots else None,
                "slots": slots or launch.slots,
                "backend": backend,
                "settings": joining | settings,
            }
            self._spawn(launch, orders)
        answers = self._admit_all()
        wait_for_hosts(self._folder, [answer["host"] for answer in answers], self._check)
        backends = " and ".join(sorted({answer["backend"] for answer in answers}))
        slots, gpus = (sum(answer[what] for answer in answers) for what in ("slots", "gpus"))
        return [
            f"{len(answers)} allocated hosts with {slots} slots and {gpus} GPUs between them, "
            f"contained by {backends}",
            *dict.fromkeys(line for answer in answers for line in answer["missing"]),
        ]

    def dismiss(self) -> None:
        """Whatever is still running after this is a descendant of ours, and is killed as one."""
        for process in self._processes:
            assert process.stdin
            with suppress(OSError):
                process.stdin.close()
        deadline = time.monotonic() + _STOP_SECONDS
        for process in self._processes:
            assert process.stdout
            # By its output: `up` reaps every child, so the pid may be another process's by now.
            await_any([process.stdout.fileno()], deadline - time.monotonic(), select.POLLHUP)

    def _spawn(self, launch: RemoteStart, orders: dict[str, Any]) -> None:
        with self._folder.file(_LOG, "log").open("ab") as log:
            try:
                process = subprocess.Popen(
                    launch.argv,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    env=launch.environment,
                    bufsize=0,
                    start_new_session=True,  # Ctrl-C is for the user's command
                )
            except OSError as error:
                raise UserError(
                    f"cannot run {launch.argv[0]}: {error.strerror}; put it on the job's PATH"
                ) from None
        self._processes.append(process)
        assert process.stdin
        with suppress(BrokenPipeError):  # its log will say why
            process.stdin.write(f"{json.dumps(orders)}\n".encode())

    def _admit_all(self) -> list[dict[str, Any]]:
        awaited = {host for launch in self._launches for host in launch.hosts}
        unread = {process.stdout.fileno(): b"" for process in self._processes if process.stdout}
        answers = []
        deadline = time.monotonic() + _ANSWER_SECONDS
        while awaited:
            if not (ready := await_any(list(unread), deadline - time.monotonic())):
                raise self._failure(f"{', '.join(sorted(awaited))} did not answer")
            for fd in ready:
                if not (data := os.read(fd, 1 << 16)):
                    raise self._failure(f"cannot start on {', '.join(sorted(awaited))}")
                *lines, unread[fd] = (unread[fd] + data).split(b"\n")
                # A task prolog or a login script may print lines of its own.
                for answer in (json.loads(line) for line in lines if line.startswith(b'{"host"')):
                    if "problem" in answer:
                        raise UserError(f"{answer['host']}: {answer['problem']}")
                    self._folder.admit(answer["host"], answer["key"])
                    awaited.discard(answer["host"])
                    answers.append(answer)
        return answers

    def _check(self) -> None:
        if any(process.poll() is not None for process in self._processes):
            raise self._failure("an execd ended as it started")

    def _failure(self, what: str) -> UserError:
        return UserError(
            f"{what}: {last_logged(self._folder, _LOG) or 'no message'}. Every host needs nostray "
            f"installed for {own_interpreter()[-1]}"
        )
