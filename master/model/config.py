"""The master's settings. docs/master.md and docs/scheduling.md describe each."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

from ...common.config import AbsolutePath, Address, Settings, bad_setting
from ...common.ids import Name
from ...common.records import Record
from ...common.units import Duration, Size
from .matching.patterns import check_patterns, is_literal, matches_host
from .resources import (
    LIMITS,
    MEMORY_REQUESTS,
    RESERVED_NAMES,
    SITE_KINDS,
    Values,
    full_names,
    read_values,
)

_DAY = 86400
_LONGEST_REQUEST = 4096  # every roster carries it
_NO_GROUPS: Mapping[str, frozenset[str]] = {}
_HOST_GROUP = re.compile(r"@([^\s!&|()]*)")


class ResourceText(str):
    """A resource's value. TOML may give it as a number or a boolean."""

    __slots__ = ()

    def __new__(cls, value: object) -> "ResourceText":
        if not isinstance(value, str | int | float):
            raise ValueError(f'expected a value such as 2 or "4G", found {value!r}')
        return super().__new__(cls, str(value).lower() if isinstance(value, bool) else value)


class AllocationRule(str):
    __slots__ = ()

    def __new__(cls, value: object) -> "AllocationRule":
        text = str(value).strip()
        fixed = text.isascii() and text.isdigit() and int(text) > 0
        if not fixed and text not in ("$pe_slots", "$fill_up", "$round_robin"):
            raise ValueError(
                f'expected "$pe_slots", "$fill_up", "$round_robin" or a number, found {value!r}'
            )
        return super().__new__(cls, text)


class QueueSettings(Record):
    hosts: list[str] = ["*"]
    parallel_environments: list[str] = []
    slots: int | None = None
    shell: AbsolutePath = AbsolutePath("/bin/sh")
    login_shell: bool = True
    notify_delay: Duration = Duration(60)
    rerun: bool = False
    default_resources: dict[str, ResourceText] = {}
    max_resources: dict[str, ResourceText] = {}
    users: list[str] = ["*"]  # patterns, and Unix groups as %NAME


class ProjectSettings(Record):
    users: list[str] = ["*"]
    weight: float = 1.0


class QuotaSettings(Record):
    """The most that each of `users` may hold at once, in runs that match the rest."""

    max: dict[str, ResourceText]
    name: str = ""
    users: list[str] = ["*"]
    queues: list[str] = ["*"]
    hosts: list[str] = ["*"]
    projects: list[str] | None = None  # None includes jobs with no project


class ParallelEnvironmentSettings(Record):
    allocation_rule: AllocationRule = AllocationRule("$pe_slots")
    control_slaves: bool = True
    job_is_first_task: bool = False
    slots: int | None = None
    start_command: str = ""
    stop_command: str = ""


class SiteResource(Record):
    kind: str = "count"
    per: str = "slot"  # a count or size is consumed for each "slot", "host" or "job", or "none"
    total: ResourceText | None = None  # the cluster's; otherwise each host states its own
    limit: bool = False  # the amount is also the job's memory limit


