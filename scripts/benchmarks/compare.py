"""Runs nostray, its peers and the bare floor on the same work, interleaved, and prints ratios."""

import argparse
import json
import os
import pwd
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

SCRIPTS = Path(__file__).resolve().parent.parent
NOSTRAY = Path(sys.executable).with_name("nostray")
PEERS = ("gridengine", "slurm", "hyperqueue", "floor")
SLOTS = 64
MANY_JOBS = 1000
# HyperQueue listens on every address, so it gets a network of its own.
ISOLATED = ["unshare", "--net", "--uts", "sh", "-c", 'ip link set lo up; hostname localhost; "$@"']


class Side(NamedTuple):
    """One system, in one shape, and the measure that its agent is asked for."""

    label: str
    system: str
    measure: str
    arguments: tuple[object, ...] = ()
    hosts: int = 1
    slots: int = SLOTS


class Row(NamedTuple):
    title: str
    unit: str
    rounds: int
    sides: list[Side]
    target: str = ""


def same(measure: str, *arguments: object, on: tuple[str, ...], slots: int = SLOTS) -> list[Side]:
    return [Side(system, system, measure, arguments, slots=slots) for system in ("nostray", *on)]


def all_rows(tasks: int) -> dict[str, list[Row]]:
    engines = ("gridengine", "slurm")
    roomy = {"slots": MANY_JOBS + SLOTS}
    return {
        "throughput": [
            Row(
                f"{tasks} short array tasks",
                "tasks/s",
                3,
                same("throughput", tasks, on=PEERS),
                "12 times the faster of Grid Engine and Slurm, in each sample",
            )
        ],
        "step": [
            Row(
                "qrsh -inherit HOST true; srun step",
                "ms",
                30,
                same("step", on=engines),
                "0.6 of Slurm",
            )
        ],
        "interactive": [Row("qrsh true; srun true", "ms", 30, same("interactive", on=engines))],
        "sync": [Row("qsub -sync y; sbatch --wait", "ms", 30, same("synchronous", on=engines))],
        "kill": [
            Row(
                f"kill to empty, {count} processes",
                "ms",
                30,
                [
                    Side("nostray, from the request", "nostray", "kill_by_request", (count,)),
                    Side("bare cgroup.kill", "floor", "kill", (count,)),
                    *same("kill", count, on=engines),
                ],
            )
            for count in (1, 1000)
        ],
        "parallel-kill": [
            Row(
                "master task killed to last slave gone",
                "ms",
                30,
                [
                    Side("16 hosts, 64 tasks", "nostray", "parallel_kill", (64,), 16, 4),
                    Side("4 hosts, 16 tasks", "nostray", "parallel_kill", (16,), 4, 4),
                    Side("16, and each qrsh gone", "nostray", "parallel_kill", (64, True), 16, 4),
                ],
            )
        ],
        "commands": [
            Row(
                "quick commands",
                "ms",
                30,
                [
                    Side(name, "nostray", "command", (name,))
                    for name in ("python", "qstat", "qsub", "qdel")
                ],
            )
        ],
        "memory": [
            Row(
                f"supervisor PSS, {n} jobs",
                "KiB",
                1,
                same("memory", n, on=("slurm",), **roomy),
                f"at most 0.1.0's {most} KiB; Slurm's is the goal",
            )
            for n, most in ((SLOTS, 2033), (MANY_JOBS, 1909))
        ],
        "idle": [
            Row(
                f"execd, {MANY_JOBS} sleeping jobs",
                "% CPU",
                1,
                same("idle", MANY_JOBS, on=(), **roomy),
            )
        ],
        "load": [
            Row(
                f"{tasks} short array tasks beside other jobs",
                "tasks/s",
                3,
                [
                    Side("no others", "nostray", "throughput", (tasks,)),
                    Side(
                        "100,000 waiting",
                        "nostray",
                        "beside_waiting",
                        (tasks, 100_000),
                        slots=SLOTS + 1,
                    ),
                    Side("1,000 running", "nostray", "beside_running", (tasks, MANY_JOBS), **roomy),
                ],
            )
        ],
    }


