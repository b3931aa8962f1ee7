"""What `drain`, `resume` and `hosts lost` share: changing hosts' states, and showing the result."""

from ...common.protocol.user_master import Done, HostRow, SetHostState
from ...common.units import format_size
from ..client import Client
from .display import RED, YELLOW, Row, print_json, print_lines, table
from .host_client import cluster_hosts

_COLOURS = {"up": "", "drained": YELLOW, "offline": YELLOW, "cleaning": YELLOW}


def set_state(patterns: list[str], state: str, why: str, as_json: bool) -> int:
    names = [row.host for row in cluster_hosts(patterns)]
    Client().ask(SetHostState(hosts=names, state=state, why=why), Done)
    show_hosts(cluster_hosts(patterns), as_json)
    return 0


def show_hosts(rows: list[HostRow], as_json: bool) -> None:
    if as_json:
        print_json({"hosts": rows})
    else:
        print_lines(
            table("HOST STATE >SLOTS >LOAD >MEMORY BACK_END WHY", map(_row, rows), cut=False)
        )


def _row(row: HostRow) -> Row:
    backend = row.facts.backend if row.facts else ""
    return Row([*host_cells(row), backend or "-", row.why], _COLOURS.get(row.state, RED))


def host_cells(row: HostRow) -> list[str]:
    """Name, state, slots, load and memory."""
    if row.facts is None:
        return [row.host, row.state, "-", "-", "-"]
    slots = f"{sum(row.used_slots.values())}/{row.facts.slots}"
    memory = f"{format_size(row.load.memory_used)}/{format_size(row.facts.memory)}"
    return [row.host, row.state, slots, f"{row.load.load:.2f}", memory]
