"""qacct without -j: usage, summed in all or by host, queue, owner and so on."""

from ....common.text import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from .fields import Fields

# By option, in the order of the columns: the title, and the field.
GROUPINGS = {
    "-h": ("HOST", "hostname"),
    "-q": ("CLUSTER QUEUE", "qname"),
    "-g": ("GROUP", "group"),
    "-o": ("OWNER", "owner"),
    "-P": ("PROJECT", "project"),
    "-D": ("DEPARTMENT", "department"),
    "-A": ("ACCOUNT", "account"),
    "-pe": ("PE", "granted_pe"),
    "-slots": ("SLOTS", "slots"),
}
_SUMS = (
    ("WALLCLOCK", "ru_wallclock", 13, 0),
    ("UTIME", "ru_utime", 13, 3),
    ("STIME", "ru_stime", 13, 3),
    ("CPU", "cpu", 13, 3),
    ("MEMORY", "mem", 18, 3),
    ("IO", "io", 18, 3),
    ("IOW", "iow", 18, 3),
)


def summary_lines(runs: "Iterable[Fields]", options: set[str]) -> list[str]:
    groupings = [it for option, it in GROUPINGS.items() if option in options]
    sums: dict[tuple[str, ...], list[float]] = {} if groupings else {(): [0.0] * len(_SUMS)}
    for run in runs:
        total = sums.setdefault(tuple(run[field] for _, field in groupings), [0.0] * len(_SUMS))
        for at, (_, field, _, _) in enumerate(_SUMS):
            total[at] += run[field]
    rows = [[title for title, _ in groupings] + [f"{title:>{it}}" for title, _, it, _ in _SUMS]]
    for key, total in sorted(sums.items()):
        amounts = zip(total, _SUMS, strict=True)
        rows.append(
            [printable(str(it)) for it in key]
            + [f"{amount:{width}.{places}f}" for amount, (_, _, width, places) in amounts]
        )
    widths = [max(len(row[at]) for row in rows) for at in range(len(groupings))] + [0] * len(_SUMS)
    header, *lines = (" ".join(map(str.ljust, row, widths)) for row in rows)
    return [*([] if groupings else ["Total System Usage"]), header, "=" * len(header), *lines]
