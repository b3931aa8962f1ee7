"""The holder's ExecStop: a last execd, which takes no work, ends every run and tells the master."""

import signal
import time
from pathlib import Path

from ..common import log
from ..common.config import load_settings
from ..common.errors import UserError
from ..common.protocol.master_execd import Kill
from ..common.protocol.tasks import Reason
from .config import ExecdSettings
from .core.events import HealthChecked
from .daemon import Execd
from .host.paths import HostPaths
from .tasks.teardown import end_all_runs

# Together, the limit and the sweep must fit in the unit's TimeoutStopSec.
_GRACE_SECONDS = 10.0
_LIMIT_SECONDS = 45.0
_SWEEP_SECONDS = 10.0
_CONNECT_SECONDS = 5.0
_POLL_SECONDS = 0.05
_CAUSE = "the host shut down, or the holder of its jobs was stopped"


def end_jobs(config_path: Path) -> bool:
    """False if something outlasts SIGKILL. What the master does not hear stays in the spool."""
    host_paths = HostPaths(load_settings(ExecdSettings, config_path))
    if not (host_paths.holder and host_paths.holder.holds_us()):
        raise UserError(
            "only the holder's unit may run this; to end every job on this host, run "
            "`systemctl stop nostray-jobs`"
        )
    try:
        _end_and_report(Execd(config_path))
    finally:
        emptied = end_all_runs(host_paths, _CAUSE, _SWEEP_SECONDS)
    return emptied


def _end_and_report(execd: Execd) -> None:
    executor, began = execd.executor, time.monotonic()
    executor.reconfigure(executor.settings.replace(sick_retry=2 * _LIMIT_SECONDS))
    executor.handle(HealthChecked(_CAUSE))  # what is dispatched meanwhile goes back to the queue
    for run in list(executor.core.runs):
        kill = Kill(run=run, reason=Reason.HOST_LOST, detail=_CAUSE)
        executor.handle(kill.replace(signal=int(signal.SIGTERM), grace=_GRACE_SECONDS))

    def stop_when_done() -> None:
        waited, runs = time.monotonic() - began, executor.core.runs.values()
        if execd.master.registered:
            done = not runs  # the master has stored each end, and said to forget it
        else:
            done = waited > _CONNECT_SECONDS and all(run.gone for run in runs)
        if done or waited > _LIMIT_SECONDS:
            execd.loop.stop()

    execd.loop.call_every(_POLL_SECONDS, stop_when_done)
    execd.run()
    if executor.core.runs:
        log.warning("the master will hear of these when execd starts", runs=len(executor.core.runs))
