"""Which runs qacct's options pick."""

import time

from ....common.protocol.jobs import TaskRange
from ...client import Client
from ..shared.formats import task_numbers
from ..shared.values import is_number, parse_count, parse_moment

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .fields import Fields

    Test = Callable[[Fields], bool]

_EQUAL = {"-o": "owner", "-P": "project", "-D": "department", "-A": "account", "-pe": "granted_pe"}


def period(given: dict[str, str]) -> tuple[float, float]:
    """Raises ValueError."""
    begin = parse_moment(given["-b"]) if "-b" in given else 0.0
    end = parse_moment(given["-e"]) if "-e" in given else float("inf")
    if "-d" in given:
        span = 86400 * parse_count(given["-d"])
        if "-b" not in given:
            begin = min(end, time.time()) - span
        elif "-e" not in given:
            end = begin + span
    return begin, end


def tests_for(given: dict[str, str], client: Client) -> "list[Test]":
    """Raises ValueError."""
    begin, end = period(given)
    moment = "end_time" if "-E" in given else "start_time"
    wanted: dict[str, object] = {it: given[key] for key, it in _EQUAL.items() if given.get(key)}
    if given.get("-slots"):
        wanted["slots"] = parse_count(given["-slots"])
    if group := given.get("-g"):
        wanted["group"] = _group_name(group)
    if "-m" in given:
        wanted["pe_taskid"] = "NONE"
    tests: list[Test] = [
        lambda run: begin <= (run[moment] or run["end_time"]) <= end,
        lambda run: all(run[name] == value for name, value in wanted.items()),
    ]
    if given.get("-h") or given.get("-q") or "-l" in given:
        tests.append(_place_test(given, client))
    return tests


def job_test(job: str, tasks: TaskRange | None) -> "Test":
    """For a file. The master does the same for its own records. Raises ValueError."""
    from ....master.model.matching.patterns import check_patterns, matches

    check_patterns([job or "*"])

    def test(run: "Fields") -> bool:
        if tasks and (run["taskid"] or 1) not in task_numbers(tasks):
            return False
        return (
            int(job) == run["jobnumber"] if is_number(job) else matches(job or "*", run["jobname"])
        )

    return test


def _group_name(word: str) -> str:
    import grp

    try:
        return grp.getgrgid(int(word)).gr_name if is_number(word) else word
    except (KeyError, OverflowError):
        return word


def _place_test(given: dict[str, str], client: Client) -> "Test":
    """A run is charged to its head host."""
    from functools import cache

    from ....master.model.matching import patterns

    hosts, queues = [given.get("-h") or "*"], [given.get("-q") or "*"]
    patterns.check_patterns(hosts)
    patterns.check_queue_patterns(queues)
    names_host, able = patterns.matches_host, None
    if "-l" in given or "@" in hosts[0] or queues[0].count("@") > 1:
        from ..configuration.cell import Cell

        cell = Cell(client)
        names_host = cell.settings.names_host
        if "-l" in given:
            able = {it.name for it in cell.instances_with([given["-l"]])}

    @cache
    def suits(queue: str, host: str) -> bool:
        return (
            names_host(hosts, host)
            and names_host(patterns.hosts_in_queue(queues, queue), host)
            and (able is None or f"{queue}@{host}" in able)
        )

    return lambda run: suits(run["qname"], run["hostname"])
