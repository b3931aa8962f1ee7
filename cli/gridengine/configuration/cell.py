"""The cluster with its settings, and which queues and hosts suit a request."""

import grp
import os
import pwd

from ....common.ids import Name
from ....common.protocol.user_master import HostRow
from ....common.records import decode_as
from ....master.model.config import MasterSettings, QueueSettings
from ....master.model.host_index import mismatch
from ....master.model.job_class import (
    JobClass,
    JobNeeds,
    PlacementChoice,
    host_capacity,
    pool_capacity,
)
from ....master.model.matching.patterns import (
    check_patterns,
    check_queue_patterns,
    hosts_in_queue,
    matches_any,
)
from ....master.model.records import Host, HostRecord
from ...client import Client
from ..shared.command import CommandError, UsageError
from ..shared.queues import QueueInstance, describe_cluster, queue_instances
from ..shared.values import parse_resources


class Cell:
    """Matches with the scheduler's own rules, but here, so that it costs the master nothing."""

    def __init__(self, client: Client) -> None:
        self.cluster = describe_cluster(client, with_settings=True)
        if not self.cluster.settings:
            raise CommandError("error: this master is too old to show its settings; upgrade it")
        self.settings = decode_as(MasterSettings, self.cluster.settings)
        self.instances = queue_instances(self.cluster)
        self.pool = pool_capacity(self.settings)

    def queue(self, name: str) -> QueueSettings:
        return self.settings.queues[Name(name)]

    def named(self, patterns: list[str]) -> list[QueueInstance]:
        """As `-q` names them, with host groups."""
        try:
            check_queue_patterns(patterns)
        except ValueError as error:
            raise UsageError(str(error)) from None
        hosts = {str(name): hosts_in_queue(patterns, name) for name in self.settings.queues}
        names_host = self.settings.names_host
        return [it for it in self.instances if names_host(hosts[it.queue], it.host.host)]

    def with_environment(self, patterns: list[str]) -> set[str]:
        """The queues that have one of these parallel environments."""
        check_option(patterns)
        known = {it for it in self.settings.parallel_environments if matches_any(patterns, it)}
        if not known:
            raise CommandError("error: no such parallel environment")
        queues = self.settings.queues.items()
        return {name for name, it in queues if known.intersection(it.parallel_environments)}

    def open_to(self, users: list[str]) -> set[str]:
        """The queues that one of these users may use."""
        groups = {entry for user in users for entry in _groups_of(user)}
        return {
            name
            for name, queue in self.settings.queues.items()
            if groups.intersection(queue.users) or any(matches_any(queue.users, it) for it in users)
        }

    def instances_with(self, requests: list[str]) -> list[QueueInstance]:
        """Those that could grant `-l`, however busy they are."""
        choices = {str(it.queue): it for it in _choices(requests, self.settings)}
        return [
            it
            for it in self.instances
            if it.queue in choices and _suits(choices[it.queue], it.host, self.settings, {}, {})
        ]

    def hosts_with(self, requests: list[str]) -> list[HostRow]:
        """Those that have `-l` free now."""
        settings = self.settings.replace(queues={Name("any"): QueueSettings()})
        choices, pool_used = _choices(requests, settings), self.cluster.pool_used
        if "slots" not in _read(requests) and "s" not in _read(requests):
            for choice in choices:  # a full host still has its architecture
                choice.per_slot["slots"] = 0
        return [
            host
            for host in self.cluster.hosts
            if any(_suits(it, host, settings, host.used, pool_used) for it in choices)
        ]


def check_option(patterns: list[str]) -> None:
    try:
        check_patterns(patterns)
    except ValueError as error:
        raise UsageError(str(error)) from None


def _groups_of(user: str) -> list[str]:
    """As lists of users spell them. Grid Engine's own spelling of a group is @NAME."""
    if user.startswith(("@", "%")):
        return [f"%{user[1:]}"]
    try:
        ids = os.getgrouplist(user, pwd.getpwnam(user).pw_gid)
    except KeyError:
        return []
    names = []
    for id in ids:
        try:
            names.append(f"%{grp.getgrgid(id).gr_name}")
        except KeyError:
            continue
    return names


def _read(requests: list[str]) -> dict[str, str]:
    try:
        return {name: text for each in requests for name, text in parse_resources(each).items()}
    except ValueError as error:
        raise UsageError(f"invalid option argument for -l: {error}") from None


def _choices(requests: list[str], settings: MasterSettings) -> list[PlacementChoice]:
    resources = _read(requests)
    try:
        values = settings.values(resources)
        check_patterns(values.patterns)
        settings.check_host_patterns([values.texts.get("hostname", "*")])
    except ValueError as error:
        raise CommandError(f"error: {error}") from None
    return JobClass(b"", JobNeeds(resources=resources), settings).choices


def _suits(
    choice: PlacementChoice,
    row: HostRow,
    settings: MasterSettings,
    used: dict[str, float],
    pool_used: dict[str, float],
) -> bool:
    if row.facts is None:
        return False
    record = HostRecord(name=Name(row.host), seen_at=0, facts=row.facts)
    if mismatch(choice.hosts._replace(unnamed=()), Host(record, 0, 0), settings):
        return False
    capacity, pool = host_capacity(row.facts, settings), pool_capacity(settings)
    on_host = choice.on_host(choice.least, capacity["slots"]) | choice.at_least
    return all(
        amount <= capacity.get(name, amount) - used.get(name, 0) for name, amount in on_host.items()
    ) and all(
        amount <= pool[name] - pool_used.get(name, 0)
        for name, amount in choice.from_pool(choice.least).items()
    )
