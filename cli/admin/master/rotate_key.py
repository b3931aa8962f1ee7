"""`nostray rotate-key`: give the master a new key, with no host losing touch."""

import os
from pathlib import Path

from ....common.config import load_settings
from ....common.daemon.keys import ensure_key_pair, load_key_pair
from ....common.errors import UserError
from ....common.text import some_of
from ....master.model.config import MasterSettings
from .. import options
from ..display import print_outcome
from ..host_client import cluster_hosts

_NAMED = 8


def main(arguments: list[str]) -> int:
    parser = options.new_parser(
        "rotate-key",
        "Make the master's next key, and print the line that each execd needs. When all have it, "
        "--switch puts the key in place. Run it on the master's host.",
        "--switch",
        "1 if it was refused",
    )
    parser.add_argument("--switch", action="store_true", help="use it from the master's next start")
    parser.add_argument("--force", action="store_true", help="switch even if some hosts lack it")
    options.add_config(parser, "the master's configuration")
    given = parser.parse_args(arguments)
    path = Path(load_settings(MasterSettings, options.master_config(given.config)).key_file)
    following = path.with_stem(f"{path.stem}-next")
    try:
        text = _switch(path, following, given.force) if given.switch else _prepare(path, following)
    except OSError as error:
        raise UserError(
            f"cannot change the key {path}: {error.strerror}; run this as root on the master's host"
        ) from None
    print_outcome(text, given.json)
    return 0


def _prepare(path: Path, following: Path) -> str:
    owner = path.stat()
    public = ensure_key_pair(following).public
    for made in (following, following.with_suffix(".pub")):
        os.chown(made, owner.st_uid, owner.st_gid, follow_symlinks=False)
    return f'next_master_key = "{public}"'


def _switch(path: Path, following: Path, force: bool) -> str:
    if not following.exists():
        raise UserError("there is no next key; `nostray rotate-key` makes one")
    public = load_key_pair(following).public
    rows = [] if force else cluster_hosts([])
    if lacking := [it.host for it in rows if it.facts and it.facts.next_master_key != public]:
        raise UserError(
            f"the next key has not reached {some_of(lacking, _NAMED)}; set "
            "next_master_key there and restart execd, or add --force to shut them out until you do"
        )
    following.replace(path)
    following.with_suffix(".pub").replace(path.with_suffix(".pub"))
    return f'restart the master; then, on each host, keep only master_key = "{public}"'
