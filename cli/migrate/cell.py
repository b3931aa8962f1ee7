"""Reads a Grid Engine cell through qconf's listings, which change nothing."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass

from ...common.errors import UserError
from ...common.text import printable

_QCONF_SECONDS = 60
_NOTHING = ("none", "undefined", "infinity", "")
_OVERRIDE = re.compile(r",?\s*\[([^=\]]+)=([^\]]*)\]")


class Item:
    """A queue, a host or the like. What nobody takes from it is reported as left behind."""

    def __init__(self, title: str, text: str) -> None:
        self.title = title
        pairs = [line.split(None, 1) for line in text.splitlines() if line.strip()]
        self.untaken = {pair[0]: "".join(pair[1:]).strip() for pair in pairs if pair[0][0] != "#"}
        self._values = dict(self.untaken)

    def take(self, key: str) -> str:
        """Empty for NONE and its kin."""
        self.untaken.pop(key, None)
        return "" if is_nothing(value := self._values.get(key, "")) else value

    def take_words(self, key: str) -> list[str]:
        return words(self.take(key))

    def split_overrides(self) -> dict[str, list[tuple[str, str]]]:
        """Leaves a queue's own values, and returns those for single hosts and groups, by key."""
        overrides = {key: _OVERRIDE.findall(value) for key, value in self._values.items()}
        self._values = {key: _OVERRIDE.sub("", value) for key, value in self._values.items()}
        self.untaken = {key: self._values[key] for key in self.untaken}
        return {key: found for key, found in overrides.items() if found}


@dataclass(frozen=True)
class Complex:
    name: str
    shortcut: str
    type: str
    relation: str
    requestable: str
    consumable: str
    default: str
    urgency: str


class Cell:
    def __init__(self) -> None:
        self._qconf = _find_qconf()
        self.configuration = Item("the global configuration", self._show("-sconf"))
        self.scheduler = Item("the scheduler", self._show("-ssconf"))
        self.global_host = Item("host global", self._show("-se", "global"))
        rows = [line.split() for line in self._show("-sc").splitlines() if line[:1] != "#"]
        self.complexes = {row[0]: Complex(*row[:8]) for row in rows if len(row) >= 8}
        self.queues = self._items("queue", "-sql", "-sq")
        self.hosts = self._items("host", "-sel", "-se")
        self.host_configurations = self._items("the configuration of", "-sconfl", "-sconf")
        self.host_groups = self._items("host group", "-shgrpl", "-shgrp")
        self.environments = self._items("parallel environment", "-spl", "-sp")
        self.user_lists = self._items("user list", "-sul", "-su")
        self.users = self._items("user", "-suserl", "-suser")
        self.projects = self._items("project", "-sprjl", "-sprj")
        self.quota_sets = {name: self._show("-srqs", name) for name in self._list("-srqsl")}
        self.share_tree = self._show("-sstree", may_be_empty=True)
        self.managers, self.operators = self._list("-sm"), self._list("-so")
        self.submit_hosts = self._list("-ss")
        self.calendars, self.checkpointing = self._list("-scall"), self._list("-sckptl")

    def hosts_in(self, names: list[str]) -> list[str]:
        """With each group spelled out."""
        found, seen = list(names), set(names)
        for name in found:
            if name in self.host_groups:
                fresh = set(self.host_groups[name].take_words("hostlist")) - seen
                seen |= fresh
                found += sorted(fresh)
        return [name for name in found if name[0] != "@"]

    def _items(self, kind: str, list_option: str, option: str) -> dict[str, Item]:
        names = self._list(list_option)
        return {name: Item(f"{kind} {name}", self._show(option, name)) for name in names}

    def _list(self, option: str) -> list[str]:
        return self._show(option, may_be_empty=True).split()

    def _show(self, *arguments: str, may_be_empty: bool = False) -> str:
        shown = f"qconf {' '.join(arguments)}"
        try:
            done = subprocess.run(
                [self._qconf, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env={**os.environ, "LC_ALL": "C"},
                timeout=_QCONF_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise UserError(
                f"{shown} gave no answer in {_QCONF_SECONDS} s; check qmaster"
            ) from None
        if done.returncode == 0:
            return re.sub(r"\\\n\s*", "", done.stdout.decode(errors="replace"))
        if may_be_empty and done.stderr.startswith(b"no "):  # "no project list defined"
            return ""
        said = printable((done.stderr or done.stdout).strip().replace(b"\n", b"; ")[:300])
        raise UserError(f"{shown} failed: {said}. Run this on an admin host, with SGE_ROOT set")


def is_nothing(value: str) -> bool:
    return value.lower() in _NOTHING


def words(text: str) -> list[str]:
    return [word for word in re.split(r"[,\s]+", text) if not is_nothing(word)]


def assignments(text: str) -> dict[str, str]:
    return {name: value for name, _, value in (word.partition("=") for word in words(text))}


def _find_qconf() -> str:
    remedy = "put Grid Engine's own commands first on PATH, as its settings.sh does"
    if (path := shutil.which("qconf")) is None:
        raise UserError(f"there is no qconf on PATH; {remedy}")
    with open(path, "rb") as program:
        start = program.read(4096)
    if start.startswith(b"#!") and b"nostray" in start:
        raise UserError(f"{path} is nostray's own qconf; {remedy}")
    return path
