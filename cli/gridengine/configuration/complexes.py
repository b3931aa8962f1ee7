"""Resources as Grid Engine's complex: their table, and their values on hosts and in queues."""

from typing import NamedTuple

from ....common.protocol.user_master import HostRow
from ....master.model.config import MasterSettings, QueueSettings, SiteResource
from ....master.model.job_class import host_capacity, queue_key
from ....master.model.resources import ALIASES, BUILT_IN, SHOWN_ONLY, full_names
from ..shared.formats import TIME_LIMITS, clock_time, size_text
from ..shared.queues import QueueInstance, is_heard
from .cell import Cell

QUEUE_LIMITS = [
    f"{kind}_{name}"
    for name in ("rt", "cpu", "fsize", "data", "stack", "core", "rss", "vmem")
    for kind in "sh"
]
_SHORTCUTS = {name: short for short, name in ALIASES.items()} | SHOWN_ONLY
# Any other that is built in, or only shown, is a size.
_TYPES = {
    **dict.fromkeys(("load_avg", "np_load_avg"), ("DOUBLE", ">=")),
    **dict.fromkeys(("mem_used", "swap_used", "virtual_used"), ("MEMORY", ">=")),
    **dict.fromkeys(("m_socket", "m_thread"), ("INT", "<=")),
    "seq_no": ("INT", "=="),
    "rerun": ("BOOL", "=="),
    **dict.fromkeys(("arch", "qname", "on_hang", "done_when"), ("STRING", "==")),
    **dict.fromkeys((*TIME_LIMITS, "idle", "gpu_idle", "silence", "linger"), ("TIME", "<=")),
    **dict.fromkeys(("slots", "gpu", "num_proc", "m_core", "max_procs"), ("INT", "<=")),
    "hostname": ("HOST", "=="),
    "excl": ("BOOL", "EXCL"),
    "cpus": ("DOUBLE", "<="),
}
_SITE_TYPES = {"count": ("INT", "<="), "text": ("RESTRING", "=="), "flag": ("BOOL", "==")}
_SIZE = ("MEMORY", "<=")
_DEFAULTS = {"STRING": "NONE", "RESTRING": "NONE", "HOST": "NONE", "TIME": "0:0:0"}
_LAYOUT = "{:19} {:10} {:9} {:5} {:11} {:10} {:8} {}"


def complex_table(settings: MasterSettings) -> list[str]:
    consumed = {"slots": "YES", "gpu": "JOB", "excl": "YES"}
    # Many names reserve memory, but canu gives up unless exactly one says so.
    if not any(map(settings.is_memory, settings.resources)):
        consumed["mem_free"] = "JOB"
    rows = {name: (*_TYPES.get(name, _SIZE), "NO", "NO") for name in SHOWN_ONLY}
    for name in BUILT_IN:
        rows[name] = (*_TYPES.get(name, _SIZE), "YES", consumed.get(name, "NO"))
    for name, site in settings.resources.items():
        rows[name] = (*_SITE_TYPES.get(site.kind, _SIZE), "YES", _consumable(site))
    titles = "#name shortcut type relop requestable consumable default urgency"
    lines = [_LAYOUT.format(*titles.split()), "#" + "-" * 86]
    for name, (kind, relation, requestable, consumable) in sorted(rows.items()):
        default = "1" if name == "slots" else _DEFAULTS.get(kind, "0")
        asked = "FORCED" if name in settings.required_resources else requestable
        shortcut = _SHORTCUTS.get(name, name)
        lines.append(_LAYOUT.format(name, shortcut, kind, relation, asked, consumable, default, 0))
    return lines


def _consumable(resource: SiteResource) -> str:
    if resource.kind in ("text", "flag") or resource.per == "none":
        return "NO"
    return "YES" if resource.per == "slot" else "JOB"


class Value(NamedTuple):
    source: str  # g, h or q for its level; then l for a load, c if consumed, or f if fixed
    name: str
    text: str

    def __str__(self) -> str:
        return f"{self.source}:{self.name}={self.text}"


def chosen(values: list[Value], names: list[str]) -> list[Value]:
    """No names is all."""
    wanted = set(names)
    return [it for it in values if not names or {it.name, _SHORTCUTS.get(it.name)} & wanted]


