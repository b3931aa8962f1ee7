"""Queues, parallel environments and host groups, and each host's part in them."""

from ...master.model.resources import RLIMITS
from .cell import Cell, Item, assignments
from .resources import give_host
from .result import Result, Table
from .users import Audience, audience_of, bar_the_others, user_patterns

_LIMITS = [f"{kind}_{name}" for kind in "hs" for name in ("rt", "cpu", "rss", *RLIMITS)]
_NO_COMMAND = ("/bin/true", "/usr/bin/true")


def import_host_groups(cell: Cell, result: Result) -> None:
    for name, group in cell.host_groups.items():
        result.table("host_groups")[name[1:]] = [
            *map(result.host_name, group.take_words("hostlist"))
        ]


def import_environments(cell: Cell, result: Result) -> None:
    for name, environment in cell.environments.items():
        if not result.can_name("parallel environment", name):
            continue
        table: Table = {"allocation_rule": environment.take("allocation_rule")}
        table["slots"] = int(environment.take("slots"))
        for key in ("control_slaves", "job_is_first_task"):
            table[key] = environment.take(key).upper() == "TRUE"
        for step in ("start", "stop"):
            if command := _command(environment, f"{step}_proc_args", result):
                table[f"{step}_command"] = command
        result.table("parallel_environments")[name] = table


def import_queues(cell: Cell, defaults: dict[str, str], result: Result) -> None:
    everywhere = [audience_of(cell, item) for item in (cell.configuration, cell.global_host)]
    hooks = {key: _command(cell.configuration, key, result) for key in ("prolog", "epilog")}
    overrides = {name: queue.split_overrides() for name, queue in cell.queues.items()}
    slots: dict[str, dict[str, int]] = {}
    for name in sorted(cell.queues, key=lambda name: (int(cell.queues[name].take("seq_no")), name)):
        queue = cell.queues[name]
        if not result.can_name("queue", name):
            continue
        hosts = cell.hosts_in(queue.take_words("hostlist"))
        slots[name] = dict.fromkeys(hosts, int(queue.take("slots")))
        # A host's own value beats its group's.
        for place, value in sorted(
            overrides[name].pop("slots", []), key=lambda it: it[0][0] != "@"
        ):
            slots[name] |= {host: int(value) for host in cell.hosts_in([place]) if host in hosts}
        for key in ("user_lists", "xuser_lists"):
            for place, value in overrides[name].get(key, []):
                audience = audience_of(cell, Item(queue.title, f"{key} {value}"))
                where = {"queues": [name], "hosts": [result.host_name(place)]}
                bar_the_others(f"{queue.title} on {place}", audience, where, result)
            if overrides[name].pop(key, None) and queue.take(key):
                why = "the queue's own lists hold there too"
                result.omit(f"{queue.title}, {key} of some hosts, in place of its own", why)
        for key, values in overrides[name].items():
            shown = ",".join(f"[{place}={value}]" for place, value in values)
            result.omit(
                f"{queue.title}, {key} {shown}", "make a queue of their own for those hosts"
            )
        result.table("queues")[name] = _queue(cell, queue, everywhere, defaults, result)
        _give_hosts(queue, hosts, result)
    for host in cell.hosts:
        settings = result.hosts[host]
        offered = sum(each.get(host, 0) for each in slots.values())
        settings["slots"] = min(offered, settings.get("slots", offered))
        for key, command in hooks.items():
            if command:
                settings[key] = "; ".join(filter(None, (command, settings.get(key))))
    _restrict_hosts(cell, result)
    for name, by_host in slots.items():
        most = result.master["queues"][name]["slots"] = max(by_host.values(), default=0)
        for host, count in by_host.items():
            if count < min(most, result.hosts[host].setdefault("slots", count)):
                why = f"a queue has one limit for all its hosts, here {most}"
                result.omit(f"queue {name}, {count} slots on {host}", why)


def _restrict_hosts(cell: Cell, result: Result) -> None:
    alike: dict[Audience, list[str]] = {}
    for name, host in cell.hosts.items():
        alike.setdefault(audience_of(cell, host), []).append(result.host_name(name))
    for audience, hosts in alike.items():
        bar_the_others(f"host {','.join(hosts)}", audience, {"hosts": hosts}, result)


def _queue(
    cell: Cell, queue: Item, everywhere: list[Audience], defaults: dict[str, str], result: Result
) -> Table:
    table: Table = {"hosts": [*map(result.host_name, queue.take_words("hostlist"))]}
    known = result.master.get("parallel_environments", {})
    table["parallel_environments"] = [it for it in queue.take_words("pe_list") if it in known]
    table["shell"] = queue.take("shell")
    # Ours is for every shell, and a job's -S counts as much as the queue's.
    table["login_shell"] = bool(cell.configuration.take_words("login_shells"))
    table["notify_delay"] = queue.take("notify") or "0"
    table["rerun"] = queue.take("rerun").upper() == "TRUE"
    audiences = [*everywhere, audience_of(cell, queue)]
    if projects := queue.take_words("projects"):
        why = "their users may use it, with or without -P, save those whom one of them bars"
        result.omit(f"{queue.title}, projects", why)
        theirs = [audience_of(cell, cell.projects[name], "acl") for name in projects]
        audiences += [Audience(None, each.denied) for each in theirs]
        lists = [each.allowed for each in theirs]
        if None not in lists:
            audiences.append(Audience(frozenset().union(*filter(None, lists))))
    if (users := user_patterns(queue.title, audiences, result)) != ["*"]:
        table["users"] = users
    if maxima := {name: value for name in _LIMITS if (value := queue.take(name))}:
        table["max_resources"] = maxima
    for name in sorted(maxima.keys() & {"h_vmem", "h_rss"} - defaults.keys()):
        why = "a job that names none reserves that much; give the queue a smaller default"
        result.omit(f"{queue.title}, {name} as a limit alone", why)
    if defaults:
        table["default_resources"] = dict(defaults)
    return table


def _give_hosts(queue: Item, hosts: list[str], result: Result) -> None:
    """What Grid Engine sets for a queue, and we for a host."""
    amounts = assignments(queue.take("complex_values"))
    amounts.pop("slots", None)
    if amounts:
        why = "they go to its hosts, where jobs of other queues can use them too"
        result.omit(f"{queue.title}, complex_values as its own", why)
    own = {key: _command(queue, key, result) for key in ("prolog", "epilog")}
    own["scratch"] = queue.take("tmpdir")
    for key, value in own.items():
        taken = [
            host for host in hosts if value and result.hosts[host].setdefault(key, value) != value
        ]
        if taken:
            result.omit(
                f"{queue.title}, {value}", f"a host has one {key}, and {taken[0]} has another"
            )
    for host in hosts:
        give_host(host, amounts, result)


def _command(item: Item, key: str, result: Result) -> str:
    command = item.take(key)
    if not command or command in _NO_COMMAND:
        return ""
    user, _, program = command.partition("@") if "@" in command.split()[0] else ("", "", command)
    # Ours run as root, but for a parallel environment's, which run as the job's owner.
    if user != ("root" if key in ("prolog", "epilog") else ""):
        why = f"it would run as another user than {user or 'the owner of the job'}; review it first"
        result.omit(f"{item.title}, {key} {command}", why)
        return ""
    if "$" in program:
        result.omit(f"{item.title}, {key} {command}", "rewrite its $ words as the job's variables")
        return ""
    return program
