"""What a job's needs come to under the present settings: the ways in which it could run."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from ...common.ids import Name
from ...common.protocol.jobs import JobSpec, ParallelRequest, TaskRange
from ...common.protocol.master_execd import HostFacts
from ...common.records import Record, encode
from .config import MasterSettings, QueueSettings
from .matching.patterns import hosts_in_queue, matches
from .resources import MEMORY_REQUESTS, SITE_KINDS, Values, for_placement, full_names

UNBOUNDED = 1 << 40
EXCLUSIVE = "the whole host"  # in the amounts of a run that has a host to itself
_COMPARED = ("tscratch", "num_proc", "m_core", "mem_total")


class JobNeeds(Record):
    """The part of a job's spec that decides where it can run. Stored: only add to it."""

    queues: list[str] = []
    resources: dict[str, str] = {}
    soft_resources: dict[str, str] = {}
    parallel: ParallelRequest | None = None
    bind_cores: int = 0
    master_queues: list[str] = []
    project: str = ""


_NO_NEEDS = encode(JobNeeds())


def needs_of(spec: JobSpec) -> bytes:
    """Encoded, as the key of the job's class."""
    needs = {
        "queues": spec.queues,
        "resources": spec.resources and for_placement(spec.resources, limits=True),
        "soft_resources": spec.soft_resources and for_placement(spec.soft_resources),
        "parallel": spec.parallel,
        "bind_cores": spec.bind_cores,
        "master_queues": spec.master_queues,
        "project": spec.project,
    }
    given = {name: it for name, it in needs.items() if it}
    return encode(JobNeeds().replace(**given)) if given else _NO_NEEDS


class HostFilter(NamedTuple):
    """Which hosts are of use to a job, however busy they are."""

    queue: Name
    patterns: tuple[str, ...]  # from `-q QUEUE@HOST`; a host must match one
    texts: tuple[tuple[str, str], ...] = ()  # patterns for a host's own values
    needs_gpu: bool = False
    unnamed: tuple[str, ...] = ()  # required resources that the job does not name


@dataclass(slots=True)
class PlacementChoice:
    """One queue, with one parallel environment or none."""

    queue: Name
    settings: QueueSettings
    hosts: HostFilter
    head: HostFilter | None = None  # from `-masterq`
    environment: str = ""
    rule: str = "$pe_slots"
    least: int = 1
    most: int = 1
    most_on_a_host: int = UNBOUNDED
    sizes: list[TaskRange] | None = None  # only these, between `least` and `most`
    duration: float = math.inf  # by its time limits
    exclusive: bool = False
    is_preferred: bool = False  # it meets the soft requests too
    at_least: dict[str, float] = field(default_factory=dict)  # compared, and not consumed
    per_slot: dict[str, float] = field(default_factory=dict)
    per_host: dict[str, float] = field(default_factory=dict)
    pooled_per_slot: dict[str, float] = field(default_factory=dict)
    pooled_per_job: dict[str, float] = field(default_factory=dict)
    warn_only: bool = False

    @property
    def unit(self) -> int:
        """The fewest slots that it can use on a host."""
        if self.rule == "$pe_slots":
            return self.least
        return 1 if self.rule.startswith("$") else int(self.rule)

    def on_host(self, slots: int, host_slots: float = 0) -> dict[str, float]:
        amounts = _total(self.per_host, self.per_slot, slots)
        if self.exclusive:
            amounts |= {"slots": max(slots, host_slots), EXCLUSIVE: 1}
        return amounts

    def from_pool(self, slots: int) -> dict[str, float]:
        return _total(self.pooled_per_job, self.pooled_per_slot, slots)


class Shape(NamedTuple):
    """A job class, with each amount rounded down to a power of two."""

    kind: str  # equal for jobs that compete for the same things
    family: str  # equal for those that differ only in `size`
    size: int  # for each amount, as many bits as its power; so `a & b == a` if b needs no less


