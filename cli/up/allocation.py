"""Finds the Slurm or Grid Engine job that we run in, and how to start a program on its hosts."""

import os
import re
import shlex
import signal
import subprocess
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from ...common.errors import UserError
from ...common.input_files import MIB, read_bounded

# A scheduler's warnings are for the user's command. They must not take the cluster from under it.
WARNINGS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)

_QUERY_SECONDS = 120
# One task on each node, with all that the job has there; the user's own steps can still start, and
# a node that fails does not take the others with it.
_SRUN_OPTIONS = (
    "--ntasks-per-node=1 --whole --overlap --cpu-bind=none --mpi=none --no-kill "
    "--kill-on-bad-exit=0 --wait=0 --input=all --export=ALL --chdir=/ --job-name=nostray"
)
# srun and sinfo read these as options. They describe the job's tasks, and our step is none of them.
_TASK_VARIABLES = (
    *("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_DISTRIBUTION", "SLURM_LABELIO", "SLURM_EXACT"),
    *("SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SLURM_GPUS"),
    *("SLURM_STDOUTMODE", "SLURM_STDERRMODE", "SLURM_CPU_BIND", "SLURM_GPU_BIND"),
    *("SLURM_TRES_BIND", "SINFO_"),
)
_NOT_BY_NODE = re.compile(r"\bTresPer(Job|Task|Socket)=\S*gpu")
_NODE_DETAILS = re.compile(r"^\s+Nodes=(\S+) CPU_IDs=(.*)", re.MULTILINE)
_GPU_IDS = re.compile(r"[=,]gpu\b[^(,]*\(IDX:([-,\d]+)\)")


@dataclass(frozen=True)
class RemoteStart:
    """Starts a program on `hosts`, all of them reading its input and writing to its output."""

    hosts: list[str]
    argv: list[str]
    environment: dict[str, str]
    slots: int | None = None  # None where Slurm tells each host its name and its slots


@dataclass(frozen=True)
class OuterJob:
    addresses: dict[str, str]  # by host
    launches: Callable[[list[str]], list[RemoteStart]]


def find_allocation() -> OuterJob:
    # Grid Engine first: inside a nostray job on Slurm, it is the nearer scheduler.
    if {"JOB_ID", "SGE_ROOT", "NSLOTS"} <= os.environ.keys():
        return _grid_engine()
    if "SLURM_JOB_NODELIST" in os.environ:
        return _slurm()
    raise UserError(
        "--allocation found no Slurm or Grid Engine job around this command; run it from a "
        "script for sbatch or qsub, or under salloc"
    )


def _slurm() -> OuterJob:
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(_TASK_VARIABLES)
    }
    if "SLURM_CLUSTERS" in environment and "SLURM_CLUSTER_NAME" in environment:
        environment["SLURM_CLUSTERS"] = environment["SLURM_CLUSTER_NAME"]  # not all that it lists
    addresses = _addresses_of(os.environ["SLURM_JOB_NODELIST"], environment)
    gpus = {
        host: count
        for count, nodes in _unevenly_asked_gpus(environment).items()
        for host in _addresses_of(",".join(nodes), environment)
    }

    def step(hosts: list[str], options: list[str], program: list[str]) -> RemoteStart:
        size = [f"--nodes={len(hosts)}", f"--ntasks={len(hosts)}"]
        return RemoteStart(
            hosts, ["srun", *size, *options, *_SRUN_OPTIONS.split(), *program], environment
        )

    def launches(program: list[str]) -> list[RemoteStart]:
        if not gpus:
            return [step(list(addresses), [], program)]
        # A step of several nodes gets only some of these GPUs, however it asks for them.
        return [
            step([host], [f"--nodelist={host}", f"--gpus={n}" if n else "--gres=none"], program)
            for host, n in gpus.items()
        ]

    return OuterJob(addresses, launches)


def _unevenly_asked_gpus(environment: dict[str, str]) -> dict[int, list[str]]:
    """Lists of nodes such as `n[1-4]`, by their GPUs. Empty if those were asked for by the node."""
    job = os.environ.get("SLURM_JOB_ID", "")
    # An array's own id names all of its tasks, and a heterogeneous job's all of its parts.
    records = _output_of(environment, "scontrol", "show", "job", "-d", job).split("\n\n")
    record = next((each for each in records if each.lstrip().startswith(f"JobId={job} ")), "")
    groups: dict[int, list[str]] = {}
    for nodes, resources in _NODE_DETAILS.findall(record) if _NOT_BY_NODE.search(record) else []:
        spans = [span.split("-") for ids in _GPU_IDS.findall(resources) for span in ids.split(",")]
        count = sum(int(span[-1]) - int(span[0]) + 1 for span in spans)
        groups.setdefault(count, []).append(nodes)
    return groups


def _addresses_of(nodes: str, environment: dict[str, str]) -> dict[str, str]:
    options = ("--all", "--Node", "--noheader", f"--nodes={nodes}", "--format=node %N %o")
    rows = map(str.split, _output_of(environment, "sinfo", *options).splitlines())
    addresses = {row[1]: row[-1] for row in rows if row[:1] == ["node"]}
    if not addresses:
        raise UserError(f"sinfo knows none of the nodes {nodes}; is the job still running?")
    return addresses


def _grid_engine() -> OuterJob:
    slots = _granted_slots()
    head = next(iter(slots))

    def launches(program: list[str]) -> list[RemoteStart]:
        # With job_is_first_task, the head host may have no slot left for a slave task.
        return [
            RemoteStart(
                [host],
                program if host == head else ["qrsh", "-inherit", host, shlex.join(program)],
                dict(os.environ),
                count,
            )
            for host, count in slots.items()
        ]

    return OuterJob({host: host for host in slots}, launches)


def _granted_slots() -> Counter[str]:
    """The head host comes first. A host has a line for each of its queues."""
    hostfile = os.environ.get("PE_HOSTFILE")
    alone = f"{os.environ.get('HOSTNAME') or os.uname().nodename} {os.environ['NSLOTS']}"
    text = os.fsdecode(read_bounded(hostfile, 4 * MIB)) if hostfile else alone
    rows = [line.split() for line in text.split("\n")]
    slots: Counter[str] = Counter()
    for row in filter(None, rows):
        if len(row) < 2 or not row[1].isdecimal():
            raise UserError(f"{hostfile or 'NSLOTS'}: expected HOST SLOTS, found {' '.join(row)!r}")
        slots[row[0]] += int(row[1])
    if not slots:
        raise UserError(f"{hostfile} lists no host; run this in the job's own script")
    return slots


def _output_of(environment: dict[str, str], *command: str) -> str:
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            text=True,
            errors="replace",
            env=environment,
            timeout=_QUERY_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UserError(f"cannot run {command[0]}: {error}; put Slurm on the PATH") from None
    if done.returncode:
        raise UserError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout
