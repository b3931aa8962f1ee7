"""The master's settings. docs/master.md describes each."""

from ...common.config import AbsolutePath, Address, Settings, bad_setting
from ...common.ids import Name
from ...common.records import Record
from ...common.units import Duration
from .patterns import check_patterns
from .resources import RESERVED_NAMES, SITE_KINDS, Values, full_names, read_values

_DAY = 86400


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
    login_shell: bool = False
    notify_delay: Duration = Duration(60)
    rerun: bool = False
    default_resources: dict[str, ResourceText] = {}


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


class MasterSettings(Settings):
    database: AbsolutePath
    key_file: AbsolutePath
    hosts_dir: AbsolutePath
    listen: Address = Address("tcp://127.0.0.1:6444")
    pid_file: AbsolutePath | None = None
    metrics: Address | None = None
    managers: list[str] = []
    allow_root: bool = False
    projects: list[str] = []
    queues: dict[Name, QueueSettings] = {Name("all.q"): QueueSettings()}
    parallel_environments: dict[Name, ParallelEnvironmentSettings] = {}
    resources: dict[Name, SiteResource] = {}

    lost_after: Duration | None = None
    reschedule: bool = False
    lease: Duration = Duration(600)
    host_expiry: Duration = Duration(30 * _DAY)
    keep_history: Duration | None = None
    max_history: int | None = None
    max_jobs: int = 1_000_000
    max_array_tasks: int = 1_000_000

    def values(self, written: dict[str, str], queue: QueueSettings | None = None) -> Values:
        """A job's resources, over the queue's defaults. Raises ValueError."""
        defaults = full_names(queue.default_resources) if queue else {}
        kinds = {str(name): resource.kind for name, resource in self.resources.items()}
        return read_values(defaults | full_names(written), kinds)

    def check(self) -> None:
        for name, resource in self.resources.items():
            _check_resource(name, resource)
        for name, queue in self.queues.items():
            self._check_queue(name, queue)
        for name, environment in self.parallel_environments.items():
            _check_slots(environment.slots, "parallel_environments", name)
        positive = "lost_after lease host_expiry keep_history max_history max_jobs max_array_tasks"
        for key in positive.split():
            if getattr(self, key) is not None and getattr(self, key) <= 0:
                raise bad_setting("it must be above zero", key)

    def _check_queue(self, name: str, queue: QueueSettings) -> None:
        _check_slots(queue.slots, "queues", name)
        for environment in queue.parallel_environments:
            if environment not in self.parallel_environments:
                problem = f"there is no table [parallel_environments.{environment}]"
                raise bad_setting(problem, "queues", name, "parallel_environments")
        try:
            check_patterns(queue.hosts)
        except ValueError as error:
            raise bad_setting(str(error), "queues", name, "hosts") from None
        try:
            check_patterns(self.values({}, queue).patterns)
        except ValueError as error:
            raise bad_setting(str(error), "queues", name, "default_resources") from None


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
    if resource.total is None:
        if resource.per == "job":
            raise bad_setting('per = "job" needs the cluster\'s total', "resources", name, "per")
        return
    if resource.kind not in ("count", "size") or resource.per not in ("slot", "job"):
        problem = 'a total needs kind "count" or "size", and per "slot" or "job"'
        raise bad_setting(problem, "resources", name, "total")
    try:
        SITE_KINDS[resource.kind](resource.total)
    except ValueError as error:
        raise bad_setting(str(error), "resources", name, "total") from None