class JobClass:
    """Shared by all jobs with the same needs."""

    __slots__ = (
        "__weakref__",
        "_choices",
        "_problem",
        "_settings",
        "key",
        "needs",
        "shape",
        "verdicts",
    )

    def __init__(self, key: bytes, needs: JobNeeds, settings: MasterSettings) -> None:
        self.key = key
        self.needs = needs
        self.interpret(settings)

    def interpret(self, settings: MasterSettings) -> None:
        """The work is put off, so that a reload does not stop the master."""
        self._settings = settings
        self._choices: list[PlacementChoice] | None = None
        self._problem = ""
        self.shape: Shape | None = None  # this and the next are the scheduler's notes
        self.verdicts: dict[bool, tuple[object, bool]] = {}

    @property
    def choices(self) -> list[PlacementChoice]:
        if self._choices is None:
            needs, settings = self.needs, self._settings
            # One with no key is the least of a shape. Its slots are rounded down, which may put it
            # over a maximum on memory for each slot that the real jobs keep.
            choices_for = partial(_choices, needs, settings=settings, bounds_memory=bool(self.key))
            try:
                self._choices, refusals = choices_for(needs.resources)
                self._problem = "; ".join(refusals[:8])
                if needs.soft_resources:
                    preferred, _ = choices_for(needs.soft_resources | needs.resources)
                    for choice in preferred:
                        choice.is_preferred = True
                        _reserve_no_less(choice, self._choices)
                    self._choices[:0] = preferred
            except ValueError as error:  # the site has since withdrawn or changed a resource
                self._choices, self._problem = [], str(error)
        return self._choices

    @property
    def problem(self) -> str:
        """Why the queues that are not among its choices do not admit it."""
        return (self.choices is not None and self._problem) or ""


def host_capacity(info: HostFacts, settings: MasterSettings) -> dict[str, float]:
    capacity: dict[str, float] = {
        "slots": info.slots,
        "memory": info.job_memory or info.memory or UNBOUNDED << 20,
        "gpu": info.gpus,
        "cores": info.cores or info.cpus,
        "num_proc": info.cpus,
        "m_core": info.cores or info.cpus,
        "mem_total": info.memory,
        "tscratch": UNBOUNDED << 20,
    }
    for queue_name, queue in settings.queues.items():
        capacity[queue_key(queue_name)] = info.slots if queue.slots is None else queue.slots
    kinds = {"tscratch": "size"} | {str(name): it.kind for name, it in settings.resources.items()}
    for name in map(str, settings.resources):
        capacity[name] = UNBOUNDED << 20 if settings.is_memory(name) else 0
    for name, text in full_names(info.resources).items():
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
    """Only memory can be in both, as two ways to say the same: the larger stands."""
    amounts = dict(once)
    for name, amount in each.items():
        amounts[name] = max(amounts.get(name, 0), amount * slots)
    return amounts


def _choices(
    needs: JobNeeds, resources: dict[str, str], settings: MasterSettings, bounds_memory: bool
) -> tuple[list[PlacementChoice], list[str]]:
    """With them, why each other queue that the job names does not admit it."""
    choices, refusals = [], []
    for name, queue in settings.queues.items():
        if not (hosts := hosts_in_queue(needs.queues or ["*"], name)):
            continue
        values = settings.values(resources, queue)
        if "qname" not in settings.resources and not matches(values.texts.pop("qname", "*"), name):
            continue
        maxima = settings.values(queue.max_resources).amounts if queue.max_resources else {}
        heads = hosts_in_queue(needs.master_queues or ["*"], name)
        environments = [""]
        if parallel := needs.parallel:
            environments = [
                it for it in queue.parallel_environments if matches(parallel.pattern, it)
            ]
        if refusal := _over_maximum(needs, resources, values, queue, maxima, settings):
            refusals.append(f"queue {name} {refusal}")
        elif not heads:
            refusals.append(f"queue {name} is not named by -masterq, and a job has one queue")
        elif not environments:
            refusals.append(f"queue {name} does not have that parallel environment")
        for environment in environments if heads and not refusal else ():
            choice = PlacementChoice(name, queue, HostFilter(name, tuple(hosts)))
            choice.least = choice.most = int(values.amounts.get("slots", 1))
            if parallel:
                choice.environment, choice.sizes = environment, parallel.sizes or None
                choice.least = parallel.least
                choice.most = min(parallel.most or UNBOUNDED, int(maxima.get("slots", UNBOUNDED)))
                rules = settings.parallel_environments[Name(environment)]
                choice.rule = rules.allocation_rule
                if rules.slots is not None:
                    choice.pooled_per_slot[environment_key(environment)] = 1
            if bounds_memory and (
                too_much := _bound_memory(choice, resources, values, maxima, settings)
            ):
                refusals.append(f"queue {name} {too_much}")
                continue
            _add_amounts(choice, values, needs.bind_cores, settings)
            _add_conditions(choice, values, settings)
            if "*" not in heads:
                choice.head = choice.hosts._replace(patterns=tuple(heads))
            choices.append(choice)
    return choices, refusals


