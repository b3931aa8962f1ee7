"""Writes a private cluster's folder: configuration, keys, database and commands."""

import os
import random
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from ...common.config import load_settings, merge_tables, read_table
from ...common.errors import UserError
from ...common.keys import ensure_key_pair
from ...common.protocol.shepherds import ContainerRef
from ...execd.callers import look_up_user
from ...execd.config import ExecdSettings
from ...master.config import MasterSettings
from ...master.store import ensure_database
from ..sge_root import write_sge_root

# Below the ephemeral range, so no outgoing connection takes a port while its daemon is down.
_PORTS = range(15000, 32000)
_MASTER_DEFAULTS = {
    "allow_root": True,
    "queues": {"all.q": {"hosts": ["*"], "parallel_environments": ["mpi", "smp"]}},
    "parallel_environments": {
        "mpi": {
            "allocation_rule": "$round_robin",
            "control_slaves": True,
            "job_is_first_task": False,
        },
        "smp": {"allocation_rule": "$pe_slots", "control_slaves": True, "job_is_first_task": False},
    },
}


@dataclass(frozen=True)
class Shape:
    hosts: int
    slots: int
    containment: ContainerRef
    master_settings: dict[str, Any]
    execd_settings: dict[str, Any]


@dataclass(frozen=True)
class ClusterFolder:
    path: Path
    nodes: list[ExecdSettings]

    @property
    def daemons(self) -> list[str]:
        return ["master", *(node.host for node in self.nodes)]

    def file(self, daemon: str, suffix: str) -> Path:
        return self.path / f"{daemon}.{suffix}"


def write_cluster(path: Path, shape: Shape) -> ClusterFolder:
    """A folder that was used before keeps its jobs, keys and any settings that were added."""
    for name in ("keys", "hosts", "tmp"):
        (path / name).mkdir(exist_ok=True)
    write_sge_root(path / "sge")
    master_address, *addresses = _free_addresses(shape.hosts + 1)
    master_key = ensure_key_pair(path / "keys" / "master.key").public
    defaults = {**_MASTER_DEFAULTS, "managers": [look_up_user(os.geteuid(), os.getegid()).name]}
    master = {
        "listen": master_address,
        "database": str(path / "master.db"),
        "key_file": str(path / "keys" / "master.key"),
        "hosts_dir": str(path / "hosts"),
        "pid_file": str(path / "master.pid"),
    }
    _update(path / "master.toml", defaults, master, shape.master_settings)
    load_settings(MasterSettings, path / "master.toml")
    cluster = ensure_database(path / "master.db")

    nodes = []
    for number, address in enumerate(addresses, 1):
        host = f"node{number}"
        key_file = path / "keys" / f"{host}.key"
        (path / "hosts" / f"{host}.pub").write_text(f"{ensure_key_pair(key_file).public}\n")
        node = {
            "host": host,
            "cluster": str(cluster),
            "master": master_address,
            "master_key": str(master_key),
            "key_file": str(key_file),
            "listen": address,
            "socket": str(path / f"{host}.sock"),
            "spool": str(path / host),
            "scratch": str(path / "tmp"),
            "sge_root": str(path / "sge"),
            "pid_file": str(path / f"{host}.pid"),
            "slots": shape.slots,
            "containment": {
                name: getattr(shape.containment, name)
                for name in ("backend", "folders", "delegated")
            },
        }
        _update(path / f"{host}.toml", {}, node, shape.execd_settings)
        nodes.append(load_settings(ExecdSettings, path / f"{host}.toml"))
    return ClusterFolder(path, nodes)


def _update(
    file: Path, defaults: dict[str, Any], fixed: dict[str, Any], given: dict[str, Any]
) -> None:
    table = read_table(file) if file.exists() else defaults
    file.write_text(tomli_w.dumps(merge_tables({**fixed, **table, **fixed}, given)))


def _free_addresses(count: int) -> list[str]:
    addresses = []
    for port in random.sample(_PORTS, len(_PORTS)):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        addresses.append(f"tcp://127.0.0.1:{port}")
        if len(addresses) == count:
            return addresses
    raise UserError(f"found fewer than {count} free ports on 127.0.0.1; is the loopback device up?")
