"""qconf: the listings that scripts read. The configuration itself is the master's file."""

from ...common.protocol.user_master import Cluster
from ...common.text import printable
from ..client import Client
from .shared.command import CommandError, UsageError, command, read_options
from .shared.formats import print_lines
from .shared.queues import describe_cluster, queue_instances

_USAGE = """OPTION...
Shows the configuration. To change it, edit the master's configuration file.
Example: qconf -sp mpi

  -sel        execution hosts
  -sh, -ss    all hosts; each may submit and administer
  -sm         managers
  -sprjl      projects
  -spl        parallel environments; -sp NAME shows one
  -sql        queues; -sq NAME shows one"""
_LISTS = {
    "-sel": "execution host",
    "-sh": "administrative host",
    "-sm": "manager",
    "-spl": "parallel environment",
    "-sprjl": "project list",
    "-sql": "cqueue list",
    "-ss": "submit host",
}
_CHANGES = ("-a", "-A", "-d", "-D", "-m", "-M", "-r", "-R", "-k")


@command("qconf", _USAGE)
def main(arguments: list[str]) -> int:
    if not arguments:
        raise UsageError("say what to show; -help lists the options")
    if arguments[0].startswith(_CHANGES):
        raise UsageError(f"{arguments[0]}: this qconf only shows; edit the master's configuration")
    given = read_options(arguments, {**dict.fromkeys(_LISTS, 0), "-sp": 1, "-sq": 1})
    cluster = describe_cluster(Client())
    for option, names in given.items():
        if option in _LISTS:
            print_lines(_listing(cluster, option))
        for name in names:
            print_lines((_environment if option == "-sp" else _queue)(cluster, name))
    return 0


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
    if not names:
        raise CommandError(f"no {_LISTS[option]} defined")
    return sorted(map(printable, names))


def _environment(cluster: Cluster, name: str) -> list[str]:
    found = next((each for each in cluster.parallel_environments if each.name == name), None)
    if found is None:
        raise CommandError(f"{printable(name)} is not a parallel environment")
    return _settings(
        19,
        pe_name=name,
        slots=found.slots,
        user_lists="",
        xuser_lists="",
        start_proc_args=found.start_command,
        stop_proc_args=found.stop_command,
        allocation_rule=found.allocation_rule,
        control_slaves=str(found.control_slaves).upper(),
        job_is_first_task=str(found.job_is_first_task).upper(),
        urgency_slots="min",
        accounting_summary="TRUE",
        qsort_args="",
    )


def _queue(cluster: Cluster, name: str) -> list[str]:
    found = next((queue for queue in cluster.queues if queue.name == name), None)
    if found is None:
        raise CommandError(
            f'No cluster queue or queue instance matches the phrase "{printable(name)}"'
        )
    slots = {each.host.host: each.total for each in queue_instances(cluster) if each.queue == name}
    usual = max(slots.values(), default=0)
    others = [f"[{host}={count}]" for host, count in slots.items() if count != usual]
    return _settings(
        22,
        qname=name,
        hostlist=" ".join(slots),
        qtype="BATCH INTERACTIVE",
        pe_list=" ".join(found.parallel_environments),
        slots=",".join([str(usual), *others]),
    )


def _settings(width: int, **settings: object) -> list[str]:
    return [f"{key:{width}}{printable(str(value)) or 'NONE'}" for key, value in settings.items()]
