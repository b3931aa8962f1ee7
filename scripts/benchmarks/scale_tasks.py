"""Real tasks through one execd: what it holds between batches of them."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.cluster import Cluster
from tests.support import wait_until

from .scale_support import MIB, Row, master_status, one_host

_SLOTS = 64


class Holdings(NamedTuple):
    """Memory and descriptors are execd's and its launcher's together."""

    rss: int
    descriptors: int
    cgroups: int
    spool_files: int
    spool_bytes: int
    master_rss: int


@dataclass
class Figures:
    ended: int
    rate: float
    held: list[Holdings]  # after each batch; the first is the warm-up


def measure(tasks: int, batches: int = 10) -> Figures:
    options = ["-sync", "y", "-terse", "-b", "y", "-shell", "n", "-o", "/dev/null", "-j", "y"]
    with one_host(_SLOTS) as cluster:
        held, seconds = [], 0.0
        for _ in range(batches):
            began = time.monotonic()
            cluster.run("qsub", *options, "-t", f"1-{tasks // batches}", "/bin/true", timeout=None)
            seconds += time.monotonic() - began
            held.append(_holdings(cluster))
        ended = master_status(cluster).counters["runs_ended"]
    return Figures(ended, ended / seconds, held)


def rows(tasks: int) -> list[Row]:
    got = measure(tasks)
    warm, most = got.held[0], Holdings(*map(max, *got.held))
    return [
        Row(f"{got.ended:,} tasks of `/bin/true` through one execd", f"{got.rate:.0f}/s"),
        Row(
            "RSS of execd and its launcher, after warm-up and at most",
            f"{warm.rss / MIB:.1f} and {most.rss / MIB:.1f} MiB",
            "within 5%",
            most.rss <= 1.05 * warm.rss,
        ),
        *(
            Row(f"{case}, likewise", f"{first:,} and {highest:,}", "flat", highest <= first + slack)
            for case, first, highest, slack in (
                ("Their descriptors", warm.descriptors, most.descriptors, 0),
                ("cgroups", warm.cgroups, most.cgroups, 0),
                ("Files in the spool", warm.spool_files, most.spool_files, 0),
                ("Bytes in the spool", warm.spool_bytes, most.spool_bytes, 16),  # the mark's digits
            )
        ),
        Row(
            "Master RSS, likewise",
            f"{warm.master_rss / MIB:.1f} and {most.master_rss / MIB:.1f} MiB",
        ),
    ]


def _holdings(cluster: Cluster) -> Holdings:
    """Once two looks agree: execd removes some things in the background."""
    looks = [_look(cluster)]

    def settled() -> bool:
        time.sleep(0.25)
        looks.append(_look(cluster))
        return bool(looks[-1]) and looks[-1] == looks[-2]

    wait_until(settled, "execd to come to rest")
    return looks[-1]


def _look(cluster: Cluster) -> Holdings | None:
    execd = psutil.Process(cluster.pid("node1"))
    folders = cluster.paths_by_host["node1"].container.ref.folders.values()
    try:
        processes = [execd, *execd.children()]
        spool = list(Path(cluster.settings("node1").spool).rglob("*"))
        return Holdings(
            rss=sum(process.memory_info().rss for process in processes),
            descriptors=sum(process.num_fds() for process in processes),
            cgroups=sum(1 for folder in folders for _ in Path(folder).rglob("cgroup.procs")),
            spool_files=len(spool),
            spool_bytes=sum(path.stat().st_size for path in spool if path.is_file()),
            master_rss=psutil.Process(cluster.pid("master")).memory_info().rss,
        )
    except (FileNotFoundError, psutil.NoSuchProcess):
        return None