def _reserve_no_less(preferred: PlacementChoice, plain: list[PlacementChoice]) -> None:
    """A soft request sets no limit, so it must not shrink the memory reserved for the real one."""
    for other in plain:
        if other.queue == preferred.queue:
            pairs = (preferred.per_slot, other.per_slot), (preferred.per_host, other.per_host)
            for ours, theirs in pairs:
                if "memory" in theirs:
                    ours["memory"] = max(ours.get("memory", 0), theirs["memory"])
            return


def _over_maximum(
    needs: JobNeeds,
    resources: dict[str, str],
    values: Values,
    queue: QueueSettings,
    maxima: dict[str, float],
    settings: MasterSettings,
) -> str:
    for name, most in maxima.items():
        # A limit has a default, so it is absent only if the job lifted it with INFINITY.
        asked = values.amounts.get(name, math.inf if settings.is_limit(name) else 0)
        written = resources.get(name)
        if name == "slots" and needs.parallel:
            asked, written = needs.parallel.least, str(needs.parallel.least)
        if asked > most:
            allowed = full_names(queue.max_resources)[name]
            return f"allows at most {name}={allowed}, and the job asks for {written}"
    return ""


def _bound_memory(
    choice: PlacementChoice,
    resources: dict[str, str],
    values: Values,
    maxima: dict[str, float],
    settings: MasterSettings,
) -> str:
    """Holds each name for memory that has no maximum to those of the others. Returns a refusal."""

    def is_for_a_slot(name: str) -> bool:
        site = settings.site_resource(name)
        return site.per == "slot" if site else name == "h_vmem"

    bounds = [name for name in maxima if settings.is_memory(name)]
    for name in resources if bounds else ():
        amount = values.amounts.get(name)
        if not amount or name in maxima or not settings.is_memory(name):
            continue
        if name == "h_vmem" and "h_rss" in values.amounts:
            continue  # it then reserves nothing
        for bound in bounds:
            asked = amount * (choice.unit if is_for_a_slot(name) else 1)
            if asked > maxima[bound] * (choice.unit if is_for_a_slot(bound) else 1):
                allowed = full_names(choice.settings.max_resources)[bound]
                each = f" for each of {choice.unit} slots" if asked > amount else ""
                return (
                    f"allows at most {bound}={allowed}, and the job reserves more memory "
                    f"with {name}={resources[name]}{each}"
                )
            if is_for_a_slot(name) and not is_for_a_slot(bound):
                choice.most_on_a_host = min(choice.most_on_a_host, int(maxima[bound] // amount))
    return ""


def _add_conditions(choice: PlacementChoice, values: Values, settings: MasterSettings) -> None:
    texts, amounts = dict(values.texts), values.amounts
    texts.pop("done_when", None)
    choice.warn_only = texts.pop("on_hang", "") == "warn"
    choice.exclusive = "excl" not in settings.resources and texts.pop("excl", "") == "true"
    soft_end = amounts.get("s_rt", math.inf) + choice.settings.notify_delay
    choice.duration = min(amounts.get("h_rt", math.inf), soft_end)
    choice.hosts = choice.hosts._replace(
        texts=tuple(texts.items()),
        needs_gpu="gpu" in choice.per_host,
        unnamed=tuple(
            name
            for name in settings.required_resources
            if not amounts.get(name) and texts.get(name, "false") == "false"
        ),
    )


def _add_amounts(
    choice: PlacementChoice, values: Values, cores: int, settings: MasterSettings
) -> None:
    choice.per_slot = {"slots": 1, queue_key(choice.queue): 1}
    if cores:
        choice.per_host["cores"] = cores
    for name, amount in values.amounts.items():
        if not amount:
            continue
        memory = None
        if site := settings.site_resource(name):
            if site.total is not None:
                table = choice.pooled_per_job if site.per == "job" else choice.pooled_per_slot
            else:
                tables = {"slot": choice.per_slot, "host": choice.per_host}
                table = tables.get(site.per, choice.at_least)
            if site.kind != "memory":
                table[name] = amount
            memory = table if settings.is_memory(name) else None
        elif name in _COMPARED:
            choice.at_least[name] = amount
        elif name == "gpu":
            choice.per_host[name] = amount
        elif name == "h_rss" or name in MEMORY_REQUESTS:
            memory = choice.per_host
        elif name == "h_vmem" and "h_rss" not in values.amounts:
            memory = choice.per_slot
        if memory is not None:
            memory["memory"] = max(memory.get("memory", 0), amount)
