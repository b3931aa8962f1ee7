"""Serves a daemon's figures to Prometheus. Import it only when asked to: the library is large."""

from collections.abc import Callable, Iterable, Mapping

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ..errors import UserError


class _Figures(Collector):
    def __init__(self, collect: Callable[[], Iterable[Metric]]) -> None:
        self._collect = collect

    def collect(self) -> Iterable[Metric]:
        return self._collect()


def serve_metrics(address: str, collect: Callable[[], Iterable[Metric]]) -> None:
    """`collect` is called in other threads, so it may read only what the loop has handed over."""
    registry = CollectorRegistry()
    registry.register(_Figures(collect))
    host, _, port = address.removeprefix("tcp://").rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise UserError(f'cannot serve metrics on {address!r}; write metrics = "tcp://HOST:PORT"')
    try:
        start_http_server(int(port), "0.0.0.0" if host == "*" else host.strip("[]"), registry)
    except OSError as error:
        raise UserError(
            f"cannot serve metrics on {address}: {error.strerror}; set another address"
        ) from None


def gauge_by_label(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
