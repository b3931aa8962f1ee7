"""`nostray up`: parses its options, and runs the user's command inside the cluster."""

import argparse
import errno
import os
import shutil
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ...common.containment import BACKENDS, choose_root, open_container
from ...common.containment.systemd_scope import enter_scope
from ...common.errors import UserError
from ...common.linux.syscalls import require_pidfds
from ..addresses import resolve
from ..config_files import add_set_option, parse_set_options
from ..sge_root import drmaa_library
from .allocation import OuterJob, find_allocation
from .children import AWAITED_SIGNALS, attend, leave_inherited_children
from .cluster_dir import ClusterFolder, LocalPlan, claim_folder, write_cluster
from .guard import guarded
from .remote_execds import SUBMIT_HOST, RemoteExecds, address_facing

_MOST_HOSTS = 512
_TIMEOUT_SECONDS = 10  # an interactive shell ignores SIGTERM
_OWN_FAILURE = 125


def main(arguments: list[str]) -> int:
    options = _parse(arguments)
    try:
        return _up(options)
    except UserError as error:
        raise UserError(str(error), error.status if error.status > 1 else _OWN_FAILURE) from None


def _up(options: argparse.Namespace) -> int:
    changes = parse_set_options(options.set)
    require_pidfds()
    leave_inherited_children()
    allocation = find_allocation() if options.allocation else None
    plan = _plan(options, changes["master"], changes["execd"], allocation)
    umask = os.umask(0o022)
    path = claim_folder(options.dir)
    with ExitStack() as stack:
        if options.dir is None:
            stack.callback(shutil.rmtree, path, ignore_errors=True)
        folder = write_cluster(path, plan)
        stack.enter_context(guarded(folder, temporary=options.dir is None))
        if allocation:
            remote_execds = RemoteExecds(folder, allocation)
            stack.callback(remote_execds.dismiss)
            remarks = remote_execds.start(options.slots, options.backend, changes["execd"])
        else:
            remarks = _describe(plan)
        _announce(folder, remarks, interactive=not options.command)
        os.umask(umask)
        return _run(options.command or [os.environ.get("SHELL") or "/bin/sh"], folder)


def _plan(
    options: argparse.Namespace,
    master: dict[str, Any],
    execd: dict[str, Any],
    allocation: OuterJob | None,
) -> LocalPlan:
    if allocation:  # this host only submits, and may lie outside the allocation
        ip = resolve(options.listen) if options.listen else address_facing(allocation)
        return LocalPlan({SUBMIT_HOST: 0}, choose_root("subreaper"), master, {}, ip)
    slots = options.slots or len(os.sched_getaffinity(0))
    hosts = {f"node{number + 1}": slots for number in range(options.hosts or 1)}
    cgroup = enter_scope() if options.scope else options.cgroup
    return LocalPlan(hosts, choose_root(options.backend, cgroup), master, execd)


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="nostray up",
        usage="nostray up [options] [-- CMD...]",
        description="Start a master and some execds on this machine, run CMD or a shell with the "
        "Grid Engine commands on its PATH, then end the cluster and every job in it.",
        epilog="example: nostray up --hosts 3 -- qrsh -pe mpi 3 'cat $PE_HOSTFILE'",
    )
    add = parser.add_argument
    add("--hosts", type=int, metavar="N", help="node1 to nodeN (default: 1)")
    add("--slots", type=int, metavar="S", help="for each host (default: its cores, or its share)")
    add("--dir", type=Path, metavar="D", help="keep configuration, logs and history here")
    add("--backend", choices=BACKENDS, default="auto", help="how process trees are contained")
    place = parser.add_mutually_exclusive_group().add_argument
    place("--cgroup", metavar="PATH", help="a delegated cgroup to work beneath")
    place("--scope", action="store_true", help="ask systemd for one; limits on cgroup v2 need it")
    place(
        "--allocation",
        action="store_true",
        help="inside a Slurm or Grid Engine job: one execd on each of its hosts",
    )
    add("--listen", metavar="HOST", help="with --allocation: this host's address for the others")
    add_set_option(parser, "the master or every execd")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.command[:1] == ["--"]:
        del options.command[0]
    if options.hosts is not None and not 1 <= options.hosts <= _MOST_HOSTS:
        parser.error(f"--hosts must be from 1 to {_MOST_HOSTS}")
    if options.slots is not None and options.slots < 1:
        parser.error("--slots must be 1 or more")
    if options.allocation and options.hosts:
        parser.error("the allocation decides the hosts; leave out --hosts")
    if options.listen and not options.allocation:
        parser.error("--listen goes with --allocation; a cluster on one machine uses loopback")
    return options


def _describe(plan: LocalPlan) -> list[str]:
    hosts = "node1" if len(plan.slots) == 1 else f"node1 to node{len(plan.slots)}"
    return [
        f"{hosts} with {plan.slots['node1']} slots each, contained by {plan.containment.backend}",
        *open_container(plan.containment).guarantees_missing(),
    ]


def _announce(folder: ClusterFolder, remarks: list[str], interactive: bool) -> None:
    remarks = [f"{remarks[0]}, in {folder.path}", *remarks[1:]]
    if interactive:
        remarks.append("try `qrsh hostname` or `qsub -b y sleep 60`; `exit` ends the cluster")
    for remark in remarks:
        print(f"nostray up: {remark}", file=sys.stderr)


def _run(command: list[str], folder: ClusterFolder) -> int:
    node = folder.nodes[0]
    os.environ.update(
        PATH=f"{node.commands}:{os.environ.get('PATH', os.defpath)}",
        SGE_ROOT=node.sge_root,
        SGE_CELL="default",
        NOSTRAY_DIR=str(folder.path),
        NOSTRAY_SOCKET=node.socket,
    )
    if library := drmaa_library(Path(node.sge_root)):
        os.environ["DRMAA_LIBRARY_PATH"] = str(library)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED_SIGNALS)
    try:
        pid = os.posix_spawnp(
            command[0],
            command,
            os.environ,
            setsigmask=mask,
            setsigdef=[signal.SIGPIPE, signal.SIGXFSZ],  # Python ignores these two
        )
    except (OSError, ValueError) as error:
        missing = getattr(error, "errno", errno.ENOENT) == errno.ENOENT
        raise UserError(
            f"cannot run {command[0]!r}: {getattr(error, 'strerror', error)}; check its name, "
            "and put it after `--`",
            127 if missing else 126,
        ) from None
    return attend(pid, _TIMEOUT_SECONDS)
