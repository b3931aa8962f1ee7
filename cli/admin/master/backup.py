"""`nostray backup`: copy the master's database while the master runs."""

import os
from pathlib import Path

from ....common.config import load_settings
from ....common.units import format_size
from ....master.db.store import back_up
from ....master.model.config import MasterSettings
from .. import options
from ..display import print_outcome


def main(arguments: list[str]) -> int:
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
