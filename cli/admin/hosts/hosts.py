"""`nostray hosts` with its commands, and `nostray drain` and `nostray resume`."""

import argparse
from collections.abc import Callable

from ....common.errors import UserError
from ....common.ids import Name
from ....common.protocol.user_master import Advertise, Done, OfflineHost, SetHostState
from ...client import Client
from ...gridengine.shared.queues import is_heard
from .. import options
from ..display import print_outcome
from ..host_client import cluster_hosts, matching_hosts
from ..host_states import show_hosts
from .export_file import read_host_records

_KEY_LENGTH = 40
_HOSTS_PER_REQUEST = 500
_REFUSED = "1 if it was refused"
_NOT_FOR_YOU = "1 if a host is unknown or you are not a manager"


def main(arguments: list[str]) -> int:
    if arguments and arguments[0] in _ACTIONS:
        return _ACTIONS[arguments[0]](arguments[1:])
    return _list(arguments)


def _list(arguments: list[str]) -> int:
    parser = options.new_parser(
        "hosts",
        f"List hosts, with the reason for each state. Its commands, each with its own --help: "
        f"{', '.join(_ACTIONS)}.",
        "'gpu*'",
        "1 if a host is unknown",
    )
    _add_patterns(parser, "*")
    given = parser.parse_intermixed_args(arguments)
    show_hosts(cluster_hosts(given.hosts), given.json)
    return 0


def _add_patterns(parser: argparse.ArgumentParser, how_many: str) -> None:
    parser.add_argument("hosts", nargs=how_many, metavar="HOST", help="a name or a pattern")


def drain(arguments: list[str]) -> int:
    parser = options.new_parser(
        "drain",
        "Give these hosts no new jobs. Their jobs run on; `nostray kill --host` ends them.",
        "node2 --reason 'disk 3 is failing'",
        _NOT_FOR_YOU,
    )
    _add_patterns(parser, "+")
    parser.add_argument("--reason", default="", help="shown wherever the host is listed")
    given = parser.parse_intermixed_args(arguments)
    return _set_state(given.hosts, "drained", given.reason, given.json)


def resume(arguments: list[str]) -> int:
    parser = options.new_parser(
        "resume",
        "Undo `nostray drain`. A sick, silent or lost host comes back by itself, when it can.",
        "node2",
        _NOT_FOR_YOU,
    )
    _add_patterns(parser, "+")
    given = parser.parse_intermixed_args(arguments)
    return _set_state(given.hosts, "up", "", given.json)


def _set_state(patterns: list[str], state: str, why: str, as_json: bool) -> int:
    names = [row.host for row in cluster_hosts(patterns)]
    Client().ask(SetHostState(hosts=names, state=state, why=why), Done)
    show_hosts(cluster_hosts(patterns), as_json)
    return 0


def _lost(arguments: list[str]) -> int:
    parser = options.new_parser(
        "hosts lost",
        "Give up on silent hosts. Their jobs end as host-lost, on their other hosts too.",
        "node2 --reason 'power supply'",
        _REFUSED,
    )
    _add_patterns(parser, "+")
    parser.add_argument("--reason", default="", help="goes into those jobs' accounting")
    parser.add_argument("--force", action="store_true", help="even if the host still reports")
    given = parser.parse_intermixed_args(arguments)
    heard = [row.host for row in cluster_hosts(given.hosts) if is_heard(row)]
    if heard and not given.force:
        raise UserError(
            f"the master still hears {', '.join(heard)}, and this would end the jobs there; use "
            "`nostray drain` or `nostray kill --host`, or add --force"
        )
    return _set_state(given.hosts, "lost", given.reason, given.json)


