"""The cluster as Grid Engine sees it: queues, each with an instance on some hosts."""

from ....common.protocol.user_master import Cluster, DescribeCluster, HostRow, QueueRow
from ...client import Client
from .command import UsageError

_STATE_LETTERS = {"up": "", "drained": "d", "sick": "E", "cleaning": "a"}
_UNHEARD = "au"


class QueueInstance:
    def __init__(self, queue: QueueRow, host: HostRow) -> None:
        self.queue = queue.name
        self.host = host
        self.name = f"{queue.name}@{host.host}"
        self.kind = "BIP" if queue.parallel_environments else "BI"
        self.used = host.used_slots[queue.name]
        self.total = host.facts.slots if host.facts else 0
        if queue.slots is not None:
            self.total = min(self.total, queue.slots)
        self.states = _STATE_LETTERS.get(host.state, _UNHEARD)
        if queue.name in host.disabled_queues and "d" not in self.states:
            self.states = "".join(sorted(f"{self.states}d", key="aduE".index))
        self.arch = host.facts.arch if host.facts else "-NA-"
        self.load = host.load.load if is_heard(host) else None

    @property
    def explanation(self) -> str:
        """Why it is not simply in service."""
        host = self.host
        if host.state == "up":
            return f"{self.name} is disabled; qmod -e enables it" if self.states else ""
        return f"host {host.host} is {host.state}" + (f": {host.why}" if host.why else "")

    @property
    def slots(self) -> str:
        return f"0/{self.used}/{self.total}"


def is_heard(host: HostRow) -> bool:
    return host.facts is not None and host.state in _STATE_LETTERS


def describe_cluster(client: Client, *, with_settings: bool = False) -> Cluster:
    pages = list(client.pages(DescribeCluster(with_settings=with_settings), Cluster))
    return pages[0].replace(hosts=[host for page in pages for host in page.hosts])


def queue_instances(cluster: Cluster) -> list[QueueInstance]:
    return [
        QueueInstance(queue, host)
        for queue in cluster.queues
        for host in cluster.hosts
        if queue.name in host.used_slots
    ]


def matching_instances(cluster: Cluster, patterns: list[str]) -> list[QueueInstance]:
    """`patterns` are those of `-q`. None is all."""
    if not patterns:
        return queue_instances(cluster)
    from ....master.model.matching import patterns as grammar  # slow to import

    try:
        grammar.check_queue_patterns(patterns)
    except ValueError as error:
        raise UsageError(str(error)) from None
    hosts = {queue.name: grammar.hosts_in_queue(patterns, queue.name) for queue in cluster.queues}
    instances = queue_instances(cluster)
    return [it for it in instances if grammar.matches_host(hosts[it.queue], it.host.host)]


class QueueSummary:
    """The sum of one queue's instances."""

    def __init__(self, name: str, instances: list[QueueInstance]) -> None:
        self.name = name
        self.used = sum(each.used for each in instances)
        self.total = sum(each.total for each in instances)
        self.available = sum(max(0, e.total - e.used) for e in instances if not e.states)
        self.paused = sum(each.total for each in instances if each.states == "a")
        self.out_of_service = sum(e.total for e in instances if e.states not in ("", "a"))
        self.by_state = {
            letter: sum(each.total for each in instances if letter in each.states)
            for letter in "sASCuadDcoE"
        }
        loads = [
            each.load / max(1, each.host.facts.cpus)
            for each in instances
            if each.load is not None and each.host.facts
        ]
        self.load = sum(loads) / len(loads) if loads else None


def queue_summaries(instances: list[QueueInstance]) -> list[QueueSummary]:
    names = dict.fromkeys(each.queue for each in instances)
    return [QueueSummary(name, [e for e in instances if e.queue == name]) for name in names]
