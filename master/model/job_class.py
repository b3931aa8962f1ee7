"""What a job's needs come to under the present settings: the ways in which it could run."""

from dataclasses import dataclass, field

from ...common.ids import Name
from ...common.protocol.master_execd import HostFacts
from .config import MasterSettings, QueueSettings
from .patterns import matches
from .records import JobNeeds
from .resources import FREE_MEMORY, SITE_KINDS, Values

UNBOUNDED = 1 << 40


@dataclass(slots=True)
class Option:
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


class Demand:
    """Shared by all jobs with the same needs, which wait in one line.

    If the first of them does not fit, none does, so a long line costs placement nothing.
    """

    def __init__(self, key: bytes, needs: JobNeeds, settings: MasterSettings) -> None:
        self.key = key
        self.needs = needs
        self.line: list[int] = []  # a heap of ranks; those of jobs that cannot start are skipped
        self.listed_as: int | None = None  # its rank among the firsts of all lines
        self.jobs = 0
        self.interpret(settings)

    def interpret(self, settings: MasterSettings) -> None:
        needs = self.needs
        self.verdict: tuple[int, list[str]] = (-1, [])  # why it can never run, and as of when
        self.problem = ""
        try:
            self.options = _options(needs, needs.resources, settings)
            if needs.soft_resources:
                self.options[:0] = _options(needs, needs.soft_resources | needs.resources, settings)
        except ValueError as error:  # the site has since withdrawn or changed a resource
            self.options, self.problem = [], str(error)


def host_capacity(facts: HostFacts, settings: MasterSettings) -> dict[str, float]:
    capacity: dict[str, float] = {
        "slots": facts.slots,
        "memory": facts.memory or UNBOUNDED << 20,
        "gpu": facts.gpus,
        "cores": facts.cores or facts.cpus,
    }
    for queue_name, queue in settings.queues.items():
        capacity[queue_key(queue_name)] = facts.slots if queue.slots is None else queue.slots
    kinds = {"tscratch": "size"} | {str(name): it.kind for name, it in settings.resources.items()}
    if "tscratch" not in settings.resources:
        capacity["tscratch"] = UNBOUNDED << 20
    for name, text in facts.resources.items():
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


def _options(needs: JobNeeds, resources: dict[str, str], settings: MasterSettings) -> list[Option]:
    wanted = [pattern.partition("@") for pattern in needs.queues or ["*"]]
    options = []
    for name, queue in settings.queues.items():
        hosts = [host or "*" for pattern, _, host in wanted if matches(pattern or "*", name)]
        if not hosts:
            continue
        values = settings.values(resources, queue)
        for environment in queue.parallel_environments if needs.parallel else [""]:
            option = Option(name, queue, hosts, environment)
            if not needs.parallel:
                option.least = option.most = int(values.amounts.get("slots", 1))
            elif matches(needs.parallel.pattern, environment):
                option.least, option.most = needs.parallel.least, needs.parallel.most or UNBOUNDED
                parallel = settings.parallel_environments[Name(environment)]
                option.rule = parallel.allocation_rule
                if parallel.slots is not None:
                    option.pooled_per_slot[environment_key(environment)] = 1
            else:
                continue
            _add_resources(option, values, needs.bind_cores, settings)
            options.append(option)
    return options


def _add_resources(option: Option, values: Values, cores: int, settings: MasterSettings) -> None:
    option.texts = dict(values.texts)
    option.texts.pop("done_when", None)
    option.warn_only = option.texts.pop("on_hang", "") == "warn"
    option.per_slot = {"slots": 1, queue_key(option.queue): 1}
    if cores:
        option.per_host["cores"] = cores
    for name, amount in values.amounts.items():
        if not amount:
            continue
        if site := settings.resources.get(Name(name)):
            if site.total is not None:
                table = option.pooled_per_job if site.per == "job" else option.pooled_per_slot
            else:
                tables = {"slot": option.per_slot, "host": option.per_host}
                table = tables.get(site.per, option.at_least)
            table[name] = amount
        elif name in FREE_MEMORY:
            option.free_memory = max(option.free_memory, amount)
        elif name == "tscratch":
            option.at_least[name] = amount
        elif name == "gpu":
            option.per_host[name] = amount
        elif name == "h_rss":
            option.per_host["memory"] = amount
        elif name == "h_vmem" and "h_rss" not in values.amounts:
            option.per_slot["memory"] = amount
