"""Who may use what, projects, and shares."""

import grp
import pwd
import re
from dataclasses import dataclass

from .cell import Cell, Item, assignments
from .result import Result, Table

_TREE_NODE = re.compile(r"^name=(.*)\ntype=(\d)\nshares=(\d+)\nchildnodes=(.*)$", re.MULTILINE)


@dataclass(frozen=True)
class Audience:
    """Users, and Unix groups as %NAME. `allowed` is None for everybody."""

    allowed: frozenset[str] | None = None
    denied: frozenset[str] = frozenset()


def members(cell: Cell, lists: list[str]) -> frozenset[str]:
    entries = (cell.user_lists[name].take_words("entries") for name in lists)
    return frozenset(re.sub("^@", "%", entry) for each in entries for entry in each)


def audience_of(cell: Cell, item: Item, allow: str = "user_lists") -> Audience:
    allowed = item.take_words(allow)
    denied = members(cell, item.take_words(f"x{allow}"))
    return Audience(members(cell, allowed) if allowed else None, denied)


def user_patterns(title: str, audiences: list[Audience], result: Result) -> list[str]:
    """For those who are in all of them. Access is never made wider than it was."""
    lists = {each.allowed for each in audiences if each.allowed is not None}
    denied = frozenset().union(*(each.denied for each in audiences))
    if len(lists) == 1 and not denied:
        return sorted(_known(title, lists.pop(), result))
    for group in sorted({name for each in (*lists, denied) for name in each if name[0] == "%"}):
        if not _people(frozenset([group])):
            why = "this host lists no member of it, so it neither admits nor bars anybody"
            result.omit(f"{title}, the Unix group {group[1:]}", why)
            continue
        why = "a `users` list cannot both admit and bar, so the group's present members are named"
        result.omit(f"{title}, later changes to the Unix group {group[1:]}", why)
    if lists:
        return sorted(set.intersection(*map(_people, lists)) - _people(denied))
    return [f"!({'|'.join(sorted(people))})"] if (people := _people(denied)) else ["*"]


def bar_the_others(title: str, audience: Audience, place: Table, result: Result) -> None:
    """A host has no list of users here, but a quota of no slots keeps them off it."""
    if audience.allowed is None:
        barred = sorted(_known(title, audience.denied, result))
    else:
        if any(name[0] == "%" for name in audience.allowed | audience.denied):
            result.omit(f"{title}, later changes to Unix groups", "today's members are named")
        people = sorted(_people(audience.allowed) - _people(audience.denied))
        barred = [f"!({'|'.join(people)})" if people else "*"]
    if barred:
        quota = {"name": "access", "users": barred, **place, "max": {"slots": 0}}
        result.master.setdefault("quotas", []).append(quota)


def _known(title: str, entries: frozenset[str], result: Result) -> list[str]:
    unknown = [name for name in entries if name[0] == "%" and _group(name) is None]
    for name in sorted(unknown):
        result.omit(f"{title}, the Unix group {name[1:]}", "this host does not know it")
    for name in sorted(entries.difference(unknown)):
        if name[0] == "%" and (group := _group(name)) and group.gr_mem:
            why = "its other members are admitted too"
            result.omit(f"{title}, the Unix group {name[1:]} as a primary group alone", why)
    return [name for name in entries if name not in unknown]


def _group(entry: str) -> grp.struct_group | None:
    try:
        return grp.getgrnam(entry[1:])
    except KeyError:
        return None


def _people(entries: frozenset[str]) -> set[str]:
    people = {name for name in entries if name[0] != "%"}
    for group in filter(None, map(_group, entries - people)):
        people.update(group.gr_mem, (u.pw_name for u in pwd.getpwall() if u.pw_gid == group.gr_gid))
    return people


def import_projects_and_shares(cell: Cell, result: Result) -> None:
    for name, project in cell.projects.items():
        users = user_patterns(project.title, [audience_of(cell, project, "acl")], result)
        result.table("projects")[name] = {} if users == ["*"] else {"users": users}
    usual = int(cell.configuration.take("auto_user_fshare") or 0)
    users_shares = {name: int(user.take("fshare") or 0) for name, user in cell.users.items()}
    projects_shares = {name: int(it.take("fshare") or 0) for name, it in cell.projects.items()}
    if cell.share_tree:
        result.omit("the share tree's levels", "each user and project in it gets one weight")
        if any(users_shares.values()) or any(projects_shares.values()):
            result.omit("functional shares", "the share tree's are taken instead")
        nodes = _TREE_NODE.findall(cell.share_tree)
        shares = {name: int(amount) for name, _, amount, _ in nodes}
        leaves = {name for name, _, _, children in nodes if not assignments(children)}
        usual = shares.get("default", 0)
        projects_shares = {name: shares[name] for name in cell.projects if name in shares}
        users_shares = {name: shares[name] for name in leaves - {"default", *cell.projects}}
    if weights := _weights(users_shares, usual):
        result.master["user_weights"] = weights
    for name, weight in _weights(projects_shares, 0).items():
        result.master["projects"][name]["weight"] = weight


def _weights(shares: dict[str, int], usual: int) -> dict[str, float]:
    """Whoever has no weight has 1, so that stands for the usual share, or else the least."""
    given = {name: amount for name, amount in sorted(shares.items()) if amount > 0}
    unit = usual or min(given.values(), default=1)
    return {name: float(f"{amount / unit:.3g}") for name, amount in given.items() if amount != unit}
