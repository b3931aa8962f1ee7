"""The request that would have fitted."""

import pytest

from nostray.cli.admin.usage.fitting import Peaks, fit
from nostray.common.protocol.tasks import Usage, UsageCurve
from tests.master.db.test_usage import GIB, record_with

HOUR = 3600.0
SMP = {"hosts": {"a": 8}, "parallel_environment": "smp"}


def run(resources, seconds=HOUR, *, cores=1.0, memory=GIB, reason=None, curve=None, **fields):
    used = Usage(user_time=cores * seconds, peak_memory=memory, curve=curve)
    asked = dict(it.split("=") for it in resources.split())
    ending = reason and {"reason": reason, "signal": 9}
    return record_with(seconds=seconds, used=used, ending=ending, resources=asked, **fields)


BURST = UsageCurve(seconds=9, cpu=[10, 390], memory=[1, 1], mean_memory=1, most_on_a_host=4 * GIB)
CASES = {
    "nothing asked": ([run("")], "-l h_rt=01:15:00,mem_free=1280M"),
    "far too much": (
        [run("h_rt=48:0:0 h_vmem=8G gpu=2", cores=2, **SMP)],
        "-pe smp 2 -l h_rt=01:15:00,h_vmem=640M,gpu=2",
    ),
    "just enough is not raised": ([run("h_rt=3700 mf=1100m")], "-l h_rt=01:01:40,mem_free=1100m"),
    "more cores than slots": ([run("", cores=3)], "-l slots=3,h_rt=01:15:00,mem_free=1280M"),
    "a burst, and several tasks' memory": (
        [run("h_rss=64G", curve=BURST, **SMP)],
        "-pe smp 4 -l h_rt=01:15:00,h_rss=5G",
    ),
    "the largest task of an array": (
        [run("", seconds=60.0, memory=4 * GIB), run("")],
        "-l h_rt=01:15:00,mem_free=5G",
    ),
    "out of time": (
        [run("h_rt=3600 h_vmem=9G", reason="time-limit")],
        "-l h_rt=02:00:00,h_vmem=9G",
    ),
    "out of the queue's memory": (
        [run("", reason="out-of-memory", default_resources={"h_vmem": "1G"})],
        "-l h_vmem=2G",
    ),
    "a crash lowers nothing": (
        [run("h_rt=9:0:0 h_vmem=8G", seconds=1.0, reason="signal", **SMP)],
        "-pe smp 8 -l h_rt=09:00:00,h_vmem=8G",
    ),
    "ranks on several hosts stay": (
        [run("h_vmem=8G", hosts={"a": 4, "b": 2}, parallel_environment="mpi")],
        "-pe mpi 6 -l h_rt=01:15:00,h_vmem=640M",
    ),
    "limits for each slot follow the slots": (
        [run("s_rt=9:0:0 h_rt=9:05:0 h_cpu=1800 h_data=1G", **SMP)],
        "-pe smp 1 -l s_rt=01:15:00,h_rt=01:20:00,h_cpu=01:15:00,mem_free=1280M,h_data=8G",
    ),
    "the site's name for memory": (
        [run("mem=8G", cores=2, site_memory={"mem": "slot"}, **SMP)],
        "-pe smp 2 -l h_rt=01:15:00,mem=640M",
    ),
}


@pytest.mark.parametrize(("records", "line"), CASES.values(), ids=CASES)
def test_the_request_that_would_have_fitted(records, line):
    peaks = Peaks(records[0])
    for record in records:
        peaks.add(record)
    assert fit(peaks, may_resize=True).line == line
