"""`nostray replay`: feed exported host records to a throw-away master, and watch its memory."""

from ....common.errors import UserError
from ....common.protocol.user_master import MasterStatus
from ....common.units import format_duration, format_size
from .. import options
from ..display import BOLD, paint, print_json
from ..hosts.export_file import read_host_records
from .fake_hosts import run_fake_hosts

_COLUMNS = "{:>8}  {:>10}  {:>7}  {:>8}  {:>8}  {:>13}"


def main(arguments: list[str]) -> int:
    parser = options.new_parser(
        "replay",
        "Start a master of its own on loopback, and print its memory as it takes these records "
        "again and again. In each round, every offline host is advertised and every other reports.",
        "hosts.json --rounds 1000",
        "1 if the file cannot be read, or that master fails",
    )
    add = parser.add_argument
    add("file", metavar="FILE", help="from `nostray hosts export`; - is standard input")
    add("--rounds", type=options.whole_number, default=100, metavar="N", help="default: 100")
    add(
        "--lines", type=options.whole_number, default=10, metavar="N", help="to print (default: 10)"
    )
    given = parser.parse_args(arguments)
    rows = [row for row in read_host_records(given.file) if row.facts]
    if not rows:
        raise UserError(f"{given.file} has no host that has ever reported; export it again")
    measurements: list[dict[str, object]] = []

    def measured(round_number: int, status: MasterStatus) -> None:
        if given.json:
            measurements.append({"round": round_number, **status.fields()})
            return
        if round_number == 1:
            names = ("ROUND", "REPORTS", "HOSTS", "RSS", "DATABASE", "LONGEST PAUSE")
            print(paint(_COLUMNS.format(*names), BOLD))
        counts = round_number, status.counters.get("reports", 0), status.sizes.get("hosts", 0)
        sizes = format_size(status.rss), format_size(status.database_bytes)
        print(_COLUMNS.format(*counts, *sizes, format_duration(status.longest_pause)), flush=True)

    run_fake_hosts(rows, given.rounds, -(-given.rounds // given.lines), measured)
    if given.json:
        print_json({"measurements": measurements})
    return 0
