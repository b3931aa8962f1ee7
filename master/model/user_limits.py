"""Which queues each user may use, which quotas bind them, and what they hold of each."""

from typing import NamedTuple

from ...common.ids import RunId
from ...common.protocol.jobs import User
from .config import MasterSettings, QuotaSettings
from .job_class import HostFilter
from .matching.patterns import matches_any
from .records import Job, Run
from .resources import add_amounts


class Quota:
    def __init__(self, number: int, rule: QuotaSettings, settings: MasterSettings) -> None:
        self.name = rule.name or str(number)
        self.rule = rule
        self.limits = settings.quota_limits(rule)
        self.queues = {name for name in settings.queues if matches_any(rule.queues, name)}
        self.is_for_all_hosts = "*" in rule.hosts
        self.used: dict[str, dict[str, float]] = {}  # by user
        self._settings = settings
        self._covered: dict[str, bool] = {}
        self.filters: dict[
            HostFilter, tuple[int, bool]
        ] = {}  # whether it covers all that each suits

    def covers(self, host: str) -> bool:
        if host not in self._covered:
            self._covered[host] = self._settings.names_host(self.rule.hosts, host)
        return self._covered[host]


class Rights(NamedTuple):
    """Those of one user in one project."""

    denied: frozenset[str] = frozenset()  # queues
    quotas: tuple[Quota, ...] = ()
    in_project: bool = True


class UserLimits:
    def __init__(self, settings: MasterSettings) -> None:
        self._settings = settings
        self.quotas = [Quota(n, rule, settings) for n, rule in enumerate(settings.quotas, 1)]
        self._rights: dict[tuple[str, str, str], Rights] = {}
        self._counted: dict[RunId, list[tuple[Quota, dict[str, float]]]] = {}

    def rights(self, job: Job) -> Rights:
        owner, project = job.owner, job.job_class.needs.project
        key = owner.name, owner.group, project
        rights = self._rights.get(key)
        if rights is None:
            rights = self._rights[key] = self._work_out(owner, project)
        return rights

    def add_run(self, job: Job, run: Run) -> None:
        for quota in self.rights(job).quotas if self.quotas else ():
            shares = [it for host, it in run.shares.items() if quota.covers(host)]
            if shares and run.queue in quota.queues:
                amounts = {}
                for name in quota.limits:
                    amounts[name] = run.pooled.get(name, 0)
                    for share in shares:
                        amounts[name] += share.amounts.get(name, 0)
                add_amounts(quota.used.setdefault(job.owner.name, {}), amounts)
                self._counted.setdefault(run.id, []).append((quota, amounts))

    def remove_run(self, job: Job, run: Run) -> None:
        for quota, amounts in self._counted.pop(run.id, ()):
            add_amounts(quota.used[job.owner.name], amounts, -1)

    def _work_out(self, user: User, project: str) -> Rights:
        settings = self._settings
        rules = settings.projects.get(project)
        if rules and not self._lists(rules.users, user):
            return Rights(frozenset(settings.queues), in_project=False)
        denied = (name for name, it in settings.queues.items() if not self._lists(it.users, user))
        quotas = (
            quota
            for quota in self.quotas
            if self._lists(quota.rule.users, user)
            and (
                quota.rule.projects is None
                or (project and matches_any(quota.rule.projects, project))
            )
        )
        return Rights(frozenset(denied), tuple(quotas))

    def _lists(self, users: list[str], user: User) -> bool:
        members = self._settings.group_members
        groups = [entry[1:] for entry in users if entry.startswith("%")]
        return matches_any(users, user.name) or any(
            group == user.group or user.name in members.get(group, ()) for group in groups
        )
