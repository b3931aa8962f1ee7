"""`nostray backup` copies the master's database; `nostray restore` carries on from a copy."""

import os
from pathlib import Path

from ....common.config import load_settings
from ....common.protocol.user_master import Done, Restore
from ....common.units import format_size
from ....master.db.store import back_up
from ....master.model.config import MasterSettings
from ...client import Client
from .. import options
from ..display import print_outcome


def backup(arguments: list[str]) -> int:
    parser = options.new_parser(
        "backup",
        "Copy the master's database as of one moment, without holding the master up. Run it on "
        "the master's host.",
        "/var/backups/nostray-$(date +%F).db",
        "1 if no copy was made",
    )
    parser.add_argument("file", type=Path, metavar="FILE", help="it must not exist yet")
    options.add_config(parser, "the master's configuration")
    given = parser.parse_args(arguments)
    settings = load_settings(MasterSettings, options.master_config(given.config))
    back_up(Path(settings.database), given.file)
    size = os.path.getsize(given.file)
    text = f"copied {settings.database} to {given.file} ({format_size(size)})"
    print_outcome(text, given.json, file=str(given.file), bytes=size)
    return 0


def restore(arguments: list[str]) -> int:
    parser = options.new_parser(
        "restore",
        "Let a master that has halted on an old database carry on. It adopts what runs on the "
        "hosts, and holds the backup's waiting jobs, which may have run since.",
        "--dry-run",
        "1 if you are not a manager",
    )
    parser.add_argument("--dry-run", action="store_true", help="only say what would happen")
    given = parser.parse_args(arguments)
    print_outcome(Client().ask(Restore(dry_run=given.dry_run), Done).text, given.json)
    return 0