def loads(host: HostRow) -> dict[str, str | float]:
    """What the host measures. A silent one keeps only what does not change."""
    if (info := host.facts) is None:
        return {}
    load = host.load
    free, swap_free = info.memory - load.memory_used, load.swap - load.swap_used
    values: dict[str, str | float] = {
        "load_avg": f"{load.load:.6f}",
        "arch": info.arch,
        "num_proc": info.cpus,
        "mem_free": free,
        "swap_free": swap_free,
        "virtual_free": free + swap_free,
        "mem_total": info.memory,
        "swap_total": load.swap,
        "virtual_total": info.memory + load.swap,
        "mem_used": load.memory_used,
        "swap_used": load.swap_used,
        "virtual_used": load.memory_used + load.swap_used,
        "m_socket": info.sockets,
        "m_core": info.cores,
        "m_thread": info.cpus,
        "np_load_avg": f"{load.load / max(1, info.cpus):.6f}",
    }
    fixed = ("arch", "num_proc", "mem_total", "m_socket", "m_core", "m_thread")
    return values if is_heard(host) else {name: values[name] for name in fixed}


def is_size(name: str) -> bool:
    """Of the names in `loads`."""
    return name.startswith(("mem_", "swap_", "virtual_"))


def global_values(cell: Cell, count: str = "{:.0f}") -> list[Value]:
    """`count` spells a whole number: qhost gives it decimals, and qstat does not."""
    values = []
    for name, resource in cell.settings.resources.items():
        if resource.total is not None:
            left = cell.pool[name] - cell.cluster.pool_used.get(name, 0)
            text = size_text(left) if resource.kind == "size" else count.format(left)
            values.append(Value("gc", name, text))
    return values


def host_values(cell: Cell, host: HostRow, count: str = "{:.0f}") -> list[Value]:
    if (info := host.facts) is None:
        return []
    settings, measured = cell.settings, loads(host)
    values = {}
    for name, value in measured.items():
        if not isinstance(value, str):
            value = size_text(value) if is_size(name) else count.format(value)
        values[name] = Value("hl", name, value)
    capacity = host_capacity(info, settings)
    left = {name: amount - host.used.get(name, 0) for name, amount in capacity.items()}
    if host.used.get("memory") and left["memory"] < float(measured.get("mem_free", 0)):
        values["mem_free"] = Value("hc", "mem_free", size_text(left["memory"]))
    if info.gpus:
        values["gpu"] = Value("hc", "gpu", count.format(left["gpu"]))
    own = full_names(info.resources)
    for name, site in settings.resources.items():
        if settings.is_memory(name):
            values[name] = Value("hc", name, size_text(min(left[name], left["memory"])))
        elif name in own and site.kind in ("text", "flag"):
            values[name] = Value("hf", name, own[name])
        elif name in own and site.total is None:
            text = size_text(left[name]) if site.kind == "size" else count.format(left[name])
            values[name] = Value("hf" if site.per == "none" else "hc", name, text)
    return list(values.values())


def instance_values(cell: Cell, instance: QueueInstance) -> list[Value]:
    queue, host = cell.queue(instance.queue), instance.host
    in_queue = instance.total - host.used.get(queue_key(instance.queue), 0)
    on_host = (host.facts.slots if host.facts else 0) - host.used.get("slots", 0)
    maxima = cell.settings.values(queue.max_resources).amounts
    values = [
        *global_values(cell),
        *host_values(cell, host),
        Value("qf", "qname", instance.queue),
        Value("qf", "hostname", host.host),
        Value("hc" if on_host < in_queue else "qc", "slots", f"{min(on_host, in_queue):.0f}"),
        Value("qf", "seq_no", str(sequence_number(cell, instance.queue))),
        Value("qf", "rerun", f"{queue.rerun:.6f}"),
    ]
    for name in QUEUE_LIMITS:
        spell = clock_time if name in TIME_LIMITS else size_text
        values.append(Value("qf", name, spell(maxima[name]) if name in maxima else "infinity"))
    return values


def sequence_number(cell: Cell, queue: str) -> int:
    return list(map(str, cell.settings.queues)).index(queue)


def queue_limits(settings: MasterSettings, queue: QueueSettings) -> dict[str, str]:
    amounts, written = settings.values(queue.max_resources).amounts, full_names(queue.max_resources)
    limits = dict.fromkeys(QUEUE_LIMITS, "INFINITY")
    for name in limits.keys() & amounts.keys():
        limits[name] = clock_time(amounts[name]) if name in TIME_LIMITS else written[name]
    return limits
