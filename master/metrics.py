"""The master's status, as Prometheus metrics."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from ..common.daemon.metrics import gauge_by_label
from ..common.protocol.user_master import MasterStatus

_PREFIX = "nostray_master_"


def as_metrics(status: MasterStatus) -> Iterator[Metric]:
    gauges = {
        "resident_bytes": ("Resident memory.", status.rss),
        "database_bytes": ("Size of the database.", status.database_bytes),
        "longest_pause_seconds": ("Longest turn of the event loop.", status.longest_pause),
        "halted": ("1 while the master starts and kills nothing.", int(bool(status.halted))),
    }
    for name, (text, value) in gauges.items():
        yield GaugeMetricFamily(_PREFIX + name, text, value)
    yield gauge_by_label(f"{_PREFIX}table_size", "Entries in memory.", "table", status.sizes)
    yield gauge_by_label(f"{_PREFIX}hosts", "Hosts in each state.", "state", status.host_states)
    for name, count in status.counters.items():
        yield CounterMetricFamily(_PREFIX + name, "Since the master started.", count)
