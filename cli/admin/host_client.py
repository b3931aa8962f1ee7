"""Reaches hosts: all of them through the master, or this one with or without its execd."""

import argparse
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from ...common.errors import UserError
from ...common.protocol.user_execd import HostView, ViewHost
from ...common.protocol.user_master import AskHost, Cluster, HostRow, Problem
from ...common.records import Record, decode_as, encode
from ...master.model.matching.patterns import matches_host
from ..client import Client, RequestError, connect
from ..gridengine.shared.queues import describe_cluster
from .display import warn
from .options import BAD_USAGE, INCOMPLETE, execd_config, require_valid

if TYPE_CHECKING:
    from ...execd.config import ExecdSettings
    from ...execd.inspection.offline import UnattendedHost

R = TypeVar("R", bound=Record)

_HOSTS_AT_ONCE = 64
_NOT_HEARD = ("silent", "offline", "lost")


@dataclass
class Answers(Generic[R]):
    by_host: dict[str, R] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)  # of the hosts that gave none

    def report_problems(self, command: str) -> int:
        for host, problem in self.problems.items():
            warn(command, f"{host}: {problem}")
        return INCOMPLETE if self.problems else 0


def ask_hosts(hosts: Iterable[str], request: Record, kind: type[R], seconds: float) -> Answers[R]:
    def ask(host: str) -> R | str:
        try:
            with closing(Client()) as client:
                return client.ask(AskHost(host=host, body=encode(request)), kind, seconds)
        except UserError as error:
            if isinstance(error.__context__, TimeoutError):
                return f"no answer in {seconds:g} s; use --local on that host, or raise --timeout"
            return str(error)

    names = list(hosts)
    answers: Answers[R] = Answers()
    with ThreadPoolExecutor(_HOSTS_AT_ONCE) as pool:
        for host, answer in zip(names, pool.map(ask, names), strict=True):
            if isinstance(answer, str):
                answers.problems[host] = answer
            else:
                answers.by_host[host] = answer
    return answers


def ask_heard_hosts(
    rows: list[HostRow], request: Record, kind: type[R], seconds: float
) -> Answers[R]:
    """A host that the master does not hear is not waited for, nor missed if it is off."""
    heard = [row.host for row in rows if row.state not in _NOT_HEARD]
    answers = ask_hosts(heard, request, kind, seconds)
    for row in rows:
        if row.state == "silent" or (row.state in _NOT_HEARD and any(row.used_slots.values())):
            answers.problems[row.host] = f"it is {row.state}; start its execd, or use --local there"
    return answers


def cluster_hosts(patterns: list[str]) -> list[HostRow]:
    return matching_hosts(_described().hosts, patterns)


def _described(with_settings: bool = False) -> Cluster:
    with needing_master(), closing(Client()) as client:
        return describe_cluster(client, with_settings=with_settings)


def matching_hosts(rows: list[HostRow], patterns: list[str]) -> list[HostRow]:
    require_valid(patterns)
    names_host = _with_groups(patterns) if any("@" in it for it in patterns) else matches_host
    for pattern in patterns:
        if not any(names_host([pattern], row.host) for row in rows):
            raise UserError(f"no host is named {pattern!r}; `nostray hosts` lists them")
    return [row for row in rows if names_host(patterns or ["*"], row.host)]


def _with_groups(patterns: list[str]) -> Callable[[Sequence[str], str], bool]:
    from ...master.model.config import MasterSettings  # slow to import

    if not (public := _described(with_settings=True).settings):
        raise UserError("this master is too old for host groups; name the hosts, or upgrade it")
    settings = decode_as(MasterSettings, public)
    try:
        settings.check_host_patterns(patterns)
    except ValueError as error:
        raise UserError(str(error)) from None
    return settings.names_host


@contextmanager
def needing_master() -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        if error.problem != Problem.UNREACHABLE:
            raise
        remedy = "`nostray ps`, `inspect` and `kill` work without it, with --local"
        raise UserError(f"{error}. {remedy}") from None


def is_local(options: argparse.Namespace) -> bool:
    return bool(options.local or options.config)


def view_hosts(
    options: argparse.Namespace, request: ViewHost, patterns: list[str]
) -> Answers[HostView]:
    if not is_local(options):
        return ask_heard_hosts(cluster_hosts(patterns), request, HostView, options.timeout)
    view = ThisHost(options.config, options.timeout).view(request)
    check_is_this_host(view, patterns)
    return Answers({view.host: view})


def view_this_machine(options: argparse.Namespace, request: ViewHost) -> Answers[HostView]:
    """This host, and any that share its processes, as those of `nostray up` do."""
    own = ThisHost(options.config, options.timeout).view(request)
    answers = Answers({own.host: own})
    if is_local(options) or not own.execd_answered:
        return answers
    try:
        rows = cluster_hosts([])
    except UserError:  # with no master, this host's word is all there is
        return answers
    places = {row.host: row.facts.address.rpartition(":")[0] for row in rows if row.facts}
    near = [
        row for row in rows if row.host != own.host and places.get(row.host) == places.get(own.host)
    ]
    others = ask_heard_hosts(near, request, HostView, options.timeout)
    answers.by_host |= {it.host: it for it in others.by_host.values() if it.machine == own.machine}
    answers.problems = others.problems
    return answers


def check_is_this_host(view: HostView, patterns: list[str]) -> None:
    require_valid(patterns)
    if any("@" in it for it in patterns):
        raise UserError("only the master knows host groups; drop --host or --local", BAD_USAGE)
    if patterns and not matches_host(patterns, view.host):
        raise UserError(f"--local reaches only this host, {view.host}; correct or drop --host")


class ThisHost:
    def __init__(self, config: Path | None, seconds: float) -> None:
        self._config = config
        self._seconds = seconds
        self._unattended: UnattendedHost | None = None
        self._client = Client(self._settings().socket if config else None)

    def ask(self, request: Record, kind: type[R]) -> R:
        connect(self._client.path, 0).close()  # a Client would wait for a dead execd to return
        return self._client.ask(request, kind, self._seconds)

    def view(self, request: ViewHost) -> HostView:
        try:
            return self.ask(request, HostView)
        except RequestError as error:
            return self.unattended(error).view(request)

    def unattended(self, error: RequestError) -> "UnattendedHost":
        """What takes execd's place, after it failed to answer with `error`."""
        if error.problem != Problem.UNREACHABLE:
            raise error
        from ...execd.inspection.offline import UnattendedHost  # slow to import

        silence = f"no execd answers at {self._client.path}"
        try:
            settings = self._settings()
            may_look = os.geteuid() in (0, os.stat(settings.spool).st_uid)
        except UserError as problem:
            raise UserError(f"{silence}, and {problem}") from None
        except OSError:
            may_look = os.geteuid() == 0
        else:
            # The default configuration may be another cluster's, with its own job 7.
            if os.path.realpath(settings.socket) != os.path.realpath(self._client.path):
                raise UserError(f"{silence}; give that execd's configuration with --config")
        if not may_look:
            raise UserError(f"{silence}; start it, or run this as root, who needs no execd")
        self._unattended = self._unattended or UnattendedHost(settings)
        return self._unattended

    def _settings(self) -> "ExecdSettings":
        from ...common.config import load_settings
        from ...execd.config import ExecdSettings  # slow to import

        return load_settings(ExecdSettings, execd_config(self._config))
