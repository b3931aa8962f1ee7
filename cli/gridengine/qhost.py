"""qhost: the execution hosts and their load."""

from ...common.protocol.user_master import HostRow, JobList, ListJobs
from ...common.text import printable
from ...common.units import format_size
from ..client import Client
from .shared.command import CommandError, command, read_options
from .shared.formats import branch, document, leaf, print_lines, xml_time
from .shared.queues import QueueInstance, describe_cluster, is_heard, queue_instances
from .shared.values import parse_list
from .status.entries import Entry, entries_of, is_running
from .status.table import JOB_COLUMNS, entry_lines

_USAGE = """[-h HOST,...] [-q] [-j] [-u USER,...] [-xml]
Lists the execution hosts. A host that is not heard from shows no load.
Example: qhost -q

  -h HOST,...   only these hosts
  -q            add each host's queues
  -j            add each host's jobs; -u USER,... only theirs
  -xml          print XML"""
_ARITIES = {"-h": 1, "-u": 1, "-j": 0, "-q": 0, "-xml": 0}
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
_GLOBAL = HostRow(host="global", state="")


@command("qhost", _USAGE)
def main(arguments: list[str]) -> int:
    given = read_options(arguments, _ARITIES)
    client = Client()
    cluster = describe_cluster(client)
    hosts = [_GLOBAL, *_chosen(cluster.hosts, parse_list(*given.get("-h", [])))]
    queues: dict[str, list[QueueInstance]] = {}
    for instance in queue_instances(cluster) if "-q" in given else ():
        queues.setdefault(instance.host.host, []).append(instance)
    jobs = {}
    if "-j" in given or "-u" in given:
        jobs = _jobs_by_host(client, parse_list(*given.get("-u", ["*"])))
    show = _host_element if "-xml" in given else _host_lines
    lines = [
        line
        for host in hosts
        for line in show(host, queues.get(host.host, []), jobs.get(host.host, []))
    ]
    header = _row("HOSTNAME", [title for title, _, _ in _COLUMNS])
    print_lines(
        document("qhost", lines) if "-xml" in given else [header, "-" * len(header), *lines]
    )
    return 0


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


def _values(host: HostRow) -> list[str]:
    info, load = host.facts, host.load
    if info is None:
        return ["-"] * len(_COLUMNS)
    heard = is_heard(host)
    return [
        info.arch,
        *map(str, (info.cpus, info.sockets, info.cores, info.cpus)),
        f"{load.load:.2f}" if heard else "-",
        _size(info.memory),
        _size(load.memory_used) if heard else "-",
        _size(load.swap),
        _size(load.swap_used) if heard else "-",
    ]


def _size(size: int) -> str:
    return format_size(size) if size >= 1024 else f"{size:.1f}"


def _row(name: str, values: list[str]) -> str:
    cells = (f"{value:{layout}}" for value, (_, _, layout) in zip(values, _COLUMNS, strict=True))
    return " ".join([f"{name:23}", *cells])


def _host_lines(host: HostRow, queues: list[QueueInstance], jobs: list[Entry]) -> list[str]:
    lines = [_row(host.host, _values(host))]
    lines += [f"   {each.queue:20} {each.kind:5} {each.slots:13} {each.states}" for each in queues]
    if jobs:
        lines += [f"   {JOB_COLUMNS}queue      master ja-task-ID ", "   " + "-" * 94]
    for entry in jobs:
        lines += [f"   {line}" for line in entry_lines(entry, f"{entry.queue:10.10} ", roles=True)]
    return lines


def _host_element(host: HostRow, queues: list[QueueInstance], jobs: list[Entry]) -> list[str]:
    names = [name for _, name, _ in _COLUMNS]
    lines = _named("hostvalue", dict(zip(names, _values(host), strict=True)))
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
