"""qhost: the execution hosts and their load."""

from ...common.protocol.user_master import HostRow, JobList, ListJobs
from ...common.text import printable
from ...common.units import format_size
from ..client import Client
from .shared.command import CommandError, command, read_options
from .shared.formats import branch, document, leaf, print_lines, xml_time
from .shared.queues import QueueInstance, describe_cluster, is_heard, queue_instances
from .shared.values import parse_list
from .status.columns import Columns
from .status.entries import Entry, entries_of, is_running
from .status.table import entry_lines

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .configuration.cell import Cell
    from .configuration.complexes import Value

_USAGE = """[options]
Lists the execution hosts. A host that is not heard from shows no load.
Example: qhost -q

  -h HOST,...        only these hosts
  -l NAME=VALUE,...  only hosts that have this free
  -F [NAME,...]      add each host's resources
  -q                 add each host's queues
  -j                 add each host's jobs; -u USER,... only theirs
  -ncb               leave out sockets, cores and threads
  -xml               print XML"""
_ARITIES = {"-F": -1, "-h": 1, "-l": 1, "-u": 1, "-j": 0, "-ncb": 0, "-q": 0, "-xml": 0}
_COLUMNS = (
    ("ARCH", "arch_string", "<12"),
    ("NCPU", "num_proc", ">4"),
    ("NSOC", "m_socket", ">4"),
    ("NCOR", "m_core", ">4"),
    ("NTHR", "m_thread", ">4"),
    ("LOAD", "load_avg", ">5"),
    ("MEMTOT", "mem_total", ">7"),
    ("MEMUSE", "mem_used", ">7"),
    ("SWAPTO", "swap_total", ">7"),
    ("SWAPUS", "swap_used", ">7"),
)
_TOPOLOGY = ("m_socket", "m_core", "m_thread")
_GLOBAL = HostRow(host="global", state="")


@command("qhost", _USAGE)
def main(arguments: list[str]) -> int:
    given = read_options(arguments, _ARITIES)
    client = Client()
    cell = None
    if "-F" in given or "-l" in given:
        from .configuration import cell as cells  # slow to import

        cell = cells.Cell(client)
    cluster = cell.cluster if cell else describe_cluster(client)
    hosts = [_GLOBAL, *_chosen(cluster.hosts, parse_list(*given.get("-h", [])))]
    if cell and "-l" in given:
        able = {host.host for host in cell.hosts_with(given["-l"])}
        hosts = [host for host in hosts if host.host in able]
    queues: dict[str, list[QueueInstance]] = {}
    for instance in queue_instances(cluster) if "-q" in given else ():
        queues.setdefault(instance.host.host, []).append(instance)
    jobs = {}
    if "-j" in given or "-u" in given:
        jobs = _jobs_by_host(client, parse_list(*given.get("-u", ["*"])))
    names = [name for _, name, _ in _COLUMNS if "-ncb" not in given or name not in _TOPOLOGY]
    lines = []
    for host in hosts:
        values = {name: it for name, it in _values(host).items() if name in names}
        resources = _resources(cell, host, given["-F"]) if cell and "-F" in given else []
        below = queues.get(host.host, []), jobs.get(host.host, [])
        if "-xml" in given:
            lines += _host_element(host, values, resources, *below)
        else:
            lines += [_row(host.host, values), *_resource_lines(resources, given), *_lines(*below)]
    if "-xml" in given:
        print_lines(document("qhost", lines))
    elif lines:
        header = _row("HOSTNAME", {name: title for title, name, _ in _COLUMNS if name in names})
        print_lines([header, "-" * len(header), *lines])
    return 0


def _resources(cell: "Cell", host: HostRow, names: list[str]) -> "list[Value]":
    from .configuration.complexes import chosen, global_values, host_values

    values = global_values(cell, "{:f}") + host_values(cell, host, "{:f}")
    return chosen(values, parse_list(*names))


def _resource_lines(resources: "list[Value]", given: dict[str, list[str]]) -> list[str]:
    lines = [f"   {printable(str(it))}" for it in resources]
    if lines and given["-F"]:
        lines[0] = f"    Host Resource(s):   {lines[0]}"
    return lines


def _chosen(hosts: list[HostRow], names: list[str]) -> list[HostRow]:
    if unknown := set(names) - {host.host for host in hosts}:
        name = printable(min(unknown))
        raise CommandError(f'error: unknown host "{name}"; qconf -sel lists the hosts')
    if names:
        return [host for host in hosts if host.host in names]
    return [host for host in hosts if host.facts is None or host.facts.slots]


def _jobs_by_host(client: Client, users: list[str]) -> dict[str, list[Entry]]:
    jobs: dict[str, list[Entry]] = {}
    for page in client.pages(ListJobs(users=users), JobList):
        for row in filter(is_running, page.rows):
            for entry in entries_of(row, each_task=False, each_host=True, each_slot=True):
                jobs.setdefault(entry.host, []).append(entry)
    return jobs


def _values(host: HostRow) -> dict[str, str]:
    names = [name for _, name, _ in _COLUMNS]
    info, load = host.facts, host.load
    if info is None:
        return dict.fromkeys(names, "-")
    heard = is_heard(host)
    values = [
        info.arch,
        *map(str, (info.cpus, info.sockets, info.cores, info.cpus)),
        f"{load.load:.2f}" if heard else "-",
        _size(info.memory),
        _size(load.memory_used) if heard else "-",
        _size(load.swap),
        _size(load.swap_used) if heard else "-",
    ]
    return dict(zip(names, values, strict=True))


def _size(size: int) -> str:
    return format_size(size) if size >= 1024 else f"{size:.1f}"


def _row(host: str, values: dict[str, str]) -> str:
    cells = (f"{values[name]:{layout}}" for _, name, layout in _COLUMNS if name in values)
    return " ".join([f"{host:23}", *cells])


def _lines(queues: list[QueueInstance], jobs: list[Entry]) -> list[str]:
    lines = [f"   {each.queue:20} {each.kind:5} {each.slots:13} {each.states}" for each in queues]
    if jobs:
        lines += [f"   {Columns().titles}queue      master ja-task-ID ", "   " + "-" * 94]
    for entry in jobs:
        lines += [
            f"   {line}"
            for line in entry_lines(entry, f"{entry.queue:10.10} ", Columns(), roles=True)
        ]
    return lines


def _host_element(
    host: HostRow,
    values: dict[str, str],
    resources: "list[Value]",
    queues: list[QueueInstance],
    jobs: list[Entry],
) -> list[str]:
    lines = _named("hostvalue", values)
    lines += [leaf("resourcevalue", it.text, name=it.name, dominance=it.source) for it in resources]
    for each in queues:
        values = {
            "qtype_string": each.kind,
            "slots_used": str(each.used),
            "slots": str(each.total),
            "slots_resv": "0",
            "state_string": each.states,
        }
        lines += branch("queue", _named("queuevalue", values, qname=each.queue), name=each.queue)
    for entry in jobs:
        row = entry.row
        values = {
            "priority": entry.priority,
            "qinstance_name": entry.queue,
            "job_name": row.name,
            "job_owner": row.owner,
            "job_state": row.state,
            "start_time": xml_time(row.started_at or row.submitted_at),
            "pe_master": entry.role,
            **({"taskid": entry.tasks} if entry.tasks else {}),
        }
        lines += branch("job", _named("jobvalue", values, jobid=str(row.job)), name=str(row.job))
    return branch("host", lines, name=host.host)


def _named(tag: str, values: dict[str, str], **attributes: str) -> list[str]:
    return [leaf(tag, value, **attributes, name=name) for name, value in values.items()]
