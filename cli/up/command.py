"""`nostray up`: parses its options, and runs the user's command inside the cluster."""

import argparse
import errno
import os
import shutil
import signal
import sys
import tempfile
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...common.config import merge_tables
from ...common.errors import UserError
from ...common.locks import lock_for_life
from ...execd.config import BACKENDS
from ...shepherd.containment import choose_root, open_container
from ...shepherd.linux import become_subreaper
from .folder import ClusterFolder, Shape, write_cluster
from .warden import Warden, take_down

_MOST_HOSTS = 512
_PASSED_ON = {signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP}
_PATIENCE_SECONDS = 10
_OWN_FAILURE = 125


def main(arguments: list[str]) -> int:
    options = _parse(arguments)
    try:
        return _up(options)
    except UserError as error:
        raise UserError(str(error), error.status if error.status > 1 else _OWN_FAILURE) from None


def _up(options: argparse.Namespace) -> int:
    changes = _merged(options.set)
    shape = Shape(
        hosts=options.hosts,
        slots=options.slots,
        containment=choose_root(options.backend, options.cgroup),
        master_settings=changes.get("master", {}),
        execd_settings=changes.get("execd", {}),
    )
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    umask = os.umask(0o022)
    path = _claim_folder(options.dir)
    try:
        folder = write_cluster(path, shape)
        become_subreaper()
        warden = Warden(folder, temporary=options.dir is None)
        try:
            warden.wait_until_ready()
            _announce(folder, shape, interactive=not options.command)
            os.umask(umask)
            return _run(options.command or [os.environ.get("SHELL") or "/bin/sh"], folder)
        finally:
            signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
            warden.dismiss()
            take_down(folder)
    finally:
        if options.dir is None:
            shutil.rmtree(path, ignore_errors=True)


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="nostray up",
        usage="nostray up [options] [-- CMD...]",
        description="Start a master and some execds on this machine, run CMD or a shell with the "
        "Grid Engine commands on its PATH, then end the cluster and every job in it.",
        epilog="example: nostray up --hosts 3 -- qrsh -pe mpi 3 'cat $PE_HOSTFILE'",
    )
    add = parser.add_argument
    add("--hosts", type=int, default=1, metavar="N", help="node1 to nodeN (default: 1)")
    cores = len(os.sched_getaffinity(0))
    add("--slots", type=int, default=cores, metavar="S", help="for each host (default: the cores)")
    add("--dir", type=Path, metavar="D", help="keep configuration, logs and history here")
    add("--backend", choices=BACKENDS, default="auto", help="how process trees are contained")
    add("--cgroup", metavar="PATH", help="a delegated cgroup to work beneath")
    add(
        "--set",
        action="append",
        default=[],
        metavar="SETTING",
        help="a line of TOML for the master or every execd: 'execd.gpus=[\"0\"]'",
    )
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.command[:1] == ["--"]:
        del options.command[0]
    if not 1 <= options.hosts <= _MOST_HOSTS:
        parser.error(f"--hosts must be from 1 to {_MOST_HOSTS}")
    if options.slots < 1:
        parser.error("--slots must be 1 or more")
    return options


def _merged(settings: list[str]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for setting in settings:
        table: dict[str, Any] = {}
        with suppress(tomllib.TOMLDecodeError):
            table = tomllib.loads(setting)
        if not table or not all(
            daemon in ("master", "execd") and isinstance(value, dict)
            for daemon, value in table.items()
        ):
            raise UserError(
                f"--set {setting}: expected master.KEY=VALUE or execd.KEY=VALUE in TOML, "
                "with text in quotes, as in --set 'execd.prolog=\"/bin/true\"'",
                2,
            )
        merged = merge_tables(merged, table)
    return merged


def _claim_folder(given: Path | None) -> Path:
    try:
        path = (given or Path(tempfile.mkdtemp(prefix="nostray-"))).resolve()
        path.mkdir(parents=True, exist_ok=True)
        if os.geteuid() == 0 and not any(path.iterdir()):
            path.chmod(0o755)  # other users' jobs need their scripts and the sockets
        lock_for_life(path, f"a cluster is already up in {path}; end it, or give another --dir")
    except OSError as error:
        raise UserError(
            f"cannot use {error.filename} for the cluster: {error.strerror}; give another --dir"
        ) from None
    return path


def _announce(folder: ClusterFolder, shape: Shape, interactive: bool) -> None:
    hosts = "node1" if shape.hosts == 1 else f"node1 to node{shape.hosts}"
    remarks = [
        f"{hosts} with {shape.slots} slots each, contained by {shape.containment.backend}, "
        f"in {folder.path}",
        *open_container(shape.containment).guarantees_missing(),
    ]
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
    awaited = {*_PASSED_ON, signal.SIGCHLD, signal.SIGALRM}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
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
    while (status := _reap(pid)) is None:
        _pass_on(signal.sigwaitinfo(awaited), pid)
    signal.alarm(0)
    return status


def _pass_on(arrived: signal.struct_siginfo, pid: int) -> None:
    if arrived.si_signo == signal.SIGALRM:
        os.kill(pid, signal.SIGKILL)
    elif arrived.si_signo in (signal.SIGTERM, signal.SIGHUP):
        os.kill(pid, arrived.si_signo)
        signal.alarm(_PATIENCE_SECONDS)  # an interactive shell ignores SIGTERM
    elif arrived.si_signo in _PASSED_ON and arrived.si_pid:  # the terminal's went to it already
        os.kill(pid, arrived.si_signo)


def _reap(command: int) -> int | None:
    """Reaps whatever has ended, orphans too. Returns the command's status once it has."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == 0:
            return None
        if pid == command:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
