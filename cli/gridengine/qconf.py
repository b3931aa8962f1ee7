"""qconf: the listings that scripts read. The configuration itself is the master's file."""

from ...common.protocol.user_master import Cluster
from ...common.text import printable
from ..client import Client
from .shared.command import CommandError, UsageError, command, take_option
from .shared.formats import name_lines, print_lines, setting_lines
from .shared.queues import describe_cluster

_USAGE = """OPTION...
Shows the configuration. To change it, edit the master's configuration file.
Example: qconf -sp mpi

  -sql, -sq [QUEUE,...]     queues; QUEUE@HOST is one instance
  -spl, -sp NAME            parallel environments
  -sc                       resources
  -sel, -se HOST            execution hosts; "global" has the cluster's own resources
  -sh, -ss                  all hosts; each may submit and administer
  -shgrpl, -shgrp @GROUP    host groups; also -shgrp_tree and -shgrp_resolved
  -sm, -so                  managers, and operators, of which there are none
  -sul, -su LIST,...        who may use each queue and project
  -suserl, -suser USER,...  users with a weight of their own
  -sprjl, -sprj NAME        projects
  -srqsl, -srqs [NAME,...]  quotas
  -sconf, -ssconf           the cluster's and the scheduler's settings
  -sobjl KIND KEY VALUE     each queue, queue_instance or exechost with such a setting"""
_LISTS = {
    "-sel": "execution host",
    "-sh": "administrative host",
    "-sm": "manager",
    "-spl": "parallel environment",
    "-sprjl": "project list",
    "-sql": "cqueue list",
    "-ss": "submit host",
}
# What Grid Engine says where a site has none of these. nostray never has any.
_ABSENT = {
    "-scal": "{} is not a calendar",
    "-scall": "no calendar defined",
    "-sckpt": "{} is not a checkpointing interface definition",
    "-sckptl": "no ckpt interface definition defined",
    "-sconfl": "no config defined",
    "-secl": "no event clients registered",
    "-so": "no operator defined",
    "-sss": "no scheduling host defined: the master schedules",
    "-sst": "No sharetree",
    "-sstnode": "No sharetree",
    "-sstree": "no sharetree element",
}
_ARITIES = {
    **dict.fromkeys((*_LISTS, *_ABSENT, "-sc", "-sds", "-shgrpl", "-srqsl", "-ssconf"), 0),
    **dict.fromkeys(("-sul", "-suserl"), 0),
    **dict.fromkeys(("-scal", "-sckpt", "-se", "-sp", "-sprj", "-sstnode", "-su", "-suser"), 1),
    **dict.fromkeys(("-shgrp", "-shgrp_resolved", "-shgrp_tree"), 1),
    **dict.fromkeys(("-sconf", "-sq", "-srqs"), -1),
    "-sobjl": 3,
}


@command("qconf", _USAGE)
def main(arguments: list[str]) -> int:
    if not arguments:
        raise UsageError("say what to show; -help lists the options")
    options, at = [], 0
    while at < len(arguments):
        if arguments[at] not in _ARITIES:
            from .configuration.changes import refuse_change

            refuse_change(arguments[at:])
        options.append(take_option(arguments, at, _ARITIES))
        at += 1 + len(options[-1][1])
    client = Client()
    for option, values in options:
        print_lines(_show(client, option, [printable(value) for value in values]))
    return 0


def _show(client: Client, option: str, values: list[str]) -> list[str]:
    if option in _ABSENT:
        raise CommandError(_ABSENT[option].format(*values))
    if option in _LISTS:
        return _listing(describe_cluster(client), option)
    if option == "-sp":
        return _environment(describe_cluster(client), values[0])
    if option == "-sds":  # settings for hosts that a queue does not have
        return []
    from .configuration.cell import Cell
    from .configuration.listings import show

    return show(Cell(client), option, values)


def _listing(cluster: Cluster, option: str) -> list[str]:
    hosts = [host.host for host in cluster.hosts]
    names = {
        "-sel": [host.host for host in cluster.hosts if host.facts is None or host.facts.slots],
        "-sh": hosts,
        "-sm": cluster.managers,
        "-spl": [each.name for each in cluster.parallel_environments],
        "-sprjl": cluster.projects,
        "-sql": [queue.name for queue in cluster.queues],
        "-ss": hosts,
    }[option]
    return name_lines(_LISTS[option], names)


def _environment(cluster: Cluster, name: str) -> list[str]:
    found = next((each for each in cluster.parallel_environments if each.name == name), None)
    if found is None:
        raise CommandError(f"{name} is not a parallel environment")
    settings = {
        "pe_name": name,
        "slots": found.slots,
        "user_lists": "",
        "xuser_lists": "",
        "start_proc_args": found.start_command,
        "stop_proc_args": found.stop_command,
        "allocation_rule": found.allocation_rule,
        "control_slaves": str(found.control_slaves).upper(),
        "job_is_first_task": str(found.job_is_first_task).upper(),
        "urgency_slots": "min",
        "accounting_summary": "TRUE",
        "qsort_args": "",
    }
    return setting_lines(19, settings)
