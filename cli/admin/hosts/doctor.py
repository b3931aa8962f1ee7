"""`nostray doctor`: what works on this host, which guarantees hold, and how to get the rest."""

import os
import textwrap
from collections.abc import Iterator
from pathlib import Path

from ....common.config import load_settings
from ....common.containment import Container, choose_root, open_container
from ....common.errors import UserError
from ....common.protocol.user_execd import DescribeExecd, ExecdStatus
from ....common.text import printable
from ....execd.config import ExecdSettings
from ....execd.host.paths import HostPaths
from ...client import Client, RequestError
from ...gridengine.shared.queues import describe_cluster
from .. import display, host_client, options
from . import doctor_checks
from .doctor_checks import FAILED, OK, SKIPPED, WARNING, Finding

_EXECD_SECONDS = 5.0
_COLOURS = {OK: display.GREEN, WARNING: display.YELLOW, FAILED: display.RED, SKIPPED: display.DIM}
_TEXT_COLUMN = 22


def main(arguments: list[str]) -> int:
    parser = options.new_parser(
        "doctor",
        "Check this host's cgroups, keys, spool, execd and master, and say which guarantees hold "
        "here. It changes nothing. With no cluster, it checks what `nostray run` would get.",
        "--config /etc/nostray/execd.toml",
        "1 if a check failed; warnings alone give 0",
    )
    options.add_config(parser, "the execd's configuration")
    given = parser.parse_args(arguments)

    visit = _Visit(given.config)
    findings = [
        *doctor_checks.check_kernel(),
        *visit.examine(),
        *doctor_checks.check_extras(visit.settings),
    ]
    holds, missing = _guarantees(visit.container) if visit.container else ([], [])
    if given.json:
        report = {"checks": [vars(each) for each in findings]}
        display.print_json({**report, "guarantees": holds, "guarantees_missing": missing})
    else:
        for finding in findings:
            display.print_lines(_lines(finding))
        for title, texts in (("These hold here:", holds), ("But:", missing)):
            display.print_lines(["", title, *(f"  {text}" for text in texts)] if texts else [])
    return options.FAILED if any(each.verdict == FAILED for each in findings) else 0


class _Visit:
    """Goes as far as it can: any of execd, its configuration and the master may be missing."""

    def __init__(self, config: Path | None) -> None:
        self._given = config
        self.settings: ExecdSettings | None = None
        self.container: Container | None = None

    def examine(self) -> Iterator[Finding]:
        status, silence = self._ask_execd()
        config = Path(status.config) if status else options.execd_config(self._given)
        expected = self._given or {"NOSTRAY_DIR", "NOSTRAY_SOCKET"} & os.environ.keys()
        if not status and not expected and not os.path.exists(config):
            text = f"no execd answers, and there is no {config}"
            yield Finding("cluster", SKIPPED, text, "`nostray up` or `nostray setup` makes one")
            self.container = open_container(choose_root())
            yield from doctor_checks.check_containment(self.container)
            return
        yield from self._examine_files(config)
        if status is None:
            remedy = "start it: `systemctl start nostray-execd`, or `nostray execd --config F`"
            yield Finding("execd", FAILED, silence, remedy)
            return
        yield from doctor_checks.check_execd(status)
        if not status.master_problem:
            try:
                client = Client(self.settings.socket if self._given and self.settings else None)
                yield from doctor_checks.check_cluster(describe_cluster(client), status)
            except UserError as error:
                yield Finding("master", FAILED, str(error))

    def _ask_execd(self) -> tuple[ExecdStatus | None, str]:
        try:
            return host_client.ThisHost(self._given, _EXECD_SECONDS).ask(
                DescribeExecd(), ExecdStatus
            ), ""
        except RequestError as error:
            hung = isinstance(error.__context__, TimeoutError)
            return (
                None,
                "it takes connections but does not answer" if hung else "it does not answer",
            )
        except UserError:
            return None, "it cannot be reached without its configuration"

    def _examine_files(self, config: Path) -> Iterator[Finding]:
        try:
            self.settings = settings = load_settings(ExecdSettings, config)
            self.container = HostPaths(settings).container
        except UserError as error:
            # An ordinary user may not be let in, or be unable to use what execd can.
            yield Finding("settings", FAILED if _owns(config) else SKIPPED, str(error))
            return
        yield Finding("settings", OK, str(config))
        yield from doctor_checks.check_containment(self.container)
        yield from doctor_checks.check_delegation(settings, self.container)
        yield from doctor_checks.check_keys(settings)
        yield from doctor_checks.check_spool(settings)


def _owns(path: Path) -> bool:
    try:
        return os.geteuid() in (0, path.stat().st_uid)
    except OSError as error:
        return not isinstance(error, PermissionError)


def _guarantees(container: Container) -> tuple[list[str], list[str]]:
    if container.folder and not container.exists():
        return [], []
    holds = [
        "A job's whole tree ends with it, through setsid, double forks and fork loops.",
        "Killing execd, the launcher or the master costs no job and no exit status.",
        "No process is signalled by a pid that may have been reused.",
    ]
    if container.folder:
        holds.append("A tree can be found and killed with its shepherd and its record both lost.")
    missing = container.guarantees_missing()
    if not missing:
        holds.append("Limits on memory, processes and CPU apply to a job's whole tree.")
    return holds, missing


def _lines(finding: Finding) -> list[str]:
    width = display.terminal_width()
    texts = [printable(text) for text in (finding.text, finding.remedy and f"-> {finding.remedy}")]
    parts = [text for text in texts if text]
    if width:
        room = max(20, width - _TEXT_COLUMN)
        parts = [it for text in parts for it in textwrap.wrap(text, room, break_on_hyphens=False)]
    verdict = display.paint(f"{finding.verdict:9}", _COLOURS[finding.verdict])
    return [
        f"{verdict}{finding.subject:13}{parts[0]}",
        *(" " * _TEXT_COLUMN + it for it in parts[1:]),
    ]
