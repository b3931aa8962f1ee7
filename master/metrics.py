"""Serves the master's status to Prometheus."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ..common.errors import UserError
from ..common.protocol.requests import MasterStatus


class Metrics(Collector):
    """Scrapes run in other threads, and read only the last status that the loop handed over."""

    def __init__(self, address: str, status: MasterStatus) -> None:
        self.status = status
        registry = CollectorRegistry()
        registry.register(self)
        host, _, port = address.removeprefix("tcp://").rpartition(":")
        try:
            start_http_server(int(port), "0.0.0.0" if host == "*" else host.strip("[]"), registry)
        except OSError as error:
            raise UserError(
                f"cannot serve metrics on {address}: {error.strerror}; set another address"
            ) from None

    def collect(self) -> Iterator[Metric]:
        status = self.status
        gauges = {
            "resident_bytes": ("Resident memory.", status.rss),
            "database_bytes": ("Size of the database.", status.database_bytes),
            "longest_pause_seconds": ("Longest turn of the event loop.", status.longest_pause),
            "halted": ("1 while the master starts and kills nothing.", int(bool(status.halted))),
        }
        for name, (text, value) in gauges.items():
            yield GaugeMetricFamily(f"nostray_master_{name}", text, value)
        yield _by_label("table_size", "Entries in memory.", "table", status.sizes)
        yield _by_label("hosts", "Hosts in each state.", "state", status.host_states)
        for name, count in status.counters.items():
            yield CounterMetricFamily(f"nostray_master_{name}", "Since the master started.", count)


def _by_label(name: str, text: str, label: str, values: dict[str, int]) -> Metric:
    family = GaugeMetricFamily(f"nostray_master_{name}", text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
