"""The configuration that is being made, and the list of what it lacks."""

from collections import Counter, defaultdict
from typing import Any

from ...common.ids import Name
from .cell import Cell

Table = dict[str, Any]


class Result:
    def __init__(self, cell: Cell) -> None:
        self.master: Table = {}
        self.hosts: defaultdict[str, Table] = defaultdict(dict)  # by Grid Engine's name
        self.omissions: list[str] = []
        names = {*cell.hosts, *cell.submit_hosts}
        self._short_names = Counter(name.partition(".")[0] for name in names)

    def omit(self, what: str, why: str) -> None:
        self.omissions.append(f"{what}: {why}")

    def table(self, name: str) -> Table:
        table: Table = self.master.setdefault(name, {})
        return table

    def host_name(self, name: str) -> str:
        """As `setup node` names a host: without its domain, unless that tells two apart."""
        short = name.partition(".")[0]
        return name if name[0] == "@" or self._short_names[short] > 1 else short

    def can_name(self, kind: str, name: str) -> bool:
        try:
            Name(name)
        except ValueError as error:
            self.omit(f"{kind} {name}", str(error))
            return False
        return True
