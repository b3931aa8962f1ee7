"""Runs on one host of an allocation, beneath srun or qrsh: an execd, until standard input ends."""

import json
import os
import re
import shutil
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from ...common.containment import choose_root, open_container
from ...common.daemon.keys import ensure_key_pair
from ...common.errors import UserError
from ...common.linux.syscalls import require_pidfds, set_title
from ...execd.boundary.memory import default_total
from ..addresses import own_address_towards, split_address
from .allocation import WARNINGS
from .children import ENDING_SIGNALS, leave_inherited_children
from .cluster_dir import ClusterFolder, LocalPlan, claim_folder, write_remote_execd
from .daemons import keep_execd_running
from .guard import guarded

_GPU_VARIABLES = ("SGE_HGR_gpu", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_GPU = re.compile(r"\d+|(GPU|MIG)-[-/\w]+")


def main() -> int:
    if not (line := sys.stdin.readline()):
        return 0
    orders = json.loads(line)
    host = orders["host"] or os.environ["SLURMD_NODENAME"]
    set_title(f"nostray-outpost {host}")
    os.umask(0o022)
    for number in WARNINGS:
        signal.signal(number, signal.SIG_IGN)
    leave_inherited_children()
    signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)
    try:
        _serve(host, orders)
    except (UserError, OSError) as error:
        _answer(host=host, problem=str(error))
        return 1
    return 0


def _serve(host: str, orders: dict[str, Any]) -> None:
    require_pidfds()
    settings = {"gpus": _allocated_gpus(), **_allocated_memory(), **orders["settings"]}
    slots = orders["slots"] or int(os.environ["SLURM_CPUS_ON_NODE"])
    ip = own_address_towards(split_address(settings["master"])[0])
    plan = LocalPlan({host: slots}, choose_root(orders["backend"]), {}, settings, ip)
    path = claim_folder(None)
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, path, ignore_errors=True)
        folder = write_remote_execd(path, plan)
        stack.callback(_hand_over_log, folder, host)
        (node,) = folder.nodes
        key = ensure_key_pair(Path(node.key_file)).public  # the secret half stays on this host
        stack.enter_context(guarded(folder, temporary=True))
        _answer(
            host=host,
            key=key,
            slots=node.slots,
            gpus=len(node.gpus or ()),
            backend=plan.containment.backend,
            missing=[
                *open_container(plan.containment).guarantees_missing(),
                *_unused_gpus(node.gpus or []),
            ],
        )
        keep_execd_running(folder, host, sys.stdin.fileno())


def _allocated_memory() -> dict[str, str]:
    """Slurm need not have set a cgroup's limit, from which execd would learn it by itself."""

    def number(name: str) -> int:
        return int(text) if (text := os.environ.get(name, "")).isdecimal() else 0

    by_cpu = number("SLURM_MEM_PER_CPU") * number("SLURM_CPUS_ON_NODE")
    by_gpu = number("SLURM_MEM_PER_GPU") * len(_allocated_gpus())
    megabytes = default_total((number("SLURM_MEM_PER_NODE") or by_gpu or by_cpu) << 20) >> 20
    return {"memory": f"{megabytes}M"} if megabytes >= 16 else {}


def _allocated_gpus() -> list[str]:
    """Grid Engine's ids are the site's own words, or a count, and only some name a device."""
    for name in _GPU_VARIABLES:
        listed = os.environ.get(name, "").replace(",", " ").split()
        if name in os.environ and all(map(_GPU.fullmatch, listed)):
            return list(dict.fromkeys(listed))  # an id repeats where a device is shared
    return []


def _unused_gpus(gpus: list[str]) -> list[str]:
    if gpus or not (granted := os.environ.get("SGE_HGR_gpu")):  # noqa: SIM112
        return []
    return [
        f"no GPU is offered, since SGE_HGR_gpu={granted!r} names no device; set "
        "CUDA_VISIBLE_DEVICES, or give --set 'execd.gpus=[\"0\"]'"
    ]


def _answer(**fields: object) -> None:
    with suppress(BrokenPipeError):
        os.write(1, f"\n{json.dumps(fields)}\n".encode())


def _hand_over_log(folder: ClusterFolder, host: str) -> None:
    with suppress(OSError), folder.file(host, "log").open(errors="replace") as log:
        sys.stderr.writelines(f"{host}: {line}" for line in log)
