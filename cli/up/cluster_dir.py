"""Writes a private cluster's folder: configuration, keys, database and commands."""

import os
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...common.config import load_settings, merge_tables, read_table
from ...common.daemon.keys import ensure_key_pair
from ...common.daemon.locks import lock_for_life
from ...common.errors import UserError
from ...common.protocol.execd_shepherd import ContainerRef
from ...execd.config import ExecdSettings
from ...execd.host.users import look_up_user
from ...master.db.store import ensure_database
from ...master.model.config import MasterSettings
from ..addresses import join_address, open_socket
from ..config_files import FIRST_QUEUES, edited_text
from ..gridengine.submit.option_files import check_default_request
from ..sge_root import write_sge_root
from .places import ScratchPath, is_noexec, make_temporary_folder

LOOPBACK = "127.0.0.1"
# Below the ephemeral range, so no outgoing connection takes a port while its daemon is down.
_PORTS = range(15000, 32000)


@dataclass(frozen=True)
class LocalPlan:
    """What runs on this machine."""

    slots: dict[str, int]  # by host
    containment: ContainerRef
    master_settings: dict[str, Any]
    execd_settings: dict[str, Any]
    ip: str = LOOPBACK


@dataclass(frozen=True)
class ClusterFolder:
    path: Path
    nodes: list[ExecdSettings]
    scratch: ScratchPath
    has_master: bool

    @property
    def daemons(self) -> list[str]:
        return [*(["master"] if self.has_master else []), *(node.host for node in self.nodes)]

    def file(self, daemon: str, suffix: str) -> Path:
        return self.path / f"{daemon}.{suffix}"

    def admit(self, host: str, key: str) -> None:
        (self.path / "hosts" / f"{host}.pub").write_text(f"{key}\n")


def claim_folder(given: Path | None) -> Path:
    try:
        path = (given or make_temporary_folder()).resolve()
        path.mkdir(parents=True, exist_ok=True)
        if is_noexec(path):
            raise UserError(
                f"{path} is on a file system that is mounted noexec, and the cluster's commands "
                "must run from it; give another --dir"
            )
        if os.geteuid() == 0 and not any(path.iterdir()):
            path.chmod(0o755)  # other users' jobs need their scripts and the sockets
        lock_for_life(path, f"a cluster is already up in {path}; end it, or give another --dir")
    except OSError as error:
        raise UserError(
            f"cannot use {error.filename} for the cluster: {error.strerror}; give another --dir"
        ) from None
    return path


def write_cluster(path: Path, plan: LocalPlan) -> ClusterFolder:
    """A folder that was used before keeps its jobs, keys and any settings that were added."""
    _make_folders(path)
    (path / "hosts").mkdir(exist_ok=True)
    master_address, *addresses = _free_addresses(plan.ip, len(plan.slots) + 1)
    master_key = ensure_key_pair(path / "keys" / "master.key").public
    manager = look_up_user(os.geteuid(), os.getegid()).name
    first = {"allow_root": True, "managers": [manager], **FIRST_QUEUES}
    master: dict[str, Any] = {
        "listen": master_address,
        "database": str(path / "master.db"),
        "key_file": str(path / "keys" / "master.key"),
        "hosts_dir": str(path / "hosts"),
        "pid_file": str(path / "master.pid"),
    }
    # Login files can take longer than a short job.
    if not (path / "master.toml").exists() or "login_shell" not in read_table(path / "master.toml"):
        master["login_shell"] = False
    _update(path / "master.toml", first, merge_tables(master, plan.master_settings))
    check_default_request(load_settings(MasterSettings, path / "master.toml").default_request)
    cluster = ensure_database(path / "master.db")
    joining = {"cluster": cluster, "master": master_address, "master_key": str(master_key)}
    folder = _write_nodes(path, plan, addresses, joining)
    for node in folder.nodes:
        folder.admit(node.host, ensure_key_pair(Path(node.key_file)).public)
    return folder


def write_remote_execd(path: Path, plan: LocalPlan) -> ClusterFolder:
    """Execds only. Their settings name a master elsewhere."""
    _make_folders(path)
    addresses = _free_addresses(plan.ip, len(plan.slots))
    return _write_nodes(path, plan, addresses, {})


def _make_folders(path: Path) -> None:
    for name in ("keys", "tmp"):
        (path / name).mkdir(exist_ok=True)
    write_sge_root(path / "sge")


def _write_nodes(
    path: Path, plan: LocalPlan, addresses: list[str], joining: dict[str, str]
) -> ClusterFolder:
    """`joining` is empty where the master is elsewhere."""
    nodes = []
    scratch = ScratchPath(path / "tmp")
    for (host, slots), address in zip(plan.slots.items(), addresses, strict=True):
        node = {
            "host": host,
            **joining,
            "key_file": str(path / "keys" / f"{host}.key"),
            "listen": address,
            "socket": str(path / f"{host}.sock"),
            "spool": str(path / host),
            "scratch": str(scratch.path),
            "sge_root": str(path / "sge"),
            "pid_file": str(path / f"{host}.pid"),
            "slots": slots,
            "containment": {
                name: getattr(plan.containment, name)
                for name in ("backend", "folders", "delegated")
            },
        }
        file = path / f"{host}.toml"
        # A private cluster takes no GPU that it was not given: the machine may be shared.
        _update(file, {"gpus": []}, merge_tables(node, plan.execd_settings), whole=("containment",))
        nodes.append(load_settings(ExecdSettings, file))
    return ClusterFolder(path, nodes, scratch, has_master=bool(joining))


def _update(
    file: Path, first: dict[str, Any], changes: dict[str, Any], whole: tuple[str, ...] = ()
) -> None:
    file.write_text(edited_text(file, first, changes, whole), encoding="utf-8")


def _free_addresses(ip: str, count: int) -> list[str]:
    addresses = []
    for port in random.sample(_PORTS, len(_PORTS)):
        with open_socket(ip) as probe:
            try:
                probe.bind((ip, port))
            except OSError:
                continue
        addresses.append(join_address(ip, port))
        if len(addresses) == count:
            return addresses
    raise UserError(f"found fewer than {count} free ports at {ip}; is it this host's, and up?")
