"""execd's status, for Prometheus."""

from collections.abc import Callable, Iterator

from prometheus_client.core import GaugeMetricFamily, Metric

from ...common.daemon.loop import Loop
from ...common.daemon.metrics import gauge_by_label, serve_metrics
from ...common.protocol.user_execd import ExecdStatus

_UPDATE_SECONDS = 2.0
_GPU_GAUGES = {
    "held": ("1 while a job has it. The others are measured only then.", "held"),
    "use_ratio": ("The part of the time that it works.", "use"),
    "memory_bytes": ("Its memory in use.", "memory"),
    "power_watts": ("The power that it draws.", "power"),
}


class Metrics:
    def __init__(self, loop: Loop, address: str, describe: Callable[[], ExecdStatus]) -> None:
        self._describe = describe
        self._update()
        loop.call_every(_UPDATE_SECONDS, self._update)
        serve_metrics(address, self._collect)

    def _update(self) -> None:
        self._status = self._describe()

    def _collect(self) -> Iterator[Metric]:
        status = self._status
        gauges = {
            "resident_bytes": ("Resident memory.", status.rss),
            "uptime_seconds": ("It stands still if the event loop does.", status.uptime),
            "longest_pause_seconds": ("Longest turn of the event loop.", status.longest_pause),
            "connected": ("1 while the master answers.", int(not status.master_problem)),
            "sick": ("1 while the host has taken itself out of service.", int(bool(status.sick))),
            "stuck_runs": ("Runs with a process that SIGKILL has not ended.", status.stuck_runs),
        }
        for name, (text, value) in gauges.items():
            yield GaugeMetricFamily(f"nostray_execd_{name}", text, value)
        yield gauge_by_label("nostray_execd_runs", "Runs in each phase.", "phase", status.phases)
        yield gauge_by_label(
            "nostray_execd_table_size", "Entries in memory.", "table", status.sizes
        )
        if status.gpus:
            yield from _gpu_gauges(status)


def _gpu_gauges(status: ExecdStatus) -> Iterator[Metric]:
    for name, (text, field) in _GPU_GAUGES.items():
        family = GaugeMetricFamily(
            f"nostray_execd_gpu_{name}", text, labels=["gpu", "uuid", "job_id"]
        )
        for gpu in status.gpus:
            if (value := getattr(gpu, field)) is not None:
                family.add_metric([gpu.name, gpu.uuid, status.gpu_jobs.get(gpu.name, "")], value)
        yield family
