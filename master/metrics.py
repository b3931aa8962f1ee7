"""The master's status and census, as Prometheus metrics. A scrape reads only what is ready."""

import time
from collections.abc import Callable, Iterator
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from ..common.daemon.loop import Loop
from ..common.daemon.metrics import gauge_by_label, serve_metrics
from ..common.protocol.user_master import MasterStatus
from .census import Census, take_census
from .model.history.waits import BOUNDS
from .model.state import State

_PREFIX = "nostray_master_"
_UPDATE_SECONDS = 1.0
_SLICE_PAUSE = 0.005
_SHARE_OF_A_CORE = 0.01  # the pause between censuses grows with their cost, to stay under this
# A rate or an alert needs a series that exists before its first event.
_COUNTERS = ("jobs_submitted", "runs_dispatched", "runs_ended", "runs_sent_back")
_HOST_STATES = ("up", "silent", "offline", "lost", "cleaning", "sick", "drained")
_CAPACITIES = {"slots": "slots", "gpu": "gpus", "memory": "memory_bytes"}
_OF_A_USER = {
    "slots": ("slots", "Slots that the user's runs hold."),
    "gpu": ("gpus", "GPUs that the user's runs hold."),
    "memory": ("memory_bytes", "Memory that the user's runs asked for."),
    "waiting": ("waiting_tasks", "The user's tasks that wait only for room."),
    "longest_wait": ("longest_wait_seconds", "Age of the user's oldest such job with no run."),
    "recent": ("fair_share_seconds", "Fair share's charge: slot-seconds, halved each week."),
}


class Metrics:
    def __init__(
        self,
        loop: Loop,
        address: str,
        describe: Callable[[], MasterStatus],
        state: Callable[[], State],
    ) -> None:
        self._loop, self._describe, self._state = loop, describe, state
        self._census: Census | None = None
        self._update()
        self._begin_census()
        loop.call_every(_UPDATE_SECONDS, self._update)
        serve_metrics(address, self._collect)

    def _update(self) -> None:
        self._status = self._describe()

    def _begin_census(self) -> None:
        self._slices, self._cost = take_census(self._state()), 0.0
        self._take_slice()

    def _take_slice(self) -> None:
        began = time.thread_time()
        try:
            next(self._slices)
        except StopIteration as finished:
            self._census = finished.value
            pause = max(_UPDATE_SECONDS, self._cost / _SHARE_OF_A_CORE)
            self._loop.call_later(pause, self._begin_census)
        else:
            self._cost += time.thread_time() - began
            self._loop.call_later(_SLICE_PAUSE, self._take_slice)

    def _collect(self) -> Iterator[Metric]:
        yield from status_metrics(self._status)
        if self._census:
            yield from census_metrics(self._census)


def status_metrics(status: MasterStatus) -> Iterator[Metric]:
    gauges = {
        "resident_bytes": ("Resident memory.", status.rss),
        "database_bytes": ("Size of the database.", status.database_bytes),
        "uptime_seconds": ("It stands still if the event loop does.", status.uptime),
        "longest_pause_seconds": ("Longest turn of the event loop.", status.longest_pause),
        "halted": ("1 while the master starts and kills nothing.", int(bool(status.halted))),
    }
    for name, (text, value) in gauges.items():
        yield GaugeMetricFamily(_PREFIX + name, text, value)
    yield gauge_by_label(f"{_PREFIX}table_size", "Entries in memory.", "table", status.sizes)
    hosts = dict.fromkeys(_HOST_STATES, 0) | status.host_states
    yield gauge_by_label(f"{_PREFIX}hosts", "Hosts in each state.", "state", hosts)
    for name, count in (dict.fromkeys(_COUNTERS, 0) | status.counters).items():
        yield CounterMetricFamily(_PREFIX + name, "Since the master started.", count)


def census_metrics(census: Census) -> Iterator[Metric]:
    text = "Held by runs, free on hosts that are up, or unavailable on the others."
    for resource, name in _CAPACITIES.items():
        yield gauge_by_label(_PREFIX + name, text, "state", census.capacity[resource])
    text = "Slots that runs hold in each queue."
    yield gauge_by_label(f"{_PREFIX}queue_slots", text, "queue", census.queue_slots)
    text = "Jobs and array tasks. Those that are waiting wait only for room."
    yield gauge_by_label(f"{_PREFIX}tasks", text, "state", census.tasks)
    text = "Age of the oldest job that waits only for room and has no run."
    yield GaugeMetricFamily(f"{_PREFIX}longest_wait_seconds", text, census.longest_wait)
    bounds = [*(str(float(bound)) for bound in BOUNDS), "+Inf"]
    yield HistogramMetricFamily(
        f"{_PREFIX}wait_seconds",
        "From submission to dispatch.",
        buckets=list(zip(bounds, accumulate(census.waits.counts), strict=True)),
        sum_value=census.waits.seconds,
    )
    for field, (name, text) in _OF_A_USER.items():
        values = {user: getattr(figures, field) for user, figures in census.users.items()}
        yield gauge_by_label(f"{_PREFIX}user_{name}", text, "user", values)
