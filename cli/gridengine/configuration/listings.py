"""Each listing of `qconf` that needs the master's settings, by its option."""

from collections.abc import Callable, Iterable

from ....master.model.history import finished
from ....master.model.history.fair_share import HALF_LIFE
from ....master.model.matching.patterns import matches_any
from ..shared.command import CommandError, UsageError
from ..shared.formats import clock_time, name_lines, setting_lines
from ..shared.values import parse_list
from . import objects
from .cell import Cell, check_option
from .complexes import complex_table


def show(cell: Cell, option: str, values: list[str]) -> list[str]:
    if option == "-sobjl":
        return _matching(cell, *values)
    if option in _OF_ONE:
        names = parse_list(*values) or [_UNNAMED.get(option, "")]
        return [line for name in names for line in _OF_ONE[option](cell, name)]
    return _OF_ALL[option](cell)


def _cluster(cell: Cell, name: str) -> list[str]:
    if name != "global":
        objects.find_host(cell, name)
        raise CommandError(f"configuration {name} not defined")
    settings = cell.settings
    logs_in = any(queue.login_shell for queue in settings.queues.values())
    reschedules = settings.reschedule and settings.lost_after
    values: dict[str, object] = {
        "shell_start_mode": "unix_behavior",
        "login_shells": "bash,sh,ksh,csh,tcsh" if logs_in else "none",
        "min_uid": 0 if settings.allow_root else 1,
        "min_gid": 0,
        **dict.fromkeys(("user_lists", "xuser_lists", "projects", "xprojects"), "none"),
        "enforce_project": "false",
        "enforce_user": "auto",
        "max_unheard": clock_time(settings.lost_after) if settings.lost_after else "INFINITY",
        "reschedule_unknown": clock_time(settings.lease if reschedules else 0),
        "reporting_params": "accounting=true reporting=false",
        "finished_jobs": finished.LISTED,
        **{
            f"{program}_{side}": "builtin"
            for program in ("qlogin", "rlogin", "rsh")
            for side in ("command", "daemon")
        },
        "max_aj_instances": 0,
        "max_aj_tasks": settings.max_array_tasks,
        "max_u_jobs": settings.max_jobs_per_user or -(-settings.max_jobs * 3 // 5),
        "max_jobs": settings.max_jobs,
        "jsv_url": "none",
    }
    return ["#global:", *setting_lines(29, values)]


def _scheduler(_cell: Cell) -> list[str]:
    values: dict[str, object] = {
        "algorithm": "default",
        "schedule_interval": "0:0:0",
        "maxujobs": 0,
        "queue_sort_method": "seqno",
        "job_load_adjustments": "",
        "load_adjustment_decay_time": "0:0:0",
        "load_formula": "-slots",
        "schedd_job_info": "true",
        "params": "none",
        "halftime": round(HALF_LIFE / 3600),
        "weight_waiting_time": "0.000000",
        "weight_deadline": "0.000000",
        "weight_urgency": "0.000000",
        "default_duration": "INFINITY",
    }
    return setting_lines(34, values)


def _matching(cell: Cell, kind: str, key: str, pattern: str) -> list[str]:
    """`-sobjl`: the objects in which that key has a matching value."""
    tables: dict[str, dict[str, object]] = {}
    if kind == "exechost":
        tables = {it.host: objects.host_settings(cell, it) for it in cell.cluster.hosts}
    elif kind == "queue":
        for name in cell.settings.queues:
            tables[name] = objects.queue_settings(cell, name, cell.named([name]))
    elif kind in ("queue_instance", "queue_domain"):
        for it in cell.instances:
            tables[it.name] = objects.queue_settings(cell, it.queue, [it], "hostname")
    else:
        raise UsageError("-sobjl takes queue, queue_instance, queue_domain or exechost")
    check_option([key, pattern])
    return [
        name
        for name, table in tables.items()
        if any(
            matches_any([pattern], word)
            for each, value in table.items()
            if matches_any([key], each)
            for word in (str(value) or "NONE", *parse_list(str(value)))
        )
    ]


def _names(kind: str, names: Callable[[Cell], Iterable[str]]) -> Callable[[Cell], list[str]]:
    return lambda cell: name_lines(kind, list(names(cell)))


_UNNAMED = {"-sconf": "global", "-sq": "*"}
_OF_ONE: dict[str, Callable[[Cell, str], list[str]]] = {
    "-sconf": _cluster,
    "-se": objects.host,
    "-shgrp": objects.host_group,
    "-shgrp_resolved": objects.host_group_resolved,
    "-shgrp_tree": objects.host_group_tree,
    "-sprj": objects.project,
    "-sq": objects.queues,
    "-srqs": objects.quota_sets,
    "-su": objects.user_list,
    "-suser": objects.user,
}
_OF_ALL: dict[str, Callable[[Cell], list[str]]] = {
    "-sc": lambda cell: complex_table(cell.settings),
    "-shgrpl": _names("host group list", lambda it: map("@{}".format, it.settings.host_groups)),
    "-srqsl": _names("resource quota set list", lambda cell: dict(objects.quotas(cell))),
    "-ssconf": _scheduler,
    "-sul": _names("userset list", objects.user_lists),
    "-suserl": _names("user list", lambda cell: cell.settings.user_weights),
}
