"""Kills a parallel job's master task, and looks for what is left. Run it inside `nostray up`."""

import os
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable
from pathlib import Path

import psutil

# Each slave task starts a daemon that changes session, loses its parent and ignores SIGTERM.
JOB = """#!/bin/bash
#$ -N example -pe mpi 3 -cwd -j y -o output
for host in $(cut -d' ' -f1 "$PE_HOSTFILE"); do
    qrsh -inherit -nostdin "$host" \\
        "(trap '' TERM; setsid sleep 300 &); echo daemonised; exec sleep 300" &
done
echo $$ >master.pid
wait
"""
HOSTS = 3
TIMEOUT_SECONDS = 60


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        marker = f"example-{os.urandom(8).hex()}"
        job = submit(work, marker)
        show("qstat", "-g", "t")
        show("nostray", "ps")

        before, cgroups = marked_processes(marker), cgroups_of(job)
        print(f"\n/proc shows {len(before)} processes of job {job}, in {len(cgroups)} cgroups.")
        master_task = int((work / "master.pid").read_text())
        print(f"\n$ kill -KILL {master_task}    # the master task", flush=True)
        began = time.monotonic()
        os.kill(master_task, signal.SIGKILL)
        wait_until(lambda: not any(process.is_running() for process in before), 0.001)
        took = time.monotonic() - began
        wait_until(lambda: not subprocess.check_output(["qstat"]))

        show("qstat")
        show("nostray", "ps")
        left, cgroups = marked_processes(marker), cgroups_of(job)
        print(f"\n/proc shows {len(left)} processes of job {job}, in {len(cgroups)} cgroups.")
        if left or cgroups:
            print(f"FAILED: these outlived the job: {left} {cgroups}")
            return 1
        print(f"Nothing is left. The last process was gone {took * 1000:.0f} ms after the kill.")
        return 0


def submit(work: Path, marker: str) -> str:
    print(f"$ qsub <<'END'\n{JOB}END", flush=True)
    command = ["qsub", "-terse", "-v", f"EXAMPLE={marker}"]
    job = subprocess.check_output(command, input=JOB, text=True, cwd=work).strip()
    output = work / "output"
    if not wait_until(lambda: output.exists() and output.read_text().count("daemonised") == HOSTS):
        sys.exit(f"job {job} did not start its tasks; see the logs in {os.environ['NOSTRAY_DIR']}")
    return job


def show(*command: str) -> None:
    print(f"\n$ {' '.join(command)}", flush=True)
    subprocess.run(command, check=True)


def marked_processes(marker: str) -> list[psutil.Process]:
    """Found by a variable that they inherit, and not by asking nostray."""
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("EXAMPLE") == marker
    ]


def cgroups_of(job: str) -> list[Path]:
    settings = tomllib.loads(Path(os.environ["NOSTRAY_DIR"], "node1.toml").read_text())
    return [
        cgroup
        for parent in settings["containment"]["folders"].values()
        for cgroup in Path(parent).glob(f"nostray-{settings['cluster']}-*/{job}.*/*/")
    ]


def wait_until(condition: Callable[[], bool], pause: float = 0.01) -> bool:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True


if __name__ == "__main__":
    sys.exit(main())
