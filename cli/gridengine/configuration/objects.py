"""What `qconf` shows of queues, hosts, users, projects and quotas.

Each key of Grid Engine's is there, since scripts look for them. One that nostray has no setting
for has the value that turns it off.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from ....common.protocol.user_master import HostRow
from ....master.model.config import QuotaSettings
from ....master.model.matching.patterns import is_literal, matches_any
from ..shared.command import CommandError
from ..shared.formats import clock_time, setting_lines
from ..shared.queues import QueueInstance
from .cell import Cell
from .complexes import is_size, loads, queue_limits, sequence_number

DEPARTMENT = "defaultdepartment"


def queues(cell: Cell, pattern: str) -> list[str]:
    instances = cell.named([pattern])
    if "@" in pattern:
        lines = [line for it in instances for line in _queue(cell, it.queue, [it], "hostname")]
    else:
        lines = []
        for name in cell.settings.queues:
            if matches_any([pattern], name):
                lines += _queue(cell, name, [it for it in instances if it.queue == name])
    if not lines:
        raise CommandError(f'No cluster queue or queue instance matches the phrase "{pattern}"')
    return lines


def _queue(
    cell: Cell, name: str, instances: list[QueueInstance], hosts_key: str = "hostlist"
) -> list[str]:
    return setting_lines(22, queue_settings(cell, name, instances, hosts_key))


def queue_settings(
    cell: Cell, name: str, instances: list[QueueInstance], hosts_key: str = "hostlist"
) -> dict[str, object]:
    queue = cell.queue(name)
    slots = {it.host.host: it.total for it in instances}
    usual = Counter(slots.values()).most_common(1)[0][0] if slots else queue.slots or 0
    others = [f"[{host}={count}]" for host, count in slots.items() if count != usual]
    return {
        "qname": name,
        hosts_key: " ".join(slots),
        "seq_no": sequence_number(cell, name),
        **_unset("load_thresholds suspend_thresholds"),
        "nsuspend": 1,
        "suspend_interval": "00:05:00",
        "priority": 0,
        "min_cpu_interval": "00:05:00",
        "processors": "UNDEFINED",
        "qtype": "BATCH INTERACTIVE",
        "ckpt_list": "",
        "pe_list": " ".join(queue.parallel_environments),
        "rerun": str(queue.rerun).upper(),
        "slots": ",".join([str(usual), *others]),
        "tmpdir": "/tmp",
        "shell": queue.shell,
        **_unset("prolog epilog"),
        "shell_start_mode": "unix_behavior",
        **_unset("starter_method suspend_method resume_method terminate_method"),
        "notify": clock_time(queue.notify_delay),
        "owner_list": "",
        "user_lists": _list_name("queue", name, queue.users),
        **_unset("xuser_lists subordinate_list complex_values projects xprojects calendar"),
        "initial_state": "default",
        **queue_limits(cell.settings, queue),
    }


def host(cell: Cell, name: str) -> list[str]:
    return setting_lines(22, host_settings(cell, find_host(cell, name)))


def find_host(cell: Cell, name: str) -> HostRow:
    for row in (HostRow(host="global", state=""), *cell.cluster.hosts):
        if row.host.lower() == name.lower():
            return row
    raise CommandError(f'can\'t resolve hostname "{name}"')


def host_settings(cell: Cell, row: HostRow) -> dict[str, object]:
    own: dict[str, object] = {}
    if info := row.facts:
        own = {"slots": info.slots, **({"gpu": info.gpus} if info.gpus else {})}
        own |= info.resources
    elif row.host == "global":
        own = {name: it.total for name, it in cell.settings.resources.items() if it.total}
    measured = {
        name: f"{float(value) / (1 << 20):.6f}M" if is_size(name) else value
        for name, value in loads(row).items()
    }
    return {
        "hostname": row.host,
        "load_scaling": "",
        "complex_values": _pairs(own.items()),
        "load_values": _pairs(measured.items()),
        "processors": info.cpus if info else 0,
        **_unset("user_lists xuser_lists projects xprojects usage_scaling report_variables"),
    }


def host_group(cell: Cell, name: str) -> list[str]:
    members = " ".join(_members(cell, name))
    return setting_lines(0, {"group_name": name, "hostlist": members})


def host_group_resolved(cell: Cell, name: str) -> list[str]:
    _members(cell, name)
    return [" ".join(_hosts_named(cell, name))]


def host_group_tree(cell: Cell, name: str) -> list[str]:
    lines = [name]
    for member in _members(cell, name):
        below = host_group_tree(cell, member) if member.startswith("@") else [member]
        lines += [f"   {line}" for line in below]
    return lines


def _members(cell: Cell, name: str) -> list[str]:
    """Hosts and groups: Grid Engine has no patterns here, so each gives way to its hosts."""
    groups = cell.settings.host_groups
    if not name.startswith("@") or name[1:] not in groups:
        raise CommandError(f'Host group "{name}" does not exist')
    members: list[str] = []
    for entry in groups[name[1:]]:
        members += [entry] if is_literal(entry) else _hosts_named(cell, entry)
    return list(dict.fromkeys(members))


def _hosts_named(cell: Cell, pattern: str) -> list[str]:
    return [it.host for it in cell.cluster.hosts if cell.settings.names_host([pattern], it.host)]


def user_lists(cell: Cell) -> dict[str, list[str]]:
    """Each `users` setting of a queue or a project that leaves somebody out."""
    lists: dict[str, list[str]] = {DEPARTMENT: []}
    for kind, table in (("queue", cell.settings.queues), ("project", cell.settings.projects)):
        for name, it in table.items():
            if list_name := _list_name(kind, name, it.users):
                lists[list_name] = it.users
    return lists


def _list_name(kind: str, name: str, users: list[str]) -> str:
    return "" if "*" in users else f"{kind}_{name}"


def user_list(cell: Cell, name: str) -> list[str]:
    if (users := user_lists(cell).get(name)) is None:
        raise CommandError(f'denied: access list "{name}" does not exist')
    kind = "DEPT" if name == DEPARTMENT else "ACL"
    return setting_lines(
        8, {"name": name, "type": kind, "fshare": 0, "oticket": 0, "entries": _users(users)}
    )


def _users(entries: list[str]) -> str:
    return ",".join(f"@{it[1:]}" if it.startswith("%") else it for it in entries)


def user(cell: Cell, name: str) -> list[str]:
    weight = cell.settings.user_weights.get(name, 1)
    values = {"name": name, "oticket": 0, "fshare": f"{weight:g}", "delete_time": 0}
    return setting_lines(0, values | {"default_project": ""})


def project(cell: Cell, name: str) -> list[str]:
    if (found := cell.settings.projects.get(name)) is None:
        raise CommandError(f"{name} is not known as a project")
    values = {"name": name, "oticket": 0, "fshare": f"{found.weight:g}"}
    return setting_lines(0, values | {"acl": _list_name("project", name, found.users), "xacl": ""})


def quotas(cell: Cell) -> Iterator[tuple[str, QuotaSettings]]:
    return ((it.name or str(number), it) for number, it in enumerate(cell.settings.quotas, 1))


def quota_sets(cell: Cell, name: str) -> list[str]:
    """No name is all."""
    lines = []
    for each, quota in quotas(cell):
        if name in ("", each):
            values: dict[str, object] = {
                "name": each,
                "description": "",
                "enabled": "TRUE",
                "limit": _rule(quota),
            }
            lines += ["{", *(f"   {line}" for line in setting_lines(13, values)), "}"]
    if not lines:
        raise CommandError("No resource quota set found")
    return lines


def _rule(quota: QuotaSettings) -> str:
    words = ["users", f"{{{_users(quota.users)}}}"]
    if quota.projects is not None:
        words += ["projects", ",".join(quota.projects)]
    for key, patterns in (("queues", quota.queues), ("hosts", quota.hosts)):
        if "*" not in patterns:
            words += [key, ",".join(patterns)]
    return " ".join([*words, "to", _pairs(quota.max.items())])


def _pairs(items: Iterable[tuple[str, object]]) -> str:
    return ",".join(f"{name}={value}" for name, value in items)


def _unset(keys: str) -> dict[str, str]:
    return dict.fromkeys(keys.split(), "")
