"""Hands mail to the host's sendmail, in a thread, so that a mailer that hangs delays nothing."""

import os
import queue
import signal
import subprocess
import threading

from ...common import log
from ...common.linux.syscalls import memfd_create

_SECONDS_FOR_EACH = 60.0
_MOST_WAITING = 2000
_LONGEST_COMPLAINT = 500
# The recipients come from the header, so nothing that a user wrote is on the command line.
_OPTIONS = ("-oi", "-t")


class Mailer:
    def __init__(self, timeout: float = _SECONDS_FOR_EACH) -> None:
        self._timeout = timeout
        self._waiting: queue.Queue[tuple[str, int, bytes]] = queue.Queue(_MOST_WAITING)
        self._thread = threading.Thread(target=self._work, name="mailer", daemon=True)

    def send(self, sendmail: str, job: int, message: bytes) -> None:
        try:
            self._waiting.put_nowait((sendmail, job, message))
            if not self._thread.is_alive():
                self._thread.start()
        except queue.Full:
            log.warning("mail was dropped", job=job, why=f"{sendmail} is too far behind")
        except RuntimeError as error:  # no thread could be made; the next mail tries again
            log.warning("mail must wait", job=job, why=error)

    def _work(self) -> None:
        while True:
            sendmail, job, message = self._waiting.get()
            try:
                problem = self._run(sendmail, message)
            except OSError as error:
                problem = f"cannot be run: {error.strerror}"
            if problem:
                log.warning("mail was not sent", job=job, why=f"{sendmail} {problem}")

    def _run(self, sendmail: str, message: bytes) -> str:
        """Returns what went wrong. Files stand in for pipes, which a delivery may keep open."""
        with open(memfd_create("mail"), "w+b") as text, open(memfd_create("said"), "w+b") as said:
            text.write(message)
            text.seek(0)
            child = subprocess.Popen(
                [sendmail, *_OPTIONS],
                stdin=text,
                stdout=said,
                stderr=said,
                cwd="/",
                env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
                start_new_session=True,
            )
            try:
                status = child.wait(self._timeout)
            except subprocess.TimeoutExpired:
                os.killpg(child.pid, signal.SIGKILL)  # not yet reaped, so the group is still its
                child.wait()
                return f"was killed after {self._timeout:g} s"
            complaint = os.pread(said.fileno(), _LONGEST_COMPLAINT, 0).decode(errors="replace")
            return f"ended with status {status}: {complaint.strip()}" if status else ""
