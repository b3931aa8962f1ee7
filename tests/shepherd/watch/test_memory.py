"""When a tree's memory is sampled, and the peak that follows. Files stand in for the kernel's."""

import time
from types import SimpleNamespace

import pytest

from nostray.common.containment.memory import MemoryCgroup, MemoryCgroupV1
from nostray.common.protocol.tasks import Usage
from nostray.shepherd.loop import EventLoop
from nostray.shepherd.watch.memory import MemoryWatch, interval

MIB = 1 << 20


class Kernel:
    def __init__(self, folder, version):
        self.folder, self.cgroup = folder, version(str(folder))
        self.is_v1 = version is MemoryCgroupV1
        container = SimpleNamespace(limited=SimpleNamespace(memory_cgroup=lambda: self.cgroup))
        self.watch = MemoryWatch(EventLoop(), container, on_kill=lambda: None)

    def show(self, *, peak, charged, anonymous=0, cache=0, shared=0, own=0):
        """In MiB. Both versions count shared memory among the files."""
        if self.is_v1:
            stat = {"total_rss": anonymous, "total_cache": cache + shared, "total_shmem": shared}
            files = {"max_usage_in_bytes": peak, "usage_in_bytes": charged}
            files["kmem.usage_in_bytes"] = own
        else:
            stat = {"anon": anonymous, "file": cache + shared, "shmem": shared, "kernel": own}
            files = {"peak": peak, "current": charged}
        lines = (f"{name} {size * MIB}\n" for name, size in stat.items())
        (self.folder / "memory.stat").write_text("".join(lines))
        for name, size in files.items():
            (self.folder / f"memory.{name}").write_text(f"{size * MIB}\n")

    def reported_peak(self):
        return self.watch.peak(Usage()) / MIB


@pytest.fixture(params=[MemoryCgroup, MemoryCgroupV1], ids=["v2", "v1"])
def kernel(request, tmp_path):
    return Kernel(tmp_path, request.param)


def test_pages_that_are_being_freed_are_not_taken_for_cache(kernel):
    kernel.show(peak=110, charged=60, anonymous=10)
    assert kernel.reported_peak() == 110


def test_cache_and_the_kernels_own_are_no_part_of_the_peak_but_shared_memory_is(kernel):
    kernel.show(peak=110, charged=50, cache=25, shared=20, own=5)
    assert kernel.reported_peak() == 80


@pytest.mark.parametrize(
    ("age", "still_for", "expected"),
    [(0.1, 0, 0.1), (5, 0, 0.5), (600, 0, 2), (1, 0.8, 0.8), (600, 1, 2), (600, 500, 4)],
)
def test_an_old_or_still_tree_is_sampled_less_often(age, still_for, expected):
    assert interval(age, still_for) == expected


def test_a_sample_that_is_nearly_due_shares_another_wake_up():
    loop, done = EventLoop(), []
    loop.after(1000, lambda: done.append("exact"))
    loop.within(1000, lambda: done.append("sample"))
    loop.run_timers(time.monotonic() + 100)
    assert done == []
    loop.run_timers(time.monotonic() + 600)
    assert done == ["sample"]
