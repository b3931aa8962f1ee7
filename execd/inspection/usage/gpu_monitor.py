"""What each run's GPUs are doing, for listings, metrics and accounting.

The sampler runs only while some job has a GPU, since it keeps an admin from resetting one.
"""

import _socket
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress

from ....common import log
from ....common.daemon.loop import Loop
from ....common.gpus.reports import GpuReport, open_line, receive_reports, sampler_command
from ....common.ids import RunId
from ....common.protocol.tasks import Gpu, GpuUsage, Usage
from ....common.protocol.user_execd import RunView
from ...boundary.gpus import Gpus
from ...core.model import Run
from ...host.spool import Spool

_INTERVAL = 1.0
_STALE_SECONDS = 10.0
_HUNG_SECONDS = 60.0  # also the least time from one sampler's start to the next, after a failure
_SAVE_SECONDS = 30.0


class GpuMonitor:
    def __init__(self, loop: Loop, gpus: Gpus, spool: Spool, runs: Mapping[RunId, Run]) -> None:
        self._loop = loop
        self._gpus = gpus
        self._spool = spool
        self._runs = runs
        self._child: subprocess.Popen[bytes] | None = None
        self._line: _socket.socket | None = None
        self._latest: dict[str, Gpu] = {}  # by UUID
        self._totals: dict[RunId, GpuUsage] = {}
        self._heard_at = self._saved_at = self._next_start = 0.0
        self._ticking = False
        self.reconfigure()

    def reconfigure(self) -> None:
        if self._gpus.table.cards and not self._ticking:
            self._ticking = True
            self._loop.call_every(_INTERVAL, self._tick)

    def readings(self) -> list[Gpu]:
        """Of every GPU that this host gives out. Those that no job has are not measured."""
        held = self._runs_by_id()
        return [
            self._reading(id, gpu.name, id in held) for id, gpu in self._gpus.table.by_id.items()
        ]

    def jobs_by_gpu(self) -> dict[str, str]:
        held = self._runs_by_id()
        return {
            gpu.name: held[id].label for id, gpu in self._gpus.table.by_id.items() if id in held
        }

    def _runs_by_id(self) -> dict[str, RunId]:
        return {id: run.id for run in self._holders() for id in self._gpus.ids_of(run.devices)}

    def annotate(self, view: RunView) -> RunView:
        if not view.gpus or not (run := self._runs.get(view.run)):
            return view
        ids = self._gpus.ids_of(run.devices)
        readings = [self._reading(id, name, True) for id, name in zip(ids, view.gpus, strict=True)]
        view = view.replace(gpu_readings=readings, gpu_usage=self._totals.get(view.run))
        return view.replace(idle_for=0.0) if any(gpu.use for gpu in readings) else view

    def final_usage(self, run_id: RunId) -> Usage:
        run = self._runs.get(run_id)
        if not (run and run.devices.gpus and (total := self._total_of(run_id))):
            return Usage()
        self.save([run_id])  # a restart before the master has it would lose it
        self._totals.pop(run_id, None)
        return Usage(gpus=total)

    def save(self, runs: list[RunId] | None = None) -> None:
        self._saved_at = time.monotonic()
        for run in self._totals.keys() & (runs or self._totals):
            with suppress(OSError):
                self._spool.write(self._path(run), self._totals[run])

    def _path(self, run: RunId) -> str:
        return f"{self._spool.run_folder(run)}/gpu-usage"

    def _total_of(self, run: RunId) -> GpuUsage | None:
        return self._totals.get(run) or self._spool.read(GpuUsage, self._path(run))

    def _holders(self) -> list[Run]:
        if not self._gpus.table.by_id:
            return []
        return [run for run in self._runs.values() if run.devices.gpus and not run.gone]

    def _reading(self, id: str, name: str, held: bool) -> Gpu:
        if held and id in self._latest and time.monotonic() - self._heard_at < _STALE_SECONDS:
            return self._latest[id].replace(name=name, held=True)
        card = next((card for card in self._gpus.table.cards if card.uuid == id), Gpu(name=name))
        return card.replace(name=name, held=held, use=None, memory=None, power=None)

    def _tick(self) -> None:
        now = time.monotonic()
        if self._line:
            if not self._holders():
                self._stop()
            elif now - self._heard_at > _HUNG_SECONDS:
                log.warning("the GPU driver does not answer; GPU use is unknown")
                self._stop()
        # One that SIGKILL has not ended is stuck in the driver, as the next would be.
        elif not self._child or self._child.poll() is not None:
            self._child = None
            if self._holders() and now >= self._next_start:
                self._start()

    def _start(self) -> None:
        self._heard_at = time.monotonic()
        try:
            self._line, theirs = open_line()
            try:
                self._loop.watch(self._line.fileno(), self._receive)
                self._child = subprocess.Popen(
                    sampler_command(_INTERVAL),
                    stdin=theirs.fileno(),
                    start_new_session=True,  # without execd's priority
                )
            finally:
                theirs.close()
        except OSError as error:
            log.warning("cannot start the GPU sampler", problem=error)

    def _stop(self) -> None:
        assert self._line
        self._loop.unwatch(self._line.fileno())
        self._line.close()
        self._line, self._latest = None, {}
        if self._child:
            self._child.kill()

    def _receive(self) -> None:
        assert self._line
        reports, ended = receive_reports(self._line)
        if reports:
            self._take(reports[-1])
        if ended:
            if not self._latest:
                self._next_start = time.monotonic() + _HUNG_SECONDS
            self._stop()

    def _take(self, report: GpuReport) -> None:
        if report.problem:
            log.warning("cannot sample the GPUs", problem=report.problem)
        now = time.monotonic()
        span = min(now - self._heard_at, _STALE_SECONDS) if self._latest else 0.0
        self._heard_at, self._latest = now, {gpu.uuid: gpu for gpu in report.gpus}
        holders = [run for run in self._holders() if not run.kill]
        for run in holders:
            for gpu in filter(None, map(self._latest.get, self._gpus.ids_of(run.devices))):
                sample = GpuUsage.of(gpu, span)
                self._totals[run.id] = (self._total_of(run.id) or GpuUsage()).plus(sample)
        if now - self._saved_at > _SAVE_SECONDS:
            self.save()
