"""Writes the daemons' configuration files, keeping what an admin has added to them."""

import argparse
from collections.abc import MutableMapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit

from ..common.config import merge_tables, parse_toml, read_table, read_text
from ..common.errors import UserError

_TIGHT = {"control_slaves": True, "job_is_first_task": False}
FIRST_QUEUES = {
    "queues": {"all.q": {"hosts": ["*"], "parallel_environments": ["mpi", "smp"]}},
    "parallel_environments": {
        "mpi": {"allocation_rule": "$round_robin", **_TIGHT},
        "smp": {"allocation_rule": "$pe_slots", **_TIGHT},
    },
}


def add_set_option(parser: argparse.ArgumentParser, whose: str) -> None:
    meaning = f"a line of TOML for {whose}: 'execd.gpus=[\"0\"]'"
    parser.add_argument("--set", action="append", default=[], metavar="SETTING", help=meaning)


def parse_set_options(settings: list[str]) -> dict[str, dict[str, Any]]:
    """The values of `--set`, as a table for "master" and one for "execd"."""
    merged: dict[str, Any] = {"master": {}, "execd": {}}
    for setting in settings:
        table: dict[str, Any] = {}
        with suppress(ValueError):
            table = parse_toml(setting)
        if not table or not all(
            daemon in merged and isinstance(value, dict) for daemon, value in table.items()
        ):
            raise UserError(
                f"--set {setting}: expected master.KEY=VALUE or execd.KEY=VALUE in TOML, "
                "with text in quotes, as in --set 'execd.prolog=\"/bin/true\"'",
                2,
            )
        merged = merge_tables(merged, table)
    return merged


def edited_text(
    file: Path, first: dict[str, Any], changes: dict[str, Any], whole: tuple[str, ...] = ()
) -> str:
    """`file` with `changes` made and its comments in place. A new file starts from `first`.

    Tables are merged, except for those named in `whole`.
    """
    if not file.exists():
        return tomlkit.dumps(merge_tables(first, changes))
    read_table(file)  # its refusals name the cause
    document = tomlkit.parse(read_text(file))
    for name in whole:
        document.pop(name, None)
    _apply(document, changes)
    return tomlkit.dumps(document)


def _apply(table: MutableMapping[str, Any], changes: dict[str, Any]) -> None:
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(table.get(key), MutableMapping):
            _apply(table[key], value)
        elif table.get(key) != value:
            table[key] = value
