"""`nostray drain`: take hosts out of service."""

from .. import options
from ..host_states import set_state


def main(arguments: list[str]) -> int:
    parser = options.new_parser(
        "drain",
        "Give these hosts no new jobs. Their jobs run on; `nostray kill --host` ends them.",
        "node2 --reason 'disk 3 is failing'",
        "1 if a host is unknown or you are not a manager",
    )
    parser.add_argument("hosts", nargs="+", metavar="HOST", help="a name or a pattern")
    parser.add_argument("--reason", default="", help="shown wherever the host is listed")
    given = parser.parse_intermixed_args(arguments)
    return set_state(given.hosts, "drained", given.reason, given.json)
