"""The wording that all autopsies share, and how those of a parallel job's tasks become one."""

from ..protocol.autopsy import AutopsyResult, Standstill
from ..text import some_of

CAUSE_HEADING = "Likely cause: "
NO_CAUSE_HEADING = "No likely cause: "
MOST_PLACES = 4

_MOST_RANGES = 8
_MOST_HOSTS_NAMED = 6
_MOST_HOSTS_IN_FULL = 8
_MOST_TASKS, _MOST_TEXTS, _LONGEST_TEXT = 512, 4, 1 << 16  # of one host


def likely_cause(autopsy: str) -> str:
    """The one paragraph, without its heading; empty if there is none."""
    for line in autopsy.split("\n", 3)[:3]:
        if line.startswith(CAUSE_HEADING):
            return line.removeprefix(CAUSE_HEADING)
    return ""


def ranges(numbers: list[int]) -> str:
    """As in 0-3,8."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    words = [f"{first}-{last}" if last > first else str(first) for first, last in runs]
    return ",".join(words[:_MOST_RANGES] + (["..."] if len(words) > _MOST_RANGES else []))


def odd_first(standstills: list[Standstill]) -> list[Standstill]:
    """A rank that has reached MPI_Finalize has done its part."""
    return sorted(standstills, key=lambda each: ("MPI_Finalize" in each.what, each.count))


def compare(standstills: list[Standstill], hosts: dict[str, list[str]] | None = None) -> str:
    """One sentence, or none if there are many places and none stands out."""
    ordered = odd_first(standstills)
    if not ordered or (len(ordered) > MOST_PLACES and ordered[-1].count == ordered[0].count):
        return ""
    clauses = []
    for each in ordered[:MOST_PLACES]:
        one = each.count == 1
        who = f"rank{'' if one else 's'} {ranges(each.ranks)}"
        who = who if each.ranks else "a process" if one else f"{each.count} processes"
        where = f" on {_some_of(hosts[each.what])}" if hosts else ""
        clauses.append(f"{who}{where} {'is' if one else 'are'} {each.what}")
    if rest := sum(each.count for each in ordered[MOST_PLACES:]):
        clauses.append(f"{rest} more are elsewhere")
    return f"{clauses[0]}, while {'; and '.join(clauses[1:])}" if clauses[1:] else clauses[0]


def abridged(results: list[AutopsyResult]) -> list[AutopsyResult]:
    """What `combine` needs of one host's tasks: the text of only the first that are unlike."""
    seen: set[frozenset[str]] = set()
    kept: list[AutopsyResult] = []
    for result in results[:_MOST_TASKS]:
        places = frozenset(each.what for each in result.standstills)
        is_new = (places not in seen or not places) and len(seen) < _MOST_TEXTS
        seen.add(places or frozenset([str(len(kept))]))
        kept.append(result.replace(text=result.text[:_LONGEST_TEXT] * is_new, data=""))
    return kept


def combine(parts: list[tuple[str, AutopsyResult]]) -> AutopsyResult:
    """One autopsy from those of several tasks, each with its host, the head host's first."""
    if len(parts) == 1:
        return parts[0][1]
    standstills, hosts = _merged(parts)
    deadlocks = [f"on {host}, {found.cause}" for host, found in parts if found.is_deadlock]
    cause = deadlocks[0] if deadlocks else compare(standstills, hosts)
    odd = next((each.what for each in odd_first(standstills)), "")
    alike: dict[object, list[tuple[str, AutopsyResult]]] = {}
    for at, (host, found) in enumerate(parts):
        places = frozenset(each.what for each in found.standstills)
        alike.setdefault(places or at, []).append((host, found))

    def dullness(group: list[tuple[str, AutopsyResult]]) -> tuple[bool, bool]:
        found = group[0][1]
        return not found.is_deadlock, all(each.what != odd for each in found.standstills)

    groups = sorted(alike.values(), key=dullness)
    lines = [parts[0][1].text.partition("\n")[0]]
    lines += [f"{CAUSE_HEADING}{cause}." if cause else f"{NO_CAUSE_HEADING}no task stands out."]
    for (host, found), *same in groups[:_MOST_HOSTS_IN_FULL]:
        others = f", and likewise on {_some_of([name for name, _ in same])}" if same else ""
        lines.append(f"On {host}{others}:")
        counts = found.is_deadlock or any(each.what in hosts for each in found.standstills)
        for line in found.text.split("\n")[1:]:
            is_cause = line.startswith(CAUSE_HEADING)
            if not line.startswith(NO_CAUSE_HEADING) and (counts or not is_cause):
                lines.append(f"  {line.replace(CAUSE_HEADING, 'Here, ', 1) if is_cause else line}")
    if rest := [host for group in groups[_MOST_HOSTS_IN_FULL:] for host, _ in group]:
        lines.append(f"Not shown: {_some_of(rest)}.")
    return AutopsyResult(
        text="\n".join(lines), cause=cause, is_deadlock=bool(deadlocks), standstills=standstills
    )


def _merged(
    parts: list[tuple[str, AutopsyResult]],
) -> tuple[list[Standstill], dict[str, list[str]]]:
    """Where there are ranks, the launchers that wait for them are left out."""
    found = [(host, each) for host, findings in parts for each in findings.standstills]
    alike: dict[str, list[tuple[str, Standstill]]] = {}
    for host, each in [pair for pair in found if pair[1].ranks] or found:
        alike.setdefault(each.what, []).append((host, each))
    standstills = [
        Standstill(
            what=what,
            count=sum(each.count for _, each in group),
            ranks=[rank for _, each in group for rank in each.ranks],
        )
        for what, group in alike.items()
    ]
    return standstills, {what: [host for host, _ in group] for what, group in alike.items()}


def _some_of(hosts: list[str]) -> str:
    return some_of(list(dict.fromkeys(hosts)), _MOST_HOSTS_NAMED)
