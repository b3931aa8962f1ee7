"""Resource quota sets."""

import itertools
import re
from dataclasses import dataclass, field

from ...master.model.matching.patterns import matches_any
from ...master.model.resources import MEMORY_REQUESTS
from .cell import Cell, assignments, words
from .result import Result, Table
from .users import Audience, members, user_patterns

_RULE = re.compile(r"^\s*limit\s+(.*?)\s*\bto\s+(.*)$", re.MULTILINE)
_FILTER = re.compile(r"(name|users|projects|pes|queues|hosts)\s+(\{[^}]*\}|(?:[^\s,]+,\s*)*\S+)")


@dataclass
class _Rule:
    title: str
    limits: dict[str, str]
    filters: dict[str, list[str]] = field(default_factory=dict)
    each: set[str] = field(default_factory=set)  # the filters in braces

    def places(self) -> dict[str, list[str]]:
        narrowing = self.filters.items()
        optional = ("projects", "pes")  # a job that has none does not match even *
        return {k: v for k, v in narrowing if k != "users" and (v != ["*"] or k in optional)}


def import_quotas(cell: Cell, result: Result) -> None:
    for name, text in cell.quota_sets.items():
        if not re.search(r"^\s*enabled\s+TRUE", text, re.MULTILINE | re.IGNORECASE):
            result.omit(f"quota set {name}", "it is not enabled")
            continue
        earlier: list[_Rule] = []
        for number, (filters, limits) in enumerate(_RULE.findall(text), 1):
            rule = _Rule(f"{name}/{number}", assignments(limits))
            for key, value in _FILTER.findall(filters):
                if key != "name":
                    rule.filters[key] = words(value.strip("{}"))
                    rule.each.update([key] if value[0] == "{" else [])
            _import_rule(cell, rule, earlier, result)
            earlier.append(rule)


def _import_rule(cell: Cell, rule: _Rule, earlier: list[_Rule], result: Result) -> None:
    title = f"quota {rule.title}"
    if rule.filters.keys() == rule.each == {"hosts"} and rule.limits.keys() == {"slots"}:
        for_all_jobs = [it.filters["hosts"] for it in earlier if it.filters.keys() == {"hosts"}]
        done = {host for entries in for_all_jobs for host in _chosen(cell, "hosts", entries)}
        for host in set(_chosen(cell, "hosts", rule.filters["hosts"])) - done:
            _limit_slots(cell, host, rule.limits["slots"], title, result)
        return
    if "pes" in rule.filters:
        result.omit(title, "a quota cannot be narrowed to parallel environments")
        return
    if "!*" in rule.filters.get("projects", []):
        result.omit(title, "a quota cannot be narrowed to jobs with no project")
        return
    limits = _limits(rule, result)
    if not limits:
        return
    named = rule.filters.get("users", ["*"])
    if "users" not in rule.each and not re.fullmatch(r"[^@*!]+", "@".join(named)):
        result.omit(f"{title}, as a sum over users", "it holds for each of them")
    audiences = [_audience(cell, named)]
    for other in earlier:  # in a set, only the first rule that matches holds
        theirs = _audience(cell, other.filters.get("users", ["*"]))
        if other.places() in ({}, rule.places()) and not theirs.denied:
            audiences.append(
                Audience(frozenset()) if theirs.allowed is None else Audience(None, theirs.allowed)
            )
        else:
            result.omit(f"{title}, giving way to {other.title}", "where both match, both hold")
    users = user_patterns(title, audiences, result)
    keys = [key for key in ("queues", "hosts", "projects") if key in rule.filters]
    for choice in itertools.product(*(_choices(cell, rule, key, result) for key in keys)):
        table: Table = {"name": rule.title, "users": users, **dict(zip(keys, choice, strict=True))}
        result.master.setdefault("quotas", []).append(table | {"max": limits})


def _limits(rule: _Rule, result: Result) -> Table:
    limits: Table = {}
    for name, value in rule.limits.items():
        site = result.master.get("resources", {}).get(name, {})
        counted = name in ("slots", "gpu", "h_vmem", "h_rss", *MEMORY_REQUESTS)
        if "$" in value:
            result.omit(f"quota {rule.title}, {name}={value}", "a limit is one fixed amount")
        elif counted or site.get("per", "none") != "none":
            limits[name] = int(value) if value.isdigit() else value
        else:
            result.omit(f"quota {rule.title}, {name}={value}", "only what is used up has a quota")
    return limits


def _limit_slots(cell: Cell, host: str, value: str, title: str, result: Result) -> None:
    if value == "$num_proc":
        value = assignments(cell.hosts[host].take("load_values")).get("num_proc", "")
    if value.isdigit():
        result.hosts[host]["slots"] = min(int(value), result.hosts[host].get("slots", int(value)))
    else:
        result.omit(f"{title} on {host}", "set that host's slots yourself")


def _audience(cell: Cell, entries: list[str]) -> Audience:
    def spelled(names: list[str]) -> frozenset[str]:
        lists = [name[1:] for name in names if name[0] == "@" and name[1:] in cell.user_lists]
        return members(cell, lists) | {name for name in names if name[0] != "@"}

    allowed = [name for name in entries if name[0] != "!"]
    denied = spelled([name[1:] for name in entries if name[0] == "!"])
    return Audience(None if "*" in allowed or not allowed else spelled(allowed), denied)


def _choices(cell: Cell, rule: _Rule, key: str, result: Result) -> list[list[str]]:
    """Braces make one quota for each name."""
    entries = rule.filters[key]
    rename = result.host_name if key == "hosts" else str
    if key not in rule.each and all(entry[0] != "!" for entry in entries):
        return [[*map(rename, entries)]]
    names = [*map(rename, _chosen(cell, key, entries))]
    return [[name] for name in names] if key in rule.each else [names]


def _chosen(cell: Cell, key: str, entries: list[str]) -> list[str]:
    def named(patterns: list[str]) -> set[str]:
        spelled = cell.hosts_in(patterns) if key == "hosts" else patterns
        return {name for name in getattr(cell, key) if matches_any(spelled, name)}

    wanted = named([entry for entry in entries if entry[0] != "!"] or ["*"])
    return sorted(wanted - named([entry[1:] for entry in entries if entry[0] == "!"]))
