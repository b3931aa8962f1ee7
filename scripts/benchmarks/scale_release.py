"""Held jobs, submitted one by one through DRMAA and released at once, among other commands."""

import getpass
import math
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from nostray.cli.client import Client
from nostray.cli.sge_root import write_sge_root
from nostray.common.protocol.user_master import Accounting, ReadAccounting
from tests.cluster import Cluster
from tests.libdrmaa.support import CHECKOUT, link_program
from tests.support import wait_until

from . import scale_floor
from .scale_support import MIB, Row, master_status, one_host

_FREE_SLOTS = 64
_PROGRAMS_AT_ONCE = 8
_TIMES_THE_PEER = 1.3
_PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
_PEER_LIBRARY = Path("/usr/lib/gridengine-drmaa/lib/libdrmaa.so.1.0")


@dataclass
class Latencies:
    qstat: list[float] = field(default_factory=list)
    qdel: list[float] = field(default_factory=list)


@dataclass
class Release:
    seconds: float
    first_start: float  # seconds from the call to the first job's first instruction
    others: Latencies
    ran: int


@dataclass
class Figures:
    jobs: int
    rate: float
    listed: int
    rss: int
    idle: Latencies
    by_drmaa: Release
    by_qrls: Release  # with an event client stopped


class Submitter:
    """A running scale_submit.c."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process
        self.contact, seconds = self._read()
        self.seconds = float(seconds)

    def release(self) -> tuple[int, float]:
        """DRMAA's error code, and the seconds that the call took."""
        print(file=self.process.stdin, flush=True)
        code, seconds = self._read()
        return int(code), float(seconds)

    def close(self) -> None:
        self.process.communicate()

    def _read(self) -> list[str]:
        line = self.process.stdout.readline()
        assert line, "scale_submit failed"
        return line.split()


def measure(jobs: int, probes: int = 10) -> Figures:
    """Each round deletes `probes` running jobs, which have slots beyond the free ones."""
    with one_host(_FREE_SLOTS + probes) as cluster:
        program = _build(Path(cluster.env["SGE_ROOT"]))
        client = Submitter(cluster.start(program, jobs, **_PIPES))
        rate, status = jobs / client.seconds, master_status(cluster)
        idle = _probe(cluster, _start_sleepers(cluster, probes))

        def through_drmaa() -> None:
            assert client.release()[0] == 0

        by_drmaa = _release(cluster, through_drmaa, probes)
        client.close()
        client = Submitter(cluster.start(program, by_drmaa.ran, client.contact, **_PIPES))
        helper = _helper_in(cluster)
        helper.suspend()
        try:
            by_qrls = _release(
                cluster, lambda: cluster.run("qrls", "-u", getpass.getuser()), probes
            )
        finally:
            helper.resume()
        client.close()
    listed = status.sizes["jobs"]
    return Figures(jobs, rate, listed, status.rss, idle, by_drmaa, by_qrls)


def measure_together(jobs_each: int, programs: int) -> tuple[float, int]:
    """The rate of programs that submit at once, their start-up included, and the jobs listed."""
    with one_host(_FREE_SLOTS) as cluster:
        program = _build(Path(cluster.env["SGE_ROOT"]))
        began = time.monotonic()
        processes = [cluster.start(program, jobs_each, **_PIPES) for _ in range(programs)]
        clients = [Submitter(process) for process in processes]
        seconds = time.monotonic() - began
        for client in clients:
            client.close()
        listed = master_status(cluster).sizes["jobs"]
    return listed / seconds, listed


def measure_peer(jobs: int) -> tuple[float, int, float] | None:
    """Grid Engine's rate, and its release's error code and seconds; None if it cannot run here."""
    if os.geteuid() or not _PEER_LIBRARY.exists() or not shutil.which("unshare"):
        return None
    # Debian's library does not load without jemalloc. This path comes before the program's own.
    variables = ["LD_PRELOAD=libjemalloc.so.2", f"LD_LIBRARY_PATH={_PEER_LIBRARY.parent}"]
    with tempfile.TemporaryDirectory() as folder:
        write_sge_root(Path(folder))
        program = _build(Path(folder))
        command = [CHECKOUT / "scripts" / "with-sge", "env", *variables, program, str(jobs)]
        with subprocess.Popen(command, **_PIPES) as process:
            client = Submitter(process)
            return jobs / client.seconds, *client.release()


def measure_submission(jobs: int) -> float:
    with one_host(_FREE_SLOTS) as cluster:
        client = Submitter(cluster.start(_build(Path(cluster.env["SGE_ROOT"])), jobs, **_PIPES))
        client.close()
    return jobs / client.seconds


def _submission_row(jobs: int, rate: float, peer_rate: float | None) -> Row:
    case = f"{jobs:,} held jobs, one by one through DRMAA"
    if not peer_rate:
        return Row(case, f"{rate:,.0f}/s")
    measured = f"{rate:,.0f}/s, {rate / peer_rate:.2f}x Grid Engine's {peer_rate:,.0f}/s"
    return Row(case, measured, f"{_TIMES_THE_PEER}x", rate >= _TIMES_THE_PEER * peer_rate)


