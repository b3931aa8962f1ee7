"""The table of hosts, as `nostray hosts` and `nostray top` show it."""

from ...common.protocol.user_master import HostRow
from ...common.units import format_size
from . import gpu_figures
from .display import RED, YELLOW, TableRow, print_json, print_lines, table

_COLOURS = {"up": "", "drained": YELLOW, "offline": YELLOW, "cleaning": YELLOW}


def show_hosts(rows: list[HostRow], as_json: bool) -> None:
    if as_json:
        print_json({"hosts": rows})
    else:
        headings = f"{host_headings(rows)} BACK_END WHY"
        with_gpus = have_gpus(rows)
        print_lines(table(headings, (_row(row, with_gpus) for row in rows), cut=False))


def _row(row: HostRow, with_gpus: bool) -> TableRow:
    backend = row.facts.backend if row.facts else ""
    return TableRow(
        [*host_cells(row, with_gpus), backend or "-", row.why], _COLOURS.get(row.state, RED)
    )


def have_gpus(rows: list[HostRow]) -> bool:
    return any(row.facts and row.facts.gpus for row in rows)


def host_headings(rows: list[HostRow]) -> str:
    gpus = f" >GPUS {gpu_figures.HEADINGS}" if have_gpus(rows) else ""
    return f"HOST STATE >SLOTS >LOAD >MEMORY{gpus}"


def _gpu_cells(row: HostRow) -> list[str]:
    """How many are held by jobs, and what those are doing."""
    held = [gpu for gpu in row.load.gpus if gpu.held]
    count = f"{len(held)}/{len(row.load.gpus)}" if row.load.gpus else "-"
    return [count, *gpu_figures.cells(held)]


def host_cells(row: HostRow, with_gpus: bool) -> list[str]:
    """For the columns of `host_headings`."""
    gpus = _gpu_cells(row) if with_gpus else []
    if row.facts is None:
        return [row.host, row.state, "-", "-", "-", *gpus]
    slots = f"{sum(row.used_slots.values())}/{row.facts.slots}"
    memory = f"{format_size(row.load.memory_used)}/{format_size(row.facts.memory)}"
    return [row.host, row.state, slots, f"{row.load.load:.2f}", memory, *gpus]