class MasterSettings(Settings):
    database: AbsolutePath
    key_file: AbsolutePath
    hosts_dir: AbsolutePath
    listen: Address = Address("tcp://127.0.0.1:6444")
    pid_file: AbsolutePath | None = None
    metrics: Address | None = None
    metrics_users: int = 100  # the most that the metrics name
    managers: list[str] = []
    allow_root: bool = False
    default_request: str = ""  # qsub's options, as in an sge_request file
    login_shell: bool = True  # for the queues that do not say
    projects: dict[str, ProjectSettings] = {}
    queues: dict[Name, QueueSettings] = {Name("all.q"): QueueSettings()}
    parallel_environments: dict[Name, ParallelEnvironmentSettings] = {}
    resources: dict[Name, SiteResource] = {}
    required_resources: list[str] = []
    host_groups: dict[str, list[str]] = {}
    quotas: list[QuotaSettings] = []
    user_weights: dict[str, float] = {}

    lost_after: Duration | None = None
    reschedule: bool = False
    lease: Duration = Duration(600)
    host_expiry: Duration = Duration(30 * _DAY)
    keep_history: Duration | None = None
    max_history: int | None = None
    max_jobs: int = 1_000_000
    max_jobs_per_user: int | None = None  # three fifths of max_jobs
    max_bytes_per_user: Size = Size(2 << 30)
    max_array_tasks: int = 1_000_000

    # Not a setting: the members of `unix_groups`, which are looked up outside the core.
    group_members = _NO_GROUPS

    @classmethod
    def spell_out(cls, table: dict[str, Any]) -> dict[str, Any]:
        table = dict(table)
        projects, groups, resources = map(table.get, ("projects", "host_groups", "resources"))
        if isinstance(projects, list) and all(isinstance(name, str) for name in projects):
            table["projects"] = {name: {} for name in projects}
        if isinstance(groups, dict):
            table["host_groups"] = {name.removeprefix("@"): it for name, it in groups.items()}
        if isinstance(resources, dict):
            table["resources"] = {
                name: {"kind": "memory"} | it
                if isinstance(it, dict) and (name in MEMORY_REQUESTS or it.get("limit"))
                else it
                for name, it in full_names(resources).items()
            }
        queues = table.get("queues", {name: {} for name in cls.queues})
        if isinstance(table.get("login_shell"), bool) and isinstance(queues, dict):
            table["queues"] = {
                name: {"login_shell": table["login_shell"]} | it if isinstance(it, dict) else it
                for name, it in queues.items()
            }
        return table

    def values(self, written: Mapping[str, str], queue: QueueSettings | None = None) -> Values:
        """A job's resources, over the queue's defaults. Raises ValueError."""
        kinds = {str(name): resource.kind for name, resource in self.resources.items()}
        defaults = queue and self.defaults(queue)
        return read_values(defaults | full_names(written) if defaults else written, kinds)

    def defaults(self, queue: QueueSettings) -> dict[str, str]:
        if not (queue.max_resources or queue.default_resources):
            return {}
        maxima = full_names(queue.max_resources)
        limits: dict[str, str] = {name: it for name, it in maxima.items() if self.is_limit(name)}
        return limits | full_names(queue.default_resources)

    def site_resource(self, name: str) -> SiteResource | None:
        return self.resources.get(cast(Name, name))

    def is_limit(self, name: str) -> bool:
        site = self.site_resource(name)
        return site.limit if site else name in LIMITS

    def is_memory(self, name: str) -> bool:
        """Whether a request for it reserves a host's memory."""
        site = self.site_resource(name)
        if site is None:
            return name in (*MEMORY_REQUESTS, "h_vmem", "h_rss")
        on_hosts = site.kind == "size" and site.total is None and site.per != "none"
        return site.kind == "memory" or (on_hosts and (site.limit or name in MEMORY_REQUESTS))

    def is_size(self, name: str) -> bool:
        """Whether what runs count under this name is bytes."""
        site = self.site_resource(name)
        return name == "memory" or (site is not None and site.kind == "size")

    def quota_limits(self, quota: QuotaSettings) -> dict[str, float]:
        """By the names under which runs count them. Raises ValueError."""
        written = {("h_rss" if name == "memory" else name): it for name, it in quota.max.items()}
        limits: dict[str, float] = {}
        for name, text in full_names(written).items():
            site = self.site_resource(name)
            if site and site.total is not None and "*" not in quota.hosts:
                raise ValueError(f"{name} belongs to no host, so this quota cannot name hosts")
            if self.is_memory(name):
                name, kind = "memory", "size"
            elif site and site.kind in ("count", "size") and site.per != "none":
                kind = site.kind
            elif name in ("slots", "gpu"):
                kind = "count"
            else:
                raise ValueError(
                    f'"{name}" is not slots, gpu, memory, or a site resource that is used up'
                )
            limits[name] = float(SITE_KINDS[kind](text))
        return limits

    def names_host(self, patterns: Sequence[str], host: str) -> bool:
        """As `matches_host`, with host groups."""

        def spelled(group: re.Match[str]) -> str:
            return "*" if self.names_host(self.host_groups.get(group[1], ()), host) else "/"

        return matches_host(
            [_HOST_GROUP.sub(spelled, it) if "@" in it else it for it in patterns], host
        )

    def check_host_patterns(self, patterns: Sequence[str], within: tuple[str, ...] = ()) -> None:
        """Raises ValueError."""
        check_patterns(patterns)
        for group in {group for pattern in patterns for group in _HOST_GROUP.findall(pattern)}:
            if group not in self.host_groups:
                known = ", ".join(f"@{name}" for name in self.host_groups) or "none"
                raise ValueError(f'unknown host group "@{group[:80]}" ([host_groups] has {known})')
            if group in within:
                raise ValueError(f"the host group @{group} contains itself")
            self.check_host_patterns(self.host_groups[group], (*within, group))

    def user_lists(self) -> Iterator[tuple[list[str], tuple[str, ...]]]:
        """Each list of users, and where in the file it stands."""
        yield from ((it.users, ("queues", name, "users")) for name, it in self.queues.items())
        yield from ((it.users, ("projects", name, "users")) for name, it in self.projects.items())
        yield from ((it.users, ("quotas", "users")) for it in self.quotas)

    def unix_groups(self) -> dict[str, tuple[str, ...]]:
        """Those that are named, and where."""
        return {it[1:]: path for users, path in self.user_lists() for it in users if it[:1] == "%"}

    def check(self) -> None:
        if len(self.default_request) > _LONGEST_REQUEST:
            raise bad_setting(f"it may have {_LONGEST_REQUEST} characters", "default_request")
        for name, resource in self.resources.items():
            _check_resource(name, resource)
        for group, patterns in self.host_groups.items():
            with _blaming("host_groups", group):
                self.check_host_patterns(patterns, (group,))
        for name, queue in self.queues.items():
            self._check_queue(name, queue)
        for quota in self.quotas:
            self._check_quota(quota)
        self._check_users()
        for required in self.required_resources:
            site = self.site_resource(required)
            if required != "gpu" and (not site or site.total is not None or site.kind == "memory"):
                problem = f'"{required}" is not gpu, or a resource of the site\'s that hosts state'
                raise bad_setting(problem, "required_resources")
        for name, environment in self.parallel_environments.items():
            _check_slots(environment.slots, "parallel_environments", name)
        if self.metrics_users < 0:
            raise bad_setting("it must be zero or more", "metrics_users")
        positive = "lost_after lease host_expiry keep_history max_history max_jobs max_array_tasks"
        for key in [*positive.split(), "max_jobs_per_user", "max_bytes_per_user"]:
            if getattr(self, key) is not None and getattr(self, key) <= 0:
                raise bad_setting("it must be above zero", key)

    def _check_queue(self, name: str, queue: QueueSettings) -> None:
        _check_slots(queue.slots, "queues", name)
        for environment in queue.parallel_environments:
            if environment not in self.parallel_environments:
                problem = f"there is no table [parallel_environments.{environment}]"
                raise bad_setting(problem, "queues", name, "parallel_environments")
        with _blaming("queues", name, "hosts"):
            self.check_host_patterns(queue.hosts)
        with _blaming("queues", name, "max_resources"):
            maxima = self.values(queue.max_resources)
            if maxima.texts:
                raise ValueError(f"{min(maxima.texts)} is not an amount")
        with _blaming("queues", name, "default_resources"):
            defaults = self.values({}, queue)
            check_patterns(defaults.patterns)
            self.check_host_patterns([defaults.texts.get("hostname", "*")])
            for resource, most in maxima.amounts.items():
                unnamed = float("inf") if self.is_limit(resource) else 0
                if defaults.amounts.get(resource, unnamed) > most:
                    raise ValueError(f"{resource} is over that in max_resources")

    def _check_quota(self, quota: QuotaSettings) -> None:
        with _blaming("quotas", "max"):
            if not self.quota_limits(quota):
                raise ValueError("it is empty; write one such as { slots = 100 }")
        with _blaming("quotas", "hosts"):
            self.check_host_patterns(quota.hosts)
        for key, known in (("queues", self.queues), ("projects", self.projects)):
            with _blaming("quotas", key):
                check_patterns(patterns := getattr(quota, key) or [])
                if unknown := [it for it in patterns if is_literal(it) and it not in known]:
                    raise ValueError(f'"{unknown[0]}" is not among the {key}')

    def _check_users(self) -> None:
        for users, path in self.user_lists():
            with _blaming(*path):
                check_patterns(users)
                for entry in users:
                    if "@" in entry[:1] or "%" in entry[1:] or entry == "%":
                        raise ValueError(f'"{entry}": a Unix group stands alone, as "%lab"')
        weights = {("user_weights", name): it for name, it in self.user_weights.items()}
        weights |= {("projects", name): it.weight for name, it in self.projects.items()}
        for path, weight in weights.items():
            if not 1e-6 <= weight <= 1e6:
                raise bad_setting("a weight must be from 0.000001 to 1000000", *path)