def submission_rows(jobs: int, compare: bool) -> list[Row]:
    """Medians of three, interleaved."""
    samples = [(measure_submission(jobs), compare and measure_peer(jobs)) for _ in range(3)]
    theirs = [peer[0] for _, peer in samples if peer]
    ours = statistics.median(rate for rate, _ in samples)
    return [_submission_row(jobs, ours, statistics.median(theirs) if theirs else None)]


def rows(jobs: int, compare: bool) -> list[Row]:
    ours, peer = measure(jobs), measure_peer(jobs) if compare else None
    table = [_submission_row(jobs, ours.rate, peer and peer[0])]
    if peer:
        _, code, seconds = peer
        outcome = f"fails with error {code} after" if code else "takes"
        table.append(Row("Their release on Grid Engine", f"{outcome} {seconds:.1f} s"))
    together, _ = measure_together(math.ceil(jobs / _PROGRAMS_AT_ONCE), _PROGRAMS_AT_ONCE)
    table += [
        Row("Its hops and sync, with no work between", f"{scale_floor.measure(jobs).rate:,.0f}/s"),
        Row(f"{_PROGRAMS_AT_ONCE} programs submit them at once", f"{together:,.0f}/s"),
    ]
    rounds = {"DRMAA": ours.by_drmaa, "`qrls`, with an event client stopped": ours.by_qrls}
    for how, release in rounds.items():
        measured = f"returns in {release.seconds:.2f} s; first job at {release.first_start:.2f} s"
        met = max(release.seconds, release.first_start) <= 1
        table.append(Row(f"Release by {how}", measured, "both within 1 s", met))
        for name, command in (("qstat", "qstat -g c"), ("qdel", "qdel")):
            idle = statistics.median(getattr(ours.idle, name)) * 1000
            worst = max(getattr(release.others, name)) * 1000
            measured = f"{worst:.0f} ms at worst; {idle:.0f} ms idle"
            table.append(Row(f"`{command}` meanwhile", measured, "+250 ms", worst <= idle + 250))
    rss = ours.rss / MIB
    table.append(Row(f"Master RSS, {jobs:,} held jobs", f"{rss:.0f} MiB", "100 MiB", rss < 100))
    return table


def _build(sge_root: Path) -> Path:
    source = Path(__file__).with_name("scale_submit.c")
    flags = ["-O2", "-Wl,--enable-new-dtags"]
    return link_program(source, sge_root, sge_root / "submit", *flags)


def _helper_in(cluster: Cluster) -> psutil.Process:
    (program,) = map(str, Path(cluster.env["SGE_ROOT"]).glob("lib/*/nostray-drmaa"))
    (helper,) = (
        it for it in psutil.process_iter(["cmdline"]) if program in (it.info["cmdline"] or [])
    )
    return helper


def _start_sleepers(cluster: Cluster, count: int) -> list[str]:
    job = cluster.submit("echo up; exec sleep 600", "-t", f"1-{count}")
    cluster.wait_for_output(job, "up", count)
    return [f"{job}.{task}" for task in range(1, count + 1)]


def _probe(cluster: Cluster, sleepers: list[str]) -> Latencies:
    def seconds(*words: str) -> float:
        began = time.monotonic()
        cluster.run(*words)
        return time.monotonic() - began

    latencies = Latencies()
    for sleeper in sleepers:
        latencies.qdel.append(seconds("qdel", sleeper))
        latencies.qstat += [seconds("qstat", "-g", "c") for _ in range(3)]
    return latencies


def _release(cluster: Cluster, release: Callable[[], object], probes: int) -> Release:
    """Releases everything, and holds what is left once the probes are over."""

    def timed() -> tuple[float, float]:
        began = time.time()
        release()
        return began, time.time() - began

    wait_until(lambda: not master_status(cluster).sizes["runs"], "the last round's end")
    before = master_status(cluster).sizes["jobs"]
    sleepers = _start_sleepers(cluster, probes)
    with ThreadPoolExecutor(1) as thread:
        releasing = thread.submit(timed)
        others = _probe(cluster, sleepers)
        began, seconds = releasing.result()
    cluster.run("qhold", "-u", getpass.getuser(), check=False)  # there may be no job left
    wait_until(lambda: not master_status(cluster).sizes["runs"], "the running jobs to end")
    with closing(Client(cluster.settings("node1").socket)) as client:
        pages = client.pages(ReadAccounting(job="true"), Accounting)
        results = [it.result for page in pages for it in page.records]
    starts = [result.started_at for result in results if result.started_at >= began]
    assert all(result.exit_code == 0 for result in results)
    assert len(starts) == before - master_status(cluster).sizes["jobs"], "jobs were lost"
    return Release(seconds, min(starts) - began, others, len(starts))
