"""Complexes, and the amounts that hosts, queues and the cluster have of them."""

from ...common.units import parse_size
from ...master.model.resources import BUILT_IN, MEMORY_REQUESTS, RESERVED_NAMES, SITE_KINDS
from .cell import Cell, Complex, assignments, is_nothing
from .result import Result, Table

_KINDS = {"INT": "count", "DOUBLE": "count", "MEMORY": "size", "BOOL": "flag"}
_KINDS |= dict.fromkeys(("STRING", "CSTRING", "RESTRING", "HOST"), "text")
_HOST_MEMORY = (*MEMORY_REQUESTS, "h_vmem", "h_rss")
# Grid Engine's own, which say how a host is doing or how a queue is set.
_STOCK = {
    *("calendar", "cpu", "display_win_gui", "min_cpu_interval", "rerun", "seq_no", "tmpdir"),
    *("mem_used", "virtual_total", "virtual_used"),
    *("m_socket", "m_thread", "m_topology", "m_topology_inuse"),
    *(f"{np}load_{span}" for np in ("", "np_") for span in ("avg", "long", "medium", "short")),
    *(f"swap_{name}" for name in ("free", "rate", "rsvd", "total", "used")),
}


def import_resources(cell: Cell, result: Result) -> dict[str, str]:
    """Returns what a job takes of each consumable that it does not name."""
    totals = assignments(cell.global_host.take("complex_values"))
    defaults = {}
    for each in cell.complexes.values():
        total = totals.pop(each.name, None)
        if each.name in _STOCK or not _import_complex(each, total, result):
            continue
        if each.consumable != "NO" and each.name != "slots" and not _is_zero(each.default):
            defaults[each.name] = each.default
    for name, host in cell.hosts.items():
        give_host(name, assignments(host.take("complex_values")), result)
    return defaults


def give_host(host: str, amounts: dict[str, str], result: Result) -> None:
    settings = result.hosts[host]
    for name, value in amounts.items():
        site = result.master.get("resources", {}).get(name)
        try:
            if name == "slots":
                settings["slots"] = int(value)
            elif name == "gpu":  # execd finds the devices
                settings["gpu_count"] = int(float(value))
            elif name in _HOST_MEMORY and (not site or site["kind"] == "memory"):
                settings["memory"] = min(value, settings.get("memory", value), key=parse_size)
            elif site and "total" not in site:
                SITE_KINDS[site["kind"]](value)
                settings.setdefault("resources", {})[name] = value
            elif name not in ("excl", "exclusive"):
                result.omit(f"host {host}, {name}={value}", "a host cannot state this resource")
        except ValueError as error:
            result.omit(f"host {host}, {name}={value}", str(error))


def _import_complex(each: Complex, total: str | None, result: Result) -> bool:
    """Returns whether jobs can name it."""
    title = f"resource {each.name}"
    if each.urgency != "0" and each.name != "slots":
        result.omit(f"{title}, urgency", "jobs start in order of their owners' usage")
    if each.name in _HOST_MEMORY and each.name not in RESERVED_NAMES:
        if each.consumable == "YES":
            result.table("resources")[each.name] = {"kind": "memory", "per": "slot"}
    elif each.name not in BUILT_IN and each.name != "exclusive":
        if why := _obstacle(each):
            result.omit(title, why)
            return False
        if not result.can_name("resource", each.name):
            return False
        _define(each, total, result)
        total = None
    elif each.name == "gpu" and each.consumable == "YES":
        result.omit(f"{title}, for each slot", "-l gpu=N gives N on each of a job's hosts")
    if total is not None:
        result.omit(f"{title}, a total of {total}", "only a site's own resource can have one")
    if each.requestable == "FORCED":
        site = result.master.get("resources", {}).get(each.name)
        if each.name == "gpu" or (site and site["kind"] != "memory" and "total" not in site):
            result.master.setdefault("required_resources", []).append(each.name)
        else:
            result.omit(f"{title}, FORCED", "give the queues a default for it instead")
    return True


def _obstacle(each: Complex) -> str:
    if each.name in RESERVED_NAMES:
        return "the name is built in; call it something else"
    if each.relation == "EXCL":
        return "jobs ask for a host to themselves with -l excl=true"
    if each.requestable == "NO":
        return "jobs cannot ask for it"
    if each.type not in _KINDS:
        return f"there is no resource of type {each.type}"
    if each.relation not in ("<=", "=="):
        return f"there is no comparison {each.relation}"
    return ""


def _define(each: Complex, total: str | None, result: Result) -> None:
    title = f"resource {each.name}"
    table: Table = {"kind": _KINDS[each.type]}
    if table["kind"] in ("count", "size"):
        once = "job" if total is not None and each.consumable == "JOB" else "host"
        table["per"] = {"NO": "none", "YES": "slot"}.get(each.consumable, once)
        if each.relation == "==":
            result.omit(f"{title}, ==", "a host with more than a job asks for matches too")
    if total is not None and table.get("per") in ("slot", "job"):
        table["total"] = total
    elif total is not None:
        result.omit(f"{title}, a global value of {total}", "give it to each host")
    if each.type == "DOUBLE":
        result.omit(f"{title}, fractions", "it is counted in whole numbers")
    if each.shortcut != each.name:
        result.omit(f"{title}, its shortcut {each.shortcut}", "jobs must use the full name")
    if "gpu" in each.name.lower() and table["kind"] == "count":
        result.omit(f"{title}, as a claim on devices", "only -l gpu=N lets a job open a GPU")
    result.table("resources")[each.name] = table


def _is_zero(value: str) -> bool:
    return is_nothing(value) or value == "FALSE" or not value.strip("0:.")
