"""`nostray setup master` and `nostray setup node`."""

import argparse
import json
import os
import shlex
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...common.errors import UserError
from ..addresses import is_loopback, split_address
from ..config_files import add_set_option, parse_set_options
from ..ssh.pam import ALLOW, REFUSE
from . import paths
from .changes import Machine
from .checks import check_host
from .join import parse_join
from .listening import Listen, parse_listen
from .master import install_master, plan_master, start_master
from .node import install_node, plan_node, start_node
from .pam import OFF, plan_pam, sshd_ignores_pam, write_pam

_NO_PAM = "sshd does not use PAM, so logins stay outside jobs; set `UsePAM yes`, and reload it"


@dataclass
class _Summary:
    values: dict[str, str | None]
    advice: list[str] = field(default_factory=list)


def main(arguments: list[str]) -> int:
    options = _parse(arguments)
    listen = None if options.listen is None else parse_listen(options.listen)
    given = parse_set_options(options.set)
    for name in ("host", "slots"):
        if getattr(options, name) is not None:
            given["execd"][name] = getattr(options, name)

    def announce(change: str) -> None:
        if not options.json:
            print(f"would {change}" if options.dry_run else change, flush=True)

    os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="nostray-setup-") as scratch:
        machine = Machine(options.root.resolve(), options.dry_run, Path(scratch), announce)
        for warning in check_host(machine):
            print(f"nostray setup: warning: {warning}", file=sys.stderr)
        set_up = _set_up_master if options.role == "master" else _set_up_node
        done = set_up(machine, options, given, listen)
    if options.json:
        summary = {"changed": bool(machine.changes), "changes": machine.changes}
        print(json.dumps(summary | done.values, indent=2))
    else:
        for line in [*([] if machine.changes else ["nothing to change"]), *done.advice]:
            print(line)
    return 0


def _set_up_master(
    machine: Machine, options: argparse.Namespace, given: dict[str, Any], listen: Listen | None
) -> _Summary:
    """Commands talk to their own host's execd, so the master's host gets one, with no slots."""
    master = plan_master(machine, given["master"], listen)
    host, _ = split_address(master.settings.listen)
    remote = not is_loopback(host)
    if listen or (remote and not machine.at(paths.EXECD_CONFIG).exists()):
        listen = Listen("0.0.0.0" if host == "*" else host)
    node = plan_node(machine, {"slots": 0}, master.join.settings() | given["execd"], listen)
    key = install_node(machine, node, options.profile)
    install_master(machine, master, node.settings.commands)
    machine.write(Path(master.settings.hosts_dir, f"{node.settings.host}.pub"), f"{key}\n")
    start_master(machine, node.settings.commands)
    start_node(machine, node)
    if not machine.at(master.settings.key_file).exists():  # a dry run
        return _Summary({"join": None})
    advice = (
        f"On each node, run:\n  nostray setup node --listen auto {shlex.quote(str(master.join))}"
        if remote
        else "The master listens on loopback only. For nodes to join, run this with --listen IP."
    )
    return _Summary({"join": str(master.join)}, [advice])


def _set_up_node(
    machine: Machine, options: argparse.Namespace, given: dict[str, Any], listen: Listen | None
) -> _Summary:
    if given["master"]:
        raise UserError("--set master.KEY=VALUE belongs to `nostray setup master`", 2)
    joining = {} if options.join is None else parse_join(options.join).settings()
    node = plan_node(machine, {}, joining | given["execd"], listen)
    stack = plan_pam(machine, node.settings, options.pam)
    if options.pam == OFF:  # first, so that it is undone even if execd will not start
        write_pam(machine, stack)
    key = install_node(machine, node, options.profile)
    start_node(machine, node)
    if options.pam != OFF:
        write_pam(machine, stack)
    if options.pam in (ALLOW, REFUSE) and machine.is_live and sshd_ignores_pam():
        print(f"nostray setup: warning: {_NO_PAM}", file=sys.stderr)
    host = node.settings.host
    if not machine.at(node.settings.key_file).exists():  # a dry run
        return _Summary({"host": host, "key": None})
    admit = shlex.join(["nostray", "hosts", "admit", host, key])
    advice = f"If it is not admitted yet, run on the master's host:\n  {admit}"
    return _Summary({"host": host, "key": key}, [advice])


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="nostray setup",
        description="Write this host's configuration, keys, commands and systemd units, and start "
        "its daemons. Run it again to change a setting, or after an upgrade; jobs run on.",
    )
    roles = parser.add_subparsers(dest="role", required=True, metavar="{master,node}")
    master = roles.add_parser(
        "master",
        help="the master, and an execd so that commands work on this host",
        epilog="example: nostray setup master --listen 10.0.0.1 --profile",
    )
    node = roles.add_parser(
        "node",
        help="an execd: a compute node, or with --slots 0 a submit host",
        epilog="example: nostray setup node --listen auto --profile JOIN",
    )
    node.add_argument("join", nargs="?", metavar="JOIN", help="as `nostray setup master` printed")
    logins = node.add_mutually_exclusive_group()
    for option, policy, meaning in (
        ("--pam", ALLOW, "put each ssh login into its user's job on this host"),
        ("--pam-refuse", REFUSE, "the same, and refuse users who have none, except managers"),
        ("--no-pam", OFF, "undo either"),
    ):
        logins.add_argument(option, dest="pam", action="store_const", const=policy, help=meaning)
    listening = {
        master: "this host's address, for nodes to reach (default: loopback only)",
        node: "for other nodes to reach; `auto` is the address that faces the master",
    }
    for role, slots in ((master, "0"), (node, "the cores")):
        add = role.add_argument
        add("--listen", metavar="HOST[:PORT]", help=listening[role])
        add("--host", metavar="NAME", help="its name in the cluster (default: the short host name)")
        add("--slots", type=int, metavar="N", help=f"for jobs on this host (default: {slots})")
        add_set_option(role, "a daemon")
        add("--profile", action="store_true", help="put the commands on every login shell's PATH")
        add("--dry-run", action="store_true", help="list the changes, and make none")
        add("--json", action="store_true", help="print one JSON object, with `changed` in it")
        add("--root", type=Path, default=Path("/"), metavar="DIR", help="set up an image in DIR")
    return parser.parse_args(arguments)
