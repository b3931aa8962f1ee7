"""The one table of what each ending reads as, in every command and in DRMAA.

Only a first process that exited with 0, in a tree that nothing ended, reads as success anywhere.
"""

from ..common.protocol.tasks import LaunchStep, Reason, TaskResult
from ..common.signals import signal

KILLED = 128 + signal.SIGKILL
TERMINATED = 128 + signal.SIGTERM
TIMED_OUT, OWN_FAILURE = 124, 125
EXITED, SIGNALED, ABORTED = 0x100, 0x200, 0x800  # libdrmaa/status.c takes these apart

OWN = None  # as a status: the first process's, as a shell shows it

_ENDED = "100 : assumedly after job"
_OVER_LIMIT = "37  : qmaster enforced h_rt, h_cpu, or h_vmem limit"
_AGAIN = "25  : rescheduling"
_BEFORE_JOB = "1   : assumedly before job"
# `status` is that of qrsh, and the exit_status of qacct and DRMAA; `if_none` stands in for an own
# status that is 0 or unknown. `failed` is qacct's, and `drmaa` the kind of status there.
# fmt: off
_TABLE: dict[str, tuple[int | None, int, int | None, int | None, str, int]] = {
    #                      status  if_none     nostray run  -sync   failed       drmaa
    Reason.EXIT:          (OWN,    0,          OWN,         OWN,    "0",         EXITED),
    Reason.SIGNAL:        (OWN,    TERMINATED, OWN,         1,      _ENDED,      SIGNALED),
    Reason.OUT_OF_MEMORY: (KILLED, KILLED,     KILLED,      KILLED, _OVER_LIMIT, SIGNALED),
    Reason.TIME_LIMIT:    (OWN,    KILLED,     TIMED_OUT,   1,      _OVER_LIMIT, SIGNALED),
    Reason.HUNG:          (OWN,    KILLED,     TIMED_OUT,   1,      _ENDED,      SIGNALED),
    Reason.LAUNCH_FAILED: (OWN,    1,          OWN,         1,      _BEFORE_JOB, ABORTED),
    Reason.RESCHEDULED:   (OWN,    KILLED,     OWN_FAILURE, 1,      _AGAIN,      ABORTED),
}
# Deleted; lost with its shepherd, host or lease; or for a reason of a later release.
_ANY_OTHER =              (OWN,    KILLED,     OWN_FAILURE, 1,      _ENDED,      ABORTED)
# fmt: on
_APPLICATION_ERROR = 100
_FAILED_BY_CODE = {99: _AGAIN, _APPLICATION_ERROR: "30  : application error returned"}
_FAILED_BY_STEP = {
    LaunchStep.HOOK: "10  : in pestart",
    LaunchStep.STREAMS: "26  : opening input/output file",
    LaunchStep.PROGRAM: "27  : searching requested shell",
    LaunchStep.DIRECTORY: "28  : changing into working directory",
}
FAILED_TEXTS = {
    int(text.split()[0]): text
    for text in (
        _ENDED,
        _OVER_LIMIT,
        _BEFORE_JOB,
        *_FAILED_BY_CODE.values(),
        *_FAILED_BY_STEP.values(),
    )
}


class Ending:
    """One row of the table, filled in from a result. With none, it was deleted as it waited."""

    def __init__(self, result: TaskResult | None) -> None:
        self._result = result = result or TaskResult(reason=Reason.DELETED)
        known = result.exit_code is not None or result.signal is not None
        row = _TABLE.get(result.reason, _ANY_OTHER)
        if result.reason == Reason.EXIT and not known:
            row = _ANY_OTHER
        status, if_none, run, sync, self.failed, self.drmaa = row
        own = (result.shell_status if known else 0) or if_none
        self.status = status or own
        self.run_status = run or own
        self.sync_status = sync or own
        self.signal = signal.SIGKILL if status == KILLED else result.signal
        if result.reason == Reason.LAUNCH_FAILED:
            self.failed = _FAILED_BY_STEP.get(result.failed_step, self.failed)
            self.run_status = result.exit_code or OWN_FAILURE
        elif result.reason == Reason.EXIT:
            self.failed = _FAILED_BY_CODE.get(own, self.failed)
            self.drmaa = ABORTED if own == _APPLICATION_ERROR else self.drmaa
        elif result.reason == Reason.TIME_LIMIT and self.signal == signal.SIGUSR1:
            self.failed = _ENDED  # Grid Engine does not count s_rt as enforced
        if self.drmaa == SIGNALED and self.signal is None:  # it exited before the kill reached it
            self.drmaa = ABORTED

    @property
    def succeeded(self) -> bool:
        return self.status == 0

    @property
    def explanation(self) -> str:
        """What the status does not say; empty after an ordinary ending."""
        result = self._result
        if result.reason in (Reason.EXIT, Reason.SIGNAL):
            return ""
        summary = f"{result.reason}: {result.detail}" if result.detail else result.reason
        return f"{summary}\n{result.autopsy.expandtabs()}".rstrip()
