"""What a job's needs come to under the present settings: the ways in which it could run."""

from dataclasses import dataclass, field

from ...common.ids import Name
from ...common.protocol.jobs import ParallelRequest
from ...common.protocol.master_execd import HostFacts
from ...common.records import Record
from .config import MasterSettings, QueueSettings
from .patterns import hosts_in_queue, matches
from .resources import MEMORY_REQUESTS, SITE_KINDS, Values

UNBOUNDED = 1 << 40


class JobNeeds(Record):
    """The part of a job's spec that decides where it can run. Stored: only add to it."""

    queues: list[str] = []
    resources: dict[str, str] = {}
    soft_resources: dict[str, str] = {}
    parallel: ParallelRequest | None = None
    bind_cores: int = 0


@dataclass(slots=True)
class PlacementChoice:
    """One queue, with one parallel environment or none."""

    queue: Name
    settings: QueueSettings
    host_patterns: list[str]  # from `-q QUEUE@HOST`; a host must match one
    environment: str = ""
    rule: str = "$pe_slots"
    least: int = 1
    most: int = 1
    texts: dict[str, str] = field(default_factory=dict)  # patterns for a host's own values
    at_least: dict[str, float] = field(default_factory=dict)  # compared, and not consumed
    free_memory: float = 0
    per_slot: dict[str, float] = field(default_factory=dict)
    per_host: dict[str, float] = field(default_factory=dict)
    pooled_per_slot: dict[str, float] = field(default_factory=dict)
    pooled_per_job: dict[str, float] = field(default_factory=dict)
    warn_only: bool = False

    def on_host(self, slots: int) -> dict[str, float]:
        return _total(self.per_host, self.per_slot, slots)

    def from_pool(self, slots: int) -> dict[str, float]:
        return _total(self.pooled_per_job, self.pooled_per_slot, slots)


class JobClass:
    """Shared by all jobs with the same needs, which wait in one queue.

    If the first of them does not fit, none does, so a long queue costs placement nothing.
    """

    def __init__(self, key: bytes, needs: JobNeeds, settings: MasterSettings) -> None:
        self.key = key
        self.needs = needs
        self.jobs = 0
        self.interpret(settings)

    def interpret(self, settings: MasterSettings) -> None:
        needs = self.needs
        self.verdict: tuple[int, list[str]] = (-1, [])  # why it can never run, and as of when
        self.problem = ""
        try:
            self.choices = _choices(needs, needs.resources, settings)
            if needs.soft_resources:
                self.choices[:0] = _choices(needs, needs.soft_resources | needs.resources, settings)
        except ValueError as error:  # the site has since withdrawn or changed a resource
            self.choices, self.problem = [], str(error)


def host_capacity(info: HostFacts, settings: MasterSettings) -> dict[str, float]:
    capacity: dict[str, float] = {
        "slots": info.slots,
        "memory": info.memory or UNBOUNDED << 20,
        "gpu": info.gpus,
        "cores": info.cores or info.cpus,
    }
    for queue_name, queue in settings.queues.items():
        capacity[queue_key(queue_name)] = info.slots if queue.slots is None else queue.slots
    kinds = {"tscratch": "size"} | {str(name): it.kind for name, it in settings.resources.items()}
    if "tscratch" not in settings.resources:
        capacity["tscratch"] = UNBOUNDED << 20
    for name, text in info.resources.items():
        if kinds.get(name) in ("count", "size"):
            try:
                capacity[name] = float(SITE_KINDS[kinds[name]](text))
            except ValueError:
                capacity[name] = 0
    return capacity


def pool_capacity(settings: MasterSettings) -> dict[str, float]:
    capacity: dict[str, float] = {
        environment_key(name): environment.slots
        for name, environment in settings.parallel_environments.items()
        if environment.slots is not None
    }
    for name, resource in settings.resources.items():
        if resource.total is not None:
            capacity[name] = float(SITE_KINDS[resource.kind](resource.total))
    return capacity


def queue_key(queue: str) -> str:
    return f"slots of queue {queue}"


def environment_key(environment: str) -> str:
    return f"slots of parallel environment {environment}"


def _total(once: dict[str, float], each: dict[str, float], slots: int) -> dict[str, float]:
    amounts = dict(once)
    for name, amount in each.items():
        amounts[name] = amounts.get(name, 0) + amount * slots
    return amounts


def _choices(
    needs: JobNeeds, resources: dict[str, str], settings: MasterSettings
) -> list[PlacementChoice]:
    choices = []
    for name, queue in settings.queues.items():
        hosts = hosts_in_queue(needs.queues or ["*"], name)
        if not hosts:
            continue
        values = settings.values(resources, queue)
        for environment in queue.parallel_environments if needs.parallel else [""]:
            choice = PlacementChoice(name, queue, hosts, environment)
            if not needs.parallel:
                choice.least = choice.most = int(values.amounts.get("slots", 1))
            elif matches(needs.parallel.pattern, environment):
                choice.least, choice.most = needs.parallel.least, needs.parallel.most or UNBOUNDED
                parallel = settings.parallel_environments[Name(environment)]
                choice.rule = parallel.allocation_rule
                if parallel.slots is not None:
                    choice.pooled_per_slot[environment_key(environment)] = 1
            else:
                continue
            _add_resources(choice, values, needs.bind_cores, settings)
            choices.append(choice)
    return choices


def _add_resources(
    choice: PlacementChoice, values: Values, cores: int, settings: MasterSettings
) -> None:
    choice.texts = dict(values.texts)
    choice.texts.pop("done_when", None)
    choice.warn_only = choice.texts.pop("on_hang", "") == "warn"
    choice.per_slot = {"slots": 1, queue_key(choice.queue): 1}
    if cores:
        choice.per_host["cores"] = cores
    for name, amount in values.amounts.items():
        if not amount:
            continue
        if site := settings.resources.get(Name(name)):
            if site.total is not None:
                table = choice.pooled_per_job if site.per == "job" else choice.pooled_per_slot
            else:
                tables = {"slot": choice.per_slot, "host": choice.per_host}
                table = tables.get(site.per, choice.at_least)
            table[name] = amount
        elif name in MEMORY_REQUESTS:
            choice.free_memory = max(choice.free_memory, amount)
        elif name == "tscratch":
            choice.at_least[name] = amount
        elif name == "gpu":
            choice.per_host[name] = amount
        elif name == "h_rss":
            choice.per_host["memory"] = amount
        elif name == "h_vmem" and "h_rss" not in values.amounts:
            choice.per_slot["memory"] = amount
