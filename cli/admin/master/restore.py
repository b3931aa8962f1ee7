"""`nostray restore`: carry on after the master's database was put back from a backup."""

from ....common.protocol.user_master import Done, Restore
from ...client import Client
from .. import options
from ..display import print_outcome


def main(arguments: list[str]) -> int:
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
