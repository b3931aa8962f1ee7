"""`nostray resume`: put drained hosts back into service."""

from .. import options
from ..host_states import set_state


def main(arguments: list[str]) -> int:
    parser = options.new_parser(
        "resume",
        "Undo `nostray drain`. A sick, silent or lost host comes back by itself, when it can.",
        "node2",
        "1 if a host is unknown or you are not a manager",
    )
    parser.add_argument("hosts", nargs="+", metavar="HOST", help="a name or a pattern")
    given = parser.parse_intermixed_args(arguments)
    return set_state(given.hosts, "up", "", given.json)
