"""`nostray import-gridengine`: prints a master configuration made from a Grid Engine cell."""

import json
import sys

import tomlkit

from ...common.errors import UserError
from ...common.records import FormatError, build
from ...common.text import printable
from ...master.model.config import MasterSettings
from ..admin import options
from ..setup import paths
from .cell import Cell
from .default_request import import_default_request
from .omissions import report_the_rest
from .queues import import_environments, import_host_groups, import_queues
from .quotas import import_quotas
from .resources import import_resources
from .result import Result, Table
from .users import import_projects_and_shares

_INLINE = ("max", "max_resources", "default_resources", "resources")
_COUNTS = {
    "max_jobs": "max_jobs",
    "max_u_jobs": "max_jobs_per_user",
    "max_aj_tasks": "max_array_tasks",
}


def main(arguments: list[str]) -> int:
    parser = options.new_parser(
        "import-gridengine",
        "Read a Grid Engine cell through the qconf on PATH, and print a master configuration, with "
        "each host's settings as comments. What could not be carried over is listed on stderr. "
        "Nothing is changed.",
        ">master.toml 2>left-behind.txt",
        "1 if the cell could not be read, or the configuration needs mending by hand",
    )
    parser.add_argument("--host", help="print only this host's settings, for its execd.toml")
    given = parser.parse_args(arguments)
    result = _convert(Cell())
    hosts = {result.host_name(name): it for name, it in sorted(result.hosts.items())}
    if given.json:
        print(json.dumps({"master": result.master, "hosts": hosts, "left": result.omissions}))
        return 0
    if given.host:
        if (name := result.host_name(given.host)) not in hosts:
            raise UserError(f"the cell has no host {printable(given.host)}; see qconf -sel")
        print(_host_text(hosts[name]), end="")
        return 0
    print(_text(result.master), end="")
    for name, settings in hosts.items():
        print(f"\n# For execd.toml on {printable(name)}:")
        print("".join(f"#   {line}\n" for line in _host_text(settings).splitlines()), end="")
    for omission in result.omissions:
        print(f"not carried over: {printable(omission)}", file=sys.stderr)
    try:
        build(MasterSettings, MasterSettings.spell_out(result.master)).check()
    except FormatError as error:
        raise UserError(f"mend this in the configuration before you use it: {error}") from None
    return 0


def _convert(cell: Cell) -> Result:
    result = Result(cell)
    result.master |= paths.MASTER_FILES
    result.master["managers"] = [name for name in cell.managers if name != "root"]
    import_default_request(result)
    for theirs, ours in _COUNTS.items():
        if most := int(cell.configuration.take(theirs) or 0):
            result.master[ours] = most
    defaults = import_resources(cell, result)
    import_host_groups(cell, result)
    import_environments(cell, result)
    import_projects_and_shares(cell, result)
    import_queues(cell, defaults, result)
    import_quotas(cell, result)
    for name in cell.submit_hosts:
        result.hosts[name].setdefault("slots", 0)
    report_the_rest(cell, result)
    return result


def _host_text(settings: Table) -> str:
    settings = dict(settings)
    count = settings.pop("gpu_count", 0)
    gpus = (
        f"# Grid Engine counted {count} GPUs here; execd finds them by itself.\n" if count else ""
    )
    return tomlkit.dumps(_compact(settings)) + gpus


def _text(master: Table) -> str:
    document = dict(master)
    for key in ("queues", "resources", "projects", "parallel_environments"):
        if key in master:
            document[key] = {name: _compact(table) for name, table in master[key].items()}
    if "quotas" in master:
        document["quotas"] = [*map(_compact, master["quotas"])]
    return tomlkit.dumps(document)


def _compact(table: Table) -> Table:
    compact = dict(table)
    for key in table.keys() & _INLINE:
        compact[key] = tomlkit.inline_table()
        compact[key].update(table[key])
    return compact