@contextmanager
def _blaming(*path: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise bad_setting(str(error), *path) from None


def _check_slots(slots: int | None, *path: str) -> None:
    if slots is not None and slots < 0:
        raise bad_setting("it cannot be negative", *path, "slots")


def _check_resource(name: str, resource: SiteResource) -> None:
    if name in RESERVED_NAMES:
        raise bad_setting("this resource is built in; choose another name", "resources", name)
    if resource.kind not in SITE_KINDS:
        raise bad_setting(f"expected one of {', '.join(SITE_KINDS)}", "resources", name, "kind")
    if resource.per not in ("slot", "host", "job", "none"):
        raise bad_setting("expected one of slot, host, job, none", "resources", name, "per")
    if resource.kind == "memory" or resource.limit:
        on_hosts = resource.per in ("slot", "host") and resource.total is None
        if not on_hosts or resource.kind not in ("memory", "size"):
            problem = 'memory needs kind "memory", per "slot" or "host", and no total'
            raise bad_setting(problem, "resources", name)
    if resource.total is None:
        if resource.per == "job":
            raise bad_setting('per = "job" needs the cluster\'s total', "resources", name, "per")
        return
    if resource.kind not in ("count", "size") or resource.per not in ("slot", "job"):
        problem = 'a total needs kind "count" or "size", and per "slot" or "job"'
        raise bad_setting(problem, "resources", name, "total")
    with _blaming("resources", name, "total"):
        SITE_KINDS[resource.kind](resource.total)