class Agent:
    """A process inside a freshly started system, which measures on request."""

    def __init__(self, side: Side, user: str, folder: Path) -> None:
        work = Path(tempfile.mkdtemp(dir=folder))
        work.chmod(0o777)
        agent = [sys.executable, folder / "agent.py", side.system, user, work]
        wrapper = {
            "nostray": [NOSTRAY, "up", f"--hosts={side.hosts}", f"--slots={side.slots}", "--"],
            "gridengine": [SCRIPTS / "with-sge"],
            "slurm": [SCRIPTS / "with-slurm"],
            "hyperqueue": [*ISOLATED, "-"],
            "floor": [],
        }[side.system]
        self._process = subprocess.Popen(
            [*wrapper, *agent],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=work,
            env={**os.environ, "SLOTS": str(side.slots), "NODES": "1"},
        )
        self.ask("warm_up", ())

    def ask(self, measure: str, arguments: tuple[object, ...]) -> float:
        print(json.dumps([measure, arguments]), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            sys.exit(f"the agent for {measure} failed; see above")
        return json.loads(answer)

    def close(self) -> None:
        self._process.stdin.close()
        self._process.wait()


def measure_row(row: Row, rounds: int, user: str, folder: Path) -> dict[str, list[float]]:
    agents: dict[tuple[str, int, int], Agent] = {}
    samples: dict[str, list[float]] = {side.label: [] for side in row.sides}
    with ExitStack() as stack:
        for side in row.sides:
            if (shape := (side.system, side.hosts, side.slots)) not in agents:
                agents[shape] = Agent(side, user, folder)
                stack.callback(agents[shape].close)
        for _ in range(rounds):
            for side in row.sides:
                agent = agents[side.system, side.hosts, side.slots]
                samples[side.label].append(agent.ask(side.measure, side.arguments))
    return samples


def show(row: Row, samples: dict[str, list[float]]) -> None:
    medians = {label: statistics.median(values) for label, values in samples.items()}
    first, rounds = next(iter(medians)), len(next(iter(samples.values())))
    print(f"\n{row.title} ({row.unit}; median, then least to most, of {rounds})")
    for label, values in samples.items():
        ratio = "" if label == first else f"  first / this = {medians[first] / medians[label]:.2f}"
        spread = f"({min(values):.4g} to {max(values):.4g})"
        print(f"  {label:26}{medians[label]:9.4g}  {spread:22}{ratio}".rstrip(), flush=True)
    if row.target:
        print(f"  target: {row.target}", flush=True)


def missing_peers() -> dict[str, str]:
    if os.geteuid() != 0:
        return dict.fromkeys(PEERS, "it needs root")
    found = {
        "gridengine": os.path.exists("/usr/lib/gridengine/sge_execd"),
        "slurm": shutil.which("slurmd", path="/usr/sbin") and shutil.which("srun"),
        "hyperqueue": find_spec("hyperqueue"),
    }
    return {peer: "it is not installed" for peer, present in found.items() if not present}


@contextmanager
def unprivileged_user(folder: Path) -> Iterator[str]:
    if os.geteuid() != 0:
        yield pwd.getpwuid(os.geteuid()).pw_name
        return
    name = f"nostray-bench-{os.getpid()}"
    subprocess.run(["useradd", "-m", "-b", folder, "-s", "/bin/sh", name], check=True)
    try:
        yield name
    finally:
        subprocess.run(["userdel", "--force", name], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"of: {' '.join(all_rows(0))} (default: all)")
    parser.add_argument("--tasks", type=int, default=1000, help="for each throughput sample")
    parser.add_argument("--rounds", type=int, help="samples of each (default: 3, or 30 latencies)")
    parser.add_argument("--without", nargs="+", choices=PEERS, default=[], metavar="PEER")
    options = parser.parse_args()
    rows = all_rows(options.tasks)
    if unknown := set(options.rows) - rows.keys():
        parser.error(f"no row is named {min(unknown)}; choose from {' '.join(rows)}")
    missing = missing_peers()
    for peer, why in missing.items():
        print(f"{peer} is left out: {why}")
    left_out = {*missing, *options.without}

    with tempfile.TemporaryDirectory(prefix="nostray-bench-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        shutil.copy(Path(__file__).with_name("agent.py"), folder)  # where the user can read it
        with unprivileged_user(folder) as user:
            for row in (row for key in options.rows or rows for row in rows[key]):
                row = row._replace(sides=[s for s in row.sides if s.system not in left_out])
                show(row, measure_row(row, options.rounds or row.rounds, user, folder))


if __name__ == "__main__":
    main()