def _admit(arguments: list[str]) -> int:
    from .keys import admit  # imports the master's settings

    parser = options.new_parser(
        "hosts admit",
        "Let a host join. Run it on the master's host; it takes effect at once.",
        "node4 node4.pub",
        _REFUSED,
    )
    parser.add_argument("host", metavar="HOST")
    parser.add_argument("key", metavar="KEY", help="its public key, or the .pub file with it")
    parser.add_argument("--replace", action="store_true", help="if the host has another key")
    options.add_config(parser, "the master's configuration")
    # A key can start with "-". The blank keeps it from being read as an option.
    words = [
        f" {word}"
        if len(word) == _KEY_LENGTH and not word.startswith("--config=") and word[0] == "-"
        else word
        for word in arguments
    ]
    given = parser.parse_args(words)
    config = options.master_config(given.config)
    print_outcome(admit(config, given.host, given.key, given.replace), given.json)
    return 0


def _revoke(arguments: list[str]) -> int:
    from .keys import revoke  # imports the master's settings

    parser = options.new_parser(
        "hosts revoke",
        "Shut a host out. Run it on the master's host; it takes effect at once.",
        "node4",
        _REFUSED,
    )
    parser.add_argument("host", metavar="HOST")
    options.add_config(parser, "the master's configuration")
    given = parser.parse_args(arguments)
    print_outcome(revoke(options.master_config(given.config), given.host), given.json)
    return 0


def _remove(arguments: list[str]) -> int:
    from .keys import revoke_all  # imports the master's settings

    parser = options.new_parser(
        "hosts remove",
        "Revoke the keys of hosts that have no jobs, and have the master forget them. Run it on "
        "the master's host. Accounting stays, and `nostray hosts admit` lets a host join anew.",
        "node4",
        _REFUSED,
    )
    _add_patterns(parser, "+")
    options.add_config(parser, "the master's configuration")
    given = parser.parse_intermixed_args(arguments)
    config, rows = options.master_config(given.config), cluster_hosts(given.hosts)
    Client().ask(SetHostState(hosts=[it.host for it in rows if it.facts], state="removed"), Done)
    revoke_all(config, names := [row.host for row in rows])
    print_outcome(f"removed {', '.join(names)}", given.json)
    return 0


def _advertise(arguments: list[str]) -> int:
    parser = options.new_parser(
        "hosts advertise",
        "Keep hosts that are switched off listed as offline, with their resources. A host that "
        "reports is left alone. Repeat it before the master's host_expiry.",
        "--from hosts.json --reason 'powered down' 'gpu*'",
        _REFUSED,
    )
    _add_patterns(parser, "*")
    parser.add_argument(
        "--from", dest="file", metavar="FILE", help="their records, from `nostray hosts export`"
    )
    parser.add_argument("--reason", default="advertised as offline", help="shown with the host")
    given = parser.parse_intermixed_args(arguments)
    if not (given.hosts or given.file):
        parser.error("name some hosts, or give --from")
    if given.file:
        rows = matching_hosts(read_host_records(given.file), given.hosts)
    else:
        rows = cluster_hosts(given.hosts)
    hosts = [OfflineHost(host=Name(row.host), facts=row.facts, why=given.reason) for row in rows]
    client, starts = Client(), range(0, len(hosts) or 1, _HOSTS_PER_REQUEST)
    parts = (Advertise(hosts=hosts[at : at + _HOSTS_PER_REQUEST]) for at in starts)
    print_outcome("; ".join(client.ask(part, Done).text for part in parts), given.json)
    return 0


def _export(arguments: list[str]) -> int:
    parser = options.new_parser(
        "hosts export",
        "Print the hosts' records as JSON, for `nostray hosts advertise` and `nostray replay`. "
        "They hold no keys and no jobs.",
        "> hosts.json",
        "1 if a host is unknown",
    )
    _add_patterns(parser, "*")
    show_hosts(cluster_hosts(parser.parse_intermixed_args(arguments).hosts), as_json=True)
    return 0


_ACTIONS: dict[str, Callable[[list[str]], int]] = {
    "list": _list,
    "lost": _lost,
    "admit": _admit,
    "revoke": _revoke,
    "remove": _remove,
    "advertise": _advertise,
    "export": _export,
}
